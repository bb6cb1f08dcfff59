"""The device that a graph is being optimised for."""

import contextlib
import contextvars
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax

from graphlab.graph import compat
from graphlab.graph.graph import Graph
from graphlab.graph.values import Captured, Const

_PLATFORMS = {"cpu": "cpu", "gpu": "gpu", "cuda": "gpu", "rocm": "gpu", "tpu": "tpu"}


@dataclasses.dataclass(frozen=True)
class Target:
    """A platform ("cpu", "gpu" or "tpu"), perhaps one device of it, and whether XLA will split
    the program over several. Naming a platform needs no such device to be present.

    `exported` says that the program is for `jax.export`, and so may run in another process, on
    any number of devices. `final` says that it is being lowered: nothing will differentiate or
    batch it any more. `donations` pair the position of each donated input with that of the output
    that takes over its memory.
    """

    platform: str
    device: Any = None
    sharded: bool = False
    exported: bool = False
    final: bool = False
    donations: tuple[tuple[int, int], ...] = ()


_current: contextvars.ContextVar[Target | None] = contextvars.ContextVar("target", default=None)


def as_target(device: Any) -> Target:
    """The target for a device or a platform's name; for None, the current one."""
    if device is None:
        return current_target()
    if isinstance(device, Target):
        return device
    if isinstance(device, jax.Device):
        return Target(_PLATFORMS.get(device.platform, device.platform), device)
    if isinstance(device, str) and device in _PLATFORMS:
        return Target(_PLATFORMS[device])
    raise ValueError(
        f"Unknown device {device!r}. Pass one of jax.devices(), or one of {', '.join(_PLATFORMS)}."
    )


def target_at(site: compat.Site, named: Target | None = None) -> Target:
    """The target of code that is being lowered, unless the user has named one.

    An export for several kinds of platform gets the forms of none.
    """
    if named is None:
        platform, *others = {_PLATFORMS.get(name, name) for name in site.platforms}
        named = Target("any" if others else platform)
    return dataclasses.replace(
        named,
        sharded=site.partitioned,
        exported=site.exported,
        final=True,
        donations=site.donations,
    )


def current_target() -> Target:
    """The running pipeline's target, else JAX's default device."""
    return _current.get() or as_target(jax.default_device.value or jax.local_devices()[0])


@contextlib.contextmanager
def targeting(target: Target) -> Iterator[None]:
    token = _current.set(target)
    try:
        yield
    finally:
        _current.reset(token)


def splits_work(mesh: Any) -> bool:
    """Whether a mesh leaves XLA more than one device to partition over."""
    manual = getattr(mesh, "manual_axes", ())
    return math.prod(size for name, size in mesh.shape.items() if name not in manual) > 1


def is_sharded(graph: Graph) -> bool:
    """Whether anything in the graph says that it will run on several devices."""
    if any(value.is_array and splits_work(value.aval.sharding.mesh) for value in graph.inputs):
        return True
    for node in graph.walk():
        if splits_work(node.mesh):
            return True
        if node.op == "shard_map" and node.params["mesh"].size > 1:
            return True
        placed = [
            v.data for v in node.inputs if isinstance(v, Captured) and not isinstance(v, Const)
        ]
        shardings = [data.sharding for data in placed if not isinstance(data, jax.core.Tracer)]
        if node.op in ("sharding_constraint", "device_put", "jit"):
            shardings += jax.tree.leaves(dict(node.params))
        if any(map(spans_devices, shardings)):
            return True
    return False


def spans_devices(sharding: Any) -> bool:
    if isinstance(sharding, jax.sharding.NamedSharding):
        return splits_work(sharding.mesh)
    return isinstance(sharding, jax.sharding.Sharding) and sharding.num_devices > 1

"""The mark on a `jit` that is to be one kernel, and what becomes of it when JAX lowers it.

JAX transforms the marked body like any other, and the kernel is compiled from whatever the body
has become. For an export, another platform or a partitioned program, XLA compiles the body.
"""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax

from graphlab.graph import Graph, Target, compat, ops
from graphlab.graph.target import target_at
from graphlab.kernels.lowering import can_lower
from graphlab.kernels.lowering.table import first_obstacle, fits
from graphlab.targets import Machine, current_machine

if TYPE_CHECKING:
    from graphlab.kernels.compiled import Kernel

_planned: "weakref.WeakKeyDictionary[compat.Jaxpr, weakref.ref[Kernel]]" = (
    weakref.WeakKeyDictionary()
)


def can_compile(graph: Graph) -> bool:
    interface = (*graph.inputs, *graph.outputs)
    return bool(graph.nodes) and all(map(fits, interface)) and all(map(can_lower, graph.nodes))


def plan(graph: Graph, machine: Machine, overwritten: Sequence[tuple[int, int]] = ()) -> "Kernel":
    """The kernel for a graph. Lowering the graph's jaxpr reuses it, for as long as it is kept.

    `overwritten` pairs the positions of inputs with those of outputs that should take their memory.
    """
    from graphlab.kernels.compiled import Kernel  # It loads LLVM.

    planned = Kernel(graph, machine, overwritten)
    _planned[graph.to_jaxpr()] = weakref.ref(planned)
    return planned


def runs_kernels(target: Target) -> Machine | None:
    """The machine to compile for, if code for this target stays in this process and on one CPU."""
    return (
        current_machine()
        if target.platform == "cpu" and not (target.sharded or target.exported)
        else None
    )


def _as_machine_code(body: compat.Jaxpr, site: compat.Site) -> compat.Jaxpr:
    if not (machine := runs_kernels(target_at(site))):
        return body
    planned = _planned[body]() if body in _planned else None
    if planned is None or planned.machine != machine:
        graph = Graph.from_jaxpr(body)
        if not can_compile(graph):
            return body
        planned = plan(graph, machine)
    return jax.make_jaxpr(planned)(*body.in_avals)


def kernel(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function of arrays to become one kernel on a CPU, whatever the cost model says.

    It works under `jax.jit` as well as `optimize`, and under every transformation. A function that
    no kernel can hold, such as one with a callback, raises a `TypeError` that names the line.

    >>> @graphlab.kernel
    ... def spread(x):
    ...     return x.max(0) - x.min(0)
    >>> spread(jnp.arange(6.0).reshape(3, 2))
    Array([4., 4.], dtype=float32)
    """
    if not callable(fn):
        raise TypeError(f"kernel takes a function, not a {type(fn).__name__}.")

    def body(*args: Any, **kwargs: Any) -> Any:
        return fn(*args, **kwargs)

    body.__name__ = ops.FUSED_PREFIX + ops.KERNEL
    marked = jax.jit(body)

    @functools.wraps(fn)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if not jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            _require_lowerable(marked.trace(*args, **kwargs).jaxpr)
        return marked(*args, **kwargs)

    return checked


_lowerable: "weakref.WeakSet[compat.Jaxpr]" = weakref.WeakSet()


def _require_lowerable(jaxpr: compat.Jaxpr) -> None:
    if jaxpr not in _lowerable:
        if node := first_obstacle(Graph.from_jaxpr(jaxpr)):
            raise TypeError(
                f"A kernel cannot hold `{node.op}` at {node.source}, on {list(node.inputs)}. Move "
                "it out of the function that graphlab.kernel marks."
            )
        _lowerable.add(jaxpr)


compat.on_jit_lowering(ops.FUSED_PREFIX + ops.KERNEL, _as_machine_code)

"""Building jaxprs, whose classes differ between the versions of JAX."""

import contextlib
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np
from jax.extend import core as jex

from graphlab.graph.compat.internals import UNSPECIFIED, config, mesh, partial_eval, shard_map

Jaxpr: TypeAlias = Any
"""A closed jaxpr. The class behind it depends on the JAX version."""

_OPEN_BODIES = frozenset({"remat2", "shard_map", "call"})
_64_BIT = frozenset(map(np.dtype, ("float64", "int64", "uint64", "complex128")))
_Made = TypeVar("_Made")
_made: weakref.WeakKeyDictionary[Any, dict[Hashable, Any]] = weakref.WeakKeyDictionary()


def is_jaxpr(thing: object) -> bool:
    return isinstance(thing, jex.ClosedJaxpr | jex.Jaxpr)


def close(jaxpr: Any) -> Jaxpr:
    return jaxpr if isinstance(jaxpr, jex.ClosedJaxpr) else jex.ClosedJaxpr(jaxpr, ())


def make_jaxpr(
    consts: Mapping[Any, Any],
    invars: Sequence[Any],
    outvars: Sequence[Any],
    eqns: Sequence[Any],
    debug_info: Any,
    is_high: bool,
) -> Jaxpr:
    """Build a closed jaxpr; `consts` maps each constvar to its value."""
    constvars = list(consts)
    effects = partial_eval.make_jaxpr_effects(constvars, invars, outvars, eqns)
    debug_info = _fitting(debug_info, invars, outvars)
    jaxpr = jex.Jaxpr(constvars, invars, outvars, eqns, effects, debug_info, is_high)
    return jex.ClosedJaxpr(jaxpr, list(consts.values()))


def _fitting(debug_info: Any, invars: Sequence[Any], outvars: Sequence[Any]) -> Any:
    names, paths = debug_info.arg_names, debug_info.result_paths
    if (names and len(names) != len(invars)) or (paths and len(paths) != len(outvars)):
        return debug_info.with_unknown_names()
    return debug_info


def body_param(primitive: str, body: Jaxpr) -> Any:
    """A body in the form that its primitive takes."""
    return body.jaxpr if primitive in _OPEN_BODIES else body


@contextlib.contextmanager
def inside_shard_map(params: Mapping[str, Any]) -> Iterator[None]:
    """The axis names and type checks under which a `shard_map` body was traced."""
    axes = shard_map._extend_axis_env(params["mesh"], params["newly_manual_axes"])
    with axes, config._check_vma(params["check_vma"]):
        yield


def replace(closed: Jaxpr, **fields: Any) -> Jaxpr:
    """`closed` with some fields changed. `consts` maps each constvar to its value."""
    jaxpr = closed.jaxpr
    consts = fields.pop("consts", dict(zip(jaxpr.constvars, closed.consts, strict=True)))
    names = ("invars", "outvars", "eqns", "effects", "debug_info", "is_high")
    invars, outvars, eqns, effects, info, high = (fields.get(n, getattr(jaxpr, n)) for n in names)
    info = _fitting(info, invars, outvars)
    made = jex.Jaxpr(list(consts), invars, outvars, eqns, effects, info, high)
    return jex.ClosedJaxpr(made, list(consts.values()))


def is_plain_jit(params: Mapping[str, Any]) -> bool:
    """Whether a `jit` equation asks for nothing but the call."""
    return (
        all(s is UNSPECIFIED for s in (*params["in_shardings"], *params["out_shardings"]))
        and all(layout is None for layout in (*params["in_layouts"], *params["out_layouts"]))
        and not params["compiler_options_kvs"]
    )


def plain_jit_params(name: str, inputs: int, outputs: int) -> dict[str, Any]:
    return {
        "name": name,
        "in_shardings": (UNSPECIFIED,) * inputs,
        "in_layouts": (None,) * inputs,
        "donated_invars": (False,) * inputs,
        "out_shardings": (UNSPECIFIED,) * outputs,
        "out_layouts": (None,) * outputs,
        "ctx_mesh": mesh.get_concrete_mesh(),
        "keep_unused": False,
        "inline": jax.Inline.AUTO if hasattr(jax, "Inline") else False,
        "compiler_options_kvs": (),
    }


def is_64_bit(aval: Any) -> bool:
    """Whether JAX makes values of this type only with `jax_enable_x64`."""
    return isinstance(dtype := getattr(aval, "dtype", None), np.dtype) and dtype in _64_BIT


def holds_64_bits(jaxpr: Any) -> bool:
    """Whether an equation of this open jaxpr, at any depth, reads a value of such a type."""
    reads = (is_64_bit(atom.aval) for eqn in jaxpr.eqns for atom in eqn.invars)
    return remembered(
        jaxpr, "64", lambda: any(reads) or any(map(holds_64_bits, jex.subjaxprs(jaxpr)))
    )


def lojax(closed: Jaxpr) -> Jaxpr:
    """`closed` with its hijax primitives expanded."""
    return partial_eval.lower_jaxpr2(closed) if closed.jaxpr.is_high else closed


def remembered(jaxpr: Any, key: Hashable, make: Callable[[], _Made]) -> _Made:
    """`make()`, once for as long as `jaxpr` lives. JAX's caches go by a jaxpr's identity."""
    known = _made.setdefault(jaxpr, {})
    if key not in known:
        made = make()
        known.setdefault(key, None if made is jaxpr else made)  # A value would keep its key alive.
    result: _Made = jaxpr if known[key] is None else known[key]
    return result

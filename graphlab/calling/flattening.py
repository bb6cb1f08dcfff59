"""A call of any function as a pure program over flat arrays, for the tools that inspect it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from graphlab.calling.layers import with_layer_names
from graphlab.calling.modules import equinox_modules, is_nnx_object, nnx_objects, state_of
from graphlab.calling.selection import Arguments, Choice, Key, apply, by_key, select, static_keys
from graphlab.calling.snapshots import freeze_call
from graphlab.graph import Target, compat
from graphlab.graph.target import as_target, spans_devices


@dataclasses.dataclass(frozen=True)
class FlatCall:
    """`jaxpr` applied to `args`. `donated` are the positions that the caller would donate.

    `owners` has, for each of `args`, the position or name of the caller's argument that held it.
    `traced` is the function on arrays alone, as `jax.jit` traced it with `jit_options`.
    `results` is the structure of the function's own results, which are the first outputs.
    """

    name: str
    jaxpr: compat.Jaxpr
    args: tuple[Any, ...]
    owners: tuple[Key, ...]
    output_names: tuple[str, ...]
    donated: tuple[int, ...]
    target: Target
    traced: jax.stages.Traced
    jit_options: Mapping[str, Any]
    results: Any


def flatten_call(
    fn: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    device: Any = None,
    freeze: Choice | None = None,
    **jit_options: Any,
) -> FlatCall:
    """Trace `fn(*args, **kwargs)` as `optimize` would with these options. Nothing is run.

    The function works on copies of NNX objects, and what it changes in them are further outputs.
    In a call with an Equinox module, all but the arrays is static.
    """
    if not callable(fn):
        raise TypeError(f"Expected a function and then its arguments, not a {type(fn).__name__}.")
    name = getattr(fn, "__name__", type(fn).__name__)
    given = by_key(args, kwargs or {})
    static = static_keys(fn, jit_options, len(args))
    filtered = bool(equinox_modules([fn, *given.values()]))
    frozen = set() if freeze is None else select(fn, freeze, "freeze") - static
    snapshot, jit_options = freeze_call(given, frozen, static, jit_options)
    target = dataclasses.replace(as_target(device), sharded=_names_several_devices(jit_options))

    def flatten(bound: Callable[..., Any]) -> FlatCall:
        dynamic = [key for key in given if key not in static]
        rest = snapshot.rest(given)
        return _flatten(name, bound, rest, dynamic, filtered, target, dict(jit_options))

    return snapshot.build_into(_on_a_copy(fn), flatten, filtered=filtered)


def _flatten(
    name: str,
    fn: Callable[..., Any],
    given: Arguments,
    dynamic: Sequence[Key],
    filtered: bool,
    target: Target,
    jit_options: dict[str, Any],
) -> FlatCall:
    if filtered:
        fn, given = _filtered(fn, given, dynamic)
    if stateful := [key for key in dynamic if nnx_objects(given[key])]:
        fn, given = _split(fn, given, stateful)
        if "out_shardings" in jit_options:
            jit_options["out_shardings"] = jit_options["out_shardings"], None

    traced = apply(compat.jit(with_layer_names(fn), **jit_options).trace, given)
    results, updates = traced.out_info if stateful else (traced.out_info, {})
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(results)]
    in_order = sorted(dynamic, key=lambda key: (isinstance(key, str), key))  # As JAX flattens.
    leaves = [(key, leaf) for key in in_order for leaf in jax.tree.leaves(given[key])]
    return FlatCall(
        name,
        traced.jaxpr,
        tuple(leaf for _, leaf in leaves),
        tuple(key for key, _ in leaves),
        (*(f"result{path}" for path in paths), *sorted(updates)),
        tuple(i for i, info in enumerate(jax.tree.leaves(traced.args_info)) if info.donated),
        target,
        traced,
        jit_options,
        jax.tree.structure(results),
    )


def _names_several_devices(jit_options: Mapping[str, Any]) -> bool:
    leaves = jax.tree.leaves([jit_options.get(f"{side}_shardings") for side in ("in", "out")])
    # NNX's StateSharding is a leaf that holds shardings, and a Format holds one.
    held = (getattr(leaf, "shardings", [getattr(leaf, "sharding", leaf)]) for leaf in leaves)
    return any(spans_devices(sharding) for shardings in held for sharding in shardings)


def _on_a_copy(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, but if it is an NNX module or a method of one, on a copy that it may update."""
    owner = getattr(fn, "__self__", fn)
    if not is_nnx_object(owner):
        return fn
    from flax import nnx

    @functools.wraps(fn, updated=())
    def on_a_copy(*args: Any, **kwargs: Any) -> Any:
        copy = nnx.clone(owner)
        return (copy if fn is owner else getattr(copy, fn.__name__))(*args, **kwargs)

    return on_a_copy


def _filtered(
    fn: Callable[..., Any], given: Arguments, keys: Sequence[Key]
) -> tuple[Callable[..., Any], Arguments]:
    import equinox as eqx

    parts = {key: eqx.partition(given[key], eqx.is_array) for key in keys}

    @functools.wraps(fn, updated=())
    def on_arrays(*args: Any, **kwargs: Any) -> Any:
        inside = by_key(args, kwargs)
        inside.update({key: eqx.combine(inside[key], rest) for key, (_, rest) in parts.items()})
        return eqx.filter(apply(fn, inside), eqx.is_array)

    return on_arrays, {**given, **{key: arrays for key, (arrays, _) in parts.items()}}


def _split(
    fn: Callable[..., Any], given: Arguments, keys: Sequence[Key]
) -> tuple[Callable[..., Any], Arguments]:
    from flax import nnx

    # One context for all the arguments, so that what they share stays shared.
    with nnx.split_context() as splitting:
        parts = {key: splitting.split(given[key]) for key in keys}

    @functools.wraps(fn, updated=())
    def pure(*args: Any, **kwargs: Any) -> Any:
        inside = by_key(args, kwargs)
        with nnx.merge_context() as merging:
            inside.update({key: merging.merge(parts[key][0], inside[key]) for key in keys})
        before = state_of(inside, keys)
        result = apply(fn, inside)
        after = state_of(inside, keys)
        return result, {name: x for name, x in after.items() if x is not before.get(name)}

    return pure, {**given, **{key: state for key, (_, state) in parts.items()}}

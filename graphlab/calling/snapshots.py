"""Arguments as constants: their values at one moment, and a function with those built in."""

import contextlib
import enum
import functools
import inspect
import numbers
import operator
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from graphlab.calling.modules import apply_without_updates, is_nnx_object
from graphlab.calling.selection import Arguments, Key, by_key, in_shardings_by_key
from graphlab.graph import current_target

NEEDS_PYTHON_SCALARS = (TypeError, IndexError, OverflowError)
"""What tracing raises where a scalar is used as a condition, a size or an index."""

_Result = TypeVar("_Result")
_IMMUTABLE = (numbers.Number, np.generic, str, bytes, enum.Enum, type, np.dtype, jnp.ufunc)
_FIX = (
    "A frozen module cannot change: switch it to inference with its eval() method, or train it "
    "with graphlab.nnx_jit and without freeze."
)


class Snapshot:
    """The arguments at `keys`, as they are now. `shardings` are their `in_shardings`."""

    tree: Any

    def __init__(
        self, given: Arguments, keys: Collection[Key], shardings: Mapping[Key, Any]
    ) -> None:
        chosen = {key: arg for key, arg in given.items() if key in keys}
        for key, arg in chosen.items():
            for path, leaf in jax.tree.leaves_with_path(arg):
                if not _can_watch(leaf):
                    raise TypeError(
                        f"Cannot freeze argument {key!r}{jax.tree_util.keystr(path)}: graphlab "
                        f"could not tell if a {type(leaf).__name__} changed. Pass its arrays."
                    )
        self.keys, self.x64 = list(chosen), jax.enable_x64.value
        self.leaves, self.tree = jax.tree.flatten(list(chosen.values()))
        self.marks = list(map(_mark, self.leaves))
        self.mutable = [i for i, leaf in enumerate(self.leaves) if isinstance(leaf, np.ndarray)]
        self.is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in self.leaves)
        self.values = list(self.leaves)
        with jax.core.eval_context(), jax.transfer_guard("allow"):
            for i in self.mutable:
                dtype, shape, data = self.marks[i]
                self.values[i] = jnp.asarray(np.frombuffer(data, dtype).reshape(shape))
            if shardings and not self.is_traced:
                args = zip(self.keys, self.tree.unflatten(self.values), strict=True)
                self.values = jax.tree.leaves([_put(arg, shardings.get(key)) for key, arg in args])

    def holds(self, given: Arguments, keys: Collection[Key]) -> bool:
        """Whether these arguments are still the same."""
        chosen = [key for key in given if key in keys]
        leaves, tree = jax.tree.flatten([given[key] for key in chosen])
        if chosen != self.keys or self.tree != tree or self.x64 != jax.enable_x64.value:
            return False
        if all(map(operator.is_, leaves, self.leaves)):
            return all(_mark(leaves[i]) == self.marks[i] for i in self.mutable)
        return list(map(_mark, leaves)) == self.marks

    def rest(self, given: Arguments) -> Arguments:
        """The call with None in place of each frozen argument."""
        return {**given, **dict.fromkeys(self.keys)}

    def build_into(
        self,
        fn: Callable[..., Any],
        use: Callable[[Callable[..., Any]], _Result],
        *,
        filtered: bool = False,
        placed: bool = True,
    ) -> _Result:
        """`use(bound)`, where `bound` is `fn` with these values built in and `use` traces it.

        A Python scalar becomes an array, as it would under `jax.jit`: `~True` is -2 in Python.
        It stays as it is for a `filtered` jit, and where `jax.jit` would refuse the call.
        `placed` keeps the call on the devices that the values are committed to.
        """
        if not self.keys:
            return use(fn)
        others = [x for x in self.values if not isinstance(x, jax.Array | jax.Ref)]
        if others and not filtered and all(map(_is_scalar, others)):
            with contextlib.suppress(*NEEDS_PYTHON_SCALARS):
                return use(self._bind(fn, placed, jnp.asarray))
        return use(self._bind(fn, placed, lambda scalar: scalar))

    def _bind(self, fn: Callable[..., Any], placed: bool, scalar: Callable[[Any], Any]) -> Any:
        @functools.wraps(fn, updated=())
        def bound(*args: Any, **kwargs: Any) -> Any:
            values = [scalar(x) if _is_scalar(x) else x for x in self.values]
            # Under a mesh, that decides where the call runs.
            placing = placed and jax.sharding.get_abstract_mesh().empty
            places = [_place(x) if placing else None for x in values]
            values = [
                x if at is None or at.is_fully_replicated else lax.with_sharding_constraint(x, at)
                for x, at in zip(values, places, strict=True)
            ]
            thawed = zip(self.keys, self.tree.unflatten(values), strict=True)
            given = {**by_key(args, kwargs), **dict(thawed)}
            result = apply_without_updates(fn, given, self.keys, _FIX)
            place = next(filter(None, places), None)
            return _anchored(result, place) if place else result

        return bound


def freeze_call(
    given: Arguments, keys: Collection[Key], static: Collection[Key], options: Mapping[str, Any]
) -> tuple[Snapshot, dict[str, Any]]:
    """A snapshot of the arguments at `keys`, and the options of a `jit` that takes None there."""
    shardings, options = in_shardings_by_key(options, given, static) if keys else {}, dict(options)
    if shardings:
        options["in_shardings"] = [None if key in keys else at for key, at in shardings.items()]
    return Snapshot(given, keys, shardings), options


def _is_scalar(leaf: Any) -> bool:
    return type(leaf) in (bool, int, float, complex) or isinstance(leaf, np.number | np.bool_)


def _can_watch(leaf: Any) -> bool:
    if isinstance(leaf, functools.partial):
        bound = jax.tree.leaves((leaf.args, leaf.keywords))
        return _can_watch(leaf.func) and all(isinstance(x, _IMMUTABLE) for x in bound)
    if isinstance(leaf, (jax.Array, jax.Ref, np.ndarray, *_IMMUTABLE)):
        return True
    return isinstance(inspect.unwrap(leaf), types.FunctionType | types.BuiltinFunctionType)


def _mark(leaf: Any) -> Any:
    """Equal only for equal leaves. An `id` is safe because the snapshot keeps its leaf alive."""
    if isinstance(leaf, np.ndarray):
        return leaf.dtype, leaf.shape, leaf.tobytes()
    return (type(leaf), repr(leaf)) if isinstance(leaf, numbers.Number | str) else id(leaf)


def _put(arg: Any, shardings: Any) -> Any:
    """`arg` where an entry of `in_shardings`, a prefix of it, would put it."""

    def put(at: Any, part: Any) -> Any:
        at = getattr(at, "sharding", at)  # A constant has no layout, so a Format is its sharding.
        if not isinstance(at, Sharding | PartitionSpec):
            return part
        return jax.tree.map(lambda x: jax.device_put(x, at) if _is_concrete(x) else x, part)

    return jax.tree.map(put, shardings, arg, is_leaf=lambda at: at is None)


def _is_concrete(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)


def _place(leaf: Any) -> Any:
    """The sharding of a value that would draw a call away from the default device, or None."""
    if not (_is_concrete(leaf) and leaf.committed):
        return None
    explicit = jax.typeof(leaf).sharding.mesh.explicit_axes  # Then its type says where it is.
    return None if explicit or leaf.devices() == {current_target().device} else leaf.sharding


def _anchored(result: Any, place: Any) -> Any:
    """`result`, tied to the devices of `place`. Tying the weights would keep them from folding."""
    tree: Any
    leaves, tree = jax.tree.flatten(result, is_leaf=is_nnx_object)
    for i, leaf in enumerate(leaves):
        if isinstance(leaf, jax.Array):
            if isinstance(place, NamedSharding):
                free = PartitionSpec(*[PartitionSpec.UNCONSTRAINED] * leaf.ndim)
                place = NamedSharding(place.mesh, free)
            leaves[i] = lax.with_sharding_constraint(leaf, place)
            return tree.unflatten(leaves)
    return result

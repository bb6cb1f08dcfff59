"""A compiled function with some arguments as constants, for as long as they stay the same."""

import contextlib
import dataclasses
import functools
import types
import warnings
from collections.abc import Callable
from typing import Any

import jax

from graphlab.calling.jitting import Origin, present
from graphlab.calling.selection import apply, by_key, select, static_keys
from graphlab.calling.snapshots import NEEDS_PYTHON_SCALARS, Snapshot, freeze_call

_QUIET_FREEZES = 3


class Frozen:
    """A compiled function with some arguments built in. It checks them at every call, and
    compiles again when they differ. `lower`, `trace` and `eval_shape` are those of the `jit`
    behind it, which takes None for each frozen argument."""

    def __init__(self, origin: Origin, jit: Callable[[Origin], Any]) -> None:
        functools.update_wrapper(self, origin.fn, updated=())
        present(self, origin)
        self._origin, self._jit = origin, jit
        self._chosen = select(origin.fn, origin.freeze, "freeze")
        # A static argument is a constant already.
        self._static = functools.cache(lambda n: static_keys(origin.fn, origin.jit_options, n))
        self._latest: tuple[Snapshot, Any] | None = None
        self._freezes = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._apply(lambda fast: fast, args, kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._apply(lambda fast: fast.lower, args, kwargs)

    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._apply(lambda fast: fast.trace, args, kwargs)

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, jax.ShapeDtypeStruct) for x in jax.tree.leaves((args, kwargs))):
            with contextlib.suppress(TypeError):  # A type cannot be frozen, and need not be.
                return self._jit(self._origin).eval_shape(*args, **kwargs)
        return self._apply(lambda fast: fast.eval_shape, args, kwargs)

    def clear_cache(self) -> None:
        self._latest, self._freezes = None, 0

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts afresh, since a snapshot knows arrays by their identity."""
        return Frozen, (self._origin, self._jit)

    def _apply(self, method: Callable[[Any], Any], args: Any, kwargs: Any) -> Any:
        given, static = by_key(args, kwargs), self._static(len(args))
        keys = self._chosen - static
        latest = self._latest  # Read once: another thread may replace it.
        if latest and latest[0].holds(given, keys):
            return apply(method(latest[1]), latest[0].rest(given))

        snapshot, options = freeze_call(given, keys, static, self._origin.jit_options)

        def use(bound: Callable[..., Any]) -> Any:
            fast = self._jit(dataclasses.replace(self._origin, fn=bound, jit_options=options))
            kept = None if snapshot.is_traced else (snapshot, fast)
            try:
                return apply(method(fast), snapshot.rest(given))
            except NEEDS_PYTHON_SCALARS:
                kept = None
                raise
            finally:
                self._latest = kept or self._latest

        self._freezes += not snapshot.is_traced
        if self._freezes == _QUIET_FREEZES + 1 and not snapshot.is_traced:
            warnings.warn(
                "The frozen arguments keep changing, and each change compiles the function "
                "again. Freeze only what stays the same from call to call.",
                stacklevel=3,
            )
        return snapshot.build_into(self._origin.fn, use, filtered=self._origin.filtered)

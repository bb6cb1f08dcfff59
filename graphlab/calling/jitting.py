"""The `jax.jit` object that `optimize` returns, and what it was made from."""

import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import jax

from graphlab.calling.layers import naming_layers
from graphlab.calling.modules import apply_without_updates
from graphlab.calling.optimizer import Optimizer
from graphlab.calling.selection import Choice, by_key
from graphlab.graph import compat
from graphlab.run import Run

_OPTIMIZERS_KEPT = 16  # For each function. What JAX compiled with the others is freed.
_FIX = "Use graphlab.nnx_jit in place of graphlab.optimize, or return the module."


@dataclasses.dataclass(frozen=True, eq=False)
class Origin:
    """The function and the options that an optimised function was made from.

    `filtered` says that its `jit` traces arrays alone, as Equinox's does.
    """

    fn: Callable[..., Any]
    optimizer: Optimizer
    jit_options: Mapping[str, Any]
    freeze: Choice | None = None
    filtered: bool = False

    def run_of(self, lower: Callable[[], object]) -> Run:
        """The run that `lower()` would use. It must lower a function with this origin."""
        with jax.disable_jit(False):
            return self.optimizer.run(*compat.intercept(self.optimizer.mark(self.fn), lower))


def origin_of(fast: Any) -> Origin | None:
    """`functools.wraps` copies attributes, so a wrapper of `fast` has its origin too."""
    wrapped = getattr(fast, "__wrapped__", None)
    origin = getattr(fast, "graphlab_origin", None)
    if origin is None:  # Equinox's wrapper takes no attributes.
        return getattr(wrapped, "graphlab_origin_of_wrapper", None)
    return origin if origin.fn is wrapped else None


def present(fast: Any, origin: Origin) -> Any:
    """Make `fast` look like a `jit` of the user's own function.

    The mark must not stay in its name, or whatever wrapped `fast` would inherit it.
    """
    fast.__name__, fast.__wrapped__ = str(compat.function_name(origin.fn)), origin.fn
    fast.graphlab_origin = origin
    return fast


def optimized_jit(origin: Origin) -> Any:
    marked, fn = _marked(origin.fn, origin.optimizer)
    fast: Any = compat.jit(marked, **origin.jit_options)
    for name in _Marked.PRIVATE:
        vars(fast).pop(name, None)
    for name, value in getattr(origin.fn, "__dict__", {}).items():
        vars(fast).setdefault(name, value)
    fast.graphlab_function = fn  # It equals `origin.fn`, but may be another object.
    return present(fast, origin)


class _Marked:
    """The function that JAX traces: the user's, under a name that carries the optimizer.

    JAX keeps what it has compiled for as long as this lives, and this is kept for as long as the
    user's function lives. So it refers to that function weakly, and the `jit` object holds it.
    """

    PRIVATE = ("_reference", "_optimizer")

    def __init__(
        self, fn: Callable[..., Any], optimizer: Optimizer, *, weakly: bool = False
    ) -> None:
        self._reference: Callable[[], Any] = weakref.ref(fn) if weakly else lambda: fn
        self._optimizer = optimizer
        for name in functools.WRAPPER_ASSIGNMENTS:
            if hasattr(fn, name):
                setattr(self, name, getattr(fn, name))
        self.__name__ = optimizer.mark(fn)

    @property
    def __wrapped__(self) -> Any:
        return self._reference()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given = by_key(args, kwargs)
        with naming_layers():
            return apply_without_updates(self.__wrapped__, given, given, _FIX)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Marked":
        return _Marked(self.__wrapped__, self._optimizer)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Marked, (self.__wrapped__, self._optimizer)

    def __repr__(self) -> str:
        return f"graphlab.optimize({self.__wrapped__!r})"

    def __str__(self) -> str:
        # JAX rejects an argument that is no array before graphlab sees it, and quotes this.
        return (
            f"{self.__name__} (for an Equinox module use graphlab.filter_jit, for an NNX "
            "module graphlab.nnx_jit)"
        )


_known: weakref.WeakKeyDictionary[Any, dict[Optimizer, _Marked]] = weakref.WeakKeyDictionary()
_lock = threading.RLock()


def _marked(fn: Callable[..., Any], optimizer: Optimizer) -> tuple[_Marked, Any]:
    """The same `_Marked` for equal functions and optimizers, and the function that it needs."""
    with _lock:
        try:
            known = _known.setdefault(fn, {})
        except TypeError:  # It has no hash, or takes no weak reference.
            return _Marked(fn, optimizer), fn
        marked = known.pop(optimizer, None)
        held = marked and marked.__wrapped__
        if marked is None or held is None:
            marked, held = _Marked(fn, optimizer, weakly=True), fn
        known[optimizer] = marked
        if len(known) > _OPTIMIZERS_KEPT:
            del known[next(iter(known))]
        return marked, held

"""Naming the layers of Flax NNX and Equinox models while they are traced.

Neither library tells a layer where it is held. So for as long as graphlab traces a function,
each module class's `__call__` first opens a `jax.named_scope` with the attribute path that leads
to that module, such as `blocks/0/attention`.
"""

import collections
import contextlib
import contextvars
import dataclasses
import functools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

import jax

from graphlab.graph.source import JAX_FOLDER

_LIBRARIES = ("flax.nnx", "equinox")
_PLUMBING = frozenset({"jax", "flax", "equinox", "graphlab", "contextlib"})
_CONTAINERS = (list, tuple, dict)

# The module being called, if any, and the frame that its call or the trace started from.
_caller: contextvars.ContextVar[tuple[Any, FrameType] | None] = contextvars.ContextVar(
    "caller", default=None
)
_originals: dict[type, Any] = {}
_traces = 0
_lock = threading.Lock()


def with_layer_names(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, whose modules put their paths on the operations that they trace."""

    @functools.wraps(fn, updated=())
    def named(*args: Any, **kwargs: Any) -> Any:
        with naming_layers():
            return fn(*args, **kwargs)

    return named


@contextlib.contextmanager
def naming_layers() -> Iterator[None]:
    global _traces
    with _lock:
        _traces += 1
        for kind in _module_classes():
            if kind not in _originals and hasattr(vars(kind).get("__call__"), "__get__"):
                _originals[kind] = vars(kind)["__call__"]
                type.__setattr__(kind, "__call__", _naming(_originals[kind]))
    token = _caller.set(_caller.get() or (None, sys._getframe(2)))
    try:
        yield
    finally:
        _caller.reset(token)
        with _lock:
            _traces -= 1
            while _originals and not _traces:
                kind, call = _originals.popitem()
                type.__setattr__(kind, "__call__", call)


def _bases() -> tuple[type, ...]:
    """No module can exist before its library is imported."""
    libraries = (sys.modules.get(name) for name in _LIBRARIES)
    return tuple(library.Module for library in libraries if hasattr(library, "Module"))  # type: ignore[union-attr]


def _module_classes() -> list[type]:
    found = list(_bases())
    for kind in found:
        found += kind.__subclasses__()
    return found


def _naming(original: Any) -> Callable[..., Any]:
    # Equinox's own layers are wrapped in a scope that has only the name of their class.
    file = getattr(getattr(original, "__code__", None), "co_filename", "")
    is_scoped = file.startswith(JAX_FOLDER) and original.__module__.startswith("equinox.nn.")
    bare = original.__wrapped__ if is_scoped else original

    @functools.wraps(original, updated=())
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (caller := _caller.get()) is None:  # Another thread is tracing.
            return original.__get__(self, type(self))(*args, **kwargs)
        module = _transformed_by(self) if _is_wrapper(self) else self
        with contextlib.ExitStack() as stack:
            if isinstance(module, _bases()):
                for name in _path(module, *caller):
                    stack.enter_context(jax.named_scope(name))
                stack.callback(_caller.reset, _caller.set((module, sys._getframe())))
            return bare.__get__(self, type(self))(*args, **kwargs)

    return call


def _is_wrapper(module: Any) -> bool:
    """Equinox's transformations and bound methods are modules too."""
    return type(module).__module__.startswith(("equinox._", "equinox.internal"))


def _transformed_by(wrapper: Any) -> Any:
    """What `filter_vmap` or `filter_checkpoint` wraps. They call a copy of it."""
    return vars(wrapper).get("_fun")


def _path(module: Any, parent: Any, start: FrameType) -> tuple[str, ...]:
    """The way to `module` from the one that calls it, else from the outermost variable with it."""
    if parent is not None and (path := _search(module, [((), parent)])) is not None:
        return path
    frames, frame = [], sys._getframe(1)
    while frame is not start and frame.f_back:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _PLUMBING:
            frames.append(frame)
        frame = frame.f_back
    found = (_search(module, _models(frame)) for frame in reversed(frames))
    return next((path for path in found if path is not None), ())


def _models(frame: FrameType) -> list[tuple[tuple[str, ...], Any]]:
    """The models that a function is given or refers to. One alone needs no name."""
    code, scope = frame.f_code, frame.f_locals
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    given = {name: frame.f_globals.get(name) for name in code.co_names}
    given |= {name: scope.get(name) for name in (*code.co_freevars, *parameters)}
    # What the function has made itself, as `nnx.merge` does, counts only if it was given none.
    models = _holding_layers(given.items()) or _holding_layers(scope.items())
    if len(models) == 1 and not isinstance(only := next(iter(models.values())), _CONTAINERS):
        return [((), only)]
    return [(() if name == "self" else (name,), model) for name, model in models.items()]


def _holding_layers(variables: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """The variables that are models or lists of layers, less those that are parts of others."""
    bases = _bases()

    def holds_layers(thing: Any) -> bool:
        if isinstance(thing, _CONTAINERS):
            return any(isinstance(item, bases) and callable(item) for _, item in _members(thing))
        if not isinstance(thing, bases) or _is_wrapper(thing):
            return False
        return callable(thing) or any(holds_layers(item) for _, item in _members(thing))

    found: dict[str, Any] = {}
    for name, thing in variables:
        if holds_layers(thing) and _search(thing, [((), x) for x in found.values()]) is None:
            found = {k: x for k, x in found.items() if _search(x, [((), thing)]) is None}
            found[name] = thing
    return found


def _members(holder: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(holder, list | tuple):
        return zip(getattr(holder, "_fields", range(len(holder))), holder, strict=True)
    return (holder if isinstance(holder, dict) else vars(holder)).items()


def _is_copy(a: Any, b: Any) -> bool:
    """Equinox copies a module whenever it flattens one, and the copy holds the very same arrays."""
    if type(a) is not type(b) or not dataclasses.is_dataclass(a):
        return False
    first = [next(_arrays(module), None) for module in (a, b)]
    return (
        first[0] is not None
        and first[0] is first[1]
        and [*map(id, _arrays(a))] == [*map(id, _arrays(b))]
    )


def _arrays(holder: Any) -> Iterator[Any]:
    for _, member in _members(holder):
        if isinstance(member, jax.Array):
            yield member
        elif isinstance(member, (*_bases(), *_CONTAINERS)):
            yield from _arrays(member)


def _search(wanted: Any, roots: Iterable[tuple[tuple[str, ...], Any]]) -> tuple[str, ...] | None:
    """The shortest path to `wanted` from any of the roots."""
    holders = (*_bases(), *_CONTAINERS)
    pending, seen = collections.deque(roots), set()
    while pending:
        path, holder = pending.popleft()
        if holder is wanted or _is_copy(holder, wanted):
            return path
        if id(holder) not in seen:
            seen.add(id(holder))
            pending += [((*path, str(k)), x) for k, x in _members(holder) if isinstance(x, holders)]
    return None

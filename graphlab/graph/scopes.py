"""Layer paths, which are read off JAX's name stacks.

A name stack holds scopes and transformations, and is relative to the body that its equation is in.
"""

import collections
import contextvars
import itertools
from collections.abc import Iterable
from typing import Any, TypeAlias

from jax.extend import source_info_util

from graphlab.graph.source import JAX_FOLDER

NameStack: TypeAlias = Any

TOP: NameStack = source_info_util.new_name_stack()
_SCOPE = type(TOP.extend("a scope").stack[0])
_EQUINOX = "eqx.nn."

replaced: contextvars.ContextVar[Any] = contextvars.ContextVar("replaced", default=None)
"""The node for which a replacement is being traced. The new code's stacks are relative to it."""


def entered(stack: NameStack, traceback: Any = None) -> Any:
    """A context in which JAX code is traced under these further scopes."""
    whole = source_info_util.current_name_stack() + stack
    return source_info_util.user_context(traceback, name_stack=whole)


def names(stack: NameStack) -> list[str]:
    """The levels of the path in a stack. `grad`, `vmap` and `checkpoint` do not change them."""
    scopes = (item.name for item in stack.stack if type(item) is _SCOPE)
    return [level for name in scopes if name != "rematted_computation" for level in name.split("/")]


def is_transposed(stack: NameStack) -> bool:
    return any(type(item) is not _SCOPE and item.name == "transpose" for item in stack.stack)


def shared_length(sequences: Iterable[Iterable[Any]]) -> int:
    """The length of the prefix that all the sequences have."""
    levels = zip(*sequences, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda level: len(set(level)) == 1, levels))


def shared_stack(stacks: Iterable[NameStack]) -> NameStack:
    first, *others = stacks
    return first[: shared_length([stack.stack for stack in (first, *others)])]


def is_under(scope: str, outer: str) -> bool:
    """Whether a path is `outer` or lies below it. Every path lies below the empty one.

    >>> is_under("block1/mlp", "block1"), is_under("block10", "block1")
    (True, False)
    """
    return not outer or f"{scope}/".startswith(f"{outer}/")


class LibraryScopes:
    """Mends the scopes that libraries add, for one program.

    `einsum` makes a scope of its subscripts, which is dropped. Equinox names a layer after its
    class alone, so each call gets a number: `Linear_0`, `Linear_1`.
    """

    def __init__(self) -> None:
        self._numbered: dict[int, tuple[Any, Any]] = {}
        self._counts: collections.Counter[tuple[Any, ...]] = collections.Counter()

    def mended(self, info: Any) -> Any:
        old = info.name_stack.stack
        new: tuple[Any, ...] = ()
        for item in old:
            new += (self._number(item, new) if item.name.startswith(_EQUINOX) else item,)
        for index in reversed(range(len(new))):
            if type(new[index]) is _SCOPE:
                if _is_subscripts(new[index].name, info.traceback):
                    new = new[:index] + new[index + 1 :]
                break
        return info if new == old else info.replace(name_stack=type(TOP)(new))

    def _number(self, scope: Any, outer: tuple[Any, ...]) -> Any:
        """JAX makes one object for each entry to a scope, which its transformations keep."""
        if id(scope) not in self._numbered:
            name = scope.name.removeprefix(_EQUINOX)
            place = (*(item for item in outer if type(item) is _SCOPE), name)
            self._numbered[id(scope)] = scope, _SCOPE(f"{name}_{self._counts[place]}")
            self._counts[place] += 1
        return self._numbered[id(scope)][1]


def _is_subscripts(name: str, traceback: Any) -> bool:
    if traceback is None or not ("->" in name or "," in name):
        return False
    codes = traceback.raw_frames()[0]
    return any(
        code.co_name == "einsum" and code.co_filename.startswith(JAX_FOLDER) for code in codes
    )

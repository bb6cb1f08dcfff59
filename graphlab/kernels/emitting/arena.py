"""Scratch memory that outlives a call, since touching fresh pages can cost more than a kernel.

XLA allocates a kernel's scratch memory anew for every call. A call uses the process's one arena
instead if that is free, and then never touches XLA's pages.
"""

import contextlib
from collections.abc import Iterator

from graphlab.kernels.emitting.team import Code

_SMALLEST, LARGEST = 2**18, 2**28
_PAGE = 2**21
_ADVISE_HUGE_PAGES = 14
_BUSY, _MEMORY, _SIZE = 0, 8, 16


@contextlib.contextmanager
def lending_arena(code: Code, slot: str, size: str) -> Iterator[None]:
    """Within the block, the pointer at `slot` may be the arena's."""
    arena, borrowed = code.module.variable(3), code.at_entry("alloca i64")
    code.set(borrowed, 0, 0)
    suits = code.op("icmp ule", code.op("sub", size, _SMALLEST), LARGEST - _SMALLEST)
    with code.when(suits), code.when(code.exchange(arena, _BUSY, 0, 1)):
        code.set(borrowed, 0, 1)
        with code.when(code.op("icmp ult", code.get(arena, _SIZE), size)):
            code.call("void", "@free", [("ptr", code.get(arena, _MEMORY, "ptr"))], external=True)
            whole = code.op("and", code.op("add", size, _PAGE - 1), -_PAGE)
            memory = code.call(
                "ptr", "@aligned_alloc", [("i64", _PAGE), ("i64", whole)], external=True
            )
            code.set(arena, _MEMORY, memory, "ptr")
            code.set(arena, _SIZE, 0)
            with code.when(code.value(f"icmp ne ptr {memory}, null")):
                advice = [("ptr", memory), ("i64", whole), ("i32", _ADVISE_HUGE_PAGES)]
                code.call("i32", "@madvise", advice, external=True)
                code.set(arena, _SIZE, whole)
        with code.when(code.op("icmp uge", code.get(arena, _SIZE), size)):
            code.set(slot, 0, code.get(arena, _MEMORY, "ptr"), "ptr")
    yield
    with code.when(code.op("icmp ne", code.get(borrowed), 0)):
        code.set(arena, _BUSY, 0)

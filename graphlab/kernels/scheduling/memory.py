"""When each buffer is in use, and where it lies in the kernel's scratch memory."""

import bisect
from collections.abc import Collection, Sequence
from typing import NamedTuple

from graphlab.kernels.ir.program import Branch, Buffer, Loop, Statement, count_uses, walk

ALIGNMENT = 64
_LARGEST_LOCAL, _MOST_LOCALS = 32, 2048
"""Bytes, and buffers. LLVM fails on some larger arrays that it tries to keep as one vector."""


def lifetimes(statements: Sequence[Statement]) -> dict[Buffer, tuple[int, int]]:
    """The first and last moment of each buffer. One that outlives a trip lasts its whole loop."""
    spans: dict[Buffer, tuple[int, int]] = {}
    loops: list[tuple[Statement, int, int]] = []
    clock = 0

    def visit(statements: Sequence[Statement]) -> None:
        nonlocal clock
        for statement in statements:
            start = clock = clock + 1
            for body in statement.bodies:
                visit(body)
            if not statement.bodies:
                for buffer in (*statement.reads, *statement.writes):
                    spans[buffer] = spans.get(buffer, (clock,))[0], clock
                continue
            if flag := getattr(statement, "flag", None):
                spans[flag] = min(start, spans.get(flag, (start,))[0]), clock
            if not isinstance(statement, Branch):
                loops.append((statement, start, clock))

    visit(statements)
    for loop, start, end in loops:
        for buffer in (*loop.reads, *loop.writes):
            first, last = spans[buffer]
            if first < start or last > end:
                spans[buffer] = min(first, start), max(last, end)
    return spans


def peak_bytes(statements: Sequence[Statement], buffers: Collection[Buffer]) -> int:
    """The most bytes of these buffers that are in use at once."""
    spans = [
        (buffer.nbytes, span) for buffer, span in lifetimes(statements).items() if buffer in buffers
    ]
    changes = sorted(
        [(first, n) for n, (first, _) in spans] + [(last + 1, -n) for n, (_, last) in spans]
    )
    peak = used = 0
    for _, change in changes:
        used += change
        peak = max(peak, used)
    return peak


def _place(
    statements: Sequence[Statement], buffers: Collection[Buffer]
) -> tuple[dict[Buffer, int], int]:
    """The lowest free offset for each of these buffers, and the bytes that they need."""
    spans = [(span, buffer) for buffer, span in lifetimes(statements).items() if buffer in buffers]
    offsets, total = {}, 0
    taken: list[tuple[int, int, int]] = []  # Where a buffer starts and ends, and its last moment.
    for (first, last), buffer in sorted(spans, key=lambda item: item[0][0]):
        taken = [entry for entry in taken if entry[2] >= first]
        size = -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT
        size += ALIGNMENT * (
            size % 4096 == 0
        )  # Or neighbours would compete for the same cache sets.
        offset = 0
        for start, end, _ in taken:
            if start - offset >= size:
                break
            offset = end
        bisect.insort(taken, (offset, offset + size, last))
        offsets[buffer], total = offset, max(total, offset + size)
    return offsets, total


class Memory(NamedTuple):
    """Offsets in the scratch memory: of the shared buffers, and within each worker's own part.

    A scratch buffer that is in neither is a local variable, which LLVM may keep in registers.
    `workers` is 0 for a program without tiles.
    """

    shared: dict[Buffer, int]
    private: dict[Buffer, int]
    shared_bytes: int
    private_bytes: int
    workers: int

    @property
    def nbytes(self) -> int:
        return self.shared_bytes + self.workers * self.private_bytes


def _in_memory(buffers: Sequence[Buffer]) -> set[Buffer]:
    """The buffers less some small ones, which take little of the stack."""
    return set(buffers).difference(
        [b for b in buffers if b.nbytes <= _LARGEST_LOCAL][:_MOST_LOCALS]
    )


def plan_memory(statements: Sequence[Statement], cores: int) -> Memory:
    """What only one parallel loop uses is private to each of its workers."""
    uses, private_bytes, workers = count_uses(statements), 0, 0
    private: dict[Buffer, int] = {}
    own: set[Buffer] = set()
    shared: set[Buffer] = set()
    for loop in walk(statements):
        if isinstance(loop, Loop) and loop.parallel:
            inside = count_uses([loop])
            local = [b for b, count in inside.items() if b.is_scratch and count == uses[b]]
            offsets, total = _place(loop.bodies[0], _in_memory(local))
            private.update(offsets)
            own.update(local)
            shared.update(b for b, count in inside.items() if b.is_scratch and count < uses[b])
            private_bytes = max(private_bytes, total)
            workers = max(workers, min(cores, loop.counter.extent))
    serial = [b for b in uses if b.is_scratch and b not in own and b not in shared]
    offsets, total = _place(statements, shared | _in_memory(serial))
    return Memory(offsets, private, total, private_bytes, workers)

"""Making one buffer of the two in a copy, wherever their contents are never needed at once.

This is what updates a carry, a slice or a scattered array in place.
"""

import collections
from collections.abc import Callable, Iterable, Sequence

from graphlab.kernels.ir.program import (
    Branch,
    Buffer,
    Compound,
    Copy,
    Nest,
    Statement,
    While,
    walk,
)
from graphlab.kernels.ir.substitution import rename

_WORTH_SHARING = 2**12
"""Bytes. A smaller buffer is better kept in the kernel's own memory, or in registers."""


class _Interference:
    """Which of the buffers in `copies` hold different things at the same time."""

    def __init__(self, statements: list[Statement], copies: list[Copy]) -> None:
        self.tracked = {buffer for copy in copies for buffer in (copy.source, copy.target)}
        self.others: dict[Buffer, set[Buffer]] = collections.defaultdict(set)
        self.born: dict[Statement, list[Buffer]] = collections.defaultdict(list)
        self.exposed: dict[Compound, set[Buffer]] = {}
        self.find_births(statements, {b for b in self.tracked if b.operand is None})
        self.block(statements, {b for b in self.tracked if b.result is not None}, record=True)

    def find_births(self, statements: list[Statement], buffers: set[Buffer]) -> None:
        """A buffer holds nothing before its first use in the innermost block with all its uses."""
        users = collections.defaultdict(list)
        for statement in statements:
            for buffer in buffers.intersection([*statement.reads, *statement.writes]):
                users[buffer].append(statement)
        inner: dict[int, tuple[list[Statement], set[Buffer]]] = {}
        for buffer, (first, *rest) in users.items():
            alone = (
                not rest and buffer.result is None and getattr(first, "flag", None) is not buffer
            )
            homes = [
                b
                for b in first.bodies
                if alone and any(buffer in s.reads or buffer in s.writes for s in b)
            ]
            if len(homes) == 1:
                inner.setdefault(id(homes[0]), (homes[0], set()))[1].add(buffer)
            else:
                self.born[first].append(buffer)
        for body, local in inner.values():
            self.find_births(body, local)

    def block(self, statements: list[Statement], live: set[Buffer], record: bool) -> set[Buffer]:
        """The buffers that are live before `statements`, given those that are live after."""
        live = set(live)
        for statement in reversed(statements):
            if isinstance(statement, Compound):
                live = self.compound(statement, live, record)
            else:
                if record:
                    self.record(statement, live)
                if isinstance(statement, Copy):
                    live.discard(statement.target)
                live.update(self.tracked.intersection(statement.reads))
            live.difference_update(self.born.get(statement, ()))
        return live

    def compound(self, statement: Compound, live: set[Buffer], record: bool) -> set[Buffer]:
        flag = self.tracked.intersection([statement.flag])
        if isinstance(statement, Branch):
            return flag.union(*(self.block(body, live, record) for body in statement.bodies))
        first, *rest = statement.bodies
        if statement not in self.exposed:
            after = flag.union(*(self.block(body, set(), False) for body in rest))
            self.exposed[statement] = self.block(first, after, False)
        top = live | self.exposed[statement]
        if record and isinstance(statement, While):
            self.block(first, self.block(rest[0], top, True) | live | flag, True)
        elif record:
            self.block(first, top, True)
        return top

    def record(self, statement: Nest | Copy, live: set[Buffer]) -> None:
        for written in self.tracked.intersection(statement.writes):
            if isinstance(statement, Copy):
                self.add(written, live - {statement.source})
                continue
            places = {s.at for s in statement.stores if s.buffer is written}
            in_step = len(places) == 1 and not statement.ordered
            elsewhere = (b for b, at in statement.loads if not (in_step and at in places))
            self.add(written, [*live, *statement.writes, *elsewhere])

    def add(self, buffer: Buffer, others: Iterable[Buffer]) -> None:
        for other in others:
            if other.shape == buffer.shape and other is not buffer:
                self.others[buffer].add(other)
                self.others[other].add(buffer)


def _coalesce(
    statements: list[Statement],
    copies: list[Copy],
    survivor: Callable[[Buffer, Buffer], Buffer | None],
) -> list[Statement]:
    if not copies:
        return statements
    others = _Interference(statements, copies).others
    members = {buffer: {buffer} for copy in copies for buffer in (copy.source, copy.target)}
    merged: dict[Buffer, Buffer] = {}
    for copy in copies:
        first, second = (merged.get(b, b) for b in (copy.source, copy.target))
        if first is not second and others[first].isdisjoint(members[second]):
            if kept := survivor(first, second):
                dropped = second if kept is first else first
                merged.update(dict.fromkeys(members[dropped], kept))
                members[kept] |= members[dropped]
                others[kept] |= others[dropped]
    return rename(statements, merged)


def _copies(statements: list[Statement], depth: int = 0) -> list[tuple[int, Copy]]:
    found = []
    for statement in statements:
        if isinstance(statement, Copy):
            found.append((depth, statement))
        for body in statement.bodies:
            found += _copies(body, depth + 1)
    return found


def merge_scratch(statements: list[Statement]) -> list[Statement]:
    """Remove copies within the kernel's own memory, those in inner loops first."""
    ordered = sorted(_copies(statements), key=lambda found: -found[0])
    copies = [copy for _, copy in ordered if copy.source.is_scratch and copy.target.is_scratch]
    return _coalesce(statements, copies, lambda source, target: target)


def _result_if_alike(source: Buffer, target: Buffer) -> Buffer | None:
    """The result `target`, if it can stand for `source` too. It may become an operand as well."""
    if target.result is None or source.result is not None or source.strides() != target.strides():
        return None
    if source.operand is not None:
        if target.operand is not None:
            return None
        target.operand = source.operand
    return target


def merge_with_interface(statements: list[Statement]) -> list[Statement]:
    """Compute results where XLA wants them, and let one that updates an operand take its memory."""
    outer = [s for s in statements if isinstance(s, Copy) and s.source.nbytes >= _WORTH_SHARING]
    views = collections.Counter(b.operand for b in {b for s in statements for b in s.reads})
    looped = any(statement.bodies for statement in walk(statements))
    results = [
        copy
        for copy in (outer if looped else statements)
        if isinstance(copy, Copy) and copy.target.result is not None and copy.source.is_scratch
    ]
    operands = [
        c
        for c in outer
        if c.target.is_scratch and c.source.operand is not None and views[c.source.operand] == 1
    ]
    return _coalesce(statements, [*results, *operands], _result_if_alike)


def overwrite_operands(
    statements: list[Statement], pairs: Sequence[tuple[int, int]]
) -> list[Statement]:
    """Give each result the memory of the operand paired with it, if that is free by then."""
    if not pairs:
        return statements
    buffers = {b: None for s in statements for b in (*s.reads, *s.writes)}
    views = collections.Counter(b.operand for b in buffers)
    operands = {b.operand: b for b in buffers if b.result is None and views[b.operand] == 1}
    results = {b.result: b for b in buffers}
    copies = [Copy(operands[o], results[r]) for o, r in pairs if o in operands and r in results]
    alike = [copy for copy in copies if copy.source.shape == copy.target.shape]
    return _coalesce(statements, alike, _result_if_alike)

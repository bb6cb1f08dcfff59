"""Which statements of a block must come before which, as some of them are merged into groups."""

import heapq
from collections.abc import Iterator, Sequence

from graphlab.kernels.ir.program import Buffer, Statement


def members(bits: int) -> Iterator[int]:
    """The positions of the set bits, which is how sets of statements are held."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


class Dependences:
    def __init__(self, statements: Sequence[Statement]) -> None:
        self.earlier: list[list[int]] = []
        self.later: list[list[int]] = [[] for _ in statements]
        writer: dict[Buffer, int] = {}
        readers: dict[Buffer, list[int]] = {}
        for at, statement in enumerate(statements):
            before = {writer[b] for b in (*statement.reads, *statement.writes) if b in writer}
            for buffer in statement.writes:
                before.update(readers.pop(buffer, ()))
                writer[buffer] = at
            for buffer in statement.reads:
                readers.setdefault(buffer, []).append(at)
            self.earlier.append(sorted(before - {at}))
            for other in self.earlier[at]:
                self.later[other].append(at)
        self.ancestors, self.descendants = [0] * len(statements), [0] * len(statements)
        for at in range(len(statements)):
            for other in self.earlier[at]:
                self.ancestors[at] |= self.ancestors[other] | 1 << other
        for at in reversed(range(len(statements))):
            for other in self.later[at]:
                self.descendants[at] |= self.descendants[other] | 1 << other

    def neighbours(self, at: int) -> list[int]:
        return [*self.earlier[at], *self.later[at]]

    def merge(self, group: int, ancestors: int, descendants: int) -> None:
        """From now on the statements of `group` run as one."""
        for at in members(ancestors & ~group):
            self.descendants[at] |= descendants | group
        for at in members(descendants & ~group):
            self.ancestors[at] |= ancestors | group

    def in_order(self, groups: Sequence[Sequence[int]]) -> list[int]:
        """An order for groups that together hold every statement, close to the original one."""
        owner = {at: number for number, group in enumerate(groups) for at in group}
        waiting = [
            {owner[e] for at in group for e in self.earlier[at]} - {n}
            for n, group in enumerate(groups)
        ]
        ready = [(max(group), n) for n, group in enumerate(groups) if not waiting[n]]
        heapq.heapify(ready)
        order = []
        while ready:
            order.append(number := heapq.heappop(ready)[1])
            for other in {owner[later] for at in groups[number] for later in self.later[at]} - {
                number
            }:
                waiting[other].remove(number)
                if not waiting[other]:
                    heapq.heappush(ready, (max(groups[other]), other))
        return order

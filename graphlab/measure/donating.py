"""Which arguments a call could donate, and how much memory that would save."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from graphlab.graph import Graph, Pass
from graphlab.graph.display import Displayed
from graphlab.levels import O3
from graphlab.measure.executable import Subject
from graphlab.measure.tables import Table


@dataclasses.dataclass(frozen=True)
class Argument:
    """One argument, by position or keyword, with the bytes of it that a result could reuse."""

    name: int | str
    nbytes: int
    reusable_bytes: int


@dataclasses.dataclass(frozen=True, repr=False)
class Donation(Displayed):
    """The arguments of a call, and XLA's peak bytes without and with donating the `donatable`."""

    arguments: tuple[Argument, ...]
    peak_bytes: int
    donated_peak_bytes: int

    @property
    def donatable(self) -> tuple[int | str, ...]:
        """For `donate_argnums` and `donate_argnames`. The call then uses these arguments up."""
        return tuple(argument.name for argument in self.arguments if argument.reusable_bytes)

    @property
    def saved_bytes(self) -> int:
        return self.peak_bytes - self.donated_peak_bytes

    def table(self) -> Table:
        rows = [(str(a.name), f"{a.nbytes:,}", f"{a.reusable_bytes:,}") for a in self.arguments]
        peak = ("peak of the call", f"{self.peak_bytes:,}", f"{self.saved_bytes:,}")
        return Table(("argument", "bytes", "saved by donating"), (*rows, peak))

    def __repr__(self) -> str:
        return repr(self.table())


def donation(fn: Callable[..., Any], *args: Any, pipeline: Pass = O3, **options: Any) -> Donation:
    """Which arguments of `optimize(fn, **options)` could be donated, and what that would save.

    A result can reuse an argument of its own shape and dtype. The program is compiled without and
    with those donations, and the saving is the difference in XLA's own plans. Nothing is run.

    >>> donation(lambda x, w: w + x.sum(), jnp.ones(9), jnp.ones(100))
    argument          bytes  saved by donating
    0                    36                  0
    1                   400                400
    peak of the call    840                400
    """
    subject = Subject(fn, args, options)
    graph, call = subject.run(pipeline).graph, subject.flat
    reusable = _reusable(graph, call.owners)
    peaks = []
    for donated in ((), tuple(sorted(reusable))):
        subject.flat = dataclasses.replace(call, donated=donated)
        peaks.append(subject.optimized("donation", pipeline)[1].peak_bytes)
    sizes: dict[int | str, list[int]] = {}
    for index, (owner, value) in enumerate(zip(call.owners, graph.inputs, strict=True)):
        totals = sizes.setdefault(owner, [0, 0])
        totals[0] += value.nbytes
        totals[1] += value.nbytes * (index in reusable)
    return Donation(tuple(Argument(name, *totals) for name, totals in sizes.items()), *peaks)


def _reusable(graph: Graph, owners: Sequence[int | str]) -> set[int]:
    """The inputs that a result can reuse. Arguments that are reused whole get the first pick."""
    kinds = [(value.shape, value.dtype) if value.is_array else None for value in graph.inputs]
    free = collections.Counter((value.shape, value.dtype) for value in graph.outputs)
    partial = {owner for owner, kind in zip(owners, kinds, strict=True) if kind not in free}
    found = set()
    for index in sorted(range(len(kinds)), key=lambda index: owners[index] in partial):
        if (kind := kinds[index]) and free[kind]:
            free[kind] -= 1
            found.add(index)
    return found

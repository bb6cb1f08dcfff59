"""Sharing the measured time of each compiled op among the nodes that it computes.

An XLA fusion or a kernel is timed as a whole. Its nodes get parts of that time in proportion to
the cost model's estimates of their arithmetic, and of the arrays that they bring in and send out.
"""

import collections
import dataclasses
import itertools
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence

from graphlab import kernels
from graphlab.analysis.cost import work_seconds
from graphlab.graph import Node, Value, free_values, ops, subgraph
from graphlab.measure.hlo_text import Hlo, Instruction
from graphlab.measure.labels import Labelled, Placed
from graphlab.targets import Machine, current_machine

# XLA often drops the label of these when it rewrites them. They come from such primitives.
_MADE_FROM = {
    "convolution": ("conv_general_dilated",),
    "dot": tuple(ops.PRODUCTS),
    "reduce-window": ("reduce", "cum"),
    "reduce": ("reduce", "arg", "dot_general"),
}
_COPYING = ("fusion", "parameter", "bitcast", "copy", "transpose")
_NEARBY = 12
_PICKING = ("gather", "dynamic_slice", "slice")
_LEAST_SECONDS = 1e-12
_ANY_MACHINE = Machine("", "", frozenset())


@dataclasses.dataclass(frozen=True)
class Charge:
    """The part of one compiled op that falls to one node, in one call of the program.

    `place` is None if no node could be found. `repeats` is how often the node ran, if that is
    known, and `nbytes` is what it moved to and from memory. `is_copy` says that the op only
    lays out an operand or a result of the node, as XLA wants it.
    """

    op: Instruction
    runs: int
    place: Placed | None
    seconds: float
    repeats: float | None = None
    nbytes: float = 0
    is_copy: bool = False


def total_seconds(charges: Iterable[Charge]) -> float:
    return sum(charge.seconds for charge in charges)


def share_out(
    hlo: Hlo, labelled: Labelled, seconds: Mapping[str, float], runs: Mapping[str, int]
) -> list[Charge]:
    """Charges that add up, for each op that ran, to its `seconds`."""
    sharer = _Sharer(hlo, labelled, runs)
    ran = (op for body in hlo.computations.values() for op in body if op.name in runs)
    return [charge for op in ran for charge in sharer.charges(op, seconds[op.name])]


class _Sharer:
    def __init__(self, hlo: Hlo, labelled: Labelled, runs: Mapping[str, int]) -> None:
        self.hlo, self.labelled, self.runs = hlo, labelled, runs
        self.machine = current_machine() or _ANY_MACHINE
        self.order = {place: index for index, place in enumerate(labelled.places)}
        self.planned: dict[Hashable, float] = {}
        self.producer = {value: place for place in labelled.places for value in place.writes}
        self.readers: dict[Value, list[Placed]] = collections.defaultdict(list)
        for place in labelled.places:
            for value in () if place.node.bodies else place.reads:
                self.readers[value].append(place)

    def charges(self, op: Instruction, seconds: float) -> Iterator[Charge]:
        runs, members = self.runs[op.name], self.members(op)
        if not members:
            yield Charge(op, runs, None, seconds)
            return
        outermost = min(members, key=self.order.__getitem__).trips or 1
        loops = any(place.node.op in ("while", "cond") and not place.kernel for place in members)
        members = [place for place in members if place.trips and not place.node.bodies] or members
        traffic = self.traffic(members)
        rate = self.machine.seconds_per_byte(sum(traffic.values()))
        weights = [
            self.estimate(place) * place.trips / outermost + traffic[place] * rate + _LEAST_SECONDS
            for place in members
        ]
        scale = seconds / sum(weights)
        only_moves = all(part.opcode in _COPYING for part in self.parts(op))
        for place, weight in zip(members, weights, strict=True):
            repeats = None if loops else runs * place.trips / outermost
            repeats = place.trips if place.is_counted else repeats
            is_copy = only_moves and place.node.op not in ops.VIEWS
            yield Charge(op, runs, place, weight * scale, repeats, runs * traffic[place], is_copy)

    def members(self, op: Instruction) -> list[Placed]:
        """The nodes that `op` computes. What XLA added takes the node of its nearest neighbour."""
        parts = list(self.parts(op))
        found = dict.fromkeys(p for part in parts for p in self.labelled.named_in(part.path))
        if op.opcode == "custom-call":  # A kernel.
            found.update(dict.fromkeys(inner for place in found for inner in place.inside))
        for part in parts:
            if (primitives := _MADE_FROM.get(part.opcode)) and not self.labelled.named_in(
                part.path
            ):
                near = itertools.islice(itertools.chain(found, self.neighbours(op)), 4 * _NEARBY)
                related = (other for place in near for other in (place, *self.wired(place)))
                if origin := next((p for p in related if p.node.op.startswith(primitives)), None):
                    found[origin] = None
        return list(found) or list(itertools.islice(self.neighbours(op), 1))

    def parts(self, op: Instruction) -> Iterator[Instruction]:
        """`op`, and what XLA compiled into it: a fusion's instructions, or a whole small loop."""
        yield op
        inside = self.hlo.inside(op)
        if op.opcode in ("fusion", "call", "while") and not any(
            inner.name in self.runs for inner in inside
        ):
            for inner in inside:
                yield from self.parts(inner)

    def neighbours(self, op: Instruction) -> Iterator[Placed]:
        for other in itertools.islice(self.hlo.around(op), 100 * _NEARBY):
            for part in (other, *reversed(self.hlo.inside(other))):
                yield from self.labelled.named_in(part.path)

    def wired(self, place: Placed) -> Iterator[Placed]:
        yield from (self.producer[value] for value in place.reads if value in self.producer)
        yield from (reader for value in place.writes for reader in self.readers[value])

    def traffic(self, members: Sequence[Placed]) -> dict[Placed, float]:
        """The bytes that cross the edge of a compiled op, by the node that first touches them."""
        own, moved = set(members), dict.fromkeys(members, 0.0)
        seen = {value for place in members for value in place.writes}
        for place in (place for place in members if not place.node.bodies):
            moved[place] += sum(
                _touched(place, value) for value in set(place.reads).difference(seen)
            )
            seen.update(place.reads)
            leaving = (value for value in place.writes if self.leaves(value, own))
            moved[place] += sum(_touched(place, value) for value in leaving)
        return moved

    def leaves(self, value: Value, members: Collection[Placed]) -> bool:
        read_outside = any(reader not in members for reader in self.readers[value])
        return read_outside or value in self.labelled.returned

    def estimate(self, place: Placed) -> float:
        """The seconds of one run's arithmetic. A node with bodies leaves that to their nodes."""
        node = place.node
        values = (*node.inputs, *node.outputs)
        if node.bodies or not node.outputs or not all(value.is_array for value in values):
            return 0.0
        if place.kernel is None or not kernels.can_lower(node):
            return work_seconds(node, self.machine)
        key = node.key, tuple(value.aval for value in values)
        if key not in self.planned:
            self.planned[key] = _in_a_kernel(node, self.machine)
        return self.planned[key]


def _touched(place: Placed, value: Value) -> float:
    """An op that picks or updates some elements of an array does not move the rest."""
    node = place.node
    if node.op in _PICKING:
        return min(value.nbytes, place.trips * node.output.nbytes)
    if node.op == "dynamic_update_slice":
        return min(value.nbytes, place.trips * node.inputs[1].nbytes)
    return value.nbytes


def _in_a_kernel(node: Node, machine: Machine) -> float:
    """What the kernel compiler expects of a node alone, on one core and with its data in cache."""
    if node.op in ops.VIEWS or node.op == "slice":
        return 0.0
    in_cache = dataclasses.replace(machine, cores=1, l1_bytes=2**40)
    return kernels.plan(subgraph([node], free_values([node]), node.outputs), in_cache).seconds

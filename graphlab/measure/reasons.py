"""What a run did to each of the user's lines, and what it left, in words."""

import collections
from collections.abc import Iterable, Sequence

from graphlab import kernels
from graphlab.graph import Declined, Graph, Node, Source, ops
from graphlab.levels import O1
from graphlab.measure.profiling import result_types
from graphlab.measure.sharing import Charge, total_seconds
from graphlab.run import Run

_MOST = 3
_WORTH_TELLING = 0.02
"""The share of a line's time below which what XLA runs of it goes unmentioned."""


def signature(node: Node) -> str:
    """A node's op with the types of its operands and results."""
    operands = ", ".join([*map(repr, node.inputs[:4]), *["…"] * (len(node.inputs) > 4)])
    return f"{node.op}({operands}) -> {result_types(node)[:80]}"


def line_of(node: Node) -> Source:
    """A node's line alone, so that a lambda and the call around it count as one."""
    return node.source._replace(function="")


def lines_of(nodes: Iterable[Node]) -> list[Source]:
    """The user's lines behind these nodes and their bodies, once each."""
    return list(dict.fromkeys(map(line_of, Graph((), tuple(nodes), ()).walk())))


class Reasons:
    """The notes of a run, by line. A note belongs to every line that its match spans."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._tidying = set(O1.names)
        self._hits: dict[Source, collections.Counter[str]] = {}
        self._declined: dict[Source, list[Declined]] = {}
        self._choices: dict[Source, dict[str, None]] = {}
        for hit in run.rewrites:
            is_kernel = any(node.op == ops.KERNEL for node in hit.after)
            name = f"{hit.rule} as {hit.form}" if hit.form and len(hit.forms) > 1 else hit.rule
            for line in lines_of(hit.before or [hit.node]):
                self._hits.setdefault(line, collections.Counter())[name] += not is_kernel
                if len(hit.forms) > 1:
                    self._choices.setdefault(line, {})[hit.rule] = None
        for note in run.declined:
            for line in lines_of(note.region) or [line_of(note.node)]:
                self._declined.setdefault(line, []).append(note)
                if note.forms:
                    self._choices.setdefault(line, {})[note.rule] = None

    def choices(self, line: Source) -> list[str]:
        """The rules for which the cost model picked one of several forms, or none."""
        return list(self._choices.get(line, ()))

    def done(self, line: Source, charges: Sequence[Charge]) -> list[str]:
        """`charges` are those of the line in the optimised program, dearest first."""
        hits = +self._hits.get(line, collections.Counter[str]())
        telling = [rule for rule, _ in hits.most_common() if rule not in self._tidying]
        names = [rule + f" ({hits[rule]} times)" * (hits[rule] > 1) for rule in telling or hits]
        said = [f"Rewritten by {', '.join(names[: 2 * _MOST])}."] if names else []
        inside = [charge.place for charge in charges if charge.place and charge.place.kernel]
        if kernels_used := {place.kernel for place in inside}:
            where = "a kernel" if len(kernels_used) == 1 else f"{len(kernels_used)} kernels"
            others = len(lines_of(node for node in kernels_used if node)) - 1
            company = f", with {others} other line{'s' * (others > 1)}" if others else ""
            dearest = signature(inside[0].node)
            if len(inside) == len(charges) > 1:
                said.append(f"It all runs in {where}{company}. Its dearest node is {dearest}.")
            else:
                said.append(f"{dearest} runs in {where}{company}.")
        if not charges:
            said.append("No work is left here: it was folded, dropped or merged into another line.")
        return said

    def left(self, line: Source, charges: Sequence[Charge]) -> list[str]:
        in_xla = [c for c in charges if c.place and not c.place.kernel]
        matters = total_seconds(in_xla) >= _WORTH_TELLING * total_seconds(charges)
        outside = [c.place.node for c in in_xla if matters and c.place]
        outside = [node for node in outside if node.op != ops.KERNEL]
        declined = [note for note in self._declined.get(line, ()) if outside or not note.region]
        said = [f"{signature(outside[0])} runs in XLA{self._why(outside[0])}."] if outside else []
        for note in sorted(declined, key=lambda note: not note.region):
            subject = "" if note.region else f" {signature(note.node)}"
            said.append(f"{note.rule} declined{subject}: {note.reason}.")
        return list(dict.fromkeys(said))[: 1 + _MOST]

    def _why(self, node: Node) -> str:
        """The reason for which no kernel holds a node, unless a declined match gives it."""
        run = self._run
        if node.is_opaque:
            return ", since graphlab cannot see into it"
        if run.platform != "cpu":
            return ""
        if not any(step.name == "compile_kernels" for step in run.steps):
            return f", since {run.name} has no compile_kernels pass"
        if not kernels.can_lower(node):
            return ", since no kernel can hold it"
        if any(note.region for note in self._declined.get(line_of(node), ())):
            return ""
        return ": it is in no region that is worth a kernel"

"""Deciding, for each region, between a kernel and XLA."""

import collections
import dataclasses
from collections.abc import Callable

from graphlab import kernels
from graphlab.graph import Builder, Declined, Graph, Hit, Node, current_target, drop_unused, fuse_nodes, ops
from graphlab.graph.nesting import inside, require_graph
from graphlab.passes.grouping import regroup
from graphlab.passes.kernels.regions import Region, partition
from graphlab.passes.kernels.xla_cost import xla_cost
from graphlab.rewriting import Op, Rewrite, Rule
from graphlab.rewriting.derivatives import is_programs_own
from graphlab.rewriting.rules import KEEP
from graphlab.targets import Machine, current_machine

_FORM = "kernel"
_CALL_SECONDS = 1e-6
_WORTH_COMPILING = 3e-6
"""Seconds in XLA over one call of the whole program. Less is lost in the cost of dispatching it."""
_MARGIN = 0.9
_SPARE_MEMORY = 48 * 2**20


def _rule(name: str, doc: str) -> Rule:
    return Rule(name, Op(ops.KERNEL, ...), forms={_FORM: lambda: None}, pick=lambda: _FORM, doc=doc, platform="cpu")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Kernels(Rewrite):
    """A pass whose two rules match regions instead of patterns."""

    def __call__(self, graph: Graph) -> Graph:
        require_graph(graph)
        target, machine = current_target(), current_machine()
        if target.platform != "cpu" or target.exported or machine is None or not self.rules:
            return graph
        return _Chooser({rule.name: rule for rule in self.rules}, machine).graph(graph, 1)


cpu_kernels = _Kernels(
    (
        _rule("region_as_kernel", "Adjacent work is compiled as one kernel, in tiles that stay in cache. Floats may move."),
        _rule("loop_as_kernel", "So is work that includes whole loops. Floats may move."),
    ),
    "kernels",
)
"""Compile the regions that the cost model expects to be faster as kernels than in XLA."""


def _has_loop(node: Node) -> bool:
    return node.op in ("scan", "while") or any(_has_loop(n) for body in node.bodies for n in body.nodes)


class _Chooser:
    def __init__(self, rules: dict[str, Rule], machine: Machine) -> None:
        self.rules, self.machine = rules, machine

    def can_hold(self, graph: Graph) -> Callable[[Node], bool]:
        def test(node: Node) -> bool:
            allowed = node.op != ops.KERNEL and ("loop_as_kernel" in self.rules or not _has_loop(node))
            return allowed and kernels.can_lower(node) and not _stays_with_xla(node)

        return test

    def graph(self, graph: Graph, trips: float) -> Graph:
        builder = Builder(graph)
        parts = graph.nodes if current_target().sharded else partition(graph, self.can_hold(graph))
        changed = False
        for part in parts:
            if isinstance(part, Region) and self.compile(builder, part, trips):
                changed = True
                continue
            for node in part.nodes if isinstance(part, Region) else [part]:
                changed |= self.keep(builder, node, trips)
        if not changed:
            return graph.with_notes(builder.notes)
        return drop_unused(builder.finish())

    def keep(self, builder: Builder, node: Node, trips: float) -> bool:
        """Leave a node to XLA. Returns whether its bodies now hold kernels."""
        if node in builder.__dict__.setdefault("kept", set()):
            return False
        builder.__dict__["kept"].add(node)
        bodies = node.bodies
        if node.bodies and is_programs_own(node):
            with inside(node):
                inner = [self.graph(body, trips * node.params.get("length", 16 if node.op == "while" else 1)) for body in node.bodies]
            builder.notes += [note for body in inner for note in body.notes]
            bodies = tuple(old if new.same_as(old) else new.with_notes(()) for old, new in zip(node.bodies, inner, strict=True))
        builder.keep(node if bodies == node.bodies else node.replace(bodies=bodies))
        return bodies != node.bodies

    def compile(self, builder: Builder, region: Region, trips: float) -> bool:
        rule = self.rules.get("loop_as_kernel" if any(map(_has_loop, region.own)) else "region_as_kernel")
        if rule is None or not region.outputs:
            return False
        node = fuse_nodes(ops.KERNEL, region.nodes, region.outputs)
        theirs = xla_cost(node.bodies[0], self.machine)
        counts = collections.Counter(inner.op for inner in node.bodies[0].walk())
        largest = max(region.outputs, key=lambda value: value.nbytes)
        site = f"{rule.name}({counts.total()} nodes, {len(node.inputs)} operands -> {largest})"
        chosen = rule.choices.get(site) or rule.choices.get(rule.name)
        where = {"site": site, "forms": (_FORM,)}
        root = region.own[-1]

        def decline(reason: str, **offer: object) -> bool:
            builder.notes.append(Declined(rule.name, root, reason, **offer))  # type: ignore[arg-type]
            return False

        if chosen == KEEP:
            return decline("the plain form was chosen", **where)
        if not chosen and (theirs.seconds * trips < _WORTH_COMPILING or theirs.seconds < _CALL_SECONDS):
            return False
        planned = kernels.plan(regroup(node.bodies[0]), self.machine)
        if planned.scratch_bytes > 1.5 * theirs.scratch_bytes + _SPARE_MEMORY:
            return decline(f"its kernel would take {planned.scratch_bytes:,} bytes of scratch memory")
        ours = planned.seconds + _CALL_SECONDS
        if not chosen and ours > _MARGIN * theirs.seconds:
            return decline(f"a kernel would take about {1e6 * ours:.3g} µs, and XLA {1e6 * theirs.seconds:.3g}", **where)
        node = builder.keep(node.replace(bodies=(planned.graph,), params={"kernel": planned}))
        builder.replace(region.outputs, node.outputs, node)
        builder.notes.append(Hit(rule.name, root, region.own, (node,), _FORM, **where))  # type: ignore[arg-type]
        return True


def _stays_with_xla(node: Node) -> bool:
    return False

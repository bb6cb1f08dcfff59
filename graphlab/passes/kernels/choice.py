"""Deciding, for each region, between a kernel and XLA."""

import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import Any

from graphlab import kernels
from graphlab.analysis.bodies import trips_of
from graphlab.analysis.cost import is_fusible, launch_seconds, xla_seconds
from graphlab.analysis.liveness import lifetimes, scratch_bytes
from graphlab.graph import (
    Builder,
    Declined,
    Graph,
    Hit,
    Node,
    Value,
    current_target,
    drop_unused,
    fuse_nodes,
    ops,
)
from graphlab.graph.nesting import inside, is_programs_own, require_graph
from graphlab.graph.transparency import with_fused_ops
from graphlab.passes.kernels.regions import Region, partition
from graphlab.rewriting import Op, Rewrite, Rule
from graphlab.rewriting.rules import KEEP
from graphlab.targets import Machine
from graphlab.transforms.folding import fold_constants

Pairs = Sequence[tuple[int, int]]

_FORM = "kernel"
_CALL_SECONDS = 3e-7
_WORTH_COMPILING = 4e-6
"""Seconds in XLA over one call of the whole program. Less is lost in the cost of dispatching it."""
_BENEFIT_OF_DOUBT = 1.3
"""A kernel's estimate counts its stalls and its threads' waiting, and XLA's cannot."""
_SPARE_MEMORY = 48 * 2**20
_LARGE_SCRATCH = 512 * 2**20
"""Bytes. Beyond this, scratch that dwarfs the operands is left to the passes that save memory."""


def _rule(name: str, doc: str) -> Rule:
    forms = {_FORM: lambda: None}
    return Rule(name, Op(ops.KERNEL, ...), forms=forms, pick=lambda: _FORM, doc=doc, platform="cpu")


_REGION = _rule(
    "region_as_kernel",
    "Adjacent work is compiled as one kernel, in tiles that stay in cache. Floats may move.",
)
_LOOP = _rule(
    "loop_as_kernel", "Work that includes whole loops is one kernel too. Floats may move."
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Kernels(Rewrite):
    """A pass whose rules match regions instead of patterns."""

    def __call__(self, graph: Graph) -> Graph:
        require_graph(graph)
        local = dataclasses.replace(current_target(), sharded=False)  # As inside a `shard_map`.
        if not self.rules or not kernels.runs_kernels(local):
            return graph
        rules = {rule.name: rule for rule in self.rules}
        return _Chooser(graph, rules, 1, local.donations, is_program=True).finish()


compile_kernels = _Kernels((_REGION, _LOOP), "compile_kernels")
"""Compile the regions that the cost model expects to be faster as kernels than in XLA."""


def _has_loop(node: Node) -> bool:
    return node.op in ("scan", "while") or any(
        _has_loop(n) for body in node.bodies for n in body.nodes
    )


def _fits_memory(needed: int, graph: Graph) -> bool:
    """Whether so many bytes keep the contract's limit, even if XLA would have fused all it can."""
    excess = needed - _SPARE_MEMORY
    return excess <= 0 or excess <= min(
        scratch_bytes(graph), 1.5 * scratch_bytes(graph, at_best=True)
    )


def _carries(node: Node, body: Graph) -> Pairs:
    """Where each carry stands among the inputs and among the outputs of a loop's body."""
    if node.op == "scan":
        first, count = node.params["num_consts"], node.params["num_carry"]
    elif node.op == "while" and body is node.bodies[1]:
        first, count = node.params["body_nconsts"], len(body.outputs)
    else:
        return ()
    return [(first + at, at) for at in range(count)]


class _Chooser:
    """Rebuilds one graph, which runs `trips` times in a call of the program.

    `reused` pairs the position of an input with that of the output to which XLA gives its memory.
    """

    def __init__(
        self,
        graph: Graph,
        rules: dict[str, Rule],
        trips: float,
        reused: Pairs,
        is_program: bool = False,
    ) -> None:
        self.machine = kernels.runs_kernels(current_target())
        # A kernel would compute on every call what the program's constants settle once.
        self.graph = fold_constants(graph) if self.machine and trips == 1 else graph
        self.builder, self.rules, self.trips = Builder(self.graph), rules, trips
        self.reused, self.is_program = reused, is_program
        self.kept: set[Node] = set()
        self.changed = self.needs_less_memory = False

    def can_hold(self, node: Node) -> bool:
        rule = _LOOP if _has_loop(node) else _REGION
        allowed = rule.name in self.rules and node.op != ops.KERNEL
        return allowed and kernels.can_lower(node)

    def finish(self) -> Graph:
        for part in partition(self.graph, self.can_hold) if self.machine else self.graph.nodes:
            if not isinstance(part, Region):
                self.keep(part)
            elif not (self.machine and self.compile(part, self.machine)):
                for node in part.nodes:
                    self.keep(node)
        if self.needs_less_memory:  # Even a small kernel could hide a pattern from those passes.
            return self.graph.with_notes([n for n in self.builder.notes if not isinstance(n, Hit)])
        return (
            drop_unused(self.builder.finish())
            if self.changed
            else self.graph.with_notes(self.builder.notes)
        )

    def keep(self, node: Node) -> None:
        """Leave a node to XLA, with kernels in its bodies where they pay."""
        if node in self.kept:
            return
        self.kept.add(node)
        new = node
        if node.bodies and is_programs_own(node):
            with inside(node):
                inner = [
                    _Chooser(
                        body, self.rules, self.trips * trips_of(node), _carries(node, body)
                    ).finish()
                    for body in node.bodies
                ]
            self.builder.notes += [note for body in inner for note in body.notes]
            if not all(map(Graph.same_as, inner, node.bodies)):
                new = node.replace(bodies=tuple(body.with_notes(()) for body in inner))
        self.changed |= new is not node
        self.builder.keep(new)

    def broken_fusions(self, kernel: Node, region: Region, machine: Machine) -> float:
        """The seconds to store and load what XLA would have fused across the region's edge."""
        graph, own = self.graph, set(region.nodes)
        inputs = [v for v in kernel.inputs if (node := graph.producer(v)) and is_fusible(node)]
        outputs = [
            v
            for v in region.outputs
            if not graph.returns(v) and all(n in own or is_fusible(n) for n in graph.users(v))
        ]
        moved = 2 * sum(value.nbytes for value in (*inputs, *outputs))
        return moved * machine.seconds_per_byte(moved)

    def stored_at_edges(self, kernel: Node, region: Region) -> int:
        """The bytes of the kernel's operands and results that XLA might never have stored."""
        stored = self.stored_by_xla
        edges = (v for v in (*kernel.inputs, *region.outputs) if self.graph.producer(v))
        return sum(value.nbytes for value in edges if value not in stored)

    @functools.cached_property
    def stored_by_xla(self) -> Collection[Value]:
        return lifetimes(self.graph, at_best=True)

    def overwritten(self, kernel: Node, region: Region) -> Pairs:
        """The kernel's operands that nothing else reads, and its results that will replace them."""
        graph, own = self.graph, set(region.nodes)
        operands, results = (
            {v: at for at, v in enumerate(x)} for x in (kernel.inputs, region.outputs)
        )
        pairs = ((graph.inputs[old], graph.outputs[new]) for old, new in self.reused)
        return [
            (operands[old], results.pop(new))
            for old, new in pairs
            if old in operands and new in results
            and not graph.returns(old) and own.issuperset(graph.users(old))
        ]  # fmt: skip

    def compile(self, region: Region, machine: Machine) -> bool:
        """Put a kernel in the region's place, unless XLA should have it."""
        rule = self.rules[(_LOOP if any(map(_has_loop, region.own)) else _REGION).name]
        if not region.outputs:
            return False
        node, root = fuse_nodes(ops.KERNEL, region.nodes, region.outputs), region.own[-1]
        largest = max(region.outputs, key=lambda value: value.nbytes)
        site = f"{rule.name}({root.op} and {len(region.own) - 1} more -> {largest})"
        chosen = rule.choices.get(site) or rule.choices.get(rule.name)
        offer: dict[str, Any] = {"site": site, "forms": (_FORM,)}

        def decline(reason: str, **offer: Any) -> bool:
            self.builder.notes.append(Declined(rule.name, root, reason, region.own, **offer))
            return False

        if chosen == KEEP:
            return decline("the plain form was chosen", **offer)
        theirs = xla_seconds(node.bodies[0], machine)
        if self.is_program and len(region.nodes) == len(self.graph.nodes):
            theirs += launch_seconds(self.graph, machine)
        if not chosen and (theirs * self.trips < _WORTH_COMPILING or theirs < _CALL_SECONDS):
            return False
        planned = kernels.plan(
            with_fused_ops(node.bodies[0]), machine, self.overwritten(node, region)
        )
        moved = sum(value.nbytes for value in (*node.inputs, *node.outputs))
        outsized = planned.scratch_bytes > max(_LARGE_SCRATCH, 8 * moved)
        self.needs_less_memory |= outsized
        if outsized or not _fits_memory(planned.scratch_bytes, node.bodies[0]):
            return decline(
                f"its kernel would take {planned.scratch_bytes:,} bytes of scratch memory"
            )
        if (extra := self.stored_at_edges(node, region)) and not _fits_memory(extra, self.graph):
            return decline(f"its kernel would store {extra:,} bytes that XLA has no need to")
        ours = planned.seconds + _CALL_SECONDS + self.broken_fusions(node, region, machine)
        if not chosen and ours > _BENEFIT_OF_DOUBT * theirs:
            return decline(
                f"a kernel would take about {1e6 * ours:.3g} µs, and XLA {1e6 * theirs:.3g}",
                **offer,
            )
        node = self.builder.keep(
            node.replace(bodies=(planned.graph,), params={ops.KERNEL: planned})
        )
        self.builder.replace(region.outputs, node.outputs, node)
        self.builder.notes.append(Hit(rule.name, root, region.own, (node,), _FORM, **offer))
        self.changed = True
        return True

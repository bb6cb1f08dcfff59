"""Every place where rules could fire, each of which can be applied by itself."""

import contextlib
import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from graphlab.graph import Graph, Node, Source, current_target, ops
from graphlab.graph.nesting import inside
from graphlab.rewriting.match import Match
from graphlab.rewriting.matcher import Matcher
from graphlab.rewriting.operands import Operand
from graphlab.rewriting.ordering import Dependences
from graphlab.rewriting.rules import Decline, Rule
from graphlab.rewriting.sweep import Plan, in_a_cycle, needs_regrouping, rebuilt

Path = tuple[tuple[Graph, Node, int], ...]
"""The way into a body: each graph, its node, and the index of that node's body."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Candidate:
    """A match of `rule` on `nodes`, which ends in `node`. `apply()` gives the rewritten graph."""

    rule: str
    node: Node
    nodes: tuple[Node, ...]
    plan: Plan
    path: Path

    @property
    def source(self) -> Source:
        return self.node.source

    @property
    def form(self) -> str:
        """Which replacement this is, if the rule has several."""
        return self.plan.match.form

    def apply(self) -> Graph:
        """The whole graph with this one match rewritten, and the hit among its notes."""
        with contextlib.ExitStack() as stack:
            for _, owner, _ in self.path:
                stack.enter_context(inside(owner))
            graph = rebuilt(self.plan.match.graph, [self.plan])
        for outer, owner, index in reversed(self.path):
            bodies = (*owner.bodies[:index], graph.with_notes(()), *owner.bodies[index + 1 :])
            params = {} if owner.op == ops.KERNEL else owner.params  # Its schedule is out of date.
            new = owner.replace(bodies=bodies, params=params)
            nodes = tuple([new if node is owner else node for node in outer.nodes])
            graph = outer.replace(nodes=nodes, notes=(*outer.notes, *graph.notes))
        return graph

    def __repr__(self) -> str:
        form = f", as {self.form}," * bool(self.form)
        names = ", ".join(f"`{node.op}`" for node in self.nodes)
        return f"{self.rule}{form} matches {names} at {self.source}"


def candidates(
    rules: Sequence[Rule], graph: Graph, cache: dict[Hashable, Any], path: Path = ()
) -> Iterator[Candidate]:
    """Each way to bind each rule at any depth, even where other nodes read an inner value.

    `cache` holds the traced replacements.
    """
    platform, fused = current_target().platform, {owner.op for _, owner, _ in path if owner.fused}
    usable = [
        rule for rule in rules if rule.platform in (None, platform) and rule.kind not in fused
    ]
    for node in graph.nodes:
        for index, body in enumerate(node.bodies):
            with inside(node):
                found = list(candidates(rules, body, cache, (*path, (graph, node, index))))
            yield from found
        for rule in (rule for rule in usable if node.op in rule.roots):
            for match in _matches(rule, graph, node):
                nodes = tuple(sorted(set(match.state.nodes), key=graph.position.__getitem__))
                for plan in _plans(match, cache):
                    yield Candidate(rule.name, node, nodes, plan, path)


def _matches(rule: Rule, graph: Graph, node: Node) -> Iterator[Match]:
    seen = set()
    for state, roots in rule.matches(Matcher(graph), node):
        match = Match(rule, graph, state, roots)
        arrays = [(name, b.value) for name, b in state.bound.items() if isinstance(b, Operand)]
        key = roots, frozenset(state.nodes), frozenset(arrays), frozenset(state.spare)
        if key in seen or (state.spare and not needs_regrouping(match)):
            continue
        if not (match.check() or in_a_cycle(match, Dependences(graph))):
            seen.add(key)
            yield match


def _plans(match: Match, cache: dict[Hashable, Any]) -> Iterator[Plan]:
    """A plan for each form. Terms of a longer sum or product are first bracketed together."""
    if match.state.spare:
        old, graph = match.graph, rebuilt(match.graph, [Plan(match, None)])
        made = [n for n in graph.nodes if n.op == match.root.op and not old.producer(n.output)]
        exact = (m for n in made for m in _matches(match.rule, graph, n) if not m.state.spare)
        if bracketed := next(exact, None):
            yield from _plans(bracketed, cache)
    elif match.rule.kind:
        yield Plan(match, None)
    else:
        for form in match.rule.forms:
            formed = dataclasses.replace(match, form=form)
            if not isinstance(code := formed.code(cache), Decline):
                yield Plan(formed, code)

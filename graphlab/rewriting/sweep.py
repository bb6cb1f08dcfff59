"""One sweep of rules over a graph: find every match, keep the longest, rebuild once."""

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from graphlab.graph import Builder, Const, Graph, Hit, Node, Value, drop_unused, fuse_nodes
from graphlab.graph.editing import standing_for
from graphlab.graph.scratch import within_memory
from graphlab.rewriting.match import Match
from graphlab.rewriting.matcher import Matcher, Site
from graphlab.rewriting.operands import Operand
from graphlab.rewriting.ordering import Dependences
from graphlab.rewriting.rules import NO_MATCH, Decline, Rule
from graphlab.rewriting.screening import Screen

Code = tuple[Graph, list[Value]]
_PEEPHOLE_FUEL = 16


class Plan(NamedTuple):
    match: Match
    code: Code | None  # None for a fusion, whose code is the match itself.


def first_match(
    rule: Rule,
    matcher: Matcher,
    node: Node,
    *,
    every_refusal: bool = False,
    veto: Callable[[Match], Decline | None] = lambda match: None,
) -> Match | tuple[Match, Decline] | None:
    """The rule's first acceptable match at `node`, else the first refusal worth reporting."""
    refusal = None
    for state, roots in rule.matches(matcher, node):
        match = Match(rule, matcher.graph, state, roots)
        if state.spare and not needs_regrouping(match):
            continue
        verdict = match.check() or match.choose()
        if not verdict and not rule.shares and isinstance(matcher.graph, Graph):
            verdict = match.escape(matcher.graph)
        if not (verdict := verdict or veto(match)):
            return match
        if refusal is None and (every_refusal or verdict is not NO_MATCH) and not state.spare:
            refusal = match, verdict
    return refusal


def sweep(graph: Graph, screen: Screen, *, regroup: bool = True) -> Graph:
    matcher, rules_at = Matcher(graph), screen.reader()
    matches: list[Match] = []
    refusals: list[tuple[Match, Decline]] = []
    for node in graph.nodes:
        for rule in rules_at(node):
            found = first_match(rule, matcher, node)
            if isinstance(found, Match):
                if regroup or not found.state.spare:
                    matches.append(found)
            elif found:
                refusals.append(found)

    claimed: set[Node] = set()
    plans: list[Plan] = []
    cache: dict[Hashable, Any] = {}
    dependences = Dependences(graph)

    def obstacle(match: Match) -> Decline | None:
        if not claimed.isdisjoint([*match.roots, *match.state.nodes]):
            return NO_MATCH
        code = in_a_cycle(match, dependences) or _code(match, cache)
        return code if isinstance(code, Decline) else None

    for match in sorted(matches, key=_length, reverse=True):
        if verdict := obstacle(match):
            # The first of several roots may go with other nodes instead.
            retries = len(match.roots) > 1 and match.root not in claimed
            other = retries and first_match(match.rule, matcher, match.root, veto=obstacle)
            if not isinstance(other, Match):
                refusals += [(match, verdict)] * (verdict is not NO_MATCH)
                continue
            match = other
        inner = () if match.rule.shares else match.state.nodes
        claimed.update(match.roots, (n for n in inner if not graph.is_constant(n.outputs[0])))
        if len(match.roots) > 1:
            dependences.join(match.roots, match.operands)
        code = _code(match, cache)
        assert not isinstance(code, Decline)
        plans.append(Plan(match, code))

    declined = [m.declined(verdict.reason) for m, verdict in refusals if m.root not in claimed]
    graph = graph.with_notes((*graph.notes, *declined))
    if not plans:
        return graph
    # These are the forms that store what XLA would have fused.
    sites = {
        plan.match.root: plan.match.rule.name
        for plan in plans
        if plan.match.rule.pick or plan.match.rule.single_device
    }

    def rewritten(chosen: Collection[Node]) -> Graph:
        refused = sites.keys() - chosen
        return rebuilt(graph, [plan for plan in plans if plan.match.root not in refused])

    result = within_memory(graph, sites, rewritten)
    if any(plan.match.state.spare for plan in plans):
        return sweep(result, screen, regroup=False)
    return result


def _code(match: Match, cache: dict[Hashable, Any]) -> Code | Decline | None:
    return None if match.rule.kind or match.state.spare else match.code(cache)


def in_a_cycle(match: Match, dependences: Dependences) -> Decline | None:
    """Decline a match with several roots if one of them cannot exist before another has run."""
    first = dependences.cycle(match.roots, match.operands) if len(match.roots) > 1 else None
    if first is None:
        return None
    return Decline(f"one of its results depends on another, that of `{first.op}` at {first.source}")


def rebuilt(graph: Graph, plans: Sequence[Plan]) -> Graph:
    """`graph` with these plans carried out, less the matched nodes that nothing else needs."""
    builder, nodes = Builder(graph), graph.nodes
    at = {plan.match.root: plan for plan in plans}
    matched = {node for plan in plans for node in plan.match.nodes}
    if any(len(plan.match.roots) > 1 for plan in plans):
        dependences = Dependences(graph)
        for match, _ in plans:
            dependences.join(match.roots, [v for v in match.operands if v not in match.outputs])
        nodes = tuple(dependences.order())
    leftovers = set()
    for node in nodes:
        if node in at:
            apply(builder, *at[node])
        elif node in matched:
            leftovers.add(builder.keep(node))
        else:
            builder.keep(node)
    return drop_unused(builder.finish(), leftovers)


def _length(match: Match) -> tuple[int, bool]:
    return len(set(match.state.nodes)) - len(match.state.spare), not match.state.spare


def apply(builder: Builder, match: Match, code: Code | None) -> None:
    """Emit a match's replacement, and note the hit."""
    if match.state.spare:
        _regroup(builder, match)
        return
    start, rule, before = len(builder.nodes), match.rule, match.nodes
    if isinstance(match.graph, Graph):
        before = tuple(sorted(before, key=match.graph.position.__getitem__))
    if code:
        at = standing_for(match.roots)
        results: Sequence[Value] = builder.splice(*code, at)
        builder.share_scopes(start, at, before)
    else:
        assert rule.kind
        bound = {**match.state.bound, **match.extra}
        named = [bound[name].value for name in rule.operands if bound.get(name) is not None]
        attributes = {k: v for k, v in match.extra.items() if not isinstance(v, Operand)}
        # A named operand comes from outside, even if the matcher looked through its producer.
        outside = {node for node in before if not set(node.outputs).isdisjoint(named)}
        body = _needed([node for node in before if node not in outside], match.outputs)
        node = fuse_nodes(rule.kind, body, match.outputs, operands=named, attributes=attributes)
        results = builder.keep(node).outputs
    builder.replace(match.outputs, results, match.root)
    after = tuple(builder.nodes[start:])
    forms = tuple(rule.forms) if rule.pick else ()
    builder.notes.append(
        Hit(rule.name, match.root, before, after, match.form, site=match.site, forms=forms)
    )


def _needed(nodes: Sequence[Node], outputs: tuple[Value, ...]) -> tuple[Node, ...]:
    return drop_unused(Graph((), tuple(nodes), outputs)).nodes


def needs_regrouping(match: Match) -> bool:
    """Whether the matched terms are not already a bracket of their own further up."""
    terms = {site.value for site in match.state.used}
    root = match.root
    return all(_reaches(match, operand, terms) for operand in root.inputs) and not any(
        node is not root and node.op == root.op and set(node.inputs) == terms
        for node in match.state.nodes
    )


def _reaches(match: Match, value: Value, terms: set[Value]) -> bool:
    node = match.graph.producer(value)
    return value in terms or (
        node in match.nodes and any(_reaches(match, inner, terms) for inner in node.inputs)
    )


def _regroup(builder: Builder, match: Match) -> None:
    """Bracket the matched terms of a longer sum or product together, for the next sweep."""
    root = match.root
    terms: list[Site] = [*match.state.used, *match.state.spare]

    def bracketed(*arrays: Any) -> Any:
        rank = root.output.ndim
        shapes = [(1,) * (rank - len(t.view)) + t.view if t.view else () for t in terms]
        lined_up = [array.reshape(shape) for array, shape in zip(arrays, shapes, strict=True)]
        return jnp.broadcast_to(functools.reduce(root, lined_up), root.output.shape)

    builder.replace(root.outputs, builder.emit(bracketed, [t.value for t in terms], root), root)


class _Growing:
    """The part of a graph that a builder has made so far."""

    def __init__(self) -> None:
        self.producers: dict[Value, Node] = {}
        self.producer = self.producers.get

    def is_constant(self, value: Value) -> bool:
        return isinstance(value, Const)


def peephole_sweep(graph: Graph, screen: Screen) -> Graph:
    """Match each node against the graph as rewritten so far, so a chain collapses in one sweep."""
    builder, growing = Builder(graph), _Growing()
    matcher = Matcher(growing)  # type: ignore[arg-type]
    cache: dict[Hashable, Any] = {}
    leftovers: set[Node] = set()
    rules_at = screen.reader()

    def rewritten(node: Node, rules: Sequence[Rule]) -> bool:
        for rule in rules:
            found = first_match(rule, matcher, node)
            if isinstance(found, Match):
                code = found.code(cache)
                if not isinstance(code, Decline):
                    builder.nodes.pop()
                    apply(builder, found, code)
                    leftovers.update(found.nodes)
                    return True
                found = (found, code) if code is not NO_MATCH else None
            if found:
                builder.notes.append(found[0].declined(found[1].reason))
        return False

    for node in graph.nodes:
        pending, fuel = [node], _PEEPHOLE_FUEL
        while pending:
            current = builder.keep(pending.pop())
            start = len(builder.nodes) - 1
            if (rules := rules_at(current)) and fuel and rewritten(current, rules):
                fuel -= 1
                pending += reversed(builder.nodes[start:])
                del builder.nodes[start:]
                continue
            for value in current.outputs:
                growing.producers[value] = current
    return drop_unused(builder.finish(), leftovers) if leftovers else builder.finish()

"""The place where a rule came closest to firing."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator

from graphlab.graph import Declined, Graph, Hit, Node, Note, Source, current_target
from graphlab.graph.nesting import inline_everywhere, inside
from graphlab.rewriting.driver import rewrite
from graphlab.rewriting.match import Match
from graphlab.rewriting.matcher import Matcher, State
from graphlab.rewriting.patterns import AnyOf, Op, Pattern
from graphlab.rewriting.rules import NO_MATCH, Rule
from graphlab.rewriting.sweep import first_match
from graphlab.rewriting.traced import TracedPattern

_PARTIAL, _OUTLINE, _DECLINED, _FIRES = range(4)


@dataclasses.dataclass(frozen=True, repr=False)
class Miss:
    """How far a rule got at `node`: the nodes that `matched`, and the `reason` it stopped."""

    rule: str
    node: Node | None
    matched: tuple[Node, ...]
    reason: str
    progress: tuple[int, ...] = ()
    fired: bool = False

    @property
    def source(self) -> Source:
        return self.node.source if self.node else Source()

    def __repr__(self) -> str:
        if not self.matched:
            return f"{self.rule} matches nothing: {self.reason}."
        ops = ", ".join(f"`{node.op}`" for node in dict.fromkeys(self.matched))
        return f"{self.rule} matched {ops} at {self.source}: {self.reason}."


def nearest_miss(rule: Rule, graph: Graph) -> Miss:
    """What `rewrite([rule])` notes about `graph`, or else the furthest that the rule gets in it."""
    if rule.platform not in (None, platform := current_target().platform):
        return Miss(rule.name, None, (), f"it is for a {rule.platform}, and this is a {platform}")
    if found := noted(rule.name, rewrite([rule])(graph.with_notes(())).notes):
        return found
    absent = Miss(rule.name, None, (), f"there is no `{'` or `'.join(sorted(rule.roots))}`")
    return max([absent, *_misses(rule, inline_everywhere(graph))], key=lambda miss: miss.progress)


def noted(rule: str, notes: Iterable[Note]) -> Miss | None:
    """The rule's first hit among the notes, or else the longest match that it declined."""
    misses = []
    for note in (note for note in notes if note.rule == rule):
        if isinstance(note, Hit):
            nodes = note.before or (note.node,)
            return Miss(rule, note.node, nodes, "it fires here", (_FIRES,), fired=True)
        if isinstance(note, Declined):
            misses.append(_declined(note))
    return max(misses, key=lambda miss: miss.progress, default=None)


def _declined(note: Declined) -> Miss:
    nodes, reason = note.matched or (note.node,), f"it declined because {note.reason}"
    return Miss(note.rule, note.node, nodes, reason, (_DECLINED, len(nodes)))


def _misses(rule: Rule, graph: Graph) -> Iterator[Miss]:
    parts = [part for pattern in _patterns(rule) for part in _inner_ops(pattern)]
    for node in graph.nodes:
        if node.op in rule.roots:
            yield from _at_root(rule, graph, node)
        for part, reader in parts:
            if node.op in part.ops:
                yield from _at_part(rule, graph, node, part, reader)
        for body in () if node.fused else node.bodies:
            with inside(node):
                found = list(_misses(rule, body))
            yield from found


def _at_root(rule: Rule, graph: Graph, node: Node) -> list[Miss]:
    misses = []

    def note(state: State, why: Callable[[], str], close: bool) -> None:
        progress = _OUTLINE if state.exact else _PARTIAL, len(state.nodes), close, len(state.bound)
        misses.append(Miss(rule.name, node, state.nodes or (node,), why(), progress))

    found = first_match(rule, Matcher(graph, note), node, every_refusal=True)
    if isinstance(found, Match):  # It has not fired, so its replacement must have refused.
        found = found, NO_MATCH
    if found:
        return [_declined(found[0].declined(found[1].reason))]
    return misses


def _at_part(rule: Rule, graph: Graph, node: Node, part: Op, reader: Op) -> Iterator[Miss]:
    """A miss where an inner part of the pattern is there, but something else reads it."""
    users = graph.users(node.outputs[0])
    state = next(Matcher(graph).at(part, node), None)
    if state and not any(user.op in reader.ops for user in users):
        found = f"`{users[0].op}` at {users[0].source}" if users else "the end of the program"
        reason = f"expected `{'` or `'.join(sorted(reader.ops))}` next, found {found}"
        yield Miss(rule.name, node, state.nodes, reason, (_PARTIAL, len(state.nodes), False, -1))


def _patterns(rule: Rule) -> list[Pattern]:
    if isinstance(rule.pattern, TracedPattern):
        return list(rule.pattern.outlines[0])
    return [rule.pattern]


def _inner_ops(pattern: Pattern) -> Iterator[tuple[Op, Op]]:
    """Each op below the root, with the op that reads it."""
    for reader in pattern.walk():
        if isinstance(reader, Op):
            for operand in reader.parts():
                choices = operand.parts() if isinstance(operand, AnyOf) else (operand,)
                yield from ((part, reader) for part in choices if isinstance(part, Op))

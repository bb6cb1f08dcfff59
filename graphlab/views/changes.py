"""What one step changed, as a whole and place by place."""

import dataclasses
import difflib
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from graphlab.graph import Graph, Node, Source, Value, free_values
from graphlab.graph.cached import cached
from graphlab.graph.printing import format_graph
from graphlab.measure.reasons import lines_of
from graphlab.run import Step

DIFF_LINES = 200
_READABLE, _IN_SIGHT = 24, 10  # Nodes that can be read with some scrolling, and with none.
_NEIGHBOURS = 3


class Place(NamedTuple):
    """Where the nodes `old` became the nodes `new`."""

    label: str
    old: tuple[Node, ...]
    new: tuple[Node, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Side:
    """A `graph` to draw, its `changed` nodes, and the graph to print in the diff."""

    graph: Graph
    changed: Sequence[Node]
    text: Graph


@dataclasses.dataclass(frozen=True, eq=False)
class Change:
    """Two graphs, or excerpts of them in which the `context` nodes are only neighbours.

    `lines` are all of the user's lines that the change concerns.
    """

    before: Side
    after: Side
    lines: Sequence[Source]
    context: Collection[Node] = ()
    remark: str = ""

    def diff(self) -> list[str]:
        """The start of a unified diff of the two jaxprs, in which a value keeps its name."""
        names: dict[Value, str] = {}
        old, new = (
            format_graph(side.text, sources=False, names=names).splitlines()
            for side in (self.before, self.after)
        )
        if not self.before.text.outputs:  # An excerpt's first and last lines mean nothing.
            old, new = old[1:-1], new[1:-1]
        # difflib is quadratic in the number of changes, so it gets only those that will be shown.
        place, gone = {line: index for index, line in enumerate(new)}, 0
        for index, line in enumerate(old):
            gone += line not in place
            if gone > DIFF_LINES and line in place:
                old, new = old[:index], new[: place[line]]
                break
        return list(difflib.unified_diff(old, new, n=2, lineterm=""))[2:]


def counted_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    """These nodes and those in their bodies. As in `Graph.size`, a fused op is one node."""
    for node in nodes:
        yield node
        for body in () if node.fused else node.bodies:
            yield from counted_nodes(body.nodes)


def _identity(node: Node) -> object:
    """Rewiring a node keeps its parameters and its results (or, if it has none, its origin)."""
    return node.op, id(node.params), node.outputs[0] if node.outputs else id(node.source_info)


def _excerpt(nodes: tuple[Node, ...], results: tuple[Value, ...] = ()) -> Graph:
    return Graph(tuple(free_values(nodes)), nodes, results)


def _unrelated(old: Sequence[Node], new: Sequence[Node]) -> list[Place]:
    """Neighbouring changes, one by one.

    A node keeps its traceback as it is inlined, fused or replaced, which pairs the old with the
    new. Several calls of one function share tracebacks, and pair up in order. A node with no
    counterpart goes with the changed nodes that it is wired to.
    """
    groups, paired = DisjointSet([*old, *new]), set[Node]()
    before, after = _by_traceback(old), _by_traceback(new)
    for traceback in before.keys() & after.keys():
        were, are = before[traceback], after[traceback]
        in_order = zip(were, are, strict=False)
        for pair in in_order if len(were) == len(are) else itertools.pairwise(were + are):
            groups.merge(*pair)
        paired.update(were, are)
    for side in (old, new):
        producers = {value: node for node in side for value in node.outputs}
        for node in side:
            for feeder in filter(None, map(producers.get, node.inputs)):
                if node not in paired or feeder not in paired:
                    groups.merge(node, feeder)
    sides: dict[Node, tuple[list[Node], list[Node]]] = {}
    for index, nodes in enumerate((old, new)):
        for node in nodes:
            sides.setdefault(groups[node], ([], []))[index].append(node)
    return [Place((a + b)[0].op, tuple(a), tuple(b)) for a, b in sides.values()]


def _by_traceback(nodes: Sequence[Node]) -> dict[int, list[Node]]:
    """Each node, once for every primitive that it is or holds, by that primitive's traceback."""
    found: dict[int, list[Node]] = {}
    for node in nodes:
        for inner in Graph((), (node,), ()).walk():
            if not inner.bodies:
                found.setdefault(id(inner.source_info.traceback), []).append(node)
    return found


class _Index:
    """One of a step's two graphs, at every depth."""

    def __init__(self, graph: Graph) -> None:
        self.nodes = {_identity(node): node for node in counted_nodes(graph.nodes)}
        self.flat = Graph((), tuple(self.nodes.values()), ())
        bodies = (body for node in self.flat.nested if not node.fused for body in node.bodies)
        self.returned = {value for inner in (graph, *bodies) for value in inner.outputs}

    def lacks(self, nodes: Iterable[Node]) -> list[Node]:
        return [node for node in nodes if _identity(node) not in self.nodes]

    def gaps(self, other: "_Index") -> dict[object, list[Node]]:
        """Each run of nodes that `other` lacks, by the node before it, which both have."""
        gaps: dict[object, list[Node]] = {}
        anchor, covered = None, set[Node]()
        for identity, node in self.nodes.items():
            if node not in covered and identity in other.nodes:
                anchor = identity
            elif node not in covered:
                gaps.setdefault(anchor, []).append(node)
                covered.update(counted_nodes([node]))
        return gaps

    def feeders(self, nodes: Sequence[Node]) -> list[Node]:
        return [node for node in map(self.flat.producer, free_values(nodes)) if node]

    def readers(self, nodes: Sequence[Node]) -> list[Node]:
        return [user for node in nodes for v in node.outputs for user in self.flat.users(v)]

    def find(self, nodes: Iterable[Node], besides: Sequence[Node]) -> list[Node]:
        """This graph's versions of the first few of `nodes`.

        A rule may have seen the nodes of a fused op, whose results then stand for that op.
        """
        taken = set(map(_identity, besides))
        results = {value for node in besides for value in node.outputs}
        keys = dict.fromkeys(map(_identity, nodes))
        found = (self.nodes[key] for key in keys if key in self.nodes and key not in taken)
        return [node for node in found if results.isdisjoint(node.outputs)][:_NEIGHBOURS]


class Changes:
    """The changes of one step.

    >>> run = graphlab.O1.run(jax.make_jaxpr(lambda x: jnp.sin(x * 1))(jnp.ones(3)))
    >>> changes = Changes(next(step for step in run.steps if step.modified))
    >>> changes.at(changes.places[0]).before.changed
    [<mul(f32[3], 1.0:f32[]) -> f32[3]>]
    """

    def __init__(self, step: Step) -> None:
        self.step = step
        self._before, self._after = _Index(step.before), _Index(step.graph)

    @cached
    def places(self) -> list[Place]:
        """The step's rewrites; for a pass that notes none, each connected change."""
        if hits := self.step.rewrites:
            labels = (f"{hit.rule}, as {hit.form}" if hit.form else hit.rule for hit in hits)
            pairs = zip(labels, hits, strict=True)
            return [Place(label, h.before or (h.node,), h.after) for label, h in pairs]
        old, new = self._before.gaps(self._after), self._after.gaps(self._before)
        runs = ((old.get(key, []), new.get(key, [])) for key in {**old, **new})
        return [place for run in runs for place in _unrelated(*run)]

    @cached
    def whole(self) -> Change:
        """The two graphs. Of large ones it draws the first place only, but the diff has all."""
        step, before, after = self.step, self._before, self._after
        most = _READABLE if len(self.places) > 1 else _IN_SIGHT
        if max(step.nodes_before, step.nodes_after) > most and self.places:
            first = self.at(self.places[0])
            return dataclasses.replace(
                first,
                before=dataclasses.replace(first.before, text=step.before),
                after=dataclasses.replace(first.after, text=step.graph),
                remark="at the first place" if len(self.places) > 1 else "",
            )
        return Change(
            Side(step.before, after.lacks(before.flat.nodes), step.before),
            Side(step.graph, before.lacks(after.flat.nodes), step.graph),
            lines_of(node for place in self.places for node in place.old or place.new),
        )

    def at(self, place: Place) -> Change:
        """One place, between the nodes that feed it and those that read it."""
        before, after = self._before, self._after
        sides, context = [], set[Node]()
        for index, own, other, theirs in (
            (before, place.old, after, place.new),
            (after, place.new, before, place.old),
        ):
            # A side with no nodes of its own shows the other side's neighbours, now joined.
            lender, nodes = (index, own) if own else (other, theirs)
            above = index.find(lender.feeders(nodes), own)
            below = index.find(lender.readers(nodes), (*own, *above))
            results = (v for node in own for v in node.outputs if v in index.returned)
            graph = _excerpt((*above, *own, *below), tuple(results))
            changed = dict.fromkeys((*own, *other.lacks(counted_nodes(own))))
            sides.append(Side(graph, [*changed], _excerpt(own)))
            context.update(above, below)
        return Change(sides[0], sides[1], lines_of(place.old or place.new), context)

"""A graph as a tree of scopes and bodies, and the choice of which of them to open.

Each part is a run of consecutive nodes, so however parts are closed, the drawing has no cycle.
"""

from __future__ import annotations

import dataclasses
import itertools
import sys
from collections.abc import Collection, Iterator, Sequence

from graphlab.graph import Graph, Node, calls, ops, scopes
from graphlab.graph.cached import cached
from graphlab.views.markup import count

MOST_BOXES = 200
"""Graphviz takes seconds, and nobody can read the result, much beyond this."""

_PIECES = 8
_NO_SCOPES = sys.maxsize  # A depth beyond every name.


@dataclasses.dataclass(eq=False)
class Part:
    """A node, a scope, one body of a node, or a piece of a long list of these.

    A scope is the `depth` outer names that its nodes share; a node alone in its scope keeps the
    names as `own_scope`. A piece holds its `members`, whose nodes are numbered from `first`.
    A member's `parent` is the whole list, and not a piece of it.
    """

    label: str
    path: str
    nodes: Sequence[Node]
    node: Node | None = None
    body: Graph | None = None
    parent: Part | None = None
    depth: int = 0
    members: Sequence[Part] = ()
    first: int = 1
    own_scope: str = ""

    @cached
    def scope(self) -> str:
        """A node's whole scope, from the top of the program."""
        return self.node.scope if self.node else self.parent.scope if self.parent else ""

    @cached
    def size(self) -> int:
        return _size(self.nodes)

    @property
    def lineage(self) -> list[Part]:
        """The parts around this one from the outermost, and then itself."""
        return [*(self.parent.lineage if self.parent else ()), self]

    @cached
    def pieces(self) -> Sequence[Part]:
        """The children in a few pieces; none if they are few enough to be shown as they are."""
        has_branches = self.node is not None and self.body is None
        return () if has_branches or len(self.children) <= 2 * _PIECES else _pieces(self)

    @cached
    def children(self) -> Sequence[Part]:
        if self.members:
            return self.members
        if self.node is None or self.body:
            return self._by_scope(self.body.nodes if self.body else self.nodes)
        return [
            Part(name, _join(self.path, name), body.nodes, body=body, parent=self)
            for name, body in zip(_body_names(self.node), self.node.bodies, strict=True)
        ]

    def walk(self) -> Iterator[Part]:
        pending = [self]
        while pending:
            yield (part := pending.pop())
            pending += reversed(part.children)

    def _by_scope(self, nodes: Sequence[Node]) -> list[Part]:
        parts = []
        scoped = [(_home(node).split("/")[self.depth :], node) for node in nodes]
        for name, run in itertools.groupby(scoped, lambda pair: pair[0][0] if pair[0] else ""):
            scopes, members = zip(*run, strict=True)
            if not name or len(members) == 1:
                parts += [self._for_node(node, "/".join(scopes[0])) for node in members]
                continue
            levels = zip(*scopes, strict=False)
            shared = [names[0] for names in itertools.takewhile(lambda n: len(set(n)) == 1, levels)]
            label, depth = "/".join(shared), self.depth + len(shared)
            path = _join(self.path, label)
            parts.append(Part(label, path, members, parent=self, depth=depth))
        return parts

    def _for_node(self, node: Node, own_scope: str) -> Part:
        named = node.op.startswith(("jit", "custom_")) and len(node.bodies) == 1 and not node.fused
        label = node.op
        if named:
            label = str(node.params.get("name") or node.bodies[0].debug_info.func_name)
        body = node.bodies[0] if len(node.bodies) == 1 else None
        path = _join(self.path, _join(own_scope, label))
        depth = _NO_SCOPES if _reads_as_one(node) else 0
        return Part(label, path, (node,), node, body, self, depth, own_scope=own_scope)


def _reads_as_one(node: Node) -> bool:
    """A kernel may hold a whole program, where any other fused op is a single formula."""
    return node.fused and node.op != ops.KERNEL


def _size(nodes: Sequence[Node]) -> int:
    bodies = (body for node in nodes if not _reads_as_one(node) for body in node.bodies)
    return len(nodes) + sum(_size(body.nodes) for body in bodies)


def _join(outer: str, inner: str) -> str:
    return f"{outer}/{inner}" if outer and inner else outer or inner


def _has_product(node: Node) -> bool:
    return node.op in ops.PRODUCTS or any(_has_product(n) for b in node.bodies for n in b.nodes)


def _home(node: Node) -> str:
    """A fused op may draw on several scopes, and belongs to that of its last product or node."""
    inside = node.bodies[0].nodes if _reads_as_one(node) else ()
    inside = tuple(inner for inner in inside if _has_product(inner)) or inside
    own = "/".join(scopes.names(node.source_info.name_stack))
    return _join(own, _home(inside[-1])) if inside else own


def _body_names(node: Node) -> list[str]:
    if node.op == "while":
        return ["condition", "body"]
    return [f"{'branch' if node.op == 'cond' else 'body'} {i}" for i in range(len(node.bodies))]


def _pieces(part: Part) -> list[Part]:
    """The children of `part` in a few pieces, each named for the nodes that it spans."""
    children = part.children
    runs: list[Sequence[Part]] = []
    for is_landmark, group in itertools.groupby(children, is_structure):
        run = list(group)
        runs += [[child] for child in run] if is_landmark else [run]
    if not 1 < len(runs) <= 2 * _PIECES:  # Scopes and loops do not divide it usefully.
        length = -(-len(children) // _PIECES)
        runs = [children[start : start + length] for start in range(0, len(children), length)]
    base = part.path.removesuffix(part.label).rstrip("/") if part.members else part.path
    pieces, first = [], part.first
    for members in runs:
        nodes = [node for member in members for node in member.nodes]
        label = f"nodes {first}-{first + len(nodes) - 1}"
        piece = Part(label, _join(base, label), nodes, parent=part, members=members, first=first)
        pieces.append(piece if len(members) > 1 else members[0])
        first += len(nodes)
    return pieces


class Outline:
    """Which parts of a graph are open. `shown[part]` is what an open part holds."""

    def __init__(self, graph: Graph, max_nodes: int, *, scopes: bool = True) -> None:
        if not 1 <= max_nodes <= MOST_BOXES:
            raise ValueError(
                f"max_nodes is from 1 to {MOST_BOXES}, not {max_nodes}. To see more of a large "
                "graph, draw one part at a time with expand= or search=."
            )
        self.graph = graph
        self.root = Part("", "", graph.nodes, body=graph, depth=0 if scopes else _NO_SCOPES)
        self.shown: dict[Part, Sequence[Part]] = {}
        self.max_nodes, self.boxes = max_nodes, 1
        self.open(self.root)

    @property
    def summary(self) -> str:
        nodes, all_nodes = self.graph.size, self.root.size
        held = f" and {all_nodes - nodes:,} inside kernels" if all_nodes > nodes else ""
        boxes = f"{',' * bool(held)} in {self.boxes} boxes" if self.boxes < all_nodes - 1 else ""
        return count(nodes, "node") + held + boxes

    def closed(self, part: Part | None = None) -> Iterator[Part]:
        """The parts that are drawn as one box each, in order."""
        for child in self.shown[part or self.root]:
            yield from self.closed(child) if child in self.shown else [child]

    def expand(self, name: str) -> None:
        """Open the parts whose path ends in `name`, and those around them."""
        named = {p for p in _openable(self.root) if f"/{p.path}".endswith(f"/{name}")}
        if not named:
            offered = dict.fromkeys(part.path for part in self.closed() if part.children)
            raise ValueError(
                f"The graph has no scope, loop or fused op called {name!r}. "
                f"These can be opened: {', '.join(offered) or 'none'}."
            )
        for piece in (part for part in named if part.members):
            self.show(piece)
            self.open(piece)
        self.reveal(named, inside=True)

    def show(self, target: Part) -> list[Part]:
        """Open the way to one part. Returns the parts around it, from the outermost."""
        way = []
        for outer, inner in itertools.pairwise(target.lineage):
            if inner.members and inner not in self.shown.get(outer, ()):
                self.close(outer)
                self.open(outer, room=0)
            while True:
                self.open(outer)
                way.append(outer)
                if inner in self.shown[outer]:
                    break
                outer = next(piece for piece in self.shown[outer] if inner in piece.members)
        return way

    def reveal(self, parts: Collection[Part], *, inside: bool = False) -> None:
        """Open the way to the first of `parts`, and to as many more as there is room for."""
        pending, first = [*self.closed()][::-1], True
        while pending:
            part = pending.pop()
            if part in parts and not inside:
                first = False
            elif any(inner in parts for inner in part.walk()):
                room = (MOST_BOXES if inside else self.max_nodes) - self.boxes + 1
                if first or len(part.children) <= room:
                    self.open(part, min(room, self.max_nodes))
                    pending += reversed(self.shown[part])
                first = first and part not in parts

    def fill(self, leave: Collection[Node] = ()) -> None:
        """Open what else fits, largest first. Parts of one size open together, as layers do."""
        all_fits = self.root.size <= self.max_nodes
        if len(self.shown[self.root]) == 1 and (only := self.shown[self.root][0]).node not in leave:
            if is_structure(only) and only.children and self.max_nodes >= _PIECES:
                self.open(only)  # One closed box would say nothing.
        while True:
            alike: dict[int, list[Part]] = {}
            for part in self.closed():
                # In an overview, one long scope laid open would drown the rest.
                brief = part.node or len(part.children) <= _PIECES or all_fits
                if is_structure(part) and brief and part.node not in leave:
                    alike.setdefault(part.size, []).append(part)
            room = self.max_nodes - self.boxes
            fitting = [n for n in alike if sum(len(p.children) - 1 for p in alike[n]) <= room]
            if not fitting:
                return
            for part in alike[max(fitting)]:
                self.open(part)

    def open(self, part: Part, room: int | None = None) -> None:
        """Show a part's children: in pieces, if there is no `room` for them all."""
        if part not in self.shown:
            fits = len(part.children) <= (self.max_nodes if room is None else room)
            self.shown[part] = part.children if fits else part.pieces or part.children
            self.boxes += len(self.shown[part]) - 1

    def close(self, part: Part) -> None:
        """Draw a part as one box again."""
        if part in self.shown:
            for child in self.shown[part]:
                self.close(child)
            self.boxes -= len(self.shown.pop(part)) - 1


def _openable(root: Part) -> Iterator[Part]:
    for part in root.walk():
        pending = [part] if part.children else []
        while pending:
            yield (found := pending.pop())
            pending += (piece for piece in found.pieces if piece.members)


def is_structure(part: Part) -> bool:
    """Whether it is a scope, loop, kernel or large call. A fused op or a `relu` is one node."""
    node = part.node
    if node is None:
        return not part.members and bool(part.nodes)
    return node.op in (*calls.CONTROL, ops.KERNEL) or (part.size > 20 and not node.jax_function)

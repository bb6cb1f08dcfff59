"""Matching a pattern against the nodes that compute a value.

The matcher looks through broadcasts, so it carries a *view* down the tree: the shape that the
current value has where the pattern uses it. A view is what tells `x - mean(x, -1)` with kept
dimensions from the same line without them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from graphlab.analysis.views import Producers, Shape, peel, step_through, uniform
from graphlab.graph import Node, Value, ops
from graphlab.graph.keys import param_key
from graphlab.rewriting.operands import Operand, equals, operand_view, trimmed
from graphlab.rewriting.patterns import (
    AnyOf,
    Constant,
    Named,
    Number,
    Op,
    Param,
    Pattern,
    Scalar,
    Var,
    as_pattern,
)

MAX_SPARE_TERMS = 2


class Site(NamedTuple):
    """A value, how it lines up, and whether it may stand for a broadcast of itself."""

    value: Value
    view: Shape
    free: bool = True  # Everything between here and the root is elementwise.
    covered: bool = False  # Another operand gives the consumer its full shape.


class State(NamedTuple):
    """A match so far."""

    bound: Mapping[str, Any] = {}
    nodes: tuple[Node, ...] = ()  # The nodes that the pattern's ops matched.
    between: tuple[Node, ...] = ()  # The nodes that were looked through.
    spare: tuple[Site, ...] = ()  # Terms of the root sum or product that are no part of the match.
    used: tuple[Site, ...] = ()  # The other terms, when there are spare ones.
    exact: bool = False  # The outline of a traced pattern has matched already.


class Placed(Op):
    """An op from a traced pattern, which knows just how its result lines up, or does not care."""

    view: Shape | None = None
    shapes: list[Shape] | None = None


class Matcher:
    """`on_miss(state, why, close)` hears of each dead end; `why()` describes it."""

    def __init__(
        self,
        graph: Producers,
        on_miss: Callable[[State, Callable[[], str], bool], None] | None = None,
    ) -> None:
        self.graph = graph
        self.on_miss = on_miss

    def at(
        self, pattern: Pattern, node: Node, state: State | None = None, *, regroup: bool = False
    ) -> Iterator[State]:
        """Every way in which `pattern` matches with `node` as its root."""
        state = state or State()
        if isinstance(pattern, AnyOf):
            for choice in pattern.choices:
                yield from self.at(choice, node, state, regroup=regroup)
        elif isinstance(pattern, Op) and node.op in pattern.ops and node.outputs:
            site = Site(node.outputs[0], node.outputs[0].shape)
            yield from self._node(pattern, node, site, state, regroup)

    def match(self, pattern: Pattern, site: Site, state: State) -> Iterator[State]:
        if isinstance(pattern, Op):
            return self._op(pattern, site, state)
        if isinstance(pattern, AnyOf):
            return (found for c in pattern.choices for found in self.match(c, site, state))
        if isinstance(pattern, Named):
            named = self._bind(
                pattern.name, Operand(self.graph, site.value, site.view), site, state
            )
            return self.match(pattern.inner, site, named) if named else iter(())
        leaf = self._leaf(pattern, site, state)
        return iter((leaf,) if leaf else ())

    def _miss(self, state: State, why: Callable[[], str], close: bool = True) -> None:
        """`close` says that the right kind of thing was there."""
        if self.on_miss:
            self.on_miss(state, why, close)

    def _describe(self, value: Value) -> str:
        number, node = uniform(self.graph, value)[0], self.graph.producer(value)
        if number is not None:
            return f"the constant {number:.9g}"
        if node is None:
            return f"{'a constant' if self.graph.is_constant(value) else 'an input'} {value}"
        return f"`{node.jax_function or node.op}` at {node.source}"

    def _expected(self, state: State, value: Value, wanted: object, close: bool = False) -> None:
        self._miss(state, lambda: f"expected {wanted}, found {self._describe(value)}", close)

    def _leaf(self, pattern: Pattern, site: Site, state: State) -> State | None:
        value = site.value
        if isinstance(pattern, Number | Scalar):
            number, between = uniform(self.graph, value)
            if number is None:
                self._expected(state, value, "a constant")
                return None
            if isinstance(pattern, Number) and not equals(number, pattern.value, value.dtype):
                self._expected(state, value, pattern, close=True)
                return None
            if value.size != 1 and not (site.free or site.covered):
                self._expected(state, value, "a scalar that does not widen the shape")
                return None
            state = state._replace(between=state.between + between)
            return (
                self._bind(pattern.name, number, site, state) if isinstance(pattern, Var) else state
            )
        assert isinstance(pattern, Var)
        if isinstance(pattern, Constant) and not self.graph.is_constant(value):
            self._expected(state, value, f"a constant for `{pattern.name}`")
            return None
        operand = Operand(self.graph, value, site.view)
        turned = pattern.view is not None and trimmed(pattern.view) != trimmed(site.view)
        if turned or (pattern.test and not pattern.test(operand)):
            self._miss(state, lambda: f"`{pattern.name}` has other elements or axes")
            return None
        return self._bind(pattern.name, operand, site, state)

    def _bind(self, name: str, thing: Any, site: Site, state: State) -> State | None:
        if name not in state.bound:
            return state._replace(bound={**state.bound, name: thing})
        known = state.bound[name]
        if isinstance(known, Operand) and isinstance(thing, Operand):
            if known.same_as(thing):
                between = peel(self.graph, thing.value, thing.shape, expanding=True)[2]
                return state._replace(
                    between=state.between + between * (known.value is not thing.value)
                )
        elif isinstance(known, Node) and isinstance(thing, Node):
            if known is thing or (known.key == thing.key and known.inputs == thing.inputs):
                return state
        elif param_key(known) == param_key(thing):
            return state
        self._expected(state, site.value, f"the same `{name}` again", close=True)
        return None

    def _op(self, pattern: Op, site: Site, state: State) -> Iterator[State]:
        value, view = site.value, site.view
        while (node := self.graph.producer(value)) is not None:
            if node.op in pattern.ops and node.outputs[pattern.result :][:1] == (value,):
                yield from self._node(pattern, node, site._replace(value=value, view=view), state)
            inner = step_through(node, view, expanding=site.free or site.covered)
            if inner is None:
                break
            value, view = node.inputs[0], inner
            state = state._replace(between=(*state.between, node))
        if node is None or node.op not in pattern.ops:
            self._expected(state, value, f"`{'` or `'.join(sorted(pattern.ops))}`")

    def _node(
        self, pattern: Op, node: Node, site: Site, state: State, regroup: bool = False
    ) -> Iterator[State]:
        elementwise = node.op in ops.ELEMENTWISE
        if not elementwise and not _lines_up(pattern, node, site):
            self._miss(state, lambda: f"`{node.op}` at {node.source} lines up otherwise")
            return
        checked = self._params(pattern, node, site, state)
        if checked is None:
            return
        state = checked._replace(nodes=(*checked.nodes, node))
        parts = pattern.operands
        if parts is None:
            yield state
        elif pattern.associative:
            yield from self._terms(parts, node, site, state, regroup)
        elif len(parts) != len(node.inputs):
            self._expected(state, site.value, f"{len(parts)} operands")
        else:
            sites = self._operands(node, site)
            yield from self._all(parts, sites, state)
            if node.op in ops.COMMUTATIVE and node.inputs[0] is not node.inputs[1]:
                yield from self._all(parts, sites[::-1], state)

    def _params(self, pattern: Op, node: Node, site: Site, state: State) -> State | None:
        if node.params.get("out_dtype") is not None and node.op == "mul":
            return None
        if pattern.test and not pattern.test(node):
            self._expected(state, site.value, f"another `{node.op}`")
            return None
        found: State | None = state
        for name, wanted in pattern.params.items():
            actual = node.params.get(name)
            if found and isinstance(wanted, Param):
                found = self._bind(wanted.name, actual, site, found)
            elif found and param_key(actual) != param_key(wanted):
                why = f"{name}={actual}, not {wanted}"
                self._miss(state, lambda: f"`{node.op}` at {node.source} has {why}")  # noqa: B023
                return None
        return self._bind(pattern.name, node, site, found) if found and pattern.name else found

    def _operands(self, node: Node, site: Site) -> list[Site]:
        if node.op not in ops.ELEMENTWISE:
            return [Site(value, value.shape, free=False) for value in node.inputs]
        covered = False
        if not site.free:
            covered = any(
                peel(self.graph, value, value.shape, expanding=True)[1] == node.output.shape
                and uniform(self.graph, value)[0] is None
                for value in node.inputs
            )
        return [Site(v, operand_view(node, v, site.view), site.free, covered) for v in node.inputs]

    def _all(
        self, parts: Sequence[Pattern], sites: Sequence[Site], state: State
    ) -> Iterator[State]:
        if not parts:
            yield state
            return
        for found in self.match(parts[0], sites[0], state):
            yield from self._all(parts[1:], sites[1:], found)

    def _terms(
        self, parts: Sequence[Pattern], node: Node, site: Site, state: State, regroup: bool
    ) -> Iterator[State]:
        """Match a sum or a product in any order and any bracketing."""
        count = len(parts)
        ordered = sorted(parts, key=lambda part: type(part) is Var)  # Wildcards prune nothing.
        for terms, opened in self._bracketings(node, site, count, state):
            for found, _ in self._assign(ordered, terms, opened):
                yield found
        if not regroup or node.output.dtype.itemsize < 4:
            return
        for total in range(count + 1, count + MAX_SPARE_TERMS + 1):
            for terms, opened in self._bracketings(node, site, total, state):
                for found, spare in self._assign(ordered, terms, opened):
                    used = tuple(term for term in terms if not any(term is s for s in spare))
                    yield found._replace(spare=tuple(spare), used=used)

    def _assign(
        self, parts: Sequence[Pattern], terms: Sequence[Site], state: State
    ) -> Iterator[tuple[State, Sequence[Site]]]:
        if not parts:
            yield state, terms
            return
        for index, term in enumerate(terms):
            for found in self.match(parts[0], term, state):
                yield from self._assign(parts[1:], [*terms[:index], *terms[index + 1 :]], found)

    def _bracketings(
        self, node: Node, site: Site, count: int, state: State
    ) -> Iterator[tuple[list[Site], State]]:
        """Every way to read `node` as exactly `count` terms."""
        left, right = self._operands(node, site)
        for taken in range(1, count):
            for first, opened in self._split(node.op, left, taken, state):
                for second, both in self._split(node.op, right, count - taken, opened):
                    yield first + second, both

    def _split(
        self, op: str, site: Site, count: int, state: State
    ) -> Iterator[tuple[list[Site], State]]:
        if count == 1:
            yield [site], state
            return
        expanding = site.free or site.covered
        value, view, between = peel(self.graph, site.value, site.view, expanding=expanding)
        node = self.graph.producer(value)
        if node is None or node.op != op or node.params.get("out_dtype") is not None:
            self._expected(state, value, f"more terms of `{op}`")
            return
        state = state._replace(nodes=(*state.nodes, node), between=state.between + between)
        yield from self._bracketings(node, site._replace(value=value, view=view), count, state)


def _lines_up(pattern: Op, node: Node, site: Site) -> bool:
    """Whether the result of an op that is not elementwise is used the way the pattern says."""
    wanted: Shape | None = site.value.shape
    if isinstance(pattern, Placed):
        wanted = pattern.view
        if pattern.shapes not in (None, [value.shape for value in node.inputs]):
            return False
    elif pattern.keepdims:
        axes = node.params.get("axes", ())
        wanted = tuple(1 if i in axes else n for i, n in enumerate(node.inputs[0].shape))
    if wanted is None or wanted == site.view:
        return True
    return (site.free or not trimmed(wanted)) and trimmed(wanted) == trimmed(site.view)


def find(pattern: Any, graph: Producers, value: Value) -> Mapping[str, Any] | None:
    """The names that `pattern` binds if it computes `value`, else None. For use in guards."""
    found = Matcher(graph).match(as_pattern(pattern), Site(value, value.shape), State())
    return next((state.bound for state in found), None)

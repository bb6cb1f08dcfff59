"""Patterns written as JAX functions.

Such a pattern is traced on small examples to get its outline, which is matched with no regard to
parameters or numbers. It is then traced again on the arrays that the outline bound, and must
match exactly. So one function holds for every size, rank and dtype.
"""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.analysis.arrays import is_float
from graphlab.analysis.views import Shape, peel, uniform
from graphlab.graph import Const, Graph, Node, Value, ops, trace
from graphlab.graph.builder import inline_calls
from graphlab.graph.cached import cached
from graphlab.graph.hooks import Hook
from graphlab.graph.keys import param_key
from graphlab.graph.nesting import inline_everywhere
from graphlab.rewriting.matcher import Matcher, Placed, State
from graphlab.rewriting.operands import Operand, operand_view, trimmed
from graphlab.rewriting.patterns import AnyOf, Constant, Named, Number, Pattern, Scalar, Var

_IGNORED_PARAMS = frozenset({"sharding", "out_sharding", "weak_type"})
_AXIS_PARAMS = ("axes", "permutation", "broadcast_dimensions")
_MAX_TREE = 16
_MAX_SETTINGS = 64
_NEAR, _MAX_SEARCH = 4, 256

Outputs = tuple[Pattern, ...]

exact_passes = Hook()
"""The clean-ups that programs go through. A pattern must match what they make of it, too."""


class TracedPattern:
    """`fn` takes arrays by position and parameters, such as an axis, by keyword only."""

    def __init__(self, fn: Callable[..., Any], examples: Sequence[Any] | None) -> None:
        signature = inspect.signature(fn).parameters.values()
        self.fn = fn
        self.arrays = [p.name for p in signature if p.kind is not p.KEYWORD_ONLY]
        self.defaults = {p.name: p.default for p in signature if p.kind is p.KEYWORD_ONLY}
        if any(default is inspect.Parameter.empty for default in self.defaults.values()):
            raise TypeError(
                "Give each keyword-only parameter of a pattern an example, as `axis=0`."
            )
        if examples is not None and len(examples) != len(self.arrays):
            raise TypeError(f"The pattern takes {self.arrays} but has {len(examples)} shapes.")
        self.examples = [_example(shape) for shape in examples or [()] * len(self.arrays)]
        self._exact = functools.lru_cache(256)(self._trace_exact)

    def __reduce__(self) -> tuple[Any, ...]:
        return TracedPattern, (self.fn, self.examples)  # Its traces cannot be pickled.

    def names(self) -> list[str]:
        return [*self.arrays, *self.defaults]

    def roots(self) -> frozenset[str]:
        return frozenset().union(*(outputs[0].roots() for outputs in self.outlines))

    @cached
    def outlines(self) -> list[Outputs]:
        """The pattern's structure in float32, and in the types for which JAX adds casts to it."""
        try:
            graphs = self._graphs(self.examples, self.defaults)
        except Exception as error:
            raise TypeError(
                f"The pattern cannot be traced on {[e.shape for e in self.examples]}: {error}\n"
                "Give it example shapes, as in rule(pattern, shapes=[(2, 3), (3, 4)])."
            ) from error
        for dtype in (jnp.bfloat16, jnp.int32):
            others = [e.update(dtype=dtype) if is_float(e.dtype) else e for e in self.examples]
            graphs += self._graphs_if_any(others, self.defaults)
        first = _Reader(graphs[0], self.arrays, exact=False).outputs()
        if not all(isinstance(output, Placed) for output in first):
            raise TypeError("Each result of a pattern must be computed from its arguments.")
        if unused := set(self.arrays).difference(*(output.names() for output in first)):
            raise TypeError(f"The pattern's result does not depend on {sorted(unused)}.")
        found = self._read(graphs, exact=False)
        return list({" ".join(map(str, outputs)): outputs for outputs in found}.values())

    @cached
    def ends_in_reshape(self) -> bool:
        """Whether a result only gains or loses size-1 axes at the end, as with `keepdims`."""
        graph = self._graphs(self.examples, self.defaults)[0]
        return any(
            peel(graph, v, v.shape, expanding=False)[0].shape != v.shape for v in graph.outputs
        )

    def _read(self, graphs: Sequence[Graph], *, exact: bool) -> list[Outputs]:
        """Each graph as a pattern, less those in which a result or an argument has vanished."""
        found = [_Reader(graph, self.arrays, exact=exact).outputs() for graph in graphs]
        return [
            outputs
            for outputs in found
            if all(isinstance(output, Placed) for output in outputs)
            and not set(self.arrays).difference(*(output.names() for output in outputs))
        ]

    def matches(
        self, matcher: Matcher, node: Node, regroup: bool
    ) -> Iterator[tuple[State, tuple[Node, ...]]]:
        """Each exact match that ends in `node`, with the node behind each of its results."""
        for outline in self.outlines:
            for rough, _ in _match_all(matcher, outline, node, State(), regroup):
                arrays = {name: rough.bound[name] for name in self.arrays}
                avals = tuple(_aval(operand) for operand in arrays.values())
                for setting in self._settings(rough):
                    start = State({**arrays, **setting}, exact=True)
                    for exact in self._exact(avals, tuple(setting.items()), precision_of(rough)):
                        yield from _match_all(matcher, exact, node, start, regroup)

    def _settings(self, rough: State) -> Iterator[dict[str, Any]]:
        """Values worth trying for the parameters: those that the matched nodes hold."""
        seen: list[Any] = [v for name, v in rough.bound.items() if name.startswith("#")]
        for node in rough.nodes if self.defaults else ():
            for inner in (node, *(n for body in node.bodies for n in body.walk())):
                for param in inner.params.values():
                    if isinstance(param, tuple) and all(
                        isinstance(n, int | np.integer) for n in param
                    ):
                        seen += [*map(int, param), tuple(map(int, param))]
                    elif isinstance(param, int | float | np.dtype):
                        seen.append(param)
        options = list({param_key(option): option for option in seen}.values())
        choices = [
            [o for o in options if _is_like(o, default)] + [default]
            for default in self.defaults.values()
        ]
        for values in itertools.islice(itertools.product(*choices), _MAX_SETTINGS):
            yield dict(zip(self.defaults, values, strict=True))

    def _trace_exact(
        self, avals: Sequence[Any], setting: Any, precision: str | None
    ) -> list[Outputs]:
        graphs = self._graphs_if_any(avals, dict(setting), precision)
        return self._read(graphs, exact=True)

    def _graphs_if_any(
        self, avals: Sequence[Any], setting: Mapping[str, Any], precision: str | None = None
    ) -> list[Graph]:
        try:
            return self._graphs(avals, setting, precision)
        except Exception:  # The pattern is not defined for such arrays, so it is not there.
            return []

    def _graphs(
        self, avals: Sequence[Any], setting: Mapping[str, Any], precision: str | None = None
    ) -> list[Graph]:
        """The pattern as written, and as the exact passes leave it."""
        written = trace(lambda *arrays: self.fn(*arrays, **setting), avals, None, precision)
        graph = inline_everywhere(written)
        tidied = exact_passes(graph)
        return [graph] if tidied.same_as(graph) else [graph, tidied]


def precision_of(state: State) -> str | None:
    """The precision that matched products ask for. Pattern and replacement are traced under it."""
    for node in state.nodes:
        asked = node.params.get("precision")
        if isinstance(asked, tuple):
            return str(max(asked, key=lambda side: side.value).name.lower())
        if isinstance(asked, lax.DotAlgorithmPreset):
            return asked.name
    return None


def _is_like(option: Any, default: Any) -> bool:
    if isinstance(default, int | tuple) and not isinstance(default, bool):
        return type(option) in (int, tuple, float)
    return isinstance(option, type(default))


def _example(example: Any) -> Any:
    if isinstance(example, tuple | list):
        return jax.core.ShapedArray(tuple(example), np.dtype("float32"))
    return jax.core.ShapedArray(example.shape, example.dtype)


def _aval(operand: Operand) -> Any:
    return jax.core.ShapedArray(operand.shape, operand.dtype, operand.value.aval.weak_type)


def _match_all(
    matcher: Matcher, outputs: Outputs, node: Node, state: State, regroup: bool
) -> Iterator[tuple[State, tuple[Node, ...]]]:
    """Match the first output at `node`, and each other one at a node of its own."""

    def rest(state: State, roots: tuple[Node, ...]) -> Iterator[tuple[State, tuple[Node, ...]]]:
        if len(roots) == len(outputs):
            yield state, roots
            return
        pattern = outputs[len(roots)]
        for other in _possible_roots(matcher.graph, pattern, state, roots):
            for found in matcher.at(pattern, other, state):
                yield from rest(found, (*roots, other))

    for found in matcher.at(outputs[0], node, state, regroup=regroup and len(outputs) == 1):
        yield from rest(found, (node,))


def _possible_roots(
    graph: Any, pattern: Pattern, state: State, taken: Sequence[Node]
) -> Iterator[Node]:
    """Where a further output might end: below the arrays that it shares, the nearest first."""
    bound = (state.bound.get(name) for name in pattern.names())
    values = [operand.value for operand in bound if isinstance(operand, Operand)]
    parts = [part.ops for part in pattern.walk() if isinstance(part, Placed)]
    passable = ops.VIEWS.union({"convert_element_type"}, *parts)
    found = set() if values else set(graph.nodes)
    for _ in range(3 * len(parts)):  # Views may stand between any two of its ops.
        readers = {n for v in values for n in graph.users(v) if n.op in passable} - found
        found |= readers
        values = [value for reader in readers for value in reader.outputs]
    ends, here = pattern.roots(), graph.position[taken[0]]
    roots = sorted(graph.position[n] for n in found if n.op in ends and n not in taken)
    nearest = sorted(roots, key=lambda place: abs(place - here))[:_MAX_SEARCH]
    yield from (graph.nodes[place] for place in nearest[:_NEAR])
    if (
        len(nearest) > _NEAR
    ):  # In a long chain, all the others would be matched only to be declined.
        chained = {*graph.ancestors(taken[0].inputs), *_far_below(graph, taken[0], 3 * len(parts))}
        others = (graph.nodes[place] for place in nearest[_NEAR:])
        yield from (node for node in others if node not in chained or node in state.nodes)


def _far_below(graph: Graph, node: Node, distance: int) -> Iterator[Node]:
    """The nodes that depend on `node` only through more than `distance` others."""
    steps, pending = {node: 0}, [node]
    for current in pending:
        for reader in (n for value in current.outputs for n in graph.users(value)):
            if reader not in steps:
                steps[reader] = steps[current] + 1
                pending.append(reader)
    return (other for other, count in steps.items() if count > distance)


class _Reader:
    """Reads a traced graph as a structural pattern."""

    def __init__(self, graph: Graph, names: Sequence[str], *, exact: bool) -> None:
        self.graph, self.exact = graph, exact
        self.names = dict(zip(graph.inputs, names, strict=True))
        self.serial = itertools.count()
        self.shared: dict[tuple[Value, Shape], str] = {}

    def outputs(self) -> Outputs:
        return tuple(map(self._root, self.graph.outputs))

    def _root(self, value: Value) -> Pattern:
        value = peel(self.graph, value, value.shape, expanding=False)[0]
        node = self.graph.producer(value)
        if node is None or self.graph.is_constant(value):
            return self.read(value, value.shape)
        if len(node.outputs) > 1:
            raise TypeError(f"A pattern cannot end in `{node.op}`, which has several results.")
        return self._op(node, value, value.shape, root=True)

    def read(self, value: Value, view: Shape) -> Pattern:
        number = uniform(self.graph, value)[0]
        if number is not None:
            return Number(number) if self.exact else Scalar(f"#{next(self.serial)}")
        operand = value, view
        value, view, _ = peel(self.graph, value, view, expanding=True)
        node = self.graph.producer(value)
        if isinstance(value, Const):
            return self._constant(value, view)
        if node is None:
            return Var(self.names[value], view if self.exact else None)
        # As a tree, a long formula that reuses its values would grow exponentially.
        if len(self.graph.nodes) <= _MAX_TREE or len(self.graph.users(operand[0])) < 2:
            return self._op(node, value, view)
        if operand in self.shared:
            return Var(self.shared[operand])
        name = self.shared[operand] = f"value {next(self.serial)}"
        return Named(name, self._op(node, value, view))

    def _op(self, node: Node, value: Value, view: Shape, *, root: bool = False) -> Pattern:
        elementwise = node.op in ops.ELEMENTWISE
        operands = [
            self.read(v, operand_view(node, v, view) if elementwise else v.shape)
            for v in node.inputs
        ]
        pattern = Placed(node.op, *operands)
        pattern.result = node.outputs.index(value)
        if self.exact:
            pattern.view = view
            pattern.shapes = None if elementwise else [v.shape for v in node.inputs]
            if node.bodies:
                pattern.test = lambda found: _same_call(found, node)
            else:
                pattern.params = {k: v for k, v in node.params.items() if k not in _IGNORED_PARAMS}
        elif node.op == "convert_element_type":  # Whether it is needed depends on the dtype.
            return pattern if root else AnyOf(pattern, operands[0])
        return pattern

    def _constant(self, value: Const, view: Shape) -> Pattern:
        def same(found: Operand) -> bool:
            elements = found.unbroadcast().constant
            if elements is None or trimmed(elements.shape) != trimmed(view):
                return False
            return elements.tobytes() == value.numpy().tobytes()

        return Constant(f"table {next(self.serial)}", test=same if self.exact else None)


def _same_call(found: Node, wanted: Node) -> bool:
    if wanted.jax_function:  # Its rule is JAX's own, however `vmap` has wrapped it.
        return found.jax_function == wanted.jax_function and _axes(found) == _axes(wanted)
    return found.key == wanted.key


def _axes(call: Node) -> list[Any]:
    """The steps of a body that say along which axes it works and how its operands line up."""
    return [
        (node.op, node.output.shape, [param_key(node.params.get(name)) for name in _AXIS_PARAMS])
        for node in inline_calls(call.bodies[0]).walk()
        if node.op in ops.REDUCTIONS | ops.VIEWS and node.inputs[0].size != 1
    ]

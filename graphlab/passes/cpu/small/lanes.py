"""Whole regions of work on arrays with short trailing axes, run along a long axis instead."""

import functools
import math
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

from jax import lax

from graphlab.graph import (
    Builder,
    Graph,
    Hit,
    Node,
    Value,
    current_target,
    everywhere,
    ops,
    trace,
)
from graphlab.graph.partition import Partition
from graphlab.graph.scratch import within_memory
from graphlab.passes.algebra.labels import arranged
from graphlab.passes.control.extremes import fragile_operands
from graphlab.passes.cpu.kernels import materialised
from graphlab.passes.cpu.small.lane_forms import (
    form,
    is_moved,
    lane,
    largest,
    order,
    softmax_axes,
    trails,
)
from graphlab.passes.cpu.small.products import can_expand, sizes
from graphlab.passes.layouts.elementwise import is_elementwise
from graphlab.rewriting.derivatives import is_programs_own

_RULE = "short_axes"
_EDGE = 2
"""Moving an element into or out of a region costs about two badly vectorised operations."""
_LEAST_GAIN = 4096
_REGISTER = 8
_SOFTMAX_STEPS = 5


def short_axes(graph: Graph) -> Graph:
    """Store [n, 3] as [3, n] through a whole region, so that its loops vectorise. Sums move.

    >>> def distances(x):
    ...     return jnp.sum((x[:, None] - x[None]) ** 2, -1)
    >>> graph = Graph.from_jaxpr(jax.make_jaxpr(distances)(jnp.ones((100, 3))))
    >>> moved = graphlab.pipeline([short_axes])(graph, device="cpu")
    >>> [node.output for node in moved.nodes if node.op == "sub"]
    [f32[100,3,100]]
    """
    if current_target().platform != "cpu" or current_target().sharded:
        return graph
    return everywhere(_move_regions, graph, _holds_regions)


def _holds_regions(node: Node) -> bool:
    return is_programs_own(node) and not softmax_axes(node)


def _regions(graph: Graph) -> list[list[Node]]:
    """The nodes that have a form, in groups that moved arrays connect."""
    regions = Partition()
    touched: dict[Value, Node] = {}

    for node in graph.nodes:
        if form(graph, node) and not graph.is_constant(node.outputs[0]):
            for value in filter(is_moved, (*node.inputs, *node.outputs)):
                regions.join(touched.setdefault(value, node), node)
    return regions.groups()


def _gain(node: Node) -> int:
    """How many operations of a node vectorise badly while a short axis is last."""
    x = largest(node)
    summed = node.params.get("axes", ())
    if node.op == "dot_general":
        if not can_expand(node):
            return 2 * _EDGE * sum(v.size for v in (*node.inputs, node.output) if is_moved(v))
        summed = node.params["dimension_numbers"][0][x is node.inputs[1]] * (x is not node.output)
    # Such an axis fills a vector register, which is poor only for a sum along it.
    fills = trails(x.shape) == _REGISTER and x.ndim - 1 not in summed
    return _operations(node) // (4 if fills else 1)


def _operations(node: Node) -> int:
    result = node.outputs[0]
    if node.op == "dot_general":
        lengths = [v.shape[lane(v.shape) or 0] for v in (result, *filter(is_moved, node.inputs))]
        return math.prod(sizes(node)) * (is_moved(result) or lengths[0] in lengths[1:])
    if not is_moved(largest(node)) and node.op != "transpose":
        return 0
    if softmax_axes(node):
        return _SOFTMAX_STEPS * node.inputs[0].size
    if is_elementwise(node):
        return result.size * any(1 < value.size < result.size for value in node.inputs)
    if node.op == "transpose":
        return _EDGE * result.size * (is_moved(result) != is_moved(node.inputs[0]))
    if node.op == "gather":
        return 2 * _EDGE * result.size
    if node.op in ("reshape", "squeeze", "iota"):
        return 0
    if node.op == "broadcast_in_dim":
        return result.size * (1 < node.inputs[0].size < result.size)
    return node.inputs[0].size if "axes" in node.params else sum(v.size for v in node.outputs)


def _trimmed(graph: Graph, region: list[Node]) -> list[Node]:
    """A region less the work on its much smaller arrays, which would only add ways in and out."""
    least = max(largest(node).size for node in region) // 32
    kept: set[Node] = set()
    for node in reversed(region):
        feeds = node.op in ops.VIEWS and not kept.isdisjoint(graph.users(node.output))
        if feeds or largest(node).size >= least:
            kept.add(node)
    core = [node for node in region if node in kept]
    return core if 8 * sum(map(_gain, core)) >= 7 * sum(map(_gain, region)) else region


def _leaves(graph: Graph, value: Value, inside: set[Node]) -> bool:
    return graph.returns(value) or not inside.issuperset(graph.users(value))


def _cost(graph: Graph, region: Sequence[Node]) -> int:
    """The work of transposing what enters and leaves a region."""
    inside = set(region)
    crossing: set[Value] = set()
    for node in region:
        crossing.update(v for v in node.inputs if graph.producer(v) not in inside)
        crossing.update(v for v in node.outputs if _leaves(graph, v, inside) or not is_moved(v))
    return _EDGE * sum(v.size for v in crossing if trails(v.shape) and not graph.is_constant(v))


def _enter(axes: tuple[int, ...], store: bool, x: Any) -> Any:
    x = lax.transpose(x, axes)
    return materialised(x) if store else x


def _leave(axes: tuple[int, ...], x: Any) -> Any:
    return arranged(x, axes, range(len(axes)))


def _pinned(x: Any) -> Any:
    return materialised(x, in_derivatives=True)


def _move_regions(graph: Graph) -> Graph:
    regions = [
        region
        for region in (_trimmed(graph, region) for region in _regions(graph))
        if sum(map(_gain, region)) >= _cost(graph, region) + _LEAST_GAIN
    ]
    ends = {region[-1]: region for region in regions}

    def moved(chosen: Collection[Node]) -> Graph:
        return _moved(graph, [region for end, region in ends.items() if end in chosen])

    return within_memory(graph, dict.fromkeys(ends, _RULE), moved) if regions else graph


def _moved(graph: Graph, regions: Sequence[list[Node]]) -> Graph:
    builder = Builder(graph)
    region_of = {node: region for region in regions for node in region}
    inside, fragile = set(region_of), set(fragile_operands(graph))
    moved: dict[Value, Value] = {}
    made: dict[Node, list[Node]] = {}
    traced: dict[Hashable, Graph] = {}

    def emit(key: Hashable, code: Callable[..., Any], operands: list[Value], at: Node) -> Any:
        avals = tuple(value.aval for value in operands)
        if (key, avals, at.ctx) not in traced:
            traced[key, avals, at.ctx] = trace(code, avals, at)
        return builder.splice(traced[key, avals, at.ctx], operands, at)

    def entering(value: Value, at: Node) -> Value:
        if is_moved(value) and value not in moved:
            # Unless it is stored, XLA repeats the transposing read wherever the value is used.
            store = not graph.is_constant(value)
            code = functools.partial(_enter, order(value), store)
            (moved[value],) = emit((_enter, store), code, [value], at)
        return moved.get(value, value)

    for node in graph.nodes:
        found = form(graph, node) if node in inside else None
        if found is None:
            builder.keep(node)
            continue
        start = len(builder.nodes)
        operands = [entering(value, node) for value in node.inputs]
        key = found, node.key, tuple(value.shape for value in node.inputs)
        results = emit(key, functools.partial(found, node), operands, node)
        for old, new in zip(node.outputs, results, strict=True):
            if not is_moved(old):
                builder.replace([old], [new], node)
                continue
            if old in fragile:
                (new,) = emit(_pinned, _pinned, [new], node)
            moved[old] = new
            if _leaves(graph, old, inside):
                code = functools.partial(_leave, order(old))
                builder.replace([old], emit((_leave, order(old)), code, [new], node), node)
        made.setdefault(region_of[node][0], []).extend(builder.nodes[start:])
    for region in regions:
        builder.notes.append(Hit(_RULE, region[-1], tuple(region), tuple(made[region[0]])))
    return builder.finish()

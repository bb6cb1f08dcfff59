"""Constant folding: which values to compute ahead of time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from graphlab.analysis.views import origin
from graphlab.graph import (
    Builder,
    Const,
    Graph,
    Hit,
    Node,
    Value,
    drop_unused,
    flops,
    ops,
    recursive,
)
from graphlab.graph.target import as_target
from graphlab.graph.values import SMALL_CONSTANT
from graphlab.transforms.evaluation import Evaluator, Folded, evaluate, evaluate_with_xla

MIB = 2**20
_SCRATCH = 256 * MIB
_TOTAL_GROWTH = 64
_FREE_COPIES, _COPIED_SHARE = 1024 * MIB, 0.8


@recursive
def fold_constants(
    graph: Graph,
    *,
    device: Any = None,
    evaluator: Evaluator = evaluate_with_xla,
    max_growth: int = MIB,
    max_work: int = 2**32,
    max_size: int | None = None,
) -> Graph:
    """Compute with XLA, now, whatever depends on constants alone. Results are as they would run.

    `device` is a device or a platform, by default the target. `evaluator(jaxpr, device)` returns
    the results of a jaxpr that has no inputs. A result is stored only if it is at most
    `max_growth` bytes larger than the constants that it comes from; a broadcast never is. A node
    runs only if it takes at most `max_work` operations beyond reading those constants, and if no
    array around it has over `max_size` elements. Past 1 GiB, results may take four fifths as much
    memory as the graph's constants, and no more. Set options with `functools.partial`.

    >>> graph = Graph.from_jaxpr(jax.make_jaxpr(lambda x: x * jnp.sqrt(4.0))(1.0))
    >>> passes.fold_constants(graph).nodes
    (<mul(f32[], 2.0:f32[]) -> f32[]>,)
    """
    stored = _stored_bytes(graph, max_work, max_size)
    builder = Builder(graph)
    wanted = _frontier(graph, stored, max_growth, builder) if stored else []
    if not wanted:
        return graph.with_notes(builder.notes)
    sources = graph.ancestors(wanted)
    wanted = _affordable(builder, wanted, sources, max_growth)
    for batch in _batches(wanted, stored):
        results = evaluate(graph.ancestors(batch), batch, evaluator, as_target(device))
        builder.renamed.update(zip(batch, results, strict=True))
    makers = {_maker(graph, value) for value in wanted}
    leftovers, folded = set(), set(sources)
    for node in graph.nodes:
        if node in makers:
            builder.notes.append(Hit("fold_constants", node, (node,)))
        if node not in makers or not all(value in builder.renamed for value in node.outputs):
            kept = builder.keep(node)
            if node in folded:
                leftovers.add(kept)
    return drop_unused(builder.finish(), leftovers)


def fold_small_constants(graph: Graph) -> Graph:
    """Fold scalars and tiny arrays. Arithmetic on weights stays, marked constant, to fold last."""
    return fold_constants(graph, max_size=SMALL_CONSTANT)


fold_small_constants.__name__ = "fold_constants"


def _maker(graph: Graph, value: Value) -> Node:
    node = graph.producer(value)
    assert node is not None
    return node


def _constants_of(nodes: Sequence[Node]) -> set[Const]:
    return {value for node in nodes for value in node.inputs if isinstance(value, Const)}


def _is_lazy(node: Node) -> bool:
    return node.op == "iota" or (
        node.op == "broadcast_in_dim" and node.output.size > node.inputs[0].size
    )


def _still_broadcast(graph: Graph, stored: dict[Value, int]) -> set[Node]:
    """Lazy nodes, and those that only cast, scale or rearrange a single broadcast."""
    lazy: set[Node] = set()
    for node in graph.nodes:
        if node.outputs and node.outputs[0] in stored:
            makers = [graph.producer(value) for value in node.inputs if value.size != 1]
            follows = len(makers) == 1 and makers[0] in lazy and makers[0].op != "iota"
            if _is_lazy(node) or (follows and node.op in ops.ELEMENTWISE | ops.VIEWS):
                lazy.add(node)
    return lazy


def _masks_of_factors(graph: Graph) -> set[Node]:
    """The nodes that make a mask such as `tri` from counters, where it multiplies data.

    XLA makes that product a selection, which drops a NaN that stored zeros would let through.
    """
    if "iota" not in graph.ops:
        return set()
    masks = []
    for product in graph.nodes:
        if product.op == "mul" and not graph.is_constant(product.output):
            for factor in filter(graph.is_constant, product.inputs):
                cast = origin(graph, factor)
                if cast and cast.op == "convert_element_type" and cast.inputs[0].dtype == bool:
                    masks.append(factor)
    counted: set[Node] = set()
    for node in graph.ancestors(masks):
        if node.op == "iota" or not counted.isdisjoint(map(graph.producer, node.inputs)):
            counted.add(node)
    return counted


def _stored_bytes(graph: Graph, max_work: int, max_size: int | None) -> dict[Value, int]:
    """For each value that is cheap enough to compute: the stored bytes that it comes from."""
    stored: dict[Value, int] = {}
    for node in graph.nodes:
        if not node.outputs or not graph.is_constant(node.outputs[0]):
            continue
        if not all(isinstance(value, Const) or value in stored for value in node.inputs):
            continue
        values = (*node.inputs, *node.outputs)
        if max_size is not None and any(value.size > max_size for value in values):
            continue
        held = sum(stored.get(value, value.nbytes) for value in set(node.inputs))
        largest = max(value.nbytes for value in values)
        if _is_lazy(node) or (flops(node) <= max_work + held and largest <= _SCRATCH + 4 * held):
            stored.update((value, min(held, value.nbytes)) for value in node.outputs)
    return stored


def _frontier(
    graph: Graph, stored: dict[Value, int], max_growth: int, builder: Builder
) -> list[Value]:
    """The values to store: the last ones that fit before the rest of the program reads them."""
    needed, wanted = set(graph.outputs), []
    lazy = _still_broadcast(graph, stored) | _masks_of_factors(graph)
    for node in reversed(graph.nodes):
        results = [value for value in node.outputs if value in needed]
        if not node.outputs or node.outputs[0] not in stored:
            needed.update(node.inputs)
        elif results:
            growth = max(value.nbytes - stored[value] for value in results)
            if growth <= max_growth and node not in lazy:
                wanted += results
                continue
            needed.update(node.inputs)
            if node not in lazy:
                reason = f"storing its result would add {growth:,} bytes, over max_growth"
                builder.decline("fold_constants", node, reason)
    return wanted[::-1]


def _affordable(
    builder: Builder, wanted: list[Value], sources: Sequence[Node], max_growth: int
) -> list[Value]:
    """The values for which there is memory, given that the caller keeps the original constants."""
    graph, kept = builder.graph, []
    constants = _constants_of(graph.nodes)
    room = max(_FREE_COPIES, _COPIED_SHARE * _bytes(constants))
    room -= _bytes(value for value in constants if isinstance(value, Folded))
    if _bytes(wanted) > 2 * _bytes(_constants_of(sources)) + _TOTAL_GROWTH * max(max_growth, 1024):
        room = 0
    for value in wanted:
        if value.size <= SMALL_CONSTANT or value.nbytes <= room:
            room -= value.nbytes
            kept.append(value)
        else:
            builder.decline("fold_constants", _maker(graph, value), "too many copies to store")
    return kept


def _bytes(values: Iterable[Value]) -> int:
    return sum(value.nbytes for value in values)


def _batches(wanted: list[Value], stored: dict[Value, int]) -> Iterator[list[Value]]:
    """Few compilations, yet never so large that all of a model is copied to the device at once."""
    batch: list[Value] = []
    total = 0
    for value in wanted:
        batch.append(value)
        total += max(stored[value], value.nbytes)
        if total >= _SCRATCH:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch

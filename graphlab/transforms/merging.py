"""Products that share an operand, as one wider product."""

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

from jax import lax

from graphlab.analysis.arrays import is_plain
from graphlab.analysis.products import free_axes, free_size
from graphlab.graph import Builder, Graph, Hit, Node, Value, current_target
from graphlab.graph.scratch import within_memory

_RULE = "merge_products"


def merged(
    graph: Graph, pays: Callable[[int], bool], is_fixed: Callable[[Value], bool] | None = None
) -> Graph:
    """`graph` with its products merged wherever the shared operand's number of rows `pays`.

    The other operands are constants, or values that `is_fixed`: computed from such values alone,
    by pure nodes, and cheap to join because that happens once.
    """
    if "dot_general" not in graph.ops:
        return graph
    builder = Builder(graph)
    leaders: dict[Node, tuple[int, list[Node]]] = {}
    for side, group in _groups(graph, is_fixed or graph.is_constant):
        if current_target().sharded:
            builder.decline(_RULE, group[0], "on several devices, merging would move data")
        elif pays(free_size(group[0], side)):
            leaders[group[0]] = side, group
    graph = graph.with_notes(builder.notes)

    def joined(chosen: Collection[Node]) -> Graph:
        return _joined(graph, {node: leaders[node] for node in chosen})

    return within_memory(graph, dict.fromkeys(leaders, _RULE), joined)


def _joined(graph: Graph, leaders: dict[Node, tuple[int, list[Node]]]) -> Graph:
    builder = Builder(graph)
    done: set[Node] = set()
    for node in graph.nodes:
        if node in leaders:
            side, group = leaders[node]
            weights = [member.inputs[1 - side] for member in group]
            # Arithmetic on a later product's weights has to run before the first product.
            for early in graph.ancestors(weights):
                if early not in done:
                    builder.keep(early)
                    done.add(early)
            start = len(builder.nodes)
            code = functools.partial(_one_product, node, side)
            results = builder.emit(code, [node.inputs[side], *weights], node)
            builder.replace([member.output for member in group], results, node)
            builder.notes.append(Hit(_RULE, node, tuple(group), tuple(builder.nodes[start:])))
            done.update(group)
        elif node not in done:
            builder.keep(node)
            done.add(node)
    return builder.finish()


def _groups(graph: Graph, is_fixed: Callable[[Value], bool]) -> list[tuple[int, list[Node]]]:
    """Alike products of one operand with several constants, and the side that they share."""
    groups: dict[tuple[int, Hashable], list[Node]] = {}
    for node in graph.nodes:
        if node.op != "dot_general" or not is_plain(node):
            continue
        constant = list(map(is_fixed, node.inputs))
        if constant.count(True) != 1:
            continue
        side = constant.index(False)
        weights, free = node.inputs[1 - side], free_axes(node, 1 - side)
        if free:
            rest = tuple(n for axis, n in enumerate(weights.shape) if axis != free[0])
            alike = node.inputs[side], node.key, weights.dtype, rest
            groups.setdefault((side, alike), []).append(node)
    return [(side, group) for (side, _), group in groups.items() if len(group) > 1]


def _one_product(product: Node, side: int, x: Any, *weights: Any) -> Sequence[Any]:
    axis = free_axes(product, 1 - side)[0]
    joined = lax.concatenate(weights, axis)
    result = product(joined, x) if side else product(x, joined)
    batch = len(product.params["dimension_numbers"][1][0])
    along = batch if side else batch + len(free_axes(product, 0))
    return lax.split(result, [w.shape[axis] for w in weights], along)

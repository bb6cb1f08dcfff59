"""Softmax, with zeros where it is masked or NaN, and after an added mask."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from graphlab.analysis.named_axes import AxisMismatch, fresh_layout, propagate_layout
from graphlab.analysis.producers import ProducerView
from graphlab.analysis.softmax import Softmax, condition, filled, find_softmax, nan_test
from graphlab.graph import Node, Value
from graphlab.rewriting import Found, Operand, Rule, Search, fusion


def _found(
    producers: ProducerView, softmax: Softmax, x: Value, more: Sequence[Node], **flags: Any
) -> Found | None:
    if producers.is_inner(x):
        return None
    attributes = {"axes": softmax.axes, "shifted": softmax.shifted, **flags}
    nodes = [*softmax.nodes, *more]
    return Found(
        nodes,
        {"x": Operand.of(producers.graph, x), "attributes": attributes},
        producers.feeds(nodes),
    )


def _plain(producers: ProducerView, root: Node) -> Found | None:
    softmax = find_softmax(producers, root.output)
    return _found(producers, softmax, softmax.input, ()) if softmax else None


def _safe(producers: ProducerView, root: Node) -> Found | None:
    result = producers.copies(root.output)[-1]
    if not (select := producers.producer(result, "select_n")) or len(select.inputs) != 3:
        return None
    if (test := nan_test(producers, select)) and producers.number(select.inputs[2]) == 0:
        if not (softmax := find_softmax(producers, select.inputs[1])):
            return None
        return _found(producers, softmax, softmax.input, [test, select], zeros="nan")
    if not filled(producers, result, 0.0):
        return None
    path = producers.path(select.inputs[2])
    softmax = find_softmax(producers, path[-1])
    if not softmax or not softmax.mask:
        return None
    after = [*producers.views(path[0], path[-1]), select]
    layouts = {softmax.input: fresh_layout(softmax.input.shape, "input")}
    try:
        for node in (*softmax.nodes, *after):
            propagate_layout(node, layouts)
        masks = {condition(producers, node, layouts) for node in (softmax.mask, select)}
    except AxisMismatch:
        return None
    return (
        _found(producers, softmax, softmax.input, after, zeros="masked")
        if len(masks) == 1
        else None
    )


def _added(producers: ProducerView, root: Node) -> Found | None:
    softmax = find_softmax(producers, root.output)
    if not softmax or softmax.mask:
        return None
    if not (add := producers.graph.producer(softmax.input)) or add.op != "add":
        return None
    sizes = [producers.path(x)[-1].size for x in add.inputs]
    scores, mask = add.inputs if sizes[0] == add.output.size else add.inputs[::-1]
    product = producers.producer(scores, "dot_general")
    is_layer = product and not product.params["dimension_numbers"][1][0]
    if is_layer and producers.path(mask)[-1].size == math.prod(add.output.shape[-1:]):
        return None  # A layer's bias belongs to its product.
    return _found(producers, softmax, scores, [add])


def _rule(name: str, roots: tuple[str, ...], find: Callable[..., Found | None], doc: str) -> Rule:
    pattern = Search((*roots, "custom_jvp_call"), find, binds=("x", "attributes"))
    return fusion(name, pattern, where=lambda attributes: attributes, operands=["x"], doc=doc)


softmax = _rule(
    "softmax",
    ("div", "mul"),
    _plain,
    "exp(x - max) / sum as one op. One that does not subtract the maximum stays so. Exact.",
)
safe_softmax = _rule(
    "safe_softmax",
    ("select_n",),
    _safe,
    "A softmax with zeros where it is NaN, or where `where=` hides it, as one op. Exact.",
)
add_softmax = _rule("add_softmax", ("div", "mul"), _added, "softmax(x + mask) as one op. Exact.")

"""Which products can be computed in fewer bits, and the pass that does so where it is told to."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from graphlab import kernels
from graphlab.analysis.bodies import running_bodies, trips_of
from graphlab.graph import (
    Builder,
    Const,
    Declined,
    Graph,
    Hit,
    Node,
    Value,
    current_target,
    drop_unused,
    everywhere,
    flops,
    ops,
)
from graphlab.graph.nesting import inline_everywhere
from graphlab.passes.precision.forms import FORMS, MOST_INT8_TERMS, in_float32
from graphlab.rewriting import Op, Rewrite, Rule
from graphlab.rewriting.derivatives import with_derivative_of
from graphlab.rewriting.rules import KEEP

_NAME = "lower_precision"


class Layer(NamedTuple):
    """A float32 product, which runs `trips` times in a call.

    `site` counts it among the program's products with such weights, so it is the same for any
    size of batch. `constant` says which operands are, and `forms` are those that the target has.
    """

    node: Node
    site: str
    trips: float
    constant: tuple[bool, ...]
    forms: tuple[str, ...]

    def code(self, form: str) -> Callable[..., Any]:
        """The product in a form, as a function of its operands."""
        if form == KEEP:
            return functools.partial(in_float32, self.node)
        return functools.partial(FORMS[form], self.node, self.constant)

    def given(self, form: str, weights: Sequence[Any]) -> Callable[..., Any]:
        """`code` as a function of only those operands for which `weights` has None."""

        def closed(*others: Any) -> Any:
            rest = iter(others)
            return self.code(form)(*(next(rest) if w is None else w for w in weights))

        return closed


def _terms(product: Node) -> int:
    return int(flops(product) // (2 * product.output.size))


def _is_plain_float32(node: Node) -> bool:
    """A product that asks for a precision keeps it."""
    if node.op not in ops.PRODUCTS or node.fused:
        return False
    given = node.params["precision"]
    asked = set(given if isinstance(given, tuple) else [given]) - {None, lax.Precision.DEFAULT}
    values = (*node.inputs, node.output)
    return not asked and all(v.dtype == np.float32 and not v.is_symbolic and v.size for v in values)


def _forms(product: Node) -> tuple[str, ...]:
    """The forms for which the target has instructions."""
    target, params = current_target(), product.params
    if not (machine := kernels.runs_kernels(target)):
        return ("bfloat16",) * (target.platform in ("gpu", "tpu"))
    if product.op != "dot_general":
        spreads = (
            params["feature_group_count"],
            params["batch_group_count"],
            *params["lhs_dilation"],
        )
        if max(spreads) > 1:
            return ()
    has_bytes = "int16" in machine.dot_products and _terms(product) <= MOST_INT8_TERMS
    return ("bfloat16",) * ("bfloat16" in machine.dot_products) + ("int8",) * has_bytes


def _products(graph: Graph, trips: float) -> Iterator[tuple[Node, float, tuple[bool, ...]]]:
    for node in graph.nodes:
        if _is_plain_float32(node) and not graph.is_constant(node.output):
            yield node, trips, tuple(map(graph.is_constant, node.inputs))
        for body in running_bodies(node) if node.bodies else ():
            yield from _products(body, trips * trips_of(node))


def layers(graph: Graph) -> dict[Node, Layer]:
    """The layers of a graph whose calls have been inlined, in order."""
    found: dict[Node, Layer] = {}
    counts: collections.Counter[str] = collections.Counter()
    for node, trips, constant in _products(graph, 1):
        if node in found:  # Several loops share a body.
            found[node] = found[node]._replace(trips=found[node].trips + trips)
            continue
        weights = [v for v, fixed in zip(node.inputs, constant, strict=True) if fixed]
        kind = f"{node.op} by {weights[0]}" if weights else f"{node.op} of depth {_terms(node)}"
        if node.op == "dot_general" and node.params["dimension_numbers"][1][0]:
            kind = "batched dot_general"  # The depth of attention's is a sequence's length.
        counts[kind] += 1
        site = f"{_NAME}({kind}, number {counts[kind]})"
        found[node] = Layer(node, site, trips, constant, _forms(node))
    return found


def _narrowed(builder: Builder, layer: Layer, form: str) -> list[Value]:
    """Rounding has no slope, so a layer that may yet be differentiated keeps the original's."""
    node = layer.node
    if current_target().final:
        return builder.emit(layer.code(form), node.inputs, node)
    weights = [value.data if isinstance(value, Const) else None for value in node.inputs]
    code = with_derivative_of(layer.given(KEEP, weights), layer.given(form, weights))
    return builder.emit(code, [v for v in node.inputs if not isinstance(v, Const)], node)


def _lowered(graph: Graph, known: dict[Node, Layer], rule: Rule) -> Graph:
    builder = Builder(graph)
    for node in graph.nodes:
        if not (layer := known.get(node)):
            builder.keep(node)
            continue
        form = rule.choices.get(layer.site) or rule.choices.get(_NAME, KEEP)
        offer: dict[str, Any] = {"site": layer.site, "forms": layer.forms}
        if form in layer.forms:
            start = len(builder.nodes)
            builder.replace(node.outputs, _narrowed(builder, layer, form), node)
            made = tuple(builder.nodes[start:])
            builder.notes.append(Hit(_NAME, node, (node,), made, form, **offer))
            continue
        builder.keep(node)
        if form != KEEP:
            reason = f"{form} would not pay for this product on this target"
            builder.notes.append(Declined(_NAME, node, reason, **offer))
    return builder.finish()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _LowerPrecision(Rewrite):
    """A pass whose sites are counted over the whole program."""

    def __call__(self, graph: Graph) -> Graph:
        if not self.rules:
            return graph
        opened = drop_unused(inline_everywhere(graph))
        flat = functools.partial(_lowered, known=layers(opened), rule=self.rules[0])
        result = everywhere(flat, opened, enter=lambda node: True)
        return graph.with_notes(result.notes) if result.same_as(opened) else result


_RULE = Rule(
    _NAME,
    Op("dot_general", ...),
    forms=dict.fromkeys(FORMS, lambda: None),
    pick=lambda: KEEP,
    doc="A float32 product or convolution is computed in bfloat16 or int8. Loses accuracy.",
)
lower_precision = _LowerPrecision((_RULE,), _NAME)
"""Compute the products that `choosing` names in "bfloat16" or "int8". It changes no others."""

"""Recognising attention: a product, steps on its scores, a softmax, more steps, a product."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import jax
import jax.numpy as jnp

from graphlab.analysis.arrays import holds_floats
from graphlab.analysis.named_axes import (
    Axes,
    Axis,
    AxisMismatch,
    NamedLayout,
    axes_in,
    factor_layouts,
    fresh_layout,
    operand_layout,
    product_layouts,
    propagate_layout,
)
from graphlab.analysis.producers import ProducerView, is_float_cast, is_where
from graphlab.analysis.softmax import Softmax, find_softmax, nan_test
from graphlab.graph import Node, Value, ops

_MOST_VISITS = 48
_KINDS = {
    "mul": {0: "scale", 1: "scale"},
    "div": {0: "divide"},
    "add": {0: "bias", 1: "bias"},
    "sub": {0: "subtract"},
    "select_n": {2: "mask", 1: "hide"},
    "tanh": {0: "soft_cap"},
}
"""The ops that may act on scores or weights, and what each is by where these arrive."""


Link = tuple[Node, int]
"""A node, and the position of the operand that the chain continues through."""


@dataclasses.dataclass(frozen=True)
class AttentionInput:
    """An array from outside, before any views. `number` is its value if it is a known scalar."""

    value: Value
    layout: NamedLayout
    number: float | None = None

    @property
    def names(self) -> Axes:
        return axes_in(self.layout)


@dataclasses.dataclass(frozen=True)
class ScoreOp:
    """A step on the scores or weights, such as a scale or a mask, and what else it reads."""

    kind: str
    sides: tuple[AttentionInput, ...]


@dataclasses.dataclass(frozen=True)
class Attention:
    """`after(softmax(before(query . key))) . value`, with its axes named.

    The scores have the axes `heads`, which keys or values have too, then `rows`, longest last,
    then `keys`. The first product sums over `depth`, and the values add the axes `width`.
    """

    query: AttentionInput
    key: AttentionInput
    value: AttentionInput
    before: tuple[ScoreOp, ...]
    softmax: Softmax
    after: tuple[ScoreOp, ...]
    heads: Axes
    rows: Axes
    keys: Axis
    depth: Axes
    width: Axes
    nodes: tuple[Node, ...]
    views: tuple[Node, ...]
    layouts: Mapping[Value, NamedLayout]

    @property
    def order(self) -> Axes:
        return (*self.heads, *self.rows, self.keys)

    @property
    def parts(self) -> list[AttentionInput]:
        sides = [side for step in (*self.before, *self.after) for side in step.sides]
        return list(dict.fromkeys([self.query, self.key, self.value, *sides]))

    @property
    def dtypes(self) -> set[jnp.dtype]:
        """Every floating type that the computation passes through."""
        return {
            x.dtype for node in self.nodes for x in (*node.inputs, node.output) if holds_floats(x)
        }


def find_attention(producers: ProducerView, product: Node) -> Attention | None:
    """The attention whose last product this is."""
    if not all(
        holds_floats(value) and value.size != 0 for value in (*product.inputs, product.output)
    ):
        return None
    for side in (0, 1):
        for after, weights in _chains(producers, product.inputs[side]):
            if softmax := find_softmax(producers, weights):
                for before, scores in _chains(producers, softmax.input):
                    first = producers.producer(scores, "dot_general")
                    if first and all(holds_floats(x) and x.size != 0 for x in first.inputs):
                        try:
                            return _name(producers, first, before, softmax, after, (product, side))
                        except AxisMismatch:
                            continue
                break
    return None


def _chains(producers: ProducerView, end: Value) -> Iterator[tuple[list[Link], Value]]:
    """Each value that `end` is made from by views and steps, with those links in order."""
    pending: list[tuple[list[Link], Value]] = [([], end)]
    for _ in range(_MOST_VISITS):  # Bounded, so that a sweep stays linear in the graph.
        if not pending:
            return
        links, value = pending.pop(0)
        yield links, value
        node = producers.producer(value)
        if not node or (node.op == "select_n" and not is_where(node)):
            continue
        places = [0] if node.op in ops.VIEWS or is_float_cast(node) else _KINDS.get(node.op, ())
        pending += [
            ([(node, i), *links], node.inputs[i])
            for i in places
            if node.inputs[i].size == value.size and node.inputs.count(node.inputs[i]) == 1
        ]


def _name(
    producers: ProducerView,
    first: Node,
    before: list[Link],
    softmax: Softmax,
    after: list[Link],
    last: Link,
) -> Attention:
    """Name the axes from the first product on. Raises `AxisMismatch` where they do not fit."""
    product, side = last
    layouts = {first.output: fresh_layout(first.output.shape, "scores")}
    nodes = [*(node for node, _ in before), *softmax.nodes]
    for node, _ in after:
        test = node.op == "select_n" and nan_test(producers, node)
        nodes += [test, node] if test else [node]
    for node in nodes:
        propagate_layout(node, layouts)
    total, weights = softmax.total, layouts[product.inputs[side]]
    summed = axes_in(layouts[total.inputs[0]][i] for i in total.params["axes"])
    contracted = axes_in(weights[i] for i in product.params["dimension_numbers"][0][side])
    if len(summed) != 1 or summed != contracted:
        raise AxisMismatch
    (keys,) = summed
    views: list[Node] = []

    def part(value: Value, layout: NamedLayout) -> AttentionInput:
        source, source_layout = producers.origin(value, layout)
        views.extend(producers.views(value, source))
        return AttentionInput(source, source_layout, producers.number(value))

    def step(node: Node, place: int) -> ScoreOp:
        kind, others = _KINDS[node.op][place], [*node.inputs[:place], *node.inputs[place + 1 :]]
        if kind == "hide" and others[0] in layouts:
            kind, others = "replace_nan", others[1:]
        result = layouts[node.output]
        return ScoreOp(kind, tuple(part(x, operand_layout(node, x, result)) for x in others))

    def steps(links: Sequence[Link]) -> tuple[ScoreOp, ...]:
        return tuple(step(node, place) for node, place in links if node.op in _KINDS)

    scores = axes_in(layouts[first.output])
    factors = zip(first.inputs, factor_layouts(first, layouts[first.output], "depth"), strict=True)
    queries, keyed = sorted(factors, key=lambda factor: keys in axes_in(factor[1]))
    if keys in axes_in(queries[1]):
        raise AxisMismatch
    values, layouts[product.output] = product_layouts(product, side, weights, "width")
    query, key, value = part(*queries), part(*keyed), part(product.inputs[1 - side], values)
    heads = tuple(n for n in scores if n != keys and n in (*key.names, *value.names))
    rows = [name for name in scores if name not in (*heads, keys)]
    if not any(jax.export.is_symbolic_dim(name.size) for name in rows):
        rows.sort(key=lambda name: name.size)
    before_steps = steps([*before, (softmax.mask, 2)] if softmax.mask else before)
    return Attention(
        query=query,
        key=key,
        value=value,
        before=before_steps,
        softmax=softmax,
        after=steps(after),
        heads=heads,
        rows=tuple(rows),
        keys=keys,
        depth=tuple(name for name in axes_in(queries[1]) if name not in scores),
        width=tuple(name for name in axes_in(values) if name not in scores),
        nodes=(first, *nodes, product),
        views=(*views, *producers.feeds(nodes)),
        layouts=layouts,
    )

"""Code that XLA gets wrong, written in ways that it gets right.

Rules bring ops together that the program kept apart, by unrolling, batching or cancelling what lay
between them. So this pass comes after them all, and does not ask who wrote the code.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from graphlab.analysis.arrays import is_wide_float
from graphlab.analysis.extremes import fragile_operands
from graphlab.analysis.products import depth
from graphlab.analysis.views import origin, readers
from graphlab.graph import (
    Builder,
    Const,
    Graph,
    Node,
    Value,
    compat,
    current_target,
    ops,
    recursive,
)
from graphlab.transforms.slicing import clamped, pad_and_crop, reads_elsewhere
from graphlab.transforms.storing import fence, store, stored

_RULE = "avoid_miscompiles"
_DYNAMIC = ("dynamic_slice", "dynamic_update_slice")
_RESHAPING = ops.VIEWS | {"stack"}
_TILED = 2**13

Repair = Callable[..., Any] | None


@recursive
def avoid_miscompiles(graph: Graph) -> Graph:
    """Respell what XLA is known to compile wrongly. Exact.

    >>> def crop(x):
    ...     return lax.pad(x, 0.0, [(-1, 2, 0)])
    >>> graph = Graph.from_jaxpr(jax.make_jaxpr(crop)(jnp.ones(4)))
    >>> [node.op for node in avoid_miscompiles(graph).nodes]
    ['pad', 'slice']
    """
    builder = Builder(graph)
    for node in graph.nodes:
        finders = _FINDERS.get(node.op, ())
        if finders and any(v.is_symbolic or v.placement for v in (*node.inputs, *node.outputs)):
            finders = ()
        code: Callable[..., Any] = node
        for find in finders:
            if repair := find(graph, node):
                code = functools.partial(repair, code)
        if code is node:
            builder.keep(node)
        else:
            builder.rewrite(_RULE, node, code)
    return _with_stored_maxima(builder.finish())


def _negative_padding(graph: Graph, pad: Node) -> Repair:
    """XLA adds a crop to the padding of a convolution or a window behind it (openxla/xla 48715)."""
    config = pad.params["padding_config"]
    crops = pad.output.size and any(min(low, high) < 0 for low, high, _ in config)
    return (lambda _, x, fill: pad_and_crop(x, fill, config)) if crops else None


def _nested_starts(graph: Graph, node: Node) -> Repair:
    """XLA merges nested dynamic slices without clamping their starts (openxla/xla 49121)."""
    updates = node.op == "dynamic_update_slice"
    arrays, window = 1 + updates, (node.inputs[1] if updates else node.output).shape
    limits = [n - size for n, size in zip(node.inputs[0].shape, window, strict=True)]
    starts = node.inputs[arrays:]
    if all(_is_within(graph, *pair) for pair in zip(starts, limits, strict=True)):
        return None
    after = readers(graph, node.output)
    pairs = [(node, None), *((reader, node) for reader in after if reader.op in _DYNAMIC)]
    if not any(_encloses(graph, outer, inner) for outer, inner in pairs):
        return None
    return lambda code, *xs: code(*xs[:arrays], *map(clamped, xs[arrays:], limits))


def _encloses(graph: Graph, outer: Node, inner: Node | None) -> bool:
    """Whether `outer` takes a part of a dynamic slice, or writes back an updated part.

    If `inner` is given, it must be that other op.
    """
    sources = (origin(graph, value) for value in outer.inputs[:2])
    pairs = zip(sources, _DYNAMIC, strict=False)
    return any(source and source.op == op and inner in (None, source) for source, op in pairs)


def _is_within(graph: Graph, start: Value, limit: int) -> bool:
    maker = graph.producer(start)
    bounds: Sequence[Value] = maker.inputs[::2] if maker and maker.op == "clamp" else [start]
    return all(isinstance(bound, Const) and 0 <= bound.numpy() <= limit for bound in bounds)


def _update_from_itself(graph: Graph, node: Node) -> Repair:
    """Next to a reshape, XLA overwrites what the update has yet to read (openxla/xla 49176)."""
    old, at = node.inputs[0], 1 if node.op == "dynamic_update_slice" else 2
    neighbours = (graph.producer(old), *graph.users(node.output))
    if not any(other and other.op in _RESHAPING for other in neighbours):
        return None
    if not reads_elsewhere(graph, node.inputs[at], old):
        return None
    return lambda code, *xs: code(*xs[:at], stored(xs[at]), *xs[at + 1 :])


def _reduced_thin_product(graph: Graph, product: Node) -> Repair:
    """XLA's library misplaces the tiles of a long, thin product that it reduces (jax 39103)."""
    result = product.output
    if not (compat.XLA_MISCOMPILES_THIN_PRODUCTS and current_target().platform == "cpu"):
        return None
    thin = result.ndim > 1 and result.shape[-1] > _TILED and result.shape[-2] < 4 > depth(product)
    fused = (ops.ELEMENTWISE | ops.VIEWS) - {"reduce_precision"}
    if not (thin and is_wide_float(result.dtype)):
        return None
    reduced = any(node.op in ops.REDUCTIONS for node in readers(graph, result, fused))
    return (lambda code, *xs: fence(code(*xs))) if reduced else None


_FINDERS: dict[str, tuple[Callable[[Graph, Node], Repair], ...]] = {
    "dot_general": (_reduced_thin_product,),
    "dynamic_slice": (_nested_starts,),
    "dynamic_update_slice": (_nested_starts, _update_from_itself),
    "pad": (_negative_padding,),
    "scatter": (_update_from_itself,),
}


def _with_stored_maxima(graph: Graph) -> Graph:
    """A gradient compares an array with its maximum, so XLA must not compute it twice."""

    def is_sought(value: Value) -> bool:
        local = is_wide_float(value.dtype) and not (value.is_symbolic or value.placement)
        return local and any(reader.op == "eq" for reader in graph.users(value))

    sought = set(filter(is_sought, fragile_operands(graph)))
    return store(graph, sought, _RULE) if sought and current_target().platform == "cpu" else graph

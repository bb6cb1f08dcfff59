"""The spellings of "read only this part": slices, `diagonal`, `trace` and `einsum("ii")`."""

from typing import Any

import numpy as np
from jax import lax

from graphlab.analysis.arrays import is_plain
from graphlab.graph import Const, Graph, Node, current_target
from graphlab.passes.algebra.parts import Part, PartPlan, distinct, part_of, plan_part, whole
from graphlab.rewriting import Operand
from graphlab.transforms.evaluation import evaluate, evaluate_with_xla
from graphlab.transforms.labelled import arranged

_MOST_KEPT = 0.5
"""Cutting an operand costs a copy, so a slice must drop at least half."""


def reader(graph: Graph, node: Node) -> PartPlan | None:
    """How to compute a node from a small part of one array, if that is all that it reads."""
    if node.op not in ("slice", "gather", "cond", "reduce_sum") or not is_plain(node):
        return None
    if node.op == "slice":
        return _slice(node)
    if node.op == "reduce_sum":
        return _masked_sum(graph, node)
    # Reading the indices may take a compilation, so first see whether anything could come of it.
    makers = [graph.producer(v) for v in node.inputs if not graph.is_constant(v)]
    if not any(maker and plan_part(maker, whole(maker.outputs[0])) for maker in makers):
        return None
    return _gathered_diagonal(graph, node) if node.op == "gather" else _platform_diagonal(node)


def _slice(node: Node) -> PartPlan | None:
    (source,), params = node.inputs, node.params
    strides = params["strides"] or [1] * source.ndim
    windows = map(range, params["start_indices"], params["limit_indices"], strides)
    if node.output.size > _MOST_KEPT * source.size:
        return None
    return PartPlan([(source, part_of(windows, range(source.ndim)))], lambda x: x)


def _diagonal(shape: tuple[int, ...], windows: dict[int, range]) -> tuple[Part, list[int]]:
    """The diagonal of two axes, and for each of its own axes the first that it comes from."""
    labels = [min(windows) if axis in windows else axis for axis in range(len(shape))]
    part = part_of([windows.get(axis, range(n)) for axis, n in enumerate(shape)], labels)
    return part, list(distinct(labels))


def _gathered_diagonal(graph: Graph, node: Node) -> PartPlan | None:
    """x[..., arange(n) + i, arange(n) + j]"""
    (source, indices), numbers = node.inputs, node.params["dimension_numbers"]
    axes = numbers.start_index_map
    sizes = tuple(1 if axis in axes else n for axis, n in enumerate(source.shape))
    if not (
        graph.is_constant(indices)
        and len(axes) == indices.ndim == 2
        and sorted(axes) == list(numbers.collapsed_slice_dims)
        and not numbers.operand_batching_dims
        and node.params["slice_sizes"] == sizes
    ):
        return None
    if not isinstance(indices, Const):
        makers = graph.ancestors([indices])
        (indices,) = evaluate(makers, [indices], evaluate_with_xla, current_target())
    windows = {}
    for axis, column in zip(axes, indices.numpy().T.tolist(), strict=True):
        window = windows[axis] = range(column[0], column[0] + len(column))
        if column != list(window) or window.start < 0 or window.stop > source.shape[axis]:
            return None
    part, labels = _diagonal(source.shape, windows)
    others = (axis for axis in labels if axis not in axes)
    order = [next(others) if i in numbers.offset_dims else min(axes) for i in range(len(labels))]
    return PartPlan([(source, part)], lambda x: arranged(x, labels, order))


def _platform_diagonal(node: Node) -> PartPlan | None:
    """`jnp.diagonal` of a square matrix: a gather, with another form for Pallas kernels."""
    body = node.bodies[-1]
    if node.params.get("branches_platforms") != (("mosaic",), None) or node.has_effects:
        return None
    last = body.producer(body.outputs[0])
    if last is None or last.op != "gather" or len(body.outputs) > 1:
        return None
    found = _gathered_diagonal(body, last)
    if found is None or found.reads[0][0] not in body.inputs:
        return None
    ((inside, part),) = found.reads
    return PartPlan([(node.inputs[1 + body.inputs.index(inside)], part)], found.compute)


def _identity_axes(mask: Operand) -> list[int]:
    """The two axes along which a mask is the identity matrix, if it is constant along the rest."""
    source = mask.unbroadcast()
    axes = [axis for axis, size in enumerate(source.shape) if size != 1]
    if len(axes) != 2 or source.ndim != mask.ndim:
        return []
    sizes = [source.shape[axis] for axis in axes]
    if source.constant is not None:
        same = np.array_equal(source.constant.reshape(sizes), np.eye(sizes[0], sizes[1]))
        return axes if same else []
    node = source.producer
    if node is None or node.op != "eq" or list(node.output.shape) != sizes:
        return []
    counters = [mask.graph.producer(value) for value in node.inputs]
    along = {
        n.params["dimension"]
        for n in counters
        if n and n.op == "iota" and n.output.shape == node.output.shape
        if n.output.dtype in (np.int32, np.int64, np.uint32)
    }
    return axes if along == {0, 1} else []


def _masked_sum(graph: Graph, node: Node) -> PartPlan | None:
    """sum(where(eye, x, 0)), over one or both of the mask's axes."""
    select = graph.producer(node.inputs[0])
    if select is None or select.op != "select_n" or len(select.inputs) != 3:
        return None
    mask, zeros, source = (Operand.of(graph, value) for value in select.inputs)
    pair, summed = _identity_axes(mask), set(node.params["axes"])
    if not pair or zeros.scalar != 0 or summed.isdisjoint(pair):
        return None
    sizes = {source.shape[axis] for axis in pair}
    if len(sizes) > 1 and not summed.issuperset(pair):
        return None
    part, labels = _diagonal(source.shape, dict.fromkeys(pair, range(min(sizes))))
    order = [pair[0] if i in pair else i for i in range(source.ndim) if i not in summed]
    gone = [label for label in labels if label not in order]

    def compute(x: Any) -> Any:
        x = arranged(x, labels, order + gone)
        return lax.reduce_sum(x, range(len(order), x.ndim)) if gone else x

    return PartPlan([(source.value, part)], compute)

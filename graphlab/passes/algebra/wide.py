"""A contraction of float32 arrays that is computed in float64 and rounded once.

It is a primitive so that its float64 values exist only while it is lowered: a jaxpr that held
them could not be transformed unless `jax_enable_x64` were set.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import opt_einsum
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from graphlab.analysis.axes import Labels
from graphlab.transforms.labelled import arranged, contract
from graphlab.transforms.long_sums import blockwise

Steps = list[tuple[int, int, Labels]]
"""For each product: two places in the list of arrays, and the labels needed afterwards."""

# An operand is widened this many elements at a time: on a CPU, as many as stay in the cache.
_CPU_BLOCK, _BLOCK = 2**15, 2**22
_SYMBOLIC_LENGTH = 64

wide_einsum_p = Primitive("wide_einsum")


def wide_einsum(operands: Sequence[Any], labels: Sequence[Labels], result: Labels) -> Any:
    """The sum, over the labels that `result` lacks, of the product of the labelled operands.

    >>> x = jnp.array([1e8, 1, -1e8])
    >>> float(wide_einsum([x, jnp.ones(3)], [(0,), (0,)], ()))
    1.0
    """
    return wide_einsum_p.bind(*operands, labels=tuple(labels), result=result)


def cheapest_order(
    labels: Sequence[Labels], result: Labels, sizes: dict[int, int]
) -> tuple[list[Labels], Steps]:
    """Each operand's labels once its own sums are done, and the products that follow."""
    named = [label for own in labels for label in own] + list(result)
    terms = [tuple(label for label in own if named.count(label) > 1) for own in labels]
    steps: Steps = []
    left = [set(term) for term in terms]
    for first, second in _path(tuple(terms), result, tuple(sizes.items())):
        both = left.pop(second) | left.pop(first)
        left.append(both & set(result).union(*left))
        steps.append((first, second, tuple(left[-1])))
    return terms, steps


@functools.lru_cache(1024)
def _path(
    terms: tuple[Labels, ...], result: Labels, sizes: tuple[tuple[int, int], ...]
) -> list[list[int]]:
    def spelled(labels: Labels) -> str:
        return "".join(map(opt_einsum.get_symbol, labels))

    formula = f"{','.join(map(spelled, terms))}->{spelled(result)}"
    shapes = [tuple(map(dict(sizes).__getitem__, term)) for term in terms]
    path, _ = opt_einsum.contract_path(formula, *shapes, shapes=True)
    return [sorted(pair) for pair in path]


def _sizes(operands: Sequence[Any], labels: Sequence[Labels]) -> dict[int, int]:
    pairs = zip(labels, operands, strict=True)
    return {label: n for own, x in pairs for label, n in zip(own, x.shape, strict=True)}


def _contracted(block: int, arrays: Sequence[tuple[Any, Labels]], kept: Labels) -> Any:
    """The sum of one array, or the product of two, in the wide type and in the order `kept`."""
    operands, labels = zip(*arrays, strict=True)

    def whole(*operands: Any) -> Any:
        x, *others = (x.astype(jnp.promote_types(x.dtype, np.float64)) for x in operands)
        if others:
            return arranged(
                *contract(lax.dot_general, x, labels[0], others[0], labels[1], kept), kept
            )
        gone = [axis for axis, label in enumerate(labels[0]) if label not in kept]
        return arranged(lax.reduce_sum(x, gone), [i for i in labels[0] if i in kept], kept)

    sizes = _sizes(operands, labels)
    if any(map(jax.export.is_symbolic_dim, sizes.values())):
        return whole(*operands)
    large, own = max(arrays, key=lambda pair: pair[0].size)
    # Each block reads the other operand again, so it should be the larger of the two.
    block = max(block, 4 * (sum(x.size for x in operands) - large.size) * (len(kept) > 1))
    if large.size <= 4 * block:
        return whole(*operands)
    cut = next((i for i in own if large.size // sizes[i] <= block), max(own, key=sizes.__getitem__))
    axes = [names.index(cut) if cut in names else None for names in labels]
    size = max(1, block * sizes[cut] // large.size)
    return blockwise(whole, operands, axes, size, kept.index(cut) if cut in kept else None)


def _compute(block: int, *operands: Any, labels: tuple[Labels, ...], result: Labels) -> Any:
    sizes = {
        label: _SYMBOLIC_LENGTH if jax.export.is_symbolic_dim(n) else n
        for label, n in _sizes(operands, labels).items()
    }
    terms, steps = cheapest_order(labels, result, sizes)
    with jax.enable_x64(True), jax.default_matmul_precision(None):
        arrays = [
            (x if term == own else _contracted(block, [(x, own)], term), term)
            for x, own, term in zip(operands, labels, terms, strict=True)
        ]
        for first, second, kept in steps:
            right, left = arrays.pop(second), arrays.pop(first)
            arrays.append((_contracted(block, [left, right], kept), kept))
        y = arranged(*arrays[0], result)
        # In another order, an infinity here might have met its opposite.
        return jnp.where(jnp.isfinite(y), y, math.nan).astype(operands[0].dtype)


def _type(*avals: Any, labels: tuple[Labels, ...], result: Labels) -> Any:
    sizes = _sizes(avals, labels)
    return jax.core.ShapedArray([sizes[label] for label in result], avals[0].dtype)


def _jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    slopes = [
        wide_einsum_p.bind(*primals[:i], tangent, *primals[i + 1 :], **params)
        for i, tangent in enumerate(tangents)
        if not isinstance(tangent, ad.Zero)
    ]
    return wide_einsum_p.bind(*primals, **params), functools.reduce(lax.add, slopes)


def _transpose(cotangent: Any, *operands: Any, labels: tuple[Labels, ...], result: Labels) -> Any:
    (at,) = [i for i, x in enumerate(operands) if ad.is_undefined_primal(x)]
    if isinstance(cotangent, ad.Zero):
        return [None] * len(operands)
    others = (*labels[:at], result, *labels[at + 1 :])
    shared = [axis for axis, label in enumerate(labels[at]) if any(label in o for o in others)]
    arrays = (*operands[:at], cotangent, *operands[at + 1 :])
    y = wide_einsum(arrays, others, tuple(labels[at][axis] for axis in shared))
    y = lax.broadcast_in_dim(y, operands[at].aval.shape, shared)
    return [y if i == at else None for i in range(len(operands))]


def _batched(operands: Any, axes: Any, labels: tuple[Labels, ...], result: Labels) -> Any:
    new = 1 + max((label for own in labels for label in own), default=0)
    pairs = zip(labels, axes, strict=True)
    mapped = [own if axis is None else (*own[:axis], new, *own[axis:]) for own, axis in pairs]
    return wide_einsum(operands, mapped, (new, *result)), 0


def _lowering(block: int) -> Any:
    return mlir.lower_fun(functools.partial(_compute, block), multiple_results=False)


wide_einsum_p.def_impl(functools.partial(_compute, _BLOCK))
wide_einsum_p.def_abstract_eval(_type)
ad.primitive_jvps[wide_einsum_p] = _jvp
ad.primitive_transposes[wide_einsum_p] = _transpose
batching.primitive_batchers[wide_einsum_p] = _batched
mlir.register_lowering(wide_einsum_p, _lowering(_BLOCK))
mlir.register_lowering(wide_einsum_p, _lowering(_CPU_BLOCK), platform="cpu")

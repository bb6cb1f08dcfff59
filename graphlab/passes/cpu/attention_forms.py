"""Attention in the shape that XLA's CPU backend runs fastest.

XLA fuses a softmax with the products and the arithmetic next to it, but not across a transpose or
a select. So the heads go first, the division comes after the second product, and a mask becomes a
clamp wherever that hides no NaN.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.analysis.arrays import scales_exactly
from graphlab.analysis.attention import Attention, AttentionInput, ScoreOp
from graphlab.analysis.named_axes import Axis, size_of
from graphlab.graph import compat
from graphlab.passes.cpu.blocks import block_sizes, by_blocks
from graphlab.transforms.attention import SCORE_OPS
from graphlab.transforms.branching import if_all
from graphlab.transforms.named_arrays import NamedArray

_CAUSAL_BLOCKS = 4  # Each is compiled separately, and more would save little.
_REACH = 2.0**26  # Far beyond any real score, and well short of the -1e9 of a mask.

_SCORE_OPS = SCORE_OPS | {
    "clamp": lambda x, low, high: jnp.maximum(jnp.minimum(x, high), low),
    "cap": lambda x, shown, fill: jnp.minimum(x, jnp.where(shown, jnp.inf, fill)),
}

Arrays = Mapping[AttentionInput, NamedArray]
Applied = list[tuple[str, list[NamedArray]]]
"""Steps, with arrays for their sides."""


def can_skip_keys(attention: Attention) -> bool:
    """Whether a mask or bias varies with query and key, and later steps keep a zero weight zero."""
    masks = {(step.kind, step.sides[0]) for step in attention.before if step.sides}
    both = {attention.keys, *attention.rows[-1:]}
    return (
        bool(attention.rows)
        and any(both <= set(side.names) for step in attention.before for side in step.sides)
        and all(_is_zeroing(s) and (s.kind, s.sides[0]) in masks for s in attention.after)
    )


def is_one_kernel(attention: Attention) -> bool:
    """Whether XLA will never store the scores, which it must for a select."""
    selects = attention.after or any(step.kind in ("mask", "hide") for step in attention.before)
    return compat.XLA_TILES_ATTENTION and (not selects or _masks_keys_only(attention))


def attend(
    attention: Attention, arrays: Arrays, *, block_bytes: int | None, skip: bool
) -> jax.Array:
    """The attention's result, with scores of at most `block_bytes` alive at a time."""
    dtype = jnp.result_type(jnp.float32, *attention.dtypes)

    def by(form: Callable[..., NamedArray]) -> jax.Array:
        result = form(attention, *_prepared(attention, _widened(arrays, dtype)), block_bytes)
        names, output = (*result.names[:-1], *attention.width), attention.nodes[-1].output
        split = result.array.astype(output.dtype).reshape([name.size for name in names])
        return NamedArray(split, names).laid_out(attention.layouts[output])

    if not skip:
        return by(_in_blocks)
    # Each branch lays out its own operands. XLA would transpose shared ones twice.
    wide = _widened(arrays, dtype)
    safe = _are_moderate(attention, wide) & _hides_later_keys(attention, wide, dtype)
    result: jax.Array = if_all(safe, lambda: by(_in_causal_blocks), lambda: by(_in_blocks))
    return result


def _widened(arrays: Arrays, dtype: Any) -> Arrays:
    return {
        part: x if x.array.dtype == bool else NamedArray(x.array.astype(dtype), x.names)
        for part, x in arrays.items()
    }


def _applied(steps: Sequence[ScoreOp], arrays: Arrays) -> Applied:
    return [(step.kind, [arrays[side] for side in step.sides]) for step in steps]


def _with_sides(steps: Applied, change: Callable[[NamedArray], Any]) -> list[tuple[str, list[Any]]]:
    return [(kind, [*map(change, sides)]) for kind, sides in steps]


def _prepared(attention: Attention, arrays: Arrays) -> tuple[list[NamedArray], Applied, Applied]:
    """Queries, keys and values with the heads first, and the steps that remain around softmax."""
    heads, rows, keys = attention.heads, attention.rows, attention.keys

    def matrices(
        part: AttentionInput, outer: tuple[Axis, ...], inner: tuple[Axis, ...]
    ) -> jax.Array:
        spread = arrays[part].spread((*outer, *inner)).array
        return spread.reshape(*spread.shape[: len(outer)], size_of(inner))

    q = matrices(attention.query, (*heads, *rows), attention.depth)
    k = matrices(attention.key, (*heads, keys), attention.depth)
    v = matrices(attention.value, (*heads, keys), attention.width)
    steps = list(attention.before)
    while steps and _shrinks_exactly(steps[0]):
        first = steps.pop(0)
        q = SCORE_OPS[first.kind](q, arrays[first.sides[0]].array)
    before, after = _applied(steps, arrays), _applied(attention.after, arrays)
    if _masks_keys_only(attention):
        q, k, v, before[-1] = _clamp_instead(attention, q, k, v, *before[-1])
        after = []
    depth, width = Axis("depth", q.shape[-1]), Axis("width", v.shape[-1])
    factors = [
        NamedArray(q, (*heads, *rows, depth)),
        NamedArray(k, (*heads, keys, depth)),
        NamedArray(v, (*heads, keys, width)),
    ]
    return factors, before, after


def _in_blocks(
    attention: Attention,
    factors: Sequence[NamedArray],
    before: Applied,
    after: Applied,
    block_bytes: int | None,
) -> NamedArray:
    """The result for the queries, keys and values in `factors`, which may be parts of the whole."""
    query, key, value = factors
    outer, nodes = query.names[:-1], attention.nodes
    order = (*outer, key.names[-2])

    def compute(
        q: NamedArray, k: NamedArray, v: NamedArray, *sides: NamedArray
    ) -> list[NamedArray]:
        given = iter(side.along(order) for side in sides)
        first, then = (_with_sides(steps, lambda _: next(given)) for steps in (before, after))
        scores = _apply(first, q.dot(k, order, precision=_precision(nodes[0])).array)
        weights = jnp.exp(scores - scores.max(-1, keepdims=True))
        total = weights.sum(-1, keepdims=True)
        if then:
            weights = _apply(then, weights / total)
        else:  # The weights sum to as many as there are keys, which must not make `v` overflow.
            headroom = 2.0 ** -order[-1].size.bit_length()
            v, total = NamedArray(v.array * headroom, v.names), total * headroom
        mixed = NamedArray(weights, order).dot(v, outer, precision=_precision(nodes[-1])).array
        return [NamedArray(mixed if then else mixed / total, (*outer, value.names[-1]))]

    sides = [side for _, sides in (*before, *after) for side in sides]
    row_bytes = order[-1].size * query.array.dtype.itemsize
    block = block_sizes(outer, block_bytes // row_bytes) if block_bytes else {}
    return by_blocks(compute, [*factors, *sides], block)[0]


def _causal_blocks(attention: Attention) -> list[tuple[range, range]]:
    """Groups of queries, each with the keys that a causal mask would show to its last."""
    queries, keys = attention.rows[-1].size, attention.keys.size
    height = math.ceil(queries / _CAUSAL_BLOCKS)
    groups = [range(queries)[start : start + height] for start in range(0, queries, height)]
    return [(group, range(keys)[: group.stop + max(keys - queries, 0)]) for group in groups]


def _in_causal_blocks(
    attention: Attention,
    factors: Sequence[NamedArray],
    before: Applied,
    after: Applied,
    block_bytes: int | None,
) -> NamedArray:
    """For moderate numbers: each block of queries ignores the keys after its causal limit."""
    if _ends_in_far_fill(attention):
        kind, (mask, fill) = before[-1]
        shown = NamedArray(mask.array if kind == "mask" else ~mask.array, mask.names)
        before, after = [*before[:-1], ("cap", [shown, fill])], []
    results = []
    for block in _causal_blocks(attention):
        spans = dict(zip((attention.rows[-1], attention.keys), block, strict=True))
        cut = functools.partial(_part, spans=spans)
        parts, first, then = [*map(cut, factors)], _with_sides(before, cut), _with_sides(after, cut)
        results.append(_in_blocks(attention, parts, first, then, block_bytes).array)
    return NamedArray(jnp.concatenate(results, -2), (*factors[0].names[:-1], factors[2].names[-1]))


def _part(x: NamedArray, spans: Mapping[Axis, range]) -> NamedArray:
    """`x` cut to these spans of some axes."""
    windows = [spans.get(name, range(name.size)) for name in x.names]
    array = lax.slice(x.array, [w.start for w in windows], [w.stop for w in windows])
    sized = zip(x.names, array.shape, strict=True)
    return NamedArray(array, tuple(dataclasses.replace(name, size=size) for name, size in sized))


def _are_moderate(attention: Attention, arrays: Arrays) -> jax.Array:
    """Whether the norms keep every score within `_REACH`.

    They are NaN if any number is not finite, and then even a key of weight zero spoils the result.
    """
    factors = [arrays[part].array for part in (attention.query, attention.key, attention.value)]
    q, k, v = (jnp.vdot(x, x, precision=lax.Precision.HIGHEST) for x in factors)
    # A factor that is broadcast along the depth counts once for each term of a score.
    spread = size_of(set(attention.depth) - (set(attention.query.names) & set(attention.key.names)))
    return q * k + 0 * v < (_REACH / 2 / spread) ** 2


def _hides_later_keys(attention: Attention, arrays: Arrays, dtype: Any) -> jax.Array:
    """Whether every query has a key that leaves no weight to those past its block's limit.

    Every step is monotonic, so a score lies between what the steps make of `_REACH` and of its
    negative. Only masks and biases enter, so layers that share them share this work too.
    """
    before = _applied(attention.before, arrays)
    varying = {name for _, sides in before for side in sides for name in side.names}
    names = tuple(name for name in attention.order if name in varying)
    # Without the barrier XLA would fold this for a constant mask, which takes it seconds.
    steps = [(kind, [lax.optimization_barrier(x.along(names)) for x in xs]) for kind, xs in before]
    ends = [_apply(steps, jnp.asarray(end, dtype)) for end in (-_REACH, _REACH)]
    weightless = (ends[0] < -3 * _REACH) & (ends[1] < -3 * _REACH)
    weighty = (ends[0] > -2 * _REACH) & (ends[1] > -2 * _REACH)
    limits = np.array(
        [len(keys) for rows, keys in _causal_blocks(attention) for _ in rows], np.int32
    )
    within = lax.iota(np.int32, attention.keys.size) < limits[:, None]
    worst = jnp.where(within | weightless, weighty.astype(np.int8), np.int8(2)).max(-1)
    return (worst == 1).all()


def _apply(steps: Sequence[tuple[str, list[jax.Array]]], x: jax.Array) -> jax.Array:
    for kind, sides in steps:
        x = _SCORE_OPS[kind](x, *sides)
    return x


def _shrinks_exactly(step: ScoreOp) -> bool:
    """Whether a step may scale the queries instead of the scores, with no rounding or overflow."""
    number = step.sides[0].number if step.kind in ("scale", "divide") else None
    if not number or not scales_exactly(number):
        return False
    return 2.0**-20 <= abs(number if step.kind == "scale" else 1 / number) <= 1


def _precision(product: Any) -> Any:
    """The product's own precision, unless it is an algorithm for operands that are now wider."""
    precision = product.params["precision"]
    return precision if isinstance(precision, tuple) else None


def _is_plain(step: ScoreOp) -> bool:
    """Whether the step reads only ordinary numbers, so that it cannot make a NaN."""
    return all(side.number and math.isfinite(side.number) for side in step.sides)


def _is_zeroing(step: ScoreOp) -> bool:
    return step.kind in ("mask", "hide") and step.sides[1].number == 0


def _ends_in_mask(attention: Attention) -> bool:
    """Whether the only mask comes last, with one fill, and at most zeroes its own weights too."""
    if not attention.before or attention.before[-1].kind not in ("mask", "hide"):
        return False
    *earlier, last = attention.before
    mask, fill = last.sides
    return (
        not fill.names
        and all(map(_is_plain, earlier))
        and all(
            _is_zeroing(s) and (s.kind, s.sides[0]) == (last.kind, mask) for s in attention.after
        )
    )


def _masks_keys_only(attention: Attention) -> bool:
    """Whether such a mask hides the same keys from every query."""
    names = set(attention.before[-1].sides[0].names) if _ends_in_mask(attention) else set()
    return attention.keys in names and names.isdisjoint(attention.rows)


def _ends_in_far_fill(attention: Attention) -> bool:
    """Whether such a mask leaves no weight beside a moderate score."""
    fill = attention.before[-1].sides[1].number if _ends_in_mask(attention) else None
    return fill is not None and fill < -3 * _REACH


def _clamp_instead(
    attention: Attention,
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    kind: str,
    sides: list[NamedArray],
) -> tuple[jax.Array, jax.Array, jax.Array, tuple[str, list[NamedArray]]]:
    """Operands and a step that give the scores of a mask on keys without a select.

    A clamp would let a hidden NaN through. So each hidden key becomes a copy of a shown one, whose
    NaN spoils the row in any case; where no key is shown, queries and keys become zero.
    """
    mask, fill = sides[0], sides[1].array
    mask = NamedArray(mask.array if kind == "mask" else ~mask.array, mask.names)
    shown = mask.along((*attention.heads, attention.keys))[..., None]
    some = shown.any(-2, keepdims=True)
    first = jnp.take_along_axis(k, shown.argmax(-2, keepdims=True), -2, mode="clip")
    k = jnp.where(shown, k, jnp.where(some, first, 0))
    q = jnp.where(some.reshape(*some.shape[:-2], *[1] * (len(attention.rows) + 1)), q, 0)
    if attention.after:
        v = v * shown  # As with a zero weight, a hidden value that is not finite gives NaN.
        fill = jnp.where(mask.array.any(mask.names.index(attention.keys), keepdims=True), fill, 0)
    bounds = [jnp.where(mask.array, end, fill) for end in (-jnp.inf, jnp.inf)]
    return q, k, v, ("clamp", [NamedArray(bound, mask.names) for bound in bounds])

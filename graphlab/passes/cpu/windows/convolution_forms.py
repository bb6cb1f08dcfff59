"""Other ways to compute a convolution.

Which outputs a non-finite weight spoils follows XLA's CPU kernels. They multiply padding by its
weight like any other element, and so do these forms, except where a docstring says otherwise.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.analysis.convolution import Convolution
from graphlab.analysis.windows import Slide, Window, places, taps
from graphlab.graph import fused
from graphlab.passes.cpu.windows.slices import combine, pad, shift, shifts
from graphlab.transforms.long_sums import in_short_sums, running_sum


def shifted(conv: Convolution, x: jax.Array, w: jax.Array, layout: str) -> jax.Array:
    """A sum of shifted slices times their weights, which XLA compiles into one loop.

    The result is computed in `layout`, whose last axis is the one that gets vectorised.
    """
    x, w = conv.image(x, f"i {layout}"), conv.kernel(w, f"i {layout}")
    window = conv.window_over(x, 1 + layout.split().index("*"))
    padded = pad(x, window)
    # A group's input channels are further taps, of a window that covers them all.
    window[0] = Slide(conv.i, size=conv.i)
    return conv.result(_weighted_sum(padded, w, window), layout)


def by_blocks(conv: Convolution, x: jax.Array, w: jax.Array, layout: str) -> jax.Array:
    """`shifted`, as a loop over blocks of a kernel that has too many taps to write out.

    This suits the gradient of a depthwise kernel too, where the "kernel" is a whole image and the
    input channels are the batch: they are kept apart in the loop and summed once after it.
    """
    x, w = conv.image(x, f"i {layout}"), conv.kernel(w, f"i {layout}")
    window = conv.window_over(x, 1 + layout.split().index("*"))
    padded, block = pad(x, window), _block(window)
    counts = [whole.size // part.size for whole, part in zip(window, block, strict=True)]
    extent = [n // count for n, count in zip(w.shape, counts, strict=True)]

    def block_sum(number: Any) -> jax.Array:
        first = [k * s.size for k, s in zip(_unravel(number, counts), block, strict=True)]
        start = [k * slide.dilation for k, slide in zip(first, block, strict=True)]
        covered = _take(padded, start, [slide.length for slide in block])
        return _weighted_sum(covered, _take(w, first, extent), block)

    channels = [n if slide.size == 1 else 1 for n, slide in zip(w.shape, window, strict=True)]
    zeros = jnp.zeros(jnp.broadcast_shapes([slide.steps for slide in window], channels), x.dtype)
    total = running_sum(block_sum, math.prod(counts), zeros)
    return conv.result(total.sum(0, dtype=x.dtype), layout)


def _block(window: Window) -> list[Slide]:
    """The window of one of the equal blocks that tile a kernel: a run of taps along one axis."""

    def run(size: int) -> int:
        divisors = [n for n in range(1, min(size, 128) + 1) if size % n == 0]
        return min(divisors, key=lambda n: abs(math.log(n / 24)))

    axis = max(reversed(range(len(window))), key=lambda axis: run(window[axis].size))
    block = [Slide(slide.span, 1, slide.stride, dilation=slide.dilation) for slide in window]
    along = replace(block[axis], size=run(window[axis].size))
    block[axis] = replace(along, length=along.length + along.reach - 1)
    return block


def _weighted_sum(padded: jax.Array, w: jax.Array, window: Window) -> jax.Array:
    """One fused op, so that later passes need not read its hundreds of nodes in every layer."""
    tap_by_tap = [Slide(n, slide.size) for n, slide in zip(w.shape, window, strict=True)]

    def total(padded: jax.Array, w: jax.Array) -> jax.Array:
        return combine(lax.add, [*map(lax.mul, shifts(padded, window), shifts(w, tap_by_tap))])

    result: jax.Array = fused("shifted_sum", total, padded, w, taps=taps(window))
    return result


def patches(conv: Convolution, x: jax.Array, w: jax.Array) -> jax.Array:
    """One product of every patch of the image with the kernel. A 1x1 kernel needs no copy."""
    x = conv.image(x, "n * i")
    window = conv.window_over(x, 1)
    rows = jnp.concatenate(list(shifts(pad(x, window), window)), -1)
    return conv.result(jnp.dot(rows, conv.kernel(w, "*i o"), precision=conv.precision), "n * o")


def product_first(conv: Convolution, x: jax.Array, w: jax.Array) -> jax.Array:
    """One product per group of every pixel with every tap, and then a sum of shifted slices."""
    x = conv.image(x, "g n * i")
    window = conv.window_over(x, 2)[:-1]
    padded = pad(x, [*(replace(slide, size=1) for slide in window), Slide(conv.i)])
    numbers = (((x.ndim - 1,), (1,)), ((0,), (0,)))
    parts = lax.dot_general(padded, conv.kernel(w, "g i *o"), numbers, conv.precision)
    outputs = jnp.split(parts, taps(window), -1)
    terms = [shift(part, [*window, Slide(conv.o)], tap) for tap, part in enumerate(outputs)]
    return conv.result(combine(lax.add, terms), "g n * o")


def long_rows(conv: Convolution, x: jax.Array, w: jax.Array, strips: int) -> jax.Array:
    """A 2-D convolution of one wide image, in which those of the batch are interleaved by column.

    XLA's kernel tiles and shares out the work within a row. Cutting each image into horizontal
    `strips` first makes the rows longer still.
    """
    down, across = conv.window
    x, height = conv.image(x, "x y n i"), down.steps // strips
    if strips > 1:
        x = pad(x, [down, *map(Slide, x.shape[1:])])
        down = replace(down, length=(height - 1) * down.stride + down.reach, low=0, high=0)
        rows = np.arange(down.length)[:, None] + np.arange(strips) * height * down.stride
        x = x.at[rows.astype(np.int32)].get(mode="promise_in_bounds").swapaxes(1, 2)
    images = strips * conv.n
    across = replace(across, low=across.low * images, high=across.high * images)
    across = replace(across, dilation=across.dilation * images)
    wide = x.reshape(1, down.length, -1, conv.i)
    y = _in_two_dimensions(conv, wide, conv.kernel(w, "* i o"), (down, across))
    y = y.reshape(height, -1, strips, conv.n, conv.o)
    return conv.result(jnp.moveaxis(y, 2, 0), "* n o")


def _in_two_dimensions(conv: Convolution, x: jax.Array, w: jax.Array, window: Window) -> jax.Array:
    return lax.conv_general_dilated(
        x,
        w,
        [slide.stride for slide in window],
        [(slide.low, slide.high) for slide in window],
        [slide.input_dilation for slide in window],
        [slide.dilation for slide in window],
        ("NHWC", "HWIO", "NHWC"),
        conv.g,
        precision=conv.precision,
    )


def by_planes(conv: Convolution, x: jax.Array, w: jax.Array) -> jax.Array:
    """A 3-D convolution as a 2-D one, whose channels are those of all planes under the kernel."""
    depth, *plane = conv.window
    x = conv.image(x, "n * g i")
    window = [Slide(length) for length in x.shape]
    window[1] = depth
    stacked = jnp.concatenate(list(shifts(pad(x, window), window)), -1)
    w = conv.kernel(w, "y z xi go")
    y = _in_two_dimensions(conv, stacked.reshape(conv.n * depth.steps, *x.shape[2:4], -1), w, plane)
    if any(slide.input_dilation > 1 for slide in plane):
        # XLA skips holes in two dimensions, but multiplies them by their weights in three.
        y = y + jnp.sum(w * 0, (0, 1, 2), dtype=w.dtype)
    return conv.result(y, "nx y z go")


def by_places(conv: Convolution, x: jax.Array, w: jax.Array) -> jax.Array:
    """A product for each of the few places of a kernel as large as the image: a kernel's gradient.

    Where the image has holes, as for a transposed convolution, XLA skips them and the padding.
    """
    x, w = conv.image(x, "i * g n"), conv.kernel(w, "i * g o")
    window = conv.window_over(x, 1)
    if conv.has_holes:
        # The roles swap: the image, without its holes, slides backwards over the kernel.
        window = [_reversed(slide) for slide in conv.window]
        window = [Slide(conv.i), *window, Slide(conv.g), Slide(conv.o)]
        inside = pad(jnp.ones((1, *w.shape[1:-2], 1, 1), bool), window)
    padded = pad(w if conv.has_holes else x, window)

    def product(place: jax.Array) -> Any:
        if not conv.has_holes:
            return _contract(conv, _under(padded, window[1:-2], place), w)
        met = jnp.where(_under(inside, window[1:-2], place), x, 0)
        return _contract(conv, met, _under(padded, window[1:-2], place))

    order = np.arange(places(conv.window), dtype=np.int32)[:: -1 if conv.has_holes else 1]
    y = lax.map(product, order) if len(order) > 1 else product(jnp.int32(0))
    return conv.result(y, "* g n o")


def _reversed(slide: Slide) -> Slide:
    """The image's movement as the kernel sees it, for a stride and kernel dilation of one."""
    swapped = Slide(slide.size, slide.length, dilation=slide.input_dilation)
    low = slide.steps - 1 - slide.low
    return replace(swapped, low=low, high=swapped.reach + slide.steps - 1 - low - slide.size)


def _under(padded: jax.Array, window: Window, place: jax.Array) -> jax.Array:
    """What a window over all but the first axis and the last two covers at one of its places."""
    index = _unravel(place, [slide.steps for slide in window])
    start = [0, *(k * slide.stride for k, slide in zip(index, window, strict=True)), 0, 0]
    reach = [padded.shape[0], *(slide.reach for slide in window), *padded.shape[-2:]]
    return _take(padded, start, reach)[:, *(slice(None, None, s.dilation) for s in window)]


def _unravel(number: jax.Array, shape: Sequence[int]) -> list[Any]:
    """A row-major index, with a plain zero on axes of size one."""
    return [
        lax.rem(lax.div(number, np.int32(math.prod(shape[axis + 1 :]))), np.int32(n))
        if n > 1
        else 0
        for axis, n in enumerate(shape)
    ]


def _take(x: jax.Array, start: Sequence[Any], shape: Sequence[int]) -> jax.Array:
    start = [jnp.int32(first) for first in start]
    return lax.dynamic_slice(x, start, shape, allow_negative_indices=False)


def _contract(conv: Convolution, x: jax.Array, w: jax.Array) -> Any:
    product = functools.partial(lax.dot_general, precision=conv.precision)
    if conv.g == 1:
        x, w = x.reshape(-1, conv.n), w.reshape(-1, conv.o)
        return in_short_sums(product, x, w, (((0,), (0,)), ((), ())))
    x, w = x.reshape(-1, conv.g, conv.n), w.reshape(-1, conv.g, conv.o)
    return in_short_sums(product, x, w, (((0,), (0,)), ((1,), (1,))))

"""Which form of a convolution is fastest on a CPU.

XLA's kernel gathers patches and multiplies them by the weights. That is near the processor's peak
when a group has many input and output channels, and tens of times slower when it has few.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from graphlab.analysis.convolution import Convolution
from graphlab.analysis.sizes import expected, with_expected_sizes
from graphlab.analysis.windows import places, taps
from graphlab.graph import Node, compat
from graphlab.passes.cpu.windows import convolution_forms as forms
from graphlab.rewriting import NO_MATCH, Decline, Op, Rule, alternatives, with_derivative_of
from graphlab.transforms.long_sums import blockwise

Form = Callable[[Convolution, jax.Array, jax.Array], jax.Array]
Choice = str | Decline

MOST_TERMS = 81  # XLA compiles a longer sum slowly, and at some point stops vectorising it.
MOST_COPIED = 14 << 20  # Elements; a larger copy of an image would raise the peak memory too far.
_MOST_AT_ONCE = 11 << 20  # Elements of a batch.
LAYOUTS = {"groups_last": "n * o g", "channels_last": "n * g o", "space_last": "n g o *"}
TOO_LARGE = Decline("a rearranged copy of the image would take too much memory")
FAST_ENOUGH = Decline("XLA's own kernel is as fast for these sizes")


def _kind(conv: Convolution) -> str | None:
    """The name of the one rule that is in charge of `conv`, if any is."""
    terms = conv.i * taps(conv.window)
    if conv.is_kernel_gradient:
        return "kernel_gradient"
    if conv.has_holes and conv.g == 1 and len(conv.window) < 3:
        return None  # Only here does XLA skip the holes instead of weighing them.
    if conv.i == 1 and (conv.g > 1 or conv.o == 1):
        return "depthwise_conv"
    if conv.g == 1 and taps(conv.window) == 1:
        return "pointwise_conv"
    if conv.g > 1 and conv.i >= 8:
        return "grouped_conv"
    if terms <= MOST_TERMS and (conv.o <= 8 or terms * conv.o <= 512):
        return "narrow_conv"
    return "narrow_conv" if conv.i == 1 and conv.o <= 8 else "dense_conv"


def _rule(options: dict[str, Callable[..., Any]]) -> Callable[[Callable[..., Choice]], Rule]:
    """Make a rule of a cost model, for the convolutions of the kind that it is named after.

    It may ask for `conv`, or for `sized`, in which a symbolic size has its expected value.
    """

    def define(pick: Callable[..., Choice]) -> Rule:
        def where(node: Node) -> Decline | dict[str, Any]:
            x, w = node.inputs
            if not 3 <= x.ndim <= 5 or 0 in (*x.shape, *w.shape, *node.output.shape):
                return NO_MATCH
            conv = Convolution.of(node)
            if _kind(conv) != pick.__name__:
                return NO_MATCH
            families = (jnp.floating, jnp.integer)
            if not any(all(jnp.issubdtype(v.dtype, f) for v in (x, node.output)) for f in families):
                return Decline("only real floats, and integers that stay integers, are handled")
            if conv.dtype.itemsize < x.dtype.itemsize:
                return Decline("its result has a narrower type than its operands")
            return {"conv": conv, "sized": Convolution.of(with_expected_sizes(node))}

        pattern = Op("conv_general_dilated", "x", "w", name="node")
        return alternatives(pattern, options, where=where, single_device=True, platform="cpu")(pick)

    return define


def _images_at_a_time(conv: Convolution) -> int | None:
    """For a batch too large to copy at once, the size of the equal parts in which to take it."""
    if conv.is_kernel_gradient or any(not layout.startswith("n ") for layout in conv.layouts[::2]):
        return None
    pixels = math.prod(slide.padded for slide in conv.window)
    image = conv.g * max(conv.i * pixels, conv.o * places(conv.window))
    if any(map(jax.export.is_symbolic_dim, (conv.n, image))) or conv.n * image <= _MOST_AT_ONCE:
        return None
    most = max(1, _MOST_AT_ONCE // 8 // image)
    return next(n for n in range(most, 0, -1) if conv.n % n == 0) if conv.n > 1 else None


def _in_parts(form: Form, conv: Convolution, images: int, x: jax.Array, w: jax.Array) -> Any:
    part = functools.partial(form, dataclasses.replace(conv, n=images))
    return blockwise(part, (x, w), (0, None), images, joined_along=0)


def _form(
    form: Form,
    *,
    needs: Callable[[Convolution], bool] = lambda conv: True,
    quick_derivative: Callable[[Convolution], bool] = lambda conv: False,
    copies: bool = False,
) -> Callable[..., Any]:
    """A replacement. It is differentiated as the convolution is, unless its own way is quicker.

    One that `copies` the image several times serves no batch larger than it was chosen for.
    """

    def replacement(x: jax.Array, w: jax.Array, node: Node, conv: Convolution) -> Any:
        if not needs(conv):
            return Decline("that form does not fit this convolution")
        if images := _images_at_a_time(conv):
            return with_derivative_of(node, functools.partial(_in_parts, form, conv, images))(x, w)
        fast = functools.partial(form, conv)
        if copies and x.size != (most := expected(x.size)):
            # The size is a constant by the time that XLA compiles, so only one branch remains.
            fast = functools.partial(lax.cond, jnp.asarray(x.size) <= most, fast, node)
        return fast(x, w) if quick_derivative(conv) else with_derivative_of(node, fast)(x, w)

    return replacement


def _shifts(layout: str) -> Callable[..., Any]:
    def form(conv: Convolution, x: jax.Array, w: jax.Array) -> jax.Array:
        return (forms.shifted if _is_short(conv) else forms.by_blocks)(conv, x, w, layout)

    return _form(form, quick_derivative=lambda c: _is_short(c) and c.i == 1 and c.o <= 2)


def _is_short(conv: Convolution) -> bool:
    return conv.i * taps(conv.window) <= MOST_TERMS


def _lanes(conv: Convolution) -> str:
    """The layout that fills the vector lanes with the fewest transposes."""
    if conv.layouts[2].endswith("go") and conv.g * conv.o > 2:
        return "groups_last" if conv.o == 1 else "channels_last"
    return "space_last"


_SHIFTS = {name: _shifts(layout) for name, layout in LAYOUTS.items()}


@_rule(_SHIFTS)
def depthwise_conv(conv: Convolution) -> Choice:
    """A depthwise convolution or a stencil -> a sum of shifted slices times their weights."""
    return _lanes(conv)


@_rule(_SHIFTS)
def narrow_conv(sized: Convolution) -> Choice:
    """A convolution with few channels to a group -> a sum of shifted slices times their weights."""
    if places(sized.window) < 64:
        return Decline("the image is too small to gain")
    # Elements that lie far apart are loaded one at a time.
    scattered = _lanes(sized) == "space_last" and sized.window[-1].stride > 2
    return FAST_ENOUGH if scattered else _lanes(sized)


@_rule({"product": _form(forms.patches, quick_derivative=lambda conv: True)})
def pointwise_conv(conv: Convolution) -> Choice:
    """A 1x1 convolution -> a matrix product."""
    channels_last = conv.layouts[0].endswith("i") or places(conv.window) == 1
    return "product" if channels_last else Decline("its channels are not the last axis")


@_rule(
    {
        "product_first": _form(
            forms.product_first, needs=lambda c: taps(c.window) <= MOST_TERMS, copies=True
        ),
        "shifts": _SHIFTS["channels_last"],
    }
)
def grouped_conv(sized: Convolution) -> Choice:
    """A convolution in groups -> a product per group with all taps, then shifted sums."""
    dense = not sized.has_holes and all(slide.stride == 1 for slide in sized.window)
    products = (
        sized.n * sized.g * sized.o * taps(sized.window) * math.prod(s.padded for s in sized.window)
    )
    if dense and sized.i <= 32 and taps(sized.window) <= 9 and products <= MOST_COPIED // 2:
        return "product_first"
    return "shifts" if _is_short(sized) and sized.o <= 8 else FAST_ENOUGH


def _strips(conv: Convolution) -> int:
    """Into how many equal strips to cut each image, for rows of a few hundred pixels."""
    down, across = conv.window
    counts = [count for count in range(1, 9) if down.steps % count == 0]
    return next((count for count in counts if count * conv.n * across.steps >= 384), counts[-1])


def _can_interleave(conv: Convolution) -> bool:
    flat = conv.g == 1 and len(conv.window) == 2
    return flat and conv.window[1].stride == 1 and not conv.has_holes


def _can_stack_planes(conv: Convolution) -> bool:
    cropped = any(min(slide.low, slide.high) < 0 for slide in conv.window)
    return len(conv.window) == 3 and not (conv.has_holes and (conv.g > 1 or cropped))


@_rule(
    {
        "patches": _form(
            forms.patches,
            needs=lambda c: c.g == 1 and taps(c.window) <= MOST_TERMS,
            quick_derivative=lambda conv: True,
            copies=True,
        ),
        "long_rows": _form(
            lambda conv, x, w: forms.long_rows(conv, x, w, _strips(conv)), needs=_can_interleave
        ),
        "planes": _form(forms.by_planes, needs=_can_stack_planes, copies=True),
    }
)
def dense_conv(sized: Convolution) -> Choice:
    """A convolution with many channels -> one of a shape that XLA's kernel handles better: a
    product for a tiny image, longer rows for a narrow one, two dimensions for three."""
    pixels, width = sized.n * places(sized.window), sized.window[-1].steps
    if _can_stack_planes(sized):
        copied = pixels * sized.g * sized.i * sized.window[0].size
        return "planes" if copied <= MOST_COPIED else TOO_LARGE
    if sized.g > 1 or len(sized.window) != 2 or sized.i < 32:
        return FAST_ENOUGH
    few_pixels = 64 if compat.XLA_RUNS_SHORT_ROWS_SERIALLY else 256
    if pixels <= few_pixels and sized.o >= 256 and taps(sized.window) <= 9:
        return "patches"
    if _can_interleave(sized) and pixels * sized.i * sized.o >= 1 << 21:
        serial = compat.XLA_RUNS_SHORT_ROWS_SERIALLY and 16 < sized.o <= 64 and width < 384
        if (serial and _strips(sized) * sized.n >= 4) or (width <= 4 and sized.n >= 8):
            return "long_rows" if pixels * max(sized.i, sized.o) <= MOST_COPIED else TOO_LARGE
    return FAST_ENOUGH


def _can_swap_roles(conv: Convolution) -> bool:
    return not conv.has_holes or all(s.stride == s.dilation == 1 for s in conv.window)


def _blocks(conv: Convolution, x: jax.Array, w: jax.Array) -> jax.Array:
    return forms.by_blocks(conv, x, w, LAYOUTS["groups_last" if conv.o == 1 else "channels_last"])


@_rule(
    {
        "blocks": _form(_blocks, needs=lambda conv: not conv.has_holes),
        "products": _form(forms.by_places, needs=_can_swap_roles),
        "long_rows": _form(functools.partial(forms.long_rows, strips=1), needs=_can_interleave),
    }
)
def kernel_gradient(conv: Convolution) -> Choice:
    """The gradient of a convolution's kernel -> a matrix product per tap, a convolution with
    longer rows, or for small groups a loop of shifted multiply-adds."""
    count = places(conv.window)
    if conv.has_holes or (conv.g == 1 and count == 1):
        return "products"
    if conv.g > 1 or len(conv.window) == 3:
        return "blocks" if conv.n * conv.o <= 64 else "products"
    if (
        compat.XLA_RUNS_SHORT_ROWS_SERIALLY
        and _can_interleave(conv)
        and conv.n > 1
        and 16 < conv.o <= 128
    ):
        return "long_rows"
    return FAST_ENOUGH


RULES = (
    depthwise_conv,
    narrow_conv,
    pointwise_conv,
    grouped_conv,
    dense_conv,
    kernel_gradient,
)

"""One description of any `conv_general_dilated`, so that each form is written for all layouts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jax import lax

from graphlab.analysis.arrays import accumulator
from graphlab.analysis.windows import Slide, places, taps
from graphlab.graph import Node

SPATIAL = "xyz"


@dataclass(frozen=True)
class Convolution:
    """A convolution whose axes have names.

    `n` is the batch, `g` the group, `i` and `o` a group's input and output channels, and `*` all
    spatial axes. A layout such as `"n * gi"` has a word per axis. Letters in one word are merged,
    and a letter that the array lacks has size one. Feature groups and batch groups differ only in
    which axis of the image holds `g`.
    """

    n: int
    g: int
    i: int
    o: int
    window: tuple[Slide, ...]
    layouts: tuple[str, str, str]
    precision: Any
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, node: Node) -> Self:
        """Describe a `conv_general_dilated` node of one to three spatial dimensions."""
        (x, w), params = node.inputs, node.params
        lhs, rhs, out = params["dimension_numbers"]
        by_batch = params["batch_group_count"] > 1
        g = params["batch_group_count"] * params["feature_group_count"]
        window = tuple(
            Slide(x.shape[a], w.shape[b], stride, low, high, holes, dilation)
            for a, b, stride, (low, high), holes, dilation in zip(
                lhs[2:], rhs[2:], params["window_strides"], params["padding"],
                params["lhs_dilation"], params["rhs_dilation"], strict=True,
            )
        )  # fmt: skip

        def layout(spec: Sequence[int], *words: str) -> str:
            return " ".join(word for _, word in sorted(zip(spec, (*words, *SPATIAL), strict=False)))

        image = layout(lhs, "gn", "i") if by_batch else layout(lhs, "n", "gi")
        return cls(
            n=x.shape[lhs[0]] // params["batch_group_count"],
            g=g,
            i=w.shape[rhs[1]],
            o=w.shape[rhs[0]] // g,
            window=window,
            layouts=(image, layout(rhs, "go", "i"), layout(out, "n", "go")),
            precision=params["precision"],
            dtype=np.dtype(params["preferred_element_type"] or x.dtype),
        )

    @property
    def has_holes(self) -> bool:
        """Whether the image is dilated, as in a transposed convolution."""
        return any(slide.input_dilation > 1 for slide in self.window)

    @property
    def is_kernel_gradient(self) -> bool:
        """Whether this sums over a leading axis into few places, as a kernel's gradient does."""
        image = self.layouts[0]
        few = places(self.window) <= max(taps(self.window), 49)
        return few and image.index("i") < image.index("n")

    def image(self, x: jax.Array, layout: str) -> jax.Array:
        """The left operand in `layout`, in the accumulator's type."""
        sizes = self._sizes([slide.length for slide in self.window], "ngi")
        return self._rearrange(x.astype(accumulator(self.dtype)), self.layouts[0], layout, sizes)

    def kernel(self, w: jax.Array, layout: str) -> jax.Array:
        """The right operand in `layout`, in the accumulator's type."""
        sizes = self._sizes([slide.size for slide in self.window], "gio")
        return self._rearrange(w.astype(accumulator(self.dtype)), self.layouts[1], layout, sizes)

    def result(self, y: jax.Array, layout: str) -> jax.Array:
        """`y`, which is in `layout`, as the convolution returns it."""
        sizes = self._sizes([slide.steps for slide in self.window], "ngo")
        return self._rearrange(y, layout, self.layouts[2], sizes).astype(self.dtype)

    def window_over(self, image: jax.Array, first: int) -> list[Slide]:
        """The window over every axis of `image`, whose spatial axes start at `first`."""
        window = [Slide(length) for length in image.shape]
        window[first : first + len(self.window)] = self.window
        return window

    def _sizes(self, spatial: Sequence[int], letters: str) -> dict[str, int]:
        return dict(zip(SPATIAL, spatial, strict=False)) | {c: getattr(self, c) for c in letters}

    def _rearrange(
        self, x: jax.Array, source: str, target: str, sizes: Mapping[str, int]
    ) -> jax.Array:
        spatial = SPATIAL[: len(self.window)]

        def words(layout: str) -> list[str]:
            apart = (spatial if word == "*" else [word] for word in layout.split())
            return [word.replace("*", spatial) for part in apart for word in part]

        before, after = (
            [c for c in "".join(words(layout)) if sizes.get(c, 1) != 1]
            for layout in (source, target)
        )
        if before != after:
            x = x.reshape([sizes[c] for c in before])
            x = lax.transpose(x, [before.index(c) for c in after])
        return x.reshape([math.prod(sizes.get(c, 1) for c in word) for word in words(target)])

"""A sliding window, as convolutions and pooling share it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis of `length` elements. The default stays in place."""

    length: int
    size: int = 1
    stride: int = 1
    low: int = 0
    high: int = 0
    input_dilation: int = 1
    dilation: int = 1

    @property
    def padded(self) -> int:
        """The length of the axis with its padding and holes."""
        return self.low + (self.length - 1) * self.input_dilation + 1 + self.high

    @property
    def reach(self) -> int:
        """The distance from the window's first tap to just past its last."""
        return (self.size - 1) * self.dilation + 1

    @property
    def steps(self) -> int:
        """The number of places the window visits: the length of the result."""
        return max(0, (self.padded - self.reach) // self.stride + 1)

    @property
    def span(self) -> int:
        """The distance from the window's first place to just past its last."""
        return (self.steps - 1) * self.stride + 1


Window = Sequence[Slide]


def taps(window: Window) -> int:
    """The number of elements under the window."""
    return math.prod(slide.size for slide in window)


def places(window: Window) -> int:
    """The number of places the window visits."""
    return math.prod(slide.steps for slide in window)

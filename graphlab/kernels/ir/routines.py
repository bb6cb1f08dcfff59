"""Calls from a kernel to LAPACK, for the rare matrices on which only its own answer will do.

A call is a nest whose stores have one mask. Wherever that holds, the routine gets whole arrays,
whose axes are not among the nest's own. The scheduler therefore never cuts or vectorises them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import DType, Expr
from graphlab.kernels.ir.program import Index


class Array(NamedTuple):
    """An argument with an element at each point `at`."""

    at: Index
    dtype: DType


class Routine(NamedTuple):
    """One of XLA's LAPACK calls, whose attributes are `letters`.

    The first of the `arrays` are its inputs, of which it overwrites the last. That one and those
    after it are its results.
    """

    name: str
    arrays: tuple[Array, ...]
    letters: tuple[tuple[str, str], ...] = ()

    def __call__(self, *inputs: Expr) -> Sequence[Expr]:
        """An element of each array after the call, given one of each input before it."""
        axes = ex.axes_of(inputs)
        return [
            ex.make("routine", dtype, inputs, (self, number), axes=axes | ex.axes_of(at))
            for number, (at, dtype) in enumerate(self.arrays)
        ]

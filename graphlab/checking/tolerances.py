"""Which elements of a result are wrong, and which have only moved by rounding."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from graphlab.analysis.arrays import is_float
from graphlab.checking import samples
from graphlab.checking.differences import Array, default_rtol, gaps, is_inexact, largest, widened
from graphlab.checking.observing import Observed, has_op
from graphlab.checking.rounding import SUMS, with_errors
from graphlab.checking.samples import Trial
from graphlab.graph import compat

Rerun = Callable[..., Sequence[Array] | None]
"""The values of `(program, args, settings)`, if they correspond to the expected ones."""

_SPREAD_FACTOR = 3
_NUDGES, _PERTURBED_RUNS = 8, 24
_NOISE_FACTOR = 8
_STEPS_IN_A_TERM = 4
_LARGER_NUDGES = (4, 16, 64)
_LARGEST_JUMP = 1e-2
_JUMPS = frozenset({"select_and_scatter_add", "gt", "ge", "lt", "le", "eq", "argmax", "argmin"})
_MAXIMA = ("max", "min", "clamp", "reduce_max", "reduce_min", "cummax", "cummin")
_POOLS = ("reduce_window_max", "reduce_window_min", "scatter-max", "scatter-min")


@dataclasses.dataclass(frozen=True)
class Suspects:
    """The elements of one value that nothing has excused yet, and by how much they are off."""

    places: Array
    excess: Array

    def where(self, kept: Any) -> "Suspects":
        return Suspects(self.places[kept], self.excess[kept])


class Tolerance:
    """Holds results to those of `original`. `rtol` and `atol` are `verify`'s."""

    def __init__(
        self, original: Observed, rerun: Rerun, rtol: float | None, atol: float | None, seed: int
    ) -> None:
        for name, value in (("rtol", rtol), ("atol", atol)):
            if value is not None and not value >= 0:
                raise ValueError(f"{name} is a number from 0, not {value!r}.")
        self.original, self.rerun = original, rerun
        self.rtol, self.atol, self.seed = rtol, atol, seed

    def wrong(
        self, trial: Trial, expected: Sequence[Array], apart: Sequence[Array]
    ) -> dict[int, Suspects]:
        """For each value that is too far `apart` from the expected one, the elements at fault."""
        found = _left({i: self._suspects(trial, y, apart[i]) for i, y in enumerate(expected)})
        if found and not samples.are_finite(trial.args):
            found = self._unless_dropped(trial, expected, found)
        if not found or (trial.typical and self.atol is not None):
            return found
        floors = {i: self._floor(expected[i]) for i in found}
        if trial.typical:
            if _beyond(found, floors) and self.rtol is None:
                noise = self._noise(trial.args, expected)
                floors = {i: floor + noise[i] for i, floor in floors.items()}
            if beyond := self._unless_cancelled(trial, expected, _beyond(found, floors)):
                return beyond
            found = _left({i: each.where(each.excess <= floors[i]) for i, each in found.items()})
        # Errors in the inputs explain most, and need nothing compiled.
        found = _unexplained(found, expected, self._nudged_runs(trial.args), floors)
        if found and not trial.typical:
            found = self._unless_dropped(trial, expected, found)
        limits = dict.fromkeys(found, math.inf)
        return _unexplained(found, expected, self._runs(self._perturbed, trial.args), limits)

    def is_erratic(self, trial: Trial, want: Array, index: int, wrong: Suspects) -> bool:
        """Whether the original's own runs stray from each other as often and as far as `wrong`.

        In a chaotic recurrence, any run has elements that are unlike those of all the other runs.
        """
        largest_move, second = np.zeros(want.shape), np.zeros(want.shape)
        for values in filter(None, self._runs(self._perturbed, trial.args)):
            moved = np.nan_to_num(gaps(want, values[index]), posinf=0.0)
            second = np.maximum(second, np.minimum(largest_move, moved))
            largest_move = np.maximum(largest_move, moved)
        lone = np.where(largest_move > _SPREAD_FACTOR * second, largest_move, 0.0)
        strays = self._suspects(trial, want, lone).excess
        far_enough = wrong.excess.max() <= _SPREAD_FACTOR * strays.max(initial=0)
        return bool(wrong.places.size <= strays.size and far_enough)

    def _rtol(self, dtype: Any) -> float:
        return default_rtol(dtype) if self.rtol is None else self.rtol

    def _error_size(self, dtype: Any) -> float:
        """A tenth of the tolerance, though at least one rounding step."""
        rtol = self._rtol(dtype)
        return rtol and max(min(rtol / 10, 0.1), float(jnp.finfo(dtype).eps))

    def _floor(self, want: Array) -> float:
        return self._rtol(want.dtype) / 10 * largest(want) if is_inexact(want) else 0.0

    def _suspects(self, trial: Trial, want: Array, apart: Array) -> Suspects:
        places = np.flatnonzero(apart)
        excess = apart.ravel()[places]
        if is_inexact(want):
            sizes = np.nan_to_num(np.abs(widened(want.ravel()[places])), posinf=0.0)
            excess = excess - self._rtol(want.dtype) * sizes - (self.atol or 0.0)
            if not trial.typical:  # Terms this small lose digits, or are flushed to zero.
                limits = jnp.finfo(want.dtype)
                excess -= float(limits.tiny) / (float(limits.eps) if limits.maxexp > 16 else 1)
        return Suspects(places, excess).where(excess > 0)

    @functools.cached_property
    def _keeping_nans(self) -> Observed:
        return Observed(self.original.graph, compat.KEEPING_NANS)

    def _unless_dropped(
        self, trial: Trial, expected: Sequence[Array], found: dict[int, Suspects]
    ) -> dict[int, Suspects]:
        """Where XLA has lost a NaN of the original in a maximum, any number is as good."""
        if not has_op(self.original.graph, *_MAXIMA, *_POOLS):
            return found
        strict = self.rerun(self._keeping_nans, trial.args) or expected
        lost = {i: np.isnan(strict[i]) & ~np.isnan(expected[i]) for i in found}
        return _left({i: each.where(~lost[i].ravel()[each.places]) for i, each in found.items()})

    def _nudged_runs(self, args: Sequence[Any]) -> Iterator[Sequence[Array] | None]:
        rng = np.random.default_rng(self.seed)
        for _ in range(_NUDGES if any(map(is_inexact, args)) else 0):
            yield self.rerun(self.original, samples.nudged(args, self._error_size, rng))

    @functools.cached_property
    def _perturbed(self) -> Observed:
        return Observed(self.original.graph, edit=functools.partial(with_errors, self._error_size))

    def _runs(self, perturbed: Observed, args: Sequence[Any]) -> Iterator[Sequence[Array] | None]:
        rng = np.random.default_rng(self.seed)
        for seed in rng.integers(2**32, size=_PERTURBED_RUNS, dtype=np.uint32):
            yield self.rerun(perturbed, args, [seed])

    @functools.cached_property
    def _reordered(self) -> Observed:
        def size(dtype: Any) -> float:  # A sum of narrower floats is taken in float32.
            return _STEPS_IN_A_TERM * min(float(jnp.finfo(dtype).eps), float(np.finfo("f").eps))

        edit = functools.partial(with_errors, size, only_terms=True)
        return Observed(self.original.graph, edit=edit)

    def _unless_cancelled(
        self, trial: Trial, expected: Sequence[Array], found: dict[int, Suspects]
    ) -> dict[int, Suspects]:
        """A sum that is zero on paper is all rounding, which a program may magnify, as Adam does.

        Only the elements that such a sum reaches are excused, each by as much as it moves.
        """
        if self.rtol is not None or not all(is_inexact(expected[i]) for i in found):
            return found
        if not found or not has_op(self.original.graph, *SUMS):
            return found
        runs = self._runs(self._reordered, trial.args)
        return _unexplained(found, expected, runs, dict.fromkeys(found, math.inf))

    def _noise(self, args: Sequence[Any], expected: Sequence[Array]) -> list[float]:
        """How far each value as a whole moves when the inputs move by a rounding step."""
        rng = np.random.default_rng(self.seed)

        def moved(steps: int) -> list[float]:
            nudged = samples.nudged(args, lambda dtype: steps * float(jnp.finfo(dtype).eps), rng)
            pairs = zip(expected, self.rerun(self.original, nudged) or expected, strict=True)
            return [largest(gaps(*pair)) for pair in pairs]

        # An output that is zero on paper is all noise, at the scale of the largest number around.
        sizes = [largest(y) if is_inexact(y) else 0.0 for y in expected]
        noise = [
            min(_NOISE_FACTOR * move, default_rtol(y.dtype) * max(sizes)) if size else 0.0
            for move, y, size in zip(moved(1), expected, sizes, strict=True)
        ]
        # Rounding can tip a comparison, such as which element of a pool gets the gradient. Only a
        # move far beyond the nudge itself is such a jump.
        nodes = self.original.graph.walk()
        jumps = any(node.op in _JUMPS and is_float(node.inputs[0].dtype) for node in nodes)
        for steps in _LARGER_NUDGES if jumps else ():
            for i, (move, y) in enumerate(zip(moved(steps), expected, strict=True)):
                if sizes[i] and move / sizes[i] > _NOISE_FACTOR * steps * jnp.finfo(y.dtype).eps:
                    noise[i] = max(noise[i], min(2 * move, _LARGEST_JUMP * sizes[i]))
        return noise


def _left(found: dict[int, Suspects]) -> dict[int, Suspects]:
    return {index: each for index, each in found.items() if each.places.size}


def _beyond(found: dict[int, Suspects], limits: dict[int, float]) -> dict[int, Suspects]:
    return _left({i: each.where(each.excess > limits[i]) for i, each in found.items()})


def _unexplained(
    found: dict[int, Suspects],
    expected: Sequence[Array],
    runs: Iterator[Sequence[Array] | None],
    limits: dict[int, float],
) -> dict[int, Suspects]:
    """The suspects that are off by more than their limit, or than any of the runs moves them."""
    for values in filter(None, runs if found else ()):
        for i, each in found.items():
            moved = gaps(expected[i].ravel()[each.places], values[i].ravel()[each.places])
            # A run that made a NaN says nothing about how far a finite result may move.
            moved = np.where(np.isinf(moved) & np.isfinite(each.excess), 0.0, moved)
            found[i] = each.where(each.excess > np.minimum(_SPREAD_FACTOR * moved, limits[i]))
        if not (found := _left(found)):
            break
    return found

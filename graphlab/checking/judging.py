"""Holding one program to another, trial by trial."""

import collections
import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from graphlab.checking import samples
from graphlab.checking.differences import Array, Difference, difference, gaps
from graphlab.checking.effects import changed_calls, lost_effect, operand_names, unrecorded_effects
from graphlab.checking.observing import (
    NO_LIMIT,
    Observed,
    Outcome,
    captured_refs,
    has_hidden_loop,
    is_ref,
)
from graphlab.checking.samples import Trial
from graphlab.checking.tolerances import Tolerance
from graphlab.graph import Graph, compat, flops
from graphlab.run import Step

_FEWEST_SINGLED = 6
_SPARE_TRIPS = 1000
_NOT_FINITE = (np.nan, np.inf, -np.inf)


class VerificationError(AssertionError):
    """Two programs differ. `inputs` show it; `step` is the first pass at fault, if one is known."""

    def __init__(self, message: str, inputs: Sequence[Any] = (), step: Step | None = None) -> None:
        super().__init__(message)
        self.inputs, self.step = tuple(inputs), step


@dataclasses.dataclass(frozen=True, repr=False)
class Verification:
    """Each output's error on the given arguments, the inputs tried, and what was not checked."""

    errors: tuple[Difference, ...]
    trials: tuple[str, ...]
    unchecked: tuple[str, ...] = ()

    @property
    def max_error(self) -> float:
        """The largest difference, relative to its output's largest magnitude."""
        return max((error.relative for error in self.errors), default=0.0)

    def __repr__(self) -> str:
        worst = sorted(self.errors, key=lambda error: -error.relative)[:10]
        lines = [f"Verified on {len(self.trials)} sets of inputs. Largest errors:"]
        lines += [
            f"  {e.output}: {e.absolute:.1e} absolute, {e.relative:.1e} relative" for e in worst
        ]
        return "\n".join([*lines, *not_checked(self.unchecked)])


def not_checked(omissions: Sequence[str]) -> list[str]:
    """The closing lines of a report."""
    return ["Not checked:", *(f"  {line}" for line in omissions)] if omissions else []


@dataclasses.dataclass(frozen=True)
class Coverage:
    """Which inputs to try beside the given ones. `fresh` and `special` are `verify`'s options.

    `nonfinite` counts NaN and infinities among the special values. Without `typical`, even the
    given arguments may be ill-conditioned.
    """

    fresh: bool = True
    special: bool = True
    nonfinite: bool = True
    typical: bool = True


class Skipped(Exception):
    """A trial can show nothing, for the reason given."""


@contextlib.contextmanager
def _own_settings() -> Iterator[None]:
    """`debug_nans` must not refuse the special values, nor `enable` optimise the original."""
    with compat.neutral_settings(), compat.plain_jit():
        yield


class Judge:
    """Compares candidates with `original`, whose results are called `names`."""

    def __init__(
        self,
        original: Observed,
        names: Sequence[str] | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        seed: int = 0,
    ) -> None:
        self.original, self.seed = original, seed
        self.names = names or [f"output {i}" for i in range(len(original.graph.outputs))]
        self.tolerance = Tolerance(original, self._rerun, rtol, atol, seed)
        self.latest: Trial | None = None
        self._most_trips = _SPARE_TRIPS
        self._passed_over: list[str] = []
        self._refs: list[Any] = []
        self._expected = Outcome()

    @_own_settings()
    def hold(
        self, candidate: Observed, args: Sequence[Any] | None, coverage: Coverage
    ) -> Verification:
        """Raise `VerificationError` unless all trials agree. Without `args`, they are made up."""
        rng, graph = np.random.default_rng(self.seed), self.original.graph
        first = [samples.generate(value, rng) for value in graph.inputs] if args is None else args
        given = list(samples.given([*map(_contents, first)], made_up=args is None and bool(first)))
        unchecked = unrecorded_effects(graph)
        others = self._other_trials(candidate, given[0].args, coverage, rng, unchecked)
        errors: dict[str, Difference] = {}
        tried: list[str] = []
        skipped: collections.Counter[str] = collections.Counter()
        seen_finite: set[str] = set()
        for index, trial in enumerate(itertools.chain(given, others)):
            # Where rounding can decide when a loop ends, only the caller's data is known as tame.
            typical = trial.typical and coverage.typical and (trial.own or not self.original.loops)
            try:
                found = self.compare(candidate, dataclasses.replace(trial, typical=typical))
            except Skipped as reason:
                skipped[str(reason)] += 1
                continue
            tried.append(trial.label)
            seen_finite.update(each.output for each in found if each.compared)
            for each in found if index < len(given) or not errors else ():
                worse = [errors.get(each.output, each), each]
                errors[each.output] = max(worse, key=lambda error: error.relative)
        if not tried:
            raise ValueError(f"Nothing was checked: on random inputs, {next(iter(skipped))}.")
        unchecked += [f"{count} sets of inputs on which {why}" for why, count in skipped.items()]
        unchecked += [
            f"{name}, which is never finite"
            for name, value in zip(self.names, graph.outputs, strict=True)
            if value.size and name not in seen_finite
        ]
        return Verification(tuple(errors.values()), tuple(tried), (*unchecked, *self._passed_over))

    @_own_settings()
    def compare(self, candidate: Observed, trial: Trial) -> list[Difference]:
        """The difference in each result and Ref on one trial."""
        self.latest = trial
        if lost := lost_effect(self.original.graph, candidate.graph):
            raise VerificationError(f"The effect of {lost} is lost.", trial.args)
        expected, actual = self._outcomes(candidate, trial)
        if change := changed_calls(expected, actual, self.original.graph, candidate.graph):
            raise VerificationError(f"The effects differ on {trial.label}: {change}.", trial.args)
        kept = [*self.names, *self._ref_names()]
        names = [*kept, *operand_names(expected)]
        apart = [gaps(*pair) for pair in zip(expected.values, actual.values, strict=True)]
        for want, gap in zip(expected.values, apart, strict=True) if trial.wraps else ():
            if np.isinf(gap[open_ := ~np.isfinite(want)]).any():
                gap[open_] = 0.0
                self._passed_over = ["results that are not finite after an integer wraps around"]
        faults = self.tolerance.wrong(trial, expected.values, apart)
        for i, wrong in faults.items():
            want, got = expected.values[i], actual.values[i]
            if not trial.typical and self.tolerance.is_erratic(trial, want, i, wrong):
                continue
            at = np.unravel_index(wrong.places[0], want.shape)
            where = f" at {list(map(int, at))}" if at else ""
            raise VerificationError(
                f"{names[i]} differs on {trial.label}: {got[at]!s}{where} where {want[at]!s} was "
                f"expected ({wrong.places.size} of {want.size} elements differ).",
                trial.args,
            )
        if faults:
            raise Skipped("rounding alone makes the original erratic")
        return list(map(difference, kept, expected.values, apart))

    def _outcomes(self, candidate: Observed, trial: Trial) -> tuple[Outcome, Outcome]:
        """Both runs. Inputs that the caller did not choose may be refused, or keep a loop going."""
        self._refs = captured_refs(self.original.graph, candidate.graph)
        limit = NO_LIMIT if trial.own else self._most_trips
        self._expected = expected = self.original(trial.args, self._refs, limit)
        if expected.error and trial.own:
            raise expected.error
        actual = candidate(trial.args, self._refs, limit) if expected.trips < limit else expected
        if actual.trips >= limit:
            raise Skipped(f"a `while` loop goes round more than {limit} times")
        if trial.own:
            self._most_trips = min(_SPARE_TRIPS + 10 * max(expected.trips, actual.trips), NO_LIMIT)
        if expected.error and actual.error:
            raise Skipped("both programs raise an error")
        if error := expected.error or actual.error:
            side = "original" if expected.error else "new program"
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            message = f"Only the {side} raises an error on {trial.label} ({cause})."
            raise VerificationError(message, trial.args) from error
        return expected, actual

    def _rerun(
        self, program: Observed, args: Sequence[Any], settings: Sequence[Any] = ()
    ) -> Sequence[Array] | None:
        outcome, graph = program(args, self._refs, self._most_trips, settings), self.original.graph
        ended = not outcome.error and outcome.trips < self._most_trips
        same_path = ended and not changed_calls(self._expected, outcome, graph, graph)
        return outcome.values if same_path else None

    def _ref_names(self) -> list[str]:
        inputs = enumerate(self.original.graph.inputs)
        return [
            *(f"the Ref in argument {i}" for i, value in inputs if is_ref(value)),
            *(f"closed-over Ref {i}" for i in range(len(self._refs))),
        ]

    def _other_trials(
        self,
        candidate: Observed,
        args: Sequence[Any],
        coverage: Coverage,
        rng: np.random.Generator,
        unchecked: list[str],
    ) -> Iterator[Trial]:
        """The trials beyond the given arguments. Those that are left out go into `unchecked`."""
        graph = self.original.graph
        if has_hidden_loop(graph) or has_hidden_loop(candidate.graph):
            unchecked.append("other inputs, which could keep a hidden `while` loop running")
            return
        places = list(range(len(args)))
        if _promises_about_indices(graph) and any(map(samples.is_integer, args)):
            places = [i for i in places if not samples.is_integer(args[i])]
            unchecked.append("other integers, since a scatter needs sorted or unique indices")
        work = sum(map(flops, graph.nodes))
        affordable = 10**8 // (work + 10**6)  # A cheap program gets more trials.
        singled = samples.single_out(args, max(_FEWEST_SINGLED, affordable))
        rounds = 1 + min(affordable, 7)
        if not coverage.fresh:
            unchecked.append("other values than the given ones (fresh=False)")
        else:
            yield from samples.fresh(args, places, rounds, rng)
        if not coverage.special:
            unchecked.append("ties, extreme numbers, zeros, NaN and infinities (special=False)")
            return
        if (numeric := len(samples.single_out(args, len(args)))) > len(singled):
            unchecked.append(f"special values in {numeric - len(singled)} of {numeric} arguments")
        yield from samples.spoiled(args, singled, (0.0, *_NOT_FINITE * coverage.nonfinite), rng)
        if coverage.fresh:
            yield from samples.extreme(args, places, singled, rounds, rng)


def _contents(arg: Any) -> Any:
    """An array for any argument."""
    if isinstance(arg, jax.Ref):
        return jnp.copy(arg[...])
    return (
        arg
        if isinstance(arg, jax.Array)
        else np.asarray(arg).astype(jax.typeof(arg).dtype, copy=False)
    )


def _promises_about_indices(graph: Graph) -> bool:
    """Whether a scatter's result is undefined unless several indices are sorted or unique."""
    return any(
        any(map(_promises_about_indices, node.bodies))
        or (
            node.op.startswith("scatter")
            and (node.params["unique_indices"] or node.params["indices_are_sorted"])
            and math.prod(node.inputs[1].shape[:-1]) > 1
            and not graph.is_constant(node.inputs[1])
        )
        for node in graph.nodes
    )

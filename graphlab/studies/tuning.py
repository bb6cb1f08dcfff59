"""Choosing among a pipeline's alternatives by measuring them, end to end."""

import logging
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from tqdm.auto import tqdm

from graphlab.checking.calls import Staged
from graphlab.checking.judging import VerificationError, not_checked
from graphlab.graph import Pass
from graphlab.graph.display import Displayed
from graphlab.levels import O0, O3
from graphlab.measure.executable import PLAIN, Executable, Subject
from graphlab.measure.fingerprints import fingerprint
from graphlab.measure.tables import Table
from graphlab.measure.timing import Estimate, Progress, interleave, ratio
from graphlab.pipeline import Pipeline, as_pipeline
from graphlab.studies.moves import CPU_OPTIONS, Move, moves, option_moves

log = logging.getLogger("graphlab")

Outcome = Literal["faster", "no gain", "slower", "same program", "too much memory", "failed"]

_MARGIN = 1.02  # Two compilations of one program can differ by about this much.
_HOPELESS = 1.3
_TURN_SECONDS = 0.02


@dataclass(frozen=True)
class Trial:
    """One change that was tried. `speedup` is over the best version before it."""

    change: str
    outcome: Outcome
    speedup: Estimate | None = None
    reason: str = ""


@dataclass(frozen=True, repr=False)
class Tuning(Displayed):
    """A search's winner, its speed-up over `jax.jit` in a fresh measurement, and every trial.

    `untried` counts the changes for which the budget did not last. `unchecked` is what the
    winner's verification left out.
    """

    pipeline: Pipeline
    speedup: Estimate
    trials: tuple[Trial, ...]
    untried: int
    seconds: float
    unchecked: tuple[str, ...] = ()

    @property
    def winner(self) -> str:
        """What won, in words."""
        won = self.pipeline
        if won is O0:
            return "the plain program"
        edits = [f"without {name}" for name in won.dropped]
        edits += [f"{site}: {form}" for site, form in won.choices.items()]
        edits += [f"{name}={value!r}" for name, value in won.compiler_options.items()]
        return f"{won.name}, {'; '.join(edits) or 'unchanged'}"

    def table(self) -> Table:
        """One row a trial, and one for the winner."""
        rows = [
            [t.change, f"{t.outcome} {t.reason}".strip(), f"{t.speedup:.2f}" if t.speedup else ""]
            for t in self.trials
        ]
        rows.append([f"winner, over {PLAIN}", self.winner, f"{self.speedup:.2f}"])
        return Table(["change", "outcome", "speed-up"], rows, labels=2)

    def __repr__(self) -> str:
        effort = f"{self.seconds:.0f} s; {self.untried} changes left untried"
        return "\n".join([repr(self.table()), effort, *not_checked(self.unchecked)])


def tune(fn: Callable[..., Any], *args: Any, **options: Any) -> Pipeline:
    """The fastest verified pipeline that `search` finds for this call, on this device.

    It is `O0` if nothing beats `jax.jit` by more than the noise. `graphlab.save` writes it, and
    `graphlab.load` replays it without measuring.

    >>> graphlab.tune(jnp.sin, jnp.ones(3), progress=False)
    <O0: no passes>
    """
    return search(fn, *args, **options).pipeline


def search(
    fn: Callable[..., Any],
    *args: Any,
    pipeline: Pass = O3,
    budget: float = 30.0,
    xla_options: bool | Sequence[Mapping[str, Any]] = False,
    rtol: float | None = None,
    atol: float | None = None,
    progress: bool | Progress = True,
    **options: Any,
) -> Tuning:
    """Change `pipeline` one step at a time, and keep each step that wins by more than the noise.

    A step is another form for a rule or for one op, or a rule switched off; the dearest ops come
    first. `budget` is in seconds, though `jax.jit` and `pipeline` itself are always measured.
    `xla_options` also tries XLA's compile options: True for a few that suit a CPU, or a list of
    dicts. They work only on an outermost `jit`. `rtol` and `atol` are `verify`'s, and `options`
    are `optimize`'s.

    >>> search(jnp.sin, jnp.ones(3), progress=False).trials
    (Trial(change='O3', outcome='same program', speedup=None, reason=''),)
    """
    if not budget >= 0:
        raise ValueError(f"The budget is a number of seconds from 0, not {budget!r}.")
    start = time.perf_counter()
    with tqdm(
        total=100, desc="tuning", unit="%", leave=False, disable=progress is not True or None
    ) as bar:

        def report(label: str) -> None:
            percent = min(99, int(100 * (time.perf_counter() - start) / (budget or 1)))
            bar.set_postfix_str(label[:40], refresh=False)
            bar.update(percent - bar.n)
            if callable(progress):
                progress(percent, 100)

        report(PLAIN)
        state = _Search(Subject(fn, args, options), as_pipeline(pipeline), xla_options, report)
        untried = state.improve(start + budget)
        winner, speedup = state.settle(rtol, atol)
        bar.update(bar.total - bar.n)  # In a notebook, a bar that ends short turns red and stays.
    seconds = time.perf_counter() - start
    return Tuning(winner, speedup, tuple(state.trials), untried, seconds, state.unchecked)


class _Version(NamedTuple):
    staged: Staged
    executable: Executable

    @property
    def pipeline(self) -> Pipeline:
        return self.staged.pipeline


class _Search:
    def __init__(
        self,
        subject: Subject,
        pipeline: Pipeline,
        xla_options: bool | Sequence[Mapping[str, Any]],
        report: Callable[[str], None],
    ) -> None:
        if isinstance(xla_options, bool):
            xla_options = (
                CPU_OPTIONS if xla_options and subject.flat.target.platform == "cpu" else ()
            )
        self.option_moves = option_moves(
            [xla_options] if isinstance(xla_options, Mapping) else xla_options
        )
        self.subject, self.report = subject, report
        self.plain = subject.plain()
        report(pipeline.name)
        staged = subject.stage(pipeline)
        self.given = self.best = _Version(staged, subject.of_staged(pipeline.name, staged))
        self.trials: list[Trial] = []
        self.unchecked: tuple[str, ...] = ()
        self.seen: set[Hashable] = {self.identity(staged)}

    def improve(self, deadline: float) -> int:
        """Try moves while one more, and the closing measurement, fit. Returns how many are left."""
        first = self.given.executable
        first.seconds(), self.plain.seconds()
        turn = max(first.seconds(), _TURN_SECONDS)
        closing = 30 * (2 * turn + self.plain.seconds())
        cost = first.optimize_seconds + first.compile_seconds + 20 * turn
        pending = self.promising()
        while pending and time.perf_counter() + cost + closing < deadline:
            move = pending[0]
            self.report(move.label)
            try:
                self.trials.append(self.attempt(move))
            except Exception as error:
                log.warning("tune could not try %s: %s", move.label, error)
                self.trials.append(Trial(move.label, "failed", reason=str(error)))
            pending = self.promising()
        return len(pending)

    def promising(self) -> list[Move]:
        """The untried moves. The parts of a change that has been tried whole come last."""
        outcomes = {trial.change: trial.outcome for trial in self.trials}
        untried = [
            move
            for move in (*self.option_moves, *moves(self.best.pipeline, self.best.staged.run))
            if move.label not in outcomes
        ]
        return sorted(untried, key=lambda move: move.part_of in outcomes)

    def attempt(self, move: Move) -> Trial:
        staged = self.subject.stage(move(self.best.pipeline))
        if (identity := self.identity(staged)) in self.seen:
            return Trial(move.label, "same program")
        self.seen.add(identity)
        ours = self.subject.of_staged(move.label, staged)
        best = self.best.executable
        if ours.hlo.same_as(best.hlo) and not move.xla_options:
            return Trial(move.label, "same program")
        limit = max(1.5 * self.plain.peak_bytes, self.plain.peak_bytes + 2**26, best.peak_bytes)
        if ours.peak_bytes > limit:
            return Trial(move.label, "too much memory")
        glances = [(best.seconds(), ours.seconds()) for _ in range(3)]
        if all(new > _HOPELESS * old + 1e-3 for old, new in glances):
            return Trial(move.label, "slower")
        speedup = ratio(*interleave([best.seconds, ours.seconds], turn_seconds=_TURN_SECONDS))
        if _wins(speedup):
            self.best = _Version(staged, ours)
        return _judged(move.label, speedup)

    def settle(self, rtol: float | None, atol: float | None) -> tuple[Pipeline, Estimate]:
        """Measure afresh, since the best of many noisy trials owes some of its lead to luck."""
        self.report("confirming")
        given, best, name = self.given, self.best, self.given.pipeline.name
        finalists = [given] if best is given else [best, given]
        clocks = [self.plain.seconds, *(version.executable.seconds for version in finalists)]
        plain, *times = interleave(clocks, turn_seconds=_TURN_SECONDS)
        ranked = [(version, ratio(plain, t)) for version, t in zip(finalists, times, strict=True)]
        if given.executable.hlo.same_as(self.plain.hlo) and not given.pipeline.compiler_options:
            ranked.pop()
            self.trials.insert(0, Trial(name, "same program"))
        else:
            self.trials.insert(0, _judged(name, ranked[-1][1]))
        for version, speedup in sorted(ranked, key=lambda pair: -pair[1].value):
            if _wins(speedup) and self.is_right(version, rtol, atol):
                return version.pipeline, speedup
        return O0, Estimate(1.0, 1.0, 1.0)

    def is_right(self, version: _Version, rtol: float | None, atol: float | None) -> bool:
        self.report("verifying")
        try:
            report = self.subject.verify(self.plain, version.executable, version.staged, rtol, atol)
        except VerificationError as error:
            log.warning("tune rejects a faster version, which fails verification: %s", error)
            self.trials.append(Trial("verification", "failed", reason=str(error)))
            return False
        self.unchecked = report.unchecked
        return True

    @staticmethod
    def identity(staged: Staged) -> Hashable:
        return fingerprint(staged.run.graph), str(staged.pipeline.compiler_options)


def _judged(change: str, speedup: Estimate) -> Trial:
    if _wins(speedup):
        return Trial(change, "faster", speedup)
    return Trial(change, "slower" if speedup.high < 1 else "no gain", speedup)


def _wins(speedup: Estimate) -> bool:
    return speedup.low > 1 and speedup.value > _MARGIN

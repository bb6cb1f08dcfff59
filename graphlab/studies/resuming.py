"""An experiment's record as it grows, shared through a file with earlier and concurrent runs."""

import dataclasses
import hashlib
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax

from graphlab.measure.executable import Subject
from graphlab.measure.fingerprints import fingerprint, hash_of, stable_text
from graphlab.pipeline import Pipeline
from graphlab.studies.files import update_experiment
from graphlab.studies.recipes import source_hash
from graphlab.studies.results import Experiment, Failure, Result
from graphlab.studies.storage import File
from graphlab.zoo import Program

# JAX's settings that change what is compiled or how it runs, and that no graph shows.
_SETTINGS = re.compile(r"optimiz|effort|fitting|cpu_enable|debug_(nans|infs)|constants|partition")


class Prepared:
    """A traced program, with the fingerprints of its `graph` and of the rest of its `call`."""

    def __init__(self, program: Program, options: Mapping[str, Any]) -> None:
        self.program = program
        self.subject = subject = Subject(program.fn, program.args, {**options, **program.options})
        self.graph = fingerprint(subject.graph)
        callbacks = (node.params.get("callback") for node in subject.graph.walk())
        parts = (
            [(hash_of(arg), getattr(arg, "format", None)) for arg in subject.args],
            [source_hash(callback) for callback in callbacks if callback],
            subject.options,
            subject.flat.donated,
            subject.device,
            {name: value for name, value in jax.config.values.items() if _SETTINGS.search(name)},
        )
        self.call = hashlib.sha256(stable_text(parts).encode()).hexdigest()[:16]


class Ledger:
    """Holds `record`, in which every result is one that this very call would measure.

    A hash of a pass's source cannot see the functions and globals that it uses. So a result from
    the file counts only once its program has been traced and optimised again, to the same graph.
    """

    def __init__(
        self,
        record: Experiment,
        path: File | None,
        pipelines: Mapping[str, Pipeline],
        prepared: Callable[[str], Prepared],
    ) -> None:
        self.record, self._path = record, path
        self._pipelines, self._prepared = pipelines, prepared
        self._share()  # A path that cannot be written should fail now.

    def add(self, outcome: Result | Failure) -> None:
        results, failures = ((outcome,), ()) if isinstance(outcome, Result) else ((), (outcome,))
        added = dataclasses.replace(self.record, results=results, failures=failures)
        self.record = _joined(added, self.record)
        self._share()

    def _share(self) -> None:
        """Write what is ours, and take what is new in the file."""
        if self._path is None:
            return
        ours = self.record.results
        self.record = update_experiment(self._path, self._merged)
        for result in self.record.results:
            if not any(_cell(own) == _cell(result) for own in ours):
                self._confirm(result)

    def _merged(self, saved: Experiment | None) -> Experiment:
        if saved is None:
            return self.record
        asked, found = ({**vars(each.plan), **each.environment} for each in (self.record, saved))
        for key in (key for key in asked if asked[key] != found.get(key)):
            change = f"was {found.get(key)} and is now {asked[key]}"
            raise self._refusal(
                f"`{key}` {'differ' if key in ('pipelines', 'metrics') else change}"
            )
        by_program = {result.program: result for result in self.record.results}
        for theirs in saved.results:
            if ours := self.record.result(*_cell(theirs)):
                self._require_same(theirs, ours)
            elif ours := by_program.get(theirs.program):
                self._require_same(theirs, dataclasses.replace(ours, optimized=theirs.optimized))
        return _joined(self.record, saved)

    def _confirm(self, result: Result) -> None:
        if (
            result.program not in self.record.plan.programs
            or result.pipeline not in self._pipelines
        ):
            raise self._refusal(f"its plan lacks {result.program!r} under {result.pipeline!r}")
        now = self._prepared(result.program)
        optimized = fingerprint(now.subject.stage(self._pipelines[result.pipeline]).run.graph)
        names: dict[str, Any] = {"family": now.program.family, "graph": now.graph, "call": now.call}
        self._require_same(result, dataclasses.replace(result, optimized=optimized, **names))

    def _require_same(self, saved: Result, now: Result) -> None:
        if (saved.family, saved.graph) != (now.family, now.graph):
            raise self._refusal(f"the program {saved.program!r} has changed")
        if saved.call != now.call:
            raise self._refusal(f"the arguments or options of {saved.program!r} have changed")
        if saved.optimized != now.optimized:
            raise self._refusal(f"{saved.pipeline!r} now makes another graph of {saved.program!r}")

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"{self._path} holds another experiment: {cause}. "
            "Choose another path, or delete the file."
        )


def _cell(outcome: Result | Failure) -> tuple[str, str]:
    return outcome.program, outcome.pipeline


def _joined(new: Experiment, old: Experiment) -> Experiment:
    """For each cell its first result, or else its latest failure."""
    results: dict[tuple[str, str], Result] = {}
    for result in (*old.results, *new.results):
        results.setdefault(_cell(result), result)
    failures = {_cell(f): f for f in (*old.failures, *new.failures) if _cell(f) not in results}
    return dataclasses.replace(old, results=(*results.values(),), failures=(*failures.values(),))

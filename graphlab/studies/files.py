"""Saving and loading experiments and pipelines."""

import dataclasses
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from graphlab.graph import Pass
from graphlab.pipeline import Pipeline
from graphlab.studies import storage
from graphlab.studies.recipes import Recipe, assemble, describe, with_split_rules
from graphlab.studies.results import Experiment


def _from_first(record: Experiment) -> Experiment:
    pipelines = {name: with_split_rules(recipe) for name, recipe in record.plan.pipelines.items()}
    return dataclasses.replace(record, plan=dataclasses.replace(record.plan, pipelines=pipelines))


# Version 2 added `Result.call`, and split some rules in two.
_EXPERIMENT = storage.Format("graphlab.experiment", Experiment, 2, _from_first)
_PIPELINE = storage.Format("graphlab.pipeline", Recipe, 2, with_split_rules)


def save(record: Experiment | Pipeline, path: storage.File) -> None:
    """Write an experiment, or a pipeline such as `tune` returns, as versioned JSON.

    >>> path = getfixture("tmp_path") / "pipeline.json"
    >>> graphlab.save(graphlab.O1.without("cse"), path)
    >>> graphlab.load(path)
    <O1 without cse: inline, simplify, fold_constants, dce>
    """
    if not isinstance(record, Experiment | Pipeline):
        raise TypeError(
            f"save takes an Experiment or a Pipeline, then a path, not a {type(record).__name__}."
        )
    with storage.locked(path):
        if isinstance(record, Experiment):
            storage.save(path, _EXPERIMENT, record)
        else:
            storage.save(path, _PIPELINE, describe(record))


def load(
    path: storage.File, *, passes: Iterable[Pass] = (), allow_xla_options: Collection[str] = ()
) -> Any:
    """The `Experiment` or `Pipeline` in a file. Nothing is measured, and no code is read.

    A pipeline with passes of your own needs them again, as `passes`. XLA options that could
    change results or touch files are refused, unless `allow_xla_options` names them. A damaged or
    newer file is a `ValueError` that names the cause.

    >>> path = getfixture("tmp_path") / "pipeline.json"
    >>> graphlab.save(graphlab.stages([passes.cse, passes.dce], name="tidy"), path)
    >>> graphlab.load(path)
    <tidy: cse, dce>
    """
    record: object = storage.load(path, _EXPERIMENT, _PIPELINE)
    if not isinstance(record, Recipe):
        return record
    try:
        return assemble(record, passes, allow_xla_options)
    except ValueError as error:
        raise ValueError(f"{path} cannot be replayed. {error}") from error


def load_experiment(path: storage.File) -> Experiment:
    """Like `load`, for a file that must be an experiment."""
    record: Experiment = storage.load(path, _EXPERIMENT)
    return record


def update_experiment(
    path: storage.File, update: Callable[[Experiment | None], Experiment]
) -> Experiment:
    """Replace the record in a file, if any, by `update(record)`. No writer can come in between."""
    with storage.locked(path):
        saved = load_experiment(path) if Path(path).exists() else None
        record = update(saved)
        if record != saved:
            storage.save(path, _EXPERIMENT, record)
    return record

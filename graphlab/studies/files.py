"""Saving and loading experiments and pipelines."""

from collections.abc import Iterable
from typing import Any

from graphlab.graph import Pass
from graphlab.pipeline import Pipeline
from graphlab.studies import storage
from graphlab.studies.recipes import Recipe, assemble, describe
from graphlab.studies.results import Experiment

_EXPERIMENT, _PIPELINE = "graphlab.experiment", "graphlab.pipeline"


def save(record: Experiment | Pipeline, path: storage.File) -> None:
    """Write an experiment, or a pipeline such as `tune` returns, as versioned JSON.

    >>> path = getfixture("tmp_path") / "pipeline.json"
    >>> graphlab.save(graphlab.O1.without("cse"), path)
    >>> graphlab.load(path)
    <O1 without cse: inline, simplify, fold_constants, dce>
    """
    if isinstance(record, Experiment):
        storage.save(path, _EXPERIMENT, record)
    elif isinstance(record, Pipeline):
        storage.save(path, _PIPELINE, describe(record))
    else:
        raise TypeError(
            f"save takes an Experiment or a Pipeline, then a path, not a {type(record).__name__}."
        )


def load(path: storage.File, *, passes: Iterable[Pass] = ()) -> Any:
    """The `Experiment` or `Pipeline` in a file. Nothing is measured, and no code is read.

    A pipeline with passes of your own needs them again, as `passes`. A damaged or newer file is
    a `ValueError` that names the cause.

    >>> path = getfixture("tmp_path") / "pipeline.json"
    >>> graphlab.save(graphlab.stages([passes.cse, passes.dce], name="tidy"), path)
    >>> graphlab.load(path)
    <tidy: cse, dce>
    """
    record: object = storage.load(path, {_EXPERIMENT: Experiment, _PIPELINE: Recipe})
    if not isinstance(record, Recipe):
        return record
    try:
        return assemble(record, passes)
    except ValueError as error:
        raise ValueError(f"{path} cannot be replayed. {error}") from error


def load_experiment(path: storage.File) -> Experiment:
    """Like `load`, for a file that must be an experiment."""
    return storage.load(path, {_EXPERIMENT: Experiment})

"""Finding a study's own programs, passes and metrics in its author's script."""

import contextlib
import contextvars
import runpy
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from graphlab.graph import Pass
from graphlab.studies.metrics import Metric
from graphlab.studies.results import Plan
from graphlab.studies.storage import File
from graphlab.zoo import Program

_wanted: contextvars.ContextVar[Plan | None] = contextvars.ContextVar("wanted", default=None)


class Parts(NamedTuple):
    """What a script has for a study, by name. `options` are `optimize`'s."""

    programs: Mapping[str, Program]
    passes: Mapping[str, Pass]
    metrics: Mapping[str, str | Metric]
    options: Mapping[str, Any]


class _Reached(BaseException):
    """Ends the script at its experiment. A script's own `except Exception` does not catch it."""


def offer(plan: Plan, parts: Parts) -> None:
    """Each experiment calls this first. It ends a script that was run to find this one."""
    wanted = _wanted.get()
    if wanted and (plan.programs, [*plan.pipelines]) == (wanted.programs, [*wanted.pipelines]):
        raise _Reached(parts)


def parts_in(script: File, plan: Plan) -> Parts:
    """What `script` has for the plan.

    The script runs as under `python`, up to the experiment with the plan's programs and pipelines.
    If it starts no such experiment, its global variables are searched.
    """
    path = Path(script).resolve()
    if path.suffix == ".ipynb":
        raise ValueError(f"{script} is a notebook: convert it with jupyter nbconvert --to script.")
    with contextlib.ExitStack() as stack:
        stack.callback(_wanted.reset, _wanted.set(plan))
        for name, value in {"argv": [str(path)], "path": [str(path.parent), *sys.path]}.items():
            stack.callback(setattr, sys, name, getattr(sys, name))
            setattr(sys, name, value)
        try:
            things = dict(_contents(runpy.run_path(str(path), run_name="__main__")))
        except _Reached as reached:
            parts: Parts = reached.args[0]
            return parts
    functions = {name: thing for name, thing in things.items() if _is_function(thing)}
    programs = {thing.name: thing for thing in things.values() if isinstance(thing, Program)}
    return Parts(programs, functions, functions, {})


def _is_function(thing: Any) -> bool:
    return callable(thing) and not isinstance(thing, type)


def _contents(variables: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The variables by name, and the items of those that are lists or dicts."""
    for name, thing in variables.items():
        if isinstance(thing, list | tuple):
            yield from ((f"{name}[{index}]", item) for index, item in enumerate(thing))
        elif not name.startswith("__"):
            yield from thing.items() if isinstance(thing, dict) else [(name, thing)]

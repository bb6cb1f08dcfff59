"""Finding a study's own programs, passes and metrics in its author's script."""

import contextlib
import contextvars
import runpy
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from graphlab.studies.results import Plan
from graphlab.studies.storage import File
from graphlab.zoo import Program

_wanted: contextvars.ContextVar[Plan | None] = contextvars.ContextVar("wanted", default=None)


class _Reached(BaseException):
    """Ends the script at its experiment. A script's own `except Exception` does not catch it."""


def offer(plan: Plan, parts: Mapping[str, Any]) -> None:
    """Each experiment calls this first. It ends a script that was run to find this one."""
    wanted = _wanted.get()
    if wanted and (plan.programs, [*plan.pipelines]) == (wanted.programs, [*wanted.pipelines]):
        raise _Reached(parts)


def parts_in(script: File, plan: Plan) -> dict[str, Any]:
    """The `programs`, `passes`, `metrics` and options that `script` has for the plan.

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
            things = list(_contents(runpy.run_path(str(path), run_name="__main__")))
        except _Reached as reached:
            return dict(reached.args[0])
    functions = [thing for thing in things if callable(thing) and not isinstance(thing, type)]
    programs = [thing for thing in things if isinstance(thing, Program)]
    return {"programs": programs, "passes": functions, "metrics": functions}


def _contents(variables: Mapping[str, Any]) -> Iterator[Any]:
    """The variables, and the items of those that are lists or dicts."""
    for name, thing in variables.items():
        if not name.startswith("__"):
            items = thing.values() if isinstance(thing, dict) else thing
            yield from items if isinstance(thing, dict | list | tuple) else [thing]

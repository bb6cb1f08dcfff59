"""A run and a pipeline in words and tables, for the static views, the report and the explorer."""

import collections
import dataclasses
import inspect
from collections.abc import Sequence
from html import escape
from typing import Any

from graphlab.graph import Source
from graphlab.graph.opaque import describe_opaque
from graphlab.measure.reasons import signature
from graphlab.measure.tables import Table
from graphlab.measure.timing import Comparison
from graphlab.pipeline import Pipeline, name_of
from graphlab.run import Run, Step
from graphlab.views import markup
from graphlab.views.markup import count
from graphlab.views.plots.timings import measured

_MOST_LINES, _MOST_SOURCES = 400, 6
_MOST_LISTINGS, _LARGEST_LISTED = 4, 100
"""A listing of assembly costs a compilation, so only a few small kernels get one unasked."""


def table(rows: Table, height: int = 340) -> str:
    """`rows` as HTML, in a frame that scrolls if they are many."""
    html = rows._repr_html_()
    return markup.scrolling(html, height) if len(rows.rows) > 16 else html


def function_name(run: Run) -> str:
    return str(run.original.debug_info.func_name)


def source_lines(lines: Sequence[Source]) -> str:
    """The user's lines in the order of their files, each with its code."""
    shown = [
        f'<div style="line-height:1.5"><b>{escape(str(line))}</b> &nbsp;'
        f"{markup.inline_code(line.code)}</div>"
        for line in sorted(lines)
    ]
    if len(shown) > _MOST_SOURCES + 1:
        more = markup.folded(
            f"{len(shown) - _MOST_SOURCES} more lines", "".join(shown[_MOST_SOURCES:])
        )
        shown[_MOST_SOURCES:] = [more]
    return f'<div style="margin:4px 0">{"".join(shown)}</div>'


def headline(run: Run) -> str:
    detail = (
        f"{run.original.size:,} → {count(run.graph.size, 'node')}, "
        f"{count(len(run.rewrites), 'rewrite')} in {count(run.iterations, 'iteration')}, "
        f"{run.seconds:.2f} s"
    )
    warning = "" if run.converged else markup.alert(f"Stopped at its {run.stopped}.")
    opaque = markup.note(describe_opaque(run.graph.opaque)) if run.graph.opaque else ""
    return markup.heading(f"{run.name} for {run.platform}", detail) + warning + opaque


def step_label(step: Step) -> str:
    return f"{step.iteration}. {step.name}: {step.nodes_before:,} → {step.nodes_after:,}"


def steps(run: Run) -> str:
    """The passes that changed the graph."""
    rows = [
        [
            str(step.iteration),
            step.name,
            markup.clip(", ".join(f"{n} {rule}" for rule, n in step.hits.most_common()), 70),
            f"{step.nodes_before:,}",
            f"{step.nodes_after:,}",
            f"{1e3 * step.seconds:.1f}",
        ]
        for step in run.steps
        if step.modified
    ]
    header = ["iteration", "pass", "hits", "before", "after", "ms"]
    return (
        table(Table(header, rows, labels=3)) if rows else markup.note("No pass changed anything.")
    )


def declined(run: Run) -> str:
    """The matches that were left alone. Those that are alike share a row."""
    places = collections.Counter(
        (note.rule, str(note.source), markup.clip(signature(note.node), 70), note.reason)
        for note in run.declined
    )
    rows = [[*place, str(sites)] for place, sites in sorted(places.items())]
    header = ["rule", "line", "at", "reason", "sites"]
    return table(Table(header, rows, labels=4)) if rows else markup.note("No match was declined.")


def kernels(run: Run) -> str:
    """Each kernel's nodes and schedule, and the start of its assembly."""
    return "".join(
        markup.folded(
            repr(kernel)[1:-1],
            markup.heading("Nodes")
            + markup.code(head(str(kernel.graph)))
            + markup.heading("Schedule")
            + markup.code(head(kernel.schedule))
            + markup.heading("Assembly")
            + (
                markup.code(head(kernel.assembly))
                if shown
                else markup.note(f"See run.kernels[{at}].assembly.")
            ),
        )
        for at, kernel in enumerate(run.kernels)
        for shown in [at < _MOST_LISTINGS and kernel.graph.size <= _LARGEST_LISTED]
    )


def head(text: str) -> str:
    """The start of a long listing."""
    lines = text.splitlines()
    return "\n".join(
        [
            *lines[:_MOST_LINES],
            *[f"... {len(lines) - _MOST_LINES} more lines"] * (len(lines) > _MOST_LINES),
        ]
    )


def timings(times: Comparison) -> str:
    """A row a version, less the iterations that changed nothing."""
    whole = times.table()
    shown = dataclasses.replace(whole, rows=[whole.rows[x] for x in (0, *measured(times))])
    return table(shown) + "".join(markup.note(r) for each in times.timings for r in each.remarks)


def purpose(item: Any) -> str:
    """The first sentence of what a pass or a rule says about itself."""
    text = getattr(item, "doc", "") or (inspect.isfunction(item) and inspect.getdoc(item)) or ""
    return " ".join(text.partition("\n\n")[0].split())


def structure(pipeline: Pipeline) -> str:
    """A pipeline's passes in order; a click opens a nested pipeline, or a pass made of rules."""
    return "".join(map(_entry, pipeline.passes)) or markup.note("No passes.")


def manner(pipeline: Pipeline) -> str:
    passes = count(len(pipeline.passes), "pass")
    return f"{passes}, until nothing changes" if pipeline.repeats else f"{passes}, once each"


def _entry(item: Any) -> str:
    if isinstance(item, Pipeline):
        title, inside = f"{item.name}: {manner(item)}", structure(item)
    elif rules := {rule.name: rule for rule in reversed(getattr(item, "rules", ()))}:
        title = f"{name_of(item)}: {count(len(rules), 'rule')}"
        inside = "".join(map(_entry, reversed(rules.values())))
    else:
        about = f'<span style="opacity:0.65">{escape(markup.clip(purpose(item), 110))}</span>'
        return f'<div style="padding:2px 0 2px 14px">{escape(name_of(item))} &nbsp;{about}</div>'
    return markup.folded(title, f'<div style="margin-left:18px">{inside}</div>')

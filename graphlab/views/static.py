"""How each record looks as the last line of a cell. It needs no kernel, script or trust."""

import functools
from functools import partial
from typing import Any

from graphlab.graph import Graph
from graphlab.measure.explanation import Explanation
from graphlab.measure.profiling import Grouping, Profile
from graphlab.measure.timing import Comparison, Timing
from graphlab.pipeline import Pipeline
from graphlab.run import Run
from graphlab.studies.quantizing import Quantization
from graphlab.studies.results import Experiment
from graphlab.studies.tuning import Tuning
from graphlab.views import findings, markup, plots, summaries
from graphlab.views.drawing import Drawing, draw
from graphlab.views.explanations import explanation_html
from graphlab.views.markup import count
from graphlab.views.plots.studies import speedups_height
from graphlab.views.plots.style import figure, rows_height

_TEXT_LINES = 200
_SHARED = "Each compiled op is measured. Its nodes share its time by the cost model's estimates."


def mimebundle(record: Any) -> dict[str, str]:
    """A record as HTML and as plain text.

    >>> sorted(mimebundle(graphlab.O1))
    ['text/html', 'text/plain']
    """
    html = f'<div class="mathjax_ignore">{to_html(record)}</div>'  # A name may hold dollars.
    return {"text/plain": repr(record), "text/html": html}


@functools.singledispatch
def to_html(record: Any) -> str:
    """A record with no view of its own shows its table."""
    return (
        summaries.table(record.table()) if hasattr(record, "table") else markup.code(repr(record))
    )


@to_html.register
def _drawing(drawing: Drawing) -> str:
    return drawing.html() + markup.note(drawing.caption)


@to_html.register
def _graph(graph: Graph) -> str:
    lines = str(graph).splitlines()
    if len(lines) > _TEXT_LINES:
        lines[_TEXT_LINES:] = [f"  ... and {len(lines) - _TEXT_LINES:,} more; print(graph) has all"]
    text = markup.code("\n".join(markup.clip(line, 200) for line in lines))
    return to_html(draw(graph)) + markup.folded("As text", text)


@to_html.register
def _pipeline(pipeline: Pipeline) -> str:
    edits = [f"without {name}" for name in pipeline.dropped]
    edits += [f"{site}: {form}" for site, form in pipeline.choices.items()]
    edits += [f"XLA: {name}={value}" for name, value in pipeline.compiler_options.items()]
    return (
        markup.heading(pipeline.name, summaries.manner(pipeline))
        + (markup.code("\n".join(edits)) if edits else "")
        + summaries.structure(pipeline)
    )


@to_html.register
def _run(run: Run) -> str:
    changed = sum(step.modified for step in run.steps)
    panels = [partial(plots.nodes, run), partial(plots.hits, run)]
    return (
        summaries.headline(run)
        + (figure(panels, 8.6, 3.1) if changed else "")
        + markup.folded(f"{count(changed, 'step')} changed the graph", summaries.steps(run))
        + (
            markup.folded(count(len(run.kernels), "kernel"), summaries.kernels(run))
            if run.kernels
            else ""
        )
        + markup.folded(f"{count(len(run.declined), 'match')} declined", summaries.declined(run))
    )


@to_html.register
def _timing(timing: Timing) -> str:
    detail = (
        f"{timing.latency * 1e3:.3g} ms per call; tracing {timing.trace_seconds:.2f} s, optimising "
        f"{timing.optimize_seconds:.2f} s, compiling {timing.compile_seconds:.2f} s; "
        f"peak {timing.peak_bytes / 2**20:.1f} MiB"
    )
    return markup.heading(timing.name, detail) + figure([partial(plots.samples, timing)], 4.4, 2.2)


@to_html.register
def _comparison(times: Comparison) -> str:
    versions = len(times.timings) - 1
    table = summaries.timings(times)
    if versions < 2:
        return table
    chart = figure([partial(plots.latency, times)], min(4.8, 2.4 + 0.7 * versions), 2.7)
    return chart + (markup.folded("Table", table) if versions > 6 else table)


@to_html.register
def _profile(record: Profile) -> str:
    has_scopes = len(record.by("scope")) > 1
    groupings: list[Grouping] = ["primitive", "scope"] if has_scopes else ["primitive"]
    rows = min(9, max(len(record.by(by)) for by in groupings))
    panels = [partial(plots.profile, record, by=by) for by in groupings]
    total = f"{1e3 * record.seconds:.3g} ms in {count(len(record.ops), 'op')}"
    return (
        markup.heading("Profile", total)
        + summaries.table(record.table("source", top=8))
        + figure(panels, 4.3 * len(panels), rows_height(rows))
        + markup.folded("The compiled ops", summaries.table(record.table()))
        + markup.note(_SHARED)
    )


to_html.register(Explanation, explanation_html)
for kind, view in findings.VIEWS.items():
    to_html.register(kind, view)


@to_html.register
def _experiment(record: Experiment) -> str:
    setting = {"size": record.plan.size, "seed": record.plan.seed, **record.environment}
    return (
        figure([partial(plots.speedups, record)], 7.6, speedups_height(record))
        + summaries.table(record.table("speedup"), 640)
        + "".join(_quantity(record, name) for name in record.quantities[1:])
        + "".join(map(markup.note, record.remarks))
        + "".join(markup.alert(str(failure)) for failure in record.failures)
        + markup.note(", ".join(f"{key} {value}" for key, value in setting.items() if value != ""))
    )


def _quantity(record: Experiment, name: str) -> str:
    plot = partial(plots.metric, record, name)
    is_flat = not any(any(result.figures(name)) for result in record.results)
    chart = "" if is_flat else figure([plot], 7.6, speedups_height(record))
    return markup.heading(name) + summaries.table(record.table(name), 640) + chart


@to_html.register
def _tuning(record: Tuning) -> str:
    timed = sum(trial.speedup is not None for trial in record.trials)
    verdict = f"{record.speedup:.2f} times the speed of jax.jit"
    if not record.pipeline.passes:
        verdict = "Nothing else was both faster and verified"
    effort = f"{count(len(record.trials), 'trial')} in {record.seconds:.0f} s"
    failures = (f"{t.change} failed: {t.reason}" for t in record.trials if t.outcome == "failed")
    return (
        markup.heading(f"Winner: {record.winner}")
        + markup.note(f"{verdict}; {effort}, {record.untried} left untried.")
        + (figure([partial(plots.trials, record)], 8.2, rows_height(timed)) if timed else "")
        + "".join(map(markup.alert, failures))
        + markup.folded("Every trial", summaries.table(record.table()))
    )


@to_html.register
def _quantization(record: Quantization) -> str:
    if not record.layers:
        return markup.note(record.verdict)
    return (
        markup.note(record.verdict)
        + figure([partial(plots.precisions, record)], 8.2, 3.2)
        + markup.folded("Every layer", summaries.table(record.table()))
    )

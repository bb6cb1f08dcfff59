"""A run as one HTML file that needs nothing else."""

import os
from functools import partial
from html import escape
from pathlib import Path

from graphlab.measure.profiling import Profile
from graphlab.measure.timing import Comparison
from graphlab.run import Run, Step
from graphlab.views import markup, plots, summaries
from graphlab.views.changes import Changes, Place
from graphlab.views.drawing import draw
from graphlab.views.plots.style import figure
from graphlab.views.side_by_side import side_by_side
from graphlab.views.static import to_html

_WIDTH = 9.6  # Inches.
_STYLE = """
body { font: 14px system-ui, sans-serif; max-width: 1000px; margin: 2em auto; padding: 0 1em }
h2 { font-size: 18px; margin: 1.6em 0 0.5em; border-bottom: 1px solid #8886 }
details details { margin-left: 18px }
table { border-collapse: collapse; font-size: 13px }
th, td { padding: 3px 10px; border-bottom: 1px solid #8883; vertical-align: top }
h1, summary, b { overflow-wrap: anywhere }
@media (max-width: 640px) {
  body { margin: 1em auto; padding: 0 10px }
  h1 { font-size: 22px }
  div[style*="inline-block"] { width: 100% !important; margin-right: 0 !important }
  th, td { padding: 3px 6px }
}
@media (prefers-color-scheme: dark) {
  :root { color-scheme: dark }
  .gl-paper, :not(.gl-paper) > img { filter: invert(0.93) hue-rotate(180deg) }
}
"""


def save_report(
    run: Run,
    path: str | os.PathLike[str],
    *,
    times: Comparison | None = None,
    profile: Profile | None = None,
) -> None:
    """Write `report(run)` to a file. `run.save(path)` is short for this.

    >>> run = graphlab.O1.run(jax.make_jaxpr(lambda x: x * 1)(1.0))
    >>> save_report(run, getfixture("tmp_path") / "run.html")
    """
    Path(path).write_text(report(run, times=times, profile=profile), encoding="utf-8")


def report(run: Run, *, times: Comparison | None = None, profile: Profile | None = None) -> str:
    """Plots, graphs, every step with one rewrite of each rule, and the declined matches.

    `times`, from `by_iteration` or `compare`, and `profile` add what you have measured.

    >>> report(graphlab.O1.run(jax.make_jaxpr(lambda x: x * 1)(1.0)))[:15]
    '<!doctype html>'
    """
    if not isinstance(run, Run):
        raise TypeError(f"A report is of a Run, as from graphlab.O3.run(jaxpr), not of {run!r}.")
    drawings = {"Before": draw(run.original), "After": draw(run.graph, profile=profile)}
    sections = {
        "Passes": figure(
            [partial(plots.nodes, run), partial(plots.hits, run, top=16)], _WIDTH, 3.8
        ),
        "Measurements": times and to_html(times),
        "Costs": costs(run, times),
        "Profile": profile and to_html(profile),
        "Graphs": markup.columns(
            *(markup.heading(side, d.caption) + d.html() for side, d in drawings.items())
        ),
        "Steps": "".join(_step(step) for step in run.steps if step.modified),
        "Kernels": summaries.kernels(run),
        "Declined matches": summaries.declined(run),
    }
    body = "".join(f"<h2>{title}</h2>{html}" for title, html in sections.items() if html)
    title = escape(f"{summaries.function_name(run)} under {run.name}")
    return (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{title}</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<link rel="icon" href="data:,"><style>{_STYLE}</style>'
        f"<body><h1>{title}</h1>{summaries.headline(run)}{body}</body></html>\n"
    )


def costs(run: Run, times: Comparison | None) -> str:
    """Where the nodes and the optimiser's time went, and all that was measured besides latency."""
    html = figure(
        [partial(plots.nodes, run, by="primitive"), partial(plots.pass_time, run)], _WIDTH, 3.2
    )
    if times:
        panels = (plots.compile_time, plots.peak_memory, plots.drift)
        html += figure([partial(panel, times) for panel in panels], _WIDTH, 2.6)
    return html


def _step(step: Step) -> str:
    changes = Changes(step)
    examples: dict[str, Place] = {}
    for place in changes.places if step.rewrites else ():
        examples.setdefault(place.label, place)
    rewrites = "".join(
        markup.folded(f"The first {label}", side_by_side(changes.at(place)))
        for label, place in examples.items()
    )
    return markup.folded(summaries.step_label(step), rewrites or side_by_side(changes.whole))

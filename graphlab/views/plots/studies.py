"""Profiles, experiments and searches."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from graphlab.measure.profiling import Grouping, Profile
from graphlab.measure.timing import Estimate
from graphlab.studies.quantizing import FLOAT32, Quantization
from graphlab.studies.results import Experiment, Result
from graphlab.studies.tuning import Tuning
from graphlab.views import markup
from graphlab.views.plots import style

_HOLLOW: dict[str, Any] = {"linestyle": "none", "markerfacecolor": "white", "markersize": 4.5}


def profile(
    record: Profile,
    ax: Axes | None = None,
    *,
    by: Grouping = "primitive",
    depth: int | None = None,
    top: int = 8,
) -> Axes:
    """Measured time by "primitive", "scope" or "source". `depth` keeps only the outer scopes.

    >>> profile(graphlab.profile(lambda x: x @ x, jnp.ones((64, 64)))).get_title("left")
    'Time by primitive'
    """
    seconds = record.by(by, depth=depth)
    ax = style.axes(ax, f"Time by {by}", height=style.rows_height(min(top + 1, len(seconds))))
    return style.ranked_bars(ax, seconds, top) if seconds else style.blank(ax, "No op ran")


def _intervals(ax: Axes, points: Sequence[tuple[float, Estimate]], **look: Any) -> Any:
    xs, ys = [e.value for _, e in points], [y for y, _ in points]
    errors = [[e.value - e.low for _, e in points], [e.high - e.value for _, e in points]]
    return ax.errorbar(xs, ys, xerr=errors, linestyle="none", markersize=4, linewidth=1.1, **look)


def speedups_height(record: Experiment) -> float:
    """The inches that `speedups` needs."""
    programs, pipelines = len(record.plan.programs), len(record.plan.pipelines)
    return 1.3 + programs * max(0.24, 0.1 + 0.085 * pipelines) + 0.1 * pipelines


def speedups(record: Experiment, ax: Axes | None = None) -> Axes:
    """Each pipeline's speed-up over `jax.jit` on each program, with its 95% interval.

    A pipeline that gives the same HLO as `jax.jit` stands at exactly 1, with a hollow mark.

    >>> mine = graphlab.zoo.Program("mine", jnp.sin, (jnp.ones(3),))
    >>> record = graphlab.experiment(mine, graphlab.O1, turn_seconds=0, progress=False)
    >>> [label.get_text() for label in speedups(record).get_yticklabels()]
    ['mine']
    """
    ax = style.axes(ax, "Speed-up over jax.jit", height=speedups_height(record))
    if not record.results:
        return style.blank(ax, "No results yet")
    handles = {}
    for name, placed, look in _series(record):
        handles[name] = _intervals(ax, [(y, result.speedup) for y, result in placed], **look)
        if same := [y for y, result in placed if result.same_as_jit]:
            ax.plot([1] * len(same), same, zorder=3, **look, **_HOLLOW)
    if any(result.same_as_jit for result in record.results):
        handles["hollow: same HLO"] = Line2D([], [], color=style.GREY, marker="o", **_HOLLOW)
    _program_rows(ax, record, handles)
    style.ratio_axis(ax, "speed-up, median and 95% interval")
    return ax


def metric(record: Experiment, name: str, ax: Axes | None = None) -> Axes:
    """One of an experiment's metrics, or "drift", for each pipeline. A stroke marks `jax.jit`'s.

    >>> mine = graphlab.zoo.Program("mine", jnp.sin, (jnp.ones(3),))
    >>> record = graphlab.experiment(mine, metrics=["flops"], turn_seconds=0, progress=False)
    >>> metric(record, "flops").get_title("left")
    'flops'
    """
    record.require(name)
    if name == "speedup":
        return speedups(record, ax)
    ax = style.axes(ax, style.plain(name, 60), height=speedups_height(record))
    if not record.results:
        return style.blank(ax, "No results yet")
    handles = {}
    for pipeline, placed, look in _series(record):
        xs, ys = [result.figures(name)[1] for _, result in placed], [y for y, _ in placed]
        (handles[pipeline],) = ax.plot(xs, ys, linestyle="none", markersize=4, **look)
    plain = {record.plan.programs.index(r.program): r.figures(name)[0] for r in record.results}
    stroke: dict[str, Any] = {"color": style.GREY, "markersize": 12, "zorder": 1}
    (handles["jax.jit"],) = ax.plot([*plain.values()], [*plain], "|", **stroke)
    figures = [figure for result in record.results for figure in result.figures(name)]
    least = min((figure for figure in figures if figure > 0), default=0)
    if min(figures) >= 0 and max(figures) > 100 * least:  # Zero has a place on this scale too.
        ax.set_xscale("symlog", linthresh=10 ** math.floor(math.log10(least)))
        ax.set_xlim(0.5 * min(figures) or -0.2 * least, 2 * max(figures))
    ax.grid(axis="x", color="#e6e8eb")
    _program_rows(ax, record, handles)
    return ax


def _series(record: Experiment) -> Iterator[tuple[str, list[tuple[float, Result]], Any]]:
    """Each pipeline that has results, with the height of each, and its colour and marker."""
    programs, pipelines = record.plan.programs, list(record.plan.pipelines)
    looks = zip(itertools.cycle(style.COLOURS[:6]), itertools.cycle("osD^vP*"), strict=False)
    for index, (name, (colour, marker)) in enumerate(zip(pipelines, looks, strict=False)):
        shift = 0.8 * ((index + 0.5) / len(pipelines) - 0.5)
        results = (result for result in record.results if result.pipeline == name)
        if placed := [(programs.index(result.program) + shift, result) for result in results]:
            yield name, placed, {"color": colour, "marker": marker}


def _program_rows(ax: Axes, record: Experiment, handles: Mapping[str, Any]) -> None:
    programs = record.plan.programs
    for row in range(1, len(programs), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#f3f5f7", linewidth=0, zorder=0)
    style.name_rows(ax, programs)
    ax.set_ylim(len(programs) - 0.5, -0.5)
    style.legend(ax, handles, loc="upper left", bbox_to_anchor=(1, 1))


def _shortened(change: str) -> str:
    """A change at one op ends in what matters, the form."""
    site, _, form = change.rpartition(": ")
    return f"{markup.clip(site, 62 - min(len(form), 30))}: {form}" if site else change


def trials(record: Tuning, ax: Axes | None = None) -> Axes:
    """Each change that `search` timed, over the best version before it. Blue ones were kept.

    >>> record = graphlab.measure.search(jnp.sin, jnp.ones(3), progress=False)
    >>> trials(record).texts[0].get_text()
    'Nothing differed from jax.jit'
    """
    timed = [(trial, trial.speedup) for trial in record.trials if trial.speedup]
    ax = style.axes(ax, "Changes tried", height=style.rows_height(len(timed)))
    if not timed:
        return style.blank(ax, "Nothing differed from jax.jit")
    for row, (trial, speedup) in enumerate(timed):
        colour = style.BLUE if trial.outcome == "faster" else style.GREY
        _intervals(ax, [(row, speedup)], color=colour, marker="o")
    style.name_rows(ax, [_shortened(trial.change) for trial, _ in timed], 64)
    style.ratio_axis(ax, "speed-up over the best before it")
    return ax


def precisions(record: Quantization, ax: Axes | None = None) -> Axes:
    """Each layer's time in the precision that `calibrate` chose, in front of its time in float32.

    >>> record = graphlab.studies.calibrate(jnp.sin, jnp.ones(3), progress=False)
    >>> precisions(record).texts[0].get_text()
    'No product can have fewer bits'
    """
    ax = style.axes(ax, "Precision and time of each layer")
    if not record.layers:
        return style.blank(ax, "No product can have fewer bits")
    before = [1e6 * layer.options[FLOAT32].seconds for layer in record.layers]
    handles = {"before": ax.bar(range(len(before)), before, color="#d9dee3")}
    for name, colour in zip((FLOAT32, "bfloat16", "int8"), style.COLOURS, strict=False):
        own = {at: x.options[name] for at, x in enumerate(record.layers) if x.chosen == name}
        if own:
            heights = [1e6 * option.seconds for option in own.values()]
            handles[name] = ax.bar(list(own), heights, width=0.55, color=colour)
    ax.set(xlabel="layer, in the program's order", ylabel="µs")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    style.legend(ax, handles, loc="upper left", bbox_to_anchor=(1, 1))
    return ax

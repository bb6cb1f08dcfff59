"""Measurements of one program: per iteration from `by_iteration`, per pipeline from `compare`."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from graphlab.measure.timing import Comparison, Estimate, Timing
from graphlab.run import Run
from graphlab.views.plots import style


def _versions(ax: Axes | None, title: str, times: Comparison) -> Axes:
    """An x axis on which the versions after the baseline stand at 1, 2 and so on."""
    if not isinstance(times, Comparison):
        raise TypeError(
            f"This plot shows measurements, not a {type(times).__name__}. Pass the result of "
            "graphlab.measure.by_iteration(fn, *args) or graphlab.compare(fn, *args)."
        )
    names = [style.plain(timing.name, 24) for timing in times.timings[1:]]
    ax = style.axes(ax, f"{title} per iteration" if _in_order(times) else title)
    if _in_order(times):
        ax.set_xlabel("iteration")
        ax.xaxis.set_major_locator(ticker.MaxNLocator(7, steps=[1, 2, 5, 10], integer=True))
    else:
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if len("".join(names)) > 30 else {}
        ax.set_xticks(range(1, len(names) + 1), names, family=style.fonts_for(*names), **slant)
    margin = 0.6 + 0.02 * len(names)
    ax.set_xlim(1 - margin, max(len(names), 1) + margin)
    ax.grid(axis="y", color="#e6e8eb")
    return ax


def _in_order(times: Comparison) -> bool:
    return all(timing.name.isdigit() for timing in times.timings[1:])


def measured(times: Comparison) -> list[int]:
    """The versions with a measurement of their own: an idle iteration repeats the one before."""
    timings = times.timings
    return [x for x in range(1, len(timings)) if timings[x].samples != timings[x - 1].samples]


def _series(ax: Axes, times: Comparison, values: Sequence[float]) -> Line2D:
    """One value a version. Iterations are joined, with a dot where something was measured."""
    (line,) = ax.plot(
        range(1, len(values) + 1),
        values,
        color=style.BLUE,
        marker="o",
        markersize=3.5,
        markevery=[x - 1 for x in measured(times)],
        linestyle="-" if _in_order(times) else "none",
        linewidth=1.3,
        drawstyle="steps-post",
        clip_on=False,
    )
    return line


def _beside(ax: Axes, name: str, level: float, highest: float, unit: str, **more: Line2D) -> None:
    line = ax.axhline(level, color=style.GREY, linewidth=1.1, linestyle="--", zorder=1.5)
    ax.set(ylabel=unit, ylim=(0, 1.25 * max(highest, level) or 1))
    style.legend(ax, {name: line, **more}, loc="upper right", borderaxespad=0, ncols=2)


def latency(times: Comparison, ax: Axes | None = None, *, run: Run | None = None) -> Axes:
    """Measured time per call with its 95% interval, beside plain `jax.jit` and its own.

    Versions that XLA compiled to one program stand at one height. Given the `run` that
    `by_iteration` timed, it names the pass behind the largest fall.

    >>> times = graphlab.compare(jnp.sin, jnp.ones(3), turn_seconds=0)
    >>> latency(times).get_legend().get_texts()[0].get_text()
    'jax.jit'
    """
    ax = _versions(ax, "Latency", times)
    scale, unit = (1e3, "ms") if times.baseline.latency.value >= 5e-4 else (1e6, "µs")
    estimates = [times.latency(timing.name) * scale for timing in times.timings]
    line, xs = _series(ax, times, [e.value for e in estimates[1:]]), measured(times)
    lows, highs = [estimates[x].low for x in xs], [estimates[x].high for x in xs]
    ax.vlines(xs, lows, highs, color=style.BLUE, linewidth=1)
    ax.axhspan(estimates[0].low, estimates[0].high, color=style.GREY, alpha=0.18, linewidth=0)
    last = {}
    if _in_order(times):
        last = {f"last: {_verdict(times, times.timings[-1])}": line} if xs else {}
        if run:
            _name_largest_fall(ax, estimates, run)
    else:
        for x, high in zip(xs, highs, strict=True):
            style.write(ax, _verdict(times, times.timings[x]), (x, high), (0, 4), "center")
    highest, label = max([estimates[0].high, *highs]), f"{unit} per call, 95% interval"
    _beside(ax, times.baseline.name, estimates[0].value, highest, label, **last)
    return ax


def _verdict(times: Comparison, timing: Timing) -> str:
    if timing.hlo == times.baseline.hlo:
        return "same HLO"
    return f"{times.speedup(timing.name).value:.2f}\N{MULTIPLICATION SIGN}"


def _name_largest_fall(ax: Axes, times: Sequence[Estimate], run: Run) -> None:
    x = max(range(1, len(times)), key=lambda x: times[x - 1].low - times[x].high, default=0)
    steps = [step for step in run.steps if step.iteration == x and step.modified]
    if steps and times[x].high < times[x - 1].low:
        name = style.plain(steps[0].name, 20) + ", …" * (len(steps) > 1)
        if x < len(times) / 2:
            style.write(ax, name, (x, times[x].high), (5, 5), "left")
        else:
            style.write(ax, name, (x, times[x].value), (-6, -2), "right")


def _cost(
    times: Comparison, ax: Axes | None, title: str, field: str, unit: str, per: float
) -> Axes:
    ax = _versions(ax, title, times)
    plain, *rest = (getattr(timing, field) / per for timing in times.timings)
    _series(ax, times, rest)
    _beside(ax, times.baseline.name, plain, max(rest, default=0), unit)
    return ax


def compile_time(times: Comparison, ax: Axes | None = None) -> Axes:
    """The time that lowering and XLA's compilation took, once each.

    >>> compile_time(graphlab.compare(jnp.sin, jnp.ones(3), turn_seconds=0)).get_ylabel()
    'seconds'
    """
    return _cost(times, ax, "Compile time", "compile_seconds", "seconds", 1)


def peak_memory(times: Comparison, ax: Axes | None = None) -> Axes:
    """Arguments, results and temporaries of the compiled program.

    >>> peak_memory(graphlab.compare(jnp.sin, jnp.ones(3), turn_seconds=0)).get_ylabel()
    'KiB'
    """
    large = isinstance(times, Comparison) and times.baseline.peak_bytes >= 2**20
    unit, per = ("MiB", 2**20) if large else ("KiB", 2**10)
    return _cost(times, ax, "Peak memory", "peak_bytes", unit, per)


def drift(times: Comparison, ax: Axes | None = None) -> Axes:
    """The largest difference from the results of `jax.jit`, relative to their magnitude.

    >>> drift(graphlab.compare(jnp.sin, jnp.ones(3), turn_seconds=0)).lines[0].get_ydata()
    array([0.])
    """
    ax = _versions(ax, "Drift", times)
    finite = [t.drift if math.isfinite(t.drift) else math.nan for t in times.timings[1:]]
    _series(ax, times, finite)
    if spoiled := [x for x, value in enumerate(finite, 1) if math.isnan(value)]:
        heights, across = [0.95] * len(spoiled), ax.get_xaxis_transform()
        (crosses,) = ax.plot(spoiled, heights, "x", color=style.COLOURS[5], transform=across)
        style.legend(ax, {"a NaN or an inf came or went": crosses}, loc="center right")
    highest = max((value for value in finite if value > 0), default=1e-7)
    ax.set(ylabel="relative difference", ylim=(0, 1.25 * highest))
    ax.yaxis.set_major_formatter(lambda y, _: f"{y:.1e}".replace("e-0", "e-") if y else "0")
    return ax


def samples(timing: Timing, ax: Axes | None = None) -> Axes:
    """One version's time per call in each turn, with the median and its 95% interval.

    >>> samples(graphlab.compare(jnp.sin, jnp.ones(3), turn_seconds=0)["O3"]).get_xlabel()
    'turn'
    """
    ax, median = style.axes(ax, "Latency per turn"), timing.latency * 1e3
    times = [1e3 * seconds for seconds in timing.samples]
    ax.plot(range(1, len(times) + 1), times, "o", color=style.BLUE, markersize=4)
    ax.axhspan(median.low, median.high, color=style.GREY, alpha=0.18, linewidth=0)
    _beside(ax, "median", median.value, max(times), "ms per call")
    ax.set_xlabel("turn")
    return ax

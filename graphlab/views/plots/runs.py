"""What a pipeline did, plotted from its `Run` alone."""

import collections
import itertools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from graphlab.levels import O1
from graphlab.run import Run, Step
from graphlab.views.changes import counted_nodes
from graphlab.views.plots import style


def nodes(run: Run, ax: Axes | None = None, *, by: Literal["primitive"] | None = None) -> Axes:
    """The size of the graph after each pass that changed it: in total, or `by="primitive"`.

    Iterations are numbered along the top.

    >>> run = graphlab.O1.run(jax.make_jaxpr(lambda x: jnp.sin(x * 1))(jnp.ones(3)))
    >>> nodes(run).lines[0].get_ydata().tolist()
    [2, 1]
    """
    if by not in (None, "primitive"):
        raise ValueError(f"Nodes are counted in total or by='primitive', not by={by!r}.")
    ax = style.axes(ax, "Nodes by primitive" if by else "Nodes per pass")
    steps = [step for step in run.steps if step.modified]
    graphs = [run.original, *(step.graph for step in steps)]
    sizes = [graph.size for graph in graphs]
    if by:
        _stack(ax, [collections.Counter(n.op for n in counted_nodes(g.nodes)) for g in graphs])
    else:
        ax.plot(sizes, color=style.BLUE, marker="o", markersize=3, linewidth=1.4)
        style.write(ax, f"{sizes[0]:,}", (0, sizes[0]), (0, 4), "center")
        if steps:
            style.write(ax, f"{sizes[-1]:,}", (len(steps), sizes[-1]), (4, -3), "left")
    margin = 0.5 if by else 0.5 + 0.06 * len(steps)
    ax.set(ylabel="nodes", xlim=(-margin, len(steps) + margin), ylim=(0, 1.28 * max(*sizes, 1)))
    ax.yaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    _mark_steps(ax, steps)
    return ax


def _stack(ax: Axes, counts: Sequence[collections.Counter[str]]) -> None:
    common = [op for op, _ in sum(counts, collections.Counter[str]()).most_common(7)]
    layers = {op: [count[op] for count in counts] for op in common}
    rest = [count.total() - sum(count[op] for op in common) for count in counts]
    layers |= {"others": rest} if any(rest) else {}
    edges, floor, handles = np.arange(len(counts) + 1) - 0.5, np.zeros(len(counts)), {}
    for (op, layer), colour in zip(layers.items(), (*style.COLOURS[:7], "#b6bcc4"), strict=False):
        handles[op] = ax.stairs(floor + layer, edges, baseline=floor, fill=True, color=colour)
        floor = floor + layer
    if handles:
        style.legend(ax, dict(reversed(handles.items())), loc="upper left", bbox_to_anchor=(1, 1))


def _mark_steps(ax: Axes, steps: Sequence[Step]) -> None:
    """Name as many passes as fit, largest change first, and shade every other iteration."""
    inches = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
    gap = 0.2 * (len(steps) + 1) / inches
    names = {0: "traced"}
    for x, step in sorted(
        enumerate(steps, 1), key=lambda s: -abs(s[1].nodes_before - s[1].nodes_after)
    ):
        if all(abs(x - taken) >= gap for taken in names):
            names[x] = style.plain(step.name, 18)
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks([*names], [*names.values()], family=style.fonts_for(*names.values()), **slant)
    start, written = 0.5, -np.inf
    for index, (number, run) in enumerate(itertools.groupby(steps, lambda step: step.iteration)):
        end = start + len(list(run))
        if index % 2 == 0:
            ax.axvspan(start, end, color="#f0f2f5", linewidth=0, zorder=0)
        if (middle := (start + end) / 2) - written >= 0.8 * gap:
            label = ax.text(middle, 0.99, str(number), ha="center", va="top", fontsize=7)
            label.set(color=style.GREY, transform=ax.get_xaxis_transform())
            written = middle
        start = end
    ax.set_xlabel("pass (iteration at the top)")


def hits(run: Run, ax: Axes | None = None, *, top: int = 12, fusions: bool = False) -> Axes:
    """How often each rule fired in each iteration. Rules that fuse come first, and are purple.

    Clean-ups come last. `fusions=True` leaves out all but the first kind.

    >>> run = graphlab.O1.run(jax.make_jaxpr(lambda x: jnp.sin(x * 1))(jnp.ones(3)))
    >>> [label.get_text() for label in hits(run).get_yticklabels()]
    ['identity']
    """
    fusing = {hit.rule for hit in run.rewrites if any(node.fused for node in hit.after)}
    fired = [rule for rule, _ in run.hits.most_common() if rule in fusing or not fusions]
    tidying = O1.names
    rules = sorted(fired, key=lambda rule: (rule not in fusing, rule in tidying))[:top]
    part = f", {len(rules)} of {len(fired)}" if len(rules) < len(fired) else ""
    ax = style.axes(ax, f"Hits per rule{part}", height=style.rows_height(len(rules)))
    if not rules:
        return style.blank(ax, "Nothing was fused" if fusions else "No rule fired")
    counts = collections.Counter(
        (hit.rule, step.iteration)
        for step in run.steps
        for hit in step.rewrites
        if hit.rule in rules
    )
    iterations = sorted({iteration for _, iteration in counts})
    depth = LogNorm(1, max(2, *counts.values()))
    for (rule, iteration), number in counts.items():
        x, y, shade = iterations.index(iteration), rules.index(rule), float(depth(number))
        colour = colormaps["Purples" if rule in fusing else "Blues"](0.25 + 0.6 * shade)
        ax.barh(y, 0.92, 0.88, left=x - 0.46, color=colour)
        ink = "white" if shade > 0.55 else "black"
        ax.text(x, y, str(number), ha="center", va="center_baseline", fontsize=7, color=ink)
    style.name_rows(ax, rules, 24)
    ax.set_ylim(max(len(rules), 6) - 0.5, -0.5)
    crowded = len(iterations) > 10
    ax.set_xticks(range(len(iterations)), map(str, iterations), rotation=90 * crowded)
    ax.set(xlabel="iteration", xlim=(-0.5, max(len(iterations), 3) - 0.5))
    ax.grid(axis="y", color="#eceef1")
    return ax


def pass_time(run: Run, ax: Axes | None = None, *, top: int = 10) -> Axes:
    """The time that each pass took, over all iterations.

    >>> run = graphlab.O1.run(jax.make_jaxpr(jnp.sin)(1.0))
    >>> len(pass_time(run).patches)
    5
    """
    seconds: dict[str, float] = {}
    for step in run.steps:
        seconds[step.name] = seconds.get(step.name, 0.0) + step.seconds
    ax = style.axes(ax, "Time per pass", height=style.rows_height(min(top + 1, len(seconds))))
    return style.ranked_bars(ax, seconds, top) if seconds else style.blank(ax, "No passes")

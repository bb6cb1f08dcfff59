"""Drift by layer, and the course of a search over rewrites."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from graphlab.checking.drifting import Drift
from graphlab.studies.superoptimizer import Superoptimization
from graphlab.views.plots import style

MOST_LAYERS = 40


def layers(record: Drift, ax: Axes | None = None) -> Axes:
    """The drift in each layer, in running order. Of many, it has those around the first to drift.

    >>> layers(graphlab.layer_drift(jnp.sin, jnp.tanh, 0.5)).get_title("left")
    'Drift by layer'
    """
    first = record.first()
    start = max(0, record.layers.index(first) - MOST_LAYERS // 4) if first else 0
    rows = record.layers[min(start, max(0, len(record.layers) - MOST_LAYERS)) :][:MOST_LAYERS]
    ax = style.axes(ax, "Drift by layer", height=style.rows_height(len(rows)))
    if not any(row.drift for row in rows):
        return style.blank(ax, "No layer drifts")
    sizes = [row.drift if row.drift and math.isfinite(row.drift) else np.nan for row in rows]
    if not np.isnan(sizes).all():
        ax.plot(sizes, range(len(rows)), "o", color=style.BLUE, markersize=4)
        low, high = np.log10([np.nanmin(sizes), np.nanmax(sizes)])
        ax.set(xscale="log", xlim=(10 ** np.floor(low - 0.5), 10 ** np.ceil(high + 0.05)))
    words = {None: "no counterpart", 0: "0", math.inf: "a NaN or an infinity differs"}
    for at, row in enumerate(rows):
        if row.drift in words:
            look = {"color": style.GREY, "fontsize": style.SMALL, "va": "center"}
            ax.text(0.01, at, words[row.drift], look, transform=ax.get_yaxis_transform())
    style.name_rows(ax, [row.layer for row in rows], 40)
    ax.grid(color="#e6e8eb")
    ax.set_xlabel("largest difference, relative to the largest value")
    return ax


def search(record: Superoptimization, ax: Axes | None = None) -> Axes:
    """The cost of each graph that `superoptimize` tried, and the least so far.

    >>> search(graphlab.superoptimize([], progress=False).search(jnp.sin, 1.0)).get_ylabel()
    'cost'
    """
    ax = style.axes(ax, "Graphs tried")
    tried = range(1, len(record.costs) + 1)
    ax.plot(tried, record.costs, ".", color="#b6bcc4", markersize=3)
    ax.step(tried, np.minimum.accumulate(record.costs), where="post", color=style.BLUE)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="graphs", ylabel="cost")
    return ax


def search_path(record: Superoptimization, ax: Axes | None = None) -> Axes:
    """The cost after each rewrite on the way to the best graph.

    >>> search_path(graphlab.superoptimize([], progress=False).search(jnp.sin, 1.0)).get_xlabel()
    'rewrites'
    """
    ax = style.axes(ax, "The way to the best")
    ax.plot([record.costs[0], *(cost for _, cost in record.steps)], "o-", color=style.BLUE)
    ax.axhline(record.costs[0], color=style.GREY, linewidth=1, linestyle="--", zorder=1)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="rewrites", ylabel="cost")
    return ax

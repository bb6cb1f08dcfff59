"""What the plots have in common."""

import contextlib
import functools
import io
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matplotlib import font_manager, rc_context, rcParams, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font

from graphlab.views import markup

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#000000")
BLUE, GREY = COLOURS[0], "#6e7781"
SMALL = 8

Panel = Callable[[Axes], object]
_drawing = threading.Lock()  # Matplotlib's font cache is not safe from two threads.


def axes(ax: Axes | None, title: str, *, height: float = 3.2) -> Axes:
    """`ax`, or a new figure's, in the common style."""
    if ax is None:
        from matplotlib import pyplot  # It picks a backend, which the other views have no use for.

        ax = pyplot.subplots(figsize=(6, height), layout="constrained")[1]
    ax.set_title(title, loc="left", fontsize=10)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=SMALL)
    ax.xaxis.label.set_fontsize(9)
    ax.yaxis.label.set_fontsize(9)
    ax.set_axisbelow(True)
    return ax


def rows_height(rows: int) -> float:
    return 1.0 + 0.21 * max(rows, 3)


def plain(text: str, width: int = 32) -> str:
    """A user's name as a label: matplotlib reads what stands between dollars as mathematics."""
    return markup.clip(text, width).replace("$", r"\$")


def fonts_for(*texts: str) -> list[str]:
    """matplotlib's font, and installed ones for what it lacks, such as Chinese characters."""
    unusual = {character for text in texts for character in text if ord(character) > 0x2FF}
    return [*rcParams["font.family"], *sorted({*filter(None, map(_font_with, unusual))})]


@functools.cache
def _font_with(character: str) -> str | None:
    upright = (font for font in _installed_fonts() if font.style == "normal")
    real = (font for font in upright if not font.name.startswith("Last Resort"))
    return next((font.name for font in real if ord(character) in _characters(font.fname)), None)


@functools.cache
def _installed_fonts() -> list[font_manager.FontEntry]:
    """matplotlib keeps the list that it made on its first run, which lacks any later font."""
    manager = font_manager.fontManager
    for file in sorted({*font_manager.findSystemFonts()} - {f.fname for f in manager.ttflist}):
        with contextlib.suppress(OSError, RuntimeError, NotImplementedError):  # It cannot use all.
            manager.addfont(file)
    return [font for font in manager.ttflist if os.path.exists(font.fname)]


@functools.cache
def _characters(font_file: str) -> frozenset[int]:
    return frozenset(FT2Font(font_file).get_charmap())


def blank(ax: Axes, message: str) -> Axes:
    ax.text(0.5, 0.5, message, ha="center", va="center", color=GREY, transform=ax.transAxes)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    return ax


def write(ax: Axes, text: str, at: tuple[float, float], offset: tuple[int, int], side: str) -> None:
    """Put `text` so many points away from a data point."""
    look: dict[str, Any] = {"ha": side, "fontsize": SMALL, "family": fonts_for(text)}
    ax.annotate(text, at, offset, textcoords="offset points", **look)


def legend(ax: Axes, handles: Mapping[str, Any], **place: Any) -> None:
    labels = [plain(label, 48) for label in handles]
    font = {"size": SMALL, "family": fonts_for(*labels)}
    ax.legend([*handles.values()], labels, prop=font, frameon=False, **place)


def name_rows(ax: Axes, names: Sequence[str], width: int = 32) -> None:
    """Label the rows 0, 1, ... from the top."""
    ax.set_yticks(
        range(len(names)), [plain(name, width) for name in names], family=fonts_for(*names)
    )
    ax.set_ylim(max(len(names), 3) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def ranked_bars(ax: Axes, seconds: Mapping[str, float], top: int) -> Axes:
    """The longest times as bars with their shares, and one bar for the rest."""
    ranked = sorted(seconds.items(), key=lambda item: -item[1])
    colours = [BLUE] * min(len(ranked), top + 1)
    if len(ranked) > top + 1:
        ranked[top:] = [(f"{len(ranked) - top} more", sum(time for _, time in ranked[top:]))]
        colours[-1] = "#b6bcc4"
    total = sum(seconds.values()) or 1.0
    bars = ax.barh(range(len(ranked)), [1e3 * time for _, time in ranked], 0.7, color=colours)
    ax.bar_label(bars, [f"{time / total:.0%}" for _, time in ranked], padding=2, fontsize=SMALL)
    name_rows(ax, [name or "(none)" for name, _ in ranked], 40)
    ax.set_xlabel("ms")
    ax.margins(x=0.15)
    return ax


def ratio_axis(ax: Axes, label: str) -> None:
    """A logarithmic x axis, on which twice as fast and half as fast are as far from 1."""
    ax.set_xscale("log")
    ax.axvline(1, color=GREY, linewidth=1, linestyle="--", zorder=1)
    low, high = ax.get_xlim()
    low, high = min(low, 0.93), max(high, 1.07)
    ax.set_xlim(low, high)
    steps = (1, 2, 5) if high / low > 12 else (1, 1.5, 2, 3, 5, 7)
    ax.xaxis.set_major_locator(
        ticker.LogLocator(subs=steps) if high / low > 2.5 else ticker.MaxNLocator(6)
    )
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}\N{MULTIPLICATION SIGN}"))
    ax.grid(axis="x", color="#e6e8eb")
    ax.set_xlabel(label)


def figure(panels: Sequence[Panel], width: float, height: float) -> str:
    """The panels as HTML images that share `width` inches, and wrap on a narrow page."""
    images = "".join(_image(panel, width / len(panels), height) for panel in panels)
    return f"<div>{images}</div>"


def _image(panel: Panel, width: float, height: float) -> str:
    """Text stays text, so the reader's browser finds a font for any script."""
    with _drawing, rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        page, text = Figure(figsize=(width, height), layout="constrained"), io.StringIO()
        panel(ax := page.subplots())
        page.savefig(text, format="svg", metadata={"Date": None})
    return markup.image(text.getvalue(), ax.get_title("left"))

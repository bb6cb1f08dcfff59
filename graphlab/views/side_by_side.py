"""A change as HTML: the user's lines, two drawings and a diff."""

from collections.abc import Sequence
from html import escape

from graphlab.views import markup
from graphlab.views.changes import DIFF_LINES, Change, Side
from graphlab.views.drawing import Drawing, draw_marked
from graphlab.views.summaries import source_lines

_TINTS = {"-": "rgba(200,55,45,0.16)", "+": "rgba(26,127,69,0.16)", "@": "rgba(128,128,128,0.12)"}


def drawings(change: Change) -> tuple[Drawing, Drawing]:
    before, after = change.before, change.after
    return (
        draw_marked(before.graph, set(before.changed), "removed", change.context),
        draw_marked(after.graph, set(after.changed), "added", change.context),
    )


def side_by_side(change: Change) -> str:
    before, after = drawings(change)

    def column(title: str, verb: str, side: Side, drawing: Drawing) -> str:
        picture = drawing.html(430) if side.graph.nodes else markup.note("No nodes.")
        return markup.heading(title, f"{len(side.changed):,} {verb} {change.remark}") + picture

    pair = markup.columns(
        column("Before", "removed", change.before, before),
        column("After", "added", change.after, after),
    )
    return source_lines(change.lines) + pair + coloured(change.diff())


def coloured(diff: Sequence[str]) -> str:
    lines = [markup.clip(line, 200) for line in diff[:DIFF_LINES]]
    lines += ["@@ and more lines"] * (len(diff) > DIFF_LINES)
    spans = (
        f'<span style="background-color:{_TINTS.get(line[0], "transparent")}">{escape(line)}</span>'
        for line in lines
    )
    return markup.preformatted("\n".join(spans)) if lines else ""

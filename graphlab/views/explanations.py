"""An explanation as HTML: a block for each line that matters."""

from html import escape

from graphlab.measure.explanation import HOW_MEASURED, Explanation, Finding, duration
from graphlab.measure.tables import Table
from graphlab.views import markup, summaries
from graphlab.views.plots.style import BLUE

_BEFORE = "#a8afb8"


def explanation_html(record: Explanation) -> str:
    shown, rest = record.notable()
    longest = max((max(part.before, part.after) for part in shown), default=0.0) or 1.0
    names = [timing.name for timing in record.times.timings]
    everything = markup.folded(f"All {len(record.parts)} lines", summaries.table(record.table()))
    return (
        f'<div style="margin:4px 0;line-height:1.5"><b>{escape(record.name)}</b> takes '
        f"{escape(record.verdict)}</div>"
        + "".join(_remark("Try", text) for text in record.advice)
        + "".join(_block(part, names, longest) for part in shown)
        + (everything if rest else "")
        + markup.note(HOW_MEASURED)
    )


def _block(part: Finding, names: list[str], longest: float) -> str:
    bars = zip(names, (part.before, part.after), (_BEFORE, BLUE), strict=True)
    return (
        '<div style="border-top:1px solid rgba(128,128,128,0.3);padding:6px 0;line-height:1.45">'
        f"<div><b>{escape(part.place)}</b> &nbsp;{markup.inline_code(part.code)}</div>"
        + "".join(_bar(name, seconds, colour, longest) for name, seconds, colour in bars)
        + "".join(_remark(kind, text) for kind, text in part.remarks())
        + (summaries.table(_frames(part)) if part.frames else "")
        + "</div>"
    )


def _bar(name: str, seconds: float, colour: str, longest: float) -> str:
    size = f"width:{0.3 + 55 * seconds / longest:.1f}%;height:9px"
    return (
        f'<div style="font-size:12px"><span style="display:inline-block;{size};'
        f'background-color:{colour}"></span> {duration(seconds)} '
        f'<span style="opacity:0.7">{escape(name)}</span></div>'
    )


def _remark(kind: str, text: str) -> str:
    label = (
        f'<span style="display:inline-block;width:44px;margin-left:-44px;opacity:0.7">{kind}</span>'
    )
    return f'<div style="margin-left:44px;overflow-wrap:anywhere">{label}{escape(text)}</div>'


def _frames(part: Finding) -> Table:
    rows = [
        [
            f"{frame.place} in {frame.source.function}",
            markup.clip(frame.code, 70),
            duration(frame.before),
            duration(frame.after),
        ]
        for frame in part.frames
    ]
    return Table(["inside the library", "code", "before", "after"], rows, labels=2)

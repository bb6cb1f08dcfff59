"""Pieces of HTML. Every function here takes plain text, unless it says that it takes HTML.

Styles are inline and pictures are `<img>`s, since an untrusted notebook keeps nothing else.
"""

import base64
import re
from html import escape

REMOVED, ADDED, FOUND = "#c8372d", "#1a7f45", "#c98a00"
_NARROWEST = 300
_LINE = "#8884"
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")


def clip(text: str, width: int) -> str:
    """At most `width` characters, none of which XML forbids."""
    text = _UNPRINTABLE.sub("\ufffd", text)
    return text if len(text) <= width else text[: width - 1] + "…"


def count(number: int, noun: str) -> str:
    """`count(1200, "node")` is "1,200 nodes"."""
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith(('s', 'h')) else 's'}"


def heading(title: str, detail: str = "") -> str:
    return (
        f'<div style="margin:4px 0;line-height:1.5"><b>{escape(title)}</b> '
        f'<span style="opacity:0.75">{escape(detail)}</span></div>'
    )


def note(text: str) -> str:
    return f'<div style="margin:4px 0;line-height:1.4;opacity:0.75">{escape(text)}</div>'


def alert(text: str) -> str:
    style = f"border-left:4px solid {REMOVED};background-color:rgba(200,55,45,0.1);padding:6px 10px"
    return f'<div style="{style};line-height:1.4;white-space:pre-wrap">{escape(text)}</div>'


def inline_code(text: str) -> str:
    style = "font-size:12px;white-space:pre-wrap;overflow-wrap:anywhere"
    return f'<code style="{style}">{escape(clip(text, 160))}</code>'


def code(text: str) -> str:
    return preformatted(escape(text))


def preformatted(html: str) -> str:
    """Takes HTML."""
    style = "margin:0;padding:6px;font-size:12px;line-height:1.4;white-space:pre"
    return scrolling(f'<pre style="{style}">{html}</pre>', 280)


def image(svg: str, description: str, *, min_width: int = 0) -> str:
    data = base64.b64encode(svg.encode()).decode()
    return (
        f'<img alt="{escape(description)}" style="max-width:100%;min-width:{min_width}px" '
        f'src="data:image/svg+xml;base64,{data}">'
    )


def scrolling(html: str, height: int) -> str:
    """Takes HTML."""
    style = f"max-height:{height}px;overflow:auto;border:1px solid {_LINE}"
    return f'<div style="{style}">{html}</div>'


def folded(title: str, html: str) -> str:
    """Takes HTML, which a click on the title shows."""
    summary = f'<summary style="cursor:pointer;padding:2px 0">{escape(title)}</summary>'
    return f"<details>{summary}{html}</details>"


def inline(html: str) -> str:
    """Takes HTML, and lets it stand in a line."""
    return f'<div style="display:inline-block">{html}</div>'


def columns(*cells: str) -> str:
    """Takes HTML, and sets it side by side, or on a narrow page one under another."""
    width = f"width:{99 // len(cells)}%;min-width:{_NARROWEST}px"
    style = f"display:inline-block;vertical-align:top;{width};margin-right:0.3%"
    return "<div>" + "".join(f'<div style="{style}">{cell}</div>' for cell in cells) + "</div>"

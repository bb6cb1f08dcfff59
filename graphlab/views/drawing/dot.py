"""Boxes and arrows as DOT, and DOT as a picture."""

import collections
import dataclasses
import functools
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from html import escape

import pygraphviz
from matplotlib import colormaps
from matplotlib.colors import to_hex

from graphlab.graph import Captured, Const, Node, Value, ops
from graphlab.graph.printing import describe_params
from graphlab.measure.explanation import duration
from graphlab.views.drawing.outline import Part
from graphlab.views.drawing.wiring import Box, Frame
from graphlab.views.markup import ADDED, FOUND, REMOVED, clip, count

_LONG_EDGE = 30  # Long edges, more than nodes, make layout slow and a drawing hard to follow.
_STDERR = 2
_DPI = {"svg": 64, "png": 200}
_MARKS = {"removed": (REMOVED, "#fde3e0"), "added": (ADDED, "#d9f2e1"), "found": (FOUND, "#fff1bf")}
_PREAMBLE = """digraph graphlab {
graph [fontname="Helvetica" fontsize=10 ranksep=0.2 nodesep=0.2 pad=0.08 tooltip=" "]
node [fontname="Helvetica" fontsize=10 shape=box height=0.25 margin="0.07,0.025" penwidth=0.8]
edge [color="#7a828c" arrowsize=0.55 penwidth=0.8 tooltip=" "]"""


@dataclasses.dataclass(frozen=True)
class Paint:
    """Nodes to single out as "removed", "added" or "found", nodes to fade, and times to show.

    `name` gives a part the id by which a viewer knows its box or its frame.
    """

    mark: str = "found"
    marked: Collection[Part] = ()
    context: Collection[Node] = ()
    seconds: Mapping[Part, float] | None = None
    name: Callable[[Part], str] | None = None


@functools.cache
def _load_fonts() -> None:
    """The bundled Fontconfig warns, once and from C, of settings that are newer than it is."""
    with open(os.devnull, "w") as nowhere:
        saved = os.dup(_STDERR)
        os.dup2(nowhere.fileno(), _STDERR)
        try:
            pygraphviz.AGraph(string="digraph { a }").draw(format="svg", prog="dot")
        finally:
            os.dup2(saved, _STDERR)
            os.close(saved)


def to_svg(dot: str) -> str:
    document = render(dot, "svg").decode()
    return document[document.index("<svg") :]


def render(dot: str, format: str) -> bytes:
    """Lay `dot` out with the Graphviz that pygraphviz bundles."""
    _load_fonts()
    size = f"-Gdpi={_DPI.get(format, 72)}"
    picture: bytes = pygraphviz.AGraph(string=dot).draw(format=format, prog="dot", args=size)
    return picture


def to_dot(frame: Frame, paint: Paint) -> str:
    writer = _Writer(frame, paint)
    return "\n".join([_PREAMBLE, *writer.frame(frame), *writer.edges(), "}"])


def _text(text: str, width: int = 48) -> str:
    """Graphviz reads both entities and backslashes, in labels and in tooltips."""
    return escape(clip(text, width)).replace("\\", "\\\\")


def _grey(text: str, width: int = 48) -> str:
    return f'<font color="#454c54" point-size="9">{_text(text, width)}</font>' if text else ""


def _label(name: str, types: str, lines: Sequence[str]) -> str:
    """Takes markup. An empty cell keeps a name and a type apart whatever font the viewer has."""
    head = f'<td>{name}</td><td width="{3 + len(name) // 6}"></td><td>{types}</td>'
    cells = [f'<table border="0" cellspacing="0" cellpadding="0"><tr>{head}</tr></table>', *lines]
    rows = "".join(f'<tr><td align="center">{cell}</td></tr>' for cell in cells)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{rows}</table>>'


def _types(values: Sequence[Value]) -> str:
    return ", ".join(map(Value.__repr__, values[:2])) + (", …" if len(values) > 2 else "")


def _constant(value: Value) -> str:
    if not (isinstance(value, Const) and value.is_numeric) or value.shape:
        return Value.__repr__(value)
    number = value.numpy().item()
    return f"{number:.4g}" if isinstance(number, float) else str(number)


def _fill(node: Node | None) -> str:
    if node is None:
        return "#eef1f5"
    if node.bodies:
        return "#e6dcf5" if node.fused else "#eef1f5"
    if node.op in ops.PRODUCTS:
        return "#cfe3f7"
    return "#fbe8cf" if node.op.startswith(("reduce", "cum", "arg")) else "#ffffff"


def _contents(part: Part) -> str:
    """What a closed part holds: its first and last scopes, or its most telling ops."""
    if part.members and not (part.members[0].node or part.members[-1].node):
        return f"{clip(part.members[0].label, 22)} … {clip(part.members[-1].label, 22)}"
    held = collections.Counter(node.op for node in (part.body.nodes if part.body else part.nodes))
    ranked = sorted(
        held, key=lambda op: (op in ops.VIEWS, op in ops.PURE and op not in ops.PRODUCTS, -held[op])
    )
    return ", ".join(f"{held[op]} {op}" for op in ranked[:2])


def _title(part: Part) -> str:
    trips = part.node.params["length"] if part.node and part.node.op == "scan" else None
    return part.label if trips is None else f"scan, {trips} trips"


class _Writer:
    def __init__(self, frame: Frame, paint: Paint) -> None:
        self.paint, self.frames = paint, 0
        self.number = {box: index for index, box in enumerate(frame.boxes())}
        self.seconds = {
            box: sum(paint.seconds.get(inner, 0.0) for inner in box.part.walk())
            for box in self.number
            if box.part and paint.seconds is not None
        }
        self.arrows = list(self._arrows())
        self.tagged = {source for source, _, far in self.arrows if far}

    def _arrows(self) -> Iterator[tuple[Box, Box, bool]]:
        """Each arrow, and whether it is long. An input or output stands beside its neighbour."""
        place: dict[Box, int] = {}
        for index, box in enumerate(box for box in self.number if box.part):
            place[box] = index
        for box in self.number:
            near = [place[source] for source in box.sources if source in place]
            here = place.setdefault(box, max(near)) if near else place.get(box)
            for source in box.sources:
                far = here is not None and here - place.setdefault(source, here) > _LONG_EDGE
                yield source, box, far

    def frame(self, frame: Frame) -> Iterator[str]:
        for item in frame.items:
            if isinstance(item, Box):
                yield f"n{self.number[item]} [{self.box(item)}]"
                continue
            self.frames += 1
            marked = item.part in self.paint.marked
            line = _MARKS[self.paint.mark][0] if marked else "#aab2bc"
            yield f'subgraph cluster_{self.frames} {{ style="rounded" color="{line}" labeljust=l'
            title = _title(item.part) or " "
            if self.paint.name:
                yield f'id="{self.paint.name(item.part)}" tooltip="Click the name to close"'
                title = f"[\N{MINUS SIGN}] {title}"
            yield f"margin=6 label=<{_grey(title)}>"
            yield from self.frame(item)
            yield "}"

    def edges(self) -> Iterator[str]:
        for index, (source, box, far) in enumerate(self.arrows):
            tail = f"n{self.number[source]}"
            if far:
                tail, label = f"s{index}", _grey(f"#{self.number[source]} {source.title}", 28)
                yield f'{tail} [shape=plain class="stub" tooltip=" " label=<{label}>]'
            yield f"{tail} -> n{self.number[box]}{' [style=dashed]' if far else ''}"

    def box(self, box: Box) -> str:
        part, paint = box.part, self.paint
        tag = _grey(f"#{self.number[box]} ") if box in self.tagged else ""
        if part is None:
            types = _types(box.values) if len(box.values) < 3 else ""
            label = _label(tag + _text(box.title, 32), _grey(types), [])
            return f'label={label} class="value" tooltip=" " style=rounded color="#c3c9d1"'
        node, line, fill, width = part.node, "#57606a", _fill(part.node), 0.8
        head = f"{tag}<b>{_text(_title(part) or ' ')}</b>", _grey(_types(box.values))
        lines = [_grey(part.own_scope)] if part.own_scope else []
        if node and node.op != ops.KERNEL and (node.fused or not node.bodies):
            given = [*box.weights, *(value for value in node.inputs if isinstance(value, Captured))]
            lines += [_grey(f"with {', '.join(map(_constant, given))}", 34)] if given else []
        is_formula = node and node.op != ops.KERNEL and (node.fused or node.jax_function)
        grouped = bool(part.children) and not is_formula
        if grouped:
            lines.append(_grey(f"{count(part.size, 'node')}: {_contents(part)}", 56))
        if time := self.seconds.get(box):
            share, top = time / sum(self.seconds.values()), max(self.seconds.values())
            fill = to_hex(colormaps["OrRd"](0.4 * time / top))
            if share >= 0.005:
                lines.append(_text(f"{duration(time)}, {share:.0%}"))
        elif paint.seconds is not None:
            fill = "#ffffff"
        marks = sum(inner in paint.marked for inner in part.walk()) if paint.marked else 0
        if marks:
            (line, tint), width = _MARKS[paint.mark], 1.6
            fill = tint if paint.seconds is None else fill
            if part not in paint.marked:
                lines.append(f'<font color="{line}" point-size="9">{marks:,} {paint.mark}</font>')
        elif node in paint.context:
            line, fill = "#c3c9d1", "#ffffff"
        facts = [part.path]
        if node:
            facts = [node.op, describe_params(node), part.scope, str(node.source)]
        tooltip = "&#10;".join(_text(fact, 300) for fact in facts if fact) or " "
        shape = "shape=folder style=filled" if grouped else 'style="rounded,filled"'
        shape += f' id="{paint.name(part)}"' if paint.name else ""
        return (
            f'label={_label(*head, lines)} tooltip="{tooltip}" {shape} penwidth={width} '
            f'color="{line}" fillcolor="{fill}" class="op{f" {paint.mark}" if marks else ""}"'
        )

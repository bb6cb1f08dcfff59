"""Drawings of graphs."""

import dataclasses
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from graphlab.graph import Graph, Node
from graphlab.graph.cached import cached
from graphlab.graph.display import Displayed
from graphlab.graph.importing import as_graph
from graphlab.measure.profiling import Profile
from graphlab.run import Run
from graphlab.views import markup
from graphlab.views.drawing.dot import Paint, render, to_dot, to_svg
from graphlab.views.drawing.heat import heat_caption, seconds_of
from graphlab.views.drawing.outline import Outline
from graphlab.views.drawing.search import find
from graphlab.views.drawing.wiring import wire

_FORMATS = (".svg", ".pdf", ".png", ".dot")


@dataclasses.dataclass(frozen=True, repr=False)
class Drawing(Displayed):
    """A picture of a graph. `closed` names the boxes that `expand=` can open."""

    dot: str
    caption: str
    closed: tuple[str, ...]
    found: tuple[Node, ...] = ()

    @cached
    def svg(self) -> str:
        return to_svg(self.dot)

    def html(self, height: int = 640) -> str:
        """The picture in a frame. It shrinks to fit while it stays legible, and then scrolls."""
        points = int(self.svg.split('"', 2)[1].removesuffix("pt"))
        image = markup.image(self.svg, self.caption, min_width=points)
        framed = (
            f'<div class="gl-paper" style="text-align:center;background-color:white">{image}</div>'
        )
        return markup.scrolling(framed, height)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .svg, .pdf, .png or .dot file."""
        path = Path(path)
        if path.suffix not in _FORMATS:
            raise ValueError(f"A drawing saves as {', '.join(_FORMATS)}, not as {path.name!r}.")
        is_text = path.suffix == ".dot"
        path.write_bytes(self.dot.encode() if is_text else render(self.dot, path.suffix[1:]))

    def __repr__(self) -> str:
        return f"<Drawing: {self.caption}>"


def draw(
    program: Any,
    *,
    search: str = "",
    expand: str | Iterable[str] = (),
    profile: Profile | None = None,
    max_nodes: int = 40,
) -> Drawing:
    """Draw a jaxpr, a `Graph` or the result of a `Run`, in about `max_nodes` boxes at most.

    Scopes, loop bodies and long stretches of nodes are closed until the rest fits. `expand` opens
    some by name. `search` marks, and opens the way to, the nodes whose op, scope, type, source
    line and function hold all of its words. `profile` colours the boxes by measured time.

    >>> jaxpr = jax.make_jaxpr(lambda x: jnp.sin(x) * jnp.cos(x))(jnp.ones(3))
    >>> graphlab.draw(jaxpr, search="cos")
    <Drawing: 3 nodes; 1 found for 'cos'>
    """
    graph = program.graph if isinstance(program, Run) else as_graph(program, "draw")
    outline = Outline(graph, max_nodes)
    for name in [expand] if isinstance(expand, str) else expand:
        outline.expand(name)
    found = find(outline.root, search)
    outline.reveal(marked := set(found))
    if not found or outline.root.size <= max_nodes:  # Or what was found would be hard to spot.
        outline.fill()
    caption = [outline.summary]
    if search.strip():
        caption.append(f"{len(found):,} found for {search!r}")
    seconds = None
    if profile is not None:
        seconds = seconds_of(outline.root, profile)
        caption.append(heat_caption(seconds, profile))
    drawing = _drawn(outline, Paint("found", marked, (), seconds), "; ".join(caption))
    return dataclasses.replace(drawing, found=tuple(part.node for part in found if part.node))


def draw_marked(
    graph: Graph, nodes: Collection[Node], mark: str, context: Collection[Node]
) -> Drawing:
    """`graph` with `nodes` marked as "removed" or "added", and `context` faded."""
    outline = Outline(graph, 24, scopes=len(graph.nodes) > 24)
    marked = {part for part in outline.root.walk() if part.node in nodes} if nodes else set()
    outline.reveal(marked)
    outline.fill(leave=context)
    return _drawn(outline, Paint(mark, marked, context), outline.summary)


def _drawn(outline: Outline, paint: Paint, caption: str) -> Drawing:
    closed = dict.fromkeys(part.path for part in outline.closed() if part.children)
    return Drawing(to_dot(wire(outline, paint.context), paint), caption, tuple(closed))

"""Where a reader is in a graph: which parts are open, what is selected and what was found."""

import dataclasses
from typing import Literal

from graphlab.graph import Graph
from graphlab.measure.profiling import Profile
from graphlab.views.drawing.dot import Paint, to_dot, to_svg
from graphlab.views.drawing.heat import heat_caption, seconds_of
from graphlab.views.drawing.outline import Outline, Part
from graphlab.views.drawing.search import find
from graphlab.views.drawing.wiring import wire
from graphlab.views.viewer.details import details

Move = Literal["start", "stay", "centre"]

_FIRST_BOXES = 40
_MOST_BOXES = 120
"""Beyond this a layout takes too long, so the parts that were opened first close again."""


@dataclasses.dataclass(frozen=True)
class Scene:
    """What the browser shows. It makes the `move` around the box whose id is `selected`."""

    svg: str
    caption: str
    query: str
    position: str
    selected: str
    details: str
    move: Move


class Navigator:
    """Each action changes the scene. However large the graph, only what is open is laid out.

    >>> navigator = Navigator(Graph.from_jaxpr(jax.make_jaxpr(lambda x: x * x * x)(1.0)))
    >>> navigator.search("mul")
    >>> navigator.step(1)
    >>> navigator.scene().position
    '2 of 2'
    """

    def __init__(self, graph: Graph) -> None:
        self.outline = Outline(graph, _FIRST_BOXES)
        self.profile: Profile | None = None
        self.selected: Part | None = None
        self.matches: list[Part] = []
        self._seconds: dict[Part, float] | None = None
        self._query, self._match = "", 0
        self._opened_for_match: list[Part] = []
        self._names: dict[Part, str] = {}
        self._move: Move = "start"
        self._drawn = ("", "")
        self.outline.fill()

    def colour(self, profile: Profile | None) -> None:
        if profile is not self.profile:
            self.profile = profile
            self._seconds = seconds_of(self.outline.root, profile) if profile else None

    def click(self, name: str) -> None:
        """Select a part, and open or close it. A name that is not on show clears the selection."""
        outline = self.outline
        on_show = (part for parts in outline.shown.values() for part in parts)
        part = next((part for part in on_show if self._names.get(part) == name), None)
        self.selected, self._move, self._opened_for_match = part, "stay", []
        if part in outline.shown:
            outline.close(part)
        elif part and part.children:
            outline.open(part)
            self._trim(part)

    def search(self, query: str) -> None:
        self._query, self._match, self.matches = query, 0, find(self.outline.root, query)
        self.selected, self._move = None, "stay"
        self.step(0)

    def step(self, by: int) -> None:
        """Go so many matches on, or back, and round the end."""
        if not self.matches:
            return
        self._match = (self._match + by) % len(self.matches)
        for part in self._opened_for_match:
            self.outline.close(part)
        self.selected, self._move, were_open = (
            self.matches[self._match],
            "centre",
            {*self.outline.shown},
        )
        way = self.outline.show(self.selected)
        self._opened_for_match = [part for part in way if part not in were_open]
        self._trim(self.selected)

    def restart(self) -> None:
        """Back to the first overview."""
        for part in self.outline.shown[self.outline.root]:
            self.outline.close(part)
        self.outline.fill()
        self.selected, self._move, self._opened_for_match = None, "start", []

    def scene(self) -> Scene:
        paint = Paint("found", set(self.matches), (), self._seconds, self.name)
        if (dot := to_dot(wire(self.outline), paint)) != self._drawn[0]:
            self._drawn = dot, to_svg(dot)
        caption = self.outline.summary
        if self.profile and self._seconds is not None:
            caption += f"; {heat_caption(self._seconds, self.profile)}"
        position = f"{self._match + 1:,} of {len(self.matches):,}" if self.matches else "No match"
        return Scene(
            self._drawn[1],
            caption,
            self._query,
            position if self._query.strip() else "",
            self.name(self.selected) if self.selected else "",
            details(self.selected, self._seconds) if self.selected else "",
            self._move,
        )

    def name(self, part: Part) -> str:
        """The id of a part's box in every scene."""
        return self._names.setdefault(part, f"part{len(self._names)}")

    def _trim(self, wanted: Part) -> None:
        needed = {wanted, *self.outline.show(wanted)}
        for part in [part for part in self.outline.shown if part not in needed]:
            if self.outline.boxes > _MOST_BOXES:
                self.outline.close(part)

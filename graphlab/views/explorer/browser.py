"""The Graph tab: the viewer, on the graph before or after a run."""

from typing import Any

import ipywidgets as widgets

from graphlab.graph import Graph
from graphlab.measure.profiling import Profile
from graphlab.run import Run
from graphlab.views.explorer.guard import Guard
from graphlab.views.viewer import Navigator, Viewer

SIDES = ("Optimised", "Original")


class Browser:
    """Each side keeps what is open in it, for as long as its graph stays the same."""

    def __init__(self, guard: Guard, profile_button: widgets.Button) -> None:
        self._graphs: dict[str, Graph] = {}
        self._navigators: dict[str, Navigator] = {}
        self._profiles: dict[str, Profile] = {}
        self.side = guard.on(widgets.Dropdown(options=SIDES, layout={"width": "120px"}), self._draw)
        self.viewer = Viewer()

        def act(_: object, message: dict[str, Any], buffers: object) -> None:
            guard.perform(lambda: self.viewer.act(message))

        self.viewer.on_msg(act)
        self.widget = widgets.VBox([widgets.HBox([self.side, profile_button]), self.viewer])

    def show(self, run: Run, profiles: dict[str, Profile]) -> None:
        self._graphs = dict(zip(SIDES, (run.graph, run.original), strict=True))
        self._profiles = profiles
        self._draw()

    def _draw(self) -> None:
        side, known = self.side.value, self._navigators.get(self.side.value)
        if known is None or not known.outline.graph.same_as(self._graphs[side]):
            self._navigators[side] = Navigator(self._graphs[side])
        self._navigators[side].colour(self._profiles.get(side))
        self.viewer.show(self._navigators[side])

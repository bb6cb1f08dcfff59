"""The widget that carries a navigator's scenes to the browser, and the reader's actions back."""

import dataclasses
from collections.abc import Mapping
from importlib import resources
from typing import Any

import anywidget
import traitlets

from graphlab.views.viewer.navigator import Navigator

_FILES = resources.files(__package__)


class Viewer(anywidget.AnyWidget):  # type: ignore[misc]
    """The browser sends `{"action": ..., "argument": ...}`; its owner passes that to `act`."""

    _esm = _FILES.joinpath("viewer.js").read_text(encoding="utf-8")
    _css = _FILES.joinpath("viewer.css").read_text(encoding="utf-8")
    scene = traitlets.Dict().tag(sync=True)

    navigator: Navigator | None = None

    def show(self, navigator: Navigator) -> None:
        """Draw this navigator. The browser keeps its place if it is the one on show."""
        is_new, self.navigator = navigator is not self.navigator, navigator
        self._send_scene(move="start" if is_new else "stay")

    def act(self, message: Mapping[str, Any]) -> None:
        navigator = self.navigator
        assert navigator
        actions: dict[str, Any] = {
            "click": navigator.click,
            "search": navigator.search,
            "step": navigator.step,
            "restart": lambda _: navigator.restart(),
        }
        actions[message["action"]](message.get("argument"))
        self._send_scene()

    def _send_scene(self, **changes: str) -> None:
        assert self.navigator
        serial = self.scene.get("serial", 0) + 1  # Going to the only match again must move too.
        self.scene = {**dataclasses.asdict(self.navigator.scene()), "serial": serial, **changes}

"""Listening to widgets without losing errors, or answering one's own changes."""

import threading
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from graphlab.views import markup


def error_html(error: BaseException) -> str:
    return markup.alert(markup.clip(f"{type(error).__name__}: {error}", 2000))


class Guard:
    """Jupyter sends a callback's error to a log that nobody sees; this shows it in `message`.

    A message stays until the next action. `afterwards` is called after each.
    """

    def __init__(self, afterwards: Callable[[], object]) -> None:
        self.message = widgets.HTML().add_class("gl-error")
        self._afterwards, self._busy = afterwards, False
        self._turn = threading.RLock()  # A finished job redraws from its own thread.

    def on(self, widget: Any, action: Callable[[], object]) -> Any:
        """Perform `action` when the user clicks or changes `widget`, which is returned."""
        if isinstance(widget, widgets.Button):
            widget.on_click(lambda _: self.perform(action))
        else:
            widget.observe(lambda _: self.perform(action), "value")
        return widget

    def perform(self, action: Callable[[], object]) -> None:
        """Call `action`. The changes that it makes to widgets call nothing further."""
        with self._turn:
            if self._busy:
                return
            self._busy, self.message.value = True, ""
            try:
                action()
                self._afterwards()
            except (Exception, KeyboardInterrupt) as error:
                self.message.value = error_html(error)
            finally:
                self._busy = False

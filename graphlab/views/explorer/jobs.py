"""Slow work in the background, so that the kernel can still hear a click on Stop."""

import threading
from collections.abc import Callable

import ipywidgets as widgets

from graphlab.measure.timing import Progress
from graphlab.views import markup
from graphlab.views.explorer.guard import Guard, error_html


class _Stopped(BaseException):
    """Like Ctrl-C, it must pass through code that records an `Exception` and carries on."""


class Jobs:
    """Runs one job at a time, since two measurements would spoil each other.

    `widget` shows only while a job runs. How one ended goes to the guard's `message`.
    """

    def __init__(self, guard: Guard, finished: Callable[[], object]) -> None:
        self.bar = widgets.FloatProgress(max=1)
        self.stop = widgets.Button(description="Stop")
        self.status = widgets.HTML()
        self.widget = widgets.HBox([self.status, self.bar, self.stop]).add_class("gl-job")
        self.stop.on_click(lambda _: self.cancel())
        self._guard, self._finished = guard, finished
        self._starters: list[widgets.Button] = []
        self._cancelled = threading.Event()
        self._is_wanted = True
        self._thread: threading.Thread | None = None
        self._show("")

    def button(self, label: str, action: Callable[[], object], tooltip: str) -> widgets.Button:
        """A button that is disabled while any job runs."""
        button = widgets.Button(description=label, tooltip=tooltip)
        self._starters.append(self._guard.on(button, action))
        return button

    def start(self, doing: str, work: Callable[[Progress], object]) -> None:
        """Run `work(progress)`; the next call of `progress` after `cancel` ends it."""
        if not self.stop.disabled:
            return
        self._cancelled.clear()
        self._is_wanted = True
        self._show(f"{doing}…")
        self._thread = threading.Thread(target=self._run, args=(work,))
        self._thread.start()

    def cancel(self) -> None:
        if not self.stop.disabled:
            self.status.value = markup.note("Stopping…")
            self._cancelled.set()

    def abandon(self) -> None:
        """Cancel a job whose subject is no longer on show, and say nothing of how it ended."""
        self._is_wanted = False
        self.cancel()

    def wait(self) -> None:
        if self._thread:
            self._thread.join()

    def _run(self, work: Callable[[Progress], object]) -> None:
        outcome = ""
        try:
            work(self._progress)
            self._guard.perform(self._finished)
        except _Stopped:
            outcome = markup.note("Stopped.")
        except Exception as error:
            outcome = error_html(error)
        finally:
            if outcome and self._is_wanted:
                self._guard.message.value = outcome
            self._show("")

    def _progress(self, done: int, total: int) -> None:
        if self._cancelled.is_set() or not threading.main_thread().is_alive():
            raise _Stopped
        self.bar.value = done / total

    def _show(self, doing: str) -> None:
        self.status.value, self.bar.value = doing and markup.note(doing), 0
        self.widget.layout.display = None if doing else "none"
        for button in self._starters:
            button.disabled = bool(doing)
        self.stop.disabled = not doing

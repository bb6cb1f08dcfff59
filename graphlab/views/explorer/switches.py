"""The controls that switch passes and rules on and off, and reorder passes."""

import collections
from collections.abc import Callable
from functools import partial
from html import escape

import ipywidgets as widgets

from graphlab.pipeline import Pipeline, name_of
from graphlab.run import Run
from graphlab.views import markup
from graphlab.views.explorer.edits import Edits
from graphlab.views.explorer.guard import Guard
from graphlab.views.summaries import purpose


class Switches:
    """A row for each of a pipeline's own passes, and a box for each rule or pass inside them."""

    def __init__(self, guard: Guard, change: Callable[[Callable[[Edits], Edits]], object]) -> None:
        self._guard, self._change = guard, change
        self._rows: list[widgets.HBox] = []
        self._own: list[str] = []
        self._inner: dict[str, widgets.Checkbox] = {}
        self._notable: list[str] = []
        self._known: tuple[str, ...] = ()
        self._hits = collections.Counter[str]()
        self._shown: Edits | None = None
        self.passes = widgets.VBox().add_class("gl-passes")
        self.rules = widgets.VBox().add_class("gl-rules")
        self.filter = widgets.Text(placeholder="Find any other rule", layout={"width": "auto"})
        guard.on(self.filter, self._list_rules)
        # The rules come first, so that they stand beside the plots.
        rules = widgets.HTML(markup.heading("Rules and inner passes", "hits"))
        passes = widgets.HTML(markup.heading("Passes", "in order"))
        self.widget = widgets.VBox([rules, self.filter, self.rules, passes, self.passes])

    def show(self, edits: Edits, run: Run | None) -> None:
        items = [edits.base.passes[index] for index in edits.order]
        self._shown, self._own = edits, [name_of(item) for item in items]
        while len(self._rows) < len(items):
            self._rows.append(self._row(len(self._rows)))
        active = {step.name for step in run.steps if step.modified} if run else set()
        stages = {step.stage for step in run.steps if step.modified} if run else set()
        for place, (item, name) in enumerate(zip(items, self._own, strict=True)):
            box, up, down = self._rows[place].children
            _describe(box, name)
            box.value, box.tooltip = name not in edits.dropped, purpose(item)
            up.disabled, down.disabled = place == 0, place == len(items) - 1
            inner = (item, *item.walk()) if isinstance(item, Pipeline) else ()
            worked = any(isinstance(p, Pipeline) and p.name in stages for p in inner)
            (box.remove_class if worked or name in active else box.add_class)("gl-idle")
        self.passes.children = self._rows[: len(items)]
        self._hits = run.hits if run else collections.Counter[str]()
        declined = [note.rule for note in run.declined] if run else []
        self._known = tuple(name for name in edits.base.names if name not in self._own)
        # Whatever is listed stays where it is, so that a box does not move from under the pointer.
        fired = [rule for rule, _ in self._hits.most_common()]
        notable = (*self._notable, *fired, *edits.dropped, *declined, *sorted(active))
        self._notable = [name for name in dict.fromkeys(notable) if name in self._known]
        self._list_rules()

    def forget(self) -> None:
        """Start the list of rules afresh, for another program."""
        self._notable = []

    def _row(self, place: int) -> widgets.HBox:
        def mover(icon: str, by: int, tooltip: str) -> widgets.Button:
            button = widgets.Button(icon=icon, tooltip=tooltip)
            return self._guard.on(button, lambda: self._change(lambda e: e.moved(place, by)))

        up, down = mover("chevron-up", -1, "Run earlier"), mover("chevron-down", 1, "Run later")
        return widgets.HBox([self._checkbox(lambda: self._own[place]), up, down])

    def _checkbox(self, name: Callable[[], str]) -> widgets.Checkbox:
        box = widgets.Checkbox(True, indent=False)
        return self._guard.on(box, lambda: self._change(lambda e: e.switched(name(), on=box.value)))

    def _list_rules(self) -> None:
        assert self._shown
        wanted = self.filter.value.strip().lower()
        names = [n for n in self._known if wanted in n.lower()] if wanted else self._notable
        purposes = {rule.name: purpose(rule) for rule in self._shown.base.rules}
        for name in names:
            if name not in self._inner:
                self._inner[name] = self._checkbox(partial(str, name))
            box, hits = self._inner[name], self._hits[name]
            _describe(box, f"{name} ({hits})" if hits else name)
            box.value, box.tooltip = name not in self._shown.dropped, purposes.get(name, "")
        self.rules.children = [self._inner[name] for name in names]


def _describe(box: widgets.Checkbox, text: str) -> None:
    """A notebook typesets what stands between dollars in a description, unless told not to."""
    box.description_allow_html = "$" in text
    box.description = f'<span class="mathjax_ignore">{escape(text)}</span>' if "$" in text else text

"""The explorer's layout, and what each control does to it."""

from collections.abc import Callable
from functools import partial
from importlib import resources
from typing import Any

import ipywidgets as widgets
from IPython.display import display
from matplotlib.axes import Axes

from graphlab import zoo
from graphlab.levels import LEVELS
from graphlab.measure.timing import Progress
from graphlab.pipeline import Pipeline
from graphlab.run import Run
from graphlab.views import markup, plots, summaries
from graphlab.views.explorer.browser import Browser
from graphlab.views.explorer.edits import Edits
from graphlab.views.explorer.guard import Guard, error_html
from graphlab.views.explorer.jobs import Jobs
from graphlab.views.explorer.session import Findings, Session
from graphlab.views.explorer.stepper import Stepper
from graphlab.views.explorer.still import Still
from graphlab.views.explorer.switches import Switches
from graphlab.views.plots import style
from graphlab.views.report import costs
from graphlab.views.static import to_html

_CHARTS = ("nodes", "hits", "latency")
_PANEL = (2.9, 2.4)
_HINTS = {
    "costs": "Measure latency to see compile time, peak memory and drift too.",
    "tune": "Times the other forms of this pipeline's rules, and verifies the winner.",
    "explain": "Measures each of your lines before and after, and says what was done about it, "
    "why the rest was left, and what to try next.",
}


class Explorer(widgets.VBox):  # type: ignore[misc]
    """Made by `explore`. `pipeline`, `run`, `code` and `findings` follow what is on show."""

    def __init__(self, program: zoo.Program, pipeline: Pipeline) -> None:
        self._own = self._session = Session(program)
        self._given = self._edits = Edits.of(pipeline)
        self.run: Run | None = None
        self._still = Still()
        self.guard = guard = Guard(lambda: self._still.update(self._as_html(), repr(self)))
        self._fresh: set[str] = set()
        self._html: dict[int, tuple[object, str]] = {}
        self.jobs = jobs = Jobs(guard, self._show_findings)

        listed = [(name, size) for size in zoo.SIZES for name in zoo.names()]
        programs = [(program.name, ()), *((f"zoo: {n}, {size}", (n, size)) for n, size in listed)]
        bases = [
            *LEVELS.items(),
            *[(f"yours: {pipeline.name}", pipeline)] * (pipeline not in LEVELS.values()),
        ]
        self.program = guard.on(widgets.Dropdown(options=programs), self._load)
        self.level = widgets.Dropdown(options=bases, value=pipeline)
        guard.on(self.level, lambda: self._edit(lambda _: Edits.of(self.level.value)))
        reset = widgets.Button(description="Reset", tooltip="Undo every edit of the pipeline")
        self.reset = guard.on(reset, lambda: self._edit(lambda _: self._given))
        self.switches = Switches(guard, self._edit)
        self.stepper = Stepper(guard)
        self.browser = Browser(
            guard, jobs.button("Colour by time", self.profile, "Profile both graphs")
        )
        self.budget = widgets.BoundedFloatText(30, min=0, max=3600, description="Seconds")
        self.adopt = guard.on(widgets.Button(description="Use the winner"), self._use_winner)
        names = ("headline", *_CHARTS, "explain", "declined", "costs", "tune", "code")
        self.views = views = {name: widgets.HTML().add_class(f"gl-{name}") for name in names}

        tuner = [
            jobs.button("Start tuning", self.tune, "Time other forms"),
            self.budget,
            self.adopt,
        ]
        explainer = [jobs.button("Measure and explain", self.explain, "Profile both programs")]
        self._pages = {
            "Steps": self.stepper.widget,
            "Graph": self.browser.widget,
            "Explain": widgets.VBox([widgets.HBox(explainer), views["explain"]]),
            "Declined": views["declined"],
            "Costs": views["costs"],
            "Tune": widgets.VBox([widgets.HBox(tuner), views["tune"]]),
            "Code": views["code"],
        }
        # ipywidgets' own Tab can come back dead after a page reload.
        tabs = widgets.ToggleButtons(options=tuple(self._pages)).add_class("gl-tabs")
        self.tabs = guard.on(tabs, self._show_tab)
        timer = jobs.button("Measure latency", self.measure, "Compile and time every iteration")
        top = widgets.HBox([self.program, self.level, timer, self.reset]).add_class("gl-top")
        charts = widgets.HBox([views[name] for name in _CHARTS]).add_class("gl-charts")
        # Progress and errors stand in the middle, within sight of every button that causes them.
        middle = [widgets.HBox([tabs, jobs.widget]).add_class("gl-strip"), guard.message]
        main = widgets.VBox([views["headline"], charts, *middle, *self._pages.values()])
        body = widgets.HBox([self.switches.widget.add_class("gl-side"), main.add_class("gl-main")])
        css = resources.files(__package__).joinpath("explorer.css").read_text() + self._still.css
        sheet = widgets.HTML(f"<style>{css}</style>", layout={"display": "none"})
        super().__init__([sheet, top, body])
        self.add_class("gl-explorer").add_class("mathjax_ignore")
        guard.perform(lambda: self._edit(lambda edits: edits))

    @property
    def pipeline(self) -> Pipeline:
        return self._edits.pipeline

    @property
    def code(self) -> str:
        """Python that makes `pipeline`."""
        return self._edits.code()

    @property
    def findings(self) -> Findings:
        """The `times`, `profiles`, `explanation` and `tuning` of this program and pipeline."""
        return self._session.findings(self._edits)

    def measure(self) -> None:
        """Start timing every iteration in the background. `jobs.wait()` waits for it."""
        self._start("Measuring", self._session.time)

    def profile(self) -> None:
        """Start profiling the original and the optimised program."""
        self._start("Profiling", self._session.profile)

    def explain(self) -> None:
        """Start `graphlab.explain` on this program and pipeline."""
        self._start("Explaining", self._session.explain)

    def tune(self) -> None:
        """Start a search from the current pipeline."""
        self._start("Tuning", partial(self._session.tune, budget=self.budget.value))

    def _start(self, doing: str, tool: Callable[[Edits, Run, Progress], None]) -> None:
        if self.run is None:
            raise ValueError("The pipeline has failed, so there is nothing to measure.")
        self.jobs.start(doing, partial(tool, self._edits, self.run))

    def _load(self) -> None:
        chosen = self.program.value
        self._session = Session(zoo.load(*chosen)) if chosen else self._own
        self.switches.forget()
        self._edit(lambda edits: edits)

    def _use_winner(self) -> None:
        assert self.findings.tuning
        self._edit(partial(Edits.tuned, winner=self.findings.tuning.pipeline))

    def _edit(self, change: Callable[[Edits], Edits]) -> None:
        """Rerun the pipeline. If it fails, nothing of the last run stays on show."""
        self.jobs.abandon()  # This work would disturb its timing.
        self._edits, self.run = change(self._edits), None
        self.level.value, self.reset.disabled = self._edits.base, self._edits == self._given
        self.views["headline"].value = markup.note("Optimising…")
        try:
            self.run = self._session.run(self._edits)
            self.views["headline"].value = summaries.headline(self.run)
        except (Exception, KeyboardInterrupt) as error:
            self.views["headline"].value = error_html(error)
        run = self.run
        self.switches.show(self._edits, run)
        for name, plot in (("nodes", plots.nodes), ("hits", partial(plots.hits, top=10))):
            self.views[name].value = style.figure([partial(plot, run)], *_PANEL) if run else ""
        self._fresh.clear()
        self._show_findings()

    def _show_findings(self) -> None:
        times = self.findings.times
        panel = partial(plots.latency, times, run=self.run) if times else _unmeasured
        self.views["latency"].value = style.figure([panel], *_PANEL) if self.run else ""
        self._fresh &= {"Steps"}
        self._show_tab()

    def _show_tab(self) -> None:
        """Only the tab on show is drawn."""
        tab, run = self.tabs.value, self.run
        for title, page in self._pages.items():
            page.layout.display = None if run and title == tab else "none"
        if run is None or tab in self._fresh:
            return
        if tab == "Steps":
            self.stepper.show(run)
        elif tab == "Graph":
            self.browser.show(run, self.findings.profiles)
        else:
            self.views[tab.lower()].value = self._page(tab.lower(), run)
        self.adopt.disabled = self.findings.tuning is None
        self._fresh.add(tab)

    def _page(self, name: str, run: Run) -> str:
        found = self.findings
        if name == "declined":
            return summaries.declined(run)
        if name == "code":
            return markup.code(self.code)
        if name == "costs":
            table = summaries.timings(found.times) if found.times else markup.note(_HINTS[name])
            return costs(run, found.times) + table
        record = found.tuning if name == "tune" else found.explanation
        return self._drawn(record) if record else markup.note(_HINTS[name])

    def _drawn(self, record: object) -> str:
        """A record as HTML, which is made once."""
        if id(record) not in self._html:
            self._html[id(record)] = record, to_html(record)
        return self._html[id(record)][1]

    def _as_html(self) -> str:
        """The plots, and whatever has been measured and drawn."""
        if self.run is None:
            return str(self.views["headline"].value)
        found, views = self.findings, self.views
        pages = {
            "Latency": found.times and summaries.timings(found.times),
            "Explain": found.explanation and self._drawn(found.explanation),
            "Tune": found.tuning and self._drawn(found.tuning),
            "Steps": "Steps" in self._fresh and self.stepper.view.value,
            "Code": markup.code(self.code),
        }
        charts = "".join(markup.inline(views[name].value) for name in _CHARTS)
        folds = "".join(markup.folded(title, html) for title, html in pages.items() if html)
        return f"{views['headline'].value}<div>{charts}</div>{folds}"

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """The widget, and its plots for a reader who has no kernel."""
        still = self._still.bundle(self._as_html(), repr(self))
        return {**super()._repr_mimebundle_(**options), **still}

    def _ipython_display_(self) -> None:
        display(super()._repr_mimebundle_(), raw=True)
        self._still.display(self._as_html(), repr(self))

    def __repr__(self) -> str:
        return f"<Explorer of {self._session.program.name} under {self.pipeline.name}>"


def _unmeasured(ax: Axes) -> None:
    style.blank(style.axes(ax, "Latency per iteration"), "Not measured yet")

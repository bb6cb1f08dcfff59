"""One program in the explorer: its runs, and all that has been measured of it."""

import dataclasses
from typing import Any

from graphlab import measure, studies
from graphlab.levels import O0
from graphlab.measure import Comparison, Profile
from graphlab.measure.executable import Subject
from graphlab.measure.timing import Progress
from graphlab.run import Run
from graphlab.studies import Tuning
from graphlab.views.explorer.browser import SIDES
from graphlab.views.explorer.edits import Edits
from graphlab.zoo import Program


@dataclasses.dataclass
class Findings:
    """What has been measured under one pipeline."""

    times: Comparison | None = None
    profiles: dict[str, Profile] = dataclasses.field(default_factory=dict)
    tuning: Tuning | None = None


class Session:
    """Traces the program once. Measurements are kept, so undoing an edit brings its own back."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._subject = Subject(program.fn, program.args, program.options)
        self._findings: dict[Edits, Findings] = {}

    def run(self, edits: Edits) -> Run:
        return self._subject.run(edits.pipeline)

    def findings(self, edits: Edits) -> Findings:
        return self._findings.setdefault(edits, Findings())

    def time(self, edits: Edits, progress: Progress) -> None:
        self.findings(edits).times = self._call(measure.by_iteration, edits, progress=progress)

    def profile(self, edits: Edits, progress: Progress) -> None:
        for done, (side, version) in enumerate(zip(SIDES, (edits, Edits.of(O0)), strict=True)):
            progress(done, len(SIDES))
            self.findings(edits).profiles[side] = self._call(measure.profile, version)

    def tune(self, edits: Edits, progress: Progress, budget: float) -> None:
        tuning = self._call(studies.search, edits, progress=progress, budget=budget)
        self.findings(edits).tuning = self.findings(edits.tuned(tuning.pipeline)).tuning = tuning

    def _call(self, tool: Any, edits: Edits, **settings: Any) -> Any:
        program = self.program
        return tool(
            program.fn, *program.args, pipeline=edits.pipeline, **settings, **program.options
        )

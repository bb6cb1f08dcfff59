"""One program in the explorer: its runs, and all that has been measured of it."""

import dataclasses

from graphlab import studies
from graphlab.measure import Comparison, Explanation, Profile
from graphlab.measure.comparing import time_iterations
from graphlab.measure.executable import Subject
from graphlab.measure.explaining import explain_run
from graphlab.measure.profiling import Profiler, profile_of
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
    explanation: Explanation | None = None


class Session:
    """Traces the program once, and every view and measurement is of that trace.

    Measurements are kept, so undoing an edit brings its own back. Each takes the run on show.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self._subject = Subject(program.fn, program.args, program.options)
        self._findings: dict[Edits, Findings] = {}

    def run(self, edits: Edits) -> Run:
        return self._subject.run(edits.pipeline)

    def findings(self, edits: Edits) -> Findings:
        return self._findings.setdefault(edits, Findings())

    def time(self, edits: Edits, run: Run, progress: Progress) -> None:
        options = edits.pipeline.compiler_options
        self.findings(edits).times = time_iterations(self._subject, run, options, progress=progress)

    def profile(self, edits: Edits, run: Run, progress: Progress) -> None:
        versions = zip(
            (run.graph, run.original), (edits.pipeline.compiler_options, {}), strict=True
        )
        for done, (side, version) in enumerate(zip(SIDES, versions, strict=True)):
            progress(done, len(SIDES))
            charges = Profiler(self._subject, *version).charges()
            self.findings(edits).profiles[side] = profile_of(charges)

    def explain(self, edits: Edits, run: Run, progress: Progress) -> None:
        found, program = self.findings(edits), self.program
        record = explain_run(program.fn, self._subject, edits.pipeline, run, progress=progress)
        found.explanation = dataclasses.replace(record, name=program.name)
        found.profiles.update(zip(SIDES, (record.after, record.before), strict=True))

    def tune(self, edits: Edits, run: Run, progress: Progress, budget: float) -> None:
        settings = {"pipeline": edits.pipeline, "progress": progress, "budget": budget}
        tuning = self._subject.replayed(studies.search, **settings)
        self.findings(edits).tuning = self.findings(edits.tuned(tuning.pipeline)).tuning = tuning

"""The user's passes whose work XLA reverses, as it does by merging what a pass has recomputed."""

import collections
import dataclasses
import functools

from graphlab import passes
from graphlab.checking.differences import drift
from graphlab.levels import LEVELS
from graphlab.measure.executable import Executable, Subject
from graphlab.measure.hlo_text import Hlo
from graphlab.pipeline import PassError, Pipeline, name_of, stages
from graphlab.run import Run

_PLUMBING = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast")


def checked_version(subject: Subject, name: str, pipeline: Pipeline) -> tuple[Run, Executable]:
    """`Subject.optimized`, whose executable names the passes that XLA has undone.

    It compiles once more for each pass of the user's that changed the graph, without that pass.
    """
    run, ours = subject.optimized(name, pipeline)
    own = [step for step in run.steps if step.modified and step.name not in _built_in_names()]
    undone = []
    for own_pass in dict.fromkeys(step.name for step in own):
        grew = any(s.nodes_after > s.nodes_before for s in own if s.name == own_pass)
        try:
            other_run, other = subject.optimized(name, pipeline.without(own_pass))
        except PassError:  # Another of the user's passes relies on this one.
            continue
        if other_run.graph.key == run.graph.key:  # A later pass has undone it, and not XLA.
            continue
        same = ours.hlo.same_as(other.hlo) or (
            grew and _work(ours.hlo) == _work(other.hlo) and ours.peak_bytes == other.peak_bytes
        )
        # The HLO does not show large constants, so the results must agree too.
        if same and not drift(other(*other.args), ours(*ours.args)):
            undone.append(own_pass)
    return run, dataclasses.replace(ours, undone=tuple(undone))


def _work(hlo: Hlo) -> collections.Counter[tuple[str, str]]:
    """The instructions, whatever their order."""
    every = (op for body in hlo.computations.values() for op in body)
    return collections.Counter((op.opcode, op.type) for op in every if op.opcode not in _PLUMBING)


@functools.cache
def _built_in_names() -> frozenset[str]:
    exported = (getattr(passes, name) for name in passes.__all__)
    return frozenset(map(name_of, stages([*LEVELS.values(), *exported]).walk()))

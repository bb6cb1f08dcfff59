"""The record of a pipeline's work."""

import collections
import dataclasses
import os
from typing import Any

from graphlab.columns import aligned
from graphlab.graph import Declined, Graph, Hit, Note, compat, ops
from graphlab.graph.cached import cached
from graphlab.graph.display import Displayed, save_report
from graphlab.graph.opaque import describe_opaque


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Step:
    """One pass in one iteration. Iterations count from 1, straight through nested pipelines."""

    iteration: int
    name: str
    stage: str
    before: Graph
    graph: Graph
    notes: tuple[Note, ...]
    seconds: float

    @property
    def modified(self) -> bool:
        return not self.graph.same_as(self.before)

    @property
    def nodes_before(self) -> int:
        return self.before.size

    @property
    def nodes_after(self) -> int:
        return self.graph.size

    @property
    def removed(self) -> int:
        """How many nodes fewer the graph has; 0 if it grew."""
        return max(0, self.nodes_before - self.nodes_after)

    @property
    def rewrites(self) -> tuple[Hit, ...]:
        return tuple(note for note in self.notes if isinstance(note, Hit))

    @property
    def hits(self) -> collections.Counter[str]:
        return collections.Counter(hit.rule for hit in self.rewrites)

    @property
    def fused(self) -> int:
        """How many rewrites made a fused op."""
        return sum(any(node.fused for node in hit.after) for hit in self.rewrites)

    def __repr__(self) -> str:
        sizes = f"{self.nodes_before} -> {self.nodes_after} nodes"
        return f"<Step {self.iteration} {self.name}: {sizes if self.modified else 'no change'}>"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Run(Displayed):
    """What a pipeline did to a program. `print(run)` gives a report.

    `still_firing` names the rules and passes that were still at work when a pipeline reached
    its iteration limit; it is empty if each reached a fixed point.

    >>> run = graphlab.O1.run(jax.make_jaxpr(lambda x: jnp.sin(x * 1))(jnp.ones(3)))
    >>> dict(run.hits), run.stopped
    ({'identity': 1}, 'fixed point')
    """

    name: str
    original: Graph
    graph: Graph
    steps: tuple[Step, ...]
    still_firing: tuple[str, ...]
    platform: str

    @property
    def jaxpr(self) -> compat.Jaxpr:
        return self.graph.to_jaxpr()

    @property
    def iterations(self) -> int:
        return self.steps[-1].iteration if self.steps else 0

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    @property
    def converged(self) -> bool:
        return not self.still_firing

    @property
    def stopped(self) -> str:
        """Why the pipeline stopped."""
        if self.converged:
            return "fixed point"
        return f"iteration limit, with {', '.join(self.still_firing)} still firing"

    @cached
    def rewrites(self) -> tuple[Hit, ...]:
        """Every applied match, in order."""
        return tuple(hit for step in self.steps for hit in step.rewrites)

    @cached
    def hits(self) -> collections.Counter[str]:
        """How often each rule fired."""
        return collections.Counter(hit.rule for hit in self.rewrites)

    @cached
    def declined(self) -> tuple[Declined, ...]:
        """Each declined match once, less those where the rule fired later."""
        standing: dict[tuple[str, int], Declined] = {}
        for note in (note for step in self.steps for note in step.notes):
            place = note.rule, id(note.node.source_info)
            if isinstance(note, Declined):
                standing[place] = note
            else:
                standing.pop(place, None)
        distinct = {(n.rule, n.reason, n.source, n.site): n for n in standing.values()}
        return tuple(distinct.values())

    @cached
    def kernels(self) -> tuple[Any, ...]:
        """The kernels in the result. Each has its `graph`, its `schedule` and its `assembly`."""
        marked = (node.params for node in self.graph.walk() if node.op == ops.KERNEL)
        return tuple(params[ops.KERNEL] for params in marked if params)

    def report(self) -> str:
        """The passes that changed the graph, the hits and the declined matches, as text."""
        rows = [
            (s.iteration, s.name, s.nodes_before, s.nodes_after, s.fused, f"{1e3 * s.seconds:.1f}")
            for s in self.steps
            if s.modified
        ]
        parts = [repr(self)[1:-1]]
        if rows:
            header = ("iteration", "pass", "before", "after", "fused", "ms")
            parts.append(aligned([header, *rows], "><>>>>"))
        if self.hits:
            parts.append(aligned([("rule", "hits"), *self.hits.most_common()], "<>"))
        if self.kernels:
            parts.append("\n".join(map(repr, self.kernels)))
        if self.declined:
            parts.append("\n".join(map(repr, self.declined)))
        if self.graph.opaque:
            parts.append(describe_opaque(self.graph.opaque))
        return "\n\n".join(parts)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the run as one self-contained HTML report."""
        save_report(self, path)

    def __str__(self) -> str:
        return self.report()

    def __repr__(self) -> str:
        return (
            f"<{self.name} for {self.platform}: {self.original.size} -> {self.graph.size} nodes in "
            f"{self.iterations} iterations, {self.seconds:.2f} s; {self.stopped}>"
        )

"""The small changes to a pipeline that `tune` may try, the most promising first."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from graphlab.graph import Graph, Hit, Node, Note, flops
from graphlab.levels import O1
from graphlab.passes import normalise
from graphlab.pipeline import Pipeline
from graphlab.rewriting.rules import KEEP
from graphlab.run import Run

CPU_OPTIONS: Sequence[Mapping[str, Any]] = (
    {
        "xla_cpu_experimental_ynn_fusion_type": (
            "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
        )
    },
    {"xla_cpu_prefer_vector_width": 512},
    {"xla_cpu_experimental_ynn_fusion_type": ""},
)
"""XLA's options that are worth a try on a CPU. None of them relaxes arithmetic."""

_CLEAN_UPS = frozenset({*O1.names, *normalise.names, "avoid_miscompiles"})
_FLOPS_PER_BYTE = 8  # Roughly what a CPU computes in the time that it takes to move a byte.
_SMALLEST_SHARE = 0.001


@dataclasses.dataclass(frozen=True)
class Move:
    """One change: forms to choose, a pass or rule to drop, or options for XLA.

    `part_of` is the label of a wider change that includes this one.
    """

    label: str
    choices: Mapping[str, str] = dataclasses.field(default_factory=dict)
    dropped: tuple[str, ...] = ()
    xla_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    part_of: str = ""

    def __call__(self, pipeline: Pipeline) -> Pipeline:
        edited = pipeline.choosing(self.choices).without(*self.dropped)
        options = {**pipeline.compiler_options, **self.xla_options}
        return dataclasses.replace(edited, compiler_options=options)


def option_moves(alternatives: Sequence[Mapping[str, Any]]) -> list[Move]:
    return [
        Move(", ".join(f"{key}={value!r}" for key, value in options.items()), xla_options=options)
        for options in alternatives
    ]


def moves(pipeline: Pipeline, run: Run) -> list[Move]:
    """What could be done differently in `run`, by the estimated cost of the ops concerned."""
    whole = sum(trips * _cost(node) for node, trips in _trips(run.original) if not node.bodies)
    ranked = sorted(_weighed_moves(pipeline, run), key=lambda pair: -pair[0])
    return [move for weight, move in ranked if weight >= _SMALLEST_SHARE * whole]


def _weighed_moves(pipeline: Pipeline, run: Run) -> Iterator[tuple[float, Move]]:
    labels_only = {rule.name for rule in pipeline.rules if rule.kind}
    droppable, standing = set(pipeline.names), set(run.declined)
    sites: dict[tuple[str, str], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    forms: dict[str, tuple[str, ...]] = {}
    switches: dict[str, float] = defaultdict(float)
    for step in run.steps:
        notes = [note for note in step.notes if isinstance(note, Hit) or note in standing]
        if not notes or step.name in _CLEAN_UPS:
            continue
        trips = {id(node.source_info): count for node, count in _trips(step.before)}
        for note in notes:
            weight = trips.get(id(note.node.source_info), 1) * _weight(note)
            if note.forms:
                forms[note.rule] = note.forms
                sites[note.rule, getattr(note, "form", KEEP)][note.site] += weight
            elif isinstance(note, Hit) and note.rule not in labels_only:
                switches[note.rule if note.rule in droppable else step.name] += weight

    for (rule, current), weights in sites.items():
        for form in (form for form in (*forms[rule], KEEP) if form != current):
            # A cost model is seldom wrong about every site, or about leaving the plain form.
            odds = 0.5 if form == KEEP else 1.0
            label = f"{rule}: {form} for {current}"
            yield odds * sum(weights.values()), Move(label, dict.fromkeys(weights, form))
            for site, weight in weights.items() if len(weights) > 1 else ():
                yield odds * weight, Move(f"{site}: {form}", {site: form}, part_of=label)
    for name, weight in switches.items():
        yield 0.25 * weight, Move(f"without {name}", dropped=(name,))


def _weight(note: Note) -> float:
    return sum(map(_cost, getattr(note, "before", None) or [note.node]))


def _cost(node: Node) -> float:
    moved = sum(value.nbytes for value in (*node.inputs, *node.outputs))
    return flops(node) + _FLOPS_PER_BYTE * moved


def _trips(graph: Graph, times: int = 1) -> Iterator[tuple[Node, int]]:
    """Every node, and how often it runs; a `while` is taken to go round ten times."""
    for node in graph.nodes:
        yield node, times
        rounds = {"scan": node.params.get("length", 1), "while": 10}.get(node.op, 1)
        for body in node.bodies:
            yield from _trips(body, times * rounds)

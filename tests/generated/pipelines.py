"""The pipelines that are tried. To try another kind, register a function that draws one."""

import dataclasses
import functools

import graphlab
from graphlab import passes, targets
from graphlab.pipeline import name_of
from tests.kernels.support import machine

_OPT_IN = ("assume_finite", "cudnn_attention")
_PASSES = [name for name in passes.__all__ if name not in _OPT_IN]
_EXACT = {"inline", "simplify", "fold_constants", "cse", "dce", "normalise"}
KERNEL_RULES = [rule.name for rule in passes.compile_kernels.rules]
TURNS = max(len(rule.forms) for rule in graphlab.O3.rules)


@dataclasses.dataclass(frozen=True)
class Variant:
    """A pipeline, and what it promises beyond the contract of `O3`."""

    pipeline: graphlab.Pipeline
    name: str
    exact: bool = False  # It is held to the contract of `O1`.
    settles: bool = False  # It leaves even a fresh copy of its result alone.
    machine: object = None  # What its kernels are planned for, if not the host.


VARIANTS = {}
"""Functions from a `Draw` to a `Variant`, with how often each is drawn."""


def variant(weight):
    def register(draw):
        VARIANTS[draw] = weight
        return draw

    return register


@functools.cache
def forced(level, turn):
    """`level` with its cost models overruled, so that tiny arrays get the forms of large ones.

    It makes no kernels, which would leave nothing for those forms.
    """
    forms = {rule.name: list(rule.forms) for rule in level.rules if rule.pick}
    forms |= {name: ["keep"] for name in KERNEL_RULES if name in forms}
    return level.choosing({name: each[turn % len(each)] for name, each in forms.items()})


@variant(weight=7)
def forced_forms(g, level=graphlab.O3):
    turn = g.rng.randrange(TURNS)
    return Variant(forced(level, turn), f"O3 with forms {turn}")


WITH_KERNELS = graphlab.O3.choosing(dict.fromkeys(KERNEL_RULES, "kernel"))


@variant(weight=8)
def forced_kernels(g):
    """Kernels wherever they are possible, mostly with tiny tiles, at times for an older CPU."""
    name = g.pick("tiled", "tiled", "tiled", "host", "avx2", "baseline")
    planned_for = targets.host() and machine(name)
    return Variant(WITH_KERNELS, f"O3 with {name} kernels", machine=planned_for)


@variant(weight=6)
def default_level(g):
    level = g.pick(graphlab.O3, graphlab.O3, graphlab.O3, graphlab.O2)
    return Variant(level, level.name)


@variant(weight=2)
def exact_level(g):
    return Variant(graphlab.O1, "O1", exact=True, settles=True)


def _anew(graph):
    """The graph as another program would meet it: a plain jaxpr, of unknown origin."""
    return graphlab.Graph.from_jaxpr(graph.replace().to_jaxpr())


@variant(weight=1)
def level_twice(g):
    level = default_level(g).pipeline
    first = forced_forms(g, level).pipeline
    return Variant(graphlab.stages([first, _anew, level]), f"{level.name} twice")


def _forgetful(name):
    """A pass that no pipeline can skip on its own result, and so must truly settle."""
    item = getattr(passes, name)

    def run(graph):
        return item(graph)

    run.__name__ = name_of(item)
    return run


@variant(weight=2)
def one_pass(g):
    name = g.pick(*_PASSES)
    return Variant(graphlab.pipeline([_forgetful(name)]), name, name in _EXACT, settles=True)


@variant(weight=2)
def any_order(g):
    names = [g.pick(*_PASSES) for _ in range(g.pick(3, 6, 10))]
    return Variant(graphlab.stages(map(_forgetful, names)), ", ".join(names), set(names) <= _EXACT)

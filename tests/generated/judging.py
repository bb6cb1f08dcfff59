"""Holding a case to the contract. What is judged is compiled as it is for users."""

import dataclasses
import functools
import warnings

import jax
import numpy as np
from jax.extend.core import check_jaxpr, jaxpr_as_fun

import graphlab
from graphlab import Graph, targets
from graphlab.graph import compat
from tests.generated import calling
from tests.generated.comparing import difference
from tests.generated.operations import widened
from tests.generated.primitives import EVENTS, TAP
from tests.generated.trials import ORDINARY, trials

_AS_WRITTEN = {
    **compat.QUICK_CPU_COMPILATION,
    "xla_cpu_enable_fast_min_max": False,
    "xla_allow_excess_precision": False,
}
_MIB = 2**20
_HUGE = 2**27
"""About how many elements the largest array has when only memory is judged."""


class Broken(AssertionError):
    """`kind` is the promise that was broken. Without any one of the `culprits` it is kept."""

    def __init__(self, kind, detail, trial=None, culprits=()):
        self.kind, self.detail, self.trial = kind, detail, trial
        self.summary = f"{kind}: {', '.join(culprits) or 'no one rule'}"
        super().__init__(f"{self.summary}: {f'on {trial}, ' if trial else ''}{detail}")


def check(case):
    """Raise `Broken` unless the case keeps the contract."""
    with (
        jax.enable_x64(case.program.x64),
        targets.assuming(case.variant.machine or targets.host()),
        np.errstate(all="ignore"),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("error", ".* is not optimised")  # It would fall back to `jax.jit`.
        try:
            _judge(case)
        except Broken as error:
            detail = f"{error.detail}\n{case}\n{Graph.from_jaxpr(case.program.jaxpr)}"
            culprits = _culprits(dataclasses.replace(case, trial=error.trial or ORDINARY))
            raise Broken(error.kind, detail, error.trial, culprits) from error.__cause__


def _judge(case):
    if case.route == "memory":
        return _judge_memory(case)
    if case.route == "jaxpr" or case.variant.exact:
        run = _judge_run(case)
        if case.route == "jaxpr" and run.graph.same_as(run.original):
            return None
        if case.variant.exact and not run.graph.same_as(run.original):
            _judge_bits(case, run.jaxpr)
    ours = jax.jit(_function(run.jaxpr)) if case.route == "jaxpr" else _optimized(case)
    return _judge_calls(case, ours)


def _culprits(case):
    """The rules and passes without which the case passes."""
    program, pipeline = case.program, case.variant.pipeline
    names = set()
    used = (lambda: _huge(program)) if case.route == "memory" else (lambda: _meaning(case))
    for trace in (lambda: program.jaxpr), used:
        try:
            run = pipeline.run(trace(), device=case.device)
        except Exception:
            continue
        names |= {name for step in run.steps if step.modified for name in step.hits or [step.name]}

    def cures(name):
        variant = dataclasses.replace(case.variant, pipeline=pipeline.without(name))
        try:
            _judge(dataclasses.replace(case, variant=variant))
        except Broken:
            return False
        return True

    # Taking away a clean-up often keeps a later rule from matching, so those are asked last.
    names &= set(pipeline.names)
    tidying = names & set(graphlab.O1.names)
    return [*filter(cures, sorted(names - tidying))] or [*filter(cures, sorted(tidying))]


def _function(jaxpr):
    return lambda *args: jaxpr_as_fun(jaxpr)(*args)


def _optimized(case, jaxpr=None):
    fn = _function(jaxpr or case.program.jaxpr)
    return graphlab.optimize(fn, pipeline=case.variant.pipeline, device=case.device)


def _meaning(case):
    """The jaxpr whose results and derivatives the case must give. graphlab has no part in it."""
    transformation = calling.MEANINGS.get(case.transformation, case.transformation)
    if transformation is calling.call:
        return case.program.jaxpr
    fn = transformation(jax.jit(_function(case.program.jaxpr)))
    return jax.make_jaxpr(fn)(*case.program.args)


def _judge_run(case):
    """What a pipeline promises of the jaxpr that it returns, apart from its values."""
    given, pipeline = case.program.jaxpr, case.variant.pipeline
    before = Graph.from_jaxpr(given).key
    try:
        run = pipeline.run(given, device=case.device)
        check_jaxpr(run.jaxpr.jaxpr)
    except Exception as error:
        raise Broken("raises", repr(error)) from error
    if Graph.from_jaxpr(given).key != before:
        raise Broken("input", "the pipeline changed it")
    if (run.jaxpr.in_avals, run.jaxpr.out_avals) != (given.in_avals, given.out_avals):
        raise Broken("interface", f"{run.jaxpr.in_avals} to {run.jaxpr.out_avals}")
    if run.graph.same_as(run.original):
        return run
    asked, kept = _precisions(run.original), _precisions(run.graph)
    if None not in asked and asked and not kept <= asked:
        raise Broken("precision", f"{asked} became {kept}")
    if case.variant.settles:
        again = pipeline.run(run.graph.replace(), device=case.device)
        if not run.converged or again.graph.key != run.graph.key:
            raise Broken("second run", f"it changed a copy of the result: {dict(again.hits)}")
    return run


def _precisions(graph):
    return {node.params["precision"] for node in graph.walk() if "precision" in node.params}


def _trials(case):
    named = trials(case.program.args)
    return {case.trial: named[case.trial]} if case.trial else named


def _judge_bits(case, jaxpr):
    """An exact pipeline changes no arithmetic, so no result moves at all.

    XLA does change arithmetic, and differently once a constant has been folded, so it is kept
    from that. It is let simplify on a second try, since the pipeline may drop `x + 0` as it does.
    """

    @functools.cache
    def both(disabled):
        options = {**_AS_WRITTEN, "xla_disable_hlo_passes": disabled}
        return [
            jax.jit(_function(j), compiler_options=options) for j in (case.program.jaxpr, jaxpr)
        ]

    def moved(args, disabled):
        for i, pair in enumerate(zip(*(fn(*args) for fn in both(disabled)), strict=True)):
            want, got = (widened(y, y.dtype) for y in pair)
            if (at := (want != got) & ~(np.isnan(want) & np.isnan(got))).any():
                return f"result {i} is {got[at][0]}, not {want[at][0]}"
        return None

    for name, args in _trials(case).items():
        if (found := moved(args, "constant_folding,algsimp")) and moved(args, "constant_folding"):
            raise Broken("arithmetic", found, name)


def _observed(case, fn):
    """A function from arguments to what a user sees: the outputs, and the callbacks in order."""
    transformed = case.transformation(fn)
    if case.transformation is not calling.call:
        transformed = jax.jit(transformed)

    def observe(args):
        jax.effects_barrier()
        EVENTS.clear()
        outputs = jax.block_until_ready(transformed(*case.placement(args)))
        jax.effects_barrier()
        return outputs, list(EVENTS)

    return observe


def _judge_calls(case, fn):
    program = case.program
    ours, jit = _observed(case, fn), _observed(case, jax.jit(_function(program.jaxpr)))
    try:
        meaning = _meaning(case)
    except Exception:
        return _judge_plainly(case, fn)
    try:
        ours(program.args)
    except Exception as error:
        try:
            jit(program.args)
        except Exception:
            return _judge_plainly(case, fn)
        raise Broken("raises", repr(error)) from error

    for name, args in _trials(case).items():
        outputs, events = ours(args)
        if args is program.args:
            _judge_interface(case, meaning, outputs, lambda: jit(program.args)[0])
        if (events or meaning.effects) and events != (want := jit(args)[1]):
            # Under `grad`, JAX repeats the callbacks of some loops and hoists those of others.
            # Which it does depends on the jaxpr, so another may have those of a plain call.
            plain = dataclasses.replace(case, transformation=calling.call)
            once = _observed(plain, jax.jit(_function(program.jaxpr)))
            if case.route != "jaxpr" or TAP in want or events != once(args)[1]:
                raise Broken("effects", f"{events}, not {want}", name)
        run_jit = functools.partial(lambda args: jit(args)[0], args)
        exact = case.variant.exact
        if found := difference(
            meaning, program.dtype, args, outputs, run_jit, keeps_infinities=exact
        ):
            raise Broken("results", found, name)
    return None


def _judge_plainly(case, fn):
    """JAX itself refuses this use of the program, so a plain call is judged in its place."""
    plain = dataclasses.replace(case, transformation=calling.call, placement=calling.anywhere)
    if (case.transformation, case.placement) == (plain.transformation, plain.placement):
        raise ValueError(f"JAX cannot run the program that was drawn: {case}")
    return _judge_calls(plain, fn)


def _judge_interface(case, meaning, outputs, run_jit):
    def types(avals):
        return [(aval.shape, aval.dtype) for aval in avals]

    def devices(outputs):
        return [sorted(device.id for device in y.devices()) for y in jax.tree.leaves(outputs)]

    if (got := types(jax.tree.leaves(outputs))) != (want := types(meaning.out_avals)):
        raise Broken("interface", f"the types are {got}, not {want}")
    if case.placement is not calling.anywhere and devices(outputs) != (want := devices(run_jit())):
        raise Broken("placement", f"the results are on {devices(outputs)}, not {want}")


def _huge(program):
    """The program over so large a batch of its first argument that it can only be compiled."""
    if program.jaxpr.effects:
        raise ValueError("Under `vmap`, JAX writes a callback out once for each row.")
    first, *rest = program.args
    nodes = Graph.from_jaxpr(program.jaxpr).walk()
    largest = max([1, first.size, *(v.size for n in nodes for v in n.outputs if v.is_array)])
    batch = jax.ShapeDtypeStruct((_HUGE // largest, *first.shape), first.dtype)
    return jax.make_jaxpr(jax.vmap(_function(program.jaxpr), (0, *[None] * len(rest))))(
        batch, *rest
    )


def _judge_memory(case):
    try:
        jaxpr = _huge(case.program)
    except Exception:
        return _judge(dataclasses.replace(case, route="optimize"))
    specs = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in jaxpr.in_avals]

    def scratch(fn):
        return fn.lower(*specs).compile().memory_analysis().temp_size_in_bytes / _MIB

    try:
        got = scratch(_optimized(case, jaxpr))
    except Exception as error:
        scratch(jax.jit(_function(jaxpr)))
        raise Broken("raises", repr(error)) from error
    if got > 64 and got > 1.5 * (want := scratch(jax.jit(_function(jaxpr)))) + 64:
        raise Broken("memory", f"{got:.0f} MiB of scratch, not {want:.0f}, for {specs[0].shape}")
    return None

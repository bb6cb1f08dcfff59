"""Checking that two programs give the same results."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from graphlab.calling.flattening import FlatCall
from graphlab.calling.jitting import origin_of
from graphlab.checking.calls import Call
from graphlab.checking.gradients import differentiated, float_inputs, result_names
from graphlab.checking.judging import Coverage, Judge, Skipped, Verification, VerificationError
from graphlab.checking.observing import Observed
from graphlab.checking.programs import check_arguments, is_made_of_passes
from graphlab.graph import Graph, compat
from graphlab.graph.checking import check_interface
from graphlab.graph.importing import as_graph
from graphlab.pipeline import Pipeline, as_pipeline
from graphlab.run import Run

__all__ = ["Verification", "VerificationError", "verify"]


def verify(
    before: Any,
    after: Any,
    *args: Any,
    rtol: float | None = None,
    atol: float | None = None,
    gradients: bool = False,
    fresh: bool = True,
    special: bool = True,
    seed: int = 0,
    kwargs: dict[str, Any] | None = None,
    **options: Any,
) -> Verification:
    """Run both programs the same way, and raise `VerificationError` if a result or effect differs.

    Each is a function, a jaxpr or a `Graph`. If `after` is a `Pipeline` or a `Run`, the error also
    names the first pass that changed a result. Without `args`, a jaxpr gets random inputs. `fresh`
    adds other values of the same types. `special` adds zeros, NaN and infinities and, with `fresh`,
    ties and extreme numbers. `gradients` also compares reverse-mode derivatives. `rtol` defaults to
    1e-4 in float32, 1e-10 in float64 and 2e-2 in 16 bits. `options` are those of `optimize`.

    >>> jaxpr = jax.make_jaxpr(lambda x: x * 0.0)(jnp.ones(3))
    >>> graphlab.verify(jaxpr, graphlab.O3).max_error
    0.0
    >>> graphlab.verify(jaxpr, jnp.zeros_like)
    Traceback (most recent call last):
    graphlab.checking.judging.VerificationError: output 0 differs on inputs with nan in ...
    """
    after = as_pipeline(after) if is_made_of_passes(after) else after
    options = {**options, "kwargs": kwargs}
    check = _Check(rtol, atol, seed, Coverage(fresh, special))
    if isinstance(after, Pipeline) and not _is_graph(before):
        call = Call(before, args, options)
        original = call.graph
        report = check.optimized(call, after, call.flat.output_names)
        if gradients:  # JAX differentiates the user's own program, and that is what is optimised.
            names = result_names(original, gradients, call.flat.output_names)
            shared = {"device": call.device, "compiler_options": dict(call.xla_options)}
            derivative = Call(differentiated(original, seed), call.args, shared)
            report = check.optimized(derivative, after, names)
    else:
        original, report = _verify_graphs(check, before, after, args, gradients, options)
    for omission in report.unchecked:
        if omission.endswith("never finite"):
            warnings.warn(f"Little was verified of {omission}.", stacklevel=2)
    omitted = ["derivatives (gradients=False)"] * bool(not gradients and float_inputs(original))
    return dataclasses.replace(report, unchecked=(*report.unchecked, *omitted))


@dataclasses.dataclass(frozen=True)
class _Check:
    """`verify`'s settings."""

    rtol: float | None
    atol: float | None
    seed: int
    coverage: Coverage

    def judge(self, original: Observed, names: Sequence[str]) -> Judge:
        return Judge(original, names, self.rtol, self.atol, self.seed)

    def optimized(self, call: Call, passes: Pipeline, names: Sequence[str]) -> Verification:
        """Hold what `optimize` compiles for a call to what `jax.jit` does."""
        staged = call.stage(passes)
        judge = self.judge(call.observed(call.compile(call.jit())), names)
        candidate = call.observed(call.compile(staged.jitted), staged)
        try:
            return judge.hold(candidate, call.args, self.coverage)
        except VerificationError as error:
            observe = functools.partial(Observed, options=call.xla_options)
            raise _blamed(error, call.comparable(staged), judge, observe) from error.__cause__


def _verify_graphs(
    check: _Check,
    before: Any,
    after: Any,
    args: Sequence[Any],
    gradients: bool,
    options: Mapping[str, Any],
) -> tuple[Graph, Verification]:
    """The original's graph, and the report on two programs that are each compiled as they are."""
    call = None if _is_graph(before) else Call(before, args, options)
    original = call.graph if call else as_graph(before, "verify")
    flat = call.args if call else jax.tree.leaves(args)
    if flat and not call:
        check_arguments(original, flat)
    origin = origin_of(after)
    tuned = getattr(origin.optimizer if origin else after, "compiler_options", {})
    if isinstance(after, Pipeline):
        after = after.run(original, device=options.get("device"))
    if isinstance(after, Run) or _is_graph(after):
        candidate = after.graph if isinstance(after, Run) else as_graph(after, "verify")
    else:
        avals = [value.aval for value in original.inputs]
        other = Call(after, args if call or args else avals, options)
        candidate = other.graph
        if call:
            _check_results(call.flat, other.flat)
    try:
        check_interface(original, candidate)
    except ValueError as error:
        raise VerificationError(f"The interface differs: {error}.") from None
    shared = options.get("compiler_options") or {}

    def observe(graph: Graph, xla_options: Mapping[str, Any] = shared) -> Observed:
        return Observed(differentiated(graph, check.seed) if gradients else graph, xla_options)

    names = result_names(original, gradients, call.flat.output_names if call else None)
    judge = check.judge(observe(original), names)
    try:
        report = judge.hold(observe(candidate, {**tuned, **shared}), flat or None, check.coverage)
    except VerificationError as error:
        if isinstance(after, Run):
            raise _blamed(error, after, judge, observe) from error.__cause__
        raise
    return original, report


def _check_results(before: FlatCall, after: FlatCall) -> None:
    if before.output_names != after.output_names:
        raise VerificationError(
            f"The results were {before.output_names} and are now {after.output_names}."
        )
    old, new = (jax.tree.structure(call.traced.out_info) for call in (before, after))
    if _containers(old) != _containers(new):
        raise VerificationError(f"The results were in {old}, and are in other containers: {new}.")


def _is_graph(program: Any) -> bool:
    return isinstance(program, Graph) or compat.is_jaxpr(program)


def _containers(tree: Any) -> list[Any]:
    """The types in a pytree. Their static fields may be closures, which never compare equal."""
    kind = tree.node_data()
    return [kind and kind[0], *map(_containers, tree.children())]


def _blamed(
    error: VerificationError, run: Run, judge: Judge, observed: Callable[[Graph], Observed]
) -> VerificationError:
    """The same error, naming the first step whose graph gives it."""
    trial = judge.latest
    assert trial is not None
    for step in (step for step in run.steps if step.modified):
        try:
            with contextlib.suppress(Skipped):
                judge.compare(observed(step.graph), trial)
        except VerificationError:
            rules = "; ".join(dict.fromkeys(map(repr, step.rewrites[:8])))
            culprit = f"`{step.name}` in iteration {step.iteration}"
            culprit += f" ({rules})" if rules else ""
            message = f"{error} The first pass to change it is {culprit}."
            return VerificationError(message, error.inputs, step)
    return error

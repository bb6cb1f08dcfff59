"""Testing a rule on generated programs."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphlab.checking import samples
from graphlab.checking.differences import is_inexact
from graphlab.checking.gradients import differentiated, result_names
from graphlab.checking.judging import Coverage, Judge, Skipped, VerificationError, not_checked
from graphlab.checking.observing import Observed
from graphlab.checking.rule_programs import as_function, matching_shapes, programs, uneven_shapes
from graphlab.checking.samples import Trial
from graphlab.graph import Graph
from graphlab.pipeline import PassError, stages
from graphlab.rewriting import Rule, rewrite
from graphlab.rewriting.patterns import Pattern
from graphlab.rewriting.traced import TracedPattern


@dataclasses.dataclass(frozen=True)
class Counterexample:
    inputs: dict[str, Any]
    problem: str


@dataclasses.dataclass(frozen=True, repr=False)
class RuleCheck:
    """True if the rule held on every program on which it fired."""

    rule: str
    programs: int
    counterexample: Counterexample | None = None
    unchecked: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.counterexample is None

    def __repr__(self) -> str:
        if self.counterexample is None:
            verdict = f"{self.rule} holds on {self.programs} generated programs."
            return "\n".join([verdict, *not_checked(self.unchecked)])
        inputs = [f"  {name} = {array!r}" for name, array in self.counterexample.inputs.items()]
        return "\n".join([f"{self.rule} is wrong: {self.counterexample.problem}", *inputs])


def check_rule(
    rule: Rule,
    example: Callable[..., Any] | None = None,
    *,
    shapes: Sequence[Any] | None = None,
    dtypes: Sequence[Any] = ("float32", "bfloat16", "int32"),
    gradients: bool = True,
    special: bool = True,
) -> RuleCheck:
    """Try a rule on many shapes and dtypes, small ones first, on all the inputs of `verify`.

    The programs are the rule's own pattern. A structural pattern that is not elementwise needs an
    `example`: a JAX function that it matches, with `shapes` as for `rule`.

    >>> cancel = graphlab.rule(lambda x: x - x, name="cancel")(lambda x: jnp.zeros_like(x))
    >>> graphlab.check_rule(cancel)
    cancel is wrong: output 0 differs on inputs with nan in argument 0: 0.0 where nan was ...
      x = array(nan, dtype=float32)
    """
    if not isinstance(rule, Rule):
        raise TypeError(f"check_rule takes a rule made by graphlab.rule, not {rule!r}.")
    source = rule.pattern
    if example or isinstance(source, Pattern):
        source = TracedPattern(example or as_function(rule), shapes)
    assert isinstance(source, TracedPattern)
    apply, fired = stages([rewrite([rule])]), 0
    unchecked: list[str] = []
    for dtype in dtypes:
        # A fault in shapes shows in any dtype, so the many uneven ones are tried in one.
        sizes = [*matching_shapes(source), *(() if fired else uneven_shapes(source))]
        earlier = fired
        for graph in programs(source, dtype, sizes):
            try:
                after = apply(graph)
                if not after.same_as(graph):
                    fired += 1
                    unchecked += _hold(graph, after, gradients, special)
            except (PassError, VerificationError) as error:
                return RuleCheck(rule.name, fired, _counterexample(source, graph, error))
        if fired == earlier:
            unchecked.append(f"{np.dtype(dtype).name}, in which it never fired")
    if not fired:
        raise ValueError(
            f"Rule `{rule.name}` fired on no generated program, so nothing was checked. Pass an "
            "example function, shapes or dtypes that its guard accepts."
        )
    if not gradients:
        unchecked.append("derivatives (gradients=False)")
    return RuleCheck(rule.name, fired, unchecked=tuple(dict.fromkeys(unchecked)))


def _hold(before: Graph, after: Graph, gradients: bool, special: bool) -> tuple[str, ...]:
    """Raise if the graphs differ, and return what was not checked."""
    coverage = Coverage(special=special, typical=False)
    report = Judge(Observed(before)).hold(Observed(after), None, coverage)
    if gradients and (derivative := differentiated(before)) is not before:
        judge = Judge(Observed(derivative), result_names(before, gradients=True))
        candidate = Observed(differentiated(after))
        # A derivative at a NaN or an infinity is no part of the contract; one at a kink is.
        judge.hold(candidate, None, dataclasses.replace(coverage, special=False))
        for number in (0, 1, -1):
            args = [np.full_like(x, number) if is_inexact(x) else x for x in _random(before)]
            with contextlib.suppress(Skipped):
                judge.compare(candidate, Trial(f"inputs that are all {number}", args))
    return report.unchecked


def _random(graph: Graph) -> list[Any]:
    rng = np.random.default_rng(0)
    return [samples.generate(value, rng) for value in graph.inputs]


def _counterexample(source: TracedPattern, graph: Graph, error: Exception) -> Counterexample:
    args = getattr(error, "inputs", ()) or _random(graph)
    problem = str(error.__cause__ if isinstance(error, PassError) else error)
    return Counterexample(dict(zip(source.arrays, args, strict=True)), problem)

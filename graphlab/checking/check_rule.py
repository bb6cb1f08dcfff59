"""Testing a rule on generated programs."""

import dataclasses
import functools
import inspect
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.checking import samples
from graphlab.checking.differences import default_rtol
from graphlab.checking.verify import VerificationError, verify
from graphlab.graph import Graph, ops
from graphlab.pipeline import PassError, stages
from graphlab.rewriting import Rule, rewrite
from graphlab.rewriting.operands import is_float
from graphlab.rewriting.patterns import Number, Op, Pattern, Var
from graphlab.rewriting.traced import TracedPattern

Shapes = list[tuple[int, ...]]
_LARGE = 50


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

    def __bool__(self) -> bool:
        return self.counterexample is None

    def __repr__(self) -> str:
        if self.counterexample is None:
            return f"{self.rule} holds on {self.programs} generated programs."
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
    """Try a rule on many shapes and dtypes, small ones first, with zeros, NaN and infinities.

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
        source = TracedPattern(example or _as_function(rule), shapes)
    assert isinstance(source, TracedPattern)
    apply, rng, fired = stages([rewrite([rule])]), np.random.default_rng(0), 0
    for graph in _programs(source, dtypes):
        args = [samples.generate(value, rng) for value in graph.inputs]
        try:
            after = apply(graph)
            if after.same_as(graph):
                continue
            fired += 1
            _hold(graph, after, args, gradients, special)
        except (PassError, VerificationError) as error:
            inputs = dict(zip(source.arrays, getattr(error, "inputs", ()) or args, strict=True))
            problem = str(error.__cause__ if isinstance(error, PassError) else error)
            return RuleCheck(rule.name, fired, Counterexample(inputs, problem))
    if not fired:
        raise ValueError(
            f"Rule `{rule.name}` fired on no generated program, so nothing was checked. Pass an "
            "example function, shapes or dtypes that its guard accepts."
        )
    return RuleCheck(rule.name, fired)


def _hold(before: Graph, after: Graph, args: list[Any], gradients: bool, special: bool) -> None:
    floats = [v.dtype for v in (*before.inputs, *before.outputs) if is_float(v.dtype)]
    tolerance = max(map(default_rtol, floats), default=0.0)  # The inputs are of order one.
    options: dict[str, Any] = {"rtol": tolerance, "atol": tolerance}
    with warnings.catch_warnings(action="ignore"):
        verify(before, after, **options, special=False)
        # A derivative at a NaN or an infinity is no part of the contract.
        verify(before, after, *args, **options, special=special)
        if gradients and floats:
            verify(before, after, **options, gradients=True, special=False)
            zeros = [np.zeros_like(arg) for arg in args]
            verify(before, after, *zeros, **options, gradients=True, special=False)
        if special and all(dtype.itemsize >= 4 for dtype in floats):
            for sign in (1, -1):
                large = [np.asarray((np.abs(a) + 2) * sign * _LARGE, a.dtype) for a in args]
                verify(before, after, *large, rtol=10 * tolerance, special=False)


def _programs(source: TracedPattern, dtypes: Sequence[Any]) -> Iterator[Graph]:
    settings = [source.defaults]
    settings += [
        {**source.defaults, name: axis}
        for name, default in source.defaults.items()
        for axis in (0, -1)
        if type(default) is int and axis != default
    ]
    for dtype, shapes, setting in itertools.product(dtypes, _shapes(source), settings):
        avals = [
            jax.ShapeDtypeStruct(shape, dtype if is_float(model.dtype) else model.dtype)
            for shape, model in zip(shapes, source.examples, strict=True)
        ]
        try:
            jaxpr = jax.make_jaxpr(functools.partial(source.fn, **setting))(*avals)
        except (TypeError, ValueError, IndexError):  # The pattern is not defined for these.
            continue
        yield Graph.from_jaxpr(jaxpr)


def _shapes(source: TracedPattern) -> list[Shapes]:
    """Small first. Sizes that are equal in the examples stay equal, and some become square."""
    models: Shapes = [example.shape for example in source.examples]
    if not any(models):
        mixed = [[(3, 3), (3, 1), (3,)][i % 3] for i in range(len(models))]
        return [models, [(4,)] * len(models), mixed]
    sizes = sorted({size for shape in models for size in shape})
    resizings = [[1] * len(sizes), [2] * len(sizes), sizes, [7 - i % 5 for i in range(len(sizes))]]
    return [[tuple(new[sizes.index(n)] for n in shape) for shape in models] for new in resizings]


def _as_function(rule: Rule) -> Callable[..., Any]:
    """An elementwise structural pattern as a JAX function."""
    assert isinstance(rule.pattern, Pattern)
    root = rule.pattern
    names = list(dict.fromkeys(part.name for part in root.walk() if type(part) is Var))

    def build(pattern: Pattern, arrays: dict[str, Any]) -> Any:
        if isinstance(pattern, Var | Number):
            number = pattern.value if isinstance(pattern, Number) else 3
            like = jnp.asarray(number, next(iter(arrays.values())).dtype)
            return arrays.get(getattr(pattern, "name", ""), like)
        if not isinstance(pattern, Op):
            return build(pattern.parts()[0], arrays)
        function = getattr(lax, min(pattern.ops))
        operands = jnp.broadcast_arrays(*(build(part, arrays) for part in pattern.parts()))
        if pattern.associative:
            return functools.reduce(function, operands)
        return function(*operands, **pattern.params)

    parts = [part for part in root.walk() if isinstance(part, Op)]
    if not names or not all(p.ops <= ops.ELEMENTWISE and hasattr(lax, min(p.ops)) for p in parts):
        raise TypeError(
            f"Rule `{rule.name}` has a structural pattern. Pass a function that it matches: "
            "check_rule(rule, example, shapes=[...])."
        )

    def function(*arrays: Any) -> Any:
        return build(root, dict(zip(names, arrays, strict=True)))

    kind = inspect.Parameter.POSITIONAL_ONLY
    function.__signature__ = inspect.Signature([inspect.Parameter(n, kind) for n in names])  # type: ignore[attr-defined]
    return function

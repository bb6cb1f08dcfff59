"""Checking that two programs give the same results."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from graphlab.calling.flattening import flatten_call
from graphlab.checking.differences import is_inexact
from graphlab.checking.judging import Coverage, Judge, Skipped, Verification, VerificationError
from graphlab.checking.observing import Observed
from graphlab.graph import Graph, compat
from graphlab.graph.checking import check_interface
from graphlab.graph.importing import as_graph
from graphlab.pipeline import Pipeline, pipeline
from graphlab.rewriting import Rewrite
from graphlab.run import Run

__all__ = ["Verification", "VerificationError", "differentiated", "result_names", "verify"]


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
    device, flat, names = options.get("device"), jax.tree.leaves(args), None
    if _is_graph(before):
        original = as_graph(before, "verify")
        if flat:
            _check_arguments(original, flat)
        args = args or tuple(value.aval for value in original.inputs)
    else:
        call = flatten_call(before, args, kwargs, **options)
        original, flat, names = Graph.from_jaxpr(call.jaxpr), list(call.args), call.output_names
        device, containers = call.target, _containers(jax.tree.structure(call.traced.out_info))
    after = pipeline([after]) if isinstance(after, Rewrite) else after
    xla_options = after.compiler_options if isinstance(after, Pipeline) else {}
    if isinstance(after, Pipeline):
        after = after.run(original, device=device)
    if isinstance(after, Run) or _is_graph(after):
        candidate = after.graph if isinstance(after, Run) else as_graph(after, "verify")
    else:
        call = flatten_call(after, args, kwargs, **options)
        candidate = Graph.from_jaxpr(call.jaxpr)
        if names not in (None, call.output_names):
            raise VerificationError(f"The results were {names} and are now {call.output_names}.")
        tree = jax.tree.structure(call.traced.out_info)
        if names is not None and _containers(tree) != containers:
            raise VerificationError(f"The results are now in other containers: {tree}.")
    try:
        check_interface(original, candidate)
    except ValueError as error:
        raise VerificationError(f"The interface differs: {error}.") from None

    def observed(graph: Graph, options: Mapping[str, Any]) -> Observed:
        return Observed(differentiated(graph, seed) if gradients else graph, options)

    shared = options.get("compiler_options") or {}
    judge = Judge(
        observed(original, shared), result_names(original, gradients, names), rtol, atol, seed
    )
    xla_options = {**xla_options, **shared}
    try:
        report = judge.hold(
            observed(candidate, xla_options), flat or None, Coverage(fresh, special)
        )
    except VerificationError as error:
        if not isinstance(after, Run):
            raise
        raise _blamed(
            error, after, judge, lambda graph: observed(graph, shared)
        ) from error.__cause__
    for omission in report.unchecked:
        if omission.endswith("never finite"):
            warnings.warn(f"Little was verified of {omission}.", stacklevel=2)
    if not gradients and _moving(original):
        report = dataclasses.replace(
            report, unchecked=(*report.unchecked, "derivatives (gradients=False)")
        )
    return report


def differentiated(graph: Graph, seed: int = 0) -> Graph:
    """`graph` with further results: the gradients of a randomly weighted sum of its floats."""
    moving = _moving(graph)

    def results(*args: Any) -> list[Any]:
        def partly(*moved: Any) -> tuple[list[Any], list[Any]]:
            given = dict(zip(moving, moved, strict=True))
            outputs = graph(*(given.get(i, arg) for i, arg in enumerate(args)))
            return [jnp.asarray(y) for y in outputs if is_inexact(y)], outputs

        floats, pull, outputs = jax.vjp(partly, *(args[i] for i in moving), has_aux=True)
        rng = np.random.default_rng(seed)
        weights = [jnp.asarray(rng.uniform(0.5, 1.5, y.shape), y.dtype) for y in floats]
        return [*outputs, *pull(weights)]

    avals = [value.aval for value in graph.inputs]
    return Graph.from_jaxpr(jax.make_jaxpr(results)(*avals)) if moving else graph


def result_names(graph: Graph, gradients: bool, names: Sequence[str] | None = None) -> list[str]:
    """What to call the results of `graph`, or of `differentiated(graph)`."""
    return [
        *(names or (f"output {i}" for i in range(len(graph.outputs)))),
        *(f"the gradient for argument {i}" for i in _moving(graph) if gradients),
    ]


def _is_graph(program: Any) -> bool:
    return isinstance(program, Graph) or compat.is_jaxpr(program)


def _containers(tree: Any) -> list[Any]:
    """The types in a pytree. Their static fields may be closures, which never compare equal."""
    kind = tree.node_data()
    return [kind and kind[0], *map(_containers, tree.children())]


def _moving(graph: Graph) -> list[int]:
    inputs = enumerate(graph.inputs)
    return [i for i, v in inputs if v.is_array and jnp.issubdtype(v.dtype, jnp.inexact)]


def _check_arguments(graph: Graph, args: Sequence[Any]) -> None:
    given = [(jnp.shape(arg), jax.typeof(arg).dtype) for arg in args]
    if given != [(value.shape, value.dtype) for value in graph.inputs]:
        types = ", ".join(jax.typeof(arg).str_short(short_dtypes=True) for arg in args)
        raise TypeError(f"The program takes {list(graph.inputs)}, but the arguments are [{types}].")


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

"""A graph's derivatives as further results, so that they are checked like any other."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from graphlab.checking.differences import is_inexact
from graphlab.graph import Graph


def differentiated(graph: Graph, seed: int = 0) -> Graph:
    """`graph` with further results: the gradients of a randomly weighted sum of its floats."""
    moving = float_inputs(graph)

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
        *(f"the gradient for argument {i}" for i in float_inputs(graph) if gradients),
    ]


def float_inputs(graph: Graph) -> list[int]:
    inputs = enumerate(graph.inputs)
    return [i for i, v in inputs if v.is_array and jnp.issubdtype(v.dtype, jnp.inexact)]

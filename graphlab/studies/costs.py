"""The costs that `superoptimize` knows by name."""

import statistics
import warnings
from collections.abc import Callable, Mapping

import numpy as np

from graphlab.analysis.cost import xla_seconds
from graphlab.checking.samples import generate
from graphlab.graph import Graph, flops
from graphlab.graph.opaque import OpaqueWarning, describe_opaque
from graphlab.measure.executable import Subject
from graphlab.measure.timing import interleave
from graphlab.targets import Machine, current_machine

Cost = Callable[[Graph], float]

_TURN_SECONDS = 0.002


def estimated_seconds(graph: Graph) -> float:
    """What the cost model expects XLA to take for one run on this CPU."""
    if graph.opaque:
        message = f"{describe_opaque(graph.opaque)} The estimate leaves that work out."
        warnings.warn(message, OpaqueWarning, stacklevel=2)
    return xla_seconds(graph, current_machine() or Machine("", "", frozenset()))


def measured_seconds(graph: Graph) -> float:
    """The median time of the graph under `jax.jit`, on random inputs."""
    rng = np.random.default_rng(0)
    compiled = Subject(graph, [generate(value, rng) for value in graph.inputs], {}).plain()
    return statistics.median(interleave([compiled.seconds], turn_seconds=_TURN_SECONDS)[0])


def node_count(graph: Graph) -> float:
    return graph.size


COSTS: Mapping[str, Cost] = {
    "flops": flops,
    "nodes": node_count,
    "model": estimated_seconds,
    "time": measured_seconds,
}

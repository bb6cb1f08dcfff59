"""Long elementwise computations that XLA would repeat in every kernel that reads them.

XLA copies a chain of sums and products into each of its readers, however long the chain is: a
convolution by shifted slices runs once for the mean of the norm after it, and again for the norm.
"""

from collections.abc import Collection, Hashable

import jax.numpy as jnp

from graphlab.graph import Graph, Node, Value, current_target, everywhere, ops
from graphlab.graph.builder import inline_calls
from graphlab.graph.nesting import is_programs_own
from graphlab.graph.scratch import within_memory
from graphlab.transforms.storing import store

# Costs per element, in additions.
_READ = 3
_LONG = 12
"""The least work that is ever stored."""
_STORING = 40
"""One more kernel and its array: what the repeats of some work must cost to be worth saving."""

_KERNEL = 2**14
"""Starting a kernel, in additions in all."""

_SMALLEST = 32

_MOVES = ops.VIEWS | {"slice", "dynamic_slice", "rev", "stop_gradient"}
_FUSED = ops.ELEMENTWISE | _MOVES
_NEVER_COPIED = frozenset(
    "atan2 cbrt div erf erfc exp expm1 log log1p logistic pow rem rsqrt sqrt tanh".split()
)
_TAKES_ITS_PRODUCERS = frozenset({"concatenate", "pad", "reduce", "stack"})
_MOST_KERNELS = 8
_TYPES = (jnp.bfloat16, jnp.float32, jnp.float64)

Kernels = frozenset[Hashable]


def _is_inlined(node: Node) -> bool:
    return node.fused or node.op == "custom_jvp_call"


def _as_xla_sees(graph: Graph) -> tuple[Graph, dict[Value, Value]]:
    """`graph` with fused ops and custom rules opened, and what `graph` calls the values there."""
    own = [value for node in graph.nodes for value in node.outputs]
    flat = graph.replace(outputs=(*own, *graph.outputs))
    while any(map(_is_inlined, flat.nested)):
        flat = inline_calls(flat, _is_inlined)
    names = dict(zip(flat.outputs, own, strict=False))
    return flat.replace(outputs=flat.outputs[len(own) :]), names


def _is_fused(node: Node) -> bool:
    return node.op in _FUSED and not any(v.is_symbolic for v in (*node.inputs, node.output))


def _joins_arrays(graph: Graph, node: Node) -> bool:
    """Whether `node` reads two whole arrays. If its result is in memory anyway, XLA reads that."""
    whole = [graph.producer(x) for x in set(node.inputs) if x.size == node.output.size]
    return sum(source is None or source.op != "broadcast_in_dim" for source in whole) > 1


def _repeats(graph: Graph) -> tuple[dict[Value, int], set[Value]]:
    """How often XLA would repeat each value whose readers part ways, and what it stores anyway."""
    readers: dict[Value, set[Kernels]] = {v: {frozenset([v])} for v in graph.outputs}
    repeats, stored = {}, set()
    for node in reversed(graph.nodes):
        kernels: Kernels = frozenset([node] if node.op in _TAKES_ITS_PRODUCERS else [])
        if _is_fused(node):
            groups = readers.pop(node.output, set())
            kernels = frozenset().union(*groups)
            in_memory = frozenset([node.output]) in groups and _joins_arrays(graph, node)
            if len(kernels) > 1 and (in_memory or node.op in _NEVER_COPIED):
                stored.add(node.output)
                kernels = frozenset([node.output])
            elif len(groups) > 1:
                repeats[node.output] = len(kernels) - 1
            if len(kernels) > _MOST_KERNELS:
                kernels = frozenset([node.output, node])
        for value in node.inputs:
            readers.setdefault(value, set()).add(kernels or frozenset([value]))
    return repeats, stored


def _worth_storing(graph: Graph, candidates: Collection[Value]) -> list[Value]:
    repeats, stored = _repeats(graph)
    work: dict[Value, float] = {}
    # An array that is spread out from much smaller ones, such as all pairs, is best never stored.
    spread: set[Value] = set()
    chosen = []
    for node in filter(_is_fused, graph.nodes):
        if (value := node.output) in stored:
            continue
        operands = [x for x in dict.fromkeys(node.inputs) if x.size >= value.size]
        cost: float = _READ if node.op == "slice" else node.op not in _MOVES
        # Storing saves only this value's share of an operand that others read too.
        cost += sum(work.get(x, _READ) / len(graph.users(x)) for x in operands)
        if spread.issuperset(operands) or graph.is_constant(value):
            spread.add(value)
        elif cost >= _LONG and value in candidates and _repays(cost, repeats, value):
            chosen.append(value)
            continue
        work[value] = cost
    return chosen


def _repays(cost: float, repeats: dict[Value, int], value: Value) -> bool:
    return cost * repeats.get(value, 0) >= _STORING + _KERNEL // value.size


def _can_store(value: Value) -> bool:
    large = not value.is_symbolic and value.size >= _SMALLEST
    return large and value.dtype in _TYPES and not value.is_partitioned


def _store_shared(graph: Graph) -> Graph:
    if not any(_can_store(value) for node in graph.nodes for value in node.outputs):
        return graph
    flat, names = _as_xla_sees(graph)
    chosen = {names[value] for value in _worth_storing(flat, set(filter(_can_store, names)))}
    sites = {node: "store_shared" for node in graph.nodes if not chosen.isdisjoint(node.outputs)}

    def storing(nodes: Collection[Node]) -> Graph:
        return store(
            graph, chosen.intersection(v for n in nodes for v in n.outputs), "store_shared"
        )

    return within_memory(graph, sites, storing) if sites else graph


def store_shared(graph: Graph) -> Graph:
    """Compute a long elementwise result once, where several kernels would each repeat it. Exact."""
    if current_target().platform != "cpu":
        return graph
    return everywhere(_store_shared, graph, is_programs_own)

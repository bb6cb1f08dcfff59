"""When each array is in memory, and how many bytes that takes at most."""

import itertools
import weakref
from collections.abc import Collection

from graphlab.graph import Graph, Node, Value, ops

_INLINED = ops.ELEMENTWISE | ops.VIEWS | {"iota", "slice", "rev"}
_INLINING = _INLINED | ops.REDUCTIONS | {"concatenate", "pad", "argmax", "argmin"}
_ASSEMBLING = {"concatenate", "stack", "pad", "tile", "split", "dynamic_slice", "gather"}
_FUSING = _INLINED | _ASSEMBLING | {"argmax", "argmin"}

_scratch: weakref.WeakKeyDictionary[Graph, dict[bool, int]] = weakref.WeakKeyDictionary()


def lifetimes(graph: Graph, *, at_best: bool = False) -> dict[Value, range]:
    """For each input and stored result, the positions of the nodes during which it is needed.

    XLA computes an elementwise result inside its one elementwise reader. Such a result is left
    out, and its operands live until that reader runs. Outputs live past the last node. `at_best`,
    XLA also repeats such work in several readers, and fuses pads, concatenations and gathers.

    >>> graph = Graph.from_jaxpr(jax.make_jaxpr(lambda x: jnp.sin(x @ x) + 1)(jnp.eye(2)))
    >>> sorted((span.start, span.stop) for span in lifetimes(graph).values())
    [(0, 1), (0, 3), (2, 4)]
    """
    last = dict.fromkeys(graph.outputs, len(graph.nodes))
    spans = {}
    for position in reversed(range(len(graph.nodes))):
        node, runs_at = graph.nodes[position], position
        if _is_inlined(graph, node) or (at_best and _can_be_inlined(graph, node)):
            runs_at = max(last.get(value, position) for value in node.outputs)
        else:
            spans.update({v: range(position, last.get(v, position) + 1) for v in node.outputs})
        for value in node.inputs:
            last[value] = max(last.get(value, 0), runs_at)
    return {**{v: range(last.get(v, -1) + 1) for v in graph.inputs}, **spans}


def _is_inlined(graph: Graph, node: Node) -> bool:
    if node.op not in _INLINED or graph.returns(node.output):
        return False
    users = graph.users(node.output)
    shared = len(users) > 1 and node.op not in ("broadcast_in_dim", "iota", "reshape", "squeeze")
    return bool(users) and not shared and all(user.op in _INLINING for user in users)


def _can_be_inlined(graph: Graph, node: Node) -> bool:
    if node.op not in _INLINED | _ASSEMBLING or any(map(graph.returns, node.outputs)):
        return False
    users = [user for value in node.outputs for user in graph.users(value)]
    return all(user.op in (_FUSING if users[1:] else _FUSING | _INLINING) for user in users)


def peak_bytes(graph: Graph, *, less: Collection[Value] = (), at_best: bool = False) -> int:
    """An estimate of the most bytes in use at once: inputs, results and nested bodies' scratch.

    Constants, arrays of symbolic size and the values in `less` are not counted. XLA plans buffers
    itself, and may differ.

    >>> peak_bytes(Graph.from_jaxpr(jax.make_jaxpr(lambda x: jnp.sin(x @ x))(jnp.eye(16))))
    3072
    """
    end, skipped, inputs = len(graph.nodes), set(less), set(graph.inputs)
    changes = [0] * (end + 2)
    for value, span in lifetimes(graph, at_best=at_best).items():
        if value not in skipped and not value.is_symbolic:
            # The caller holds on to the inputs.
            changes[span.start] += value.nbytes
            changes[end + 1 if value in inputs else span.stop] -= value.nbytes
    for node in graph.nested:
        scratch = max(scratch_bytes(body, at_best=at_best) for body in node.bodies)
        changes[graph.position[node]] += scratch
        changes[graph.position[node] + 1] -= scratch
    return max(itertools.accumulate(changes))


def scratch_bytes(graph: Graph, *, at_best: bool = False) -> int:
    """`peak_bytes`, less the graph's own inputs and outputs."""
    known = _scratch.setdefault(graph, {})
    if at_best not in known:
        known[at_best] = peak_bytes(graph, less=(*graph.inputs, *graph.outputs), at_best=at_best)
    return known[at_best]

"""Running a graph node by node, and showing a watcher the operands and results of some.

Outside loops each operation runs by itself, so a large graph needs no long compilation. A loop is
compiled with the watcher's code in it, so a long one takes no trip through Python for each step.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.graph import Captured, Graph, Node, Value, calls, compat, ops

Steps = tuple[Any, ...]
"""The step of each loop around a node, outermost first. A scan's is the index of its row."""

Watcher = Callable[[Node, Sequence[Any], Sequence[Any], Steps, Any], Any]
"""Takes a node, its operands, results and steps, and whether the run has been halted. It returns
whether to halt. Inside a loop all of these are tracers, which `to_host` can send on."""


def running_bodies(node: Node) -> Sequence[Graph]:
    """The bodies whose nodes can be watched. In a `shard_map`, each device has its own values."""
    if node.op == "custom_linear_solve":
        return [calls.solving_body(node)]
    return () if node.op == "shard_map" or node.params.get("branches_platforms") else node.bodies


def running_nodes(graph: Graph) -> Iterator[Node]:
    """The nodes that can be watched, each after those of its bodies."""
    for node in graph.nodes:
        for body in running_bodies(node):
            yield from running_nodes(body)
        yield node


def unshared(graph: Graph, seen: set[Node] | None = None) -> Graph:
    """`graph` with nodes of its own for each call of a body. The first call keeps the old ones."""
    seen = set() if seen is None else seen
    nodes = []
    for node in graph.nodes:
        bodies = tuple([unshared(body, seen) for body in node.bodies])
        nodes.append(node.replace(bodies=bodies) if node in seen or bodies != node.bodies else node)
        seen.add(node)
    return graph if tuple(nodes) == graph.nodes else graph.replace(nodes=tuple(nodes))


def watch(
    graph: Graph,
    args: Sequence[Any],
    nodes: Collection[Node],
    watcher: Watcher,
    *,
    compiled: bool = False,
) -> Any:
    """Run `graph` once, with `watcher` after each of `nodes`. Gives its results, unless halted.

    `compiled=True` compiles all of it as the one step of a loop, which suits many small nodes.
    """

    def run(*args: Any) -> Any:
        return _Stepper(nodes, watcher).graph(graph, args, (0,) * compiled, False)

    if any(isinstance(arg, jax.core.Tracer | jax.ShapeDtypeStruct) for arg in args):
        raise TypeError("This runs the program, so it needs arrays, not tracers or types.")
    with compat.neutral_settings(), compat.plain_jit():
        results, halted = (compat.jit(run) if compiled else run)(*args)
        jax.block_until_ready((results, halted))
        jax.effects_barrier()
    return None if halted else results


def to_host(
    record: Callable[[tuple[int, ...], Sequence[Any]], None], steps: Steps, arrays: Any
) -> None:
    """Call `record(steps, arrays)` with concrete values: now, or when the loop around runs."""
    if not steps:
        return record((), arrays)
    kinds = [jax.random.key_impl(x) if _is_key(x) else None for x in arrays]

    def arrived(steps: Steps, data: Sequence[Any]) -> None:
        copies = [None if x is None else np.array(x) for x in data]
        pairs = zip(copies, kinds, strict=True)
        record(tuple(map(int, steps)), [KeyData(x, kind) if kind else x for x, kind in pairs])

    jax.debug.callback(
        arrived, steps, [jax.random.key_data(x) if _is_key(x) else x for x in arrays]
    )


@dataclasses.dataclass(frozen=True)
class KeyData:
    """A PRNG key on its way out of a callback, in which no JAX code may run."""

    data: Any
    kind: Any


def gathered(rows: Sequence[Any], shape: tuple[int, ...]) -> Any:
    """One array of what `to_host` recorded at each step, with `shape` as its leading axes."""
    first = rows[0]
    if isinstance(first, KeyData):
        return jax.random.wrap_key_data(
            gathered([row.data for row in rows], shape), impl=first.kind
        )
    if first is None or not isinstance(first, np.ndarray) or first.dtype == jax.dtypes.float0:
        return first
    return jnp.asarray(np.stack(rows).reshape(*shape, *first.shape) if shape else first)


def arrays_among(values: Sequence[Value], data: Sequence[Any]) -> list[Any]:
    """`data`, with None for each token, Ref and derivative of an integer."""
    pairs = zip(values, data, strict=True)
    return [x if v.is_array and v.dtype != jax.dtypes.float0 else None for v, x in pairs]


def _is_key(array: Any) -> bool:
    return array is not None and jnp.issubdtype(jax.typeof(array).dtype, jax.dtypes.prng_key)


@dataclasses.dataclass
class _Stepper:
    watched: Collection[Node]
    watcher: Watcher

    def graph(self, graph: Graph, args: Sequence[Any], steps: Steps, halted: Any) -> Any:
        known = dict(zip(graph.inputs, args, strict=True))

        def read(values: Sequence[Value]) -> list[Any]:
            return [v.data if isinstance(v, Captured) else known[v] for v in values]

        for node in graph.nodes:
            operands = read(node.inputs)
            results, halted = self.node(node, operands, steps, halted)
            if node in self.watched and (steps or not halted):
                halted = halted | self.watcher(node, operands, results, steps, halted)
            if not steps and halted:
                return [], True
            known.update(zip(node.outputs, results, strict=True))
            for value in node.inputs:
                if graph.users(value)[-1] is node and not graph.returns(value):
                    known.pop(value, None)
        return read(graph.outputs), halted

    def node(self, node: Node, operands: list[Any], steps: Steps, halted: Any) -> Any:
        bodies = running_bodies(node)
        # A call is always opened, or it would be compiled for each place that it stands in.
        is_whole = not bodies or node.op in ("scan", "while", "cond", ops.KERNEL)
        if is_whole and not any(n in self.watched for body in bodies for n in body.walk()):
            return _apply(node, operands), halted
        if node.op in ("scan", "while", "cond"):
            loop = getattr(self, f"_{node.op}")
            return loop(node, operands, steps, jnp.asarray(halted))
        if node.op == "custom_linear_solve":
            lengths = node.params["const_lengths"]
            first = lengths.matvec + lengths.vecmat
            operands = operands[first : first + lengths.solve] + operands[sum(lengths) :]
        results, halted = self.graph(bodies[0], operands, steps, halted)
        # Only a kernel's body can be watched, but its machine code is what the rest relies on.
        return _apply(node, operands) if node.op == ops.KERNEL else results, halted

    def _cond(self, node: Node, operands: list[Any], steps: Steps, halted: Any) -> Any:
        index, *rest = operands
        if not steps:
            taken = node.bodies[np.clip(int(index), 0, len(node.bodies) - 1)]
            return self.graph(taken, rest, steps, halted)
        branches = [lambda body=body: self.graph(body, rest, steps, halted) for body in node.bodies]
        return lax.switch(index, branches)

    def _scan(self, node: Node, operands: list[Any], steps: Steps, halted: Any) -> Any:
        first, count = node.params["num_consts"], node.params["num_carry"]
        fixed, rows = operands[:first], operands[first + count :]

        def step(state: Any, row: Any) -> Any:
            args = [*fixed, *state[0], *row[1]]
            results, halted = self.graph(node.bodies[0], args, (*steps, row[0]), state[1])
            return (results[:count], halted), results[count:]

        start = operands[first : first + count], halted
        indices = jnp.arange(node.params["length"])
        (carry, halted), stacked = lax.scan(
            step, start, (indices, rows), reverse=node.params["reverse"]
        )
        return [*carry, *stacked], halted

    def _while(self, node: Node, operands: list[Any], steps: Steps, halted: Any) -> Any:
        (condition, body), first = node.bodies, node.params["cond_nconsts"]
        second = first + node.params["body_nconsts"]

        def tested(trip: Any, carry: list[Any], halted: Any) -> Any:
            args = [*operands[:first], *carry]
            (going,), halted = self.graph(condition, args, (*steps, trip), halted)
            return trip, carry, going, halted

        def step(state: Any) -> Any:
            trip, old, going, halted = state
            new, halted = self.graph(body, [*operands[first:second], *old], (*steps, trip), halted)
            return tested(trip + 1, going_lanes(going, new, old), halted)

        start = tested(jnp.int32(0), operands[second:], halted)
        _, carry, _, halted = lax.while_loop(lambda s: jnp.any(s[2]) & ~s[3], step, start)
        return carry, halted


def going_lanes(going: Any, new: Sequence[Any], old: Sequence[Any]) -> list[Any]:
    """A `while` loop's next carry. Under `vmap`, each lane stops by itself."""
    if not jnp.ndim(going):
        return list(new)
    masks = (lax.broadcast_in_dim(going, x.shape, range(going.ndim)) for x in old)
    return list(map(lax.select, masks, new, old))


def _apply(node: Node, operands: Sequence[Any]) -> list[Any]:
    results = node(*operands)
    return [results] if len(node.outputs) == 1 else list(results)

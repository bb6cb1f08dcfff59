"""An estimate of XLA's scratch memory for a graph, and the limit that rewrites must keep to.

The estimate is hopeful about plain code: whatever XLA might fuse is taken to be fused. So what a
rewrite forces into memory always counts against it.
"""

import itertools
import weakref
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

import jax.numpy as jnp

from graphlab.graph import calls, compat, ops
from graphlab.graph.graph import Graph
from graphlab.graph.node import Node
from graphlab.graph.notes import Declined
from graphlab.graph.target import current_target
from graphlab.graph.values import Value

# The contract allows 1.5 times and 64 MiB. The rest is for the estimate's error.
_GROWTH, _SLACK = 1.3, 48 * 2**20
_NEGLIGIBLE = 2**19
_MOST_TRIALS = 12

_IN_PLACE = ops.ELEMENTWISE | {"reshape", "squeeze", "one_minus_square"}
_IN_LIBRARY = _IN_PLACE | ops.REDUCTIONS | {"broadcast_in_dim", "transpose"}
_IN_LIBRARY -= {"atan2", "cbrt", "erfc", "reduce_precision", "select_n"}
"""What XLA's CPU library fuses with a float reduction."""
_RECOMPUTED = _IN_PLACE | ops.VIEWS | {"bitcast_convert_type", "dynamic_slice", "iota", "rev"}
_RECOMPUTED |= {"concatenate", "pad", "slice", "split", "stack", "tile", "unstack"}
_TAKES_PRODUCERS = _RECOMPUTED | ops.REDUCTIONS | {"argmax", "argmin", "gather", "reduce"}
_OVERWRITES = frozenset(
    "cholesky dynamic_update_slice lu scan scatter scatter-add sort triangular_solve while".split()
)
_WORKSPACE = {"cumprod": 1, "cumsum": 1, "random_bits": 3, "select_and_scatter_add": 4}
"""What XLA's own form of an op takes, as a multiple of its result."""

_estimates: weakref.WeakKeyDictionary[Graph, int] = weakref.WeakKeyDictionary()


def within_memory(
    graph: Graph, sites: Mapping[Node, str], rewrite: Callable[[Collection[Node]], Graph]
) -> Graph:
    """`rewrite(chosen)`, for as many of the `sites` as memory allows. Each has its rule's name.

    The limit comes from the graph as it was before the first such rewrite, so that the growth of
    several passes does not add up. Sites of one rule and the same types stand or fall together.
    """
    result = rewrite(sites)
    if not sites or result.same_as(graph):
        return result
    if sum(_bytes(v) for node in graph.nodes for v in node.inputs) < _NEGLIGIBLE:
        return result
    limit = graph.scratch_limit or int(_GROWTH * estimate_scratch(graph)) + _SLACK

    def fits(trial: Graph) -> bool:
        needed = estimate_scratch(trial)
        return needed <= limit or needed <= estimate_scratch(graph)

    if not fits(result):
        chosen: set[Node] = set()
        result, groups = rewrite(chosen), _groups(sites)
        for group in groups if len(groups) > 1 else ():
            if fits(trial := rewrite(chosen.union(group))):
                result, chosen = trial, chosen.union(group)
        reason = f"the program would need over {limit >> 20:,} MiB of scratch memory"
        refusals = [Declined(sites[node], node, reason) for node in sites if node not in chosen]
        result = result.with_notes((*result.notes, *refusals))
    return result if result.same_as(graph) else result.replace(scratch_limit=limit)


def _groups(sites: Mapping[Node, str]) -> list[list[Node]]:
    """Alike sites, those with the smallest arrays first."""
    alike: dict[Hashable, list[Node]] = {}
    for node in sorted(sites, key=lambda n: max(map(_bytes, (*n.inputs, *n.outputs)), default=0)):
        alike.setdefault((sites[node], *(value.aval for value in node.inputs)), []).append(node)
    groups = list(alike.values())
    step = -(-len(groups) // _MOST_TRIALS)
    return [[*itertools.chain(*groups[i : i + step])] for i in range(0, len(groups), step)]


class _Step(NamedTuple):
    node: Node
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    ours: bool = False  # Whether it is part of a form that a rule has made.


class _Readers(NamedTuple):
    """The kernels that read a value, by position, and how they all can."""

    kernels: frozenset[int] = frozenset()
    fuse: bool = True
    library_could: bool = True
    library_must: bool = False
    in_place: bool = True  # Of the last kernel.

    def join(self, other: "_Readers") -> "_Readers":
        kernels = sorted(self.kernels | other.kernels)[-2:]  # Only "several" and the last matter.
        return _Readers(
            frozenset(kernels),
            self.fuse and other.fuse,
            self.library_could and other.library_could,
            self.library_must or other.library_must,
            all(
                side.in_place for side in (self, other) if not side.kernels.isdisjoint(kernels[-1:])
            ),
        )


def estimate_scratch(graph: Graph) -> int:
    """The most bytes that a call holds at once, beyond its arguments, constants and results.

    >>> def nearest(x):
    ...     return jnp.abs(x[:, None] - x).argmin(1), jnp.sort(x[:, None] - x)[0]
    >>> estimate_scratch(Graph.from_jaxpr(jax.make_jaxpr(nearest)(jnp.ones(1000)))) // 10**6
    4
    """
    if graph not in _estimates:
        steps: list[_Step] = []
        results = _flatten(graph, graph.inputs, steps)
        _estimates[graph] = _peak(steps, set(results))
    return _estimates[graph]


def _flatten(
    graph: Graph, operands: Sequence[Value], steps: list[_Step], ours: bool = False
) -> list[Value]:
    """Append the graph's nodes with the calls opened that XLA opens, and return its results."""
    names = dict(zip(graph.inputs, operands, strict=True))
    for node in graph.nodes:
        inputs = [names.get(value, value) for value in node.inputs]
        if node.op == "custom_linear_solve":
            *before, own, after = node.params["const_lengths"]
            given = inputs[sum(before) :]
            outputs = _flatten(calls.solving_body(node), given[:own] + given[own + after :], steps)
        elif _is_inlined(node):
            outputs = _flatten(node.bodies[0], inputs, steps, ours or node.is_replacement)
        elif node.op == "optimization_barrier":
            steps.append(_Step(node, inputs, ()))
            outputs = inputs
        elif node.op in ("reshape", "squeeze") or _is_read_as_it_lies(graph, node):
            outputs = inputs[:1]
        else:
            outputs = [Value(value.aval) for value in node.outputs]
            steps.append(_Step(node, inputs, outputs, ours))
        names.update(zip(node.outputs, outputs, strict=True))
    return [names.get(value, value) for value in graph.outputs]


def _is_read_as_it_lies(graph: Graph, node: Node) -> bool:
    """Whether this is the transpose of a matrix that only products read."""
    if node.op != "transpose" or node.output.ndim != 2 or graph.returns(node.output):
        return False
    return all(user.op == "dot_general" for user in graph.users(node.output))


def _is_inlined(node: Node) -> bool:
    if not node.bodies or node.op in calls.CONTROL - {"remat2"}:
        return False
    return (node.ctx.xla_metadata or {}).get("inlineable") != "false"


def _bytes(value: Value) -> int:
    return 0 if value.is_symbolic else value.nbytes


def _cheap_to_repeat(steps: Sequence[_Step]) -> set[Value]:
    """The values that can be computed again from no more stored bytes than their own."""
    sources: dict[Value, frozenset[Value]] = {}
    cheap = set()
    for node, inputs, outputs, _ in steps:
        read = frozenset[Value]().union(*(sources.get(value, ()) for value in inputs))
        for value in outputs:
            small = len(read) <= 1 or sum(map(_bytes, read)) <= _bytes(value)
            if node.op in _RECOMPUTED and small and len(read) < _MOST_TRIALS:
                cheap.add(value)
            sources[value] = read if value in cheap else frozenset([value])
    return cheap


def _beyond_the_library(steps: Sequence[_Step]) -> set[Value]:
    """The values whose fused computation has an op that only XLA's own loops can run."""
    found: set[Value] = set()
    for node, inputs, outputs, _ in steps:
        # An operand that is smaller than the result is stored on its own.
        inherits = any(v in found and _bytes(v) >= _bytes(out) for v in inputs for out in outputs)
        if node.op in _RECOMPUTED and (node.op not in _IN_LIBRARY or inherits):
            found.update(outputs)
    return found


def _peak(steps: Sequence[_Step], results: set[Value]) -> int:
    """Step i reads from time 2i and writes from 2i + 1, so an operand may lend it its buffer."""
    end, cheap, foreign = len(steps), _cheap_to_repeat(steps), _beyond_the_library(steps)
    readers = dict.fromkeys(results, _Readers(frozenset([end]), fuse=False, in_place=False))
    buffers: list[tuple[int, int, int]] = []
    returned = [0]
    # XLA does not lend a result's buffer to the arrays of a form's loop or branch.
    loops = [step for step in steps if step.ours and step.node.op in calls.CONTROL]
    looped = {value for step in loops for value in (*step.inputs, *step.outputs)}
    apart: list[tuple[int, int, int]] = []
    for position, (node, inputs, outputs, _) in reversed(list(enumerate(steps))):
        through, written = _Readers(), 2 * position + 1
        for value in outputs:
            own = readers.get(value, _Readers())
            if (own.library_must and value in foreign) or not _is_fused(node, own, value in cheap):
                last = max(own.kernels, default=position + 1)
                buffers.append((_bytes(value), written, 2 * last + (not own.in_place)))
                apart += buffers[-1:] * (value in looped and value not in results)
                returned += [_bytes(value)] * (value in results)
                own = _Readers(frozenset([position]))
            through = through.join(own)
        buffers += [(size, written, written) for size in _workspace(node)]
        floats = all(v.is_array and jnp.issubdtype(v.dtype, jnp.floating) for v in inputs)
        reused = outputs[: node.params["num_carry"]] if node.op == "scan" else outputs
        for value in inputs:
            alike = any((v.dtype, v.size) == (value.dtype, value.size) for v in reused)
            way = _Readers(
                through.kernels or frozenset([position]),
                node.op in _TAKES_PRODUCERS,
                through.library_could and floats and node.op in _IN_LIBRARY - {"transpose"},
                through.library_must or (floats and node.op in ops.REDUCTIONS),
                through.in_place and alike and (node.op in _IN_PLACE or node.op in _OVERWRITES),
            )
            readers[value] = readers.get(value, _Readers()).join(way)
    # Until a result is written, XLA uses its buffer for any scratch array that fits.
    largest = max(returned)
    unfitting = [buffer for buffer in buffers if buffer[0] > largest]
    unfitting += [buffer for buffer in apart if buffer[0] <= largest]
    return max(_most_at_once(buffers) - sum(returned), _most_at_once(unfitting))


def _most_at_once(buffers: Sequence[tuple[int, int, int]]) -> int:
    """Each buffer has a size, and a first and a last time at which it is held."""
    changes = [change for size, a, b in buffers for change in ((a, size), (b + 1, -size))]
    return max(itertools.accumulate(size for _, size in sorted(changes)), default=0)


def _is_fused(node: Node, readers: _Readers, cheap: bool) -> bool:
    """Whether a result is computed inside the kernels that read it, and so never stored."""
    if not readers.fuse or (node.op == "concatenate" and not compat.XLA_FUSES_ROLLS):
        return False
    by_library = (node.op in ops.REDUCTIONS or node.op == "dot_general") and readers.library_could
    return cheap or (len(readers.kernels) <= 1 and (by_library or node.op in _RECOMPUTED))


def _workspace(node: Node) -> list[int]:
    """The buffers that a node needs only while it runs."""
    if node.bodies:
        return [max(map(estimate_scratch, node.bodies))]
    if node.op == "dot_general":  # An operand is transposed unless its batch axes lead.
        pairs = zip(node.inputs, node.params["dimension_numbers"][1], strict=True)
        return [_bytes(x) for x, batch in pairs if tuple(batch) != tuple(range(len(batch)))]
    if node.op == "conv_general_dilated" and current_target().platform == "cpu":
        lhs, rhs, out = node.params["dimension_numbers"]  # The kernel wants its channels last.
        last = len(lhs) - 1
        wanted = (0, last), (last, last - 1), (0, last)
        sides = zip((*node.inputs, node.output), (lhs, rhs, out), wanted, strict=True)
        return [_bytes(x) for x, spec, axes in sides if tuple(spec[:2]) != axes]
    return [_bytes(value) for value in node.outputs] * _WORKSPACE.get(node.op, 0)

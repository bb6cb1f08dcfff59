"""Running a scan as batched work, then a smaller loop, then more batched work.

The rules in `batching` decide where the cuts go; this module carries them out, a chunk of steps
at a time if all at once would take too much memory.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.analysis.extremes import is_extreme, is_softmax_shift
from graphlab.analysis.liveness import peak_bytes, scratch_bytes
from graphlab.analysis.loops import Loop
from graphlab.analysis.views import origin
from graphlab.graph import Graph, Node, Value, ops
from graphlab.graph.cached import cached
from graphlab.passes.control.carries import stride
from graphlab.transforms.long_sums import in_short_sums

_MIB = 2**20
_LEAST_BUDGET, _MOST_BUDGET = 2 * _MIB, 12 * _MIB
# With over 32 MiB of scratch in all, XLA on CPU faults in fresh pages on every call. A program
# that may be under that limit is kept there, with room for the copies that XLA adds.
_SAFE_SCRATCH, _LOST_SCRATCH = 24 * _MIB, 36 * _MIB

Arrays = dict[Value, Any]
Steps = Callable[[list[Any], list[Any], int], tuple[list[Any], list[Any]]]


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Which values of a loop's body are computed when; `around` is the graph that holds it.

    The `induction_variables` run first, alone, and then `before` is computed for all steps at once.
    The remaining loop stacks `saved`. From that come the stacked outputs in `after`, and the terms
    of the carries in `sums`.
    """

    loop: Loop
    around: Graph
    induction_variables: Sequence[Value] = ()
    before: Sequence[Value] = ()
    saved: Sequence[Value] = ()
    after: Sequence[Value] = ()
    sums: Mapping[Value, Sequence[Value]] = dataclasses.field(default_factory=dict)

    @cached
    def step_bytes(self) -> int:
        """The scratch that each step of a chunk adds."""
        loop, late = self.loop, [*self.after]
        for carry, terms in self.sums.items():
            for term in terms:
                product = None if self._may_cancel(carry) else product_behind(loop, term)
                late += product.inputs if product else [term]
        part = loop.part([*self.before, *late], [*loop.body.inputs, *self.saved])
        free = {*part.inputs, *loop.stacked}
        free.update(v for node in part.nodes for v in node.outputs if v not in loop.varying)
        # XLA may store a value that it could have fused, so there is always room for one.
        made = [v for node in part.nodes for v in node.outputs if v not in free]
        largest = max((value.nbytes for value in made), default=1)
        stored = sum(value.nbytes for value in self.saved if value not in loop.stacked)
        return stored + max(1, largest, peak_bytes(part, less=free))

    @cached
    def chunk(self) -> int:
        """How many steps to take at once. A divisor of the length spares a second loop."""
        used, budget = scratch_bytes(self.around), _MOST_BUDGET
        if used < _LOST_SCRATCH:
            budget = min(max(_SAFE_SCRATCH - used, _LEAST_BUDGET), budget)
        length = self.loop.length
        if length * self.step_bytes <= budget:
            return length
        copied = sum(value.nbytes for value in (*self.loop.sliced, *self.loop.stacked))
        most = max(1, budget // (self.step_bytes + copied))
        return next((n for n in range(most, most // 3, -1) if length % n == 0), most)

    def __call__(self, operands: Sequence[Any]) -> list[Any]:
        loop = self.loop
        constants, carry, xs = loop.parts(operands)
        fixed = dict(zip(loop.fixed, constants, strict=True))
        carry, ys = _in_chunks(
            lambda *args: self._steps(fixed, *args), carry, xs, loop.node, self.chunk
        )
        return [*carry, *ys]

    def _steps(
        self, fixed: Arrays, carry: list[Any], xs: list[Any], length: int
    ) -> tuple[list[Any], list[Any]]:
        loop = self.loop
        state = dict(zip(loop.carried, carry, strict=True))
        rows = dict(zip(loop.sliced, xs, strict=True))

        def scan(carries: Sequence[Value], stacked: Sequence[Value]) -> None:
            scanned = dict(rows)

            def step(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
                known = dict(zip([*carries, *scanned], [*carry, *row], strict=True))
                wanted = [*(loop.updates[value] for value in carries), *stacked]
                results = loop.compute(wanted, fixed | known)
                return results[: len(carries)], results[len(carries) :]

            options = {**loop.options, "length": length}
            start = [state[value] for value in carries]
            end, ys = lax.scan(step, start, list(scanned.values()), **options)
            state.update(zip(carries, end, strict=True))
            rows.update(zip(stacked, ys, strict=True))

        def batched(wanted: Sequence[Value]) -> list[Any]:
            part = _keeping_nans(loop.part(wanted, [*fixed, *rows]))
            step = functools.partial(part, *fixed.values())
            return jax.vmap(step, axis_size=length)(*rows.values())

        for variable in self.induction_variables:
            if (amount := stride(loop.body, variable, loop.updates[variable])) is None:
                chain = loop.body.ancestors([loop.updates[variable]])
                scan([variable], [variable, *(n.output for n in chain if n.op == "random_split")])
            else:
                rows[variable], state[variable] = _count(state[variable], amount, length, loop.node)
        rows.update(zip(self.before, batched(self.before), strict=True))
        carries = [
            v for v in loop.carried if v not in self.induction_variables and v not in self.sums
        ]
        later = {*rows, *self.after}
        inside = [v for v in (*self.saved, *loop.stacked) if v in loop.varying and v not in later]
        if carries or inside:
            scan(carries, list(dict.fromkeys(inside)))
        for value, terms in self.sums.items():
            if self._may_cancel(value):
                change = functools.partial(
                    loop.part([loop.updates[value]], [value, *terms]), jnp.zeros_like(state[value])
                )
                state[value] += lax.reduce_sum(jax.vmap(change)(*batched(terms))[0], [0])
                continue
            totals = {term: self._total(term, batched) for term in terms}
            (state[value],) = loop.compute([loop.updates[value]], {value: state[value], **totals})
        return list(state.values()), batched(loop.stacked)

    def _may_cancel(self, carry: Value) -> bool:
        """Whether a step's terms must be combined before the steps are, as in `c + a - b`.

        Products that are only added, as for a weight that is used twice, are one longer product.
        """
        loop, terms = self.loop, self.sums[carry]
        if len(terms) == 1 or not jnp.issubdtype(carry.dtype, jnp.inexact):
            return False
        subtracts = any(
            n.op == "sub" for n in loop.body.ancestors([loop.updates[carry]], stop=terms)
        )
        return subtracts or not all(product_behind(loop, term) for term in terms)

    def _total(self, term: Value, batched: Callable[[Sequence[Value]], list[Any]]) -> Any:
        """A term's sum over the steps. For a product, they are one more contracted axis."""
        product = product_behind(self.loop, term)
        if product is None or product not in self.loop.body.ancestors([term], stop=self.saved):
            return lax.reduce_sum(batched([term])[0], [0])
        contracted, batch = (
            [tuple(axis + 1 for axis in side) for side in axes]
            for axes in product.params["dimension_numbers"]
        )
        numbers = tuple((0, *side) for side in contracted), tuple(batch)
        left, right = batched(product.inputs)
        # JAX writes a weight's gradient as the transpose of a product, which XLA runs slowly.
        matrix = product.output.ndim == 2 and not batch[0] and left.ndim == right.ndim
        turned = any(user.op == "transpose" for user in self.loop.body.users(product.output))
        if matrix and turned:
            total = in_short_sums(product, right, left, (numbers[0][::-1], ((), ()))).T
        else:
            total = in_short_sums(product, left, right, numbers)
        return self.loop.compute([term], {product.output: total})[0]


def product_behind(loop: Loop, term: Value) -> Node | None:
    """The product of two varying arrays that `term` is a view or a part of."""
    node = origin(loop.body, term, ops.VIEWS | {"slice", "split"})
    if node is None or node.op != "dot_general" or node.fixes_arithmetic:
        return None
    return node if loop.varying.issuperset(node.inputs) else None


def _count(start: Any, amount: int, length: int, scan: Node) -> tuple[Any, Any]:
    """A counter's value at each step and at the end, wrapping around as it would."""
    step = np.uint64(amount % 2**64).astype(start.dtype)
    counts = start + lax.iota("int32", length + 1).astype(start.dtype) * step
    return counts[-2::-1] if scan.params["reverse"] else counts[:-1], counts[-1]


def _in_chunks(
    steps: Steps, carry: list[Any], xs: list[Any], scan: Node, chunk: int
) -> tuple[list[Any], list[Any]]:
    length, reverse = scan.params["length"], scan.params["reverse"]
    if chunk == length:
        return steps(carry, xs, length)

    def advance(size: int, state: tuple[list[Any], list[Any]], start: Any) -> tuple[Any, None]:
        options: dict[str, Any] = {"axis": 0, "allow_negative_indices": False}
        rows = [lax.dynamic_slice_in_dim(x, start, size, **options) for x in xs]
        carry, results = steps(state[0], rows, size)
        pairs = zip(state[1], results, strict=True)
        ys = [lax.dynamic_update_slice_in_dim(y, part, start, **options) for y, part in pairs]
        return (carry, ys), None

    # Results are written in place: joining them afterwards would hold them twice.
    state = carry, [jnp.zeros(y.shape, y.dtype) for y in scan.outputs[len(carry) :]]
    count, spare = divmod(length, chunk)
    starts = jnp.arange(count) * chunk + (spare if reverse else 0)
    state, _ = lax.scan(functools.partial(advance, chunk), state, starts, reverse=reverse)
    return advance(spare, state, 0 if reverse else length - spare)[0] if spare else state


def _keeping_nans(graph: Graph) -> Graph:
    """`graph` with each float extreme made NaN wherever an operand is, even in a large array."""
    shifts = {node for node in graph.nodes if is_softmax_shift(graph, node)}

    def is_exposed(node: Node) -> bool:
        return is_extreme(node) and node not in shifts

    def spoiled(node: Node, *xs: Any) -> Any:
        if not is_exposed(node):
            return None
        found = jnp.isnan(*xs).any(node.params["axes"], keepdims=True)
        factor = jnp.where(found, jnp.nan, 1).astype(node.output.dtype)
        # The first factor is there to spoil the gradient as well.
        return node(xs[0] * factor) * factor.reshape(node.output.shape)

    own = [node for node in graph.nodes if node.jax_function != "_softmax"]
    nested = (inner for node in own for body in node.bodies for inner in body.walk())
    return graph.map(spoiled) if any(map(is_exposed, (*own, *nested))) else graph

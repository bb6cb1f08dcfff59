"""A scan's parts by name, what may be batched in it, and what is invariant in any loop."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import jax

from graphlab.analysis.arrays import is_local
from graphlab.analysis.products import free_size
from graphlab.graph import Captured, Graph, Node, Value, calls, ops, subgraph
from graphlab.graph.cached import cached

# A list of what is safe, since `vmap` turns a branch into a selection, gives `rbg` keys other
# bits, and hands a custom VJP the sum of the cotangents that it would get one by one.
_BATCHABLE = (
    (ops.ELEMENTWISE - {"igamma", "igammac"})
    | ops.VIEWS
    | ops.REDUCTIONS
    | ops.PLAIN_CALLS
    | frozenset(
        """argmax argmin bitcast_convert_type cholesky concatenate conv_general_dilated cumlogsumexp
        cummax cummin cumprod cumsum custom_jvp_call custom_linear_solve dot_general dynamic_slice
        fft gather iota lu lu_pivots_to_permutation one_minus_square pad random_bits random_fold_in
        random_seed random_split random_unwrap random_wrap reduce_window_max reduce_window_min
        reduce_window_sum rev scan slice sort split stack tile top_k triangular_solve
        unstack wide_einsum""".split()
    )
)


FREE_OPS = ops.VIEWS | {"iota", "stop_gradient"}
# These may never end, are meant to be recomputed, or need each step's cotangent on its own.
_STAYING = frozenset({"while", "remat2", "custom_vjp_call", "custom_vmap_call", "pvary"})


@dataclasses.dataclass(frozen=True, eq=False)
class Loop:
    """A scan. Its body takes `fixed`, `carried` and `sliced`, and gives `updates` and `stacked`."""

    node: Node

    @property
    def body(self) -> Graph:
        return self.node.bodies[0]

    @property
    def length(self) -> int:
        return self.node.params["length"]  # type: ignore[no-any-return]

    @property
    def options(self) -> dict[str, Any]:
        """What `lax.scan` needs to run another body in the same way."""
        return {name: self.node.params[name] for name in ("length", "reverse", "unroll")}

    def parts(self, operands: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """The constants, the first carry and the scanned arrays among `operands`."""
        first = self.node.params["num_consts"]
        second = first + self.node.params["num_carry"]
        return list(operands[:first]), list(operands[first:second]), list(operands[second:])

    @cached
    def fixed(self) -> list[Value]:
        return self.parts(self.body.inputs)[0]

    @cached
    def carried(self) -> list[Value]:
        return self.parts(self.body.inputs)[1]

    @cached
    def sliced(self) -> list[Value]:
        return self.parts(self.body.inputs)[2]

    @cached
    def updates(self) -> dict[Value, Value]:
        """Each carry's value for the next step."""
        return dict(zip(self.carried, self.body.outputs, strict=False))

    @property
    def stacked(self) -> tuple[Value, ...]:
        return self.body.outputs[len(self.carried) :]

    @cached
    def varying(self) -> set[Value]:
        """The values that may differ from step to step."""
        return self.downstream([*self.carried, *self.sliced])

    def downstream(self, values: Iterable[Value]) -> set[Value]:
        """`values` and all that the body computes from them."""
        found = set(values)
        for node in self.body.nodes:
            if not found.isdisjoint(node.inputs):
                found.update(node.outputs)
        return found

    @cached
    def is_plain(self) -> bool:
        """Whether the loop is pure and gives results, and every size in it is known and local."""
        return (
            bool(self.node.outputs)
            and not jax.export.is_symbolic_dim(self.length)
            and self.node.is_pure
            and all(map(is_local, (self.node, *self.body.walk())))
        )

    def can_batch(self, node: Node) -> bool:
        """Whether `vmap` runs `node` for all steps at once, with the same results and no slower."""
        if node.op == "conv_general_dilated" and node.inputs[1] in self.varying:
            return False
        return all(
            inner.op in _BATCHABLE and all(map(_batches_alike, (*inner.inputs, *inner.outputs)))
            for inner in (node, *(n for body in node.bodies for n in body.walk()))
        )

    def weight_rows(self, node: Node) -> int | None:
        """For a product with a fixed matrix, how many rows one step multiplies by it."""
        if node.op != "dot_general":
            return None
        sides = [side for side in (0, 1) if node.inputs[side] in self.varying]
        return free_size(node, sides[0]) if len(sides) == 1 else None

    def part(self, wanted: Sequence[Value], known: Collection[Value]) -> Graph:
        """The body's values `wanted` as a function of the values `known`."""
        return subgraph(self.body.ancestors(wanted, stop=known), list(known), wanted)

    def compute(self, wanted: Sequence[Value], known: Mapping[Value, Any]) -> list[Any]:
        """In JAX code: the values `wanted`, given arrays for the values `known`."""
        return self.part(wanted, known)(*known.values())


def _is_key(value: Value) -> bool:
    return bool(jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key))


def _batches_alike(value: Value) -> bool:
    # On JAX 0.10, XLA's library crashes on some sums of products with seven axes (jax 40412).
    return value.ndim < 6 and (not _is_key(value) or str(value.dtype) == "key<fry>")


def fixed_inputs(loop: Node, index: int) -> dict[Value, Value]:
    """The operand behind each input of a body that never changes."""
    pairs = zip(loop.bodies[index].inputs, calls.body_operands(loop)[index], strict=True)
    unchanging = calls.invariant_operands(loop)
    return {value: loop.inputs[i] for value, i in pairs if i in unchanging}


def invariants(body: Graph, fixed: Sequence[Value]) -> dict[Value, int]:
    """Each invariant value, with the size of the largest stored array that it comes from."""
    sizes = {value: value.nbytes for value in fixed}
    for node in body.nodes:
        if all(v in sizes or isinstance(v, Captured) for v in node.inputs) and _is_movable(node):
            largest = max((sizes.get(value, value.nbytes) for value in node.inputs), default=0)
            sizes.update((v, largest if is_cheap(node) else v.nbytes) for v in node.outputs)
    return sizes


def _is_movable(node: Node) -> bool:
    nodes = (node, *(inner for body in node.bodies for inner in body.walk()))
    symbolic = any(value.is_symbolic for value in (*node.inputs, *node.outputs))
    return node.is_pure and not symbolic and _STAYING.isdisjoint(inner.op for inner in nodes)


def is_cheap(node: Node) -> bool:
    return node.op in FREE_OPS or (node.op in ops.ELEMENTWISE and node.op not in ops.TRANSCENDENTAL)

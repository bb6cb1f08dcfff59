"""JAX's default random generator, bit for bit."""

import jax

from graphlab.graph import Node
from graphlab.kernels.functions import integers
from graphlab.kernels.functions.pairs import Pair
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import U32, U64, Expr
from graphlab.kernels.ir.program import Index
from graphlab.kernels.lowering.elementwise import broadcast, pointwise
from graphlab.kernels.lowering.table import lowers
from graphlab.kernels.lowering.tensors import Tensor, flattened
from graphlab.kernels.lowering.views import row
from graphlab.kernels.lowering.writer import Writer


def _hashed(key: Pair, high: Expr, low: Expr) -> Pair:
    return Pair(*integers.words(integers.threefry_64(*key, high, low)))


def _counts_by_position(node: Node) -> bool:
    with node.ctx.manager:
        return bool(jax.threefry_partitionable.value)


@lowers("random_bits random_split", when=_counts_by_position)
def _draw(writer: Writer, node: Node, keys: Tensor) -> Tensor:
    """Each element is the hash of its position among those of its key."""
    keys, rank, shape = writer.shared(keys), len(keys.shape), node.output.shape

    def read(at: Index) -> Expr | Pair:
        key = keys.read(at[:rank])
        counter = ex.const(0, U32), ex.convert(flattened(at[rank:], shape[rank:]), U32)
        if node.op == "random_split":
            return _hashed(key, *counter)
        formula = integers.threefry_64 if node.output.dtype == U64 else integers.threefry_32
        return ex.convert(formula(*key, *counter), node.output.dtype)

    return Tensor(shape, read, 1)


@lowers("random_fold_in")
def _fold_in(writer: Writer, node: Node, *operands: Tensor) -> Tensor:
    return pointwise(
        writer, node, lambda key, n: _hashed(key, ex.const(0, U32), ex.convert(n, U32)), *operands
    )


@lowers("random_seed", when=lambda node: node.inputs[0].dtype.itemsize >= 4)
def _seed(writer: Writer, node: Node, seeds: Tensor) -> Tensor:
    def key(seed: Expr) -> Pair:
        unsigned = ex.convert(seed, ex.integer_type(seed.dtype, "u"))
        return Pair(*integers.words(ex.convert(unsigned, U64)))

    return seeds.map(key)


@lowers("random_wrap")
def _wrap(writer: Writer, node: Node, words: Tensor) -> Tensor:
    words = writer.shared(words)
    first, second = (row(words, node.output.ndim, ex.const(k)) for k in (0, 1))
    return Tensor(node.output.shape, lambda at: Pair(first.read(at), second.read(at)))


@lowers("random_unwrap")
def _unwrap(writer: Writer, node: Node, keys: Tensor) -> Tensor:
    keys = writer.shared(keys)
    return Tensor(node.output.shape, lambda at: ex.select(ex.equal(at[-1], 0), *keys.read(at[:-1])))


@lowers("threefry2x32")
def _threefry(writer: Writer, node: Node, *operands: Tensor) -> list[Tensor]:
    shape = node.outputs[0].shape
    a, b, c, d = (broadcast(writer, x, shape).read for x in operands)
    both = writer.compute(shape, lambda at: _hashed(Pair(a(at), b(at)), c(at), d(at)))
    return [
        Tensor(shape, lambda at: both.read(at).real),
        Tensor(shape, lambda at: both.read(at).imag),
    ]

"""QR factorisations of small matrices, as Householder reflections in LAPACK's form."""

from graphlab.graph import Node
from graphlab.kernels.functions.formulas import sqrt, with_sign
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import F32, F64, Expr, equal, select
from graphlab.kernels.ir.program import Index, point
from graphlab.kernels.lowering.reductions import reduction
from graphlab.kernels.lowering.table import lowers
from graphlab.kernels.lowering.tensors import Tensor
from graphlab.kernels.lowering.views import transposed
from graphlab.kernels.lowering.writer import Writer, stores

_MOST_COLUMNS, _MOST_ELEMENTS = 32, 2**13


def _is_small(node: Node) -> bool:
    *_, rows, columns = node.inputs[0].shape
    small = min(rows, columns) <= _MOST_COLUMNS and rows * columns <= _MOST_ELEMENTS
    return small and node.inputs[0].dtype in (F32, F64) and all(v.size for v in node.inputs)


def _reflect(
    writer: Writer, x: Tensor, vectors: Tensor, taus: Tensor, k: Expr, first: Expr | int
) -> None:
    """Apply reflection `k` to the columns of `x` from `first` on. Its vector is 1 at `k`."""
    *batch, rows, columns = x.shape
    vector = writer.compute(
        (*batch, rows), lambda at: select(at[-1] > k, vectors.read((*at, k)), 1)
    )

    def term(at: Index, over: Index) -> Expr:
        (*b, j), (i,) = at, over
        return select(i >= k, vector.read((*b, i)) * x.read((*b, i, j)), 0)

    sums = writer.shared(
        reduction(writer, "add", (*batch, columns), (rows,), term, x.buffers[0].dtype)
    )
    *b, i, j = at = point(x.shape)
    tau, old = taus.read((*b, k)), x.read(at)
    new = ex.fma(-tau * sums.read((*b, j)), vector.read((*b, i)), old)
    writer.update(at, stores(x, at, select((i >= k) & (j >= first) & ~equal(tau, 0), new, old)))


@lowers("geqrf", when=_is_small)
def _factorise(writer: Writer, node: Node, matrix: Tensor) -> list[Tensor]:
    *sizes, rows, columns = matrix.shape
    a, batch, dtype = writer.copy(matrix), tuple(sizes), node.inputs[0].dtype
    taus = writer.new((*batch, min(rows, columns)), [dtype])
    with writer.loop(taus.shape[-1]) as k:

        def below(b: Index, over: Index) -> Expr:
            return select(over[0] > k, abs(a.read((*b, *over, k))), 0)

        def square(b: Index, over: Index) -> Expr:
            scaled = below(b, over) / scale.read(b)  # So that no square overflows or vanishes.
            return scaled * scaled  # type: ignore[no-any-return]

        largest = writer.shared(reduction(writer, "max", batch, (rows,), below, dtype))
        head = writer.compute(batch, lambda b: a.read((*b, k, k)))
        scale = writer.compute(batch, lambda b: ex.maximum(largest.read(b), abs(head.read(b))))
        squares = writer.shared(reduction(writer, "add", batch, (rows,), square, dtype))

        def diagonal(b: Index) -> Expr:
            alpha, size = head.read(b), scale.read(b)
            length = size * sqrt(ex.fma(alpha / size, alpha / size, squares.read(b)))
            return select(equal(largest.read(b), 0), alpha, with_sign(length, -alpha))

        betas, b = writer.compute(batch, diagonal), point(batch)
        alpha, beta, done = head.read(b), betas.read(b), equal(largest.read(b), 0)
        writer.update(b, stores(taus, (*b, k), select(done, 0, (beta - alpha) / beta)))
        *_, i = at = point((*batch, rows))
        old = a.read((*at, k))
        new = select((i > k) & ~done, old / (alpha - beta), select(equal(i, k), beta, old))
        writer.update(at, stores(a, (*at, k), new))
        _reflect(writer, a, a, taus, k, k + 1)
    return [a, taus]


def _times_q(writer: Writer, x: Tensor, vectors: Tensor, taus: Tensor, transpose: bool) -> Tensor:
    vectors, taus, x = writer.shared(vectors), writer.shared(taus), writer.copy(x)
    with writer.loop(count := taus.shape[-1]) as step:
        _reflect(writer, x, vectors, taus, step if transpose else count - 1 - step, 0)
    return x


@lowers("householder_product", when=_is_small)
def _q(writer: Writer, node: Node, vectors: Tensor, taus: Tensor) -> Tensor:
    """A reflection skips the columns before its own, which a NaN in it therefore cannot spoil."""
    identity = Tensor(vectors.shape, lambda at: ex.convert(equal(*at[-2:]), node.output.dtype))
    vectors, taus, q = writer.shared(vectors), writer.shared(taus), writer.copy(identity)
    with writer.loop(count := taus.shape[-1]) as step:
        _reflect(writer, q, vectors, taus, count - 1 - step, count - 1 - step)
    return q


@lowers("ormqr", when=_is_small)
def _apply_q(writer: Writer, node: Node, vectors: Tensor, taus: Tensor, x: Tensor) -> Tensor:
    if node.params["left"]:
        return _times_q(writer, x, vectors, taus, node.params["transpose"])
    swap = (*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2)
    return transposed(
        _times_q(writer, transposed(x, swap), vectors, taus, not node.params["transpose"]), swap
    )

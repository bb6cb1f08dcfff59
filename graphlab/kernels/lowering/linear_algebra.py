"""Factorisations and triangular solves of small matrices, a column at a time."""

import math
from collections.abc import Callable

import jax.numpy as jnp

from graphlab.graph import Node, compat
from graphlab.kernels.functions.formulas import sqrt
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import BOOL, I32, Expr, equal, select
from graphlab.kernels.ir.program import Index, point, reduce
from graphlab.kernels.lowering.reductions import reduction
from graphlab.kernels.lowering.table import is_real, lowers
from graphlab.kernels.lowering.tensors import Tensor, filled
from graphlab.kernels.lowering.writer import Writer, stores

LARGEST_MATRIX = 64
"""Rows. Beyond this, LAPACK's blocked algorithms are faster."""


def _is_small(node: Node) -> bool:
    a = node.inputs[0]
    square = a.shape[-1] == a.shape[-2] and 0 < a.shape[-1] <= LARGEST_MATRIX
    return square and is_real(node) and a.dtype != jnp.bfloat16


def _less_earlier_terms(
    writer: Writer,
    at: Index,
    step: Expr,
    term: Callable[[Expr], Expr],
    write: Callable[[Expr], object],
) -> None:
    """One nest that writes something made of the sum of `term(k)` for the k before `step`."""
    k = ex.axis("r0", step.extent)
    writer.update(at, write(reduce("add", term(k), (k,), step)), reduced=(k,), fill=0.5)  # type: ignore[arg-type]


@lowers("cholesky", when=_is_small)
def _cholesky(writer: Writer, node: Node, a: Tensor) -> Tensor:
    """Like LAPACK, it reads the lower triangle, and gives only NaN if that is not definite."""
    *batch, n, _ = a.shape
    a, dtype = writer.shared(a), node.output.dtype
    factor = writer.copy(filled(a.shape, ex.const(0, dtype)))
    column = writer.new((*batch, n), [dtype])
    definite = writer.copy(filled(batch, ex.const(True, BOOL)))
    *b, i = at = point(column.shape)
    with writer.loop(n) as j:
        _less_earlier_terms(
            writer,
            at,
            j,
            lambda k: factor.read((*b, i, k)) * factor.read((*b, j, k)),
            lambda total: stores(column, at, a.read((*b, i, j)) - total),
        )
        pivot = column.read((*b, j))
        positive = pivot > 0 if compat.XLA_CHOLESKY_FAILS_ON_NAN else ~(pivot <= 0)
        root = writer.compute(tuple(batch), lambda _: sqrt(pivot)).read(tuple(b))
        writer.update(tuple(b), stores(definite, b, definite.read(tuple(b)) & positive))
        value = select(i > j, column.read(at) * (1 / root), select(i < j, 0, root))
        writer.update(at, stores(factor, (*b, i, j), value))
    return Tensor(a.shape, lambda at: select(definite.read(at[:-2]), factor.read(at), math.nan), 1)


def _is_plain_substitution(node: Node) -> bool:
    return _is_small(node) and (
        node.params["left_side"] or not compat.XLA_SOLVES_FROM_THE_RIGHT_SPREAD_NAN
    )


@lowers("triangular_solve", when=_is_plain_substitution)
def _triangular_solve(writer: Writer, node: Node, a: Tensor, b: Tensor) -> Tensor:
    """Substitution. A solve from the right is one from the left, with everything transposed."""
    left, n = node.params["left_side"], a.shape[-1]
    flipped = node.params["transpose_a"] == left
    a, b = writer.shared(a), writer.shared(b)
    x = writer.new(b.shape, [node.output.dtype])
    *batch, side = at = point((*b.shape[:-2], b.shape[-1 if left else -2]))

    def turn(step: Expr) -> Expr:
        return step if node.params["lower"] != flipped else n - 1 - step

    def entry(i: Expr, k: Expr) -> Expr:
        return a.read((*batch, k, i) if flipped else (*batch, i, k))  # type: ignore[no-any-return]

    def place(i: Expr) -> Index:
        return (*batch, i, side) if left else (*batch, side, i)

    with writer.loop(n) as step:
        i = turn(step)

        def solved(total: Expr) -> object:
            rest = b.read(place(i)) - total
            return stores(x, place(i), rest if node.params["unit_diagonal"] else rest / entry(i, i))

        _less_earlier_terms(
            writer, at, step, lambda k: entry(i, turn(k)) * x.read(place(turn(k))), solved
        )
    return x


@lowers("lu", when=_is_small)
def _lu(writer: Writer, node: Node, matrix: Tensor) -> list[Tensor]:
    """Elimination with partial pivoting. Rows are swapped by selects, which vectorise."""
    *sizes, n, _ = matrix.shape
    batch, dtype = tuple(sizes), node.outputs[0].dtype
    a = writer.copy(matrix)
    order = writer.copy(Tensor((*batch, n), lambda at: at[-1]))
    pivots = writer.new(order.shape, [I32])
    with writer.loop(n) as k:

        def size(b: Index, i: Expr) -> Expr:
            magnitude = abs(a.read((*b, i, k)))
            nan = select(
                equal(i, k), math.inf, ex.like(magnitude, -1)
            )  # It stays, but is not chosen.
            return select(i >= k, select(ex.is_nan(magnitude), nan, magnitude), -1)

        largest = writer.shared(
            reduction(writer, "max", batch, (n,), lambda b, r: size(b, r[0]), dtype)
        )

        def place(b: Index, r: Index) -> Expr:
            return select((r[0] >= k) & equal(size(b, r[0]), largest.read(b)), r[0], n - 1)

        best = writer.shared(reduction(writer, "min", batch, (n,), place, I32))
        b = point(batch)
        writer.update(b, stores(pivots, (*b, k), best.read(b)))
        _swap_rows(writer, order, k, best)
        top = _swap_rows(writer, a, k, best)

        def ratio(at: Index) -> Expr:  # Like LAPACK, leave a column of zeros as it is.
            pivot = top.read((*at[:-1], k))
            if not compat.XLA_LU_SKIPS_A_NAN_PIVOT:
                scaled: Expr = a.read((*at, k)) / select(equal(pivot, 0), 1, pivot)
                return scaled
            scaled = a.read((*at, k)) / select(abs(pivot) > 0, pivot, 1)
            return select(equal(abs(pivot), math.inf), 0, scaled)

        ratios = writer.compute((*batch, n), ratio)
        *b, i, j = at = point(a.shape)  # type: ignore[assignment]
        old, factor = a.read(at), ratios.read((*b, i))
        reduced = select(j > k, ex.fma(-factor, top.read((*b, j)), old), factor)
        writer.update(at, stores(a, at, select((i > k) & (j >= k), reduced, old)))
    return [a, pivots, order]


def _swap_rows(writer: Writer, x: Tensor, k: Expr, best: Tensor) -> Tensor:
    """Exchange the rows `k` and `best` in each member of the batch. Returns the new row `k`."""
    rank = len(best.shape)
    shape = (*best.shape, *x.shape[rank + 1 :])
    top = writer.compute(shape, lambda at: x.read((*at[:rank], best.read(at[:rank]), *at[rank:])))
    old = writer.compute(shape, lambda at: x.read((*at[:rank], k, *at[rank:])))
    at = point(x.shape)
    i, rest = at[rank], (*at[:rank], *at[rank + 1 :])
    moved = select(equal(i, best.read(at[:rank])), old.read(rest), x.read(at))
    writer.update(at, stores(x, at, select(equal(i, k), top.read(rest), moved)))
    return top

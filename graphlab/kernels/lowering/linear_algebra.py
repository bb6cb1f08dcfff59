"""Factorisations and triangular solves of small matrices, a column at a time.

Whether a singular matrix fails, and which entries that or a NaN spoils, depends on the LAPACK at
hand. So a matrix whose result is in doubt is given to LAPACK, as XLA would have given it.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp

from graphlab.graph import Node
from graphlab.kernels.functions.formulas import sqrt
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import BOOL, I32, Expr, equal, select
from graphlab.kernels.ir.program import Index, point, reduce
from graphlab.kernels.ir.routines import Array, Routine
from graphlab.kernels.lowering.reductions import reduction
from graphlab.kernels.lowering.table import is_real, lowers
from graphlab.kernels.lowering.tensors import Shape, Tensor, filled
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


def _routine(name: str, *arrays: Array, **letters: str) -> Routine:
    prefix = {4: "s", 8: "d"}[arrays[0].dtype.itemsize]
    return Routine(prefix + name, arrays, tuple(letters.items()))


def _survives(pivot: Expr, subtracted: Expr, rows: int) -> Expr:
    """Whether a pivot is finite, and more than the rounding of what was `subtracted` from it."""
    return (pivot > subtracted * (4 * rows * float(jnp.finfo(pivot.dtype).eps))) & (
        pivot < math.inf
    )


def _for_all(writer: Writer, batch: Shape, extents: Shape, test: Callable[..., Expr]) -> Tensor:
    return writer.stored(reduction(writer, "and", batch, extents, test, BOOL))


@lowers("cholesky", when=_is_small)
def _cholesky(writer: Writer, node: Node, a: Tensor) -> Tensor:
    """Like LAPACK, it changes only the lower triangle; it gives NaN if that is not definite."""
    *batch, n, _ = a.shape
    a, dtype = writer.shared(a), node.output.dtype
    factor = writer.copy(a)
    remainders = writer.new((*batch, n), [dtype])
    sound = writer.copy(filled(batch, ex.const(True, BOOL)))
    *b, i = at = point(remainders.shape)
    with writer.loop(n) as j:
        _less_earlier_terms(
            writer,
            at,
            j,
            lambda k: factor.read((*b, i, k)) * factor.read((*b, j, k)),
            lambda total: stores(remainders, at, a.read((*b, i, j)) - total),
        )
        pivot = remainders.read((*b, j))
        survives = _survives(pivot, a.read((*b, j, j)), n)
        root = writer.compute(tuple(batch), lambda _: sqrt(pivot)).read(tuple(b))
        writer.update(tuple(b), stores(sound, b, sound.read(tuple(b)) & survives))
        value = select(
            i > j, remainders.read(at) * (1 / root), select(i < j, a.read((*b, i, j)), root)
        )
        writer.update(at, stores(factor, (*b, i, j), value))
    row, column = point((n, n), "c")
    potrf = _routine("potrf", Array((row, column), dtype), Array((), I32), uplo="L")
    entry, failure = potrf(a.read(to := (*b, row, column)))
    entry = select(equal(failure, 0), entry, math.nan)
    writer.update(tuple(b), stores(factor, to, entry, mask=~sound.read(tuple(b))))
    return factor


@lowers("triangular_solve", when=_is_small)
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
    _solve_again(writer, node, a, b, x, turn(ex.const(n - 1)))
    return x


def _solve_again(writer: Writer, node: Node, a: Tensor, b: Tensor, x: Tensor, last: Expr) -> None:
    """Ask LAPACK where the `last` unknown, to which any other's would spread, is not finite.

    It gets many right-hand sides one at a time, since their matrix would not fit on the stack.
    """
    params, n, rank, dtype = node.params, a.shape[-1], len(a.shape) - 2, node.output.dtype
    left = params["left_side"]
    sides = b.shape[-1 if left else -2]
    apart, together = (1, sides) if sides <= LARGEST_MATRIX else (sides, 1)

    def place(at: Index, i: Expr, side: Expr) -> Index:
        return (*at[:rank], i, at[rank] + side) if left else (*at[:rank], at[rank] + side, i)

    def is_finite(at: Index, over: Index) -> Expr:
        element: Expr = x.read(place(at, last, *over))
        return abs(element) < math.inf

    sound = _for_all(writer, (*b.shape[:rank], apart), (together,), is_finite)
    at, (row, column, side) = point(sound.shape), point((n, n, together), "c")
    trsm = _routine(
        "trsm",
        Array((row, column), dtype),
        Array((row, side) if left else (side, row), dtype),
        side="L" if left else "R",
        uplo="L" if params["lower"] else "U",
        trans_x="T" if params["transpose_a"] else "N",
        diag="U" if params["unit_diagonal"] else "N",
    )
    _, unknown = trsm(a.read((*at[:rank], row, column)), b.read(to := place(at, row, side)))
    writer.update(at, stores(x, to, unknown, mask=~sound.read(at)))


@lowers("lu", when=_is_small)
def _lu(writer: Writer, node: Node, matrix: Tensor) -> list[Tensor]:
    """Elimination with partial pivoting. Rows are swapped by selects, which vectorise."""
    *sizes, n, _ = matrix.shape
    batch, dtype = tuple(sizes), node.outputs[0].dtype
    matrix = writer.shared(matrix)
    a, pivots = writer.copy(matrix), writer.new((*batch, n), [I32])
    with writer.loop(n) as k:

        def size(b: Index, i: Expr) -> Expr:
            return select(i >= k, abs(a.read((*b, i, k))), -1)

        largest = writer.shared(
            reduction(writer, "max", batch, (n,), lambda b, r: size(b, r[0]), dtype)
        )

        def place(b: Index, r: Index) -> Expr:
            return select((r[0] >= k) & equal(size(b, r[0]), largest.read(b)), r[0], n - 1)

        best = writer.shared(reduction(writer, "min", batch, (n,), place, I32))
        b = point(batch)
        writer.update(b, stores(pivots, (*b, k), best.read(b)))
        top = _swap_rows(writer, a, k, best)

        def ratio(at: Index) -> Expr:
            return a.read((*at, k)) / top.read((*at[:-1], k))  # type: ignore[no-any-return]

        ratios = writer.compute((*batch, n), ratio)
        *b, i, j = at = point(a.shape)  # type: ignore[assignment]
        old, factor = a.read(at), ratios.read((*b, i))
        reduced = select(j > k, ex.fma(-factor, top.read((*b, j)), old), factor)
        writer.update(at, stores(a, at, select((i > k) & (j >= k), reduced, old)))
    _factorise_again(writer, node, matrix, a, pivots)
    order = writer.copy(Tensor(pivots.shape, lambda at: at[-1]))
    with writer.loop(n) as k:
        _swap_rows(writer, order, k, pivots.view(batch, lambda b: (*b, k)))
    return [a, pivots, order]


def _factorise_again(writer: Writer, node: Node, matrix: Tensor, a: Tensor, pivots: Tensor) -> None:
    """Ask LAPACK where a pivot is in doubt. An entry that is not finite reaches some pivot."""
    n, dtype = a.shape[-1], node.outputs[0].dtype

    def term(at: Index, over: Index) -> Expr:  # No ratio exceeds 1, unless it is NaN.
        (*b, k), (j,) = at, over
        return select(j < k, abs(a.read((*b, j, k))), 0)

    def survives(b: Index, k: Index) -> Expr:
        return _survives(abs(a.read((*b, *k, *k))), subtracted.read((*b, *k)), n)

    subtracted = reduction(writer, "add", pivots.shape, (n,), term, dtype)
    sound = _for_all(writer, a.shape[:-2], (n,), survives)
    b, (row, column) = point(sound.shape), point((n, n), "c")
    arrays = Array((row, column), dtype), Array((row,), I32), Array((), I32)
    entry, pivot, _ = _routine("getrf", *arrays)(matrix.read(to := (*b, row, column)))
    mask = ~sound.read(b)
    writer.update(
        b, [*stores(a, to, entry, mask=mask), *stores(pivots, (*b, row), pivot - 1, mask=mask)]
    )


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

"""Products of a large array with a small one, whose cost on a CPU is reading the large one."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from graphlab.graph import Node
from graphlab.passes.cpu.blocks import apart, is_open_to_forms
from graphlab.passes.fusions.axes import (
    Axis,
    Layout,
    Named,
    Order,
    arithmetic,
    count,
    factor_layouts,
    flat,
    fresh,
)
from graphlab.passes.long_sums import LONG_SUM, SHORT_SUM
from graphlab.rewriting import (
    NO_MATCH,
    Decline,
    Op,
    Operand,
    alternatives,
    rewrite,
    with_derivative_of,
)

_PRODUCT = Op("dot_general", "a", "b", name="product")
_ON_CPU: dict[str, Any] = {"single_device": True, "platform": "cpu"}
_LARGE = (
    2**18
)  # Elements. A smaller matrix stays in the cache, and threads cost more than they give.
_FEW_ROWS = 32


class _Roles:
    """A product's axes: `batch`, `summed`, the `rows` of its small operand and the `columns` of
    its large one. `stored` is the order in which the large one holds its own."""

    def __init__(self, product: Node) -> None:
        self.side = int(product.inputs[1].size >= product.inputs[0].size)
        self.large = product.inputs[self.side]
        self.result: Layout = fresh(product.output.shape, "result")
        self.layouts = factor_layouts(product, self.result, "summed")
        self.stored, other = flat(self.layouts[self.side]), flat(self.layouts[1 - self.side])
        kept = flat(self.result)
        self.batch = tuple(name for name in self.stored if name in other and name in kept)
        self.summed = tuple(name for name in self.stored if name not in kept)
        self.columns = tuple(name for name in self.stored if name not in other)
        self.rows = tuple(name for name in other if name not in self.stored)

    def named(self, a: jax.Array, b: jax.Array) -> tuple[Named, Named]:
        """The small operand and the large one."""
        both = Named.of(a, self.layouts[0]), Named.of(b, self.layouts[1])
        return both[1 - self.side], both[self.side]

    def restore(self, array: jax.Array, order: Order) -> jax.Array:
        return Named(array.reshape([name.size for name in order]), order).laid_out(self.result)


def _roles(product: Node) -> _Roles | None:
    """For a product of sizeable floats that accumulate in 32 bits or more."""
    values = (*product.inputs, product.output)
    if any(x.is_symbolic or x.placement or not x.size for x in values):
        return None
    if not all(x.dtype in (jnp.bfloat16, jnp.float32, jnp.float64) for x in values):
        return None
    return _Roles(product) if max(x.size for x in product.inputs) >= _LARGE // 4 else None


def _is_matrix_vector(product: Node) -> Decline | None:
    roles = _roles(product)
    if not roles or roles.batch or roles.rows or not (roles.summed and roles.columns):
        return NO_MATCH
    if roles.stored not in (roles.summed + roles.columns, roles.columns + roles.summed):
        return NO_MATCH
    if roles.stored[0].size % 2:
        return Decline("the matrix has an odd number of rows")
    if not _parts(roles):
        return Decline("its sums are too long to keep their digits in another order")
    return None


def _parts(roles: _Roles) -> int | None:
    """Into how many equal parts to cut the matrix, so that no part has a long sum."""
    terms = count(roles.summed)
    if terms <= LONG_SUM:
        return 2
    if roles.stored[0] not in roles.summed:
        return 2 if terms <= 8 * LONG_SUM else None  # A row is summed in several vector lanes.
    lengths = range(SHORT_SUM, SHORT_SUM // 16, -1)
    return next((terms // length for length in lengths if terms % length == 0), None)


def _in_halves(a: jax.Array, b: jax.Array, product: Node) -> jax.Array:
    roles = _Roles(product)
    small, large = roles.named(a, b)
    vector, columns = small.along(roles.summed).ravel(), count(roles.columns)
    wide = jnp.promote_types(product.output.dtype, jnp.float32)
    params = {**arithmetic(product), "preferred_element_type": wide}
    if roles.stored[0] in roles.summed:
        batch = _parts(roles)
        halves = large.array.reshape(batch, -1, columns), vector.reshape(batch, -1)
        parts = lax.dot_general(*halves, (((1,), (1,)), ((0,), (0,))), **params)
        result = parts[0] + parts[1] if batch == 2 else parts.sum(0)
    else:
        # Without the barrier XLA would see through the copies and undo the batch.
        twice = lax.optimization_barrier(jnp.stack([vector, vector]))
        halves = large.array.reshape(2, columns // 2, -1), twice
        result = lax.dot_general(*halves, (((2,), (1,)), ((0,), (0,))), **params)
    return roles.restore(result.astype(product.output.dtype), roles.columns)


def _unless_batched(a: jax.Array, b: jax.Array, product: Node) -> Any:
    """Under `vmap` the vector becomes a matrix, for which the plain product is the faster."""
    halves = custom_vmap(lambda a, b: _in_halves(a, b, product))

    @halves.def_vmap
    def plain(size: int, batched: list[bool], a: jax.Array, b: jax.Array) -> tuple[Any, bool]:
        return jax.vmap(product, [0 if mapped else None for mapped in batched])(a, b), True

    return with_derivative_of(product, halves)(a, b)


@alternatives(_PRODUCT, {"halves": _unless_batched}, where=_is_matrix_vector, **_ON_CPU)
def matrix_vector_product(product: Node) -> str | Decline:
    """A large matrix times a vector is a batch of its two halves, which XLA runs on two threads.

    Results move by rounding.
    """
    if _Roles(product).large.size <= _LARGE:
        return Decline("the matrix is too small to gain from a second thread")
    if any(x.dtype == jnp.bfloat16 for x in product.inputs):
        return Decline("XLA's own bfloat16 kernel may be the faster")
    return "halves"


def _has_few_rows(product: Node, a: Operand, b: Operand) -> Decline | None:
    roles = _roles(product)
    if not roles or roles.batch or not (roles.rows and roles.summed) or roles.side == 0:
        return NO_MATCH
    return None if count(roles.rows) <= min(4 * _FEW_ROWS, count(roles.columns) // 4) else NO_MATCH


def _matrix_first(a: jax.Array, b: jax.Array, product: Node) -> jax.Array:
    roles = _Roles(product)
    small, large = roles.named(a, b)
    matrix = large.along(roles.columns + roles.summed).reshape(count(roles.columns), -1)
    rows = small.along(roles.rows + roles.summed).reshape(count(roles.rows), -1)
    result = lax.dot_general(matrix, rows, (((1,), (1,)), ((), ())), **arithmetic(product))
    # Without the barrier XLA would fold the transpose below by swapping the operands back.
    return roles.restore(lax.optimization_barrier(result), roles.columns + roles.rows)


def _matrix_transposed(a: jax.Array, b: jax.Array, product: Node) -> jax.Array:
    roles = _Roles(product)
    small, large = roles.named(a, b)
    order = roles.columns + roles.summed
    result = small.dot(Named(large.along(order), order), flat(roles.result), **arithmetic(product))
    return result.laid_out(roles.result)


_FEW_ROW_FORMS = {"matrix_first": _matrix_first, "transposed": _matrix_transposed}


@alternatives(_PRODUCT, _FEW_ROW_FORMS, where=_has_few_rows, **_ON_CPU)
def few_row_product(product: Node, b: Operand) -> str | Decline:
    """x @ w is (w.T @ x.T).T for a few rows x: XLA repacks its right operand on every call.

    A constant w is transposed once, ahead of time. Results move by rounding.
    """
    roles = _Roles(product)
    rows, stored_transposed = count(roles.rows), roles.stored == roles.columns + roles.summed
    if not 4 <= rows <= 2 * _FEW_ROWS or b.size <= _LARGE or b.dtype == jnp.bfloat16:
        return Decline("repacking the matrix costs little at these sizes")
    if not b.is_constant and not stored_transposed:
        return Decline("the matrix is not a constant, so it cannot be transposed ahead of time")
    if rows <= _FEW_ROWS:
        return "matrix_first"
    return Decline("the matrix is stored transposed already") if stored_transposed else "transposed"


def _heads_lie_inside(product: Node) -> Any:
    """For a large operand stored as [outer batch, length, heads, depth]: those four."""
    roles = _roles(product)
    if not roles or len(roles.stored) < 3 or len(roles.summed) != 1 or len(roles.columns) != 1:
        return NO_MATCH
    *outer, length, heads, depth = roles.stored
    if (*outer, heads) != roles.batch or count(roles.rows) > _FEW_ROWS:
        return NO_MATCH
    return {"names": (tuple(outer), length, heads, depth)}


def _all_pairs(
    a: jax.Array, b: jax.Array, product: Node, names: tuple[Order, Axis, Axis, Axis]
) -> Any:
    roles, (outer, length, heads, depth) = _Roles(product), names
    batch, n = [name.size for name in outer], heads.size
    lead = tuple(range(len(batch)))

    def fast(a: jax.Array, b: jax.Array) -> jax.Array:
        small, large = roles.named(a, b)
        rows = small.along((*outer, heads, *roles.rows, *roles.summed))
        rows = rows.reshape(*batch, -1, count(roles.summed))
        if roles.summed == (depth,):
            matrix = large.array.reshape(*batch, -1, depth.size)
            numbers = ((len(batch) + 1,), (len(batch) + 1,)), (lead, lead)
            pairs = lax.dot_general(matrix, rows, numbers, **arithmetic(product))
            own = pairs.reshape(*batch, length.size, n * n, -1)[..., :: n + 1, :]
            return roles.restore(own, (*outer, length, heads, *roles.rows))
        matrix = large.array.reshape(*batch, length.size, -1)
        pairs = jnp.matmul(rows, matrix, **arithmetic(product))
        pairs = pairs.reshape(*batch, n, -1, n, depth.size).swapaxes(-3, -2)
        own = pairs.reshape(*batch, n * n, -1)[..., :: n + 1, :]
        return roles.restore(own, (*outer, heads, *roles.rows, depth))

    # XLA would make a second copy of an updated cache for the reshape, were it not set apart.
    # In a derivative the unused pairs would multiply another head's NaN by zero.
    return with_derivative_of(product, apart(fast))(a, b)


@alternatives(_PRODUCT, {"all_pairs": _all_pairs}, where=_heads_lie_inside, **_ON_CPU)
def interleaved_product(product: Node, names: tuple[Order, Axis, Axis, Axis]) -> str | Decline:
    """A few rows times a cache stored as [length, heads, depth], without transposing the cache.

    Every head meets every other in one product, and the right pairs are kept. Results move by
    rounding.
    """
    _, _, heads, depth = names
    rows = heads.size * count(_Roles(product).rows)
    if rows > min(_FEW_ROWS, depth.size) or math.prod(x.size for x in names[1:]) < _LARGE // 2:
        return Decline("the extra pairs would cost more than transposing")
    return "all_pairs"


def _is_bfloat16(product: Node) -> Decline | None:
    narrow = all(x.dtype == jnp.bfloat16 for x in product.inputs)
    return None if narrow and _roles(product) and product.params["precision"] is None else NO_MATCH


def _widened(a: jax.Array, b: jax.Array, product: Node) -> jax.Array:
    # Without the barrier XLA would fold the casts back into the product.
    wide = lax.optimization_barrier((a.astype(jnp.float32), b.astype(jnp.float32)))
    result: jax.Array = product(*wide, preferred_element_type=jnp.dtype(jnp.float32))
    return result.astype(product.output.dtype)


@alternatives(_PRODUCT, {"float32": _widened}, where=_is_bfloat16, platform="cpu")
def widened_product() -> Decline:
    """A bfloat16 product on float32 copies, which `tune` may choose. Results move by rounding."""
    return Decline("it gains only on a CPU without bfloat16 instructions, which tune can find out")


cpu_products = rewrite(
    [interleaved_product, matrix_vector_product, few_row_product, widened_product],
    name="cpu_products",
    enter=is_open_to_forms,
)
"""Matrix-vector products on two threads, and other products without a copy of the large operand."""

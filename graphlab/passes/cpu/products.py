"""Products of a large array with a small one, whose cost on a CPU is reading the large one."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from graphlab.analysis.arrays import is_plain
from graphlab.analysis.named_axes import (
    Axes,
    Axis,
    NamedLayout,
    axes_in,
    factor_layouts,
    fresh_layout,
    size_of,
)
from graphlab.analysis.payoff import fits_cache, target_cpu
from graphlab.analysis.products import depth, product_sizes
from graphlab.graph import Node
from graphlab.graph.nesting import is_programs_own
from graphlab.rewriting import (
    NO_MATCH,
    Decline,
    Op,
    alternatives,
    rewrite,
    with_derivative_of,
)
from graphlab.targets import xla_cpu
from graphlab.transforms.long_sums import LONG_SUM, SHORT_SUM, in_short_sums, is_long_and_thin
from graphlab.transforms.named_arrays import NamedArray, arithmetic
from graphlab.transforms.short_sums import MOST_TERMS, unrolled_sum
from graphlab.transforms.storing import no_inline

_PRODUCT = Op("dot_general", "a", "b", name="product")
_ON_CPU: dict[str, Any] = {"single_device": True, "platform": "cpu"}
_FEW_ROWS = 32


class _Roles:
    """A product's axes: `batch`, `summed`, the `rows` of its small operand and the `columns` of
    its large one. `stored` is the order in which the large one holds its own."""

    def __init__(self, product: Node) -> None:
        self.side = int(product.inputs[1].size >= product.inputs[0].size)
        self.large = product.inputs[self.side]
        self.result: NamedLayout = fresh_layout(product.output.shape, "result")
        self.layouts = factor_layouts(product, self.result, "summed")
        self.stored, other = axes_in(self.layouts[self.side]), axes_in(self.layouts[1 - self.side])
        kept = axes_in(self.result)
        self.batch = tuple(name for name in self.stored if name in other and name in kept)
        self.summed = tuple(name for name in self.stored if name not in kept)
        self.columns = tuple(name for name in self.stored if name not in other)
        self.rows = tuple(name for name in other if name not in self.stored)

    def named(self, a: jax.Array, b: jax.Array) -> tuple[NamedArray, NamedArray]:
        """The small operand and the large one."""
        both = NamedArray.of(a, self.layouts[0]), NamedArray.of(b, self.layouts[1])
        return both[1 - self.side], both[self.side]

    def restore(self, array: jax.Array, order: Axes) -> jax.Array:
        return NamedArray(array.reshape([name.size for name in order]), order).laid_out(self.result)


def _roles(product: Node) -> _Roles | None:
    """For a product of floats that accumulate in 32 bits or more."""
    values = (*product.inputs, product.output)
    if any(x.is_symbolic or x.placement or not x.size for x in values):
        return None
    if not all(x.dtype in (jnp.bfloat16, jnp.float32, jnp.float64) for x in values):
        return None
    return _Roles(product)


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
    """Into how many equal parts to cut the matrix: one a core, or more to keep their sums short."""
    terms, cores = size_of(roles.summed), max(2, target_cpu().cores)
    threads = next((n for n in range(cores, 1, -1) if roles.stored[0].size % n == 0), None)
    if terms <= LONG_SUM:
        return threads
    if roles.stored[0] not in roles.summed:  # A row is summed in several vector lanes.
        return threads if terms <= xla_cpu.FLOAT_LANES * LONG_SUM else None
    lengths = range(SHORT_SUM, SHORT_SUM // 16, -1)
    return next((terms // length for length in lengths if terms % length == 0), None)


def _in_parts(a: jax.Array, b: jax.Array, product: Node) -> jax.Array:
    roles = _Roles(product)
    small, large = roles.named(a, b)
    vector, columns = small.along(roles.summed).ravel(), size_of(roles.columns)
    wide = jnp.promote_types(product.output.dtype, jnp.float32)
    params = {**arithmetic(product), "preferred_element_type": wide}
    count = _parts(roles) or 1
    if roles.stored[0] in roles.summed:
        parts = large.array.reshape(count, -1, columns), vector.reshape(count, -1)
        sums = lax.dot_general(*parts, (((1,), (1,)), ((0,), (0,))), **params)
        result = unrolled_sum(sums, [0]) if count <= MOST_TERMS else sums.sum(0)
    else:
        # Without the barrier XLA would see through the copies and undo the batch.
        copies = lax.optimization_barrier(jnp.stack([vector] * count))
        parts = large.array.reshape(count, columns // count, -1), copies
        result = lax.dot_general(*parts, (((2,), (1,)), ((0,), (0,))), **params)
    return roles.restore(result.astype(product.output.dtype), roles.columns)


def _unless_batched(a: jax.Array, b: jax.Array, product: Node) -> Any:
    """Under `vmap` the vector becomes a matrix, for which the plain product is the faster."""
    in_parts = custom_vmap(lambda a, b: _in_parts(a, b, product))

    @in_parts.def_vmap
    def plain(size: int, batched: list[bool], a: jax.Array, b: jax.Array) -> tuple[Any, bool]:
        return jax.vmap(product, [0 if mapped else None for mapped in batched])(a, b), True

    return with_derivative_of(product, in_parts)(a, b)


@alternatives(_PRODUCT, {"halves": _unless_batched}, where=_is_matrix_vector, **_ON_CPU)
def matrix_vector_product(product: Node) -> str | Decline:
    """A large matrix times a vector is a batch of its parts, which XLA runs on several threads.

    Results move by rounding.
    """
    if fits_cache(_Roles(product).large.nbytes):
        return NO_MATCH
    if target_cpu().cores == 1:
        return Decline("the machine has one core")
    if any(x.dtype == jnp.bfloat16 for x in product.inputs):
        return Decline("XLA's own bfloat16 kernel may be the faster")
    return "halves"


def _heads_lie_inside(product: Node) -> Any:
    """For a large operand stored as [outer batch, length, heads, depth]: those four."""
    roles = _roles(product)
    if not roles or len(roles.stored) < 3 or len(roles.summed) != 1 or len(roles.columns) != 1:
        return NO_MATCH
    *outer, length, heads, depth = roles.stored
    if (*outer, heads) != roles.batch or size_of(roles.rows) > _FEW_ROWS:
        return NO_MATCH
    return {"names": (tuple(outer), length, heads, depth)}


def _all_pairs(
    a: jax.Array, b: jax.Array, product: Node, names: tuple[Axes, Axis, Axis, Axis]
) -> Any:
    roles, (outer, length, heads, depth) = _Roles(product), names
    batch, n = [name.size for name in outer], heads.size
    lead = tuple(range(len(batch)))

    def fast(a: jax.Array, b: jax.Array) -> jax.Array:
        small, large = roles.named(a, b)
        rows = small.along((*outer, heads, *roles.rows, *roles.summed))
        rows = rows.reshape(*batch, -1, size_of(roles.summed))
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
    return with_derivative_of(product, no_inline(fast))(a, b)


@alternatives(_PRODUCT, {"all_pairs": _all_pairs}, where=_heads_lie_inside, **_ON_CPU)
def interleaved_product(product: Node, names: tuple[Axes, Axis, Axis, Axis]) -> str | Decline:
    """A few rows times a cache stored as [length, heads, depth], without transposing the cache.

    Every head meets every other in one product, and the right pairs are kept. Results move by
    rounding.
    """
    _, _, heads, depth = names
    rows = heads.size * size_of(_Roles(product).rows)
    if fits_cache(3 * size_of(names[1:]) * product.output.dtype.itemsize):  # With its copy.
        return NO_MATCH
    if rows > min(_FEW_ROWS, depth.size):
        return Decline("the extra pairs would cost more than transposing")
    return "all_pairs"


def _sums_leading_axes(product: Node) -> Decline | None:
    (left, right), (batch, _) = product.params["dimension_numbers"]
    leading = tuple(range(len(left)))
    fits = len(left) > 1 and tuple(left) == tuple(right) == leading and not batch
    return None if fits and is_plain(product) and product_sizes(product)[1] > 1 else NO_MATCH


def _as_matrices(a: Any, b: Any, product: Node) -> Any:
    terms = depth(product)
    numbers = ((0,), (0,)), ((), ())
    result = in_short_sums(product, a.reshape(terms, -1), b.reshape(terms, -1), numbers)
    return result.reshape(product.output.shape)


@alternatives(_PRODUCT, {"matrices": _as_matrices}, where=_sums_leading_axes, **_ON_CPU)
def leading_contraction(product: Node) -> str | Decline:
    """A product over several leading axes is one over a single axis. Floats may move.

    XLA would first copy one operand into its transpose.
    """
    if is_long_and_thin(product):
        return Decline("summing so long and thin a product in blocks costs what the copy does")
    large = min(value.size for value in product.inputs) >= xla_cpu.SMALLEST_LIBRARY_CALL
    return "matrices" if large else NO_MATCH


cpu_products = rewrite(
    [interleaved_product, matrix_vector_product, leading_contraction],
    name="cpu_products",
    enter=is_programs_own,
)
"""Matrix-vector products on several threads, and others without a copy of the large operand."""

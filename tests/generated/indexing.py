"""Steps that index arrays with values of their own, which may be negative, huge or repeated."""

import jax
import jax.numpy as jnp
from jax import lax

from tests.generated.drawing import NUMBERS, REAL, step


def _indices(g, *shape):
    return g.pick(g.input, g.input, g.constant)(*shape, dtype=g.pick("int32", "int32", "int8"))


@step(NUMBERS, weight=2)
def indexing(g):
    x = g.any()
    index = g.pick(g.input, g.constant)(*g.shape(g.pick(0, 1)), dtype="int32")
    window = tuple(g.pick(slice(1, None), slice(None), 0, slice(0, 1), -1) for _ in x.shape)
    return g.pick(
        lambda: x.at[index].get(mode=g.pick("clip", "fill"), fill_value=1),
        lambda: x.at[window].set(g.array(*x[window].shape)),
        lambda: x.at[window].add(g.array(*x[window].shape)),
        lambda: x.at[index].add(g.array(*index.shape, *x.shape[1:])),
        lambda: lax.dynamic_index_in_dim(x, index.ravel()[0], g.axis(x)),
        lambda: lax.dynamic_update_index_in_dim(x, g.array(*x.shape[1:]), index.ravel()[0], 0),
    )()


@step(NUMBERS, weight=1.5)
def gather(g):
    x, mode = g.any(2, 3), g.pick("clip", "fill")
    axis, count = g.axis(x), g.size()
    along = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return g.pick(
        lambda: jnp.take(x, _indices(g, *g.shape(g.pick(1, 2))), axis, mode=mode),
        lambda: jnp.take_along_axis(x, _indices(g, *along), axis, mode=mode),
        lambda: x.at[_indices(g, count), _indices(g, count)].get(mode=mode),
    )()


@step(REAL, weight=1.5)
def scatter(g):
    x, mode, count = g.any(2, 1, 3), g.pick("drop", "clip"), g.size()
    if g.maybe(0.25):  # Which of two writes to one place wins is open, so they write the same.
        return x.at[_indices(g, count)].set(g.array(*x.shape[1:]), mode=mode)
    first = (slice(None),) * g.axis(x)
    index = (*first, *(_indices(g, count) for _ in range(g.pick(1, x.ndim - len(first)))))
    # JAX can differentiate a product only if no index is repeated.
    how = g.pick("add", "add", "max", "min", "add" if g.transformed else "multiply")
    return getattr(x.at[index], how)(g.array(*jax.eval_shape(lambda: x[index]).shape), mode=mode)


@step(NUMBERS)
def window(g):
    """A dynamic slice, perhaps written back elsewhere, perhaps one for each of many starts."""
    x, written = g.any(2, 1, 3), g.maybe()
    sizes = [g.pick(1, n, (n + 1) // 2) for n in x.shape]

    def move(starts):
        part = lax.dynamic_slice(x, starts[0], sizes)
        return lax.dynamic_update_slice(x, part * 2, starts[1]) if written else part

    if g.maybe(0.4):
        return jax.vmap(move)(_indices(g, g.size(), 2, x.ndim))
    return move(_indices(g, 2, x.ndim))


def _table(g):
    """An array for a few rows to change in. XLA may fuse what computes it with the update."""
    old = g.input(32, g.pick(32, 37))
    return g.pick(
        lambda: old,
        lambda: old + 1,
        lambda: jnp.roll(old, g.input(dtype="int32"), 0),
        lambda: jnp.roll(old, 3, 0) if g.maybe() else old[::-1],
    )()


def _viewed(g, new, old):
    if g.maybe(0.15):
        return new, old.sum()
    return new.reshape(g.pick(new.shape, (1, *new.shape), (*new.shape, 1), -1))


@step(REAL, weight=1.5)
def small_update(g):
    old, index, at = _table(g), g.input(dtype="int32"), g.pick(3, 0, 31)
    row, axis = old[2:3] if g.maybe() else g.array(1, old.shape[1]), g.pick(0, 0, 1)
    chosen = jnp.expand_dims(jnp.arange(old.shape[axis]) == index, 1 - axis)
    new = g.pick(
        lambda: jnp.where(chosen, row, old),
        lambda: old + lax.dynamic_update_slice_in_dim(jnp.zeros_like(old), row, index, 0),
        lambda: old + jnp.pad(row, ((at, 31 - at), (0, 0))),
    )()
    return _viewed(g, new, old)


@step(REAL)
def splice(g):
    """A few rows are replaced, most often by rows of the same array that overlap them."""
    old, count = _table(g), g.pick(4, 3, 1)
    at = g.pick(1, 3, 28, 0)
    source = g.pick(max(at - 1, 0), min(at + 1, 28))
    rows = old[source : source + count] if g.maybe(0.7) else g.array(count, old.shape[1])
    rest = old[g.pick(at + count, at + count, at) :][: 32 - count - at]
    return _viewed(g, jnp.concatenate([old[:at], rows, rest]), old)

"""Steps that put other steps inside calls, loops, branches and transformations."""

import jax
import jax.numpy as jnp
from jax import lax

from tests.generated.drawing import FLOATS, NUMBERS, REAL, WIDE, is_inexact, step


def _varying(g, operands):
    """The position of an operand that can take other values, if there is one."""
    fit = [i for i, x in enumerate(operands) if x.dtype == g.dtype and x.size <= 4096]
    return g.pick(*fit) if fit else None


def _with(operands, changes):
    return [changes.get(i, x) for i, x in enumerate(operands)]


def _fed_back(state, result):
    """A new state that depends on the result, and stays small however long the loop."""
    result = jnp.real(result) if state.dtype != result.dtype else result
    fitted = result.reshape(state.shape) if result.size == state.size else state + result.sum()
    return lax.convert_element_type(jnp.tanh(fitted) if is_inexact(state) else fitted, state.dtype)


@step(NUMBERS, nests=True)
def call(g):
    fn, operands = g.body()
    fn = jax.jit(fn)
    return (fn(*operands), fn(*operands)) if g.maybe(0.3) else fn(*operands)


@step(FLOATS, weight=0.7, nests=True)
def checkpoint(g):
    fn, operands = g.body(transformed=True)
    return jax.checkpoint(fn)(*operands)


@step(NUMBERS, weight=1.5, nests=True)
def branch(g):
    fn, operands = g.body()
    index = g.pick(g.input, g.constant)(dtype="int32")

    def reversed_operands(*operands):
        return fn(*map(jnp.flip, operands))

    def zeros(*operands):
        return [jnp.zeros(y.shape, y.dtype) for y in jax.eval_shape(fn, *operands)]

    return lax.switch(index, [g.pick(zeros, reversed_operands), fn], *operands)


@step(REAL, weight=4, nests=True)
def scan(g):
    names = [None, None, "dense"] if g.dtype.name in FLOATS else [None]
    fn, operands = g.body(g.pick(*names))
    length, row, state = g.pick(5, 2, 8, 1, 0, 9), _varying(g, operands), _varying(g, operands)
    state = state if g.maybe(0.6) else None
    xs = None if row is None or g.maybe(0.2) else g.array(length, *operands[row].shape)
    if xs is not None and length and g.maybe(0.15):
        xs = jnp.broadcast_to(xs[0], xs.shape)
    totals, stride = g.maybe(0.4), g.pick(1, -3, 100)

    def body(carry, x):
        count, h, total = carry
        results = fn(*_with(operands, {state: h, **({} if x is None else {row: x})}))
        h = None if h is None else _fed_back(h, results[0])
        total = total + results[-1].sum().astype(total.dtype) if totals else total
        return (count + stride, h, total), (results[0], count)

    start = jnp.int8(0), None if state is None else operands[state], jnp.zeros((), g.dtype)
    start = jax.tree.map(lambda x: lax.convert_element_type(x, x.dtype), start)
    carry, ys = lax.scan(body, start, xs, length, reverse=g.maybe(0.3), unroll=g.pick(1, 1, 2))
    return g.pick((carry, ys), ys[0], carry)


@step(FLOATS, nests=True)
def recurrence(g):
    """A recurrent layer, or its gradient."""
    batch, length, gated = g.shape(g.pick(0, 1)), g.pick(8, 5), g.maybe()
    weights = [g.weights(4, 4) for _ in range(4)]
    xs, reverse = g.array(length, *batch, 4), g.maybe(0.3)

    def layer(weights):
        def body(h, x):
            gate = lax.logistic(h @ weights[3]) if gated else 0.5
            return gate * jnp.tanh(x @ weights[0] + h @ weights[1] / 4), h @ weights[2]

        return lax.scan(body, xs[0], xs, reverse=reverse)[1]

    return jax.grad(lambda w: layer(w).sum())(weights) if g.maybe(0.3) else layer(weights)


@step(FLOATS, nests=True)
def gated_cell(g):
    """A recurrent layer whose gates come of one joined product, or its gradient."""
    length = 300 if not g.depth and g.maybe(0.1) else g.pick(8, 17)
    weights, xs = [g.weights(4, 8) for _ in range(4)], g.array(length, 2, 4)

    def layer(weights):
        def body(h, x):
            joined = jnp.concatenate(weights[:2], 1), jnp.concatenate(weights[2:], 1)
            keep, new, show, _ = jnp.split(x @ joined[0] + h @ joined[1] / 8, 4, -1)
            h = lax.logistic(keep) * h / 2 + jnp.tanh(new)
            return h, h * show

        return lax.scan(body, xs[0], xs)[1]

    return jax.grad(lambda w: layer(w).sum())(weights) if g.maybe(0.3) else layer(weights)


@step(WIDE, nests=True)
def long_series(g):
    """A loop over so many rows that XLA treats constant ones differently."""
    xs, start = g.array(g.pick(19, 400), 32), g.array(32)
    update = g.pick(
        lambda a, b, x: (b / 2 + x, a),
        lambda a, b, x: (x, b / 2),
        lambda a, b, x: (a / 2 + x, 0 * x),
    )
    carry = start, g.pick(start, g.array(32))
    return lax.scan(lambda c, x: (update(*c, x), None), carry, xs, unroll=g.pick(1, 2, 3))[0]


@step(REAL, nests=True, transformable=False)
def while_loop(g):
    fn, operands = g.body()
    state = _varying(g, operands)
    if state is None:
        return fn(*operands)
    start, stride, test, bound = g.pick(
        (0, 1, jnp.less, 5),
        (6, -2, jnp.greater_equal, 1),
        (1, 3, jnp.not_equal, 7),
        (3, 1, jnp.less, 3),
        (100, 20, jnp.greater, 0),  # It ends by wrapping around.
        (0, 1, jnp.less_equal, g.input(dtype="int8", values=2)),
    )

    def body(carry):
        count, h = carry
        return count + stride, _fed_back(h, fn(*_with(operands, {state: h}))[0])

    first = jnp.int8(start), lax.convert_element_type(operands[state], g.dtype)
    return lax.while_loop(lambda carry: test(carry[0], bound), body, first)


@step(REAL, weight=1.5, nests=True, transformable=False)
def divergent(g):
    """A loop or a branch under `vmap`, in which each lane goes its own way."""
    fn, operands = g.body(transformed=True)
    at = _varying(g, operands)
    if at is None:
        return fn(*operands)
    lanes = g.pick(3, 1, 5, 9, 19)

    def advance(h):
        return _fed_back(h, fn(*_with(operands, {at: h}))[0])

    def loop(h, n):
        return lax.while_loop(lambda c: c[0] < n % 5, lambda c: (c[0] + 1, advance(c[1])), (0, h))

    def branches(h, n):
        return lax.switch(n, [advance, jnp.flip, jnp.zeros_like], h)

    starts = lax.convert_element_type(g.array(lanes, *operands[at].shape), g.dtype)
    return jax.vmap(g.pick(loop, branches))(starts, g.input(lanes, dtype="int32"))


@step(("float32", "int32"), weight=0.5)
def unrolled(g):
    """A Python loop, long enough to be rolled, in which one step may differ."""
    steps, odd = g.pick(4, 6, 6, 40), g.pick(None, 2)
    h, xs, rows = g.array(3), g.array(steps, 3), []
    for i in range(steps):
        x = lax.index_in_dim(xs, i, keepdims=False)
        h = lax.sub(lax.max(lax.add(h, x), lax.neg(h)), lax.abs(h if i == odd else x))
        rows.append(h)
    return g.pick(h, jnp.stack(rows), rows[1::2][:3])


@step(FLOATS, weight=2, nests=True)
def derivative(g):
    fn, operands = g.body(transformed=True)
    moving = {i: x for i, x in enumerate(operands) if is_inexact(x) and g.maybe(0.8)}

    def floats(moving):
        return [y for y in fn(*_with(operands, moving)) if is_inexact(y)]

    def like(tree):
        return jax.tree.map(lambda x: g.input(*x.shape, dtype=x.dtype), tree)

    if g.maybe(0.25):
        return jax.jvp(floats, [moving], [like(moving)]), g.any()
    results, pull = jax.vjp(floats, moving)
    return pull(like(results)), results or g.any()


@step(NUMBERS, weight=2, nests=True)
def vmap(g):
    fn, operands = g.body(transformed=True)
    at = _varying(g, operands)
    if at is None:
        return fn(*operands)
    shape, axis = list(operands[at].shape), g.rng.randrange(operands[at].ndim + 1)
    shape.insert(axis, g.size())
    return jax.vmap(lambda x: fn(*_with(operands, {at: x})), axis)(g.array(*shape))

"""Steps of a primitive or a few: arithmetic, shapes, random bits, custom rules and effects."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random

from tests.generated.drawing import FLOATS, INEXACT, INTEGERS, NUMBERS, REAL, step
from tests.programs import clipped, straight_through, triple_p

EVENTS = []
"""What the callbacks of generated programs have seen, in order."""
TAP = "tap"
"""The event of a derivative rule."""


@step(NUMBERS, weight=5)
def arithmetic(g):
    x = g.any(2, 1, 3, 0, empty=True)
    for _ in range(g.pick(1, 2, 3)):
        op = g.pick(jnp.add, jnp.multiply, jnp.subtract, jnp.multiply, jnp.add)
        operands = x, x if g.maybe(0.1) else g.like(x)
        x = op(*operands[:: g.pick(1, -1)])
    return g.pick(lambda x: x, jnp.negative, lambda x: -(-x), jnp.square, jnp.copy)(x)  # noqa: B002


@step(FLOATS, weight=3)
def function(g):
    smooth = jnp.tanh, jnp.exp, jnp.sin, jnp.cos, lax.erf, lax.erfc, lax.logistic, jnp.expm1
    kinked = jax.nn.relu, jnp.abs, jax.nn.softplus, jax.nn.leaky_relu, jax.nn.relu6, jnp.log
    return g.pick(*smooth, *kinked, lax.stop_gradient, jnp.sqrt)(g.any(empty=True))


@step(FLOATS)
def special_function(g):
    x = g.input(*g.shape(1), 8) * g.pick(1.0, 10.0, 1e-3, 1e4)
    return g.pick(jnp.sin, jnp.cos, lax.erfc, jax.nn.softplus, lambda y: jnp.arctan2(y, g.like(y)))(
        x
    )


@step(REAL, weight=2)
def two_operands(g):
    x = g.any()
    divide = jnp.floor_divide if g.dtype.name in INTEGERS else jnp.divide
    other = jnp.remainder if g.dtype.name in INTEGERS else g.pick(jnp.arctan2, jnp.logaddexp)
    return g.pick(jnp.maximum, jnp.minimum, divide, other)(x, g.like(x))


@step(INTEGERS)
def bits(g):
    x = g.any()
    ops = jnp.bitwise_xor, jnp.bitwise_and, jnp.bitwise_or, jnp.left_shift, jnp.right_shift
    lone = g.pick(lax.population_count, lax.clz, jnp.invert, jnp.bitwise_xor.reduce, jnp.abs)
    return g.pick(*ops)(x, g.like(x)), lone(x)


@step(REAL, weight=2)
def choice(g):
    x = g.any()
    compare = g.pick(jnp.greater, jnp.less_equal, jnp.equal, jnp.not_equal)
    which = compare(g.input(*x.shape), g.like(x)) if g.maybe(0.8) else np.bool_(g.maybe())
    if g.maybe(0.3):
        masks = [g.weights(*(g.pick(1, n) for n in x.shape), dtype=bool) for _ in range(2)]
        which = g.pick(lax.bitwise_and, lax.bitwise_or)(
            *(jnp.broadcast_to(mask, (3, *x.shape)) for mask in masks)
        )
    return jnp.where(which, x, g.like(x))


@step(REAL, weight=2)
def casts(g):
    x = g.input(*g.shape(2)) * g.pick(1, 100)
    floats = [name for name in FLOATS if name != "float64"]
    return x.astype(g.pick(*floats, "int32", "int8", "bool", g.dtype)).astype(g.dtype)


@step(NUMBERS, weight=5)
def views(g):
    x = g.any(2, 3, 4, 1, empty=True)
    for _ in range(g.pick(2, 1, 3)):
        x = g.pick(_transpose, _slice, _reshape, _broadcast, _reverse, _pad, _slice)(g, x)
    return x


def _transpose(g, x):
    return lax.transpose(x, g.order(x.ndim))


def _slice(g, x):
    starts = [g.pick(0, n // 2) for n in x.shape]
    stops = [g.pick(n, min(n, start + 1)) for start, n in zip(starts, x.shape, strict=True)]
    return lax.slice(x, starts, stops, [g.pick(1, 1, 2) for _ in starts])


def _reshape(g, x):
    shape = g.pick((x.size,), x.shape[::-1], (1, *x.shape), jnp.squeeze(x).shape)
    return lax.reshape(x, shape, g.order(x.ndim) if g.maybe(0.15) else None)


def _broadcast(g, x):
    at = g.rng.randrange(x.ndim + 1)
    shape = [g.pick(1, 3) if n == 1 else n for n in x.shape]
    shape.insert(at, g.size())
    return lax.broadcast_in_dim(x, shape, [i for i in range(x.ndim + 1) if i != at])


def _reverse(g, x):
    return lax.rev(x, [i for i in range(x.ndim) if g.maybe()])


def _pad(g, x):
    margins = [g.pick((0, 0, 0), (1, 0, 0), (0, 1, 1), (-1, 1, 0)) for _ in x.shape]
    return lax.pad(x, jnp.asarray(g.scalar(), x.dtype), margins)


@step(NUMBERS, weight=0.5)
def roll(g):
    x = g.any()
    return jnp.roll(x, g.pick(1, -1, 2), g.axis(x))


@step(NUMBERS, weight=2)
def joins(g):
    x = g.any()
    axis = g.axis(x)
    return g.pick(
        lambda: jnp.concatenate([x, g.weights(*x.shape)], axis),
        lambda: jnp.stack([x, g.array(*x.shape), x], axis),
        lambda: jnp.split(x, [1], axis),
        lambda: jnp.unstack(x, axis=axis)[:4],
        lambda: jnp.repeat(x, g.size(), axis),
        lambda: jnp.tile(x, g.shape(x.ndim)),
    )()


@step(REAL, weight=3)
def reduction(g):
    x = g.any(2, 3, 4)
    axes = tuple({g.axis(x), g.axis(x)})
    mean = jnp.sum if g.dtype.name in INTEGERS else g.pick(jnp.mean, jnp.var)
    return g.pick(jnp.sum, mean, jnp.max, jnp.min, jnp.prod)(x, axes, keepdims=g.maybe())


@step(REAL)
def running(g):
    x = g.any()
    last = lax.cummin if g.dtype.name in INTEGERS else g.pick(lax.cummin, lax.cumlogsumexp)
    run = g.pick(lax.cumsum, lax.cumprod, lax.cummax, lax.cumsum, last)
    return run(x, g.axis(x), reverse=g.maybe())


@step(REAL)
def search(g):
    x = g.any()
    axis = g.axis(x)
    return g.pick(
        lambda: g.pick(jnp.argmax, jnp.argmin)(x, axis),
        lambda: g.pick(jnp.any, jnp.all, jnp.sum)(x > g.like(x), axis),
        lambda: lax.top_k(x, min(2, x.shape[-1])),
    )()


@step(REAL)
def ordering(g):
    x = g.input(*g.shape(g.pick(0, 1)), 6)
    axis = g.axis(x)
    y = g.pick(jnp.sort, jnp.argsort)(x, axis, descending=g.maybe(0.2))
    return lax.slice_in_dim(y, 0, 1, axis=axis) if g.maybe() else (y, jnp.argmax(x, axis))


@step(NUMBERS, weight=0.3, transformable=False)
def applied(g):
    return g.any().at[g.pick(slice(1, None), 0)].apply(lambda y: y * y)


@step(NUMBERS)
def made_from_nothing(g):
    x = g.any(2)
    made = g.pick(jnp.eye, jnp.tri)(*x.shape, dtype=x.dtype) + jnp.arange(1, dtype=x.dtype)
    return x * made, g.pick(2, made)


@step(("float32", "uint32"))
def random_numbers(g):
    keys = random.split(random.wrap_key_data(g.input(2, dtype="uint32")), 2)
    draw = g.pick(random.bits, random.uniform, random.normal, random.bernoulli, _dice)
    draw = functools.partial(draw, shape=g.shape(2))

    def advance(key, i):
        key, used = random.split(random.fold_in(key, i))
        return key, draw(used)

    return g.pick(
        lambda: draw(keys[0]),
        lambda: jax.vmap(draw)(keys),
        lambda: lax.scan(advance, keys[1], jnp.arange(5))[1],
    )()


def _dice(key, shape):
    return random.randint(key, shape, 1, 7)


@step(FLOATS, transformable=False)
def custom_rules(g):
    """Equal values whose derivatives differ, which no pass may take for one another."""
    x = g.input(*g.shape(2))
    rules = straight_through(2.0), straight_through(0.5), lax.floor, clipped, jax.nn.relu
    return g.pick(*rules)(x) * g.pick(*rules, lambda x: jnp.maximum(x, 0))(x)


@step(INEXACT, weight=0.5, transformable=False)
def opaque(g):
    x = g.any()
    return g.pick(triple_p.bind, lax.optimization_barrier)(x * 1) + x


@step(NUMBERS, weight=0.5, transformable=False)
def callbacks(g):
    x, count = g.any(), g.pick(g.input, g.constant)(dtype="int32")
    for tag in g.pick((0, 0), (0, 1), (1,)):
        jax.debug.callback(lambda n, tag=tag: EVENTS.append((tag, int(n))), count, ordered=True)
    return x


@jax.custom_jvp
def _tapped(x):
    return x


@_tapped.defjvp
def _tap(primals, tangents):
    jax.debug.callback(lambda: EVENTS.append(TAP), ordered=True)
    return primals[0], tangents[0]


@step(FLOATS, weight=0.5, transformable=False)
def effect_in_a_rule(g):
    """A function that has an effect only when it is differentiated."""
    x = g.any()
    return g.pick(
        lambda: _tapped(x) * _tapped(x),
        lambda: lax.scan(lambda c, _: (c * _tapped(x), None), x, length=5)[0],
    )()


@step(NUMBERS, weight=0.5, transformable=False)
def refs(g):
    x = g.any()
    ref = jax.new_ref(g.array(*x.shape) if g.maybe() else jnp.zeros_like(x))
    before = ref[...]
    ref[0] += x[0]
    return before * ref[...]

"""Drawing a random program while JAX traces it.

A step is a function that takes a `Draw`, asks it for arrays and choices, and returns results. All
choices come from one `random.Random`, which is a seed's or, so that failures shrink, Hypothesis's.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

FLOATS = ("float32", "bfloat16", "float16", "float64")
WIDE = ("float32", "float64")
INEXACT = (*FLOATS, "complex64")
INTEGERS = ("int32", "int8", "uint8", "uint32", "int64")
REAL = (*FLOATS, *INTEGERS)
NUMBERS = (*INEXACT, *INTEGERS)


@dataclasses.dataclass(frozen=True)
class Step:
    draw: object
    dtypes: tuple
    weight: float
    nests: bool
    transformable: bool


STEPS = {}


def step(dtypes=FLOATS, *, weight=1.0, nests=False, transformable=True):
    """Register a step. One that `nests` holds others; `grad` and `vmap` take the transformable."""

    def register(draw):
        STEPS[draw.__name__] = Step(draw, dtypes, weight, nests, transformable)
        return draw

    return register


def is_inexact(x):
    return jnp.issubdtype(x.dtype, jnp.inexact)


class Draw:
    def __init__(self, rng, dtype):
        self.rng, self.dtype = rng, jnp.dtype(dtype)
        self.numbers = np.random.default_rng(rng.randrange(1000))
        self.inputs, self.pool, self.names = [], [], []
        self.depth, self.transformed = 0, False

    def pick(self, *options):
        """Any option; the first is the one that a failure shrinks towards."""
        return options[self.rng.randrange(len(options))]

    def weighted(self, weights):
        """Any key of `weights`, as often as its whole number says."""
        return self.pick(*(option for option, weight in weights.items() for _ in range(weight)))

    def maybe(self, chance=0.5):
        return self.rng.randrange(100) >= 100 * (1 - chance)

    def size(self):
        # Unequal sizes make a wrong axis crash, and equal ones let it pass for the right one.
        return self.pick(2, 3, 4, 4, 1, 2, 3, 4, 5, 7)

    def shape(self, rank):
        """Small sizes, of which one may be long enough to fill a vector and leave a tail."""
        long = self.rng.randrange(rank) if rank and self.maybe(0.2) else None
        return tuple(self.pick(9, 17, 37, 67) if i == long else self.size() for i in range(rank))

    def axis(self, x):
        return x.ndim - 1 - self.rng.randrange(x.ndim)

    def order(self, rank):
        return tuple(self.rng.sample(range(rank), rank))

    def scalar(self):
        if self.dtype.name in INTEGERS:
            return self.pick(1, 0, 2, 3, 127)
        return self.pick(1.0, 0.0, 2.0, 0.5, -1.0, 0.3, -0.0, 3.0)

    def values(self, shape, dtype):
        if dtype == np.bool_:
            return np.asarray(self.numbers.random(shape) < 0.7)
        if jnp.issubdtype(dtype, jnp.integer):
            return np.asarray(self.numbers.integers(*self.pick((-4, 5), (-(2**31), 2**31)), shape))
        real = self.numbers.standard_normal(shape)
        return np.asarray(real + 1j * self.values(shape, float) if dtype == np.complex64 else real)

    def input(self, *shape, dtype=None, values=None):
        """A new argument of the program."""
        dtype = jnp.dtype(dtype or self.dtype)
        values = self.values(shape, dtype) if values is None else np.asarray(values)
        with jax.core.eval_context():
            self.inputs.append(jax.device_put(values.astype(dtype)))
        return self.inputs[-1]

    def constant(self, *shape, dtype=None):
        dtype = jnp.dtype(dtype or self.dtype)
        values = self.values(shape, dtype).astype(dtype)
        if values.size and jnp.issubdtype(dtype, jnp.floating) and self.maybe(0.05):
            values.flat[0] = self.pick(0.0, np.nan)
        values.flags.writeable = False
        return jnp.asarray(values)

    def weights(self, *shape, dtype=None):
        return self.pick(self.constant, self.constant, self.array)(*shape, dtype=dtype)

    def array(self, *shape, dtype=None):
        """An array of this type: new, computed earlier, or a view."""
        dtype = dtype or self.dtype
        alike = [x for x in self.pool if x.size == math.prod(shape) and x.dtype == dtype]
        if alike and self.maybe():
            return self.pick(*alike[::-1]).reshape(shape)
        if len(shape) > 1 and self.maybe(0.15):
            order = self.order(len(shape))
            return self.input(*(shape[i] for i in order), dtype=dtype).transpose(np.argsort(order))
        if shape and self.maybe(0.07):
            small = self.input(*(self.pick(n, 1) for n in shape), dtype=dtype)
            return jnp.broadcast_to(small, shape)
        return self.input(*shape, dtype=dtype)

    def any(self, *ranks, empty=False):
        """An array of one of these ranks, most often the latest result."""
        ranks = ranks or (2, 1, 3)
        fit = [x for x in self.pool if x.ndim in ranks and x.dtype == self.dtype]
        fit = [x for x in fit if (empty or x.size) and x.size <= 512]
        if fit and not self.maybe(0.15):
            return self.pick(fit[-1], fit[-1], *fit)
        shape = self.shape(self.pick(*ranks))
        return self.array(*((0, *shape[1:]) if empty and shape and self.maybe(0.05) else shape))

    def like(self, x):
        """Something that broadcasts against `x`."""
        if self.maybe(0.3):
            number = self.scalar()
            return jnp.full_like(x, number) if self.maybe(0.3) else number
        shape = x.shape if self.maybe(0.6) else [self.pick(n, 1) for n in x.shape[self.maybe() :]]
        return self.pick(self.array, self.constant)(*shape, dtype=x.dtype)

    def step(self, name=None):
        """Take one step, and return its results."""
        if name is None:
            open_to = {
                name: int(10 * each.weight)
                for name, each in STEPS.items()
                if self.dtype.name in each.dtypes
                and (self.depth < 2 or not each.nests)
                and (each.transformable or not self.transformed)
            }
            name = self.weighted(open_to)
        self.names.append("." * self.depth + name)
        results = [jnp.asarray(y) for y in jax.tree.leaves(STEPS[name].draw(self))]
        self.pool += results
        return results

    def body(self, name=None, *, transformed=False):
        """A step or two as a function of all the arrays that they read, and those arrays."""
        saved = self.pool, self.depth, self.transformed
        self.pool, self.depth = list(self.pool), self.depth + 1
        self.transformed |= transformed

        def steps():
            first = self.step(name)
            return [*self.step(), *first[self.maybe() :]] if self.maybe(0.25) else first

        closed = jax.make_jaxpr(steps)()
        self.pool, self.depth, self.transformed = saved

        def fn(*operands):
            return list(map(jnp.asarray, jax.core.eval_jaxpr(closed.jaxpr, operands)))

        return fn, list(closed.consts)

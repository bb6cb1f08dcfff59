"""Steps whose accuracy is easy to lose: differences, long sums, edges of ranges, precisions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

from tests.generated.drawing import FLOATS, WIDE, step


@step(WIDE)
def differences(g):
    """A matrix whose rows sum to zero takes any offset away, unless it is applied too late."""
    n = g.pick(8, 17)
    matrix = g.pick(np.diff(np.eye(n), axis=0), np.eye(n) - 1 / n).astype(g.dtype)
    x = g.input(n, g.pick(2048, 1031, 64))
    y = g.pick(lambda: matrix @ x, lambda: (x.T @ matrix.T).T, lambda: x[1:] - x[:-1])()
    return g.pick(
        lambda: g.pick(jnp.mean, jnp.sum)(y, 1),
        lambda: y @ g.pick(abs, lambda v: v)(g.constant(x.shape[1])),
        lambda: g.weights(2, len(y)) @ y,
    )()


@step(("float32",), weight=0.5)
def long_sum(g):
    x = g.input(*g.pick((256, 256), (3, 10007), (181, 67)), g.pick(3, 2))
    rows = x.reshape(-1, x.shape[-1])
    return g.pick(
        lambda: jnp.einsum("hwi,hwj->ij", x, x),
        lambda: jnp.einsum("hwi,hwi->i", x, x),
        lambda: rows.T @ g.pick(rows, rows[:, 0]),
        lambda: g.pick(jnp.mean, jnp.var)(x, g.pick((0, 1), None, (0, 2))),
        lambda: jnp.cumsum(rows, 0)[-1],
    )()


@step(FLOATS, weight=1.5)
def edge_of_range(g):
    """A function whose values end at 1, then one that is undefined beyond."""
    x = g.input(*g.shape(1), g.pick(67, 512)) * g.pick(1.0, 5.0)
    bounded = jnp.cos, jnp.sin, jnp.tanh, lax.erf, lax.logistic, jax.nn.softmax
    y = g.pick(*bounded, lambda x: lax.erfc(x) / 2, lambda x: jnp.exp(-jax.nn.softplus(x)))(x)
    return g.pick(jnp.arccos, lambda y: jnp.sqrt(1 - y * y), lambda y: jnp.log1p(-y))(y)


@step(FLOATS, weight=2)
def rare_function(g):
    x = g.any()
    anywhere = jnp.tan, jnp.sinh, jnp.cosh, jnp.arctan, jnp.arcsinh, jnp.cbrt, jnp.exp2, special.i0e
    stepped = jnp.floor, jnp.ceil, jnp.round, jnp.sign, lambda x: lax.rem(x, jnp.full_like(x, 0.75))
    above_zero = special.gammaln, special.digamma, jnp.log1p, jnp.arccosh, lambda x: x**x
    within_one = jnp.arcsin, jnp.arctanh, lax.erf_inv
    return g.pick(
        lambda: g.pick(*anywhere, *stepped)(x),
        lambda: g.pick(*above_zero)(g.pick(abs(x), x)),
        lambda: g.pick(*within_one)(g.pick(x / 3, x)),
    )()


@step(("complex64",), weight=6)
def complex_function(g):
    z = g.any()
    parts = jnp.conj, jnp.real, jnp.imag, jnp.abs, lambda z: lax.complex(z.imag, z.real)
    return g.pick(*parts, jnp.exp, jnp.sum, lambda z: z / g.like(z), jnp.cumsum, jnp.fft.fft)(z)


@step(("float32",), nests=True)
def with_precision(g):
    """Products that name their precision or their algorithm."""
    with jax.default_matmul_precision(
        g.pick("F16_F16_F16", "F16_F16_F16", "BF16_BF16_F32", "highest")
    ):
        return g.step(g.pick("dense", "matrix_algebra", "recurrence"))

"""Small programs from other libraries.

Each takes a dtype, and gives `fn(params, x)`, the shapes of `params`, and the shape of `x`, whose
first axis is a batch. The tests fill the shapes with numbers.
"""

import contextlib
import warnings

import jax
import jax.numpy as jnp
import pytest

KEY = jax.random.key(0)


def flax_linen(dtype):
    import flax.linen as nn

    types = {"param_dtype": dtype}

    class Encoder(nn.Module):
        @nn.compact
        def __call__(self, x):
            cell = nn.SimpleCell(4, recurrent_kernel_init=nn.initializers.zeros, **types)
            mask = nn.make_causal_mask(x[..., 0])
            x = x + nn.MultiHeadAttention(2, **types)(nn.LayerNorm(**types)(x), mask=mask)
            return nn.RNN(cell)(nn.gelu(nn.Dense(4, **types)(x)))

    model = Encoder()
    return model.apply, jax.eval_shape(model.init, KEY, jnp.zeros((2, 8, 8), dtype)), (2, 8, 8)


def flax_nnx(dtype):
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    def build():
        rngs = nnx.Rngs(0)
        return nnx.Sequential(
            nnx.Conv(4, 4, (2, 2), feature_group_count=4, rngs=rngs),
            nnx.GroupNorm(4, num_groups=2, rngs=rngs),
            lambda x: nnx.avg_pool(nnx.silu(x), (2, 2), (2, 2)),
            nnx.Linear(4, 4, rngs=rngs),
            nnx.RMSNorm(4, rngs=rngs),
        )

    graphdef, shapes = nnx.split(nnx.eval_shape(build))
    return lambda state, x: nnx.merge(graphdef, state)(x), shapes, (2, 4, 4, 4)


def equinox(dtype):
    import equinox as eqx

    def build():
        return (
            eqx.nn.Conv1d(4, 6, 2, key=KEY),
            eqx.nn.MultiheadAttention(2, 4, key=KEY),
            eqx.nn.LayerNorm(4),
            eqx.nn.MLP(4, 3, 4, 1, jax.nn.softplus, key=KEY),
        )

    layers = eqx.filter_eval_shape(build)
    shapes, rest = eqx.partition(layers, lambda leaf: isinstance(leaf, jax.ShapeDtypeStruct))

    def one(params, x):
        conv, attention, norm, mlp = eqx.combine(params, rest)
        x = conv(x)
        return jax.vmap(mlp)(jax.vmap(norm)(x + attention(x, x, x)))

    return jax.vmap(one, (None, 0)), shapes, (2, 4, 5)


@contextlib.contextmanager
def _keras_keeps(dtype):
    """Unless it is told otherwise, Keras computes in float32 even under a float64 policy."""
    from keras import config

    with warnings.catch_warnings(action="ignore"):  # It warns that JAX's own switch is on too.
        config.set_x64_mode("explicit_x64" if dtype == "float64" else "off")
        try:
            yield
        finally:
            config.set_x64_mode("off")


def keras(dtype):
    from keras import Input, Sequential, layers

    policy = {"dtype": jnp.dtype(dtype).name}
    model = Sequential(
        [
            Input((4, 4, 3), **policy),
            layers.Conv2D(4, 2, padding="same", kernel_initializer="zeros", **policy),
            layers.BatchNormalization(**policy),
            layers.Activation("swish", **policy),
            layers.MaxPooling2D(**policy),
            layers.Flatten(**policy),
            layers.Dense(3, "softmax", kernel_initializer="zeros", **policy),
        ]
    )

    def fn(params, x):
        weights, (mean, deviation) = params
        with _keras_keeps(dtype):
            return model.stateless_call(weights, [mean, 0.5 + deviation**2], x)[0]

    groups = model.trainable_variables, model.non_trainable_variables
    return fn, [[variable.value for variable in group] for group in groups], (2, 4, 4, 3)


def optax(dtype):
    import optax

    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.1, eps_root=1e-4))

    def fn(w, x):
        def loss(w):
            return optax.softmax_cross_entropy(x @ w, jax.nn.softmax(x[:, :3])).mean()

        updates, _ = optimizer.update(jax.grad(loss)(w), optimizer.init(w), w)
        return optax.apply_updates(w, updates)

    return fn, jnp.zeros((4, 3)), (2, 4)


def diffrax(dtype):
    import diffrax

    def fn(w, x):
        term = diffrax.ODETerm(lambda t, y, w: jnp.tanh(y @ w) - y)
        options = {"args": w, "max_steps": 4, "throw": False}
        return diffrax.diffeqsolve(term, diffrax.Euler(), 0.0, 1.0, 0.25, x, **options).ys[0]

    return fn, jnp.zeros((4, 4)), (2, 4)


def blackjax(dtype):
    from blackjax.mcmc import integrators, trajectory

    def one(params, position):
        data, momentum = params

        def log_density(q):
            return jax.nn.log_sigmoid(data @ q).sum() - q @ q / 2

        leapfrog = integrators.velocity_verlet(log_density, lambda p, position=None: p @ p / 2)
        state = integrators.new_integrator_state(log_density, position, momentum)
        return trajectory.static_integration(leapfrog)(state, 0.125, 6).position

    return jax.vmap(one, (None, 0)), (jnp.zeros((8, 3)), jnp.zeros(3)), (2, 3)


def numpyro(dtype):
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer.util import potential_energy

    def model(x):
        scale = numpyro.sample("scale", dist.HalfCauchy(1.0))
        w = numpyro.sample("w", dist.Normal(0, scale).expand([3]).to_event(1))
        numpyro.sample("y", dist.StudentT(4.0, x[:3] @ w, scale), obs=x[3])

    def one(params, x):
        return potential_energy(model, (x,), {}, params)

    return jax.vmap(one, (None, 0)), {"scale": jnp.zeros(()), "w": jnp.zeros(3)}, (2, 4)


def scipy(dtype):
    from jax.scipy import signal, special, stats

    def one(params, x):
        root, taps = params
        x = signal.convolve(x, taps, "same")
        covariance = (root @ root.T + jnp.eye(3, dtype=dtype)).astype(jnp.result_type(dtype, "f4"))
        density = stats.multivariate_normal.logpdf(x[:3], x[3:], covariance)
        return density + special.logsumexp(x) + special.erfc(x)

    return jax.vmap(one, (None, 0)), (jnp.zeros((3, 3)), jnp.zeros(3)), (2, 6)


def pallas(dtype):
    from jax.experimental import pallas as pl

    def kernel(a_ref, b_ref, result_ref):
        result_ref[...] = a_ref[...] * b_ref[...] * 1

    def multiply(a, b):
        return pl.pallas_call(kernel, jax.ShapeDtypeStruct(a.shape, a.dtype), interpret=True)(a, b)

    product = jax.custom_vjp(multiply)
    product.defvjp(
        lambda a, b: (multiply(a, b), (a, b)),
        lambda saved, g: (multiply(g, saved[1]), multiply(g, saved[0])),
    )
    return lambda w, x: jax.nn.gelu(x @ product(w, jnp.tanh(w)) / 2), jnp.zeros((4, 4)), (2, 4)


MODELS = flax_linen, flax_nnx, equinox, keras, optax, diffrax, blackjax, numpyro, scipy, pallas

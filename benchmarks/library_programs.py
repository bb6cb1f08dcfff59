"""Programs as the users of other JAX libraries write them: each a function and its arguments."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Built = tuple[Callable[..., Any], tuple[Any, ...]]
PROGRAMS: dict[str, Callable[[], Built]] = {}
RNG = np.random.default_rng(0)


def program(build: Callable[[], Built]) -> Callable[[], Built]:
    PROGRAMS[build.__name__] = build
    return build


def normal(*shape: int, scale: float = 1.0) -> jax.Array:
    return jnp.asarray(scale * RNG.standard_normal(shape), jnp.float32)


def integers(high: int, *shape: int) -> jax.Array:
    return jnp.asarray(RNG.integers(0, high, shape), jnp.int32)


@program
def numpyro_svi() -> Built:
    """Twenty steps of variational inference for a negative binomial regression."""
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import SVI, Trace_ELBO, autoguide

    def model(x: jax.Array, counts: jax.Array) -> None:
        weights = numpyro.sample("weights", dist.Normal(0, 1).expand([x.shape[1]]).to_event(1))
        spread = numpyro.sample("spread", dist.Gamma(2.0, 0.5))
        numpyro.sample("counts", dist.NegativeBinomial2(jnp.exp(x @ weights), spread), obs=counts)

    data = normal(3000, 10, scale=0.2), integers(12, 3000)
    svi = SVI(model, autoguide.AutoNormal(model), numpyro.optim.Adam(0.01), Trace_ELBO(4))

    def fit(state: Any, *data: jax.Array) -> Any:
        return lax.scan(lambda state, _: svi.update(state, *data), state, length=20)[1]

    return fit, (svi.init(jax.random.key(0), *data), *data)


@program
def blackjax_mala() -> Built:
    """Sixty-four Langevin chains on a mixture of Gaussians."""
    import blackjax

    def run(means: jax.Array, starts: jax.Array, key: jax.Array) -> jax.Array:
        sampler = blackjax.mala(lambda x: jax.nn.logsumexp(-0.5 * ((x - means) ** 2).sum(1)), 0.05)

        def chain(start: jax.Array, key: jax.Array) -> jax.Array:
            def step(state: Any, key: jax.Array) -> Any:
                return (state := sampler.step(key, state)[0]), state.position

            return lax.scan(step, sampler.init(start), jax.random.split(key, 200))[1]

        return jax.vmap(chain)(starts, jax.random.split(key, len(starts))).mean((0, 1))

    return run, (normal(12, 5), normal(64, 5), jax.random.key(0))


@program
def diffrax_sde() -> Built:
    """A thousand paths of a noisy oscillator."""
    import diffrax

    def path(start: jax.Array, key: jax.Array) -> jax.Array:
        drift = diffrax.ODETerm(lambda t, y, _: jnp.stack([y[1], y[0] - y[0] ** 3 - 0.2 * y[1]]))
        noise = diffrax.VirtualBrownianTree(0, 1, 0.01, (), key)
        terms = diffrax.MultiTerm(drift, diffrax.ControlTerm(lambda t, y, _: 0.3 * y, noise))
        return diffrax.diffeqsolve(terms, diffrax.Heun(), 0, 1, 0.05, start).ys

    return jax.vmap(path), (normal(1000, 2), jax.random.split(jax.random.key(0), 1000))


@program
def optimistix_fits() -> Built:
    """Five hundred Levenberg-Marquardt fits of a decaying exponential."""
    import optimistix

    times = jnp.linspace(0, 4, 40)

    def fit(readings: jax.Array) -> jax.Array:
        def residuals(p: jax.Array, _: None) -> jax.Array:
            return p[0] * jnp.exp(-p[1] * times) + p[2] - readings

        solver = optimistix.LevenbergMarquardt(rtol=1e-4, atol=1e-4)
        return optimistix.least_squares(
            residuals, solver, jnp.ones(3), max_steps=20, throw=False
        ).value

    return jax.vmap(fit), (2 * jnp.exp(-0.7 * times) + normal(500, 40, scale=0.02),)


@program
def optax_lbfgs() -> Built:
    """Fifteen steps of L-BFGS with a line search, on a softmax regression."""
    import optax

    def fit(x: jax.Array, labels: jax.Array) -> jax.Array:
        def loss(w: jax.Array) -> jax.Array:
            return (
                optax.softmax_cross_entropy_with_integer_labels(x @ w, labels).mean()
                + 1e-2 * (w**2).sum()
            )

        solver = optax.lbfgs()

        def step(carry: Any, _: None) -> Any:
            w, state = carry
            value, slope = optax.value_and_grad_from_state(loss)(w, state=state)
            change, state = solver.update(slope, state, w, value=value, grad=slope, value_fn=loss)
            return (w + change, state), value

        return lax.scan(step, (start := jnp.zeros((20, 5)), solver.init(start)), length=15)[1]

    return fit, (normal(4000, 20), integers(5, 4000))


@program
def tinygp_likelihood() -> Built:
    """The likelihood of a quasiseparable Gaussian process on a long series, and its gradient."""
    import tinygp

    def likelihood(scales: jax.Array, times: jax.Array, values: jax.Array) -> jax.Array:
        kernel = tinygp.kernels.quasisep.Matern32(scales[0]) + tinygp.kernels.quasisep.Exp(
            scales[1]
        )
        return tinygp.GaussianProcess(
            kernel, times, diag=scales[2], assume_sorted=True
        ).log_probability(values)

    times = jnp.cumsum(0.1 + abs(normal(5000)))
    return jax.value_and_grad(likelihood), (jnp.array([2.0, 1.0, 0.3]), times, normal(5000))


@program
def jax_md_dynamics() -> Built:
    """Ten steps of soft spheres in a periodic box, with a neighbour list."""
    from jax_md import energy, simulate, space

    box, (displacement, shift) = 11.0, space.periodic(11.0)
    lists, potential = energy.soft_sphere_neighbor_list(displacement, box)
    start, advance = simulate.nve(potential, shift, 1e-2)
    positions = jnp.asarray(RNG.uniform(0, box, (1000, 3)), jnp.float32)
    neighbours = lists.allocate(positions)

    def run(state: Any, neighbours: Any) -> jax.Array:
        neighbours = neighbours.update(state.position)
        return lax.fori_loop(0, 10, lambda _, s: advance(s, neighbor=neighbours), state).momentum

    return run, (start(jax.random.key(0), positions, kT=0.1, neighbor=neighbours), neighbours)


@program
def e3nn_messages() -> Built:
    """The forces from one equivariant layer of message passing."""
    import e3nn_jax as e3nn

    def energy(
        positions: jax.Array, features: jax.Array, senders: jax.Array, receivers: jax.Array
    ) -> jax.Array:
        harmonics = e3nn.spherical_harmonics(
            "1o + 2e", positions[receivers] - positions[senders], True
        )
        messages = e3nn.tensor_product(
            e3nn.IrrepsArray("8x0e + 4x1o", features)[senders], harmonics
        )
        return jnp.tanh(
            e3nn.scatter_sum(messages, dst=receivers, output_size=len(positions)).array
        ).sum()

    senders = integers(300, 6000)
    return jax.grad(energy), (
        normal(300, 3),
        normal(300, 20),
        senders,
        (senders + 1 + integers(299, 6000)) % 300,
    )


@program
def evosax_search() -> Built:
    """Twenty generations of separable natural evolution strategies on Rastrigin's function."""
    from evosax.algorithms import SNES

    strategy = SNES(population_size=256, solution=jnp.zeros(100))
    options = strategy.default_params

    def run(state: Any, key: jax.Array) -> jax.Array:
        def generation(state: Any, key: jax.Array) -> Any:
            population, state = strategy.ask(key, state, options)
            fitness = (population**2 - 10 * jnp.cos(2 * jnp.pi * population)).sum(1)
            return strategy.tell(key, population, fitness, state, options)[0], fitness.mean()

        return lax.scan(generation, state, jax.random.split(key, 20))[1]

    return run, (strategy.init(jax.random.key(0), normal(100), options), jax.random.key(1))


@program
def dynamax_hmm() -> Built:
    """The posterior and the most likely path of a batch of hidden Markov chains."""
    from dynamax.hidden_markov_model import hmm_posterior_mode, hmm_smoother

    def infer(moves: jax.Array, evidence: jax.Array) -> Any:
        model = jnp.full(8, 1 / 8), jax.nn.softmax(moves), evidence
        return hmm_smoother(*model).smoothed_probs, hmm_posterior_mode(*model)

    return jax.vmap(infer, (None, 0)), (normal(8, 8), normal(48, 600, 8))


@program
def cfd_finite_volume() -> Built:
    """Five steps of incompressible flow, with van Leer advection and a pressure projection."""
    import jax_cfd.base as cfd

    grid = cfd.grids.Grid((128, 128), domain=((0, 2 * np.pi),) * 2)
    step = cfd.equations.semi_implicit_navier_stokes(1.0, 1e-3, 5e-3, grid)
    velocity = cfd.initial_conditions.filtered_velocity_field(jax.random.key(0), grid, 2.0)
    return cfd.funcutils.repeated(step, 5), (velocity,)


@program
def flax_vae() -> Built:
    """A training step of a variational autoencoder."""
    import flax.linen as nn
    import optax

    class Autoencoder(nn.Module):
        @nn.compact
        def __call__(self, x: jax.Array, key: jax.Array) -> jax.Array:
            mean, log_scale = jnp.split(nn.Dense(32)(nn.softplus(nn.Dense(200)(x))), 2, -1)
            code = mean + jnp.exp(log_scale) * jax.random.normal(key, mean.shape)
            logits = nn.Dense(x.shape[-1])(nn.softplus(nn.Dense(200)(code)))
            divergence = (mean**2 + jnp.exp(2 * log_scale)) / 2 - log_scale
            return optax.sigmoid_binary_cross_entropy(logits, x).mean() + divergence.mean()

    model, optimizer, key = Autoencoder(), optax.adam(1e-3), jax.random.key(0)
    images = jax.nn.sigmoid(normal(128, 784))
    weights = model.init(key, images, key)

    def step(weights: Any, state: Any, images: jax.Array, key: jax.Array) -> Any:
        loss, slopes = jax.value_and_grad(model.apply)(weights, images, key)
        change, state = optimizer.update(slopes, state)
        return loss, optax.apply_updates(weights, change), state

    return step, (weights, optimizer.init(weights), images, key)

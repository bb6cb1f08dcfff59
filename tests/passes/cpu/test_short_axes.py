import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import graphlab
from graphlab import passes
from tests.support import assert_close, check, normal, run_on

SMALL = graphlab.stages([passes.normalise, passes.cpu_vectorize, passes.normalise])
POINTS, CLOUD = normal(96, 3), normal(2048, 3)
FEATURES = normal(2048, 24)


def forces(x):
    gap = x[None] - x[:, None]
    return jnp.sum(gap * lax.rsqrt(jnp.sum(gap**2, -1) + 0.1)[..., None], 1)


def rearranged(x):
    a, b, c = jnp.unstack(x * x[:, :1], axis=1)
    y = jnp.stack([a * b, c, b], -1)[:, ::-1] / jnp.linalg.norm(x, axis=1, keepdims=True)
    wide = jnp.pad(jnp.concatenate([y, jnp.cross(x, y)], 1), ((0, 0), (1, 1)))
    left, right = jnp.split(wide.reshape(-1, 2, 4) * a[:, None, None], [1], axis=2)
    scaled = (left * right).transpose(1, 0, 2) + lax.broadcasted_iota(x.dtype, (2, len(x), 3), 2)
    return scaled.max(0), scaled.argmin(2), (scaled > 0).any((0, 2))


def tiny_matrices(x):
    outer = x[:, :, None] * x[:, None, :2]
    gram = jnp.einsum("bij,bik->bkj", outer, jnp.sin(outer))
    return jnp.einsum("ik,bjk->ibj", POINTS[:3, :2], gram @ gram), gram.sum((1, 2))


def permuted(x):
    y = x * x.sum(1, keepdims=True)
    return jnp.take_along_axis(y, jnp.argsort(x, 1), 1, mode="clip") / abs(y).sum(1, keepdims=True)


REGIONS = {
    "pairs": (forces, POINTS),
    "gradient": (jax.grad(lambda x: jnp.sum(forces(x) ** 2)), POINTS),
    "batched": (jax.vmap(forces), normal(2, 64, 2)),
    "products": (tiny_matrices, CLOUD),
    "few rows": (lambda w: jnp.tanh(FEATURES @ w.T + CLOUD[:, :1]).T @ FEATURES, normal(4, 24)),
    "cubes": (lambda x: ((x[:, None] * x[..., None])[..., None] * x[:, None, None]).sum(2), CLOUD),
    "lookup": (permuted, CLOUD),
    "loop": (lambda x: lax.fori_loop(0, 3, lambda _, x: x + 0.01 * forces(x), x), POINTS),
}


@pytest.mark.parametrize(("fn", "x"), REGIONS.values(), ids=REGIONS)
def test_regions_run_along_the_long_axis(fn, x):
    assert check(SMALL, fn, x, tolerance=1e-4).hits["short_axes"] >= 1


def test_a_region_runs_through_rearrangements_and_a_maximum():
    run = check(SMALL, rearranged, CLOUD, grad=False, tolerance=1e-4)
    assert run.hits["short_axes"]

    def slope(fn):
        return jax.grad(lambda x: (fn(x)[0] * normal(*CLOUD.shape, seed=1)).sum())

    # Op by op, since `jax.jit` can round the maximum's operand in two ways and miss it.
    assert_close(slope(rearranged)(CLOUD), jax.jit(slope(run.graph))(CLOUD), 1e-4)


@pytest.mark.parametrize("inside", [False, True], ids=["grad outside", "grad inside"])
def test_a_maximum_and_its_gradient_read_the_same_stored_numbers(inside):
    def peak(x):
        return rearranged(x)[0].sum()

    fast = functools.partial(graphlab.optimize, pipeline=SMALL, device="cpu")
    slope = fast(jax.grad(peak)) if inside else jax.jit(jax.grad(fast(peak)))
    with jax.default_device(jax.devices("cpu")[0]):
        text = slope.lower(jax.ShapeDtypeStruct(CLOUD.shape, CLOUD.dtype)).compile().as_text()
    moved = dict(re.findall(r"%(\S+) = \S+ (?:copy|transpose|bitcast)\(%([\w.]+)", text))
    compared = re.findall(r"compare\(%([\w.]+).*direction=EQ", text)
    while any(name in moved for name in compared):
        compared = [moved.get(name, name) for name in compared]
    assert {name.partition("_")[0] for name in compared} == {"param"}


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: jax.nn.softmax(x[:, None] * x[..., None], 1) * x[:, None],
        lambda x: jax.nn.logsumexp(x[:, None] * jax.nn.relu(x[..., None] - x[:, None]), 2) * x,
        lambda x: x[:, None] - jax.nn.logsumexp(x[:, None] * x[..., None], (1, 2), keepdims=True),
    ],
    ids=["softmax", "logsumexp", "kept axes"],
)
def test_a_region_runs_through_a_softmax(fn):
    run = check(SMALL, fn, CLOUD)
    assert {n.inputs[0].shape[-1] for n in run.graph.walk() if n.op == "reduce_max"} == {len(CLOUD)}
    check(SMALL, fn, CLOUD.at[5, 1].set(np.nan).at[9, 0].set(np.inf), grad=False)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: jax.vmap(jnp.logaddexp, (1, 2))(x, x[:, ::-1]),
        lambda x: jax.vmap(jnp.logaddexp, (1, None))(x, x[:, 0]),
        lambda x: jax.vmap(lambda y: jax.nn.logsumexp(y, 0, keepdims=True), 1)(x),
        lambda x: jax.vmap(jax.nn.softmax, 2)(x),
    ],
)
def test_a_function_that_vmap_has_rearranged_keeps_its_meaning(fn):
    def around(x):
        y = fn(x[:, None] * x[..., None] * x[:, :1, None])
        return y * y.sum(-1, keepdims=True), jnp.sin(fn(jnp.tile(x[:3], (3, 1, 1)).T)).T

    check(graphlab.O3, around, CLOUD, tolerance=1e-4)


def test_a_nan_spoils_only_its_own_point():
    check(SMALL, tiny_matrices, CLOUD.at[5, 1].set(np.nan).at[9, 0].set(np.inf), grad=False)


@pytest.mark.parametrize(
    ("fn", "x"),
    [
        (forces, normal(8, 3)),
        (forces, normal(64, 64)),
        (lambda x: jnp.sin(x) * x[0], CLOUD),
        (lambda x: FEATURES[:64, :8] @ (x[0, :, 0] @ x).T, normal(128, 7, 8)),
    ],
)
def test_regions_that_would_not_gain_stay(fn, x):
    assert "short_axes" not in run_on(SMALL, fn, x).hits


def test_other_devices_get_no_cpu_form():
    run = run_on(passes.cpu_vectorize, forces, POINTS, device="gpu")
    assert run.graph.same_as(run.original)


def test_forms_export_and_batch():
    fast = graphlab.optimize(forces, pipeline=SMALL, device="cpu")
    both = jnp.stack([POINTS, 2 * POINTS])
    assert_close(jax.vmap(forces)(both), jax.vmap(fast)(both))
    assert_close(forces(POINTS), jax.export.export(fast, platforms=["cpu"])(POINTS).call(POINTS))


WIDE = normal(1024, 64)
REDUCTIONS = [
    ("short_sum", lambda x: x.reshape(-1, 4, 64).sum(1)),
    ("short_sum", lambda x: x.reshape(-1, 1, 64).sum(1)),
    ("short_sum", lambda x: x.reshape(2, -1, 4).sum((0, 2))),
    ("folded_sum", lambda x: jnp.tanh(x).sum(0)),
    ("folded_sum", lambda x: jnp.exp(x[:, 0] - x[:300, 1, None]).sum(1)),
    ("thin_product", lambda x: x.reshape(-1, 4, 4) @ x.reshape(-1, 4, 4).mT),
    ("thin_product", lambda x: jnp.einsum("bk,bkn->nb", x[:, :8], x.reshape(-1, 8, 8))),
]


@pytest.mark.parametrize(("name", "fn"), REDUCTIONS)
def test_reductions_and_thin_products(name, fn):
    local = SMALL.without("short_axes").choosing(
        {"folded_sum": "folded"} if name == "folded_sum" else {}
    )
    assert check(local, fn, WIDE).hits[name] == 1
    check(local, fn, WIDE.at[7, 1].set(np.nan).at[90, 2].set(-np.inf), grad=False)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.sum(0),
        lambda x: x.reshape(-1, 4).max(1),
        lambda x: jnp.tanh(x).sum(1),
        lambda x: jnp.tanh(x[:1021]).sum(0),
        lambda x: jnp.exp(x[:, 0] - x[:300, 1, None]).sum(1),
        lambda x: x @ x[:64],
        lambda x: x.astype(jnp.float16)[:, :3] @ x.astype(jnp.float16)[:3],
    ],
)
def test_what_the_library_does_well_stays(fn):
    assert {"short_sum", "folded_sum", "thin_product"}.isdisjoint(run_on(SMALL, fn, WIDE).hits)

"""`lower_precision`: the forms' errors, and where the pass leaves a product alone."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import graphlab
from graphlab import targets
from graphlab.checking.differences import drift
from graphlab.levels import QUANTIZED
from graphlab.passes.precision import forms
from tests.support import normal

OFFERED = targets.host().dot_products if targets.host() else frozenset()
pytestmark = pytest.mark.skipif(
    "int16" not in OFFERED or jax.default_backend() != "cpu", reason="needs kernels for x86"
)
W, V, KERNEL = normal(40, 24), normal(24, 20), normal(12, 6, 3, 3)
INT8 = QUANTIZED.choosing({"lower_precision": "int8"})
PRODUCTS = {
    "dense": (lambda x: x @ W, (5, 7, 40)),
    "weights_first": (lambda x: W @ x, (24, 30)),
    "batched": (lambda x: jnp.einsum("bik,jbk->ibj", x, jnp.sin(x).transpose(1, 0, 2)), (3, 9, 33)),
    "padded": (lambda x: lax.conv(x, KERNEL, (2, 1), "SAME"), (2, 6, 9, 8)),
    "one_tap": (lambda x: lax.conv(x, KERNEL[..., :1, :1], (1, 1), "VALID"), (2, 6, 9, 8)),
    "one_tap_strided": (lambda x: lax.conv(x, KERNEL[..., :1, :1], (2, 1), "VALID"), (2, 6, 9, 8)),
}


def mlp(x):
    return jax.nn.relu(x @ W) @ V


def hits(fn, *args, pipeline=INT8):
    return graphlab.run_of(graphlab.optimize(fn, pipeline=pipeline), *args).hits["lower_precision"]


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize(("form", "most"), [(forms.in_bfloat16, 8e-3), (forms.in_int8, 2e-2)])
def test_a_form_moves_a_product_by_its_rounding_alone(name, form, most):
    fn, shape = PRODUCTS[name]
    x = normal(*shape) + 0.5
    graph = graphlab.O1(graphlab.graph_of(fn, x))

    def narrowed(node, *operands):
        if node.op in graphlab.graph.ops.PRODUCTS:
            return form(node, [graph.is_constant(value) for value in node.inputs], *operands)

    assert 1e-4 < drift([fn(x)], jax.jit(graph.map(narrowed))(x)) < most


@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1e6, 1e30])
def test_no_input_wraps_or_saturates(scale):
    x = normal(16, 40) * np.geomspace(1, scale, 16, dtype=np.float32)[:, None]
    found = graphlab.optimize(mlp, pipeline=INT8)(x)
    assert hits(mlp, x) == 2
    assert max(drift([want], [got]) for want, got in zip(mlp(x), found, strict=True)) < 5e-2


def test_zeros_stay_zero_and_a_nan_or_inf_spoils_its_own_row():
    x = normal(16, 40).at[0].set(0).at[1, 3].set(np.nan).at[2, 5].set(np.inf)
    found = np.asarray(graphlab.optimize(mlp, pipeline=INT8)(x))
    assert abs(found[0]).max() < 1e-30
    assert not np.isfinite(found[1:3]).any() and np.isfinite(found[3:]).all()


def test_a_site_names_one_layer_for_any_batch():
    run = graphlab.run_of(graphlab.optimize(mlp, pipeline=INT8), normal(16, 40))
    notes = [note for step in run.steps for note in step.notes if note.rule == "lower_precision"]
    second = QUANTIZED.choosing({notes[1].site: "int8"})
    assert hits(mlp, normal(3, 50, 40), pipeline=second) == 1
    assert hits(mlp, normal(16, 40), pipeline=QUANTIZED) == 0


def test_a_jaxpr_keeps_its_derivative():
    x = normal(16, 40)
    narrow = graphlab.Graph.from_jaxpr(INT8(jax.make_jaxpr(lambda x: x @ W)(x)))
    assert 1e-4 < drift([x @ W], narrow(x)) < 2e-2
    slope = jax.grad(lambda x: narrow(x)[0].sum())(x)
    np.testing.assert_allclose(slope, np.broadcast_to(W.sum(1), x.shape), atol=1e-5)


def test_what_stays_in_float32():
    x = normal(16, 40)
    assert hits(lambda x: jnp.dot(x, W, precision="highest"), x) == 0
    long = normal(forms.MOST_INT8_TERMS + 1, 2)
    assert hits(lambda x: x @ long, long.T) == 0
    plain = frozenset(name for name in targets.host().features if "avx512" not in name)
    with targets.assuming(dataclasses.replace(targets.host(), cpu="x86-64", features=plain)):
        assert hits(mlp, x, pipeline=QUANTIZED.choosing({"lower_precision": "bfloat16"})) == 0
    exported = jax.export.export(graphlab.optimize(mlp, pipeline=INT8))(x)
    assert drift([mlp(x)], [exported.call(x)]) < 1e-5


@pytest.mark.parametrize(("size", "weight"), [(0, 1), (1e-36, 1), (1e-20, 1e-15), (1e30, 1e-30)])
def test_int8_holds_at_the_ends_of_the_range(size, weight):
    x, w = normal(16, 40) * size, W * weight
    fast = graphlab.optimize(lambda x: x @ w, pipeline=INT8)
    assert hits(lambda x: x @ w, x) == 1
    assert abs(fast(x) - x @ w).max() <= 3e-2 * abs(x @ w).max()

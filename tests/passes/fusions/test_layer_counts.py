"""On real models, each layer is one hit."""

import jax
import pytest

import graphlab
from graphlab import passes
from tests.support import normal, run_on

COUNTED = ("layer_norm", "rms_norm", "gelu", "approx_gelu", "silu", "matmul_add")
COUNTED += ("linear_relu", "linear_activation")
pytestmark = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])


def counts(fn, *args):
    hits = run_on(passes.fuse, fn, *args).hits
    return {name: hits[name] for name in COUNTED if hits.get(name)}


def apply_layers(layers, x):
    """Three residual blocks. `layers` holds their norms, then their dense layers."""
    for i, activation in enumerate(ACTIVATIONS):
        x = x + layers[4 + 2 * i](activation(layers[3 + 2 * i](layers[i](x))))
    return x


SIZES = [(8, 12), (12, 8)] * 3
ACTIVATIONS = (jax.nn.gelu, lambda x: jax.nn.gelu(x, approximate=False), jax.nn.silu)
STACK = {
    "layer_norm": 2,
    "rms_norm": 1,
    "approx_gelu": 1,
    "gelu": 1,
    "silu": 1,
    "matmul_add": 6,
    "linear_activation": 3,
}


def test_flax_linen(dtype):
    nn = pytest.importorskip("flax.linen")

    class Stack(nn.Module):
        @nn.compact
        def __call__(self, x):
            norms = (
                nn.LayerNorm(dtype=dtype),
                nn.LayerNorm(dtype=dtype, use_fast_variance=False),
                nn.RMSNorm(dtype=dtype),
            )
            return apply_layers([*norms, *(nn.Dense(n, dtype=dtype) for _, n in SIZES)], x)

    x = normal(2, 5, 8, dtype=dtype)
    weights = jax.eval_shape(Stack().init, jax.random.key(0), x)
    assert counts(Stack().apply, weights, x) == STACK


def test_flax_nnx(dtype):
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    def build():
        options = {"dtype": dtype, "rngs": nnx.Rngs(0)}
        norms = [norm(8, **options) for norm in (nnx.LayerNorm, nnx.LayerNorm, nnx.RMSNorm)]
        return nnx.List(norms + [nnx.Linear(*sizes, **options) for sizes in SIZES])

    structure, state = nnx.split(nnx.eval_shape(build))
    x = normal(2, 5, 8, dtype=dtype)
    assert counts(lambda s, x: apply_layers(nnx.merge(structure, s), x), state, x) == STACK


@pytest.mark.parametrize("batch", [(), (5,), (2, 5)])
def test_equinox(dtype, batch):
    eqx = pytest.importorskip("equinox")
    nn = eqx.nn

    def build(key):
        norms = [norm(8, dtype=dtype) for norm in (nn.LayerNorm, nn.LayerNorm, nn.RMSNorm)]
        return norms + [nn.Linear(*sizes, dtype=dtype, key=key) for sizes in SIZES]

    fn = apply_layers
    for _ in batch:
        fn = jax.vmap(fn, (None, 0))
    layers = jax.eval_shape(build, jax.random.key(0))
    assert counts(fn, layers, normal(*batch, 8, dtype=dtype)) == STACK


def test_keras(dtype):
    keras = pytest.importorskip("keras")
    kinds = keras.layers.LayerNormalization, keras.layers.RMSNormalization
    with keras.StatelessScope(initialize_variables=False):
        x = inputs = keras.Input((5, 8), dtype=dtype)
        for norm, activation in zip((kinds[0], *kinds), ("gelu", "silu", "relu"), strict=True):
            hidden = keras.layers.Dense(12, activation, dtype=dtype)(norm(dtype=dtype)(x))
            x = x + keras.layers.Dense(8, dtype=dtype)(hidden)
        model = keras.Model(inputs, x)
    weights = [jax.ShapeDtypeStruct(v.shape, v.dtype) for v in model.trainable_variables]
    found = counts(lambda w, x: model.stateless_call(w, [], x)[0], weights, normal(2, 5, 8))
    assert found == {name: n for name, n in STACK.items() if name != "approx_gelu"} | {
        "linear_activation": 2,
        "linear_relu": 1,
    }


def test_a_fused_layer_is_one_equation_after_a_level(dtype):
    def layer(x, w, b):
        return jax.nn.gelu(x @ w + b)

    args = (normal(*shape, dtype=dtype) for shape in [(5, 3), (3, 4), (4,)])
    (eqn,) = graphlab.O2(jax.make_jaxpr(layer)(*args)).eqns
    assert "linear_activation" in eqn.params["name"]

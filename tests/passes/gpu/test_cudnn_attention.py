import jax
import jax.numpy as jnp
import pytest
from jax._src.cudnn import fused_attention_stablehlo

import graphlab
from graphlab import passes
from tests.support import assert_close, check, needs_gpu, normal, run_on

PIPELINE = graphlab.stages([passes.cudnn_attention, graphlab.O3])
MASK = (normal(2, 1, 64, 64) > 0) | jnp.eye(64, dtype=bool)


def operands(dtype=jnp.bfloat16, depth=16):
    return [normal(2, 64, 4, depth, seed=i, dtype=dtype) for i in range(3)]


def causal_groups(q, k, v):
    k, v = (x[:, :, :2].repeat(2, 2) for x in (k, v))
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def masked(q, k, v):
    scores = jnp.where(MASK, jnp.einsum("bqhd,bkhd->bhqk", q / 4, k), -jnp.inf)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)


def biased(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, normal(1, 4, 64, 64, dtype=q.dtype))


SPELLINGS = [jax.nn.dot_product_attention, causal_groups, masked, biased]


@pytest.fixture
def cudnn(monkeypatch):
    """JAX asks for cuDNN's version as it traces; nothing else needs the library to be there."""
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91000)


@pytest.mark.parametrize("fn", SPELLINGS)
def test_an_export_for_cuda_calls_the_kernel(cudnn, fn):
    fast = graphlab.optimize(fn, pipeline=PIPELINE, device="gpu")
    names = "__cudnn$fmhaSoftmax", "__cudnn$fmhaScaleBiasSoftmax", "CustomSPMDPartitioning"
    unchecked = [jax.export.DisabledSafetyCheck.custom_call(name) for name in names]
    export = jax.export.export(fast, platforms=["cuda"], disabled_checks=unchecked)
    assert "__cudnn$fmha" in export(*operands()).mlir_module()
    assert ("CAUSAL" in str(graphlab.run_of(fast, *operands()).jaxpr)) == (fn is causal_groups)


def test_other_platforms_run_the_original(cudnn):
    graph = run_on(PIPELINE, masked, *operands(), device="gpu").graph
    assert "platform_index" in [node.op for node in graph.walk()]
    on_cpu = jax.device_put(operands(), jax.devices("cpu")[0])
    assert_close([masked(*operands())], jax.jit(graph)(*on_cpu), 2e-2)


@needs_gpu
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("fn", SPELLINGS)
def test_values_and_gradients_on_a_gpu(fn, dtype):
    with jax.default_matmul_precision(None):
        run = check(PIPELINE, fn, *operands(dtype), device="gpu", tolerance=3e-2)
    assert run.hits["cudnn_attention"] == 1


def soft_capped(q, k, v):
    return jax.nn.softmax(jnp.tanh(q @ k.mT)) @ v


@pytest.mark.parametrize(
    ("fn", "args", "reason"),
    [
        (jax.nn.dot_product_attention, operands(jnp.float32), "bfloat16"),
        (jax.nn.dot_product_attention, operands(depth=12), "multiple of 8"),
        (soft_capped, operands(), "soft_cap"),
    ],
)
def test_what_the_kernel_cannot_do_is_declined(cudnn, fn, args, reason):
    run = run_on(passes.cudnn_attention, fn, *args, device="gpu")
    assert "cudnn_attention" not in run.hits
    assert any(reason in note.reason for note in run.declined)


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="needs a JAX without cuDNN")
def test_without_cudnn_the_reason_says_so():
    fn = jax.nn.dot_product_attention
    (note,) = run_on(passes.cudnn_attention, fn, *operands(), device="gpu").declined
    assert "cuDNN is not detected" in note.reason


def test_no_level_calls_cudnn(cudnn):
    run = run_on(graphlab.O3, jax.nn.dot_product_attention, *operands(), device="gpu")
    assert (run.hits["attention"], run.hits["cudnn_attention"]) == (1, 0)

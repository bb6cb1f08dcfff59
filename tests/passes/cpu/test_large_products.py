import dataclasses

import jax
import jax.numpy as jnp
import pytest

import graphlab
from graphlab import passes, targets
from graphlab.analysis.payoff import TYPICAL_CPU
from tests.support import assert_close, check, normal, run_on

W = normal(520, 512)
PRODUCTS = graphlab.stages([passes.cpu_products])


@pytest.fixture(autouse=True)
def _on_a_typical_cpu():
    with targets.assuming(None):
        yield


@pytest.mark.parametrize(
    ("fn", "shape"),
    [
        (lambda x, w: x @ w, (1, 520)),
        (lambda x, w: w @ x, (512,)),
        (lambda x, w: jnp.einsum("bdh,hdo->bo", x, w.reshape(8, 65, 512)), (1, 65, 8)),
    ],
)
def test_matrix_vector_product_in_halves(fn, shape):
    assert check(PRODUCTS, fn, normal(*shape), W).hits == {"matrix_vector_product": 1}


@pytest.mark.parametrize(
    "w", [W[:519], W[:200], W.astype(jnp.float16), W.astype(jnp.int32), W.astype(jnp.complex64)]
)
def test_odd_small_and_other_matrices_are_left_alone(w):
    assert not run_on(PRODUCTS, jnp.matmul, w[:, 0], w).hits


def test_a_batch_of_vectors_gets_the_plain_product():
    batched = jax.vmap(graphlab.optimize(lambda x: x @ W, device="cpu"))
    assert "batching_dims" not in jax.jit(batched).lower(normal(3, 520)).as_text()
    assert_close(normal(3, 520) @ W, batched(normal(3, 520)))


@pytest.mark.parametrize(
    ("spec", "shape"),
    [("bhgd,bshd->bhgs", (2, 3, 2, 16)), ("bhs,bshd->bhd", (2, 3, 2800))],
)
def test_a_cache_is_read_as_it_is_stored(spec, shape):
    def fn(small, cache):
        return jnp.einsum(spec, small, cache)

    args = normal(*shape), normal(2, 2800, 3, 16)
    run = check(PRODUCTS, fn, *args)
    assert run.hits == {"interleaved_product": 1}
    spoiled = args[0].at[0, 0, 0].set(jnp.nan), args[1].at[1, 5, 1, 2].set(jnp.inf)
    assert_close(fn(*spoiled), run.graph(*spoiled)[0])


def test_many_queries_pay_for_the_transpose():
    def fn(q, cache):
        return jnp.einsum("qhd,shd->hqs", q, cache)

    assert not run_on(PRODUCTS, fn, normal(40, 3, 16), normal(1400, 3, 16)).hits


def test_a_gpu_keeps_its_products():
    assert not run_on(PRODUCTS, jax.lax.dot, normal(520), W, device="gpu").hits


@pytest.mark.parametrize(("cores", "parts"), [(1, None), (2, 2), (6, 5), (64, 52)])
@pytest.mark.parametrize("fn", [lambda w: w @ W[0], lambda w: W[:, 0] @ w])
def test_a_matrix_is_cut_into_a_part_for_each_core(cores, parts, fn):
    with targets.assuming(dataclasses.replace(TYPICAL_CPU, cores=cores)):
        run = check(PRODUCTS, fn, W)
    product = next(n for n in run.graph.walk() if n.op == "dot_general")
    assert max(x.shape[:-2] for x in product.inputs) == ((parts,) if parts else ())


def test_several_leading_axes_are_contracted_as_one():
    run = check(PRODUCTS, lambda x: jnp.tensordot(x, x, [(0, 1)] * 2), normal(8, 128, 64))
    assert run.hits == {"leading_contraction": 1}

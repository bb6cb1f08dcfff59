"""No form cancels, overflows, leaves a range or loses digits where the original does not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import graphlab
from tests.support import assert_close, normal, ops_of, run_on

FORMS = graphlab.O3.without("region_as_kernel", "loop_as_kernel")
DIFFERENCES = np.diff(np.eye(64, dtype=np.float32), axis=0)
WARM = 3000 + normal(64, 256) / 8


def with_forms(fn, *args):
    with graphlab.targets.assuming(None):  # The host's caches must not decide.
        return run_on(FORMS, fn, *args)


@pytest.fixture(params=["forms", "kernels"])
def optimised(request):
    """Runs a function through `O3`: with the rule that `fires`, or with any kernels."""

    def result(fn, *args, fires):
        if request.param == "kernels":
            run = run_on(graphlab.O3, fn, *args)
        else:
            run = with_forms(fn, *args)
            assert fires in run.hits, run.declined
        return jax.jit(run.graph)(*args)[0]

    return result


def tenths(*shape):
    """Equal terms, whose roundings all fall the same way."""
    return jnp.full(shape, 0.1, jnp.float32)


def summed_differences(a, b):
    return lax.scan(lambda c, row: (c + row[0] - row[1], None), a[0, :8] * 0, (a[:, :8], b))[0]


def batch_norm(x):
    gain, mean = normal(256) / 3 + 2, np.float32(3000) + np.arange(256, dtype=np.float32) / 256
    return (x @ np.eye(256, dtype=np.float32) - mean) / jnp.sqrt(gain * gain) * gain + gain / 1000


def normed_differences(x):
    return (x.T @ DIFFERENCES.T - normal(63) / 100) * (normal(63) + 3) + normal(63) / 100


@pytest.mark.parametrize(
    ("rule", "fn", "args"),
    [
        ("order_products", lambda d, x: (d @ x).mean(1), (DIFFERENCES, WARM)),
        ("order_products", lambda d, x: d @ x @ abs(normal(256)), (DIFFERENCES, WARM)),
        (
            "order_products",
            lambda a, b: a @ b @ b[0],
            (tenths(64, 64) / 1e25, tenths(64, 64) * 1e25),
        ),
        ("matmul_scale", lambda x: DIFFERENCES @ x / 0.3, (WARM,)),
        ("matmul_scale", lambda d: d @ WARM * 0.3, (DIFFERENCES,)),
        ("conv_bn", batch_norm, (WARM,)),
        ("conv_bn", normed_differences, (WARM,)),
        (
            "vectorize_loop",
            summed_differences,
            (jnp.round(WARM.T * 99), jnp.round(WARM.T[:, :8] * 99) - 1),
        ),
    ],
)
def test_data_that_is_offset_or_extreme_keeps_its_digits(rule, fn, args, optimised):
    assert_close(jax.jit(fn)(*args), optimised(fn, *args, fires=rule))


def test_attention_scales_its_scores_and_not_its_offset_queries(optimised):
    def attend(q, k, v):
        return jax.nn.softmax(jnp.einsum("qhd,khd->hqk", q, k) * 0.3) @ v

    q = 30000 + normal(128, 2, 2)
    k = jnp.sign(normal(128, 2, 1)) * jnp.array([1.0, -1.0])
    args = q, k, normal(2, 128, 4)
    assert_close(jax.jit(attend)(*args), optimised(attend, *args, fires="blocked_attention"))


def test_attention_over_huge_values_does_not_overflow(optimised):
    def attend(q, v):
        return jax.nn.softmax(jnp.einsum("qhd,khd->hqk", q, q)) @ v

    y = optimised(
        attend, jnp.zeros((128, 2, 2)), tenths(2, 128, 4) * 1e38, fires="blocked_attention"
    )
    np.testing.assert_allclose(y, 1e37, rtol=1e-5)


@pytest.mark.parametrize(
    ("fn", "a", "b"),
    [
        (lambda a, b: (a * 2**-19) @ b, 1e20, 1e20),
        (lambda a, b: (b[:2] @ a[:4]) * 2**19, 1e-20, 1e35),
    ],
)
def test_a_scale_that_keeps_a_product_in_range_does_so_still(fn, a, b):
    args = jnp.full((64, 64), a), jnp.full((64, 4), b)
    (y,) = jax.jit(run_on(graphlab.O3, fn, *args).graph)(*args)
    assert np.isfinite(y).all()


def test_a_float64_chain_keeps_its_order():
    with jax.enable_x64(True):
        run = run_on(graphlab.O3, lambda d, x: (d @ x).sum(1), np.eye(64), np.eye(64))
    assert "order_products" not in run.hits
    assert any("could cancel" in note.reason for note in run.declined)


def test_a_wide_chain_transforms_without_64_bit_mode():
    args = normal(48, 32), normal(32, 56), normal(56)
    graph = run_on(graphlab.O2, lambda a, b, v: a @ b @ v, *args).graph
    assert ops_of(graph) == ["wide_einsum"]

    def derivatives(fn):
        total = jax.grad(lambda *xs: jnp.sum(fn(*xs) ** 2), (0, 1, 2))
        return jax.jit(jax.vmap(total, (None, None, 1)))(*args[:2], normal(56, 3))

    assert_close(derivatives(lambda a, b, v: a @ b @ v), derivatives(lambda *xs: graph(*xs)[0]))


def test_a_large_operand_of_a_chain_is_widened_in_uneven_blocks(optimised):
    args = normal(8, 701), normal(701, 307), normal(307)
    for fn in (lambda a, b, v: a @ b @ v, lambda a, b, v: (b.T @ a.T).sum(0) + v[:8]):
        assert_close(fn(*args), optimised(fn, *args, fires="order_products"))


def test_opposite_infinities_in_a_chain_give_nan(optimised):
    a, b = jnp.ones((64, 64)).at[0, 0].set(jnp.inf), jnp.ones((64, 64)).at[0, 0].set(-1)
    y = optimised(lambda a, b: (a @ b).sum(1), a, b, fires="order_products")
    np.testing.assert_array_equal(np.isnan(y), np.arange(64) == 0)


def kernel_gradient(groups):
    def loss(w, x):
        numbers = "NHWC", "HWIO", "NHWC"
        y = lax.conv_general_dilated(x, w, (1, 1), "VALID", None, None, numbers, groups)
        return y.sum()

    return lambda x: jax.grad(loss)(jnp.ones((1, 1, 2 // groups, 2)), x)


def outer_sums(x):
    return lax.scan(
        lambda c, rows: (c + rows.T @ (rows > 0).astype("f"), None), jnp.zeros((2, 2)), x
    )[0]


@pytest.mark.parametrize(
    ("rule", "fn", "shape"),
    [
        ("kernel_gradient", kernel_gradient(1), (1, 499, 263, 2)),
        ("kernel_gradient", kernel_gradient(2), (1, 499, 263, 2)),
        ("vectorize_loop", outer_sums, (2048, 64, 2)),
        ("slice_of_product", lambda x: (x.T @ (x * 0 + 1))[:2, :2], (131072, 8)),
        ("matrix_vector_product", lambda x: (x[:, 0] * 0 + 1) @ x, (131072, 8)),
    ],
)
def test_a_long_sum_keeps_its_digits(rule, fn, shape, optimised):
    total = optimised(fn, tenths(*shape), fires=rule)
    np.testing.assert_allclose(total, np.prod(shape[:-1]) / 10, rtol=1e-4)


def test_a_long_gram_matrix_keeps_its_digits_if_its_axes_are_merged():
    merging, x = FORMS.choosing({"leading_contraction": "matrices"}), tenths(499, 263, 2)
    run = run_on(merging, lambda x: jnp.einsum("hwi,hwj->ij", x, x), x)
    assert "leading_contraction" in run.hits
    np.testing.assert_allclose(jax.jit(run.graph)(x)[0], 499 * 263 / 100, rtol=1e-4)


@pytest.mark.parametrize(
    ("fn", "low", "high", "at_zero"),
    [(jnp.cos, -1, 1, 1), (jnp.sin, -1, 1, 0), (lambda x: lax.erfc(abs(x)), 0, 1, 1)],
)
def test_a_polynomial_stays_in_its_functions_range(fn, low, high, at_zero):
    x = normal(8192, 8) / 1000 * np.logspace(-4, 0, 8192)[:, None] + np.arange(8) * np.pi / 2
    x = x.astype(np.float32).at[0, 0].set(0)
    y = jax.jit(run_on(graphlab.O3, fn, x).graph)(x)[0]
    assert low <= y.min() <= y.max() <= high
    assert y[0, 0] == at_zero


@pytest.mark.parametrize(
    ("rule", "fn"),
    [
        (
            "tiny_triangular_solve",
            lambda a: lax.linalg.triangular_solve(jnp.triu(a).at[1::3, -1].set(0), a),
        ),
        ("tiny_lu", lambda a: jnp.linalg.inv(a.at[:, 3].set(a[:, 0] * 3))),
        ("tiny_cholesky", lambda a: jnp.linalg.cholesky(a[..., :3] @ a[..., :3].mT)),
    ],
)
def test_singular_matrices_fail_as_they_do_in_lapack(rule, fn, optimised):
    a = jnp.round(normal(128, 4, 4) * 4)
    finite = np.isfinite(optimised(fn, a, fires=rule))
    assert not finite.all()
    np.testing.assert_array_equal(finite, np.isfinite(jax.jit(fn)(a)))


def attention(q, exp=jnp.exp):
    scores = jnp.einsum("qhd,khd->qhk", q, q)
    weights = exp(scores - scores.max(-1, keepdims=True))
    return jnp.einsum("qhk,khd->qhd", weights / weights.sum(-1, keepdims=True), q)


def depthwise(x):
    return lax.conv_general_dilated(x, x[0, :, None, :3, :3], (1, 1), "SAME", feature_group_count=8)


PRODUCTS = {
    "order_products": (lambda a: a @ a.T @ a[:, 0], (64, 64)),
    "matmul_scale": (lambda a: (a / 16) @ a[:, :4], (64, 64)),
    "thin_product": (lambda a: a @ a, (32, 4, 4, 4, 4)),
    "blocked_attention": (attention, (128, 2, 8)),
    "diagonal_of_product": (lambda a: jnp.trace(a @ a), (64, 64)),
    "depthwise_conv": (depthwise, (1, 8, 16, 16)),
}


@pytest.mark.parametrize("rule", [rule for rule in PRODUCTS if "conv" not in rule])
def test_a_product_with_an_algorithm_is_left_alone(rule):
    fn, shape = PRODUCTS[rule]
    assert rule in with_forms(fn, normal(*shape)).hits
    with jax.default_matmul_precision("F16_F16_F16"):
        assert rule not in with_forms(fn, normal(*shape)).hits


@pytest.mark.parametrize("rule", PRODUCTS)
def test_the_highest_precision_is_on_every_product_that_is_left(rule):
    fn, shape = PRODUCTS[rule]
    with jax.default_matmul_precision("highest"):
        run = with_forms(fn, normal(*shape))
    assert rule in run.hits
    precisions = {n.params["precision"] for n in run.graph.walk() if "precision" in n.params}
    assert precisions <= {(lax.Precision.HIGHEST,) * 2}


def test_a_loops_products_with_an_algorithm_are_not_made_one(optimised):
    def fn(x):
        def step(total, rows):
            return total + jnp.dot(rows.T, rows, precision="F16_F16_F16"), None

        return lax.scan(step, jnp.zeros((8, 8)), x)[0]

    total = optimised(fn, jnp.full((200, 4, 8), 10.0), fires="vectorize_loop")
    np.testing.assert_array_equal(total, 80000)


def test_a_precision_for_one_operand_stays_with_it():
    precision = lax.Precision.HIGHEST, lax.Precision.DEFAULT
    fn = lambda x, w: lax.dot_general(x, w, (((1,), (1,)), ((), ())), precision)  # noqa: E731
    run = run_on(graphlab.O3, fn, normal(8, 512), normal(1024, 512))
    (product,) = run.graph.walk()
    assert (product.inputs[0].shape, product.params["precision"]) == ((8, 512), precision)


def test_attention_keeps_the_accuracy_of_its_exponential():
    def fn(q):
        return attention(q, lambda x: lax.exp(x, accuracy=lax.AccuracyMode.HIGHEST))

    graph = run_on(graphlab.O3, fn, normal(128, 2, 8)).graph
    accuracies = [node.params["accuracy"] for node in graph.walk() if node.op == "exp"]
    assert accuracies == [lax.AccuracyMode.HIGHEST]

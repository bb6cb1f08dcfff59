"""Products with a bias, an activation, scales or 8-bit operands."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import graphlab
from graphlab import passes
from tests.support import check, normal, ops_of, run_on

X, W, B = normal(5, 3), normal(3, 4), normal(4)


def top(run):
    return [node.op for node in run.graph.nodes]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, w, b: x @ w + b,
        lambda x, w, b: b[None] + jnp.einsum("bi,io->bo", x, w),
        lambda x, w, b: jax.vmap(lambda row: w.T @ row + b)(x),
        lambda x, w, b: (x @ w).reshape(5, 1, 4) + b,
        lambda x, w, b: x @ w[:, 0] + b[0],
        lambda x, w, b: jnp.cos(x @ w[:, :1]) * b + x @ w + b,
    ],
)
def test_a_product_and_its_bias_are_linear(fn):
    run = check(passes.fuse, fn, X, W, B)
    assert run.hits["matmul_add"] == top(run).count("linear") == 1


def test_linear_holds_all_of_the_layer():
    graph = run_on(passes.fuse, lambda x, w, b: x @ w + b, X, W, B).graph
    assert [(node.op, node.inputs) for node in graph.nodes] == [("linear", graph.inputs)]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, b: x @ x + b[:, None],
        lambda x, b: x @ x + x,
        lambda x, b: x @ x + jnp.stack([b, -b])[:, None],
        lambda x, b: b - x @ x,
        lambda x, b: b + jnp.tanh(b) @ x,
        lambda x, b: x @ x + 2,
        lambda x, b: ((y := x @ x) + b, y),
    ],
)
def test_other_addends_are_no_bias(fn):
    assert "matmul_add" not in run_on(passes.fuse, fn, normal(4, 4), B).hits


@pytest.mark.parametrize(
    "activation",
    [
        jax.nn.relu,
        jax.nn.relu6,
        jax.nn.leaky_relu,
        jax.nn.gelu,
        jax.nn.silu,
        jnp.tanh,
        lambda z: jnp.maximum(z, 0),
        lambda z: jnp.where(z >= 0, z, 0),
        lambda z: jnp.clip(z, 0, 6),
    ],
)
def test_the_activation_joins_and_keeps_its_slope_at_zero(activation):
    x, w, b = jnp.array([[1.0, 2], [2, 1]]), jnp.array([[1.0, 2], [1, -1]]), jnp.array([-3.0, 0])
    run = check(passes.fuse, lambda x, w, b: activation(x @ w + b), x, w, b)
    smooth = activation in (jax.nn.gelu, jax.nn.silu, jnp.tanh)
    kind = "linear_activation" if smooth else "linear_relu"
    assert top(run) == [kind] and run.hits[kind] == 1


def test_linear_relu_needs_no_bias():
    assert top(run_on(passes.fuse, lambda x, w: jax.nn.relu(x @ w), X, W)) == ["linear_relu"]


def test_linear_relu_near_misses():
    def fn(x, w, b):
        z = x @ w + b
        return jax.nn.relu(z), jnp.sin(z), jnp.maximum(jnp.sin(x) @ w, 1)

    run = run_on(passes.fuse, fn, X, W, B)
    assert "linear_relu" not in run.hits
    assert any(d.rule == "linear_relu" and "`sin`" in d.reason for d in run.declined)


def scaled_shapes(run):
    return [node.output.shape for node in run.graph.walk() if node.op in ("mul", "div")]


@pytest.mark.parametrize(
    "fn, shape",
    [
        (lambda x, w: (x @ w) * 0.25, W.shape),
        (lambda x, w: (x @ w) * 0.3, (5, 4)),  # It would round an operand that was exact.
        (lambda x, w: (2 * x) @ (w / 3) * 5, W.shape),
        (lambda x, w: (x @ w).T / 8, W.shape),
        (lambda x, w: (x.T * 0.3) @ (x * 0.3), (3, 3)),
    ],
)
def test_scales_gather_on_the_smallest_array(fn, shape):
    run = check(passes.fuse, fn, X, W)
    assert run.hits["matmul_scale"] == 1 and scaled_shapes(run) == [shape]


def test_a_scale_disappears_into_constant_weights():
    w, b = normal(3, 400), normal(400)
    run = check(graphlab.O2, lambda x: (x * 0.3) @ w / 7 + b, X)
    assert run.hits["matmul_scale"] == run.hits["matmul_add"] == 1 and not scaled_shapes(run)


def test_shared_weights_are_not_copied_for_each_scale():
    w = normal(30, 40)
    run = check(passes.fuse, lambda x, y: ((x @ w) * 2, (y @ w) * 4), normal(30), normal(2, 30))
    assert scaled_shapes(run) == [(30,), (2, 30)]


def test_scales_in_a_long_chain_settle():
    def fn(x, w):
        for _ in range(40):
            x = (x @ w) * 0.9
        return x

    assert run_on(passes.fuse, fn, normal(2, 3), normal(3, 3)).converged


def test_in_bfloat16_only_a_power_of_two_moves():
    x, w = X.astype(jnp.bfloat16), W.astype(jnp.bfloat16)
    assert check(passes.fuse, lambda x, w: (x @ w) / 8, x, w, tolerance=0).hits["matmul_scale"]
    assert "matmul_scale" not in run_on(passes.fuse, lambda x, w: (x @ w) * 0.3, x, w).hits


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, w: x @ (w * 2),
        lambda x, w: (x * 1e-30) @ w,
        lambda x, w: (x @ w) * 0,
        lambda x, w: (x / x.max()) @ w,
        lambda x, w: (x * np.float32([1, 2, 3])) @ w,
        lambda x, w: (x.astype(jnp.float16) / 1024) @ w.astype(jnp.float16),
        lambda x, w: (x.astype(int) @ w.astype(int)) * 2,
        lambda x, w: ((y := x @ w) * 2, y),
    ],
)
def test_scales_that_stay(fn):
    assert "matmul_scale" not in run_on(passes.fuse, fn, X, W).hits


def octets(dtype, *shape):
    limits = np.iinfo(dtype)
    data = np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype)
    data.flat[:2] = limits.min, limits.max
    return jnp.asarray(data)


def wide(x):
    return x.astype(jnp.int32)


def real(x):
    return x.astype(jnp.float32)


def assert_eight_bit(run):
    dots = [node for node in run.graph.walk() if node.op == "dot_general"]
    assert [np.int8, np.int8, np.int32] in [[v.dtype for v in (*d.inputs, d.output)] for d in dots]
    assert run.hits["matmul_integer_to_float"] == 1


@pytest.mark.parametrize("left, right", [(np.int8,) * 2, (np.uint8, np.int8), (np.uint8,) * 2])
@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b: wide(a) @ wide(b),
        lambda a, b: (wide(a) - 200) @ (wide(b) - wide(b[0])),
        lambda a, b: (wide(a) - wide(a[:, :1]) * 2**22) @ (wide(b) - 2**20),
        lambda a, b: jnp.einsum(
            "hik,hkj->hij", wide(a.reshape(2, 2, 9)) - 7, wide(b.reshape(2, 9, 2)) - 1
        ),
    ],
)
def test_integer_products_are_exact(fn, left, right):
    assert_eight_bit(check(passes.fuse, fn, octets(left, 4, 9), octets(right, 9, 4), grad=False))


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b, s: real((wide(a) - 128) @ wide(b)) * s,
        lambda a, b, s: (real(a) - 3) @ real(b) * s,
        lambda a, b, s: (real(wide(a) - 3) * s[0]) @ (real(b) * s),
        lambda a, b, s: real(wide(a) @ np.arange(-220, 30, 7).reshape(9, 4)) * s,
    ],
)
def test_quantised_layers(fn):
    assert_eight_bit(check(passes.fuse, fn, octets(np.uint8, 5, 9), octets(np.int8, 9, 4), B))


def test_a_cast_between_bytes_wraps_first():
    def fn(a, b):
        return wide(a.astype(jnp.uint8)) @ wide(b.astype(jnp.int8))

    assert_eight_bit(check(passes.fuse, fn, octets(np.int8, 4, 9), octets(np.uint8, 9, 4)))


def test_only_a_cpu_gets_the_int8_product():
    def fn(a):
        return wide(a) @ wide(a)

    a = octets(np.int8, 4, 4)
    assert not run_on(passes.fuse, fn, a, device="gpu").hits
    fast = jax.jit(run_on(passes.fuse, fn, a).graph.__call__)
    for platform, operand in [("cpu", "4x4xi8"), ("cuda", "4x4xi32")]:
        text = jax.export.export(fast, platforms=[platform])(a).mlir_module()
        (line,) = (line for line in text.splitlines() if "stablehlo.dot_general" in line)
        assert f"(tensor<{operand}>" in line


def test_a_quantised_layer_is_one_op():
    a, b = octets(np.uint8, 5, 9), octets(np.int8, 9, 4)
    run = run_on(passes.fuse, lambda a, b: real((wide(a) - 9) @ wide(b)) * 0.01, a, b)
    assert top(run) == ["matmul_integer_to_float"]


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b: wide(a @ b),
        lambda a, b: a.astype(jnp.int16) @ b.astype(jnp.int16),
        lambda a, b: wide(a - 3).astype(jnp.float16) @ b.astype(jnp.float16),
        lambda a, b: wide(a.astype(jnp.uint32) - 3) @ wide(b),
        lambda a, b: (real(a) - 0.5) @ real(b),
        lambda a, b: (real(a) * B) @ real(b),
        lambda a, b: (wide(a) - jnp.arange(4)) @ wide(b),
        lambda a, b: real(a) @ normal(4, 4),
        lambda a, b: wide(real(a) * 0.5) @ wide(b),
        lambda a, b: real(jnp.tile(a, 40000)) @ real(jnp.tile(b, (40000, 1))),
    ],
)
def test_other_integer_products_stay(fn):
    a = octets(np.int8, 4, 4)
    assert "matmul_integer_to_float" not in run_on(passes.fuse, fn, a, a).hits


def test_a_zero_point_is_not_worth_it_for_one_row():
    a, b = (jax.ShapeDtypeStruct(shape, np.int8) for shape in [(1, 512), (512, 512)])
    run = run_on(passes.fuse, lambda a, b: (wide(a) - 3) @ wide(b), a, b)
    assert ops_of(run.graph).count("convert_element_type") == 2
    assert any("few rows" in d.reason for d in run.declined)


def test_a_transpose_moves_into_the_product():
    run = check(passes.fuse, lambda x, w: x @ w.T, X, W.T)
    assert run.hits["transpose"] == 1 and top(run) == ["dot_general"]

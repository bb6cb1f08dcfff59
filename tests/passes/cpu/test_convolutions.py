import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import graphlab
from graphlab import passes
from tests.support import assert_close, check, normal, ops_of, run_on

FIRST = ("NCHW", "OIHW", "NCHW")


def conv(x, w, padding="SAME", strides=None, layout=None, groups=1, **options):
    spatial = "DHW"[5 - x.ndim :]
    layout = layout or (f"N{spatial}C", f"{spatial}IO", f"N{spatial}C")
    strides = strides or (1,) * len(spatial)
    return lax.conv_general_dilated(
        x, w, strides, padding, dimension_numbers=layout, feature_group_count=groups, **options
    )


def once(choices=None):
    return graphlab.stages([passes.cpu_windows, passes.dce]).choosing(choices or {})


def spoiled(array, value):
    return array.at[(0,) * array.ndim].set(value)


UNEVEN = {"padding": [(2, 0), (-1, 3)], "strides": (2, 1), "rhs_dilation": (1, 2)}
HOLES = {"padding": [(1, 2), (1, 1)], "lhs_dilation": (2, 2)}
CASES = {
    "depthwise": ("depthwise_conv", (2, 6, 7, 4), (3, 2, 1, 4), {"groups": 4}),
    "multiplier": ("depthwise_conv", (2, 6, 7, 4), (3, 2, 1, 8), {"groups": 4, **UNEVEN}),
    "channels first": (
        "depthwise_conv",
        (1, 4, 6, 7),
        (4, 1, 2, 2),
        {"groups": 4, "layout": FIRST},
    ),
    "transposed": ("depthwise_conv", (1, 4, 5, 4), (2, 2, 1, 4), {"groups": 4, **HOLES}),
    "causal": ("depthwise_conv", (2, 9, 5), (4, 1, 5), {"groups": 5, "padding": [(3, 0)]}),
    "3-D stencil": ("depthwise_conv", (1, 4, 5, 6, 1), (2, 2, 2, 1, 1), {}),
    "large kernel": ("depthwise_conv", (1, 30, 14, 3), (14, 7, 1, 3), {"groups": 3, **UNEVEN}),
    "few channels": ("narrow_conv", (1, 9, 9, 2), (2, 2, 2, 5), {}),
    "small groups": ("narrow_conv", (1, 9, 9, 6), (1, 2, 2, 9), {"groups": 3}),
    "groups": ("grouped_conv", (2, 5, 6, 16), (2, 3, 8, 6), {"groups": 2, "rhs_dilation": (2, 1)}),
    "1x1": ("pointwise_conv", (2, 5, 6, 7), (1, 1, 7, 3), {"strides": (2, 2)}),
    "3-D": ("dense_conv", (2, 4, 5, 3, 12), (2, 2, 3, 12, 9), {"strides": (2, 1, 1)}),
    "tiny image": ("dense_conv", (1, 3, 4, 32), (2, 2, 32, 256), {}),
}


@pytest.mark.parametrize("case", CASES)
def test_each_kind_keeps_its_values_and_spoils_the_same_outputs(case):
    rule, image, kernel, options = CASES[case]
    fn, x, w = functools.partial(conv, **options), normal(*image), normal(*kernel)
    run = run_on(once(), fn, x, w)
    assert run.hits == {rule: 1}
    before, after = jax.jit(fn), jax.jit(run.graph)
    for args in ((x, w), (spoiled(x, np.nan), w), (x, spoiled(w, np.inf))):
        assert_close([before(*args)], after(*args))


@pytest.mark.parametrize("case", ["multiplier", "few channels", "1x1"])
def test_gradients_agree(case):
    _, image, kernel, options = CASES[case]
    assert check(once(), functools.partial(conv, **options), normal(*image), normal(*kernel)).hits


@pytest.mark.parametrize("form", ["groups_last", "channels_last", "space_last"])
def test_every_layout_of_the_shifts_agrees(form):
    fn = functools.partial(conv, groups=3, layout=("CWNH", "WOHI", "HNCW"))
    run = check(once({"narrow_conv": form}), fn, normal(6, 5, 2, 4), normal(2, 6, 1, 2), grad=False)
    assert "conv_general_dilated" not in ops_of(run.graph)


@pytest.mark.parametrize("batch", [1, 3])
def test_long_rows_keep_images_and_strips_apart(batch):
    fn = functools.partial(conv, **UNEVEN)
    x = normal(batch, 12, 6, 16).at[0, 3, 5, 0].set(np.nan)
    run = check(once({"dense_conv": "long_rows"}), fn, x, normal(3, 2, 16, 9), grad=False)
    (wide,) = (node for node in run.graph.walk() if node.op == "conv_general_dilated")
    assert not once({"dense_conv": "long_rows"}).run(run.jaxpr, device="cpu").hits
    assert wide.output.shape == (1, 1, 6 * 6 * batch, 9)


GRADIENTS = {
    "depthwise": ((2, 6, 7, 4), (3, 2, 1, 4), {"groups": 4, **UNEVEN}, "blocks"),
    "long signal": ((2, 150, 4), (3, 1, 4), {"groups": 4}, "blocks"),
    "groups": ((2, 5, 6, 6), (2, 2, 3, 4), {"groups": 2}, "products"),
    "dense": ((2, 6, 7, 3), (3, 2, 3, 4), UNEVEN, "products"),
    "strided": ((2, 6, 7, 3), (3, 2, 3, 4), {"strides": (2, 2)}, "long_rows"),
    "1x1": ((2, 6, 7, 3), (1, 1, 3, 4), {"strides": (2, 2)}, "products"),
    "transposed": ((2, 4, 5, 3), (3, 4, 3, 2), HOLES, "products"),
}


@pytest.mark.parametrize("case", GRADIENTS)
def test_kernel_gradients(case):
    image, kernel, options, form = GRADIENTS[case]

    def gradient(x, cotangent):
        return jax.linear_transpose(lambda w: conv(x, w, **options), normal(*kernel))(cotangent)

    x = normal(*image)
    y = normal(*jax.eval_shape(functools.partial(conv, **options), x, normal(*kernel)).shape)
    run = run_on(once({"kernel_gradient": form}), gradient, x, y)
    assert run.hits == {"kernel_gradient": 1}
    before, after = jax.jit(gradient), jax.jit(run.graph)
    # XLA lets one group's infinite cotangent leak into the other groups' gradients.
    infinite = [] if case == "groups" else [(x, spoiled(y, np.inf))]
    for args in ((x, y), (spoiled(x, np.nan), y), *infinite):
        assert_close(before(*args), after(*args))


def test_loops_keep_their_index_type_with_64_bits():
    with jax.enable_x64():
        x, w = normal(1, 200, 1, dtype=np.float64), normal(96, 1, 1, dtype=np.float64)
        assert check(once(), conv, x, w, grad=False, tolerance=1e-12).hits


def test_sums_are_kept_in_32_bits():
    # In float16 the running sum would overflow before the negative taps cancel it.
    x, w = jnp.full((1, 4, 4), 200, jnp.float16), jnp.float16([200, 200, -200, -199])
    w = jnp.broadcast_to(w[:, None, None], (4, 1, 4))
    run = check(once(), functools.partial(conv, groups=4, padding="VALID"), x, w, grad=False)
    np.testing.assert_array_equal(run.graph(x, w)[0], np.full((1, 1, 4), 200))


@pytest.mark.parametrize("result", [jnp.int8, jnp.int32])
def test_integers_wrap_as_before(result):
    x, w = (normal(1, 6, 4) * 50).astype(jnp.int8), (normal(3, 1, 4) * 50).astype(jnp.int8)
    fn = functools.partial(conv, groups=4, preferred_element_type=result)
    assert check(once(), fn, x, w, grad=False).hits == {"depthwise_conv": 1}


def test_the_batch_may_be_symbolic():
    (batch,) = jax.export.symbolic_shape("b")
    w, spec = normal(3, 1, 4), jax.ShapeDtypeStruct((batch, 6, 4), jnp.float32)
    run = run_on(once(), lambda x: conv(x, w, groups=4), spec)
    assert run.hits == {"depthwise_conv": 1}
    exported = jax.export.export(jax.jit(run.graph), platforms=["cpu"])(spec)
    assert_close([conv(normal(3, 6, 4), w, groups=4)], exported.call(normal(3, 6, 4)))


@pytest.mark.parametrize(
    ("x", "w", "options", "reason"),
    [
        (normal(1, 16, 16, 128), normal(3, 3, 128, 128), {}, "as fast"),
        (normal(1, 6, 4) * 1j, normal(3, 1, 4) * 1j, {"groups": 4}, "real floats"),
    ],
)
def test_near_misses_are_left_alone(x, w, options, reason):
    run = run_on(once(), functools.partial(conv, **options), x, w)
    assert not run.hits
    assert reason in run.declined[0].reason


def test_a_transposed_convolution_is_left_to_xla_which_skips_its_holes():
    x, w = normal(1, 9, 9, 2), normal(3, 3, 2, 2)
    assert not run_on(once(), functools.partial(conv, **HOLES), x, w).hits


def test_no_cpu_form_is_chosen_for_a_gpu():
    fn = functools.partial(conv, groups=4)
    assert not run_on(once(), fn, normal(1, 6, 4), normal(3, 1, 4), device="gpu").hits

"""Scratch stays within 1.5 times that of `jax.jit`, plus 64 MiB. Large programs only compile."""

import gc
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import graphlab
from graphlab.passes.cpu.windows import convolutions
from tests.support import assert_close, check, normal, run_on


def conv(x, w, stride=1):
    numbers, groups = ("NHWC", "HWIO", "NHWC"), x.shape[-1] // w.shape[2]
    return lax.conv_general_dilated(x, w, (stride, stride), "SAME", None, None, numbers, groups)


def forces(x):
    offsets = x[:, None] - x
    return (offsets / ((offsets * offsets).sum(-1, keepdims=True) + 1) ** 1.5).sum(1)


def waves(x):
    return sum(jnp.sin(k * x) * jnp.cos(k * x) for k in (1, 2, 3))


def average(x):
    return lax.reduce_window(x * 2, 0.0, lax.add, (1, 7, 7, 1), (1, 1, 1, 1), "SAME")


def overwritten(x):
    return jnp.where(jnp.arange(len(x))[:, None] == x.argmax(), x, x[:, None] * x).argmax(1)


IMAGES = (64, 224, 224, 32)
LARGE = {
    "search": (lambda x, grid: abs(x[:, None] - grid).argmin(1), (200_000,), (4096,)),
    "search_of_an_argument": (lambda x: x.argmin(0), (16, 8_000_000)),
    "forces": (forces, (10_000, 3)),
    "column_sums": (lambda x: (x * x + 1).sum(0), (100_000, 4096)),
    "softmax": (jax.nn.softmax, (40_000_000, 4)),
    "tiny_products": (lambda a: a @ a @ a, (4_000_000, 4, 4)),
    "inverses": (jnp.linalg.inv, (2_000_000, 4, 4)),
    "sort": (jnp.sort, (50_000_000,)),
    "running_totals": (lambda x: jnp.cumsum(x, 1), (100_000, 1024)),
    "waves": (waves, (4_000_000,)),
    "depthwise": (lambda x, w: jax.nn.relu(conv(x, w)), IMAGES, (3, 3, 1, 32)),
    "one_image": (conv, (1, 2048, 2048, 32), (3, 3, 1, 32)),
    "strided": (lambda x, w: conv(x, w, 2), IMAGES, (1, 1, 32, 32)),
    "average": (average, IMAGES),
    "attention": (
        lambda q, k: jax.nn.dot_product_attention(q, k, k),
        (4096, 48, 8, 64),
        (4096, 8, 8, 64),
    ),
    "rows": (lambda a, b: (a @ b)[:512], (1024, 200_000), (200_000, 16)),
    "chain": (lambda a, b: (a @ b).sum(1), (16, 1024), (1024, 200_000)),
    "overwritten": (overwritten, (20_000,)),
}


def scratch(fn, *args):
    return jax.jit(fn).lower(*args).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the CPU's forms are measured there")
@pytest.mark.parametrize("name", LARGE)
def test_a_large_program_stays_within_the_limit(name):
    fn, *shapes = LARGE[name]
    args = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    optimised = run_on(graphlab.O3, fn, *args).graph
    assert scratch(optimised, *args) <= 1.5 * scratch(fn, *args) + 64 * 2**20


def test_only_the_site_that_is_too_large_is_declined():
    shapes = [jax.ShapeDtypeStruct((n, *IMAGES[1:]), np.float32) for n in (1, 64)]
    run = run_on(graphlab.passes.cpu_windows, lambda *xs: [*map(average, xs)], *shapes)
    assert [hit.node.output.shape[0] for hit in run.rewrites] == [1]
    (refusal,) = run.declined
    assert refusal.node.output.shape[0] == 64
    assert re.fullmatch(r"the program would need over [\d,]+ MiB of scratch memory", refusal.reason)


def test_a_wide_depthwise_kernel_before_a_norm_is_not_refused():
    def block(x, w):
        return jax.nn.standardize(conv(x, w))

    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((1, 56, 56, 96), (7, 7, 1, 96))]
    forms = graphlab.O3.without("region_as_kernel")
    assert run_on(forms, block, *shapes).hits["depthwise_conv"] == 1


def test_a_large_batch_of_images_is_taken_in_parts(monkeypatch):
    monkeypatch.setattr(convolutions, "_MOST_AT_ONCE", 2**14)
    run = check(graphlab.passes.cpu_windows, conv, normal(30, 8, 8, 8), normal(3, 3, 1, 8))
    assert [node.params["length"] for node in run.graph.walk() if node.op == "scan"] == [15]


def test_a_rearranged_weight_is_held_once_for_all_shapes():
    weight = normal(1024, 512)
    gc.collect()
    before = sum(array.nbytes for array in jax.live_arrays())
    shapes = [jax.ShapeDtypeStruct((n, 1024), np.float32) for n in range(4, 10)]
    graphs = [run_on(graphlab.O3, lambda x: x @ weight * 0.5, x).graph for x in shapes]
    gc.collect()
    growth = sum(array.nbytes for array in jax.live_arrays()) - before
    assert graphs and weight.nbytes <= growth < 2 * weight.nbytes


def test_a_weight_that_has_changed_is_not_taken_for_its_former_self():
    weight, x = np.ones((64, 64), np.float32), normal(4, 64)
    graphs = []
    for last in (1, 2):
        weight[-1, -1] = last
        graphs.append(run_on(graphlab.O3, lambda x: x @ jnp.tanh(weight.copy()), x).graph)
        assert_close(x @ jnp.tanh(weight), graphs[-1](x)[0])

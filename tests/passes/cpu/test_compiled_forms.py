"""Each form still does what it is for once XLA has compiled it, in an exported program."""

import re

import jax
import numpy as np
import pytest

import graphlab
from benchmarks.form_programs import PROGRAMS
from graphlab import passes
from tests.support import assert_close, normal

MIB = 2**20


def has(pattern):
    return lambda compiled: bool(re.search(pattern, compiled.as_text()))


def lacks(pattern):
    return lambda compiled: not has(pattern)(compiled)


def scratch_below(nbytes):
    return lambda compiled: compiled.memory_analysis().temp_size_in_bytes < nbytes


def lapack_is_a_fallback(compiled):
    return "lapack_" not in compiled.as_text().partition("\nENTRY")[2]


def runs_each_tap_once(compiled):
    """The shifted slices are neither a convolution again, nor each a pass over the image."""
    image = compiled.memory_analysis().output_size_in_bytes
    return lacks(r" convolution\(")(compiled) and scratch_below(3 * image)(compiled)


CONVOLUTIONS = "pointwise_conv", "grouped_conv", "dense_conv", "kernel_gradient"
WORKS = {
    **dict.fromkeys(("depthwise_conv", "narrow_conv"), runs_each_tap_once),
    **dict.fromkeys(CONVOLUTIONS, lacks(r" convolution\(")),
    **dict.fromkeys(("tiny_lu", "tiny_cholesky", "tiny_triangular_solve"), lapack_is_a_fallback),
    "pool": lacks(r" reduce-window\("),
    "pool_gradient": lacks(r"scatter\("),
    "blocked_attention": scratch_below(24 * MIB),
    "attention_gradient": scratch_below(48 * MIB),
    "matrix_vector_product": has(r"lhs_batch_dims=\{0\}"),
    "interleaved_product": scratch_below(2 * MIB),
    "leading_contraction": lacks(r"f32\[64,(3,2048|2048,3)\]"),
    "thin_product": lacks(r" (dot|reduce)\("),
    "short_sum": lacks(r"f32\[1024,64\]\S* reduce\("),
    "folded_sum": has(r"f32\[8,4,(1,)?32,64\]\S* add\("),
    "short_axes": lacks(r"f32\[1024,1024,3\]"),
    "integer_sort": has(r"s32\[16,4096\]\S* sort\("),
    "unrolled_threefry": lacks(r" while\("),
    "cheap_softplus": lacks(r" log(-plus-one)?\("),
    "long_axis_last": has(r"f32\[16,512\]\S* exponential\("),
    "turn_loop_products": lacks(r"lhs_contracting_dims=\{0\}|rhs_contracting_dims=\{1\}"),
    "store_shared": lambda compiled: compiled.cost_analysis()["flops"] < 1.5 * 98 * 28 * 28 * 192,
}


def compiled(name, pipeline):
    fn, shapes = PROGRAMS[name]
    specs = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    shipped = graphlab.export(fn, *specs, pipeline=pipeline, platform="cpu")
    return jax.jit(shipped.exported.call).lower(*specs).compile()


@pytest.mark.parametrize("name", PROGRAMS)
def test_xla_keeps_the_form_and_would_not_find_it_by_itself(name):
    assert WORKS[name](compiled(name, graphlab.O3))
    assert not WORKS[name](compiled(name, graphlab.O3.without(name)))


def test_every_cpu_form_has_a_program():
    forms = graphlab.stages([getattr(passes, n) for n in passes.__all__ if n.startswith("cpu_")])
    assert {rule.name for rule in forms.rules if rule.platform == "cpu"} <= set(PROGRAMS)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("folded_sum", [(2, 32, 32, 64), (3, 3, 1, 64)]),
        ("dense_conv", [(1, 4, 4, 32), (3, 3, 32, 256)]),
        ("grouped_conv", [(2, 5, 5, 16), (3, 3, 8, 16)]),
        ("blocked_attention", [(2, 64, 2, 8)] * 3),
        ("blocked_attention", [(2, 512, 4, 8)] * 3),
    ],
)
def test_a_form_is_kept_with_a_symbolic_batch(name, shapes):
    fn, args = PROGRAMS[name][0], [normal(*shape, seed=i) for i, shape in enumerate(shapes)]
    batched = [i for i, x in enumerate(args) if len(x) == len(args[0])]
    shipped = graphlab.export(fn, *args, platform="cpu", symbolic_batch=batched)
    assert name in shipped.run.hits
    for size in (1, 3):
        xs = [normal(size, *x.shape[1:], seed=i) if i in batched else x for i, x in enumerate(args)]
        assert_close(jax.jit(fn)(*xs), shipped(*xs))


def test_a_form_that_copies_the_image_serves_no_larger_batch_than_the_examples():
    fn, (image, kernel) = PROGRAMS["dense_conv"]
    specs = [jax.ShapeDtypeStruct(shape, np.float32) for shape in (image, kernel)]
    call = jax.jit(graphlab.export(fn, *specs, platform="cpu", symbolic_batch=0).exported.call)
    many = jax.ShapeDtypeStruct((64, *image[1:]), np.float32)
    assert WORKS["dense_conv"](call.lower(*specs).compile())
    assert lacks(r" dot\(")(call.lower(many, specs[1]).compile())


def test_a_short_sum_is_unrolled_with_a_symbolic_batch():
    shipped = graphlab.export(
        lambda x: x.sum(1), normal(32, 3, 64), platform="cpu", symbolic_batch=True
    )
    assert "short_sum" in shipped.run.hits
    assert_close(normal(5, 3, 64).sum(1), shipped(normal(5, 3, 64)))

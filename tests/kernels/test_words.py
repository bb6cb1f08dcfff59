"""Narrow products, which kernels pack into words for the CPU's dot-product instructions."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from graphlab import graph_of, kernels, targets
from tests.kernels.support import as_kernel, integers, needs_kernels
from tests.support import normal

pytestmark = needs_kernels
MACHINES = "host", "tiled", "avx2", "baseline"
PAIRS = [
    ("int8", "int8"),
    ("uint8", "int8"),
    ("int8", "uint8"),
    ("uint8", "uint8"),
    ("int16", "int8"),
]


def whole_range(dtype, *shape):
    limits = np.iinfo(dtype)
    return integers(limits.min, limits.max + 1, *shape, dtype=dtype).at[0].set(limits.min)


def with_constant(fn, operands, constant):
    """`fn` and its arguments, with one of the operands closed over."""
    if constant is None:
        return fn, *operands
    fixed = operands[constant]
    return (lambda x: fn(x, fixed) if constant else fn(fixed, x)), operands[1 - constant]


@pytest.mark.parametrize(("left", "right"), PAIRS)
@pytest.mark.parametrize(("rows", "depth", "columns", "constant"),
                         [(9, 3, 11, None), (33, 70, 83, 1), (20, 129, 130, 0)])  # fmt: skip
def test_integer_products_are_exact(left, right, rows, depth, columns, constant):
    x, y = whole_range(left, rows, depth), whole_range(right, depth, columns)
    expected = np.asarray(x, np.int32) @ np.asarray(y, np.int32)
    call = with_constant(
        lambda x, y: lax.dot(x, y, preferred_element_type=np.int32), (x, y), constant
    )
    for name in MACHINES:
        np.testing.assert_array_equal(as_kernel(*call, on=name), expected)


def test_batches_and_several_summed_axes():
    x, y = whole_range("int8", 3, 5, 12, 18), whole_range("int8", 18, 3, 20, 5)
    spec = "bkmj,jbnk->bmn"
    found = as_kernel(lambda x, y: jnp.einsum(spec, x, y, preferred_element_type=np.int32), x, y)
    np.testing.assert_array_equal(
        found, np.einsum(spec, *(np.asarray(a, np.int32) for a in (x, y)))
    )


@pytest.mark.parametrize("constant", [None, 0, 1])
@pytest.mark.parametrize(("dtype", "result"), [("int8", "int32"), ("bfloat16", "float32")])
def test_convolutions_with_padding(dtype, result, constant):
    x, w = whole_range("int8", 2, 7, 9, 8), whole_range("int8", 19, 7, 3, 2)

    def convolve(x, w, result=result):
        return lax.conv_general_dilated(
            x, w, (2, 1), [(1, 2), (1, 0)], preferred_element_type=result
        )

    expected = convolve(x.astype(np.float32), w.astype(np.float32), np.float32)
    call = with_constant(convolve, (x.astype(dtype), w.astype(dtype)), constant)
    for name in MACHINES[:3]:
        np.testing.assert_array_equal(as_kernel(*call, on=name), expected)


@pytest.mark.parametrize("depth", [2, 33, 2500])
def test_bfloat16_sums_in_float32_and_keeps_nan_and_inf_in_their_rows(depth):
    x = normal(13, depth).at[1, 1].set(np.nan).at[2, 0].set(np.inf).astype(jnp.bfloat16)
    y = normal(depth, 70).astype(jnp.bfloat16)
    found = as_kernel(lambda x: lax.dot(x, y, preferred_element_type=np.float32), x)
    with np.errstate(invalid="ignore"):
        expected = np.asarray(x, np.float64) @ np.asarray(y, np.float64)
    np.testing.assert_allclose(found, expected, atol=2e-6 * depth**0.5 * 3)


@pytest.mark.parametrize(
    ("features", "dtype", "instruction"),
    [
        ("avx512vl avx512bw avx512bf16", "bfloat16", "vdpbf16ps"),
        ("avx512vl avx512bw avx512vnni", "int8", "vpdpbusd"),
        ("avxvnni", "int8", "vpdpbusd"),
        ("", "int8", "vpmaddwd"),
    ],
)
def test_it_uses_the_instructions_that_a_cpu_has(features, dtype, instruction):
    if not targets.host().is_x86:
        pytest.skip("only x86 has these instructions")
    wide = ["avx512f", "avx512dq"] * ("avx512vl" in features)
    plain = {name for name in targets.host().features if not name.startswith("avx")}
    offered = frozenset([*plain, "avx", "avx2", *wide, *features.split()])
    machine = dataclasses.replace(targets.host(), cpu="x86-64", features=offered)
    result = np.float32 if dtype == "bfloat16" else np.int32
    x = jax.ShapeDtypeStruct((64, 64), dtype)
    graph = graph_of(lambda x, y: lax.dot(x, y, preferred_element_type=result), x, x)
    assert instruction in kernels.plan(graph, machine).assembly

"""Rules that hold on small positive numbers of one shape, and nowhere else."""

import jax.numpy as jnp
import pytest
from jax import lax

from graphlab import check_rule, rule
from graphlab.rewriting import Op, Scalar


def conv(x, w):
    return lax.conv_general_dilated(x, w, (1,), "SAME", dimension_numbers=("NWC", "WIO", "NWC"))


WRONG = {
    "kernels that broadcast": (
        rule(lambda x, a, b: conv(x, a) + conv(x, b), shapes=[(1, 6, 2), (3, 2, 4), (3, 2, 4)])(
            lambda x, a, b: conv(x, a + b)
        ),
        "float32",
    ),
    "a sum of operands that broadcast": (
        rule(lambda a, b: a.sum() + b.sum(), shapes=[(3,), (3,)])(lambda a, b: (a + b).sum()),
        "float32",
    ),
    "a long axis": (
        rule(lambda x: x.sum(), shapes=[(3,)])(lambda x: jnp.cumsum(x.ravel()[:16])[-1]),
        "float32",
    ),
    "a negative scalar": (
        rule(Op("abs", Op("mul", "x", Scalar("s"))))(lambda x, s: abs(x) * s),
        "float32",
    ),
    "tiny inputs": (rule(lambda x: jnp.expm1(x))(lambda x: jnp.exp(x) - 1), "float32"),
    "a small offset": (rule(lambda x: jnp.sin(x))(lambda x: jnp.cos(x - jnp.pi / 2)), "float32"),
    "negative integers": (
        rule(lambda x: lax.div(x, jnp.asarray(2, x.dtype)))(lambda x: x >> 1),
        "int32",
    ),
    "wrap-around": (rule(lambda x: (x * 2) >> 1, shapes=[jnp.int32(0)])(lambda x: x), "int32"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_rule_is_refuted(name):
    wrong, dtype = WRONG[name]
    assert "differs" in check_rule(wrong, dtypes=[dtype], gradients=False).counterexample.problem


def test_it_says_what_it_did_not_check():
    twice = rule(lambda x: x + x, where=lambda x: x.dtype == jnp.int32 and x.ndim == 1)
    report = check_rule(twice(lambda x: 2 * x), gradients=False)
    assert report
    assert "float32, in which it never fired" in repr(report)
    assert "derivatives" in report.unchecked[-1]

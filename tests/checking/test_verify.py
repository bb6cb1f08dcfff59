import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import graphlab
from graphlab import passes
from graphlab.checking.verify import VerificationError, verify
from tests.support import normal

X = normal(3, 4)


def test_it_names_the_output_that_differs():
    def model(x, slip=0.0):
        return {"a": x, "b": jnp.sin(x) + slip}

    with pytest.raises(VerificationError, match=r"result\['b'\] differs on the given arguments"):
        verify(model, lambda x: model(x, 1e-3), X)
    report = verify(model, lambda x: model(x, 1e-3), X, atol=2e-3)
    assert [error.absolute for error in report.errors] == [0, pytest.approx(1e-3, rel=1e-3)]


def test_a_nan_argument_hides_nothing():
    with pytest.raises(VerificationError, match="made finite"):
        verify(lambda x, w: x * w, lambda x, w: 2 * x * w, X, jnp.nan)


def test_made_up_inputs_reach_inside_a_logarithm():
    before, after = (jax.make_jaxpr(lambda x, k=k: k * jnp.log(x).sum())(X) for k in (1, 2))
    with pytest.raises(VerificationError, match="positive"):
        verify(before, after)


def test_special_values_follow():
    with pytest.raises(VerificationError, match="with nan"):
        verify(lambda x: x - x, jnp.zeros_like, X)
    assert verify(lambda x: x - x, jnp.zeros_like, X, special=False).max_error == 0


def halve(x, by=2):
    return lax.while_loop(lambda y: y > 1, lambda y: y / by, x)


def solve(b):
    return lax.custom_linear_solve(lambda x: x, b, lambda _, b: halve(b))


@pytest.mark.parametrize(
    ("fn", "x"),
    [
        (halve, 40.0),
        (jax.vmap(halve), 9 * X[0]),
        (solve, 40.0),
        (lambda xs: lax.map(halve, xs), X[0]),
    ],
)
def test_inputs_that_keep_a_loop_running_are_passed_over(fn, x):
    report = verify(fn, graphlab.O3, x)
    assert "inputs with nan in argument 0" in report.trials
    assert "inputs with inf in argument 0" not in report.trials
    assert "a `while` loop goes round more than" in repr(report)


def test_a_loop_that_the_arguments_never_enter_is_still_checked():
    with pytest.raises(VerificationError, match="random inputs"):
        verify(halve, lambda x: halve(x, 3), 1.0)


def test_a_loop_that_cannot_be_limited_gets_the_given_arguments_only():
    report = verify(lax.composite(halve, "graphlab.halve"), graphlab.O1, 40.0)
    assert report.trials == ("the given arguments",)
    assert "other inputs" in report.unchecked[0]


def test_gradients_are_compared_on_request_and_at_kinks():
    plain = lambda x: jnp.maximum(x, 0)  # noqa: E731
    verify(jax.nn.relu, plain, X)
    with pytest.raises(VerificationError, match="gradient for argument 0 differs on inputs with 0"):
        verify(jax.nn.relu, plain, X, gradients=True)


def test_integers_and_keys_are_exact():
    draw = lambda key, n: (jax.random.split(key), n + 2**30)  # noqa: E731
    jaxpr = jax.make_jaxpr(draw)(jax.random.key(0), 1)
    assert verify(jaxpr, graphlab.O1(jaxpr)).max_error == 0
    with pytest.raises(VerificationError, match=r"result\[1\]"):
        verify(draw, lambda key, n: draw(key, n + 1), jax.random.key(0), 1)


def test_rounding_noise_is_no_fault_but_a_small_output_still_counts():
    centred = lambda x: (x, (x - x.mean(0)).sum(0))  # noqa: E731
    reordered = lambda x: (x, x.sum(0) - len(x) * x.mean(0))  # noqa: E731
    verify(centred, reordered, normal(50, 4), special=False)
    with pytest.raises(VerificationError):
        verify(lambda x: (x, 1e-8 * x), lambda x: (x, 2e-8 * x), X)


def test_a_comparison_tipped_by_rounding_is_no_fault_but_a_slip_beside_it_is():
    x = jnp.concatenate([jnp.ones(1) + 2e-7, 1 + jnp.arange(1.0, 500)])
    count = lambda x, edge=1.0, gain=1.0: gain * jnp.where(x > edge, 1.0, 0.0).sum()  # noqa: E731
    verify(count, lambda x: count(x, edge=1 + 3e-7), x, special=False)
    with pytest.raises(VerificationError):
        verify(count, lambda x: count(x, gain=1.001), x + 0.5, special=False)


def test_it_finds_the_first_pass_at_fault():
    wrong = graphlab.rule(lambda x: jnp.sin(x), name="small_angle")(lambda x: x)
    mine = graphlab.pipeline([passes.simplify, graphlab.rewrite([wrong], name="risky"), passes.cse])
    with pytest.raises(VerificationError, match=r"`risky` in iteration 1 \(small_angle") as caught:
        verify(lambda x: jnp.cos(jnp.sin(x * 1)) + jnp.cos(x), mine, X)
    assert caught.value.step.name == "risky"


def test_jit_options_are_taken_and_donated_arrays_survive():
    x = jnp.ones(3)
    verify(lambda x, n: x * n, graphlab.O1, x, 1, static_argnames="n", donate_argnums=0)
    assert not x.is_deleted()


def test_wrong_arguments_and_interfaces_are_named():
    jaxpr = jax.make_jaxpr(jnp.sin)(X)
    with pytest.raises(
        TypeError, match=r"takes \[f32\[3,4\]\], but the arguments are \[f32\[4\]\]"
    ):
        verify(jaxpr, jaxpr, X[0])
    with pytest.raises(VerificationError, match=r"output 0 was f32\[3,4\] and is now f32\[4,3\]"):
        verify(jaxpr, jnp.transpose)


def test_the_results_must_have_the_same_structure():
    with pytest.raises(VerificationError, match="are now"):
        verify(lambda x: {"a": x}, lambda x: [x], X)
    with pytest.raises(VerificationError, match="other containers"):
        verify(lambda x: (x, x), lambda x: [x, x], X)


def test_it_warns_when_a_constant_spoils_everything():
    with pytest.warns(UserWarning, match="never finite"):
        verify(lambda x: x * np.nan, graphlab.O0, X)


def test_a_nan_that_xla_drops_from_the_original_leaves_the_result_open():
    def peaks(x):
        return x.max(0)

    x = jnp.ones((64, 512)).at[5].set(jnp.nan)
    if jnp.isnan(jax.jit(peaks)(x)).any():
        pytest.skip("this XLA keeps the NaN")
    graphlab.verify(peaks, lambda x: peaks(x) + 0 * x.sum(0), x, special=False)
    with pytest.raises(graphlab.VerificationError, match="differs"):
        graphlab.verify(lambda x: x.sum(0), lambda x: jnp.nansum(x, 0), x)


def test_it_says_what_it_did_not_check():
    assert verify(jnp.sin, graphlab.O1, X, gradients=True).unchecked == ()
    report = repr(verify(jnp.sin, graphlab.O1, X, special=False, fresh=False))
    for omission in ("Not checked", "special=False", "fresh=False", "gradients=False"):
        assert omission in report
    chain = lambda *ms: jnp.linalg.multi_dot(ms)  # noqa: E731
    squares = [normal(128, 128, seed=i) / 11 for i in range(8)]
    assert "special values in 2 of 8" in repr(verify(chain, graphlab.O0, *squares))


def test_a_pipeline_is_checked_under_its_xla_options():
    fast_math = {"xla_cpu_enable_fast_math": True, "xla_cpu_fast_math_honor_nans": False}
    with pytest.raises(VerificationError, match="with nan"):
        verify(jnp.isnan, dataclasses.replace(graphlab.O1, compiler_options=fast_math), X)

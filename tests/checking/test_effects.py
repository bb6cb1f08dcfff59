"""Callbacks, Refs and errors are part of what a program does."""

import equinox as eqx
import jax
import jax.numpy as jnp
import lineax
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import graphlab
from graphlab import VerificationError, verify
from tests.support import normal

X = normal(8)


def say(x, text="{}"):
    jax.debug.print(text, x)
    return x


def send(x):
    io_callback(lambda x: None, None, x, ordered=True)
    return x


def repeated(times):
    return lambda x: lax.fori_loop(0, times, lambda _, y: say(y), x)


CHANGED = {
    "lost": (say, lambda x: x, "effect 1 was `debug_print` at .*, and is now nothing"),
    "lost output": (send, lambda x: x, "was `io_callback`"),
    "new": (lambda x: x, say, "was nothing"),
    "merged": (lambda x: say(say(x)), say, "effect 2"),
    "hoisted": (repeated(3), say, "effect 2"),
    "swapped": (lambda x: say(say(x, "a{}"), "b{}"), lambda x: say(say(x, "b{}"), "a{}"), "ect 1"),
    "another operand": (say, lambda x: -say(-x), "operand 0 of effect 1"),
    "in a branch not taken": (
        lambda x: lax.cond(x[0] > 50, say, lambda y: y, x),
        lambda x: x,
        "large numbers",
    ),
}


@pytest.mark.parametrize("name", CHANGED)
def test_a_changed_effect_is_caught(name, capsys):
    before, after, message = CHANGED[name]
    with pytest.raises(VerificationError, match=message):
        verify(before, after, X)
    assert ("what callbacks do" in repr(verify(before, graphlab.O3, X))) == (name != "new")
    assert not capsys.readouterr().out


def test_an_unrolled_loop_has_the_same_effects():
    verify(repeated(2), lambda x: say(say(x)), X)


def test_the_pass_that_lost_an_effect_is_named():
    def hush(graph):
        return graph.replace(nodes=tuple(node for node in graph.nodes if not node.has_effects))

    with pytest.raises(VerificationError, match="first pass to change it is `hush`"):
        verify(say, graphlab.stages([graphlab.O1, hush]), X)


def test_effects_are_compared_on_several_devices():
    x = jax.device_put(X, NamedSharding(jax.sharding.Mesh(jax.devices("cpu")[:2], "a"), P("a")))
    verify(say, graphlab.O1, x)
    with pytest.raises(VerificationError, match="effects differ"):
        verify(say, lambda x: x, x)


def count(ref, x, step=1):
    ref[...] += step * x
    return 2 * x


def test_a_ref_is_a_result_and_is_left_as_it_was():
    ref = jax.new_ref(jnp.ones(8))
    verify(count, graphlab.O3, ref, X)
    verify(lambda x: count(ref, x), graphlab.O3, X)
    with pytest.raises(VerificationError, match="the Ref in argument 0 differs"):
        verify(count, lambda ref, x: count(ref, x, 2), ref, X)
    with pytest.raises(VerificationError, match="closed-over Ref 0 differs"):
        verify(lambda x: count(ref, x), lambda x: 2 * x, X)
    np.testing.assert_array_equal(ref[...], 1)


def refusing(x):
    return eqx.error_if(x, jnp.isnan(x).any(), "no NaN, please")


def test_inputs_that_both_programs_refuse_are_passed_over():
    assert "on which both programs raise an error" in repr(verify(refusing, graphlab.O3, X))
    jax.effects_barrier()
    with pytest.raises(Exception, match="no NaN, please"):
        verify(refusing, graphlab.O3, X * jnp.nan)


def test_a_refusal_from_inside_a_primitive_is_passed_over_too():
    def solve(a, b):
        return lineax.linear_solve(lineax.MatrixLinearOperator(a), b).value

    assert "both programs raise an error" in repr(verify(solve, graphlab.O0, jnp.eye(8), X))
    jax.effects_barrier()


def test_a_check_that_comes_or_goes_is_caught():
    with pytest.raises(VerificationError, match=r"Only the original raises .* with nan"):
        verify(refusing, lambda x: x, X)
    with pytest.raises(VerificationError, match="Only the new program raises"):
        verify(lambda x: x, refusing, X)


def test_an_effect_that_cannot_be_recorded_must_still_be_there():
    def sunk(x):
        lax.dce_sink(x)
        return x

    assert "`dce_sink`" in verify(sunk, graphlab.O3, X).unchecked[0]
    with pytest.raises(VerificationError, match=r"effect of `dce_sink` at .* is lost"):
        verify(sunk, lambda x: x, X)

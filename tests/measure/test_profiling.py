import jax
import jax.numpy as jnp
import pytest

import graphlab
from graphlab import O0, O3
from graphlab.measure.recording import own_times

plain_and_in_kernels = pytest.mark.parametrize("level", [O0, O3], ids=["O0", "O3"])


@plain_and_in_kernels
def test_the_time_of_a_fusion_or_a_kernel_is_shared_among_its_lines(level):
    def model(k):
        y = jnp.log1p(jnp.exp(k)) ** 1.7
        return y.mean()

    profile = graphlab.profile(model, jnp.ones((512, 512)), pipeline=level, calls=1)
    dear, cheap = (f"test_profiling.py:{model.__code__.co_firstlineno + n}" for n in (1, 2))
    (op,) = (op for op in profile.ops if op.source == dear)
    assert op.primitive == ("pow" if level is O0 else "kernel")
    assert sum(share.seconds for share in op.shares) == pytest.approx(op.seconds)
    assert sum(share.seconds for share in op.shares if share.source == cheap) < 0.15 * op.seconds
    assert set(profile.by("source")) == {dear, cheap}
    assert "y = jnp.log1p(jnp.exp(k)) ** 1.7" in repr(profile)


@plain_and_in_kernels
def test_any_scope_keeps_its_name(level):
    names = ["body", "cond", "while", "a->b", "a;b", "$a$", "编码器", "jit(f)", 'say "x"']

    def model(x):
        for name in names:
            with jax.named_scope(name):
                x = jnp.tanh(x @ x)
        return x

    profile = graphlab.profile(model, jnp.ones((128, 128)), pipeline=level, calls=1)
    assert set(profile.by("scope")) == set(names)


@pytest.mark.parametrize("trips", [0, 1, 50])
def test_a_kernels_loops_and_branches_are_charged_for_the_trips_that_they_make(trips):
    def model(x, count):
        y = jax.named_scope("once")(jnp.tanh)(x)
        y = jax.lax.fori_loop(0, count, lambda _, y: jax.named_scope("loop")(jnp.tanh)(y), y)
        return jax.lax.cond(count < 0, jax.named_scope("never")(jnp.tanh), lambda y: y, y)

    marked = graphlab.kernel(model)
    seconds = graphlab.profile(marked, jnp.ones((32, 32)), trips, calls=1).by("scope")
    assert "never" not in seconds
    assert trips / 2 <= seconds.get("loop", 0) / seconds["once"] <= trips * 2


def test_a_function_that_two_layers_share_is_charged_to_each():
    block = jax.jit(lambda x: jnp.tanh(x @ x))

    def model(x):
        return jax.named_scope("second")(block)(jax.named_scope("first")(block)(x))

    profile = graphlab.profile(model, jnp.ones((128, 128)), pipeline=O0, calls=1)
    assert set(profile.by("scope")) == {"first", "second"}


@pytest.mark.parametrize("level", [O0, graphlab.O2], ids=["O0", "O2"])
def test_a_profile_finds_scopes_lines_and_trips(level):
    def model(x):
        with jax.named_scope("größe"), jax.named_scope("dense"):
            y = x @ x
        with jax.named_scope("loop"):
            return jax.lax.scan(lambda c, _: (jnp.tanh(c @ x), None), y, length=40)[0]

    profile = graphlab.profile(model, jnp.ones((256, 256)), pipeline=level, calls=2)
    first = model.__code__.co_firstlineno
    assert {
        (op.scope, op.source, op.runs) for op in profile.ops if op.primitive == "dot_general"
    } == {
        ("größe/dense", f"test_profiling.py:{first + 2}", 1),
        ("loop", f"test_profiling.py:{first + 4}", 40),
    }
    assert {"größe", "loop"} <= set(profile.by("scope", depth=1))
    assert sum(profile.by("source").values()) == pytest.approx(profile.seconds)
    assert profile.table(top=1).rows[-1][0] == f"{len(profile.ops) - 1} more"


def test_a_convolution_that_xla_rewrote_keeps_its_layer():
    def loss(kernel, images):
        with jax.named_scope("filter"):
            y = jax.lax.conv(images, kernel, (1, 1), "SAME")
        with jax.named_scope("loss"):
            return jnp.sum(jnp.tanh(y))

    def step(kernel, images):
        return kernel - 0.1 * jax.grad(loss)(kernel, images)

    ops = graphlab.profile(step, jnp.ones((4, 4, 3, 3)), jnp.ones((2, 4, 8, 8)), pipeline=O0).ops
    assert [op.scope for op in ops if op.primitive.startswith("conv")] == ["filter"] * 2
    assert all(op.source for op in ops)


def test_no_instant_is_counted_twice_or_invented():
    spans = [(0, 6, "threaded"), (2, 3, "next"), (3, 8, "later"), (10, 11, "next")]
    assert own_times(spans) == {"threaded": 2, "next": 2, "later": 5}

"""The tools check and time the very program that `optimize` runs."""

import jax
import jax.numpy as jnp
import pytest

import graphlab
from graphlab import O1, VerificationError
from graphlab.graph import current_target
from graphlab.measure.executable import Executable
from graphlab.measure.hlo_text import Hlo
from tests.support import normal

X = normal(8)
QUICK = {"turns": 6, "turn_seconds": 0}


def cosine_when(condition):
    def swap(graph):
        active = getattr(current_target(), condition)
        return graph.map(lambda node, *xs: jnp.cos(*xs) if active and node.op == "sin" else None)

    return graphlab.stages([swap])


def spread(x):
    return jax.device_put(
        x, jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu")[:2], "a"), jax.P("a"))
    )


@pytest.mark.parametrize(("condition", "place"), [("final", jnp.asarray), ("sharded", spread)])
def test_a_pass_that_acts_only_at_lowering_is_seen(condition, place, monkeypatch):
    pipeline, x = cosine_when(condition), place(X)
    graphlab.verify(jax.make_jaxpr(jnp.sin)(X), pipeline)
    with pytest.raises(VerificationError, match="first pass to change it is `swap`"):
        graphlab.verify(jnp.sin, pipeline, x)
    with pytest.raises(VerificationError):
        graphlab.verify(jnp.sin, graphlab.optimize(jnp.sin, pipeline=pipeline), x)
    assert graphlab.compare(jnp.sin, x, pipeline=pipeline, **QUICK).timings[1].drift > 0.1
    assert "cosine" in graphlab.hlo(jnp.sin, x, pipeline=pipeline).text

    monkeypatch.setattr(Executable, "seconds", lambda self: 1 + (self.name == "jax.jit"))
    tuning = graphlab.measure.search(jnp.sin, x, pipeline=pipeline, budget=0, progress=False)
    assert (tuning.pipeline, tuning.trials[-1].change) == (graphlab.O0, "verification")


def test_the_measured_program_is_the_one_that_runs():
    program = graphlab.zoo.load("gru")
    compiled = graphlab.optimize(program.fn).lower(*program.args).compile()
    assert graphlab.hlo(program.fn, *program.args).same_as(Hlo(compiled.as_text()))


def test_the_pipeline_runs_once_for_a_measurement():
    seen = []
    graphlab.hlo(jnp.sin, X, pipeline=graphlab.stages([lambda graph: seen.append(graph) or graph]))
    assert len(seen) == 1


def test_the_optimised_derivative_is_checked_too():
    def halve(graph):
        return graph.map(lambda node, *xs: node(*xs) / 2 if node.op == "cos" else None)

    graphlab.verify(jnp.sin, graphlab.stages([halve]), X)
    with pytest.raises(VerificationError, match="gradient for argument 0"):
        graphlab.verify(jnp.sin, graphlab.stages([halve]), X, gradients=True)


def test_the_baseline_stays_plain_under_enable():
    def wave(x):
        return 2 * jnp.sin(x)

    with graphlab.enable(wrong := cosine_when("final")):
        with pytest.raises(VerificationError):
            graphlab.verify(wave, wrong, X)
        with pytest.raises(VerificationError):
            graphlab.verify(wave, lambda x: 2 * jnp.cos(x), X)
        assert graphlab.compare(wave, X, pipeline=wrong, **QUICK).timings[1].drift > 0.1


def test_debugging_settings_do_not_stop_the_special_values():
    with jax.debug_nans(True), jax.numpy_rank_promotion("raise"):
        assert "inputs with nan in argument 0" in graphlab.verify(jnp.sin, O1, X).trials

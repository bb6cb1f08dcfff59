import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import graphlab
from graphlab import O0, O1, measure
from graphlab.checking.differences import drift
from graphlab.measure.executable import compile_call

QUICK = {"turns": 6, "turn_seconds": 0}


def sine_as_cosine(graph):
    return graph.map(lambda node, *xs: jnp.cos(*xs) if node.op == "sin" else None)


def test_a_comparison_shows_twins_drift_and_sizes():
    pipelines = {"tidy": O1, "wrong": sine_as_cosine}
    times = graphlab.compare(lambda x: jnp.sin(x * 1), jnp.ones(256), pipelines=pipelines, **QUICK)
    assert [(t.name, t.nodes, times.same_as(t.name)) for t in times.timings] == [
        ("jax.jit", 2, None),
        ("tidy", 1, "jax.jit"),
        ("wrong", 2, None),
    ]
    assert times["tidy"].drift == 0
    assert times["wrong"].drift == pytest.approx(1 - 1 / math.tan(1), rel=1e-5)
    assert times["tidy"].peak_bytes == 2 * 256 * 4
    assert "same HLO as jax.jit" in repr(times)
    assert times.speedup("tidy") == measure.Estimate(1, 1, 1)
    assert times.latency("tidy") == times.baseline.latency
    assert times.speedup("wrong") != measure.Estimate(1, 1, 1)


@pytest.mark.parametrize(
    "tool",
    [
        lambda *args, **options: graphlab.compare(*args, **options, **QUICK),
        lambda *args, **options: measure.by_iteration(*args, **options, **QUICK),
        lambda *args, **options: graphlab.tune(*args, **options, progress=False),
        lambda *args, **options: graphlab.explain(*args, **options, **QUICK),
        graphlab.profile,
        graphlab.hlo,
        measure.flops,
    ],
    ids=["compare", "by_iteration", "tune", "explain", "profile", "hlo", "flops"],
)
def test_every_tool_takes_jit_options_and_spares_donated_arguments(tool):
    def update(state, times, *, step):
        return {"w": state["w"] + step * len(range(times))}

    state = {"w": jnp.arange(4.0)}
    options = {"static_argnums": 1, "donate_argnums": 0, "kwargs": {"step": 0.5}, "pipeline": O1}
    tool(update, state, 3, **options)
    np.testing.assert_array_equal(state["w"], [0, 1, 2, 3])


@pytest.mark.parametrize("freeze", [None, "scale"])
def test_an_optimised_function_is_set_beside_the_plain_one(freeze):
    options = {"static_argnums": 2, "freeze": freeze, "device": "cpu"}

    @graphlab.optimize(pipeline=sine_as_cosine, **options)
    def wave(x, scale, times):
        return jnp.sin(x) * scale * len(range(times))

    args = jnp.ones(4), np.float32(2), 3
    for times in (
        graphlab.compare(wave, *args, **QUICK),
        graphlab.explain(wave, *args, **QUICK).times,
        measure.by_iteration(wave, *args, **QUICK),
    ):
        assert times.timings[-1].drift == pytest.approx(1 - 1 / math.tan(1), rel=1e-5)
    assert graphlab.compare(wave, *args, pipeline=O0, **QUICK).same_as("O0") == "jax.jit"


def test_an_optimised_method_keeps_its_object():
    class Wave:
        @graphlab.optimize(pipeline=sine_as_cosine, static_argnums=0)
        def at(self, x):
            return jnp.sin(x)

    assert graphlab.compare(Wave().at, jnp.ones(4), **QUICK).timings[1].drift > 0.3


def test_types_cannot_be_timed():
    with pytest.raises(TypeError, match="needs arrays"):
        graphlab.explain(jnp.sin, jax.ShapeDtypeStruct((3,), "float32"))


def test_donation_is_part_of_what_is_measured():
    def peak(**options):
        return compile_call(lambda x: x + 1, [jnp.ones(256)], pipeline=O0, **options).peak_bytes

    assert (peak(), peak(donate_argnums=0)) == (2048, 1024)


def test_a_ref_keeps_its_value():
    def count(ref):
        ref[...] += 1
        return ref[...]

    ref = jax.new_ref(jnp.zeros(2))
    assert graphlab.compare(count, ref, pipeline=O1, **QUICK)["O1"].drift == 0
    np.testing.assert_array_equal(ref[...], [0, 0])


def test_shardings_reach_the_compiler():
    mesh = Mesh(jax.devices("cpu")[:2], ("d",))
    split, whole = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in (("d",), ()))
    options = {"in_shardings": ({"x": split}, None), "out_shardings": whole, "pipeline": O1}
    executable = compile_call(lambda a, b: a["x"] * b, [{"x": np.ones(8)}, 2.0], **options)
    assert "all-gather" in executable.hlo.text
    assert executable(*executable.args)[0].sharding == whole


def test_iterations_that_change_nothing_are_not_compiled_again():
    run = O1.run(jax.make_jaxpr(lambda x: jnp.sin(x * 1))(jnp.ones(3)))
    steps = []
    times = measure.by_iteration(run, jnp.ones(3), progress=lambda *at: steps.append(at), **QUICK)
    assert [(t.name, t.nodes) for t in times.timings] == [("jax.jit", 2), ("1", 1), ("2", 1)]
    assert steps[-1] == (2 + 6, 2 + 6)
    with pytest.raises(TypeError, match=r"traced with: \[f32\[3\]\]"):
        measure.by_iteration(run, jnp.ones(4))


def test_two_pipelines_of_one_name_are_refused():
    with pytest.raises(ValueError, match="Two versions are called 'O1'"):
        graphlab.compare(jnp.sin, 1.0, pipelines=[O1, O1])


def test_hlo_differs_by_an_operand_or_a_constant_but_not_by_a_name():
    def compiled(fn):
        return graphlab.hlo(fn, jnp.ones(4), jnp.ones(4), pipeline=O0)

    first = compiled(lambda x, y: 2 * x - y)
    assert first.same_as(compiled(jax.named_scope("größe {x}")(lambda a, b: 2 * a - b)))
    assert not first.same_as(compiled(lambda x, y: 2 * y - x))
    assert not first.same_as(compiled(lambda x, y: 3 * x - y))


@pytest.mark.parametrize(
    ("want", "got", "expected"),
    [([np.nan, 2.0], [np.nan, 1.0], 0.5), ([1.0], [np.nan], np.inf), ([4, 0], [3, 0], 0.25)],
)
def test_drift(want, got, expected):
    assert drift([np.array(want)], [np.array(got)]) == expected

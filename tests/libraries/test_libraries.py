"""Every level on other people's programs, against the same program in float64.

`GRAPHLAB_WHOLE_MATRIX=1 pytest tests/libraries` runs every case on every program.
"""

import functools
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxpr_as_fun

import graphlab
from graphlab.graph.compat import QUICK_CPU_COMPILATION
from tests.generated.pipelines import forced
from tests.libraries.models import MODELS

LEVELS = {level.name: level for level in (graphlab.O1, graphlab.O2, graphlab.O3)}
# Arrays this small would get no device form unless it is forced on them.
LEVELS["O3 forced"] = forced(graphlab.O3, 0)
SMALL_MULTIPLE = 4

ALWAYS = [
    ("float32", "forward"),
    ("float32", "gradient"),
    ("bfloat16", "forward"),
    ("float64", "gradient"),
    ("symbolic", "forward"),
]
IN_TURN = [("bfloat16", "gradient"), ("symbolic", "gradient"), ("float64", "forward")]
BEYOND_JAX = {
    ("scipy", "symbolic", "gradient"): (
        "JAX's derivative of a triangular solve compares the batch size with the matrix's"
    ),
}


@functools.cache
def build(model, dtype):
    """The function and its arguments, which hold the same numbers in every dtype."""
    fn, shapes, batch = model(jnp.dtype(dtype))
    rng = np.random.default_rng(0)

    def numbers(shape):
        return np.asarray(rng.normal(0, 0.5, shape)).astype(jnp.bfloat16).astype(dtype)

    return fn, jax.tree.map(lambda leaf: jnp.asarray(numbers(leaf.shape)), shapes), numbers(batch)


@functools.cache
def traced(model, dtype, kind, symbolic):
    """The forward pass, whose weights are constants; or it and its gradient, whose are not."""
    fn, params, x = build(model, dtype)
    shape = jax.export.symbolic_shape("batch, ...", like=x.shape) if symbolic else x.shape
    batch = jax.ShapeDtypeStruct(shape, x.dtype)

    def with_gradient(params, x):
        y, pull = jax.vjp(lambda params: fn(params, x), params)
        quarters = (3 * jnp.arange(y.size) % 7 - 2.0) / 4  # Exact in every dtype.
        return y, pull(quarters.astype(y.dtype).reshape(y.shape))

    if kind == "forward":
        return jax.make_jaxpr(lambda x: fn(params, x))(batch), [x]
    return jax.make_jaxpr(with_gradient)(params, batch), jax.tree.leaves((params, x))


def evaluate(fn, *args):
    """The output as one vector, and the gradient as another if there is one."""
    results = jax.tree.leaves(jax.jit(fn, compiler_options=QUICK_CPU_COMPILATION)(*args))
    y, *gradient = (np.asarray(result, np.float64).ravel() for result in results)
    return [y, np.concatenate(gradient)] if gradient else [y]


@functools.cache
def in_float64(model):
    with jax.enable_x64():
        jaxpr, args = traced(model, "float64", "gradient", False)
        return evaluate(jaxpr_as_fun(jaxpr), *args)


def errors(model, fn, *args):
    pairs = zip(evaluate(fn, *args), in_float64(model), strict=False)
    return np.array([np.linalg.norm(ours - true) / np.linalg.norm(true) for ours, true in pairs])


def distinct_programs(jaxpr):
    """What each level makes of a jaxpr. Levels that make the same share one compilation."""
    programs = {}
    for name, level in LEVELS.items():
        run = level.run(jaxpr)
        assert (run.jaxpr.in_avals, run.jaxpr.out_avals) == (jaxpr.in_avals, jaxpr.out_avals), name
        assert run.converged, name
        programs.setdefault(run.graph.key, (name, run.jaxpr))
    return programs.values()


@functools.cache
def allowed_errors(model, dtype, kind):
    """A small multiple of the errors of `jax.jit`, or of one rounding if it has less."""
    if dtype == "float64":
        return 1e-12
    jaxpr, args = traced(model, dtype, kind, False)
    plain, rounding = errors(model, jaxpr_as_fun(jaxpr), *args), float(jnp.finfo(dtype).eps)
    assert plain.max() < rounding**0.5, "the float64 run is not of the same program"
    return SMALL_MULTIPLE * np.maximum(plain, rounding / 2)


def cases():
    whole = os.environ.get("GRAPHLAB_WHOLE_MATRIX") == "1"
    for index, model in enumerate(MODELS):
        for setting, kind in ALWAYS + (IN_TURN if whole else [IN_TURN[index % len(IN_TURN)]]):
            yield pytest.param(model, setting, kind, id=f"{model.__name__}-{setting}-{kind}")


@pytest.mark.parametrize(("model", "setting", "kind"), list(cases()))
def test_no_level_loses_accuracy(model, setting, kind):
    symbolic = setting == "symbolic"
    dtype = "float32" if symbolic else setting
    if reason := BEYOND_JAX.get((model.__name__, setting, kind)):
        with pytest.raises(jax.errors.InconclusiveDimensionOperation):
            traced(model, dtype, kind, symbolic)
        pytest.skip(reason)
    with jax.enable_x64(dtype == "float64"):
        allowed = allowed_errors(model, dtype, kind)
        jaxpr, args = traced(model, dtype, kind, symbolic)
        for name, program in distinct_programs(jaxpr):
            fn = jaxpr_as_fun(program)
            fn = jax.export.export(jax.jit(fn))(*program.in_avals).call if symbolic else fn
            found = errors(model, fn, *args)
            assert np.all(found <= allowed), f"{name} is off by {found}, beyond {allowed}"

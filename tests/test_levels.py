import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback

import graphlab
from tests.programs import DIFFERENTIABLE, PROGRAMS, X
from tests.support import check, graph_of, normal, ops_of

LEVELS = pytest.mark.parametrize("level", [graphlab.O1, graphlab.O3], ids=["O1", "O3"])


@LEVELS
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_contract_holds(name, level):
    fn, args = PROGRAMS[name]
    run = check(level, fn, *args, grad=name in DIFFERENTIABLE)
    before = jax.make_jaxpr(fn)(*args)
    assert (run.jaxpr.in_avals, run.jaxpr.out_avals) == (before.in_avals, before.out_avals)
    assert level(run.graph.replace(), device="cpu").same_as(run.graph)


@LEVELS
def test_effects_happen_in_order(level):
    log = []

    def model(n):
        def say(value):
            io_callback(lambda v: log.append(int(v)), None, value, ordered=True)

        say(jnp.int32(7))
        say(jnp.int32(7))
        lax.scan(lambda c, x: (c, (say(n), say(x))), 0, jnp.arange(2))
        lax.cond(True, lambda: say(n + 1), lambda: say(n - 1))

    graphlab.optimize(model, pipeline=level)(4)
    jax.effects_barrier()
    assert log == [7, 7, 4, 0, 4, 1, 5]


@LEVELS
def test_symbolic_sizes_stay_symbolic(level):
    def model(x):
        rows = (x * 1).reshape(-1, 2).reshape(x.shape)[1:][1:]
        return jax.nn.softmax(rows @ X) / x.shape[0] + jnp.sqrt(x.shape[0])

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b + 2, 4"), jnp.float32)
    exported = jax.export.export(graphlab.optimize(model, pipeline=level))(spec)
    for x in (normal(3, 4), normal(6, 4)):
        np.testing.assert_allclose(exported.call(x), model(x), rtol=1e-5)
    assert ops_of(level(graph_of(model, spec))).count("dim_as_value") == 1


def test_o0_does_nothing():
    jaxpr = jax.make_jaxpr(lambda x: x * 1)(X)
    assert graphlab.O0(jaxpr) is jaxpr


def test_importing_loads_no_plotting_library_and_starts_no_backend():
    code = (
        "import sys, graphlab, jax; jax.config.update('jax_num_cpu_devices', 3);"
        "assert not {'matplotlib', 'ipywidgets', 'llvmlite'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

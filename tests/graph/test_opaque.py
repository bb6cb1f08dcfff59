import jax
import jax.ad_checkpoint
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import graphlab
from graphlab import measure

X = jnp.ones((16, 16))


def test_an_exported_call_is_reported_and_counted():
    exported = jax.export.export(jax.jit(lambda x: x @ x))(X)

    def f(x):
        return lax.scan(lambda y, _: (exported.call(y), None), x, length=3)[0]

    with pytest.warns(graphlab.OpaqueWarning, match="see into `call_exported` at test_opaque"):
        assert measure.flops(f, X) == 3 * 2 * 16**3
    run = graphlab.run_of(graphlab.optimize(f), X)
    assert "cannot see into `call_exported`" in run.report()
    assert "cannot see into `call_exported`" in run._repr_mimebundle_()["text/html"]


def test_a_callback_is_never_free():
    with pytest.warns(graphlab.OpaqueWarning, match="lower bound"):
        assert measure.flops(lambda x: jax.pure_callback(np.sin, x, x), X) >= X.size


def test_marks_and_prints_are_not_opaque():
    def f(x):
        jax.debug.print("{}", x)
        return jax.device_put(lax.optimization_barrier(jax.ad_checkpoint.checkpoint_name(x, "x")))

    assert graphlab.graph_of(f, X).opaque == ()

"""What the tests share."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import graphlab
from graphlab.checking.differences import gaps, is_inexact, on_host, widened
from graphlab.checking.judging import Coverage, Judge
from graphlab.checking.observing import Observed

needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


def normal(*shape, seed=None, dtype=np.float32):
    """Fixed values that differ from shape to shape, or from seed to seed."""
    rng = np.random.default_rng([*shape, seed or 0])
    return jnp.asarray(rng.standard_normal(shape), dtype)


def graph_of(fn, *args):
    return graphlab.Graph.from_jaxpr(jax.make_jaxpr(fn)(*args))


def ops_of(graph):
    """The ops at every depth, the bodies of fused ops included."""
    return [node.op for node in graph.walk()]


def run_on(passes, fn, *args, device="cpu"):
    pipeline = graphlab.pipeline(passes) if isinstance(passes, list) else passes
    if not isinstance(pipeline, graphlab.Pipeline):
        pipeline = graphlab.pipeline([pipeline])
    return pipeline.run(jax.make_jaxpr(fn)(*args), device=device)


def assert_close(expected, actual, tolerance=1e-5):
    """The same types and non-finite places; floats within `tolerance` of the largest of their kind.

    Values a thousand times larger than an element, and than the tests' data, do not count for it.
    """
    for want, got in zip(jax.tree.leaves(expected), jax.tree.leaves(actual), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        want, got = on_host(want).ravel(), on_host(got).ravel()
        if not is_inexact(want):
            np.testing.assert_array_equal(got, want)
            continue
        sizes = np.nan_to_num(np.abs(widened(want)), posinf=0)
        ranked = np.sort(sizes)
        scales = ranked[np.searchsorted(ranked, 1000 * np.maximum(sizes, 1), "right") - 1]
        wrong = gaps(want, got) > tolerance * scales
        assert not wrong.any(), f"{got[wrong][:4]} for {want[wrong][:4]}, in {wrong.sum()} places"


def _with_gradients(graph, leaves):
    floats = {
        i: x for i, x in enumerate(leaves) if jnp.issubdtype(jax.typeof(x).dtype, jnp.floating)
    }

    def total(floats):
        outputs = graph(*(floats.get(i, leaf) for i, leaf in enumerate(leaves)))
        real = [y for y in outputs if jnp.issubdtype(jax.typeof(y).dtype, jnp.floating)]
        return sum((jnp.sum(y * normal(*jnp.shape(y), seed=99)) for y in real), 0.0)

    return graph(*leaves), jax.grad(total)(floats)


def check(passes, fn, *args, grad=True, tolerance=1e-5, device="cpu"):
    """Run the passes on `fn`, assert that values, gradients and effects agree; return the `Run`.

    They must agree on `args`, and on all of `verify`'s finite inputs.
    """
    run = run_on(passes, fn, *args, device=device)
    assert run.converged, run.stopped
    if not run.graph.same_as(run.original):
        leaves = jax.tree.leaves(args)
        original = jax.extend.core.jaxpr_as_fun(jax.make_jaxpr(fn)(*args))
        before, after = (_observed(program, leaves, grad) for program in (original, run.graph))
        assert_close(before.compiled(*leaves), after.compiled(*leaves), tolerance)
        coverage = Coverage(nonfinite=False, typical=False)
        Judge(before, rtol=10 * tolerance).hold(after, leaves, coverage)
    return run


def _observed(program, leaves, grad):
    @jax.jit
    def results(*xs):
        return jax.tree.leaves(_with_gradients(program, xs) if grad else program(*xs))

    return Observed(graphlab.Graph.from_jaxpr(results.trace(*leaves).jaxpr), compiled=results)

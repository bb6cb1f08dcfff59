"""The hook that rewrites marked `jit`s when JAX lowers them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from graphlab.graph import compat
from graphlab.graph.compat import lowering, marks

X = np.arange(1024, dtype=np.float32)
OFFSET = X[::-1].copy()  # Large enough for JAX 0.12 to pass it as an argument.


def named(name, fn):
    def call(*args):
        return fn(*args)

    call.__name__ = name
    return jax.jit(call)


@pytest.fixture
def sites(monkeypatch):
    """Each `jit` named "shift" adds OFFSET to its result once it is lowered."""
    seen = []

    def shift(body, site):
        seen.append(site)
        run = jax.extend.core.jaxpr_as_fun(body)
        return jax.make_jaxpr(lambda *args: [y + OFFSET for y in run(*args)])(*body.in_avals)

    monkeypatch.setattr(marks, "BY_NAME", {})
    compat.on_jit_lowering("shift", shift)
    return seen


def test_jax_still_lowers_through_the_hook(sites):
    named("shift", jnp.negative)(X)
    assert sites == [compat.Site((jax.default_backend().replace("gpu", "cuda"),))], (
        f"JAX {jax.__version__} does not lower through {', '.join(lowering.HOOKED)}"
    )


def test_a_hook_that_has_moved_is_named(monkeypatch):
    monkeypatch.delattr(lowering.pxla, "hoist_constants_as_args")
    with pytest.raises(RuntimeError, match=r"has no hoist_constants_as_args"):
        lowering.install.__wrapped__()


@pytest.mark.parametrize(
    "around",
    [
        lambda f: f,
        lambda f: jax.jit(lambda x: f(x)),
        lambda f: lambda x: jax.vmap(f)(x[None])[0],
        lambda f: lambda x: lax.map(f, x[None])[0],
        lambda f: lambda x: lax.cond(x[1] > 0, f, jnp.sin, x),
        lambda f: lambda x: lax.while_loop(lambda c: c[0] == 0, f, x),
        lambda f: jax.jit(lambda x: jax.checkpoint(f)(x)),
        lambda f: jax.jit(lambda x: jax.custom_batching.sequential_vmap(f)(x)),
        lambda f: jax.jit(lambda x: lax.custom_linear_solve(lambda v: -v, x, lambda _, b: f(b))),
    ],
)
def test_the_new_body_runs_wherever_the_jit_stands(sites, around):
    np.testing.assert_array_equal(around(named("shift", jnp.negative))(X), OFFSET - X)
    assert len(sites) == 1


def test_a_new_body_may_hold_marked_jits(sites):
    inner = named("shift", jnp.negative)
    compat.on_jit_lowering("outer", lambda body, _: jax.make_jaxpr(lambda x: inner(x))(X))
    outer = named("outer", jnp.sin)
    np.testing.assert_array_equal(outer(X), OFFSET - X)
    np.testing.assert_array_equal(jax.jit(lambda x: outer(x) * 2)(X), 2 * (OFFSET - X))


def test_new_constants_are_passed_as_jax_passes_its_own(sites):
    def size(fn):
        return len(fn.lower(X).as_text())

    assert size(named("shift", jnp.negative)) < 1.5 * size(jax.jit(lambda x: OFFSET - x)) + 500


def test_an_export_says_so(sites):
    exported = jax.export.export(named("shift", jnp.negative), platforms=["cpu", "cuda"])(X)
    np.testing.assert_array_equal(exported.call(X), OFFSET - X)
    assert sites == [compat.Site(("cpu", "cuda"), exported=True)]


def test_only_a_fully_manual_shard_map_ends_partitioning(sites):
    mesh = jax.sharding.AbstractMesh((2, 2), ("a", "b"), (jax.sharding.AxisType.Auto,) * 2)
    whole = jax.sharding.PartitionSpec()
    x = jax.ShapeDtypeStruct(X.shape, X.dtype, sharding=jax.NamedSharding(mesh, whole))
    for manual in (), ("a",), ("a", "b"):
        f = named("shift", jnp.negative)
        if manual:
            f = jax.shard_map(f, mesh=mesh, in_specs=whole, out_specs=whole, axis_names={*manual})
        jax.jit(lambda x, f=f: f(x)).trace(x).lower(lowering_platforms=("cpu",))
    assert [site.partitioned for site in sites] == [True, True, False]

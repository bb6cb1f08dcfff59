import concurrent.futures
import gc
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

import graphlab
from graphlab import optimize, run_of
from tests.programs import W, X
from tests.support import assert_close, normal


def model(x, scale=1.0):
    return jax.nn.relu(x @ (W * 2) + 0) * scale


def test_it_is_a_real_jit_that_traces_once():
    traces = []
    fast = optimize(lambda x: traces.append(1) or model(x))
    assert type(fast) is type(jax.jit(model))
    assert_close(model(X), fast(X))
    assert_close(model(X), fast.lower(X).compile()(X))
    assert run_of(fast, X).hits["identity"] == 2
    assert len(traces) == 1


def test_pytrees_keywords_and_static_arguments():
    @optimize(static_argnums=1)
    def apply(tree, mode, *, extra=None):
        """Docs."""
        return {"y": getattr(jnp, mode)(tree["x"]), "extra": extra}

    result = apply({"x": X, "none": None}, mode="sin", extra=[2])
    assert_close({"y": jnp.sin(X), "extra": [jnp.asarray(2)]}, result)
    apply({"x": X}, "cos")
    assert [n.op for n in run_of(apply, {"x": X}, "cos").graph.nodes] == ["cos"]
    assert (apply.__name__, apply.__doc__) == ("apply", "Docs.")


def test_the_graphs_inputs_are_named_after_the_arguments():
    @optimize(static_argnums=1)
    def apply(params, mode, x, *rest, scale):
        return getattr(jnp, mode)(x @ params["w"] * 1 + params["b"]) * scale + sum(rest)

    run = run_of(apply, {"w": W, "b": X[0]}, "sin", X, X, scale=2.0)
    names = ("params['b']", "params['w']", "x", "rest[0]", "scale")
    assert run.original.debug_info.arg_names == run.graph.debug_info.arg_names == names
    assert "scale" in graphlab.draw(run).dot


def test_methods():
    class Layer:
        @optimize(static_argnums=0)
        def __call__(self, x):
            return x * 1 + 2

    layer = Layer()
    assert_close(X + 2, layer(X))
    assert run_of(layer.__call__, X).hits["identity"] == 1


def test_only_donated_arguments_die():
    x, y = jnp.ones(3), jnp.ones(3)
    copy = optimize(lambda x: jnp.copy(x) * 1)(x)
    optimize(lambda a, b: a + b, donate_argnames="a")(copy, y)
    assert (copy.is_deleted(), x.is_deleted(), y.is_deleted()) == (True, False, False)


@pytest.mark.parametrize(
    "transform",
    [
        jax.jit,
        jax.vmap,
        jax.checkpoint,
        lambda f: jax.hessian(lambda x: (f(x) ** 2).sum()),
        lambda f: lambda x: jax.jvp(f, (x,), (x,)),
        lambda f: optimize(f),
        lambda f: jax.disable_jit()(f),
    ],
)
def test_it_works_under_transformations(transform):
    assert_close(transform(model)(X), transform(optimize(model))(X))


def test_inside_shard_map():
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("d",))

    def loss(wrap):
        local = wrap(lambda x: jax.lax.psum(model(x).sum() * jnp.sqrt(2.0), "d"))
        return jax.shard_map(local, mesh=mesh, in_specs=P("d"), out_specs=P())

    x = np.asarray(X)
    assert_close(*(jax.value_and_grad(loss(wrap))(x) for wrap in (jax.jit, optimize)))


def test_refs_as_arguments():
    def bump(ref, x):
        ref[...] += x * 1

    ref = jax.new_ref(jnp.ones(4))
    optimize(bump)(ref, X[0])
    assert_close(X[0] + 1, ref[...])


def test_an_error_in_the_function_is_jaxs_own():
    with pytest.raises(jax.errors.TracerBoolConversionError, match="argument flag"):
        optimize(lambda x, flag: x if flag else -x)(1.0, True)


def test_debug_nans_names_the_op():
    with jax.debug_nans(), pytest.raises(FloatingPointError, match="in log"):
        optimize(lambda x: jnp.log(-x))(jnp.ones(2))


def test_a_removed_copy_does_not_alias_the_argument():
    x = jnp.ones(3)
    copy, _ = jax.vjp(optimize(jnp.copy), x)
    jax.jit(jnp.negative, donate_argnums=0)(copy)
    assert not x.is_deleted()


def test_several_threads():
    fast = optimize(model)
    inputs = [normal(1 + i % 4, 4) for i in range(8)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert_close([model(x) for x in inputs], list(pool.map(fast, inputs)))


def test_threads_that_optimise_at_once_keep_their_own_targets_and_runs():
    everyone_is_inside, seen = threading.Barrier(3, timeout=300), {}

    def meet(graph):
        everyone_is_inside.wait()
        seen[graph.inputs[0].shape[0]] = graphlab.graph.current_target().platform
        everyone_is_inside.wait()
        return graph

    def call(rows, device):
        fast = optimize(model, pipeline=graphlab.stages([meet, graphlab.O1]), device=device)
        return fast(X[:rows]), run_of(fast, X[:rows]).platform

    devices = {1: "cpu", 2: "gpu", 3: "tpu"}
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        results, platforms = zip(*pool.map(call, devices, devices.values()), strict=True)
    assert_close([model(X[:rows]) for rows in devices], results)
    assert (seen, platforms) == (devices, tuple(devices.values()))
    assert gc.isenabled()


def nested(wrap, depth):
    """Traced from the inside out, since JAX's own tracing would run out of Python's stack."""
    fn = lax.sin
    for _ in range(depth):
        fn = wrap(fn)
        jax.eval_shape(fn, X)
    return fn


def test_a_program_past_the_stated_depth_runs_as_under_jit():
    deepest = nested(lambda inner: jax.jit(lambda x: inner(x)), 100)
    assert run_of(optimize(lambda x: deepest(x)), X).graph.size == 1
    with pytest.warns(graphlab.NotOptimizedWarning, match=r"more than 100 deep.*optimise a part"):
        assert_close(jnp.sin(X), optimize(lambda x: jax.jit(lambda y: deepest(y))(x))(X))


def test_a_jaxpr_past_the_stated_size_is_refused_before_any_pass():
    fn, reached = nested(lambda inner: jax.jit(lambda x: inner(inner(x))), 30), []
    with pytest.raises(ValueError, match=r"up to 2,000,000.*lax\.scan"):
        graphlab.pipeline([reached.append])(jax.make_jaxpr(fn)(X))
    assert reached == []


def test_a_level_that_fails_warns_and_a_users_own_pass_raises():
    def dce(graph):
        raise ZeroDivisionError

    with pytest.warns(graphlab.NotOptimizedWarning, match="model is not optimised. Pass `dce`"):
        assert_close(model(X), optimize(model, pipeline=graphlab.pipeline([dce], name="O1"))(X))
    with pytest.raises(graphlab.PassError, match="Pass `dce`"):
        optimize(model, pipeline=dce)(X)


def test_an_interrupted_call_leaves_everything_usable():
    interrupts = [KeyboardInterrupt()]

    @graphlab.rule(lambda x: jnp.sin(x))
    def impatient(x):
        if interrupts:
            raise interrupts.pop()
        return jnp.cos(x - np.pi / 2)

    fast = optimize(jnp.sin, pipeline=graphlab.rewrite([impatient]), device="gpu")
    with pytest.raises(KeyboardInterrupt):
        fast(X)
    assert graphlab.graph.current_target().platform == jax.default_backend()
    assert gc.isenabled()
    assert_close(jnp.sin(X), fast(X))

"""`optimize` behaves as `jax.jit` does: transformed, cached, copied, placed and configured."""

import copy
import functools
import gc
import pickle
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, jet, sparse
from jax.scipy.sparse import linalg
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import graphlab
from graphlab import optimize, run_of
from graphlab.calling.optimizer import Optimizer
from graphlab.graph import compat, current_target
from tests.support import assert_close, normal

MATRIX = jnp.eye(1024) + normal(1024, 1024) / 100


def assert_as_jit(use):
    assert_close(use(jax.jit), use(optimize))


def laplacian(u):
    return 5 * u - sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))


@pytest.mark.parametrize(
    ("matvec", "shape"),
    [(lambda v: MATRIX @ v, (1024,)), (lambda u: laplacian(laplacian(u)), (32, 32))],
)
def test_a_linear_function_can_be_transposed_and_solved_with(matvec, shape):
    b = normal(*shape)
    assert_as_jit(lambda jit: jax.linear_transpose(jit(matvec), b)(b))
    assert_as_jit(lambda jit: linalg.bicgstab(jit(matvec), b, maxiter=1)[0])


def test_jet_and_sparsify_see_the_users_own_ops():
    x = normal(2048, 3)
    assert_as_jit(lambda jit: jet.jet(jit(lambda x: jnp.sin(x).sum(-1)), (x,), ((x, x),)))
    matrix = sparse.BCOO.fromdense(jnp.eye(64, 2048))
    assert_as_jit(lambda jit: sparse.sparsify(jit(lambda m, x: m @ x))(matrix, x))


def test_checkify_finds_the_errors_that_it_finds_under_jit():
    table, zeros = jnp.arange(4.0), jnp.zeros(4096)

    def error(fn, *args):
        return checkify.checkify(optimize(fn), errors=checkify.all_checks)(*args)[0].get()

    assert "out-of-bounds" in error(lambda x: x + table[jnp.array([1, 9])].sum(), 1.0)
    assert error(jnp.arctan2, zeros, zeros) is None


def test_every_effect_of_a_derivative_rule_happens():
    seen = []

    @jax.custom_jvp
    def tap(x):
        return x

    tap.defjvp(lambda x, t: (jax.debug.callback(seen.append, x[0]) or x[0], t[0]))
    fast = optimize(lambda x: lax.scan(lambda c, _: (c * tap(x), None), 1.0, length=10)[0])
    jax.jvp(fast, (1.0,), (1.0,))
    jax.effects_barrier()
    assert len(seen) == 10


def test_an_ordered_effect_in_a_branch_that_folds_away():
    def fn(x):
        lax.cond(jnp.sin(1.0) > 2, lambda: jax.debug.print("no", ordered=True), lambda: None)
        return x + 1

    assert optimize(fn)(1.0) == jax.jit(lambda x: optimize(fn)(x))(1.0) == 2


@pytest.fixture
def spy():
    """A pass that changes nothing, with the graphs and targets that it has seen."""

    def spy(graph):
        spy.seen.append((graph, current_target()))
        return graph

    spy.seen = []
    return spy


@pytest.mark.parametrize(
    "transform", [jax.grad, jax.value_and_grad, lambda f: jax.vmap(jax.grad(f))]
)
def test_an_outer_gradient_is_optimised_as_one_program(spy, transform):
    def loss(x):
        return jnp.sin(jnp.exp(x)).sum()

    x = normal(3, 4)
    fast = optimize(loss, pipeline=graphlab.stages([graphlab.passes.inline, spy]))
    assert_close(transform(loss)(x), jax.jit(transform(fast))(x))
    ((graph, target),) = spy.seen
    assert {"exp", "cos", "mul"} <= graph.ops and target.final and len(graph.inputs) == 1


def test_an_outer_gradient_needs_no_pass_that_inlines():
    both = jax.jit(jax.value_and_grad(optimize(jnp.sin, pipeline=graphlab.O0)))
    assert_close((jnp.sin(0.5), jnp.cos(0.5)), both(0.5))


def test_code_around_an_optimised_function_is_left_alone(spy):
    fast = optimize(lambda x: jnp.exp(x), pipeline=graphlab.stages([spy]))
    around = functools.wraps(fast)(lambda x: jnp.tanh(fast(x)))
    assert_close(jax.grad(lambda x: jnp.tanh(jnp.exp(x)))(0.5), jax.jit(jax.grad(around))(0.5))
    assert len(spy.seen) == 2 and not any("tanh" in graph.ops for graph, _ in spy.seen)
    with pytest.raises(TypeError, match="run_of takes"):
        run_of(around, 0.5)


def test_an_inner_function_keeps_its_own_pipeline():
    inner = optimize(lambda x: x * 0, pipeline=graphlab.passes.assume_finite, inline=True)
    assert optimize(lambda x: inner(x) + 1)(np.nan) == 1
    assert np.isnan(optimize(lambda x: inner(x) + x * 0)(np.nan))


def test_the_passes_know_the_platform_and_an_export(spy):
    fast = optimize(lambda x: x + 1, pipeline=graphlab.stages([spy]))
    fast.trace(1.0).lower(lowering_platforms=("cuda",))
    jax.export.export(fast, platforms=["tpu"])(1.0)
    jax.export.export(fast, platforms=["cpu", "cuda"])(1.0)
    seen = [(target.platform, target.exported) for _, target in spy.seen]
    assert seen == [("gpu", False), ("tpu", True), ("any", True)]


def test_run_of_is_the_run_of_the_call_and_takes_every_argument(spy):
    fast = optimize(lambda unused, x: x * 1 + 1, pipeline=graphlab.stages([graphlab.O1, spy]))
    assert fast(1, 2.0) == 3
    run = run_of(fast, 1, 2.0)
    assert [graph for graph, _ in spy.seen] == [run.steps[-1].graph]
    assert run is run_of(fast, 1, 2.0) and run.graph(1, 2.0) == [3]


def test_hijax_is_expanded_before_the_passes():
    def fn(x):
        return jnp.searchsorted(x, x), jnp.frexp(x), jnp.einsum("i,i", x, x), jnp.nonzero(x, size=2)

    x = jnp.arange(4.0)
    assert_as_jit(lambda jit: jit(fn)(x))
    assert "call_hi_primitive" not in {node.op for node in run_of(optimize(fn), x).original.walk()}


def test_equal_functions_share_a_cache_that_dies_with_them():
    traces = []

    class Model:
        def step(self, x):
            traces.append(None)
            return x * 1 + weights

    def fn(x):
        return model.step(x)

    weights, model = jnp.ones(4096), Model()
    first = optimize(model.step)
    for _ in range(3):
        optimize(fn)(1.0), first(1.0), optimize(model.step)(1.0)
    assert len(traces) == 2
    optimize(fn).clear_cache()
    optimize(fn)(1.0)
    assert len(traces) == 3

    second, alive = optimize(model.step), [weakref.ref(x) for x in (fn, weights)]
    del first, fn
    gc.collect()
    assert second(jnp.ones(())).shape == (4096,)
    second = weights = None
    gc.collect(), gc.collect()
    assert [reference() for reference in alive] == [None, None]


def test_two_pipelines_do_not_share_a_program():
    def fn(x):
        return x * 0

    finite = graphlab.pipeline([graphlab.passes.assume_finite])
    both = [optimize(fn, pipeline=finite), optimize(fn), jax.jit(fn)]
    for outer in (lambda f: f), jax.vmap, lambda f: jax.jit(lambda x: f(x)):
        results = [outer(f)(np.full(1, np.nan))[0] for f in both]
        np.testing.assert_array_equal(results, [0, np.nan, np.nan])


def test_it_looks_like_the_function():
    def fn(x: float) -> float:
        """Docs."""
        return x

    fn.label = "kept"
    plain, fast = jax.jit(fn), optimize(fn)
    for name in "__name__", "__qualname__", "__doc__", "__wrapped__", "__annotations__", "label":
        assert getattr(fast, name) == getattr(plain, name)
    assert str(jax.make_jaxpr(fast)(1.0)) == str(jax.make_jaxpr(plain)(1.0))


def test_a_static_argument_may_be_a_pytree_of_arrays():
    add, x = jax.tree_util.Partial(jnp.add, jnp.ones(3)), jnp.ones(3)
    assert_as_jit(lambda jit: jit(lambda g, x: g(x), static_argnums=0)(add, x))


@pytest.mark.parametrize("options", [{}, {"freeze": 0}])
def test_a_copy_outlives_the_original(options):
    fast = optimize(functools.partial(jnp.multiply), **options)
    fast(jnp.ones(2), 1.0)
    copied = copy.deepcopy(fast)
    del fast
    gc.collect()
    assert_close(jnp.full(3, 6.0), copied(jnp.full(3, 2.0), 3.0))


@pytest.mark.parametrize("donated", [(), 1])
def test_a_function_may_close_over_a_ref(donated):
    def use(jit):
        total = jax.new_ref(jnp.ones(3))

        def add(unused, x):
            total[...] += x
            return x * total[...]

        return jit(add, donate_argnums=donated)(0, jnp.arange(3.0)), total[...]

    assert_as_jit(use)


@pytest.mark.parametrize("level", [graphlab.O3, graphlab.levels.QUANTIZED], ids=lambda p: p.name)
def test_a_level_is_pickled_by_name_with_its_edits(level):
    assert pickle.loads(pickle.dumps(Optimizer(level))).pipeline is level
    edited = level.without("identity").choosing({"short_sum": "keep"})
    loaded = pickle.loads(pickle.dumps(Optimizer(edited))).pipeline
    assert (loaded.names, loaded.choices) == (edited.names, edited.choices)


def test_a_users_own_rule_can_be_copied_after_it_has_run():
    @graphlab.rule(lambda x: jnp.log(1 + x))
    def use_log1p(x):
        return jnp.log1p(x)

    fast = optimize(lambda x: jnp.log(1 + x), pipeline=graphlab.rewrite([use_log1p]))
    assert fast(1e-10) == np.float32(1e-10)
    copied = graphlab.rewrite([copy.deepcopy(use_log1p)])
    assert optimize(fast.__wrapped__, pipeline=copied)(1e-10) == np.float32(1e-10)


def test_a_tuned_pipelines_options_apply_on_top_and_do_no_harm_inside():
    tuned = graphlab.Pipeline((), compiler_options={"xla_no_such_option": 1})
    fast = optimize(lambda x: x * 2, pipeline=tuned)
    assert jax.jit(jax.grad(fast))(1.0) == 2
    with pytest.raises(jax.errors.JaxRuntimeError, match="xla_no_such_option"):
        fast(1.0)


def placements():
    devices = jax.devices("cpu")
    mesh = jax.sharding.Mesh(np.array(devices), ("d",))
    return [devices[1], NamedSharding(mesh, P("d")), NamedSharding(mesh, P())]


@pytest.mark.parametrize("where", range(3))
def test_results_are_placed_by_what_the_users_program_reads(where):
    at = placements()[where]
    placed, free = jax.device_put(jnp.arange(4096), at), jnp.arange(4096)
    for fn, args in [
        (lambda x: x * 0, [placed]),
        (lambda a, b: jnp.where(True, a, b), [free, placed]),
        (lambda x: x + jnp.sqrt(placed), [1.0]),
        (lambda x: x + jax.device_put(x, at) * 0, [free]),
        (lambda unused, x: x + 1, [placed, free]),
    ]:
        expected, actual = jax.jit(fn)(*args), optimize(fn)(*args)
        assert (actual.devices(), actual.committed) == (expected.devices(), expected.committed)
        assert_close(expected, actual)


@pytest.mark.parametrize("where", range(3))
def test_frozen_arguments_place_the_call(where):
    def fn(params, x):
        return jnp.sqrt(params["w"]) * x

    at, w = placements()[where], jnp.arange(16.0)
    cases = [({"w": jax.device_put(w, at)}, {})]
    if where:
        cases.append(({"w": np.asarray(w)}, {"in_shardings": ({"w": at}, None)}))
    for params, options in cases:
        fast = optimize(fn, freeze=0, **options)
        expected, actual = jax.jit(fn, **options)(params, 2.0), fast(params, 2.0)
        assert actual.sharding.is_equivalent_to(expected.sharding, 1)
        assert_close(expected, actual)
        assert ("sqrt" in run_of(fast, params, 2.0).graph.ops) == (where > 0)


TABLE = np.linspace(-1, 1, 2048, dtype=np.float32)


def busy(x, seed):
    """Some of everything that passes rewrite, written so that it passes each of JAX's checks."""

    def step(carry, row):
        key, sub = jax.random.split(carry[0])
        return (key, jnp.tanh(carry[1] + row) + jax.random.normal(sub, (3,), row.dtype)), None

    (_, last), _ = lax.scan(step, (jax.random.key(seed), x[0]), x[:32])
    counted = lax.fori_loop(0, 50, lambda i, c: c + 1, last)
    folded = (
        jnp.where(TABLE > 0, jnp.log(TABLE), 0.0) + jnp.cos(jnp.arange(4096.0)) @ x.ravel()[:4096]
    )
    return counted, jax.checkpoint(jax.nn.softmax)(x * 1).sum(-1) + folded, jnp.argmin(x, 0)


SETTINGS = {
    "jax_allowed_constants_max_bytes": TABLE.nbytes,
    "jax_check_tracer_leaks": True,
    "jax_custom_jvp3": True,
    "jax_debug_infs": True,
    "jax_debug_key_reuse": True,
    "jax_debug_nans": True,
    "jax_eager_constant_folding": True,
    "jax_embedded_constants_max_bytes": 0,
    "jax_enable_checks": True,
    "jax_enable_x64": True,
    "jax_numpy_dtype_promotion": "strict",
    "jax_remat3": True,
    "jax_scan3": True,
    "jax_threefry_partitionable": False,
    "jax_transfer_guard": "disallow",
    "jax_use_simplified_jaxpr_constants": True,
}


@pytest.mark.parametrize("name", [name for name in SETTINGS if name in jax.config.values])
def test_each_setting_of_jax(name):
    x, seed = normal(2048, 3), jnp.asarray(0)
    with compat.config.config._value_holders[name](SETTINGS[name]):
        results = [jit(lambda *args: busy(*args))(x, seed) for jit in (jax.jit, optimize)]
    assert_close(*results)


def test_64_bit_types_inside_a_32_bit_program():
    table = np.linspace(1, 2, 2000)

    def fn(x):
        with jax.enable_x64(True):
            wide = x.astype(jnp.float64).sum(-1) + jnp.sqrt(jnp.asarray(table))
            return ((wide + 1e-9) - wide).astype(jnp.float32), wide - jnp.sqrt(jnp.asarray(table))

    x = np.ones((2000, 3), np.float32)
    assert run_of(optimize(fn), x).hits["fold_constants"]
    for expected, actual in zip(jax.jit(fn)(x), optimize(fn)(x), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-12 if actual.dtype == "f8" else 1e-5)


def test_a_64_bit_solve_beside_32_bit_random_numbers():
    def fn(a, key):
        with jax.enable_x64(True):
            inverse = jnp.linalg.inv(a.astype(jnp.float64)).astype(jnp.float32)
        return inverse, jax.random.gamma(key, a[0]), jax.random.randint(key, (9,), 0, 1000)

    a = jnp.abs(normal(2048, 3, 3)) + 9 * jnp.eye(3)
    assert_as_jit(lambda jit: jit(fn)(a, jax.random.key(0)))

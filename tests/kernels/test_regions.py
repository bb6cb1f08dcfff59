"""What becomes a kernel, how it is scheduled, and what a user can see and say about that."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import graphlab
from graphlab import kernels, passes, targets
from graphlab.views.report import report
from tests.kernels.programs import PROGRAMS
from tests.kernels.support import as_kernel, machine, needs_kernels
from tests.support import assert_close, check, graph_of, normal, run_on

pytestmark = needs_kernels
X = normal(512, 96)
FORCED = graphlab.O3.choosing({"region_as_kernel": "kernel", "loop_as_kernel": "kernel"})


def waves(x):
    return jnp.sin(x).cumsum(1).max(0)


def schedule_of(fn, *args, cores=4):
    host = targets.Machine("x86_64-unknown-linux-gnu", "haswell", frozenset({"avx2"}), cores)
    return kernels.plan(graph_of(fn, *args), host)


def test_a_run_shows_each_kernel():
    run = check(graphlab.O3, waves, X)
    (kernel,) = run.kernels
    assert [node.op for node in run.graph.nodes] == ["kernel"]
    assert [node.op for node in kernel.graph.nodes] == ["sin", "cumsum", "reduce_max"]
    assert "(lanes)" in kernel.schedule
    assert "handler:" in kernel.assembly
    assert repr(kernel) in str(run)
    assert kernel.assembly.splitlines()[9] in report(run)


def test_little_work_is_left_to_xla_unless_a_kernel_is_chosen():
    assert not run_on(graphlab.O3, waves, X[:2, :2]).kernels
    assert check(FORCED, waves, X[:2, :2]).kernels


def test_a_site_can_be_kept_for_xla():
    (hit,) = [hit for hit in run_on(graphlab.O3, waves, X).rewrites if hit.form == "kernel"]
    kept = run_on(graphlab.O3.choosing({hit.site: "keep"}), waves, X)
    assert not kept.kernels
    assert hit.site in [note.site for note in kept.declined]


def test_no_kernel_is_made_for_a_gpu():
    assert not run_on(FORCED, waves, X, device="gpu").kernels


def test_effects_stay_outside_and_in_order():
    seen = []

    def logged(x):
        for turn in range(3):
            x = jnp.sin(x) + x.sum(0)
            jax.debug.callback(lambda _, turn=turn: seen.append(turn), x[0, 0], ordered=True)
        return x

    fast = graphlab.optimize(logged, pipeline=FORCED)
    assert graphlab.run_of(fast, X / 500).kernels
    jax.block_until_ready(fast(X / 500))
    jax.effects_barrier()
    assert seen == [0, 1, 2]


def test_a_loop_that_xla_must_run_has_kernels_in_its_body():
    def step(a, _):
        return jnp.tanh(jnp.linalg.eigvalsh(a + a.T)[:, None] * jnp.cos(a)), None

    run = check(
        FORCED, lambda a: lax.scan(step, a, length=9)[0], normal(8, 8), tolerance=1e-3, grad=False
    )
    assert "scan" in run.graph.ops
    assert run.hits["region_as_kernel"] >= 2


def test_a_users_fusion_is_compiled_as_one_kernel():
    mine = graphlab.rewrite([graphlab.fusion("sin_exp", ["sin", "exp"])])
    for rest in graphlab.O3, passes.compile_kernels:
        (kernel,) = check(graphlab.stages([mine, rest]), lambda x: jnp.exp(jnp.sin(x)), X).kernels
        assert [node.op for node in kernel.graph.nodes] == ["sin_exp"]


@pytest.mark.parametrize("outer", [jax.jit, graphlab.optimize])
def test_a_marked_function_is_one_kernel_under_every_transformation(outer):
    marked, x = graphlab.kernel(waves), X[:6, :4]
    for transform in (lambda f: f), (lambda f: jax.grad(lambda x: f(x).sum())):
        assert "graphlab_kernel" in outer(transform(marked)).lower(x).as_text()
        assert_close(transform(waves)(x), outer(transform(marked))(x))
    assert_close(jax.vmap(waves)(x[None]), outer(jax.vmap(marked))(x[None]))
    assert len(graphlab.run_of(graphlab.optimize(lambda x: marked(x) + 1), x).kernels) == 1


def test_a_marked_function_that_no_kernel_can_hold_names_the_line():
    with pytest.raises(TypeError, match=r"cannot hold `eigh` at test_regions.py:\d+"):
        graphlab.kernel(lambda a: jnp.linalg.eigh(a))(jnp.eye(3))


def test_the_primitives_of_equinox_and_lineax_are_opened():
    lx = pytest.importorskip("lineax")

    def solve(a, b):
        return lx.linear_solve(lx.MatrixLinearOperator(a), b, lx.QR(), throw=False).value

    args, fast = (normal(200, 6, 4), normal(200, 6)), graphlab.optimize(jax.vmap(solve))
    assert graphlab.run_of(fast, *args).graph.ops == {"kernel"}
    assert_close(jax.vmap(solve)(*args), fast(*args), 1e-4)


def test_a_batch_of_small_problems_runs_along_the_lanes_in_private_tiles():
    kernel = schedule_of(jnp.linalg.inv, normal(4096, 3, 3))
    assert kernel.schedule.count("tiles in parallel") == 1
    sums = [line for line in kernel.schedule.splitlines() if "reducing" in line]
    assert sums
    assert not any(" 3 (lanes)" in line for line in sums)
    assert kernel.memory.shared_bytes < 4096


def test_a_batched_while_stops_tile_by_tile():
    lines = schedule_of(jax.vmap(PROGRAMS["collatz"][0]), jnp.arange(2**14)).schedule.splitlines()
    assert "tiles in parallel" in lines[0]
    assert "  while:" in lines


def test_a_large_carry_is_updated_in_place():
    def fill(rows):
        return lax.fori_loop(1, 4096, lambda i, a: a.at[i].set(jnp.sin(a[i - 1])), rows)

    kernel = schedule_of(fill, jax.ShapeDtypeStruct((4096, 64), "float32"), cores=1)
    assert kernel.aliases == {0: 0}
    assert kernel.scratch_bytes < 4096


def test_attention_never_holds_all_its_scores():
    heads = jax.ShapeDtypeStruct((1, 4096, 8, 64), "float32")
    kernel = schedule_of(jax.nn.dot_product_attention, heads, heads, heads)
    assert kernel.scratch_bytes < 8 * 4096 * 4096 * 4 / 10


@pytest.mark.parametrize("on", ["host", "tiled"])
def test_long_sums_keep_their_digits(on):
    x = np.full((2**21, 2), 0.1, np.float32)
    sums = as_kernel(lambda x: (x.sum(), x.sum(0), (x.T @ x)[0], x[:, 0].cumsum()[-1]), x, on=on)
    exact = [2**22 * 0.1, 2**21 * 0.1, 2**21 * 0.01, 2**21 * 0.1]
    for total, expected in zip(sums, exact, strict=True):
        np.testing.assert_allclose(total, expected, rtol=2e-6)


def test_weights_are_packed_once_for_all_batch_sizes():
    w = normal(512, 512)
    planned = [
        kernels.plan(graph_of(lambda x: x @ w, normal(n, 512)), machine("host")) for n in (24, 48)
    ]
    first, second = (kernel.operands([None])[1] for kernel in planned)
    assert first is second
    assert first is not w


@pytest.mark.parametrize(
    "finish",
    [
        lambda y: jnp.sin(y) + y.T,
        lambda y: jnp.pad(jnp.sin(y), 1).argmax(0),
        lambda y: jnp.pad(jnp.sin(y), 1).sum(0),
        lambda y: jnp.sin(y).astype(jnp.float16),
        lambda y: ((s := jnp.sin(y)).argmax(1), s.astype(jnp.float16).argmax(1)),
    ],
)
def test_a_kernel_does_not_store_a_large_array_that_xla_would_fuse(finish):
    x = jax.ShapeDtypeStruct((8192,), np.float32)
    theirs, ours = (
        jit(lambda a, b: finish(a[:, None] * b)).lower(x, x).compile().memory_analysis()
        for jit in (jax.jit, graphlab.optimize)
    )
    assert ours.temp_size_in_bytes <= 1.5 * theirs.temp_size_in_bytes + 2**26


@pytest.mark.parametrize("fn", [jax.lax.erfc, jax.scipy.special.ndtr, jax.scipy.special.log_ndtr])
def test_the_gradient_of_a_special_function_is_one_kernel(fn):
    step, x = jax.value_and_grad(lambda x: fn(x).sum()), 3 * normal(5000)
    fast = graphlab.optimize(step)
    assert [node.op for node in graphlab.run_of(fast, x).graph.nodes] == ["kernel"]
    np.testing.assert_allclose(fast(x)[1], jax.jit(step)(x)[1], rtol=5e-5, atol=1e-35)

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import graphlab
from graphlab.measure.executable import Executable
from tests.support import assert_close, normal

nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

X, LABELS = normal(8, 8, 8, 3), jnp.arange(8) % 4


class CNN(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.conv = nnx.Conv(3, 8, (3, 3), rngs=rngs)
        self.norm = nnx.BatchNorm(8, rngs=rngs)
        self.dropout = nnx.Dropout(0.2, rngs=rngs)
        self.head = nnx.Linear(128, 4, rngs=rngs)

    def __call__(self, x):
        x = nnx.max_pool(nnx.relu(self.norm(self.conv(x))), (2, 2), (2, 2))
        return self.head(self.dropout(x.reshape(x.shape[0], -1)))


class Counter(nnx.Module):
    def __init__(self):
        self.count = nnx.Variable(jnp.zeros(()))


def train_step(model, optimizer, x, labels):
    def loss(model):
        return optax.softmax_cross_entropy_with_integer_labels(model(x), labels).mean()

    value, gradients = nnx.value_and_grad(loss)(model)
    optimizer.update(model, gradients)
    return value


def predict(model, x):
    return model(x)


@pytest.fixture(scope="module")
def template():
    model = CNN()
    return model, nnx.Optimizer(model, optax.sgd(0.01, momentum=0.9), wrt=nnx.Param)


@pytest.fixture
def pair(template):
    return jax.tree.map(jnp.copy, template)


@pytest.fixture
def model(pair):
    pair[0].eval()
    return pair[0]


def test_fifty_steps_give_the_losses_and_state_of_nnx_jit(pair):
    results = []
    for jit in (nnx.jit, graphlab.nnx_jit):
        model, optimizer = jax.tree.map(jnp.copy, pair)
        step, kernel = jit(train_step, donate_argnums=(0, 1)), model.head.kernel.get_value()
        losses = np.array([step(model, optimizer, X, LABELS) for _ in range(50)])
        assert kernel.is_deleted()
        assert losses[-1] < losses[0] / 4
        del model.conv.bias, optimizer.opt_state[0].trace["conv"]["bias"]  # Zero, but for noise.
        results.append((losses, nnx.state((model, optimizer))))
    assert_close(*results, tolerance=1e-4)
    assert graphlab.run_of(step, *pair, X, LABELS).hits


@pytest.mark.parametrize("options", [{}, {"graph": False}, {"graph_updates": False}])
def test_updates_arrive_in_every_mode_of_nnx_jit(options):
    @graphlab.nnx_jit(static_argnames="by", **options)
    def bump(counter, *, by):
        counter.count[...] += {"two": 2.0}[by]
        return {"seen": counter.count[...] * 1}

    counter = Counter()
    assert [bump(counter, by="two")["seen"] for _ in range(2)] == [2, 4]
    assert graphlab.run_of(bump, counter, by="two").hits["identity"]
    assert counter.count[...] == 4


def test_new_variables_static_changes_and_shared_references_arrive():
    first, second = Counter(), Counter()
    second.count = first.count

    @graphlab.nnx_jit
    def change(first, second):
        first.count[...] += 1
        first.extra, first.label = nnx.Variable(second.count[...] * 3), "changed"
        return second

    assert change(first, second) is second
    assert (second.count[...], first.extra[...], first.label) == (1, 3, "changed")


def test_a_method_can_be_decorated():
    class Bumper(Counter):
        @graphlab.nnx_jit
        def bump(self, by):
            self.count[...] += by * 1

        def plain(self):
            self.count[...] += 1

    bumper = Bumper()
    bumper.bump(2.0)
    assert graphlab.run_of(bumper.bump, 2.0).hits
    assert bumper.count[...] == 2
    with pytest.raises(TypeError, match="bound method"):
        graphlab.nnx_jit(bumper.plain)


def test_a_tuned_pipelines_xla_options_reach_the_compiler():
    tuned = dataclasses.replace(graphlab.O1, compiler_options={"xla_no_such_option": 1})
    with pytest.raises(jax.errors.JaxRuntimeError, match="xla_no_such_option"):
        graphlab.nnx_jit(lambda counter: counter.count[...], pipeline=tuned)(Counter())


@pytest.mark.parametrize("kind", [{"ref": True}, {"hijax": True}], ids=str)
def test_updates_arrive_in_variables_that_hold_a_ref_or_a_hijax_value(kind):
    def step(counter):
        counter.count[...] += 1

    counter = Counter()
    counter.count = nnx.Variable(jnp.zeros(()), **kind)
    for _ in range(3):
        graphlab.nnx_jit(step, graph="ref" in kind)(counter)
    assert counter.count[...] == 3


def test_plain_optimize_refuses_to_drop_an_update(pair):
    with pytest.raises(TypeError, match=r"updates CNN\.conv\.bias in argument 0.*nnx_jit"):
        graphlab.optimize(train_step)(*pair, X, LABELS)
    with pytest.raises(TypeError, match=r"CNN\.dropout\.rngs\.count in argument 'model' and 2"):
        graphlab.optimize(predict)(model=pair[0], x=X)


def test_plain_optimize_takes_a_module_that_is_returned_or_unchanged(model):
    def bump(counter):
        counter.count[...] += 1
        return counter

    assert graphlab.optimize(bump)(Counter()).count[...] == 1
    # These transformations assign each variable the value that it had.
    nested = nnx.jit(nnx.vmap(predict, in_axes=(None, 0)))
    graphlab.optimize(nested, pipeline=graphlab.O0).trace(model, X[None])


def test_a_frozen_module_folds_and_is_never_stale(model):
    fast, reference = graphlab.optimize(predict, freeze="model"), nnx.jit(predict)
    assert_close(reference(model, X), fast(model, X))
    assert "rsqrt" not in {node.op for node in graphlab.run_of(fast, model, X).graph.walk()}
    model.norm.mean[...] += 1
    assert_close(reference(model, X), fast(model, X))
    model.train()
    with pytest.raises(TypeError, match=r"frozen module cannot change.*eval\(\)"):
        fast(model, X)


def test_one_module_is_frozen_while_another_is_updated():
    @graphlab.nnx_jit(freeze=0)
    def add(step, total):
        total.count[...] += step.count[...] + 1

    step, total = Counter(), Counter()
    add(step, total)
    step.count[...] = 5
    add(step, total)
    assert total.count[...] == 7


def test_measuring_sees_the_updates_and_leaves_the_modules_alone(pair):
    before = jax.tree.leaves(pair)
    options = {"donate_argnums": (0, 1), "special": False}
    checked = graphlab.verify(train_step, graphlab.O1, *pair, X, LABELS, **options)
    assert "CNN.norm.mean in argument 0" in [error.output for error in checked.errors]
    assert graphlab.verify(pair[0], graphlab.O1, X, special=False).max_error < 1e-5
    after = jax.tree.leaves(pair)
    assert all(old is new and not new.is_deleted() for old, new in zip(before, after, strict=True))


def test_inputs_are_named_after_the_arguments(model):
    fast = graphlab.nnx_jit(lambda model, *, x, bias: model(x) + bias, pipeline=graphlab.O0)
    graph = graphlab.run_of(fast, model, x=X, bias=jnp.ones(4)).graph
    shapes = dict(zip(graph.debug_info.arg_names, (v.shape for v in graph.inputs), strict=True))
    assert shapes["model.head.kernel.value"] == (128, 4)
    assert (shapes["x"], shapes["bias"]) == (X.shape, (4,))


def count_and_predict(counter, layer, x):
    counter.count[...] += 1
    with jax.named_scope("layer"):
        return layer(x * 1)


@pytest.fixture
def counted():
    """Arguments for `count_and_predict`, which the test must leave as they were."""
    modules = Counter(), nnx.Linear(64, 64, rngs=nnx.Rngs(0))
    before = jax.tree.leaves(modules)
    yield *modules, normal(64, 64)
    after = jax.tree.leaves(modules)
    assert all(old is new and not new.is_deleted() for old, new in zip(before, after, strict=True))


def test_modules_are_explored_and_measured(counted):
    explorer = graphlab.explore(count_and_predict, *counted, pipeline=graphlab.O1, donate_argnums=0)
    assert explorer.run.hits["identity"] == 1
    assert_close(
        [counted[1](counted[2]), jnp.ones(())], explorer.run.graph(*jax.tree.leaves(counted))
    )
    for start in (explorer.measure, explorer.profile):
        start()
        explorer.jobs.wait()
        assert explorer.guard.message.value == ""
    assert explorer.findings.times.timings[-1].drift < 1e-5
    assert "layer" in explorer.findings.profiles["Optimised"].by("scope")


def test_a_module_is_explored_as_the_function(model):
    explorer = graphlab.explore(model, X, pipeline=graphlab.O1)
    assert_close(model(X), explorer.run.graph(X))


def test_modules_are_profiled(counted):
    by_op = graphlab.O3.without("compile_kernels")
    profile = graphlab.profile(count_and_predict, *counted, pipeline=by_op, donate_argnums=0)
    (product,) = [op for op in profile.ops if op.primitive == "dot_general"]
    assert (product.scope, product.source.partition(":")[0]) == ("layer", "test_nnx.py")
    assert "dot_general" in graphlab.profile(*counted[1:], pipeline=by_op).by("primitive")


def test_modules_are_tuned_and_the_winner_updates_them(counted, monkeypatch):
    def the_plain_program_is_slower(executable):
        executable(*executable.args)
        return 1.0 if executable.name == "jax.jit" else 0.5

    monkeypatch.setattr(Executable, "seconds", the_plain_program_is_slower)
    # XLA must compile another program, or tune has nothing to compare.
    detour = graphlab.rule(lambda x: x * 1, name="detour")(lambda x: jnp.cbrt(x) ** 3)
    given = graphlab.pipeline([graphlab.rewrite([detour])])
    options = {"pipeline": given, "budget": 0, "donate_argnums": 0, "progress": False}
    tuned = graphlab.tune(count_and_predict, *counted, **options)
    assert tuned is given
    counter, layer, x = *nnx.clone(counted[:2]), counted[2]
    assert_close(layer(x), graphlab.nnx_jit(count_and_predict, pipeline=tuned)(counter, layer, x))
    assert counter.count[...] == 1


def test_donation_names_the_modules_that_are_updated(pair):
    report = graphlab.donation(train_step, *pair, X, LABELS, pipeline=graphlab.O0)
    assert report.donatable == (0, 1)


def test_a_module_is_exported_with_its_weights(model):
    with pytest.raises(TypeError, match="freeze=0"):
        graphlab.export(predict, model, X)
    shipped = graphlab.export(graphlab.nnx_jit(predict), model, X, freeze=0, symbolic_batch=True)
    assert_close(nnx.jit(predict)(model, X[:3]), shipped(X[:3]))

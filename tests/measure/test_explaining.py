import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import graphlab
from graphlab import O0, O1
from graphlab.measure.limits import Limits

X = np.linspace(0, 1, 256 * 256, dtype=np.float32).reshape(256, 256)


def explain(fn, *args, **options):
    return graphlab.explain(fn, *args, turns=6, turn_seconds=0, **options)


def line(record, code):
    (part,) = (part for part in record.parts if code in part.code)
    return part


@pytest.fixture(autouse=True)
def every_line_gets_advice(monkeypatch):
    """Which lines matter is measured, and these tests must not depend on a clock."""
    monkeypatch.setattr("graphlab.measure.explaining._WORTH_ADVICE", 0)


def test_each_line_has_its_times_and_what_was_done_or_left():
    def model(x):
        y = jnp.log1p(jnp.exp(x)) ** 1.7
        z = jnp.cosh(x) * 0 + y
        w = jax.lax.linalg.eigh(z[:48, :48], symmetrize_input=False)[1]
        return y.sum(), w

    record = explain(model, X)
    plain, ours = (record.times.latency(name).value for name in ("jax.jit", "O3"))
    assert sum(part.before for part in record.parts) == pytest.approx(plain)
    assert sum(part.after for part in record.parts) == pytest.approx(ours)
    times = [part.after for part in record.parts]
    assert times == sorted(times, reverse=True)
    power, spectrum = line(record, "** 1.7"), line(record, "eigh")
    assert power.source.line == model.__code__.co_firstlineno + 1
    assert power.done[-1].startswith("It all runs in a kernel, with ")
    assert power.done[-1].endswith("-> f32[256,256].")
    assert 0 < power.utilisation <= 1
    assert spectrum.left[0].startswith("eigh(f32[48,48])")
    assert spectrum.left[0].endswith("since no kernel can hold it.")
    assert spectrum.utilisation is None
    assert repr(record).startswith("model takes ")


def test_a_rule_that_declined_gives_its_reason_and_shapes():
    shy = graphlab.rule(jnp.cos, where=lambda x: graphlab.Decline("not today"), name="shy")
    record = explain(lambda x: jnp.cos(x), X, pipeline=graphlab.rewrite([shy(lambda x: x)]))
    assert "shy declined cos(f32[256,256]) -> f32[256,256]: not today." in record.parts[0].left
    assert "has no compile_kernels pass" in record.parts[0].left[0]


def test_the_same_program_has_one_time_and_a_speed_up_of_one():
    record = explain(lambda x: jnp.sin(x * 1), X, pipeline=O1)
    assert record.speedup.value == 1
    assert "the same HLO" in record.verdict
    assert all(part.before == part.after for part in record.parts)


def test_freezing_is_advised_for_weights_but_not_for_what_a_step_updates():
    def layer(x, weights):
        return jnp.tanh(x @ weights["w"]) + weights["b"]

    def advice(fn, **options):
        record = explain(fn, X, {"w": X, "b": X[0]}, pipeline=O0, **options)
        return " ".join(text for part in record.parts for text in part.advice)

    def step(x, weights):
        return jax.grad(lambda weights: layer(x, weights).sum())(weights)

    def product(x, weights):
        return x @ weights["w"]

    assert "freeze='weights'" in advice(product)
    assert "graphlab.quantize" in advice(product)
    assert "freeze=" not in advice(product, freeze="weights")
    assert "freeze=" not in advice(step)


def test_a_librarys_lines_stand_beneath_the_users(tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (file := folder / "solver.py").write_text(
        "import jax\n"
        "def step(x, _):\n"
        "    y = x @ x\n"
        "    return jax.numpy.tanh(y), None\n"
        "@jax.jit\n"
        "def solve(x):\n"
        "    return jax.lax.scan(step, x, length=3)[0]\n"
    )
    spec = importlib.util.spec_from_file_location("solver", file)
    spec.loader.exec_module(solver := importlib.util.module_from_spec(spec))
    solver.solve(X)  # JAX keeps this trace, which knows nothing of the caller below.

    def model(x):
        return solver.solve(x)

    part = line(explain(model, X), "solver.solve(x)")
    frames = {frame.place: frame for frame in part.frames}
    assert frames["solver.py:3"].code == "y = x @ x"
    assert all(frames[f"solver.py:{n}"].before > 0 < frames[f"solver.py:{n}"].after for n in (3, 4))


def test_the_limit_is_reckoned_from_shapes_and_trips(monkeypatch):
    def power(a):
        return jax.lax.fori_loop(0, 5, lambda _, b: jax.lax.dot(a, b), a)

    monkeypatch.setattr("graphlab.measure.explaining.limits_of", lambda *_: Limits(1e15, 1e18))
    part = line(explain(power, X / 256), "fori_loop")
    assert part.utilisation == pytest.approx(5 * 2 * 256**3 / part.after / 1e15, rel=1e-3)
    assert "GFLOP/s" in part.limit


def test_a_program_with_no_work_is_explained():
    record = explain(lambda x: x, X[0])
    assert record.speedup.value == 1
    assert "takes" in record._repr_mimebundle_()["text/html"]

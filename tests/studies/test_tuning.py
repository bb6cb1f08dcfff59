"""The clock is replaced by a price list over the compiled ops, so nothing here is timed."""

import itertools
import json
import math

import jax.numpy as jnp
import pytest
from tqdm import tqdm

import graphlab
from graphlab import measure
from graphlab.measure.executable import Executable
from graphlab.rewriting import Op, alternatives

X = jnp.linspace(0.1, 1.0, 64)
FORMS = {
    "quotient": lambda x: jnp.sin(x) / jnp.cos(x),
    "secant": lambda x: (
        jnp.sin(x) * jnp.sqrt(1 + jnp.square(jnp.sin(x) / jnp.cos(x))) * jnp.sign(jnp.cos(x))
    ),
}


def tangent_pass(pick, forms=FORMS):
    return graphlab.rewrite([alternatives(Op("tan", "x"), forms, name="tangent")(pick)])


@pytest.fixture
def prices(monkeypatch):
    """Milliseconds for each piece of text in the HLO, on top of ten."""
    table = {}

    def seconds(self):
        return (10 + sum(ms for text, ms in table.items() if text in self.hlo.text)) / 1e3

    monkeypatch.setattr(Executable, "seconds", seconds)
    return table


def search(fn, *args, pipeline, budget=math.inf, **options):
    return measure.search(fn, *args, pipeline=pipeline, budget=budget, progress=False, **options)


def test_a_wrong_cost_model_is_overruled_and_the_choice_replays(prices, tmp_path):
    prices.update({" tan(": 30, " sqrt(": 10})
    mine = tangent_pass(lambda x: "secant")
    tuning = search(jnp.tan, X, pipeline=mine)
    assert list(tuning.pipeline.choices.values()) == ["quotient"]
    assert tuning.speedup.value == pytest.approx(4)
    assert [trial.outcome for trial in tuning.trials[:2]] == ["faster", "faster"]

    graphlab.save(tuning.pipeline, tmp_path / "tuned.json")
    assert "quotient" in json.dumps(json.loads((tmp_path / "tuned.json").read_text()))
    replayed = graphlab.optimize(
        jnp.tan, pipeline=graphlab.load(tmp_path / "tuned.json", passes=[mine])
    )
    assert [hit.form for hit in graphlab.run_of(replayed, X).rewrites] == ["quotient"]


def test_a_form_that_the_cost_model_declined_is_tried(prices):
    prices.update({" tan(": 30, " sqrt(": 10})
    tuning = search(jnp.tan, X, pipeline=tangent_pass(lambda x: graphlab.Decline("no gain")))
    assert list(tuning.pipeline.choices.values()) == ["quotient"]


def test_each_op_gets_its_own_form(prices):
    prices.update({"f32[64]{0} tan(": 30, "f32[32]{0} cosine(": 50, " sqrt(": 100})
    both = lambda x, y: (jnp.tan(x), jnp.tan(y))  # noqa: E731
    tuned = search(both, X, X[:32], pipeline=tangent_pass(lambda x: "quotient")).pipeline
    run = graphlab.run_of(graphlab.optimize(both, pipeline=tuned), X, X[:32])
    assert [(hit.node.output.shape, hit.form) for hit in run.rewrites] == [((64,), "quotient")]


def test_a_rule_that_costs_time_is_switched_off(prices):
    prices.update({" tan(": 30, " sqrt(": 5})
    slow = graphlab.rule(jnp.exp2, name="slow")(
        lambda x: jnp.exp(x * math.log(2)) + 0 * jnp.sqrt(x**2 + 1)
    )
    pipeline = graphlab.stages([tangent_pass(lambda x: "quotient"), graphlab.rewrite([slow])])
    assert search(lambda x: jnp.exp2(jnp.tan(x)), X, pipeline=pipeline).pipeline.dropped == (
        "slow",
    )


def test_the_plain_program_stays_if_every_form_loses(prices):
    prices.update({" cosine(": 1})
    assert search(jnp.tan, X, pipeline=tangent_pass(lambda x: "quotient")).pipeline is graphlab.O0


def test_a_lead_within_the_noise_does_not_win(monkeypatch):
    jitter = itertools.cycle([0.020, 0.030, 0.040, 0.025, 0.035, 0.021, 0.039])
    monkeypatch.setattr(
        Executable, "seconds", lambda self: next(jitter) * (1.05 if " tan(" in self.hlo.text else 1)
    )
    assert search(jnp.tan, X, pipeline=tangent_pass(lambda x: "quotient")).pipeline is graphlab.O0


def test_a_faster_form_that_is_wrong_on_nan_is_not_chosen(prices):
    prices.update({" tan(": 30, " divide(": 5, " select(": -4})
    forms = {"quotient": FORMS["quotient"], "lossy": lambda x: jnp.nan_to_num(FORMS["quotient"](x))}
    tuning = search(jnp.tan, X, pipeline=tangent_pass(lambda x: "quotient", forms))
    assert tuning.pipeline is not graphlab.O0
    assert not tuning.pipeline.choices
    assert "nan" in tuning.trials[-1].reason


def test_no_budget_still_measures_the_given_pipeline(prices):
    prices.update({" tan(": 30, " sqrt(": 10})
    tuning = search(jnp.tan, X, pipeline=tangent_pass(lambda x: "secant"), budget=0)
    assert (len(tuning.trials), tuning.untried, tuning.speedup.value) == (1, 2, pytest.approx(2))


def test_xla_options_are_tried_on_request_and_a_bad_one_is_reported(monkeypatch):
    monkeypatch.setattr(Executable, "seconds", lambda self: 0.02 if "width" in self.name else 0.04)
    wide = {"xla_cpu_prefer_vector_width": 512}
    tuning = search(jnp.tan, X, pipeline=graphlab.O1, xla_options=[{"no_such_option": 1}, wide])
    assert [trial.outcome for trial in tuning.trials] == ["same program", "failed", "faster"]
    assert tuning.pipeline.compiler_options == wide


def test_every_built_in_xla_option_compiles(prices):
    outcomes = {
        t.outcome for t in search(jnp.tan, X, pipeline=graphlab.O1, xla_options=True).trials
    }
    assert outcomes == {"same program", "no gain"}


def test_a_search_that_ends_early_finishes_its_bar(monkeypatch):
    bars = []

    def shown(**options):
        bars.append(tqdm(**{**options, "disable": False}))
        return bars[-1]

    monkeypatch.setattr("graphlab.studies.tuning.tqdm", shown)
    measure.search(jnp.sin, X)
    assert [bar.n for bar in bars] == [100]

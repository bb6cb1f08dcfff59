import dataclasses
import sys
import threading

import jax
import jax.numpy as jnp
import pytest

import graphlab
from graphlab import passes, studies
from graphlab.studies.recipes import describe
from graphlab.views.explorer import session
from graphlab.views.explorer.edits import Edits
from tests.views.programs import X, pictures, wasteful
from tests.views.records import TIMES, TUNING


@pytest.fixture
def explorer():
    return graphlab.explore(wasteful, X, pipeline=graphlab.O1)


def row(explorer, name):
    return next(
        r.children for r in explorer.switches.passes.children if r.children[0].description == name
    )


def tab(explorer, title):
    explorer.tabs.value = title


def executed(code, **names):
    exec(code, names)
    return names["pipeline"]


def test_switches_order_and_level_rerun_the_pipeline_and_redraw(explorer):
    plots = [explorer.views[name].value for name in ("nodes", "hits")]
    assert explorer.run.graph.size == 3
    row(explorer, "cse")[0].value = False
    assert explorer.run.graph.size == 4
    assert explorer.views["nodes"].value != plots[0]
    (identity,) = explorer.switches.rules.children
    assert identity.description == "identity (2)"
    identity.value = False
    assert explorer.run.graph.size == 6
    assert "No rule fired" in pictures(explorer.views["hits"].value)[0]
    row(explorer, "dce")[1].click()
    row(explorer, "cse")[0].value = True
    assert [step.name for step in explorer.run.steps[3:5]] == ["dce", "cse"]
    tab(explorer, "Code")
    assert "graphlab.passes.dce" in explorer.views["code"].value
    assert describe(executed(explorer.code)) == describe(explorer.pipeline)
    explorer.reset.click()
    assert (explorer.pipeline, explorer.reset.disabled) == (graphlab.O1, True)
    explorer.level.label = "O0"
    assert (explorer.pipeline, explorer.switches.passes.children) == (graphlab.O0, ())


def test_code_makes_the_same_pipeline(monkeypatch):
    chooser = next(rule for rule in graphlab.O3.rules if rule.pick)
    winner = graphlab.O3.without("cse").choosing({chooser.name: "keep"})
    edits = Edits.of(graphlab.O3).moved(0, 2).tuned(winner)
    assert describe(executed(edits.code())) == describe(edits.pipeline)
    assert (edits.pipeline.dropped, edits.pipeline.choices) == (winner.dropped, winner.choices)
    mine = graphlab.pipeline([passes.cse, lambda graph: graph])
    mine = dataclasses.replace(mine, compiler_options={"a": 1})
    edits = Edits.of(mine).moved(1, -1)
    assert describe(executed(edits.code())) == describe(edits.pipeline)
    monkeypatch.setattr(sys.modules["__main__"], "mine", mine, raising=False)
    assert "mine.passes[1]" in edits.code()


def test_the_code_for_a_users_own_pipeline_runs_with_nothing_but_their_variables(monkeypatch):
    swap = graphlab.rule(jnp.sin, name="swap")(lambda x: jnp.cos(x))
    monkeypatch.setattr(sys.modules["__main__"], "swap", swap, raising=False)
    mine = graphlab.pipeline([graphlab.O1.without("cse"), graphlab.rewrite([swap])])
    explorer = graphlab.explore(wasteful, X, pipeline=mine)
    assert "graphlab.rewrite([swap]" in explorer.code
    assert executed(explorer.code, swap=swap).run(explorer.run.original).hits == explorer.run.hits


def test_every_measurement_is_of_the_one_trace():
    traces = []

    def drifting(x):
        traces.append(x)
        return jnp.sin(x * 1) if len(traces) == 1 else x

    explorer = graphlab.explore(drifting, X, pipeline=graphlab.O1)
    for start in (explorer.measure, explorer.profile, explorer.explain, explorer.tune):
        start()
        explorer.jobs.wait()
        assert explorer.guard.message.value == ""
    assert len(traces) == 1
    assert explorer.findings.times.baseline.nodes == 2
    tab(explorer, "Explain")
    assert "return jnp.sin(x * 1)" in explorer.views["explain"].value


def test_stepping_and_searching(explorer):
    stepper = explorer.stepper
    assert [label for label, _ in stepper.step.options] == ["1. simplify: 6 → 4", "1. cse: 4 → 3"]
    assert "2 removed" in stepper.view.value
    stepper.rewrite.index = 2
    assert "jnp.cos(y + 0)" in stepper.view.value
    stepper.step.index = 1
    assert "1 removed" in stepper.view.value
    tab(explorer, "Graph")
    explorer.browser.side.value = "Original"
    explorer.browser.viewer.act({"action": "search", "argument": "sin"})
    assert explorer.browser.viewer.scene["svg"].count("op found") == 2


def test_declined_matches_are_listed_with_their_reasons():
    shy = graphlab.rule(jnp.cos, where=lambda x: graphlab.Decline("not <today>"))(lambda x: x)
    explorer = graphlab.explore(wasteful, X, pipeline=graphlab.rewrite([shy]))
    tab(explorer, "Declined")
    assert "not &lt;today&gt;" in explorer.views["declined"].value
    assert "programs.py:" in explorer.views["declined"].value


def test_measurements_belong_to_one_pipeline_and_spare_donated_arguments():
    x = jnp.ones(3)
    options = {"pipeline": graphlab.O1, "donate_argnums": 0, "static_argnums": 1}
    explorer = graphlab.explore(lambda x, n: wasteful(x) * n, x, 2, **options)
    for start in (explorer.measure, explorer.profile):
        start()
        explorer.jobs.wait()
        assert explorer.guard.message.value == ""
    assert not x.is_deleted()
    assert len(explorer.findings.times.timings) == 1 + explorer.run.iterations
    tab(explorer, "Graph")
    assert "ms measured" in explorer.browser.viewer.scene["caption"]
    tab(explorer, "Costs")
    assert "Peak memory per iteration" in explorer.views["costs"].value
    for on in (False, True):
        row(explorer, "cse")[0].value = on
        assert ("jax.jit" in pictures(explorer.views["latency"].value)[0]) == on


def test_a_measurement_shows_progress_and_can_be_stopped(explorer, monkeypatch):
    halfway, clicked = threading.Event(), threading.Event()

    def slow(*args, progress, **options):
        progress(1, 2)
        halfway.set()
        clicked.wait(60)
        progress(2, 2)
        return TIMES

    monkeypatch.setattr(session, "time_iterations", slow)
    explorer.measure()
    assert halfway.wait(60)
    assert explorer.jobs.bar.value == 0.5
    explorer.jobs.stop.click()
    clicked.set()
    explorer.jobs.wait()
    assert "Stopped" in explorer.guard.message.value
    assert explorer.findings.times is None
    assert explorer.jobs.stop.disabled
    row(explorer, "cse")[0].value = False
    assert explorer.guard.message.value == ""


def test_errors_show_in_the_widget_which_stays_usable(monkeypatch):
    def broken(graph):
        raise RuntimeError("<no>")

    explorer = graphlab.explore(wasteful, X, pipeline=graphlab.pipeline([passes.cse, broken]))
    assert "`broken` failed in iteration 1: &lt;no&gt;" in explorer.views["headline"].value
    assert explorer.run is None
    row(explorer, "broken")[0].value = False
    assert "6 → 6 nodes" in explorer.views["headline"].value
    monkeypatch.setattr(session, "time_iterations", lambda *args, **options: 1 / 0)
    explorer.measure()
    explorer.jobs.wait()
    assert "ZeroDivisionError" in explorer.guard.message.value
    tab(explorer, "Code")
    assert explorer.guard.message.value == ""


def test_ctrl_c_during_an_edit_leaves_the_explorer_usable():
    interrupts = []

    def impatient(graph):
        if interrupts:
            raise interrupts.pop()
        return graph

    pipeline = graphlab.pipeline([impatient, passes.simplify, passes.cse])
    explorer = graphlab.explore(wasteful, X, pipeline=pipeline)
    interrupts.append(KeyboardInterrupt())
    row(explorer, "cse")[0].value = False
    assert "KeyboardInterrupt" in explorer.views["headline"].value
    assert explorer.run is None
    row(explorer, "cse")[0].value = True
    assert explorer.run.graph.size == 3


def test_tuning_starts_from_the_pipeline_on_show_and_its_winner_can_be_used(explorer, monkeypatch):
    explorer.tune()
    explorer.jobs.wait()
    assert explorer.findings.tuning.pipeline is graphlab.O0

    def search(*args, pipeline, **options):
        return dataclasses.replace(TUNING, pipeline=pipeline.without("dce"))

    monkeypatch.setattr(studies, "search", search)
    row(explorer, "cse")[0].value = False
    tab(explorer, "Tune")
    explorer.tune()
    explorer.jobs.wait()
    explorer.adopt.click()
    assert explorer.pipeline.dropped == ("cse", "dce")
    assert not row(explorer, "dce")[0].value
    assert "4.00" in explorer.views["tune"].value
    assert "Winner: O1, without cse; without dce" in explorer.views["tune"].value


def test_an_optimised_function_is_explored_under_its_own_pipeline():
    explorer = graphlab.explore(graphlab.optimize(wasteful, pipeline=graphlab.O1), X)
    assert (explorer.pipeline, explorer.run.original.size) == (graphlab.O1, 6)


def test_a_zoo_program_can_be_picked(explorer):
    explorer.program.label = "zoo: gru, small"
    assert "scan" in explorer.run.original.ops
    explorer.program.index = 0
    assert explorer.run.original.size == 6


def test_a_reader_without_a_kernel_sees_the_plots(explorer):
    bundle = explorer._repr_mimebundle_()
    assert "application/vnd.jupyter.widget-view+json" in bundle
    assert len(pictures(bundle["text/html"])) == 5


def test_bad_input_is_explained():
    with pytest.raises(TypeError, match=r"graphlab\.draw"):
        graphlab.explore(jax.make_jaxpr(wasteful)(X))
    with pytest.raises(TypeError, match="its own arguments"):
        graphlab.explore("gru", X)

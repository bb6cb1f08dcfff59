import math

import jax.numpy as jnp
import pytest
from matplotlib.figure import Figure

import graphlab
from graphlab import passes
from graphlab.measure import Comparison, Timing
from graphlab.views import plots
from tests.views.programs import graph_of, wasteful
from tests.views.records import EXPERIMENT, PROFILE, TIMES, TUNING


@pytest.fixture
def ax():
    ax = Figure().subplots()
    yield ax
    ax.figure.draw_without_rendering()


@pytest.fixture(scope="module")
def run():
    sin_cos = graphlab.rewrite([graphlab.fusion("sin_cos", ["sin", "cos"])])
    return graphlab.pipeline([sin_cos, passes.simplify]).run(graph_of(wasteful))


def labels(artists):
    return [artist.get_text() for artist in artists]


def test_nodes_follow_the_passes_that_changed_the_graph(run, ax):
    assert plots.nodes(run, ax) is ax
    assert ax.lines[0].get_ydata().tolist() == [6, 4, 3]
    assert labels(ax.get_xticklabels()) == ["traced", "simplify", "rewrite"]


def test_primitives_stack_up_to_the_total(run, ax):
    plots.nodes(run, ax, by="primitive")
    layers = [patch.get_data() for patch in ax.patches if hasattr(patch, "get_data")]
    assert layers[-1].values.tolist() == [6, 4, 3]
    assert set(labels(ax.get_legend().get_texts())) == {"sin", "cos", "add", "mul", "sin_cos"}


def test_hits_stand_by_rule_and_iteration_with_fusions_first(run, ax):
    plots.hits(run, ax)
    assert labels(ax.get_yticklabels()) == ["sin_cos", "identity"]
    assert {text.get_position(): text.get_text() for text in ax.texts} == {(1, 0): "1", (0, 1): "2"}
    only = plots.hits(run, Figure().subplots(), fusions=True)
    assert labels(only.get_yticklabels()) == ["sin_cos"]


def test_time_per_pass_adds_up(run, ax):
    plots.pass_time(run, ax)
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(1e3 * run.seconds)


def test_latency_has_intervals_the_baseline_and_the_pass_that_gained(run, ax):
    plots.latency(TIMES, ax, run=run)
    points, baseline = ax.lines
    assert list(points.get_ydata()) == pytest.approx([4, 1])
    assert points.get_markevery() == [1]  # The first iteration repeats the baseline's samples.
    assert ax.collections[0].get_segments()[0][:, 1] == pytest.approx([0.9, 1.1])
    assert baseline.get_ydata()[0] == pytest.approx(4)
    assert labels(ax.get_legend().get_texts()) == ["jax.jit", "last: 4.00\N{MULTIPLICATION SIGN}"]
    assert labels(ax.texts) == ["rewrite"]


@pytest.mark.parametrize(
    ("plot", "expected"),
    [(plots.compile_time, [0.5, 0.25]), (plots.peak_memory, [2, 1]), (plots.drift, [0, 1e-6])],
)
def test_costs_per_iteration(ax, plot, expected):
    assert list(plot(TIMES, ax).lines[0].get_ydata()) == expected
    assert ax.get_xlabel() == "iteration"


def test_a_spoiled_result_is_flagged(ax):
    spoiled = Timing("mine", (1.0,) * 6, 0, 0, 0, 0, 1, "", math.inf)
    plots.drift(Comparison((TIMES.baseline, spoiled)), ax)
    assert "NaN" in labels(ax.get_legend().get_texts())[0]


def test_an_experiment_has_a_point_and_an_interval_per_result(ax):
    plots.speedups(EXPERIMENT, ax)
    points, _, (bars,) = ax.containers[0]
    speedup = EXPERIMENT.results[0].speedup
    assert list(points.get_xdata()) == [speedup.value]
    assert list(bars.get_segments()[0][:, 0]) == pytest.approx([speedup.low, speedup.high])


def test_a_profile_and_a_search_name_their_rows(ax):
    assert labels(plots.profile(PROFILE, ax).get_yticklabels()) == ["dot_general", "add"]
    assert labels(plots.trials(TUNING, Figure().subplots()).get_yticklabels())[0] == "O3"


@pytest.mark.parametrize("plot", [plots.nodes, plots.hits, plots.pass_time])
def test_an_empty_run_plots(ax, plot):
    assert plot(graphlab.O0.run(graph_of(lambda x: x)), ax).get_title("left")


def test_bad_input_is_explained(run, ax):
    with pytest.raises(TypeError, match="by_iteration"):
        plots.latency(run, ax)
    with pytest.raises(ValueError, match="primitive"):
        plots.nodes(run, ax, by=jnp.sin)

import dataclasses

import jax.numpy as jnp
import pytest

import graphlab
from graphlab import O0, O1, cli, measure, passes
from graphlab.zoo import Program

QUICK = {"turns": 6, "turn_seconds": 0, "progress": False}
WAVE = Program("wave", lambda x: jnp.sin(x * 1), (jnp.ones(3),))
POWER = Program("power", lambda x, n: x**n, (jnp.ones(3), 3), options={"static_argnums": 1})


class Watched:
    """A pass that does nothing, and raises on the visits that it is told to."""

    def __init__(self):
        self.visits, self.faults = 0, {}

    def __call__(self, graph):
        self.visits += 1
        if self.visits in self.faults:
            raise self.faults[self.visits]
        return graph


def test_an_interrupted_experiment_resumes_with_nothing_lost(tmp_path):
    path, watched = tmp_path / "record.json", Watched()
    watched.faults = {2: KeyboardInterrupt()}

    def run():
        return graphlab.experiment([WAVE, POWER], [O1, watched], path=path, **QUICK)

    with pytest.raises(KeyboardInterrupt):
        run()
    saved = graphlab.load(path).results
    finished = run()
    assert (len(saved), len(finished.results)) == (3, 4)
    assert finished.results[:3] == saved
    assert graphlab.load(path) == finished == run()


def test_a_failure_is_recorded_and_tried_again(tmp_path):
    watched = Watched()
    watched.faults = {1: RuntimeError("out of luck")}
    options = {"path": tmp_path / "record.json", **QUICK}
    record = graphlab.experiment(WAVE, [watched, O1], **options)
    assert [result.pipeline for result in record.results] == ["O1"]
    assert "out of luck" in record.failures[0].reason
    assert not graphlab.experiment(WAVE, [watched, O1], **options).failures


def test_a_pipeline_that_makes_nan_is_a_failure():
    def spoil(graph):
        return graph.map(lambda node, *xs: jnp.log(-xs[0]) if node.op == "sin" else None)

    record = graphlab.experiment(WAVE, graphlab.stages([spoil]), **QUICK)
    assert "NaN" in record.failures[0].reason


def test_a_rerun_is_compared_with_its_record():
    record = graphlab.experiment(WAVE, measure.leave_one_out(O1, "simplify"), **QUICK)
    assert [result.timing.nodes for result in record.results] == [1, 2]
    assert record.results[0].speedup == record.results[1].speedup  # XLA drops `* 1` itself.
    assert record.geomean(record.results[0].pipeline) == 1
    with pytest.raises(ValueError, match=r"no 'wave'.*programs="):
        measure.rerun(record)
    again = measure.rerun(record, programs=[dataclasses.replace(WAVE, fn=jnp.cos)], progress=False)
    assert again.plan == record.plan

    first, _ = again.results
    quick = dataclasses.replace(first.timing, samples=(1e-12,) * 6, hlo="another")
    results = (dataclasses.replace(first, timing=quick),)
    later = dataclasses.replace(
        again, results=results, environment=again.environment | {"jax": "9"}
    )
    assert [(row[0], row[-1]) for row in measure.changes(record, later).rows] == [
        ("jax", "differs"),
        ("wave", "faster, another program"),
        ("wave", "missing"),
    ]


def test_pass_orders_are_distinct_seeded_and_finite():
    assert list(measure.pass_orders(O1, 4)) == list(measure.pass_orders(O1, 4))
    assert next(iter(measure.pass_orders(O1).values())).passes == O1.passes
    assert len(measure.pass_orders(graphlab.stages([passes.dce, passes.cse, passes.dce]), 99)) == 3


def test_wrong_programs_are_refused():
    with pytest.raises(TypeError, match=r"Program\(name, fn, args\), not a function"):
        graphlab.experiment([lambda x: x], O0)
    with pytest.raises(ValueError, match="Two programs are called 'gru'"):
        graphlab.experiment(["loops", dataclasses.replace(WAVE, name="gru")], O0)


def test_demo_prints_nodes_hits_and_latency(capsys):
    assert cli.main(["demo", "--size", "small"]) == 0
    printed = capsys.readouterr().out
    for word in ("mobilenet_v2", "nodes to", "hits", "Verified", "latency ms", "jax.jit"):
        assert word in printed


def test_bench_saves_and_reruns(tmp_path, capsys):
    path = str(tmp_path / "bench.json")
    assert cli.main(["bench", "gru", "--size", "small", "--levels", "O0", "--save", path]) == 0
    assert graphlab.load(path).result("gru", "O0").same_as_jit
    assert cli.main(["bench", "--rerun", path, "--format", "markdown"]) == 0
    assert "| same HLO |" in capsys.readouterr().out
    assert cli.main(["bench", "grue"]) == 1
    assert "The zoo has no 'grue'" in capsys.readouterr().err

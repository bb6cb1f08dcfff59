"""Studies with the author's own programs, passes and metrics."""

import dataclasses
import runpy

import jax
import jax.numpy as jnp
import pytest

import graphlab
from graphlab import O1, cli, measure
from graphlab.graph import Builder
from graphlab.studies.results import COLUMNS
from graphlab.zoo import Program

QUICK = {"turns": 6, "turn_seconds": 0, "progress": False}
WAVE = Program("wave", lambda x: {"y": jnp.sin(x)}, (jnp.full(4, 0.5),))


def small_angles(graph):
    return graph.map(lambda node, *xs: xs[0] if node.op == "sin" else None)


def test_metrics_and_drift_are_columns_that_are_saved(tmp_path):
    metrics = {"mean": lambda version: version.outputs["y"].mean(), "work": "flops"}
    path = tmp_path / "study.json"
    record = graphlab.experiment(WAVE, small_angles, metrics=metrics, path=path, **QUICK)
    assert graphlab.load(path) == record
    table = record.table()
    assert dict(zip(table.header[3:], table.rows[0][3:], strict=True)) == {
        "small_angles drift": "4.3e-02",
        "jax.jit mean": "0.4794",
        "small_angles mean": "0.5",
        "jax.jit work": "4",
        "small_angles work": "0",
    }
    assert "4.3e-02" in repr(record)
    assert set(record.to_pandas()) == {*COLUMNS, "mean", "jit_mean", "work", "jit_work"}
    with pytest.raises(ValueError, match="`metrics` differ"):
        graphlab.experiment(WAVE, small_angles, metrics=["memory"], path=path, **QUICK)
    with pytest.raises(ValueError, match="cannot be called 'drift'"):
        graphlab.experiment(WAVE, O1, metrics={"drift": "flops"})


def test_a_program_or_a_metric_that_fails_does_not_end_the_study():
    broken = Program("broken", lambda x: x if x[0] > 0 else -x, WAVE.args)
    plain = dataclasses.replace(WAVE, name="plain", fn=jnp.cos)
    metrics = {"first": lambda version: version.outputs["y"][0]}
    record = graphlab.experiment([broken, plain, WAVE], O1, metrics=metrics, **QUICK)
    assert [result.program for result in record.results] == ["wave"]
    assert "TracerBoolConversionError" in record.failures[0].reason
    assert "the metric 'first'" in record.failures[1].reason


DEFINITIONS = """
import jax.numpy as jnp, graphlab
def halve(graph):
    return graph.map(lambda node, *xs: xs[0] / 2 if node.op == "sin" else None)
def total(version):
    return version.outputs.sum()
own = [graphlab.zoo.Program("own", jnp.sin, (jnp.ones(4),))]
"""
STUDY = """
graphlab.experiment(
    own, halve, metrics={{"sum": total, "one": lambda v: 1, "two": lambda v: 2}}, path={!r},
    turns=6, turn_seconds=0, progress=False,
)
"""


def test_a_reviewer_reruns_the_authors_script_in_one_command(tmp_path, capsys):
    script, path = tmp_path / "study.py", tmp_path / "study.json"
    script.write_text(DEFINITIONS + STUDY.format(str(path)))
    runpy.run_path(str(script))
    published, command = path.read_text(), ["bench", "--rerun", str(path), "--code", str(script)]
    assert cli.main(command) == 0
    rows = [line.split()[2:] for line in capsys.readouterr().out.splitlines()[-3:]]
    assert rows == [["sum", "2", "2", "same"], ["one", "1", "1", "same"], ["two", "2", "2", "same"]]
    assert path.read_text() == published
    assert cli.main(command[:3]) == 1 and "--code" in capsys.readouterr().err

    library = tmp_path / "library.py"
    library.write_text(DEFINITIONS)
    with pytest.raises(ValueError, match="metric 'one' is missing"):
        measure.rerun(path, code=library)
    changed = tmp_path / "changed.py"
    changed.write_text(script.read_text().replace("/ 2", "/ 3"))
    with pytest.raises(ValueError, match="`halve` has changed"):
        measure.rerun(path, code=changed)


def test_passes_that_share_a_name_stay_apart():
    first, second = (graphlab.rewrite([]) for _ in range(2))
    both = graphlab.stages([first, second])
    assert {name: order.passes for name, order in measure.pass_orders(both).items()} == {
        "rewrite#1 > rewrite#2": (first, second),
        "rewrite#2 > rewrite#1": (second, first),
    }
    assert measure.leave_one_out(both)["without rewrite#1"].passes == (second,)


def recompute(graph):
    builder = Builder(graph)
    for node in graph.nodes:
        sources = [graph.producer(value) if node.is_backward else None for value in node.inputs]
        inputs = [
            builder.emit(source, source.inputs, node)[0] if source and source.op == "exp" else value
            for source, value in zip(sources, node.inputs, strict=True)
        ]
        builder.keep(node.replace(inputs=tuple(inputs)))
    return builder.finish()


def test_a_pass_that_xla_undoes_is_named():
    slope, x = jax.grad(lambda x: jnp.exp(jnp.sin(x) @ x).sum()), jnp.ones((4, 4))
    mine = graphlab.stages([O1, small_angles, recompute], name="mine")
    times = graphlab.compare(slope, x, pipeline=mine, turn_seconds=0)
    assert times["mine"].undone == ("recompute",)
    assert "XLA has undone `recompute` in mine" in repr(times)
    record = graphlab.experiment(Program("slope", slope, (x,)), recompute, **QUICK)
    assert "slope: XLA has undone `recompute`" in repr(record)


def test_a_pass_that_changes_only_large_constants_is_not_called_undone():
    weights = jnp.arange(1000.0)

    def doubled(graph):
        twice = graphlab.graph.Const(graph.nodes[0].inputs[1].aval, 2 * weights)
        return graph.replace(nodes=(graph.nodes[0].replace(inputs=(graph.inputs[0], twice)),))

    times = graphlab.compare(lambda x: x * weights, weights, pipeline=doubled, turn_seconds=0)
    assert times["doubled"].undone == ()

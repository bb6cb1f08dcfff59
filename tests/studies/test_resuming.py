"""A file never gives the results of another experiment, and never loses one."""

import dataclasses
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

import graphlab
from graphlab import O0, O1
from graphlab.studies.files import update_experiment
from graphlab.studies.results import Experiment, Plan
from graphlab.zoo import Program

QUICK = {"turns": 6, "turn_seconds": 0, "progress": False}
WAVE = Program("wave", lambda x: jnp.sin(x * 1), (jnp.ones(3),))
SETTINGS = {"gain": 2.0}


def amplify(graph):
    return graph.map(lambda node, *xs: SETTINGS["gain"] * node(*xs) if node.op == "sin" else None)


@pytest.fixture
def call(tmp_path):
    pipelines = {"O1": O1, "mine": graphlab.stages([amplify])}
    return {"programs": WAVE, "pipelines": pipelines, "path": tmp_path / "record.json", **QUICK}


def wave(**changes):
    return {"programs": dataclasses.replace(WAVE, **changes)}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 1}, "`seed` was 0 and is now 1"),
        ({"pipelines": {"O1": O1.without("cse")}}, "`pipelines` differ"),
        (wave(fn=jnp.cos), "'wave' has changed"),
        (wave(args=(jnp.zeros(3),)), "arguments or options"),
        (wave(args=(jax.device_put(jnp.ones(3), jax.devices("cpu")[-1]),)), "arguments or options"),
        (wave(options={"donate_argnums": 0}), "arguments or options"),
        ({"compiler_options": {"xla_cpu_prefer_vector_width": 128}}, "arguments or options"),
        ({"device": "gpu"}, "arguments or options"),
    ],
)
def test_results_of_another_call_are_refused(change, cause, call):
    record = graphlab.experiment(**call)
    with pytest.raises(ValueError, match=cause):
        graphlab.experiment(**call | change)
    assert graphlab.load(call["path"]) == record == graphlab.experiment(**call)


@pytest.mark.parametrize("programs", [WAVE, "acoustic_wave"], ids=["own", "zoo"])
def test_a_pass_that_has_come_to_do_something_else_is_noticed(programs, call, monkeypatch):
    def double(graph):
        gain = SETTINGS["gain"]
        return graph.map(lambda node, *xs: gain * node(*xs) if node.op == "mul" else None)

    call |= {"programs": programs, "pipelines": {"mine": graphlab.stages([double])}}
    monkeypatch.setitem(SETTINGS, "gain", 0.5)
    graphlab.experiment(**call)
    monkeypatch.setitem(SETTINGS, "gain", 0.25)
    with pytest.raises(ValueError, match="'mine' now makes another graph"):
        graphlab.experiment(**call)


def test_another_callback_is_noticed(call):
    def calling(callback):
        return wave(fn=lambda x: jax.pure_callback(callback, x, x))

    graphlab.experiment(**call | calling(lambda x: x + 1))
    with pytest.raises(ValueError, match="another experiment"):
        graphlab.experiment(**call | calling(lambda x: x + 2))


def interrupting(second_writer):
    """A pass that does nothing, but lets another writer run the first time that it is called."""
    pending = [second_writer]

    def wait(graph):
        if pending:
            pending.pop()()
        return graph

    return wait


def test_two_writers_lose_nothing(call):
    other = []
    wait = interrupting(lambda: other.append(graphlab.experiment(**call)))
    call["pipelines"] = [O0, wait, O1]
    record = graphlab.experiment(**call)
    assert len(record.results) == 3
    assert record == other[0] == graphlab.load(call["path"])


def test_a_writer_of_another_call_is_refused_and_the_first_result_stays(call):
    other = []
    changed = wave(args=(jnp.zeros(3),))
    call["pipelines"] = [interrupting(lambda: other.append(graphlab.experiment(**call | changed)))]
    with pytest.raises(ValueError, match="arguments or options"):
        graphlab.experiment(**call)
    assert graphlab.load(call["path"]) == other[0]


def test_processes_take_turns_at_the_file(tmp_path):
    path = tmp_path / "record.json"
    graphlab.save(Experiment(Plan((), {}, "small", 0)), path)
    code = f"from tests.studies.test_resuming import *; print(flush=True); count({str(path)!r})"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        count(path)
    assert graphlab.load(path).plan.seed == 40
    assert list(tmp_path.iterdir()) == [path]


def count(path):
    for _ in range(20):
        update_experiment(path, lambda old: Experiment(Plan((), {}, "small", old.plan.seed + 1)))

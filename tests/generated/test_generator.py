"""The generator reaches every rule, and the long mode keeps count."""

import itertools
import random

import jax
from jax.extend.core import jaxpr_as_fun

import graphlab
from tests.generated import long_mode
from tests.generated.cases import draw_program
from tests.generated.drawing import STEPS
from tests.generated.pipelines import KERNEL_RULES, TURNS, WITH_KERNELS, forced
from tests.kernels.support import needs_kernels

_WRAPPERS = "call", "checkpoint", "branch", "derivative", "vmap"


def test_every_rule_of_o3_fires():
    waiting = {rule.name: rule for rule in graphlab.O3.rules if rule.name not in KERNEL_RULES}
    del waiting["shape_to_constant"]  # JAX cannot compile what it removes, so has no reference.
    ops = {step: set() for step in STEPS if step not in _WRAPPERS}
    for seed, step in itertools.product(range(60), ops):
        # Once a step's ops are known, it goes on only if a waiting rule ends in one of them.
        hopes = [rule for rule in waiting.values() if rule.roots & ops[step]]
        devices = {rule.platform or "cpu" for rule in hopes} | ({"cpu"} if seed < 4 else set())
        for device in sorted(devices):
            program = draw_program(random.Random(f"{step} {seed}"), step, plain=True)
            with jax.enable_x64(program.x64):
                run = forced(graphlab.O3, seed % TURNS).run(program.jaxpr, device=device)
            graphs = run.original, *(each.graph for each in run.steps if each.modified)
            ops[step] |= {node.op for graph in graphs for node in graph.walk()}
            waiting = {name: rule for name, rule in waiting.items() if name not in run.hits}
    assert not list(waiting), "No step spells the patterns of these rules."


@needs_kernels
def test_forcing_makes_kernels_of_tiny_programs():
    hits = set()
    for step in "norm", "recurrence":
        program = draw_program(random.Random(step), step, plain=True)
        fast = graphlab.optimize(jaxpr_as_fun(program.jaxpr), pipeline=WITH_KERNELS)
        with jax.enable_x64(program.x64):
            hits.update(graphlab.run_of(fast, *program.args).hits)
    assert hits >= set(KERNEL_RULES)


def test_the_long_mode_resumes_from_its_log(tmp_path, monkeypatch, capsys):
    log, judged = tmp_path / "log", []
    log.write_text("0 ended the process\n0 passed\n1 results: pool\n2 ended the process\n")
    monkeypatch.setattr(long_mode, "check", judged.append)
    assert long_mode.main(["--count", "4", "--log", str(log)])
    assert len(judged) == 2
    assert long_mode.read_log(log) == {
        0: "passed",
        1: "passed",
        2: "ended the process",
        3: "passed",
    }
    assert "1 of 4 cases from 0 failed" in capsys.readouterr().out

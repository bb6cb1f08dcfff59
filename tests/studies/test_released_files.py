"""The files in `released/` were written by graphlab 0.1.0, and must never be edited."""

import functools
import json
from pathlib import Path

import jax.numpy as jnp
import pytest

import graphlab
from graphlab import measure, zoo
from graphlab.rewriting.rules import KEEP
from graphlab.studies import migrations
from graphlab.studies.recipes import assemble, describe

RELEASED = Path(__file__).with_name("released")


def scale(graph, by=2):
    return graph.map(lambda node, *xs: by * node(*xs) if node.op == "sin" else None)


@graphlab.rule(lambda x: jnp.log(1 + x))
def use_log1p(x):
    return jnp.log1p(x)


OWN = [scale, graphlab.rewrite([use_log1p], name="mine")]


def test_an_experiment_opens_whole_and_is_rerun(tmp_path):
    record = graphlab.load(RELEASED / "experiment.json")
    graphlab.save(record, tmp_path / "again.json")
    old, new = (
        json.loads(p.read_text()) for p in (RELEASED / "experiment.json", *tmp_path.iterdir())
    )
    assert old | {"version": 2} == new
    assert (len(record.results), len(record.failures)) == (2, 1)
    with pytest.raises(ValueError, match="`broken` is your own pass"):
        measure.rerun(record)
    assert assemble(record.plan.pipelines["lean"]).dropped == ("loops", "cse")


def test_own_passes_are_still_recognised():
    pipeline = graphlab.load(RELEASED / "own.json", passes=OWN)
    run = graphlab.run_of(
        graphlab.optimize(lambda x: jnp.log(1 + jnp.sin(x)), pipeline=pipeline), 1.0
    )
    assert run.hits["use_log1p"] == 1
    assert pipeline.compiler_options == {"xla_cpu_prefer_vector_width": 512}


@pytest.mark.parametrize("name", ["every_pass", "every_name_dropped"])
def test_every_name_is_still_known(name, tmp_path):
    pipeline = graphlab.load(RELEASED / f"{name}.json")
    graphlab.save(pipeline, tmp_path / "again.json")
    assert describe(graphlab.load(tmp_path / "again.json")) == describe(pipeline)
    assert graphlab.optimize(jnp.cos, pipeline=pipeline)(0.0) == 1


def test_every_form_can_still_be_chosen():
    for recipe in graphlab.load(RELEASED / "every_form.json").plan.pipelines.values():
        pipeline = assemble(recipe)
        assert pipeline.choices
        for rule in pipeline.rules:
            assert set(rule.choices.values()) <= {*rule.forms, KEEP}


def test_the_choice_for_a_site_still_applies_where_the_op_is_left_to_xla():
    pipeline, program = graphlab.load(RELEASED / "tuned.json"), zoo.load("train_separable_cnn")
    pipeline = pipeline.without("compile_kernels")  # A kernel would take both convolutions.
    run = graphlab.run_of(graphlab.optimize(program.fn, pipeline=pipeline), *program.args)
    assert pipeline.choices.items() <= {hit.site: hit.form for hit in run.rewrites}.items()


def test_own_passes_with_built_in_parts_load_though_those_parts_have_changed(tmp_path):
    def own(device):
        rules = [use_log1p, *graphlab.passes.memory.rules]
        fold = functools.partial(graphlab.passes.fold_constants, device=device)
        return [fold, graphlab.rewrite(rules, name="mixed")]

    with pytest.warns(UserWarning, match="too old to tell"):
        pipeline = graphlab.load(RELEASED / "borrowing.json", passes=own("cpu"))
    graphlab.save(pipeline, tmp_path / "again.json")
    assert graphlab.load(tmp_path / "again.json", passes=own("cpu")).names == pipeline.names
    with pytest.raises(ValueError, match="`fold_constants` has changed"):
        graphlab.load(tmp_path / "again.json", passes=own("gpu"))


def test_every_migration_leads_to_a_name_that_exists():
    names = set(graphlab.stages([graphlab.O3, graphlab.passes.roll_loops]).names)
    assert {*migrations.RENAMED.values(), *migrations.SPLIT_OFF.values()} <= names
    assert names.isdisjoint({*migrations.RENAMED, *migrations.RETIRED})

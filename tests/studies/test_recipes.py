import dataclasses
import functools
import os
import subprocess
import sys

import jax.numpy as jnp
import pytest

import graphlab
from graphlab import O1, O3, measure, passes
from graphlab.pipeline import name_of
from graphlab.studies.recipes import describe
from tests.support import graph_of


def scale(graph, by=2):
    return graph.map(lambda node, *xs: by * node(*xs) if node.op == "sin" else None)


@graphlab.rule(lambda x: jnp.log(1 + x))
def use_log1p(x):
    return jnp.log1p(x)


@graphlab.rule(lambda x: jnp.exp(x) - 1)
def use_expm1(x):
    return jnp.expm1(x)


MINE = graphlab.rewrite([use_log1p, use_expm1], name="mine")
PIPELINES = {
    "level": O3,
    "edited": dataclasses.replace(O3.without("cse", "identity"), compiler_options={"a": 1}),
    "reordered": dataclasses.replace(
        O1.without("identity"), passes=O1.without("identity").passes[::-1]
    ),
    "rearranged": dataclasses.replace(O3, passes=O3.passes[::-1]).without("dce"),
    "own": graphlab.stages([O1, MINE, scale]).without("use_expm1", "cse"),
}


def layout(pipeline):
    names = [name_of(item) for item in pipeline.walk()]
    return names, [rule.name for rule in pipeline.rules], pipeline.compiler_options


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_survives_a_file(name, tmp_path):
    graphlab.save(PIPELINES[name], tmp_path / "p.json")
    loaded = graphlab.load(tmp_path / "p.json", passes=[MINE, scale])
    assert layout(loaded) == layout(PIPELINES[name])
    assert describe(loaded) == describe(PIPELINES[name])


def test_an_own_pass_is_not_mistaken_for_a_built_in_of_its_name():
    assert describe(functools.partial(passes.fold_constants, device="cpu")).kind == "own"
    assert describe(graphlab.pipeline([passes.dce], name="O3")).kind == "pipeline"


def test_a_missing_or_changed_pass_is_named(tmp_path):
    path = tmp_path / "p.json"
    graphlab.save(graphlab.pipeline([functools.partial(scale, by=3)]), path)
    with pytest.raises(ValueError, match=r"p.json cannot be replayed.*passes=\[scale\]"):
        graphlab.load(path)
    with pytest.raises(ValueError, match="`scale` has changed"):
        graphlab.load(path, passes=[functools.partial(scale, by=4)])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [('"cse"', '"csee"', "Did you mean 'cse'"), ('"O1"', '"O9"', "no level")],
)
def test_a_name_that_this_version_lacks_is_refused(old, new, cause, tmp_path):
    path = tmp_path / "p.json"
    graphlab.save(O1.without("cse"), path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=cause):
        graphlab.load(path)


def test_a_fingerprint_sees_weights_parameters_and_wiring():
    weights = jnp.arange(100.0)
    programs = [
        lambda x, y: (x - y).sum(0) @ weights,
        lambda x, y: (y - x).sum(0) @ weights,
        lambda x, y: (x - y).sum(1) @ weights,
        lambda x, y, other=weights.at[50].set(0): (x - y).sum(0) @ other,  # noqa: B008
    ]
    square = jnp.ones((100, 100))
    assert len({measure.fingerprint(graph_of(fn, square, square)) for fn in programs}) == 4


def test_fingerprints_and_source_hashes_are_the_same_in_another_process():
    code = (
        "from tests.studies.test_recipes import *\n"
        "from graphlab import zoo\n"
        "programs = map(zoo.load, ['mobilenet_v2', 'train_lm', 'ridge_regression'])\n"
        "found = [measure.fingerprint(graph_of(p.fn, *p.args)) for p in programs]\n"
        "found = str([found, describe(PIPELINES['own'])])\n"
    )
    here = {}
    exec(code, here)
    environment = {**os.environ, "PYTHONHASHSEED": "1", "JAX_PLATFORMS": "cpu"}
    there = subprocess.check_output(
        [sys.executable, "-c", code + "print(found)"], env=environment, text=True
    )
    assert there.strip() == here["found"]

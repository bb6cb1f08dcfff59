import dataclasses
import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

import graphlab
from graphlab import O1, O3, measure, passes
from graphlab.pipeline import name_of
from graphlab.studies.moves import CPU_OPTIONS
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
    "edited": dataclasses.replace(
        O3.without("cse", "identity"), compiler_options={"xla_cpu_prefer_vector_width": 512}
    ),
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


@pytest.mark.parametrize(
    "options",
    [{"xla_cpu_enable_fast_math": True}, {"xla_dump_to": "dump"}, {"xla_from_the_future": 0}],
)
@pytest.mark.parametrize("nested", [False, True])
def test_a_file_sets_a_doubtful_xla_option_only_with_consent(options, nested, tmp_path):
    path, pipeline = tmp_path / "p.json", dataclasses.replace(O1, compiler_options=options)
    pipeline = graphlab.stages([pipeline]) if nested else pipeline
    graphlab.save(pipeline, path)
    with pytest.raises(ValueError, match=rf"p.json .* allow_xla_options=\['{min(options)}'\]"):
        graphlab.load(path)
    assert describe(graphlab.load(path, allow_xla_options=list(options))) == describe(pipeline)

    plan = measure.Plan(("gru",), {"mine": describe(pipeline)}, "small", 0)
    graphlab.save(measure.Experiment(plan), path)
    assert graphlab.load(path).plan == plan
    with pytest.raises(ValueError, match=r"'mine' cannot be replayed.*allow_xla_options"):
        measure.rerun(path)


def test_harmless_xla_options_load_and_are_shown(tmp_path):
    for options in (*CPU_OPTIONS, {"xla_cpu_enable_fast_math": False}):
        graphlab.save(dataclasses.replace(O1, compiler_options=options), tmp_path / "p.json")
        ((name, value),) = options.items()
        assert repr(graphlab.load(tmp_path / "p.json")).endswith(f"; {name}={value!r}>")


def test_a_fingerprint_sees_refs_and_sharded_constants():
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], "a")
    spread = functools.partial(jax.device_put, device=jax.NamedSharding(mesh, jax.P("a")))
    held = [hold(jnp.full(2, n)) for hold in (jax.new_ref, spread) for n in (1.0, 2.0)]
    graphs = [graph_of(lambda x, w=w: x * w[...], 1.0) for w in held]
    assert len(set(map(measure.fingerprint, graphs))) == 4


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
        "graphs = [graph_of(p.fn, *p.args) for p in programs]\n"
        "found = [measure.fingerprint(g) for g in (*graphs, *map(O3, graphs))]\n"
        "found = str([found, describe(PIPELINES['own'])])\n"
    )
    here = {}
    exec(code, here)
    environment = {**os.environ, "PYTHONHASHSEED": "1", "JAX_PLATFORMS": "cpu"}
    there = subprocess.check_output(
        [sys.executable, "-c", code + "print(found)"], env=environment, text=True
    )
    assert there.strip() == here["found"]

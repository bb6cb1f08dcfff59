import logging

import jax
import jax.numpy as jnp
import pytest

import graphlab
from graphlab import O1, PassError, passes, pipeline
from graphlab.graph import Value
from tests.programs import X


def model(x):
    return jnp.sin(x * 1) + jax.jit(jnp.sin)(x)


JAXPR = jax.make_jaxpr(model)(X)


def test_a_run_is_flat_and_counts_each_step():
    run = pipeline([pipeline([passes.inline, passes.simplify]), passes.cse]).run(JAXPR)
    changes = [(s.iteration, s.name, s.nodes_before, s.removed) for s in run.steps if s.modified]
    assert changes == [(1, "inline", 5, 1), (1, "simplify", 4, 1), (2, "cse", 3, 1)]
    assert (run.hits, run.stopped) == ({"identity": 1}, "fixed point")
    assert "identity     1" in str(run)


def test_each_pass_is_logged(caplog):
    with caplog.at_level(logging.INFO, "graphlab"):
        O1(JAXPR)
    assert "iteration 1, cse: 3 -> 2 nodes" in caplog.text


def test_a_pipeline_is_a_pass_and_passes_its_notes_on():
    assert pipeline([lambda graph: O1(graph)]).run(JAXPR).hits == {"identity": 1}
    assert pipeline([graphlab.O3]).run(JAXPR).converged


def test_nested_stages_are_skipped_while_their_result_stays_as_it_is():
    def wrap_sines(graph):
        return graph.map(lambda node, *xs: jnp.abs(node(*xs)) if node.op == "sin" else None)

    once = graphlab.stages([O1, wrap_sines])
    run = once.run(JAXPR)
    assert pipeline([once, passes.dce]).run(JAXPR).graph.key == run.graph.key
    assert once(run.graph).size == run.graph.size + 1


def test_a_nested_pipeline_fuses_its_own_jaxpr_again():
    jaxpr = passes.fuse(jax.make_jaxpr(jax.nn.gelu)(X))
    assert graphlab.stages([passes.fuse, passes.dce]).run(jaxpr).graph.ops == {"approx_gelu"}


def test_without_drops_a_pass_or_a_rule():
    assert len(O1.without("cse")(JAXPR).eqns) == 3
    assert "identity" not in graphlab.O3.without("identity").run(JAXPR).hits
    with pytest.raises(ValueError, match="Did you mean 'inline'"):
        O1.without("inlne")


def test_a_decline_is_forgotten_once_the_rule_fires():
    def with_dead_reader(x):
        y = jnp.sin(x)
        return [jnp.cos(y), jnp.exp(y)][1]

    fuse = graphlab.rewrite([graphlab.fusion("both", ["sin", "exp"])])
    jaxpr = jax.make_jaxpr(with_dead_reader)(X)
    assert len(pipeline([fuse]).run(jaxpr).declined) == 1
    assert pipeline([fuse, passes.dce]).run(jaxpr).declined == ()


def test_a_failing_pass_is_named_with_the_line_and_the_cause():
    def fragile(graph):
        for node in graph.nodes:
            if node.op == "add":
                raise KeyError("oops")

    line = model.__code__.co_firstlineno + 1
    message = rf"`fragile` failed in iteration 1, on `add` at test_pipeline.py:{line}"
    with pytest.raises(PassError, match=message) as caught:
        pipeline([fragile])(JAXPR)
    assert isinstance(caught.value.__cause__, KeyError)


def mistype(graph):
    *rest, last = graph.nodes
    wrong = last.replace(op="and", primitive=jax.lax.and_p)
    return graph if last.op == "and" else graph.replace(nodes=(*rest, wrong))


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (lambda g: g.replace(nodes=g.nodes[1:]), "nothing before it computes"),
        (lambda g: g.replace(nodes=g.nodes + g.nodes[:1]), "computed twice"),
        (lambda g: g.replace(outputs=()), "had 1 outputs and now has 0"),
        (lambda g: g.replace(outputs=(Value(g.outputs[0].aval),)), "nothing computes output 0"),
        (lambda g: g.to_jaxpr(), "not a Graph"),
        (mistype, "`mistype` made an ill-typed graph in iteration 1"),
    ],
)
def test_a_broken_graph_is_caught(broken, message):
    with pytest.raises(PassError, match=message):
        pipeline([broken])(JAXPR)


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda: O1(model), r"jax.make_jaxpr\(fn\)"),
        (lambda: pipeline(passes.dce), r"pipeline\(\[dce\]\)"),
        (lambda: pipeline(["dce"]), "graphlab.passes.dce"),
        (lambda: pipeline([3]), "Graph to Graph"),
        (lambda: pipeline([passes.simplify.rules[0]]), r"rewrite\(\[identity\]\)"),
        (lambda: pipeline([], max_iterations=0), "from 1"),
        (lambda: passes.dce(JAXPR), "Graph.from_jaxpr"),
        (lambda: passes.simplify(JAXPR), "Graph.from_jaxpr"),
        (lambda: O1(JAXPR, device="abacus"), "cpu, gpu"),
        (lambda: graphlab.optimize(JAXPR), r"O3\(jaxpr\)"),
        (lambda: graphlab.optimize(model, pipeline="O2"), "graphlab.O2"),
        (lambda: graphlab.run_of(jax.jit(model), X), "graphlab.optimize"),
    ],
)
def test_a_mistake_gets_its_fix(mistake, fix):
    with pytest.raises((TypeError, ValueError), match=fix):
        mistake()

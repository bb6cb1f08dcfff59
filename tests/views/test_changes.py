import jax
import jax.numpy as jnp
from jax import lax

import graphlab
from graphlab import passes
from graphlab.views.changes import Changes
from graphlab.views.side_by_side import drawings, side_by_side
from tests.views.programs import graph_of, titles, wasteful

use_log1p = graphlab.rule(lambda x: jnp.log(1 + x), name="use_log1p")(lambda x: jnp.log1p(x))


def changes(item, fn):
    return Changes(graphlab.stages([item]).run(graph_of(fn)).steps[0])


def test_one_rewrite_is_shown_between_its_neighbours_with_the_users_line():
    def program(x):
        x = jnp.exp(jnp.sin(x))
        x = jnp.log(1 + x)  # <the line>
        return jnp.tan(jnp.cos(x))

    step = changes(graphlab.rewrite([use_log1p]), program)
    change = step.at(*step.places)
    before, after = drawings(change)
    assert titles(before) == ["exp", "add", "log", "cos"]
    assert titles(after) == ["exp", "log1p", "cos"]
    assert (titles(before, "removed"), titles(after, "added")) == (["add", "log"], ["log1p"])
    assert [line[0] for line in change.diff()[1:]] == ["-", "-", "+"]
    assert "log1p(v0)" in change.diff()[-1]
    assert "x = jnp.log(1 + x)  # &lt;the line&gt;" in side_by_side(change)
    assert "test_changes.py:" in side_by_side(change)


def test_a_rewrite_that_only_removes_joins_its_neighbours():
    step = changes(passes.simplify, lambda x: jnp.cos(jnp.sin(x) * 1))
    before, after = drawings(step.at(*step.places))
    assert (titles(before), titles(after)) == (["sin", "mul", "cos"], ["sin", "cos"])


def test_a_pass_that_notes_no_rewrites_is_stepped_by_its_runs_of_changed_nodes():
    step = changes(passes.inline, lambda x: jnp.clip(jnp.sin(jnp.clip(x, min=x)), max=x))
    runs = [
        [[node.op for node in nodes] for nodes in (place.old, place.new)] for place in step.places
    ]
    assert runs == [[["jit"], ["max"]], [["jit"], ["min"]]]


def test_nodes_that_are_only_rewired_are_not_marked_and_keep_their_names():
    whole = changes(passes.simplify, wasteful).whole
    assert ([node.op for node in whole.before.changed], whole.after.changed) == (["mul", "add"], [])
    assert "+  v2: f32[2,3] = sin(v0)" in whole.diff()
    assert "   v5: f32[2,3] = sin(v0)" in whole.diff()


def test_a_loop_that_only_loses_an_operand_is_marked():
    def program(x):
        return lax.scan(lambda c, rows: (c + rows[0], None), x[0], (x, x))[0]

    whole = changes(passes.dce, program).whole
    assert [node.op for node in (*whole.before.changed, *whole.after.changed)] == ["scan", "scan"]


def test_a_change_inside_a_loop_is_opened():
    def program(x):
        return lax.scan(lambda c, _: (jnp.log(1 + c), None), x, length=3)[0]

    step = changes(graphlab.rewrite([use_log1p]), program)
    for change in (step.whole, step.at(*step.places)):
        before, after = drawings(change)
        assert (titles(before, "removed"), titles(after, "added")) == (["add", "log"], ["log1p"])


def test_a_step_on_a_large_graph_draws_and_compares_only_what_can_be_read():
    def program(x):
        for _ in range(700):
            x = lax.cos(lax.sin(x * 1))
        return x

    step = changes(passes.simplify, program)
    assert len(step.places) == 700
    assert [titles(drawing) for drawing in drawings(step.whole)] == [["mul", "sin"], ["sin"]]
    assert 200 < len(step.whole.diff()) < 700
    assert "more lines" in side_by_side(step.whole)


def test_a_fusion_names_every_line_that_it_spans():
    def program(x):
        x = jnp.sin(x)
        x = jnp.cos(x)
        return jnp.exp(x)

    step = changes(graphlab.rewrite([graphlab.fusion("all", ["sin", "cos", "exp"])]), program)
    html = side_by_side(step.at(*step.places))
    assert all(code in html for code in ("x = jnp.sin(x)", "x = jnp.cos(x)", "return jnp.exp(x)"))


def test_neighbouring_changes_that_are_unrelated_are_steps_of_their_own():
    def program(x):
        y = jnp.clip(x, min=x)
        z = jnp.clip(x, max=x)
        return y, z

    step = changes(passes.inline, program)
    assert [[node.op for node in place.new] for place in step.places] == [["max"], ["min"]]


def test_calls_of_one_function_from_one_line_are_steps_of_their_own():
    wave = jax.jit(lambda x: lax.cos(lax.sin(x)))
    step = changes(passes.inline, lambda x: wave(wave(wave(x))))
    assert [[node.op for node in place.new] for place in step.places] == [["sin", "cos"]] * 3


def test_a_rewrite_that_saw_through_fused_ops_does_not_show_them_twice():
    graph = graph_of(lambda x: jnp.tanh(jnp.tanh(x @ x) @ x), jnp.ones((256, 256)))
    step = Changes(next(s for s in graphlab.O3.run(graph).steps if s.name == "compile_kernels"))
    assert sorted(titles(drawings(step.at(*step.places))[0])) == ["dot_general"] * 2 + ["tanh"] * 2

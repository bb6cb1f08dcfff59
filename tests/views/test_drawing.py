import re

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import graphlab
from graphlab import draw
from graphlab.measure import OpTime, Profile
from tests.views.programs import HOSTILE, SHOWN, X, graph_of, layers, texts, titles, wasteful


def arrows(drawing):
    names = dict(re.findall(r"^(n\d+) \[.*?<td>(?:<b>)?([^<]+)", drawing.dot, re.MULTILINE))
    return {(names[a], names[b]) for a, b in re.findall(r"(n\d+) -> (n\d+)", drawing.dot)}


def test_boxes_show_types_and_constants_and_follow_the_data():
    drawing = draw(graph_of(lambda x: (jnp.sin(x) * 0.5).astype(jnp.bfloat16)))
    assert ["mul", "f32[2,3]", "with 0.5"] in [words for _, words in texts(drawing.svg)]
    assert "bf16[2,3]" in drawing.svg
    cast = "convert_element_type"
    assert arrows(drawing) == {("x", "sin"), ("sin", "mul"), ("mul", cast), (cast, "output")}


def test_scopes_close_until_the_rest_fits_and_open_by_name():
    graph = graph_of(layers(5))
    assert titles(draw(graph)) == ["sin"] * 20
    closed = draw(graph, max_nodes=10)
    assert titles(closed) == [f"layer{i}" for i in range(5)] == list(closed.closed)
    opened = draw(graph, max_nodes=10, expand="layer3")
    assert titles(opened) == ["layer0", "layer1", "layer2", *["sin"] * 4, "layer4"]
    assert {("layer2", "sin"), ("sin", "layer4")} <= arrows(opened)
    with pytest.raises(ValueError, match=r"called 'layer9'.*layer0, layer1"):
        draw(graph, expand="layer9")


def test_loops_and_branches_are_closed_or_wired_through():
    def program(x):
        total = lax.scan(lambda c, row: (jnp.exp(c) * row, None), x[0], x)[0]
        total = lax.while_loop(lambda t: t[0] < 3, jnp.cosh, total)
        return lax.cond(total[0] > 0, jnp.sin, lambda t: t, total)

    graph = graph_of(program)
    assert "scan, 2 trips" in titles(draw(graph, max_nodes=1))
    assert "exp" not in titles(draw(graph, max_nodes=1))
    inside = {("carry", "exp"), ("slice", "mul"), ("mul", "end scan"), ("cosh", "end while")}
    around = {("end while", "sin"), ("sin", "end cond"), ("end while", "end cond")}
    assert inside | around <= arrows(draw(graph))


def test_ten_thousand_nodes_open_collapsed_and_search_finds_the_way_in():
    def program(x):
        for index in range(10_000):
            x = lax.exp(x) if index == 7000 else lax.sin(x)
        return x

    graph = graph_of(program)
    drawing = draw(graph)
    assert drawing.caption == "10,000 nodes in 8 boxes"
    assert "nodes 1251-1407" in draw(graph, expand=drawing.closed[1]).closed
    found = draw(graph, search="EXP f32[2,3]")
    assert titles(found, "found") == ["exp"]
    assert found.found == (graph.nodes[7000],)
    assert len(titles(found)) < 60
    assert len(titles(draw(graph, search="sin"))) < 60


def test_a_far_reader_gets_a_stub_in_place_of_a_long_arrow():
    drawing = draw(graph_of(lambda x: layers(1, 35)(y := jnp.exp(x)) + y))
    assert titles(drawing, "stub") == ["#1 exp"]


def test_weights_get_no_boxes_of_their_own():
    weights = {f"w{i}": X for i in range(9)}
    drawing = draw(graph_of(lambda w, x: sum(w.values(), x), weights, X))
    assert titles(drawing, "value") == ["x", "output"]
    assert drawing.svg.count("with f32[2,3]") == 9


def test_time_goes_to_the_scope_that_spent_it():
    graph = graph_of(layers(3))
    line = str(graph.nodes[0].source)
    times = {"layer0": 1e-3, "layer2": 3e-3}
    ops = [OpTime("op", "sin", "", scope, line, time, 1) for scope, time in times.items()]
    ops.append(OpTime("copy", "copy", "", "", "", 1e-3, 1))
    drawing = draw(graph, profile=Profile(tuple(ops)), max_nodes=3)
    last = {words[0]: words[-1] for _, words in texts(drawing.svg)}
    assert (last["layer0"], last["layer2"]) == ("1 ms, 25%", "3 ms, 75%")
    assert "ms" not in last["layer1"]
    assert "4 of the 5 ms" in drawing.caption


def test_a_fused_op_stands_in_the_scope_of_its_result():
    def model(x):
        x = jax.named_scope("first")(jnp.sin)(x)
        return jax.named_scope("second")(lambda x: jnp.exp(jnp.cos(x)))(x)

    fused = graphlab.rewrite([graphlab.fusion("both", ["sin", "cos"])])(graph_of(model))
    assert draw(fused).closed == ("second/both",)
    assert titles(draw(fused, expand="both")) == ["sin", "cos", "exp"]


def test_a_fused_op_with_a_product_stands_in_that_products_layer():
    graph = graph_of(lambda x: jax.nn.relu(jax.named_scope("dense")(jnp.dot)(x, x.T)))
    fused = graphlab.stages([graphlab.O1, graphlab.passes.fuse])(graph)
    assert draw(fused).closed == ("dense/linear_relu",)


def test_a_real_profile_is_placed_on_the_optimised_graph():
    def model(x):
        with jax.named_scope("outer"), jax.named_scope("dense"):
            return jax.nn.relu(x @ x + 1)

    x = jnp.ones((64, 64))
    drawing = draw(graphlab.O3.run(graph_of(model, x)), profile=graphlab.profile(model, x))
    placed, total = re.search(r"by (\S+) of the (\S+) ms", drawing.caption).groups()
    assert float(placed) > 0.5 * float(total)


@pytest.mark.parametrize("max_nodes", [1, 40])
def test_names_stay_text(max_nodes):
    def program(weights):
        with jax.named_scope(HOSTILE):
            return jnp.sin(jnp.cos(weights[HOSTILE]))

    drawing = draw(graph_of(program, {HOSTILE: X}), max_nodes=max_nodes)
    words = [word.replace("\xa0", " ") for _, words in texts(drawing.svg) for word in words]
    assert SHOWN in words
    assert "<b " not in drawing.svg


@pytest.mark.parametrize(
    ("suffix", "start"), [("svg", b"<?xml"), ("pdf", b"%PDF"), ("png", b"\x89PNG"), ("dot", b"di")]
)
def test_saving_needs_no_program_on_the_path(tmp_path, monkeypatch, suffix, start):
    monkeypatch.setenv("PATH", "")
    draw(graph_of(wasteful)).save(path := tmp_path / f"graph.{suffix}")
    assert path.read_bytes().startswith(start)


def test_odd_graphs_draw():
    def noisy(x):
        jax.debug.print("{}", x)
        return jnp.linalg.solve(x[:, :2], x[:, 0]), 1.0

    assert titles(draw(graph_of(lambda x: x)), "value") == ["x", "output"]
    assert "lu" in titles(draw(graph_of(noisy), search="lu f32"), "found")[0]
    assert titles(draw(graph_of(noisy), expand="custom_linear_solve"))
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 3"), "float32")
    assert "f32[b,3]" in draw(graph_of(jnp.sin, symbolic), profile=Profile(())).svg


def test_bad_input_is_explained(tmp_path):
    with pytest.raises(TypeError, match="make_jaxpr"):
        draw(wasteful)
    with pytest.raises(ValueError, match="expand= or search="):
        draw(graph_of(wasteful), max_nodes=5000)
    with pytest.raises(ValueError, match=r"\.svg, \.pdf"):
        draw(graph_of(wasteful)).save(tmp_path / "graph.jpg")

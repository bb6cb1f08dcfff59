import jax
import jax.numpy as jnp
import pytest
from jax import lax

import graphlab
from graphlab.views.viewer import Navigator
from tests.views.programs import HOSTILE, graph_of, layers, texts


def on_show(scene):
    return [words[0] for classes, words in texts(scene.svg) if "op" in classes]


def click(navigator, part):
    navigator.scene()
    navigator.click(navigator.name(part))
    return navigator.scene()


def test_a_click_opens_a_part_in_place_and_another_closes_it():
    navigator = Navigator(graph_of(layers(3, 20)))
    layer = navigator.outline.root.children[1]
    opened = click(navigator, layer)
    assert on_show(opened) == ["layer0", *["sin"] * 20, "layer2"]
    assert (opened.move, opened.selected) == ("stay", navigator.name(layer))
    assert "<dd>20 nodes</dd>" in opened.details
    assert on_show(click(navigator, layer)) == ["layer0", "layer1", "layer2"]


def test_every_match_is_brought_on_show_and_the_drawing_stays_small():
    def program(x):
        for index in range(3000):
            x = lax.exp(x) if index % 1000 == 500 else lax.sin(x)
        return x

    navigator = Navigator(graph_of(program))
    navigator.search("exp")
    for by, position in ((0, 1), (1, 2), (1, 3), (1, 1), (-1, 3)):
        navigator.step(by)
        scene = navigator.scene()
        assert (scene.position, scene.move) == (f"{position} of 3", "centre")
        assert f'id="{scene.selected}" class="node op found"' in scene.svg
        assert len(on_show(scene)) < 60
    navigator.search("cos")
    assert (navigator.scene().position, navigator.scene().selected) == ("No match", "")


@pytest.fixture(scope="module")
def resnet():
    program = graphlab.zoo.load("resnet18")
    return graph_of(program.fn, *program.args)


def test_any_part_can_be_opened_after_a_search(resnet):
    navigator = Navigator(resnet)
    navigator.search("mul")
    for part in [part for part in navigator.outline.closed() if part.children]:
        navigator.click(navigator.name(part))
        assert part in navigator.outline.shown
    assert len(on_show(navigator.scene())) == navigator.outline.boxes


def test_every_name_that_a_search_lists_can_be_expanded(resnet):
    for name in graphlab.draw(resnet, search="mul").closed:
        assert name not in graphlab.draw(resnet, search="mul", expand=name).closed


def test_a_function_is_found_inside_a_kernel_and_described():
    def model(x):
        with jax.named_scope(HOSTILE):
            y = jax.nn.gelu(x @ x)
        return jnp.cos(y)

    x = jnp.ones((128, 128))
    navigator = Navigator(graphlab.O3.run(graph_of(model, x)).graph)
    navigator.colour(graphlab.profile(model, x, calls=1))
    navigator.search("gelu")
    details = navigator.scene().details
    assert {part.node.source.line for part in navigator.matches} == {
        model.__code__.co_firstlineno + 2
    }
    for fact in ("f32[128,128]", "y = jax.nn.gelu(x @ x)", "% of the call", "runs in a kernel"):
        assert fact in details
    assert "<b onclick" not in details

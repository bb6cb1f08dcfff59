"""The explorer in a real JupyterLab, on a small laptop's screen."""

import os
import re
import shutil

import pytest
from nbformat.v4 import new_code_cell, new_output
from playwright.sync_api import expect

import graphlab
from tests.notebooks import lab
from tests.views.programs import graph_of, wasteful

pytestmark = [
    pytest.mark.browser,
    pytest.mark.skipif(
        not shutil.which("chromium") and not os.environ.get("CI"), reason="needs chromium"
    ),
]

SMALL = """\
import graphlab, jax.numpy as jnp
def model(x):
    y = jnp.sin(x * 1)
    return jnp.cos(y + 0) + jnp.sin(x)
graphlab.explore(model, jnp.ones((64, 64)), pipeline=graphlab.O1)
"""
LARGE = 'graphlab.explore("resnet18", pipeline=graphlab.O0)'


def tab(explorer, title):
    explorer.locator(".gl-tabs").get_by_text(title).click()


def explorers(page):
    """Both, once JupyterLab has drawn them: it draws only what is near the screen."""
    for cell in page.locator(".jp-Cell").all():
        cell.scroll_into_view_if_needed()
    expect(page.locator(".gl-explorer")).to_have_count(2)
    return page.locator(".gl-explorer").all()


def scroll_to(explorer):
    explorer.evaluate("element => element.scrollIntoView()")


def edit_and_measure(explorer):
    headline, change = explorer.locator(".gl-headline"), explorer.locator(".gl-change")
    expect(headline).to_contain_text("6 → 3 nodes")
    explorer.get_by_title("Next rewrite").click()
    explorer.get_by_title("Next rewrite").click()
    expect(change).to_contain_text("In[1]:4")
    expect(change).not_to_contain_text("In[1]:3")
    expect(change.locator("img")).to_have_count(2)

    scroll_to(explorer)
    for together in (explorer.get_by_label("identity"), *explorer.locator(".gl-charts img").all()):
        expect(together).to_be_in_viewport(ratio=1)
    explorer.get_by_title("Run earlier").last.click()
    expect(headline).to_contain_text("O1 reordered")
    explorer.get_by_role("button", name="Reset").click()
    expect(headline).not_to_contain_text("reordered")
    explorer.get_by_label("cse", exact=True).uncheck()
    expect(headline).to_contain_text("6 → 4 nodes")

    explorer.get_by_role("button", name="Measure latency").click()
    tab(explorer, "Costs")
    expect(explorer.locator(".gl-costs")).to_contain_text("same HLO as jax.jit")
    expect(explorer.locator(".gl-job")).to_be_hidden()
    tab(explorer, "Explain")
    explorer.get_by_role("button", name="Measure and explain").click()
    expect(explorer.locator(".gl-explain")).to_contain_text("y = jnp.sin(x * 1)")
    cut = "buttons => buttons.filter(b => b.scrollWidth > b.clientWidth).map(b => b.textContent)"
    assert explorer.locator("button").evaluate_all(cut) == []


def search_and_open(page, explorer):
    tab(explorer, "Graph")
    window, selected = explorer.locator(".gl-viewer-window"), explorer.locator(".gl-selected")
    search, position = explorer.get_by_label("Search"), explorer.locator(".gl-viewer-position")
    expect(window.locator("svg")).to_be_visible()
    search.fill("mul")
    for key, match in (("Enter", r"^1 of"), ("Shift+Enter", r"^(\d+) of \1$")):
        search.press(key)
        expect(position).to_have_text(re.compile(match))
        expect(selected).to_be_in_viewport(ratio=0.99)
        expect(selected).to_contain_text("mul")
    expect(explorer.locator(".gl-viewer-details")).to_contain_text("f32[")

    explorer.get_by_role("button", name="Fit").click()
    part = window.locator("g.op", has_text="nodes:").last
    name = part.get_attribute("id")
    part.click()
    opened = window.locator(f"g.cluster#{name}")
    expect(opened.locator("text").first).to_be_in_viewport(ratio=0.99)

    before, frame = opened.bounding_box(), window.bounding_box()
    page.mouse.move(frame["x"] + 10, frame["y"] + 100)
    page.mouse.down()
    page.mouse.move(frame["x"] + 60, frame["y"] + 100)
    page.mouse.up()
    assert opened.bounding_box()["x"] == pytest.approx(before["x"] + 50, abs=1)
    explorer.get_by_title("Zoom in").click()
    assert opened.bounding_box()["width"] == pytest.approx(1.25 * before["width"], rel=0.05)


def test_explorers_can_be_driven_reloaded_and_reopened_with_no_outside_request(tmp_path):
    assert shutil.which("chromium"), "CI must install Chromium."
    record = graphlab.O1.run(graph_of(wasteful))
    saved = [new_output("display_data", record._repr_mimebundle_())]
    cells = [new_code_cell(SMALL, outputs=saved), new_code_cell(LARGE)]
    with lab.notebook(tmp_path, cells, width=1366, height=768) as (page, outside):
        untrusted = page.locator(".jp-OutputArea img").first
        expect(untrusted).not_to_have_js_property("naturalWidth", 0)

        lab.run_all(page)
        small, large = explorers(page)
        edit_and_measure(small)
        search_and_open(page, large)
        expect(page.locator(".gl-still:visible")).to_have_count(0)
        expect(page.locator("[data-mime-type$=stderr]")).to_have_count(0)

        lab.command(page, "docmanager:save")
        lab.reload(page)
        for explorer, code in zip(explorers(page), ("O1.without('cse')", "O0"), strict=True):
            tab(explorer, "Code")
            expect(explorer.locator(".gl-code")).to_contain_text(f"pipeline = graphlab.{code}")
            expect(explorer.locator(".gl-code")).to_be_visible()
            tab(explorer, "Graph")
            explorer.get_by_label("Search").fill("nothing such")
            explorer.get_by_label("Search").press("Enter")
            expect(explorer.locator(".gl-viewer-position")).to_have_text("No match")
            expect(explorer.locator(".gl-error")).to_have_text("")

        lab.restart_kernel(page)
        lab.reload(page)
        still = page.locator(".gl-still").first
        still.scroll_into_view_if_needed()
        expect(still).to_contain_text("6 → 4 nodes")
        expect(still).to_contain_text("same HLO as jax.jit")
        expect(still.get_by_alt_text("Latency per iteration")).to_be_visible()
        dead = page.get_by_text("model not found").first
        expect(dead).to_be_attached()  # So the notebook is trusted, and the widget was tried.
        expect(dead).to_be_hidden()

        record.save(report := tmp_path / "report.html")
        phone = page.context.browser.new_page(viewport={"width": 390, "height": 800})
        phone.set_content(report.read_text(encoding="utf-8").replace("<details", "<details open"))
        assert phone.evaluate("document.documentElement.scrollWidth") == 390
    assert outside == []

"""Photograph the explorer in a real JupyterLab: `python -m docs.images.capture`."""

import tempfile
from pathlib import Path

from nbformat.v4 import new_code_cell
from playwright.sync_api import expect

from tests.notebooks import lab

CELL = 'import graphlab\n\ngraphlab.explore(graphlab.zoo.load("mobilenet_v2", "large"))'


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        lab.notebook(Path(folder), [new_code_cell(CELL)], scale=1.5) as (page, _),
    ):
        lab.run_all(page)
        explorer = page.locator(".gl-explorer")
        explorer.locator(".gl-tabs").get_by_text("Graph").click()
        for button in ("Measure latency", "Colour by time"):
            explorer.get_by_role("button", name=button).click()
            expect(explorer.locator(".gl-job")).to_be_visible()
            expect(explorer.locator(".gl-job")).to_be_hidden()
        search = explorer.get_by_label("Search")
        search.fill("conv_bn")
        for match in range(1, 6):
            search.press("Enter")
            expect(explorer.locator(".gl-viewer-position")).to_contain_text(f"{match} of")
        page.mouse.move(0, 0)
        explorer.screenshot(path=Path(__file__).with_name("explorer.png"))


if __name__ == "__main__":
    main()

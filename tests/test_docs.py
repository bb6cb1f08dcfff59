import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import graphlab
from tests.support import assert_close, normal

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


RUN = ["api", "checking", "experiments", "extending", "inspecting", "kernels", "searching"]


def run_examples(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), page, "exec"), names := {})
    return names


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in RUN)])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


def test_the_onnx_recipe_agrees_with_onnx_runtime(tmp_path, monkeypatch):
    import onnx
    import onnxruntime

    monkeypatch.chdir(tmp_path)
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13]>
        net (float[1, 3, 8, 8] image) => (float[1, 5] scores) {
            filtered = Conv(image, kernel)
            active = Relu(filtered)
            pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(active)
            batch = Shape(image)
            first = Constant<value = int64[1] {0}>()
            rest = Constant<value = int64[1] {-1}>()
            rows = Gather(batch, first)
            shape = Concat<axis = 0>(rows, rest)
            flat = Reshape(pooled, shape)
            logits = Gemm(flat, dense)
            scores = Softmax(logits)
        }""")
    for name, shape in {"kernel": (4, 3, 3, 3), "dense": (36, 5)}.items():
        weights = np.asarray(normal(*shape) / 4)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, "model.onnx")
    names = run_examples("docs/foreign.md")
    image = np.asarray(normal(1, 3, 8, 8))
    expected = onnxruntime.InferenceSession("model.onnx").run(None, {"image": image})
    assert_close(expected, names["fast"](names["weights"], [image]))
    assert not graphlab.run_of(names["fast"], names["weights"], [image]).graph.opaque


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_table_of_rules_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "make_rule_table.py"))
    assert script["PAGE"].read_text() == script["page"](), "run python docs/make_rule_table.py"

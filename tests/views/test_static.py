import dataclasses
from html.parser import HTMLParser
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import pytest
from IPython.core.formatters import DisplayFormatter

import graphlab
from graphlab.views import save_report
from tests.views.programs import HOSTILE, X, graph_of, pictures
from tests.views.records import EXPERIMENT, PROFILE, TIMES, TUNING

# What JupyterLab keeps of an untrusted output, and all that a view needs.
SAFE = set("div span b code pre img details summary table thead tbody tr th td".split())


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def program(x):
    with jax.named_scope(HOSTILE):
        return jnp.sin(jnp.cos(x * 1)) + jnp.log(1 + x)


def refuse(x):
    return graphlab.Decline(HOSTILE)


PIPELINE = graphlab.pipeline(
    [
        graphlab.O1,
        graphlab.rewrite(
            [
                graphlab.fusion(HOSTILE, ["cos", "sin"]),
                graphlab.rule(lambda x: jnp.log(1 + x), where=refuse, name="shy")(lambda x: x),
            ],
            name=HOSTILE,
        ),
    ],
    name=HOSTILE,
)
RECORDS = {
    "graph": (lambda: graph_of(program), 1, "sin("),
    "pipeline": (lambda: PIPELINE.without("cse"), 0, "without cse"),
    "level": (lambda: graphlab.O3, 0, "fold_constants"),
    "run": (lambda: PIPELINE.run(graph_of(program)), 2, HOSTILE),
    "idle run": (lambda: graphlab.O0.run(graph_of(program)), 0, "No pass changed"),
    "timing": (lambda: TIMES["2"], 1, "1 [0.9, 1.1] ms"),
    "comparison": (lambda: TIMES, 1, "4.00 [4.00, 4.00]"),
    "profile": (lambda: PROFILE, 2, "75%"),
    "explanation": (
        lambda: graphlab.explain(program, X, pipeline=PIPELINE, turns=6, turn_seconds=0),
        0,
        HOSTILE,
    ),
    "experiment": (lambda: EXPERIMENT, 2, "failed"),
    "tuning": (lambda: TUNING, 1, "no gain"),
}


@pytest.mark.parametrize("kind", RECORDS)
def test_a_record_displays_itself_without_trust_or_a_kernel(kind):
    make, images, words = RECORDS[kind]
    record = make()
    assert record._repr_mimebundle_()["text/plain"] == repr(record)
    html = DisplayFormatter().format(record)[0]["text/html"]
    page = Page(html)
    assert words in page.text
    assert page.tags <= SAFE
    assert {name for name, _ in page.attributes} <= {"style", "src", "alt", "class"}
    assert [ElementTree.fromstring(svg).tag[-3:] for svg in pictures(html)] == ["svg"] * images


def test_a_name_in_any_script_is_left_to_the_browsers_fonts():
    op = dataclasses.replace(PROFILE.ops[0], scope="编码器 $a$")
    html = dataclasses.replace(PROFILE, ops=(op, PROFILE.ops[1]))._repr_mimebundle_()["text/html"]
    assert "编码器 $a$" in ElementTree.fromstring(pictures(html)[1]).itertext()
    assert html.startswith('<div class="mathjax_ignore">')


def test_a_run_that_hit_its_limit_says_so():
    run = graphlab.pipeline(graphlab.O1.passes, max_iterations=1).run(graph_of(program))
    assert "identity still firing" in run._repr_mimebundle_()["text/html"]


def test_a_report_is_one_file_that_loads_nothing(tmp_path):
    run = PIPELINE.run(graph_of(program))
    run.save(tmp_path / "plain.html")
    save_report(run, tmp_path / "full.html", times=TIMES, profile=PROFILE)
    plain, full = (Page((tmp_path / f"{n}.html").read_text("utf-8")) for n in ("plain", "full"))
    assert "The first identity" in plain.text
    assert "shy" in plain.text
    assert plain.text.strip().startswith("program under ")
    assert ("Measurements" in plain.text, "Measurements" in full.text) == (False, True)
    assert "script" not in full.tags
    assert "onclick" not in dict(full.attributes)
    assert all(v.startswith("data:") for name, v in full.attributes if name in ("src", "href"))

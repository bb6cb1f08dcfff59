import json
import os

import pytest

import graphlab
from graphlab.measure.timing import Timing
from graphlab.studies.recipes import Recipe
from graphlab.studies.results import Experiment, Failure, Plan, Result


def result(program, seconds, hlo="other"):
    def timing(name, seconds, hlo):
        return Timing(name, (seconds,) * 6, 0.1, 0.0, 0.4, 1024, 7, hlo, 0.0)

    sides = timing("jax.jit", 8.0, "plain"), timing("O3", seconds, hlo)
    return Result(program, "own", "O3", "before", "after", {"gelu": 2}, *sides)


RECORD = Experiment(
    Plan(("a", "ß"), {"O3": Recipe("O3", "built-in"), "broken": Recipe("f", "own")}, "small", 0),
    {"jax": "0.10.2"},
    (result("a", 4.0), result("ß", 1.0)),
    (Failure("a", "broken", "it raised"),),
)


@pytest.fixture
def path(tmp_path):
    graphlab.save(RECORD, tmp_path / "record.json")
    return tmp_path / "record.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_record_survives_saving_and_an_editor(path, encoding):
    text = json.dumps(json.loads(path.read_text()), ensure_ascii=False, sort_keys=True, indent=4)
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert graphlab.load(path) == RECORD


def test_a_record_loads_into_pandas(path):
    frame = graphlab.load(path).to_pandas()
    assert frame.set_index("program").speedup.to_dict() == {"a": 2.0, "ß": 8.0}
    assert frame.attrs == {"jax": "0.10.2"}


def test_the_table_tells_results_failures_and_gaps_apart():
    assert [list(row) for row in RECORD.table("speedup").rows] == [
        ["a", "8000.00", "2.00 [2.00, 2.00]", "failed"],
        ["ß", "8000.00", "8.00 [8.00, 8.00]", "-"],
        ["geometric mean", "", "4.00", "-"],
    ]


def test_a_crash_while_saving_leaves_the_old_file_and_no_litter(path, monkeypatch):
    def disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        graphlab.save(Experiment(RECORD.plan), path)
    assert graphlab.load(path) == RECORD
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 2', '"version": 3', "newer graphlab.*version 3"),
        ('"version": 2,', "", "'version' is None"),
        (
            "graphlab.experiment",
            "notebook",
            "not a graphlab.experiment or graphlab.pipeline file.*'notebook'",
        ),
        ('"failures"', "", "not valid JSON.*line"),
        ('"seed": 0', '"seed": 0, "seed": 1', "'seed' is given twice"),
        ('"seed": 0', '"sede": 0', r"\$.plan has the unknown field 'sede'"),
        ('"seed": 0', '"seed": 0.5', r"\$.plan.seed should be a finite int"),
        ('"nodes": 7', '"nodes": "7"', r"\$.results\[0\].baseline.nodes should be of type int"),
        ('"small"', '"Small"', "size should be one of"),
        ('"nodes": 7,', "", "lacks the field 'nodes'"),
        ("8.0,", "NaN,", r"samples\[0\] should be a finite float"),
        ("8.0,", "", "one positive time a turn"),
    ],
)
def test_a_damaged_file_names_the_cause(path, old, new, cause):
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(ValueError, match=f"record.json.*{cause}"):
        graphlab.load(path)


@pytest.mark.parametrize("content", [b"<!doctype html>", b"\x14\0\0\0\xff\xfe", b'{"a": 1}\n{}'])
def test_a_file_of_another_kind_is_not_called_damaged(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"is not a graphlab\.experiment or graphlab\.pipeline"):
        graphlab.load(path)

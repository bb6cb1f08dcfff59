import dataclasses
from pathlib import Path

import pytest

import graphlab
from graphlab import measure, zoo
from graphlab.studies.migrations import current_names
from graphlab.studies.recipes import assemble, describe

DATASETS = Path(__file__).parents[2] / "datasets"


@pytest.mark.parametrize("path", sorted(DATASETS.rglob("*.json")), ids=lambda path: path.stem)
def test_every_file_can_be_replayed_by_this_version(path):
    record = graphlab.load(path)
    if isinstance(record, measure.Experiment):
        assert set(record.plan.programs) <= set(zoo.names())
        assert not record.failures
        for recipe in record.plan.pipelines.values():
            today = dataclasses.replace(recipe, dropped=current_names(recipe.dropped))
            assert describe(assemble(recipe)) == today

from pathlib import Path

import pytest

from robustqa import ReadOptions, read_data
from robustqa.adaptation.labels import Labels
from robustqa.store.home import Home

CASES_DIRECTORY = Path(__file__).parents[1] / "cases"
READABLE_PATHS = [
    path for path in sorted(CASES_DIRECTORY.glob("[0-9]*")) if "duplicate_ids" not in path.name
]


@pytest.mark.parametrize("path", READABLE_PATHS, ids=lambda path: path.stem)
def test_stored_copy_round_trips(path, tmp_path):
    dataset = read_data(path)
    labels = Labels.from_datasets([dataset], ReadOptions(), Home.resolve(tmp_path))

    assert read_data(labels.path, name="another").examples == dataset.examples

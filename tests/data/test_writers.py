import json
from pathlib import Path

import pytest

from robustqa import UserError, convert_data, read_data
from robustqa.data.writers import serialize_example

CASES = Path(__file__).parents[1] / "cases"
QUESTION = {"id": "1", "question": "Who?", "context": "Ann cooks."}


@pytest.mark.parametrize(
    "source",
    [
        *(path for path in sorted(CASES.glob("[01]*")) if "duplicate_ids" not in path.name),
        [QUESTION],
        [{**QUESTION, "is_impossible": True}],
        [{**QUESTION, "domain": name, "answer": "Ann"} for name in ("home", "work")],
    ],
    ids=lambda source: getattr(source, "name", "rows"),
)
def test_conversion_preserves_the_examples(source, tmp_path):
    original = read_data(source)
    assert convert_data(source, tmp_path / "out.jsonl") == len(original.examples)
    assert read_data(tmp_path / "out.jsonl", name=original.name).examples == original.examples


@pytest.mark.parametrize("pattern", ["06_*", "14_*", "17_*"])
def test_serialized_examples_round_trip(pattern):
    examples = read_data(next(CASES.glob(pattern))).examples
    assert read_data(list(map(serialize_example, examples))).examples == examples


def test_rows_are_in_the_hugging_face_schema(tmp_path):
    convert_data([{**QUESTION, "answer": " cooks", "answer_start": 9}], tmp_path / "out.jsonl")
    answers = {"text": ["cooks"], "answer_start": [4]}
    row = json.loads((tmp_path / "out.jsonl").read_bytes())
    assert row == {**QUESTION, "title": "dataset", "answers": answers}


def test_overwriting_requires_the_flag_and_excludes_the_input(tmp_path):
    output = tmp_path / "out.jsonl"
    convert_data([QUESTION], output)
    with pytest.raises(UserError, match="--overwrite"):
        convert_data([QUESTION], output)
    with pytest.raises(UserError, match="would replace the input"):
        convert_data(output, output, overwrite=True)
    convert_data([{**QUESTION, "id": "2"}], output, overwrite=True)
    assert read_data(output).examples[0].id == "2"


def test_unlabelled_questions_do_not_become_unanswerable(tmp_path):
    with pytest.raises(UserError, match="some questions have no answers"):
        convert_data([QUESTION, {**QUESTION, "id": "2", "answer": "Ann"}], tmp_path / "out.jsonl")

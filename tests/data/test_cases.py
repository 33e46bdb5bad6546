"""Each file in tests/cases is read as its README specifies."""

import gzip
import json
from pathlib import Path

import pytest

from robustqa import ReadOptions, UserError
from robustqa.data.dataset import Finding
from robustqa.data.loader import read_data, select_trainable_examples

CASES = Path(__file__).parents[1] / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text(encoding="utf-8"))
STATUSES = {
    Finding.REPAIRED_OFFSETS: "repaired",
    Finding.TRIMMED_ANSWERS: "trimmed",
    Finding.MISSING_ANSWERS: "error",
    Finding.EMPTY_CONTEXTS: "empty context",
}


def get_case_path(number):
    return next(CASES.glob(f"{number:02}_*"))


@pytest.mark.parametrize("name", [name for name in EXPECTED if name != get_case_path(12).name])
def test_ids_spans_and_statuses(name):
    dataset = read_data(CASES / name)
    statuses = {e.id: "unanswerable" if e.unanswerable else "ok" for e in dataset.examples}
    statuses |= {
        note.id: STATUSES[finding] for finding, notes in dataset.findings.items() for note in notes
    }
    actual = [
        (e.id, list(e.spans[0]) if e.spans else None, statuses[e.id]) for e in dataset.examples
    ]
    assert actual == [(q["id"], q["span"], q["status"]) for q in EXPECTED[name]["questions"]]


def test_repairs_are_logged_once_by_id(caplog):
    read_data(get_case_path(5))
    (message,) = caplog.messages
    assert "repaired (3 of 3 questions" in message
    assert "off-1, off-2, off-3" in message


def test_strict_mode_lists_every_wrong_offset():
    with pytest.raises(UserError, match=r"off-1 \(data\[0\].paragraphs\[0\].qas\[0\]\).*-2.*-3"):
        read_data(get_case_path(5), ReadOptions(strict=True))


def test_a_missing_answer_is_a_training_error_unless_skipped(caplog):
    dataset = read_data(get_case_path(6))
    assert dataset.examples[1].answers == ("once a week",)
    with pytest.raises(UserError, match=r"06_answer.*line 2.*'once a week' of 'abs-2'"):
        select_trainable_examples(dataset)
    examples = select_trainable_examples(dataset, ReadOptions(skip_missing_answers=True))
    assert [example.id for example in examples] == ["abs-1"]
    assert "skips 1" in caplog.text


def test_context_whitespace_is_preserved():
    assert read_data(get_case_path(7)).examples[0].context.count("\r") == 3
    paragraph = json.loads(get_case_path(9).read_bytes())["data"][0]["paragraphs"][0]
    assert read_data(get_case_path(9)).examples[0].context == paragraph["context"]


def test_two_questions_with_one_id_are_rejected():
    with pytest.raises(UserError, match=r"line 1 and line 2.*'q1'"):
        read_data(get_case_path(12))


def test_training_skips_and_counts_empty_contexts(caplog):
    assert [example.id for example in select_trainable_examples(read_data(get_case_path(13)))] == [
        "emp-3"
    ]
    assert "skips 2 with an empty context" in caplog.text


def test_mrqa_takes_its_name_from_the_header_even_when_gzipped(tmp_path):
    gzip_path = tmp_path / "other.jsonl.gz"
    gzip_path.write_bytes(gzip.compress(get_case_path(16).read_bytes()))
    assert read_data(gzip_path).name == "Workshop"
    assert read_data(gzip_path).examples == read_data(get_case_path(16)).examples
    assert {e.domain for e in read_data(gzip_path, name="shop").examples} == {"shop"}

import json
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robustqa import Answer, Example, UserError, read_data, score
from robustqa.scoring.predictions import (
    check_prediction_output,
    read_predictions,
    write_predictions,
)

CASES = Path(__file__).parents[1] / "cases"
SUFFIXES = [".json", ".jsonl", ".csv", ".xlsx"]
SPECIAL_TEXTS = st.text("a1é'\"=+-@,; \t\r\n\u2028", max_size=6)


def build_example(id_, domain="shop"):
    return Example(id_, "Who?", "Ann cooks.", domain, ("Ann",))


def build_answer(text):
    return Answer(text, 0, len(text), 0.5)


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=30)
@given(texts=st.dictionaries(SPECIAL_TEXTS.map(str.strip).filter(bool), SPECIAL_TEXTS, min_size=1))
def test_every_format_round_trips(tmp_path_factory, suffix, texts):
    path = tmp_path_factory.mktemp("out") / f"predictions{suffix}"
    write_predictions(
        path, ((build_example(id_), build_answer(text)) for id_, text in texts.items())
    )
    assert read_predictions(path, list(map(build_example, texts))) == (list(texts.values()), [])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_integer_ids_match_after_a_round_trip(tmp_path, suffix):
    data, path = CASES / "11_integer_ids.json", tmp_path / f"predictions{suffix}"
    write_predictions(path, [(e, build_answer(e.answers[0])) for e in read_data(data).examples])
    assert score(path, data)["pooled"] == {"em": 100, "f1": 100, "questions": 3}


def test_csv_is_sorted_and_holds_no_formula(tmp_path):
    texts = {"b": "=1+1", "@a": "-5", "a": "text"}
    write_predictions(
        tmp_path / "p.csv", [(build_example(id_), build_answer(texts[id_])) for id_ in texts]
    )
    lines = (tmp_path / "p.csv").read_text().splitlines()
    assert lines == ["Id,Predicted", "'@a,'-5", "a,text", "b,'=1+1"]


def test_json_lines_hold_offsets_and_alternatives(tmp_path):
    best = Answer("", None, None, 0.75, alternatives=(Answer("Ann", 0, 3, 0.25),))
    write_predictions(tmp_path / "p.jsonl", [(build_example("a"), best)])
    assert json.loads((tmp_path / "p.jsonl").read_bytes()) == {
        "id": "a",
        "domain": "shop",
        "text": "",
        "start": None,
        "end": None,
        "score": 0.75,
        "no_answer_margin": None,
        "alternatives": [{"text": "Ann", "start": 0, "end": 3, "score": 0.25}],
        "question_checksum": f"{zlib.crc32(b'who?'):08x}",
    }


def test_an_interrupted_write_preserves_the_existing_file(tmp_path):
    def iter_until_interrupt():
        yield build_example("a"), build_answer("Ann")
        raise KeyboardInterrupt

    (tmp_path / "p.jsonl").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_predictions(tmp_path / "p.jsonl", iter_until_interrupt())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_outputs_that_cannot_hold_the_predictions_are_rejected():
    examples = [build_example("a", "en"), build_example("a", "de")]
    check_prediction_output("p.jsonl", examples)
    with pytest.raises(UserError, match="'en' and 'de' both have the id 'a'"):
        check_prediction_output("p.csv", examples)
    with pytest.raises(UserError, match=r"End it in \.json, \.jsonl, \.csv"):
        check_prediction_output("p.txt", examples)


def test_the_same_id_in_two_data_sets(tmp_path):
    en, de, fr = (build_example("a", domain) for domain in ("en", "de", "fr"))
    path = tmp_path / "p.jsonl"
    write_predictions(path, [(en, build_answer("red")), (de, build_answer("rot"))])
    assert read_predictions(path, [de, fr, en]) == (["rot", None, "red"], [])
    assert read_predictions(path, [de]) == (["rot"], ["a"])
    with pytest.raises(UserError, match="'a' occurs in several data sets"):
        read_predictions(path, [fr])


def test_a_renamed_data_file_still_matches(tmp_path):
    write_predictions(tmp_path / "p.jsonl", [(build_example("a", "test"), build_answer("Ann"))])
    assert read_predictions(tmp_path / "p.jsonl", [build_example("a", "gold")]) == (["Ann"], [])


@pytest.mark.parametrize(
    "other",
    [
        Example("a", "Wer?", "Ann kocht.", "de", ("Ann",)),
        Example("a", "Who?", "Anna kocht.".upper(), "de", ("Anna",)),
        Example("a", "What?", "Ann cooks.", "en", ("cooks",)),
    ],
    ids=["other name and question", "other name and context", "same name, other question"],
)
def test_predictions_for_another_data_set_are_not_matched_by_id(tmp_path, other, caplog):
    write_predictions(tmp_path / "p.jsonl", [(build_example("a", "en"), build_answer("Ann"))])
    assert read_predictions(tmp_path / "p.jsonl", [other]) == ([None], ["a"])
    assert "predictions are for other questions with the same ids" in caplog.text


def test_one_mismatch_rejects_a_renamed_data_set(tmp_path):
    rows = [{"id": "a", "domain": "de", "text": "Ann"}, {"id": "b", "domain": "de", "text": "Koch"}]
    (tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, rows)))
    examples = [build_example("a", "en"), build_example("b", "en")]
    assert read_predictions(tmp_path / "p.jsonl", examples) == ([None, None], ["a", "b"])


def test_id_only_predictions_that_are_not_in_their_contexts_are_reported(tmp_path, caplog):
    (tmp_path / "p.json").write_text('{"a": "Koch"}')
    assert read_predictions(tmp_path / "p.json", [build_example("a")]) == (["Koch"], [])
    assert "1 of 1 predicted texts are not in their contexts" in caplog.text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.json", '{"na-2": "at noon", "other": "x"}'),
        ("p.json", '{"na-2": ["at noon"], "other": []}'),
        ("p.json", '[{"id": "na-2", "prediction_text": "at noon"}, {"id": 7, "text": null}]'),
        ("p.csv", "\ufeffMy run\npredicted;ID\n\nat noon;na-2\nx;other\n"),
    ],
)
def test_missing_predictions_score_zero_and_are_counted(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    scores = score(tmp_path / name, [CASES / "14_unanswerable_mixed.json"])
    assert (scores["missing"], scores["unknown"]) == (2, 1)
    assert scores["pooled"]["em"] == pytest.approx(100 / 3)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.json", "", "holds no predictions"),
        ("p.json", '{"data": [{"paragraphs": []}]}', "id 'data': the prediction is not a text"),
        ("p.json", '{"a": ["Ann", "Bo"]}', "id 'a': the prediction is a list of 2 texts"),
        ("p.jsonl", '{"id": "a"}', "line 1: is not a prediction"),
        ("p.csv", "a,Ann\n", "has no header Id,Predicted"),
        ("p.csv", "Id,Predicted\na,Ann, a cook\n", "row 2: has more cells"),
        ("p.csv", "Id,Predicted\na,Ann\na,Bo\n", "row 3: 'a' has two different predictions"),
    ],
)
def test_errors_state_their_location_and_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_predictions(tmp_path / name, [build_example("a")])

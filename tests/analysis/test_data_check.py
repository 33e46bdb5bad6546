from pathlib import Path

import pytest
from tokenizers import Tokenizer

from robustqa import UserError, check_data, read_data
from robustqa.cli.data import data_app
from robustqa.testing import tiny_model

CASES = Path(__file__).parents[1] / "cases"
CONTEXT = "Ann cooks rice, beans and corn."
ROWS = [
    {"id": "a", "question": "Who cooks?", "context": CONTEXT, "answer": "Ann", "answer_start": 3},
    {"id": "b", "question": "who  cooks?", "context": CONTEXT, "answer": "Annie"},
    {"id": "c", "question": "What?", "context": CONTEXT, "answer": "rice, beans and corn"},
    {"id": "d", "question": "Why?", "context": "It rains.", "answers": []},
]


def test_counts_lengths_and_findings():
    (file,) = check_data(ROWS, max_answer_tokens=4)["files"]
    counts = [file[key] for key in ("questions", "passages", "answerable", "unanswerable")]
    assert counts == [4, 2, 3, 1]
    assert file["lengths"]["context"] == {"min": 3, "median": 3, "max": 8}
    assert {kind: ids for kind, ids in file["findings"].items() if ids} == {
        "repaired_offsets": ["a"],
        "missing_answers": ["b"],
        "duplicates": ["b"],
        "long_answers": ["c"],
    }


def test_overlap_between_files():
    unlabelled = [{"question": question, "context": CONTEXT} for question in ("What?", "When?")]
    report = check_data([ROWS, CASES / "11_integer_ids.json", unlabelled])
    assert report["shared"] == [{"files": ["<Dataset>"] * 2, "questions": 1, "passages": 1}]
    assert (report["files"][2]["unlabelled"], report["files"][2]["ceiling"]) == (2, None)


def test_the_ceiling_where_gold_texts_differ_from_spans():
    (file,) = check_data(CASES / "17_mrqa_gold_differs_from_span.mrqa.jsonl")["files"]
    assert file["ceiling"] == {"em": 0, "f1": 40, "questions": 1}


def test_lengths_in_a_models_tokens_are_not_truncated(tmp_path):
    with pytest.raises(UserError, match=r"no config\.json"):
        check_data(ROWS, model=tmp_path)
    file = str(tiny_model(tmp_path, "roberta") / "tokenizer.json")
    tokenizer = Tokenizer.from_file(file)
    token_count = len(tokenizer.encode(CONTEXT, add_special_tokens=False))
    tokenizer.enable_truncation(8)
    tokenizer.save(file)
    report = check_data(ROWS, model=tmp_path, max_answer_tokens=15)
    assert report["unit"] == "tokens"
    assert report["files"][0]["lengths"]["context"]["max"] == token_count > 8
    assert report["files"][0]["findings"]["long_answers"] == ["c"]


def test_a_vocabulary_and_merges_measure_as_tokenizer_json_does(tmp_path):
    file = tiny_model(tmp_path, "roberta") / "tokenizer.json"
    expected = check_data(ROWS, model=tmp_path)
    Tokenizer.from_file(str(file)).model.save(str(tmp_path))
    file.unlink()
    assert check_data(ROWS, model=tmp_path) == expected


def test_an_invalid_tokenizer_is_rejected(tmp_path):
    (tiny_model(tmp_path) / "tokenizer.json").write_text("{")
    with pytest.raises(UserError, match="its tokenizer does not load"):
        check_data(ROWS, model=tmp_path)


def test_the_default_answer_limit_is_64_tokens():
    context = "word " * 65
    rows = [
        {"id": n, "question": "What?", "context": context, "answer": "word " * n} for n in (64, 65)
    ]
    assert check_data(rows)["files"][0]["findings"]["long_answers"] == ["65"]


def test_combining_marks_do_not_split_words():
    rows = [{"question": "कहाँ?", "context": "किताबें अलमारी में हैं।", "answer": "अलमारी में"}]
    lengths = check_data(rows)["files"][0]["lengths"]
    assert (lengths["answer"]["max"], lengths["context"]["max"]) == (2, 5)


def test_the_command_names_spreadsheet_rows_and_ignored_columns(tmp_path, capsys, caplog):
    path = tmp_path / "labels.csv"
    path.write_text(
        "Owner,Question,Context,Answer,Answer 2,Other answer\n"
        'x,Who?,"Ann\ncooks.",Ann,,\n'
        "x,Who else?,Bo cooks.,Bo,0.25,\n"
    )
    (file,) = check_data(path)["files"]
    (generated_id,) = file["findings"]["missing_gold_texts"]
    assert file["generated_id_locations"] == {generated_id: "row 3 (line 4)"}
    assert file["ignored_columns"] == ["Owner", "Other answer"]
    data_app(["check", str(path)], standalone_mode=False)
    read_data(path)
    output = capsys.readouterr().out
    assert "Ignored columns: Owner, Other answer." in output
    for text in (output, caplog.text):
        assert "row 3 (line 4)" in text
        assert generated_id not in text

"""Answers as labelling tools, pandas and `datasets` export them."""

import csv
import json

import numpy as np
import pandas as pd
import pytest

from robustqa import Example, ReadOptions, UserError, read_data
from robustqa.data.dataset import Finding
from robustqa.data.loader import select_trainable_examples

CONTEXT = "Oven 2 is cold. Ann's bread goes in Oven 2 at noon."
RECORD = {"id": "1", "question": "Where?", "context": CONTEXT}
SECOND_OVEN = [("Oven 2", 36)]
TWO_ANSWERS = [("Oven 2", 36), ("Ann's bread", 16)]
SPAN = {"start": 36, "end": 42, "text": "Oven 2", "labels": ["Answer"]}


@pytest.fixture(params=["csv", "json"])
def read_records(request, tmp_path):
    def read(*records, **options):
        path = tmp_path / f"ovens.{request.param}"
        records = [{**RECORD, "id": n, **record} for n, record in enumerate(records, 1)]
        with path.open("w", newline="") as file:
            if request.param == "json":
                json.dump(records, file)
            else:
                csv.writer(file).writerows([records[0], *(record.values() for record in records)])
        return read_data(path, ReadOptions(**options))

    return read


def get_labels(example):
    if not example.labelled:
        return None
    return [(text, span.start) for text, span in zip(example.answers, example.spans, strict=True)]


LAYOUTS = {
    "text column": ({"text": "Oven 2", "answer_start": 36}, SECOND_OVEN),
    "start column": ({"answer": "Oven 2", "Start": 36, "End": 42}, SECOND_OVEN),
    "start is a time": ({"answer": "noon", "start": "9:30"}, [("noon", 46)]),
    "start without an answer": ({"start": "9:30", "end": "10:00"}, None),
    "offset from R": ({"answer": "noon", "answer_start": "NA"}, [("noon", 46)]),
    "offsets only": ({"answer_start": 36, "answer_end": 42}, SECOND_OVEN),
    "offsets in an object": ({"answers": [{"start": 36, "end": 42}]}, SECOND_OVEN),
    "offset tuple": ({"answer": "Oven 2", "answer_start": (36, 42)}, SECOND_OVEN),
    "offset pair only": ({"answer_start": "[36, 42]"}, SECOND_OVEN),
    "start key": ({"answer": [SPAN]}, SECOND_OVEN),
    "start_char key": ({"answer": {"text": "Oven 2", "start_char": 36}}, SECOND_OVEN),
    "JSON cell": ({"answer": json.dumps([{**SPAN, "checked": True}])}, SECOND_OVEN),
    "lists": ({"answers": ["Oven 2", "Ann's bread"], "answer_start": [36, 16]}, TWO_ANSWERS),
    "NumPy lists": (
        {"answers": "['Oven 2'\n \"Ann's bread\"]", "answer_start": "[36 16]"},
        TWO_ANSWERS,
    ),
    "NumPy scalars": (
        {"answers": "[np.str_('Oven 2')]", "answer_start": "[np.int64(36)]"},
        SECOND_OVEN,
    ),
    "datasets cell": (
        {
            "answers": "{'text': array(['Oven 2', \"Ann's bread\"], dtype=object), "
            "'answer_start': array([36, 16], dtype=int32)}"
        },
        TWO_ANSWERS,
    ),
    "numbered": ({"Answer": "Oven 2", "answer_start": 36, "Answer 2": "Ann's bread"}, TWO_ANSWERS),
    "all numbered": (
        {"answer_1": "Oven 2", "answer_start_1": 36, "answer_2": "", "Answer #3": "Ann's bread"},
        TWO_ANSWERS,
    ),
    "flag": ({"answer": "", "is_impossible": "TRUE"}, []),
    "inverse flag": ({"answer": "", "Answerable?": "no"}, []),
    "not yet labelled": ({"answer": "", "is_impossible": 0}, None),
}


@pytest.mark.parametrize(("fields", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_answer_layouts(read_records, fields, expected):
    assert get_labels(read_records(fields).examples[0]) == expected


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"answer_start": 36}, "answer_start 36 has no answer text"),
        ({"answer": "", "answer_start": 36}, "answer_start 36 has no answer text"),
        ({"answer_start": 46, "answer_end": 49}, "are not word boundaries"),
        ({"answer_start": 36, "answer_end": 41}, "are not word boundaries"),
        ({"answers": "['a' ... 'z']"}, "invalid printed list"),
        ({"answers": "['a', open('f')]"}, "invalid printed list"),
        ({"answer": "noon", "is_impossible": "maybe"}, "is 'maybe'. Write true or false"),
    ],
)
def test_ambiguous_answers_are_rejected(read_records, fields, message):
    with pytest.raises(UserError, match=message):
        read_records(fields)


@pytest.mark.parametrize("answer", ["[1]", "['a', 'b']", "[]", "(1, 2)", "[sic]"])
def test_a_bracketed_answer_in_the_context_is_not_parsed(read_records, answer):
    dataset = read_records({"context": f"See {answer} here.", "answer": answer})
    assert get_labels(dataset.examples[0]) == [(answer, 4)]


def test_a_flag_column_overrides_a_plausible_answer():
    dataset = read_data(pd.DataFrame([{**RECORD, "answer": "noon", "is_impossible": True}]))
    assert dataset.examples[0].unanswerable
    assert dataset.findings == {Finding.OVERRIDDEN_ANSWERS: [("1", "row 1")]}


def test_an_empty_cell_is_unlabelled_if_a_marker_is_declared(read_records):
    records = [{"answers": answer} for answer in ("noon", "n/a", "", [])]
    dataset = read_records(*records, no_answer=("n/a",))
    assert list(map(get_labels, dataset.examples)) == [[("noon", 46)], [], None, []]
    assert read_records(*records, no_answer=("n/a", "")).examples[2].unanswerable


def test_numbered_columns_follow_a_mapped_name(read_records):
    dataset = read_records({"gold": "noon", "gold 2": "cold"}, columns={"answer": "gold"})
    assert dataset.examples[0].answers == ("noon", "cold")


def test_an_empty_question_is_reported_and_not_trained_on(read_records):
    dataset = read_records({"question": " ", "answer": "noon"}, {"answer": "noon"})
    assert [note.id for note in dataset.findings[Finding.EMPTY_QUESTIONS]] == ["1"]
    assert [example.id for example in select_trainable_examples(dataset)] == ["2"]
    unfilled = read_records({"question": "", "answer": ""}, {"answer": "noon"}).examples[0]
    assert not unfilled.labelled


@pytest.mark.parametrize(
    "detected_answers",
    [
        [{"text": "Oven 2", "char_spans": [36, 41]}],
        [{"text": "Oven 2", "char_spans": [36, 42]}],
        {"text": ["Oven 2"], "char_spans": [{"start": [36], "end": [41]}]},
    ],
    ids=["flat pair", "exclusive flat pair", "hub"],
)
def test_mrqa_span_layouts(detected_answers):
    question = {"qid": "1", "question": "Where?", "detected_answers": detected_answers}
    dataset = read_data([{"context": CONTEXT, "qas": [question]}])
    assert (dataset.examples[0].spans, dataset.findings) == (((36, 42),), {})


def test_label_studio_export():
    def build_annotation(*values, from_name="answer", **fields):
        results = [{"value": value, "from_name": from_name, "to_name": "body"} for value in values]
        return {"result": results, **fields}

    comment = build_annotation({"text": ["hard"]}, from_name="comment")["result"]
    annotations = [
        [{"result": build_annotation(SPAN)["result"] + comment}],
        [build_annotation(SPAN), build_annotation({"text": ["Ann's bread"]})],
        [build_annotation()],
        [build_annotation(SPAN, was_cancelled=True)],
        [],
    ]
    data = {"question": "Where?", "text": CONTEXT}
    tasks = [
        {"id": n, "data": data, "annotations": items, "predictions": [build_annotation(SPAN)]}
        for n, items in enumerate(annotations)
    ]
    examples = read_data(tasks).examples
    assert [example.id for example in examples] == list("01234")
    assert list(map(get_labels, examples)) == [SECOND_OVEN, TWO_ANSWERS, [], None, None]


EXPECTED = (
    Example("1", "Where?", CONTEXT, "dataset", ("Oven 2",), ((36, 42),)),
    Example("2", "Why?", CONTEXT, "dataset"),
)
FRAME = pd.DataFrame(
    [
        {**RECORD, "id": 1, "answer": "Oven 2", "answer_start": 36},
        {**RECORD, "id": 2, "question": "Why?"},
    ]
)


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records"])
def test_pandas_json_layouts(tmp_path, orient):
    FRAME.to_json(tmp_path / "dataset.json", orient=orient)
    assert read_data(tmp_path / "dataset.json").examples == EXPECTED


ARRAY_ANSWERS = [
    {"text": np.array(["Oven 2"]), "answer_start": np.array([36], dtype=np.int32)},
    {"text": np.array([]), "answer_start": np.array([])},
]
IN_MEMORY_SOURCES = {
    "frame": FRAME,
    "nullable types": FRAME.convert_dtypes(),
    "id as the index": FRAME.set_index("id"),
    "arrays": FRAME.iloc[:, :3].assign(answers=ARRAY_ANSWERS),
    "columns": FRAME.to_dict("list"),
    "NumPy rows": [
        {**RECORD, "id": np.int64(1), "answers": np.array(["Oven 2"]), "start": np.float32(36)},
        {**RECORD, "id": np.int64(2), "question": np.str_("Why?"), "answers": pd.NA},
    ],
}


@pytest.mark.parametrize("source", IN_MEMORY_SOURCES.values(), ids=IN_MEMORY_SOURCES)
def test_pandas_and_numpy_values(source):
    assert read_data(source).examples == EXPECTED


def test_half_of_a_surrogate_pair_is_rejected():
    with pytest.raises(UserError, match="row 1: the context has half of a surrogate pair"):
        read_data([{"question": "Who?", "context": "Ann \ud83d"}])

import numpy as np
import pytest

import robustqa
from robustqa import Reader, UserError
from robustqa.model.qa_model import QAModel

QUESTION = "Where is the kettle?"
CONTEXT = "Halvorsen left the kettle in the attic, and the ladder stayed at the old mill."


@pytest.fixture(scope="module")
def pipe(get_tiny_model):
    return robustqa.pipeline(get_tiny_model("bert"), overrides={"compute.precision": "fp32"})


@pytest.fixture
def set_logits(monkeypatch):
    """Make the model's logits peak at a character span. Returns the windows that it is given."""

    def patch_compute_logits(start, end, null_logit=0):
        seen_windows = []

        def compute_logits(qa_model, windows):
            seen_windows.extend(windows)
            logits = {window: np.zeros((len(window), 2), np.float32) for window in windows}
            for window, values in logits.items():
                tokens = slice(window.token_start, window.token_stop)
                values[0] = null_logit
                values[window.context][window.passage.starts[tokens] == start, 0] = 10
                values[window.context][window.passage.ends[tokens] == end, 1] = 10
            return logits

        monkeypatch.setattr(QAModel, "compute_logits", compute_logits)
        return seen_windows

    return patch_compute_logits


def test_every_input_form_gives_the_same_answers(pipe):
    row = {"question": QUESTION, "context": CONTEXT}
    first, second = pipe(**row), pipe("Who?", CONTEXT)
    assert list(first) == ["score", "start", "end", "answer"]
    assert first["answer"] == CONTEXT[first["start"] : first["end"]] != ""
    assert pipe(row) == pipe([row]) == pipe(question=[QUESTION], context=CONTEXT) == first

    expected = [{**a, "score": pytest.approx(a["score"], rel=1e-4)} for a in (first, second)]
    assert pipe([row, {**row, "question": "Who?"}]) == expected
    assert pipe(question=[QUESTION, "Who?"], context=CONTEXT) == expected
    assert pipe(question=[QUESTION, "Who?"], context=[CONTEXT] * 2) == expected
    assert pipe([]) == []


def test_top_k_gives_a_list_by_descending_score(pipe, set_logits):
    set_logits(33, 38)
    first_results, second_results = pipe([QUESTION] * 2, CONTEXT, top_k=3)
    assert first_results == second_results == pipe(QUESTION, CONTEXT, top_k=3)
    assert first_results[0]["answer"] == "attic"
    scores = [result["score"] for result in first_results]
    assert len(scores) == 3
    assert scores == sorted(scores, reverse=True)


def test_only_handle_impossible_answer_abstains(get_tiny_model, set_logits):
    pipe = robustqa.pipeline(
        Reader.load(get_tiny_model("bert"), overrides=["decoding.no_answer_threshold=0"])
    )
    set_logits(33, 38, null_logit=11)
    assert pipe(QUESTION, CONTEXT)["answer"] == "attic"
    no_answer, span = pipe(QUESTION, CONTEXT, handle_impossible_answer=True, top_k=2)
    expected_score = pytest.approx(1 / (1 + np.exp(-2)), abs=0.01)
    assert no_answer == {"score": expected_score, "start": 0, "end": 0, "answer": ""}
    assert span["answer"] == "attic"
    set_logits(33, 38, null_logit=9)
    assert pipe(QUESTION, CONTEXT, handle_impossible_answer=True)["answer"] == "attic"


def test_max_answer_len_is_15_by_default(pipe, set_logits):
    context = " ".join(["kettle"] * 15 + ["attic"])
    set_logits(0, len(context))
    assert pipe(QUESTION, context, max_answer_len=16)["answer"] == context
    assert pipe(QUESTION, context)["answer"] != context
    set_logits(len("kettle "), len(context))
    assert pipe(QUESTION, context)["answer"] == context.removeprefix("kettle ")


def test_answers_are_aligned_to_words(pipe, set_logits):
    set_logits(3, 9)
    assert pipe(QUESTION, CONTEXT)["answer"] == "Halvorsen"
    assert pipe(QUESTION, CONTEXT, align_to_words=False)["answer"] == "vorsen"


@pytest.mark.parametrize(
    ("options", "length", "overlap"),
    [({}, 384, 128), ({"max_seq_len": 64}, 64, 32), ({"max_seq_len": 64, "doc_stride": 8}, 64, 8)],
)
def test_max_seq_len_and_doc_stride_size_the_windows(pipe, set_logits, options, length, overlap):
    windows = set_logits(0, 6)
    pipe(QUESTION, "kettle " * 500, **options)
    assert (len(windows[0]), windows[0].token_stop - windows[1].token_start) == (length, overlap)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"top_k": 0}, "top_k must be 1 or more"),
        ({"max_answer_len": 0}, "max_answer_len must be 1 or more"),
        ({"max_seq_len": 64, "doc_stride": 60}, "doc_stride=60"),
        ({"context": [CONTEXT] * 2}, "question has 1 items and context has 2"),
        ({"context": [[CONTEXT]]}, "must be one string"),
        ({"context": None}, "expected a dict with the keys"),
        ({"context": float("nan")}, "the context must be a string"),
    ],
)
def test_invalid_arguments_are_named(pipe, arguments, cause):
    with pytest.raises(UserError, match=cause):
        pipe(**{"question": QUESTION, "context": CONTEXT, **arguments})

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from attrs import evolve, frozen
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import build_input_format, load_qa_model, read_examples

from robustqa import Example, UserError
from robustqa.data.windows import NO_ANSWER, InputFormat
from robustqa.experiment.schema import Decoding
from robustqa.model.decoding import decode
from robustqa.plugin.component import Component, ComponentSpec
from robustqa.records import Span

CASES = Path(__file__).parents[1] / "cases"
FORMATTERS = ["prefix", "swap", "short_chunks"]
COMBINATIONS = [names for size in range(4) for names in itertools.combinations(FORMATTERS, size)]
WORDS = [
    "kettle",
    "North",
    "12",
    "cafe\u0301",
    "İz",
    "[SEP]",
    "</s>",
    "🚚",
    "二楼",
    "x-ray",
    "ﬁn",
    ".",
]
SEPARATORS = [" ", "  ", "\n", "\r\n", "\t", "\u00a0"]


@pytest.fixture(scope="module", params=["bert", "roberta"])
def qa_model(request, get_tiny_model):
    return load_qa_model(get_tiny_model(request.param))


def build_windows(qa_model, window_format, examples):
    return qa_model.create_window_builder(window_format).build_windows(examples)


def build_oracle_logits(windows):
    """Return logits whose maximum is at each window's label."""
    logits = {window: np.zeros((len(window), 2), np.float32) for window in windows}
    for window, values in logits.items():
        values[window.label, (0, 1)] = 10
    return logits


def decode_labels(windows, alternatives=0):
    return decode(
        [windows], build_oracle_logits(windows), Decoding(max_answer_tokens=40), alternatives
    )


@st.composite
def labelled_examples(draw):
    word_count = draw(st.sampled_from([1, 3, 40, 300]))
    rng = draw(st.randoms(use_true_random=True))
    pieces = [rng.choice(options) for _ in range(word_count) for options in (SEPARATORS, WORDS)]
    first = draw(st.integers(0, word_count - 1))
    last = min(word_count - 1, first + draw(st.integers(0, 2)))
    span = Span(len("".join(pieces[: 2 * first + 1])), len("".join(pieces[: 2 * last + 2])))
    question = " ".join(rng.choices(WORDS, k=draw(st.sampled_from([1, 5, 200]))))
    return Example("id", question, "".join(pieces), "logs", ("gold",), (span,))


@pytest.mark.parametrize("formatters", COMBINATIONS, ids="+".join)
@settings(max_examples=25)
@given(example=labelled_examples())
def test_every_labelled_span_decodes_back_to_its_answer(qa_model, formatters, example):
    (windows,) = build_windows(qa_model, build_input_format(*formatters), [example])
    covered = {
        token for window in windows for token in range(window.token_start, window.token_stop)
    }
    assert covered == set(range(len(windows[0].passage.ids)))
    assert max(map(len, windows)) <= (120 if "short_chunks" in formatters else 384)
    labelled = [window for window in windows if window.label != NO_ANSWER]
    assert labelled
    for window_subset in [windows, *([window] for window in labelled)]:
        answer = decode_labels(window_subset)
        assert (answer.start, answer.end) == example.spans[0]


@pytest.mark.parametrize("formatters", [(), ("swap",), ("prefix", "short_chunks")], ids="+".join)
@pytest.mark.parametrize("case", ["01", "02", "03", "04", "05", "07", "08", "09", "10", "15", "16"])
def test_the_case_files_decode_to_their_spans(qa_model, case, formatters):
    (path,) = CASES.glob(f"{case}_*")
    expected = json.loads((CASES / "expected.json").read_text())[path.name]["questions"]
    answers = map(
        decode_labels, build_windows(qa_model, build_input_format(*formatters), read_examples(path))
    )
    assert [[a.start, a.end] for a in answers] == [question["span"] for question in expected]


@pytest.mark.parametrize("swap", [False, True])
def test_a_window_equals_the_tokenizer_pair_encoding(qa_model, swap):
    texts = ["logs: Where is the kettle?", "We left the kettle in the attic."]
    example = Example("id", "Where is the kettle?", texts[1], "logs")
    ((window,),) = build_windows(
        qa_model, build_input_format("prefix", *["swap"] * swap), [example]
    )
    expected = qa_model.tokenizer(*(texts[::-1] if swap else texts), return_token_type_ids=True)
    assert window.get_tokens().tolist() == [expected["input_ids"], expected["token_type_ids"]]


def test_a_window_with_part_of_an_answer_has_no_label(get_tiny_model):
    context = " ".join(["kettle"] * 30)
    example = Example("id", "where", context, None, ("gold",), (Span(7 * 10, 7 * 13 - 1),))
    (windows,) = build_windows(
        load_qa_model(get_tiny_model("bert")), build_input_format(length=16, overlap=4), [example]
    )
    assert [(w.token_start, w.token_stop, w.label) for w in windows] == [
        (0, 12, NO_ANSWER),
        (8, 20, (5, 7)),
        (16, 28, NO_ANSWER),
        (24, 30, NO_ANSWER),
    ]


def test_step_sets_the_stride_between_windows(get_tiny_model):
    example = Example("id", "where", " ".join(["kettle"] * 200))
    (windows,) = build_windows(
        load_qa_model(get_tiny_model("bert")), build_input_format(length=120, step=40), [example]
    )
    assert [window.token_start for window in windows] == [0, 40, 80, 120]


@pytest.mark.parametrize(("question", "context"), [(" ", "red barn"), ("where", " ")])
def test_a_blank_question_or_context_has_no_windows(qa_model, question, context):
    assert build_windows(qa_model, build_input_format(), [Example("id", question, context)]) == [[]]


def test_a_truncated_question_is_reported(qa_model, caplog):
    build_windows(qa_model, build_input_format(), read_examples(CASES / "03_long_question.json"))
    assert "longq-1 (to 128 tokens)" in caplog.text


def test_alternatives_are_limited_to_the_non_overlapping_spans(get_tiny_model):
    (windows,) = build_windows(
        load_qa_model(get_tiny_model("bert")),
        build_input_format(),
        [Example("id", "?", "red barn")],
    )
    best = decode_labels(windows, alternatives=19)
    assert {answer.text for answer in (best, *best.alternatives)} == {"red", "barn"}


def test_a_formatter_cannot_change_the_context():
    @frozen
    class UppercaseFormatter:
        def format(self, prompt):
            return evolve(prompt, context=prompt.context.upper())

    spec = ComponentSpec(
        kind="formatter",
        name="uppercase",
        cls=UppercaseFormatter,
        package="test_plugin",
        version=None,
        source_digest="",
    )
    with pytest.raises(UserError, match=r"'uppercase' from test_plugin.*context unchanged"):
        InputFormat(formatters=[Component(spec, UppercaseFormatter())]).build_prompt(
            Example("id", "?", "text")
        )

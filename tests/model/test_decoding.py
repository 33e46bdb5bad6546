import math
import re

import numpy as np
import pytest
from attrs import evolve
from support.models import build_input_format, load_qa_model

from robustqa import Answer, Example
from robustqa.experiment.schema import Decoding
from robustqa.model.abstention import apply_threshold, fit_threshold
from robustqa.model.decoding import decode
from robustqa.scoring.scores import score_texts


def score_spans_by_brute_force(windows, logits, decoding):
    """Each span's best score over the windows, and the null_score score."""
    spans, null_scores = {}, []
    for window in windows:
        values = logits[window].astype(float)
        if decoding.score == "probabilities":
            values -= np.log(np.exp(values).sum(0))
        null_scores.append(values[0].sum())
        shift = window.context.start - window.token_start
        for first in range(window.token_start, window.token_stop):
            for last in range(first, window.token_stop):
                if decoding.min_answer_tokens <= last - first + 1 <= decoding.max_answer_tokens:
                    span = int(window.passage.starts[first]), int(window.passage.ends[last])
                    score = values[first + shift, 0] + values[last + shift, 1]
                    spans[span] = max(score, spans.get(span, -math.inf))
    return spans, min(null_scores)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "decoding",
    [
        Decoding(),
        Decoding(min_answer_tokens=2, max_answer_tokens=30),
        Decoding(score="probabilities"),
    ],
)
def test_decoding_matches_brute_force(get_tiny_model, decoding, seed):
    rng = np.random.default_rng(seed)
    context = " ".join(rng.choice(["kettle", "attic", "garden"], 90))
    window_builder = load_qa_model(get_tiny_model("bert")).create_window_builder(
        build_input_format(*["swap"] * (seed % 2), length=40, overlap=12)
    )
    (windows,) = window_builder.build_windows([Example("id", "where is the kettle", context)])
    logits = {window: rng.normal(0, 2, (len(window), 2)).astype(np.float32) for window in windows}

    best = decode([windows], logits, decoding, max_alternatives=99)

    spans, null_score = score_spans_by_brute_force(windows, logits, decoding)
    total = math.exp(null_score) + sum(map(math.exp, spans.values()))
    expected, covered = {}, set()
    for start, end in sorted(spans, key=spans.get, reverse=True):
        if covered.isdisjoint(range(start, end)):
            text = context[start:end]
            occurrences = [span for span in spans if context[slice(*span)] == text]
            expected[text] = sum(math.exp(spans[span]) for span in occurrences) / total
            covered.update(*(range(*span) for span in occurrences))
    actual = {answer.text: answer.score for answer in (best, *best.alternatives)}
    assert actual == pytest.approx(expected, rel=1e-4)
    assert (best.start, best.end) == max(spans, key=spans.get)
    assert best.no_answer_margin == pytest.approx(null_score - max(spans.values()), abs=1e-4)
    assert best.no_answer_score == pytest.approx(math.exp(null_score) / total, rel=1e-4)
    assert decode([windows], logits, decoding) == evolve(best, alternatives=())


def decode_with_peaks(window_builder, contexts, peaks, null_logit=0):
    """Decode logits that are 0 except at each occurrence of the texts in `peaks`."""
    groups = window_builder.build_windows([Example("id", "who", context) for context in contexts])
    logits = {}
    for (window,) in groups:
        values = logits[window] = np.zeros((len(window), 2), np.float32)
        values[0] = null_logit
        for text, logit in peaks.items():
            for match in re.finditer(text, window.passage.text):
                values[window.context][window.passage.starts == match.start(), 0] = logit
                values[window.context][window.passage.ends == match.end(), 1] = logit
    return decode(groups, logits, Decoding(max_answer_tokens=12), max_alternatives=99)


@pytest.fixture(scope="module", params=["bert", "roberta"])
def window_builder(request, get_tiny_model):
    return load_qa_model(get_tiny_model(request.param)).create_window_builder(build_input_format())


def test_copies_of_a_context_do_not_divide_the_score(window_builder):
    context = "We left the kettle in the attic, and the ladder stayed at the old mill."
    single = decode_with_peaks(window_builder, [context], {"attic": 7})
    assert single.score > 0.97
    for contexts in ([context] * 5, [" ".join([context] * 5)]):
        repeated = decode_with_peaks(window_builder, contexts, {"attic": 7})
        assert (repeated.text, repeated.score) == ("attic", pytest.approx(single.score, abs=0.01))
        assert not any("attic" in other.text for other in repeated.alternatives)


def test_the_best_span_is_chosen_by_its_logits_and_not_by_its_summed_score(window_builder):
    best = decode_with_peaks(
        window_builder, ["the attic", *["the mill"] * 5], {"attic": 7, "mill": 6.5}
    )
    assert [best.text, best.alternatives[0].text] == ["attic", "mill"]
    assert best.alternatives[0].score > best.score


@pytest.mark.parametrize(("word", "fragment"), [("Halvorsen", "vorsen"), ("Halvorsen", "Hal")])
def test_alternatives_are_word_aligned(window_builder, word, fragment):
    context = f"the attic . {word} , 2.5 , किताब !"
    best = decode_with_peaks(
        window_builder, [context], {"attic": 9, fragment: 5, "5": 4, "ब": 3, "!": 2}
    )
    assert best.text == "attic"
    texts = [other.text for other in best.alternatives]
    assert {part for text in texts for part in text.split()} <= set(context.split())
    assert all(any(map(str.isalnum, text)) for text in texts)
    assert word in texts[0]


def test_an_abstention_has_the_probability_of_no_answer(window_builder):
    best = decode_with_peaks(window_builder, ["attic"] * 2, {"attic": 7}, null_logit=7)
    assert apply_threshold(best, None) == apply_threshold(best, 0) == best
    abstention = apply_threshold(best, -1, max_alternatives=3)
    assert (abstention.text, abstention.start) == ("", None)
    assert abstention.score == pytest.approx(1 / 3, abs=0.01)
    assert [(a.text, a.score) for a in abstention.alternatives] == [("attic", best.score)]


@pytest.mark.parametrize("seed", range(5))
def test_the_fitted_threshold_maximizes_f1(seed):
    rng = np.random.default_rng(seed)
    examples = [Example(str(n), "?", "x y", "d", ("x",) * (n % 2)) for n in range(40)]
    answers = [
        Answer(rng.choice(["x", "y", "x y"]), 0, 1, 0.5, (), round(rng.normal(3 - 2 * (n % 2)), 1))
        for n in range(40)
    ]

    def compute_f1(threshold):
        texts = [apply_threshold(answer, threshold).text for answer in answers]
        return score_texts(examples, texts)["pooled"]["f1"]

    assert compute_f1(fit_threshold(examples, answers)) == pytest.approx(
        max(map(compute_f1, np.arange(-5, 9, 0.05)))
    )

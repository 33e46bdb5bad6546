import math

import numpy as np
import pytest
import torch
from attrs import evolve, frozen
from hypothesis import given
from hypothesis import strategies as st
from support.engine import list_stages
from support.models import build_input_format, load_qa_model

import robustqa
from robustqa import Example, Span, UserError
from robustqa.data.windows import NO_ANSWER
from robustqa.training.step import compute_span_loss
from robustqa_plugins.mentions import Mentions
from robustqa_plugins.word_dropout import WordDropout


def make_example(context, answer, question="Who?"):
    start = context.index(answer)
    span = Span(start, start + len(answer))
    return Example("q", question, context, answers=(answer,), spans=(span,))


def apply_augmenter(augmenter, *examples, seed=0):
    return list(augmenter.augment(examples, np.random.default_rng(seed)))


@pytest.mark.parametrize(
    ("context", "answer", "expected"),
    [
        ("Ada met ADA, not Adam or Nada. Ada left.", "Ada", [(8, 11), (31, 34)]),
        ("C++ (1.5) or CCC 125, then C++ (1.5)", "C++ (1.5)", [(27, 36)]),
        ("Only Ada.", "Ada", []),
    ],
)
def test_mentions_match_other_occurrences_at_word_boundaries(context, answer, expected):
    example = make_example(context, answer)
    assert apply_augmenter(Mentions(), example) == [evolve(example, mentions=tuple(expected))]


def test_unanswerable_question_has_no_mentions():
    example = Example("q", "Who?", "Nobody.")
    assert apply_augmenter(Mentions(), example) == [example]


@given(st.lists(st.text("abc", min_size=1), min_size=1), st.integers(0, 99))
def test_word_dropout_keeps_original_and_only_removes_words(words, seed):
    example = make_example("Ada left.", "Ada", " ".join(words))
    original, *copies = apply_augmenter(WordDropout(copies=2, rate=0.5), example, seed=seed)
    assert (original, len(copies)) == (example, 2)
    for copy in copies:
        remaining = iter(words)
        assert copy.question
        assert all(word in remaining for word in copy.question.split())
        assert evolve(copy, question=example.question) == example


def test_word_dropout_uses_given_probability():
    _, copy = apply_augmenter(
        WordDropout(copies=1, rate=0.3), make_example("Ada left.", "Ada", "why " * 5000)
    )
    assert len(copy.question.split()) == pytest.approx(3500, abs=100)


def test_window_labels_include_contained_mentions(get_tiny_model):
    filler = "a " * 30
    (example,) = apply_augmenter(Mentions(), make_example(f"b {filler}b a b {filler}", "b", "a"))
    builder = load_qa_model(get_tiny_model("bert")).create_window_builder(
        build_input_format(length=24, overlap=0)
    )
    (windows,) = builder.build_windows([example])
    assert [window.labels for window in windows] == [
        ((3, 3),),
        ((14, 14), (16, 16)),
        (NO_ANSWER,),
        (NO_ANSWER,),
    ]


def test_span_loss_sums_gold_span_probabilities(get_tiny_model):
    builder = load_qa_model(get_tiny_model("bert")).create_window_builder(build_input_format())
    ((window,),) = builder.build_windows([make_example("b a b", "b")])
    starts, ends = [0.1, 0.2, 0.3, 0.4], [0.05, 0.15, 0.2, 0.6]
    logits = torch.tensor([starts, ends]).log().T.expand(2, -1, -1)
    windows = [evolve(window, labels=((1, 2),)), evolve(window, labels=((0, 1), (2, 3)))]
    expected = [-math.log(0.2 * 0.2), -math.log(0.4 * 0.75)]
    assert compute_span_loss(logits, windows).tolist() == pytest.approx(expected)


def test_augmenter_affects_only_its_stage_training_data(experiment, home):
    stage = {"train": ["train"], "evaluate": ["val"], "epochs": 1, "batch_size": 1}
    augmented_stage = {**stage, "augmenters": {"word_dropout": {"copies": 1}}}
    experiment["stages"] = {"augmented": augmented_stage, "baseline": stage}
    augmented, baseline = list_stages(robustqa.run(experiment))
    assert augmented["steps"] > 1.8 * baseline["steps"]
    counts = {result["scores"]["val"]["pooled"]["questions"] for result in (augmented, baseline)}
    assert len(counts) == 1


def test_empty_augmenter_output_error_names_augmenter(experiment, home):
    @frozen
    class DropAll:
        def augment(self, examples, rng):
            return []

    @robustqa.hookimpl
    def robustqa_augmenters():
        return {"drop_all": DropAll}

    experiment["stages"]["train"]["augmenters"] = {"drop_all": {}}
    with pytest.raises(UserError, match=r"drop_all.*at least one"):
        robustqa.run(experiment, plugins=[robustqa_augmenters])


def test_augmented_unanswerable_questions_enable_abstention(experiment, home):
    @frozen
    class AddUnanswerable:
        def augment(self, examples, rng):
            return [*examples, *(evolve(e, question="?", answers=(), spans=()) for e in examples)]

    @robustqa.hookimpl
    def robustqa_augmenters():
        return {"add_unanswerable": AddUnanswerable}

    experiment["sweep"] = {"stages.train.augmenters": [{}, {"add_unanswerable": {}}]}
    result = robustqa.run(experiment, plugins=[robustqa_augmenters])
    assert [robustqa.Reader.load(s["model"]).can_abstain for s in list_stages(result)] == [
        False,
        True,
    ]


def test_keep_start_excludes_keep_best(experiment):
    experiment["stages"]["train"] |= {"keep_start": 0.5, "keep_best": "val"}
    with pytest.raises(UserError, match=r"stages\.train\.keep_start.*keep_best"):
        robustqa.run(experiment)

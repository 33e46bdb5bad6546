import json
import shutil

import pytest

import robustqa
from robustqa import Reader
from robustqa.experiment.layers import get_builtin_directory
from robustqa.experiment.loader import load_variants
from robustqa.model.settings import DEFAULT_NO_ANSWER_THRESHOLD, ModelSettings
from robustqa.plugin.registry import Registry

QUESTION = "Where is the kettle?"
CONTEXT = "We left the kettle in the attic."
ALWAYS_ABSTAIN = {"decoding.no_answer_threshold": -100}


@pytest.fixture(scope="module")
def abstaining_checkpoint(get_tiny_model, tmp_path_factory):
    """A checkpoint without robustqa.json, whose logits peak at the first token (no answer)."""
    import torch
    import transformers

    directory = shutil.copytree(
        get_tiny_model("bert"), tmp_path_factory.mktemp("abstaining") / "model"
    )
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(directory)
    with torch.no_grad():
        model.bert.embeddings.position_embeddings.weight[0, 0] = 100
        model.qa_outputs.weight[:, 0] = 5
    model.save_pretrained(directory)
    return directory


def build_row(domain, answers):
    return {"question": QUESTION, "context": CONTEXT, "domain": domain, "answers": answers}


def test_a_checkpoint_without_settings_abstains_unless_always_answer_is_set(abstaining_checkpoint):
    reader = Reader.load(abstaining_checkpoint)
    answering_reader = Reader.load(abstaining_checkpoint, always_answer=True)
    assert (reader.can_abstain, answering_reader.can_abstain) == (True, False)

    answer, best = reader.answer(QUESTION, CONTEXT), answering_reader.answer(QUESTION, CONTEXT)
    assert (answer.text, answer.start, answer.end) == ("", None, None)
    assert answer.no_answer_margin > DEFAULT_NO_ANSWER_THRESHOLD
    assert answer.alternatives[0].text == best.text != ""


def test_the_best_span_is_an_alternative_even_if_it_is_the_only_span(abstaining_checkpoint):
    reader = Reader.load(abstaining_checkpoint)
    assert [other.text for other in reader.answer(QUESTION, "attic").alternatives] == ["attic"]
    assert reader.answer(QUESTION, "attic", alternatives=0).alternatives == ()


def test_always_answer_takes_precedence_over_overrides(get_tiny_model):
    reader = Reader.load(get_tiny_model("bert"), overrides=ALWAYS_ABSTAIN, always_answer=True)
    assert reader.answer(QUESTION, CONTEXT).text != ""


def test_a_saved_model_keeps_its_decoding(tmp_path):
    assert ModelSettings.read(tmp_path).decoding.max_answer_tokens == 64
    saved = {"max_answer_tokens": 15, "no_answer_threshold": None}
    (tmp_path / "robustqa.json").write_text(json.dumps({"decoding": saved}))
    decoding = ModelSettings.read(tmp_path).decoding
    assert (decoding.max_answer_tokens, decoding.no_answer_threshold) == (15, None)


def test_builtin_experiments_limit_answers_to_15_tokens(full_suite_directory):
    limits = {
        variant.experiment.decoding.max_answer_tokens
        for path in get_builtin_directory().glob("*.json")
        for variant in load_variants(
            f"builtin:{path.stem}", Registry(), suite="full", data_dir=full_suite_directory
        )
    }
    assert limits == {15}


def test_a_data_set_without_unanswerable_questions_is_scored_by_best_span(abstaining_checkpoint):
    best = Reader.load(abstaining_checkpoint, always_answer=True).answer(QUESTION, CONTEXT).text
    rows = [
        {"id": "1", **build_row("answerable", [best])},
        {"id": "2", **build_row("mixed", [best])},
        {"id": "3", **build_row("mixed", []), "question": "Who?"},
    ]
    scores = robustqa.evaluate(abstaining_checkpoint, rows)["datasets"]
    assert scores["answerable"]["em"] == 100
    assert (scores["mixed"]["answerable"]["em"], scores["mixed"]["unanswerable"]["em"]) == (0, 100)


def test_scoring_unanswerable_questions_without_a_threshold_warns(get_tiny_model, caplog):
    rows = [build_row("mixed", ["attic"]), {**build_row("mixed", []), "question": "Who?"}]
    robustqa.evaluate(Reader.load(get_tiny_model("bert"), always_answer=True), rows)
    assert "cannot abstain" in caplog.text

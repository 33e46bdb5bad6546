import itertools
import json
import shutil

import numpy as np
import pandas
import pytest
import torch
import transformers
from support.models import CASES, load_qa_model, read_examples
from typer.testing import CliRunner

import robustqa
from robustqa import Reader, UserError
from robustqa.cli.app import app

CONTEXT = "Dear friend, we left the kettle in the attic. Each ladder shall stay at the old mill!"
FP32 = {"compute.precision": "fp32"}


@pytest.fixture(scope="module")
def reader(get_tiny_model):
    return Reader.load(get_tiny_model("bert"), overrides=FP32)


@pytest.fixture
def model(get_tiny_model, tmp_path):
    return shutil.copytree(get_tiny_model("bert"), tmp_path / "model")


def write_settings(model, **settings):
    (model / "robustqa.json").write_text(json.dumps(settings))
    return model


def test_answers_are_disjoint_slices_with_descending_scores(model):
    reader = Reader.load(model, overrides={"decoding.max_answer_tokens": 3})
    best = reader.answer("Where is the kettle?", CONTEXT, alternatives=5)
    answers = [best, *best.alternatives]
    assert [CONTEXT[a.start : a.end] for a in answers] == [a.text for a in answers]
    assert len({a.text for a in answers}) == 6
    assert all(a.end <= b.start or b.end <= a.start for a, b in itertools.combinations(answers, 2))
    scores = [a.score for a in best.alternatives]
    assert scores == sorted(scores, reverse=True)
    assert 0 < sum(a.score for a in answers) < 1


def test_a_batch_gives_the_answers_of_single_questions(reader, experiment):
    pairs = [(e.question, e.context) for e in read_examples(*experiment["data"]["val"].values())]
    for batched, pair in zip(reader.answer_many(pairs), pairs, strict=True):
        single = reader.answer(*pair)
        assert (batched.text, batched.score) == (single.text, pytest.approx(single.score, rel=1e-4))


def test_strings_from_a_numpy_array_are_strings(reader):
    pair = "Where is the kettle?", "We left the kettle in the attic."
    assert reader.answer(*np.array(pair)) == reader.answer(*pair)


@pytest.mark.parametrize("item", ["ab", ("Where?",), {"question": "Where?"}, ("a", "b", "c")])
def test_an_item_that_is_not_two_strings_is_named(reader, item):
    with pytest.raises(UserError, match="Item 1: expected a question and a context"):
        reader.answer_many([("Where?", "In the attic."), item])


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (None, r"must be a string, but is None"),
        (float("nan"), r"must be a string, but is nan"),
        (pandas.NA, r"must be a string, but is <NA>"),
        (b"bytes", r"must be a string, but is b'bytes'"),
        ({"text": "attic"}, r"must be a string, but is \{'text'"),
        ("ab\ud83d", r"has an unpaired surrogate, '\\ud83d', at index 2"),
    ],
    ids=["none", "nan", "pandas_na", "bytes", "dict", "surrogate"],
)
def test_a_value_that_is_not_text_is_rejected_by_name(reader, value, cause):
    for context in (value, [CONTEXT, value]):
        with pytest.raises(UserError, match=f"Item 0: the context {cause}"):
            reader.answer("Where?", context)
    with pytest.raises(UserError, match=f"Item 0: the question {cause}"):
        reader.answer(value, CONTEXT)
    with pytest.raises(UserError, match=f"Item 1: the context {cause}"):
        reader.answer_many([("Where?", CONTEXT), robustqa.Example("id", "Where?", value)])
    if value is not None:
        with pytest.raises(UserError, match=f"Item 0: the domain {cause}"):
            reader.answer("Where?", CONTEXT, domain=value)


def test_a_batch_takes_several_contexts_for_each_question(reader):
    barrel = "item barrel ; moved to porch ;"
    pairs = [("Where?", ["", barrel]), ("Who?", []), ("What?", CONTEXT), ("When?", [CONTEXT, ""])]
    answers = reader.answer_many(pairs, alternatives=0)
    assert [answer.context_index for answer in answers] == [1, 0, 0, 0]
    assert [answer.text for answer in answers] == [
        reader.answer("Where?", barrel).text,
        "",
        reader.answer("What?", CONTEXT).text,
        reader.answer("When?", CONTEXT).text,
    ]
    rows = [{"question": question, "context": context} for question, context in pairs]
    assert reader.answer_many(rows, alternatives=0) == answers


def test_one_question_over_several_contexts(reader):
    contexts = ["item barrel ; moved to porch ;", "", CONTEXT]
    best = reader.answer("Where is the kettle?", contexts, alternatives=1000)
    answers = [best, *best.alternatives]
    assert {a.context_index for a in answers} == {0, 2}
    assert all(contexts[a.context_index][a.start : a.end] == a.text for a in answers)
    assert best.text == reader.answer("Where is the kettle?", contexts[best.context_index]).text
    assert sum(a.score for a in answers) <= 1


def test_stream_reads_its_input_lazily(reader):
    counter = itertools.count()
    next(reader.stream(("Where?", CONTEXT * 100) for _ in counter))
    assert next(counter) < 50


def test_a_context_of_a_million_characters(reader):
    context = CONTEXT * (1_000_000 // len(CONTEXT) + 1)
    answer = reader.answer("Where is the kettle?", context)
    assert answer.text == context[answer.start : answer.end] != ""


def test_empty_contexts_get_no_answer_and_a_warning(reader, tmp_path, caplog):
    robustqa.predict(reader, CASES / "13_empty_context.jsonl", tmp_path / "out.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [(row["text"], row["start"]) for row in rows[:2]] == [("", None)] * 2
    assert rows[2]["text"]
    assert "emp-1, emp-2" in caplog.text


def test_an_empty_question_gets_no_answer_and_a_warning(reader, caplog):
    assert reader.answer(" ", CONTEXT).text == ""
    assert "the question or the context is empty: item 0" in caplog.text


def test_non_finite_logits_name_the_example(model):
    reader = Reader.load(model)
    reader.predictor.qa_model.model.qa_outputs.bias.data.fill_(torch.nan)
    with pytest.raises(UserError, match="example 'item 0' contain NaN"):
        reader.answer("Where?", CONTEXT)


@pytest.mark.parametrize("suffix", [".json", ".csv", ".jsonl"])
def test_score_on_saved_predictions_equals_evaluate(reader, experiment, tmp_path, suffix):
    files = list(experiment["data"]["val"].values())
    robustqa.predict(reader, files, tmp_path / f"out{suffix}")
    expected = robustqa.evaluate(reader, files)
    assert expected["pooled"]["f1"] > 0
    assert robustqa.score(tmp_path / f"out{suffix}", files)["datasets"] == expected["datasets"]


def test_the_commands_evaluate_predict_and_score_agree(
    run_cli, get_tiny_model, experiment, tmp_path
):
    def invoke(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
        return json.loads(result.stdout)

    data, output = experiment["data"]["val"]["logs"], tmp_path / "out.csv"
    evaluated = invoke("evaluate", get_tiny_model("bert"), data)
    invoke("predict", get_tiny_model("bert"), data, "--output", output)
    assert invoke("score", output, data)["pooled"] == evaluated["pooled"]
    rejected = run_cli("predict", get_tiny_model("bert"), data, "--output", output, check=False)
    assert "--overwrite" in rejected.stderr


def test_predict_never_replaces_an_input(reader, experiment, model):
    data = experiment["data"]["val"]["logs"]
    for source, output in [(reader, data), (model, model / "config.json")]:
        with pytest.raises(UserError, match="would replace the input"):
            robustqa.predict(source, data, output, overwrite=True)


def test_a_saved_model_applies_its_formatters(reader, model, caplog):
    prefix = {"name": "prefix", "package": "robustqa", "options": {}}
    prefixed = Reader.load(
        write_settings(model, formatters=[prefix], domains=["logs"]), overrides=FP32
    )
    assert prefixed.answer("Where?", CONTEXT, domain="logs") == reader.answer(
        "logs: Where?", CONTEXT
    )
    assert not caplog.text
    assert prefixed.answer("Where?", CONTEXT, domain="new") == reader.answer("new: Where?", CONTEXT)
    assert "'new' is not among them" in caplog.text
    assert prefixed.answer("Where?", CONTEXT) == reader.answer("Where?", CONTEXT)
    assert "no domain was given" in caplog.text


def test_a_missing_plugin_is_named_by_its_package(model):
    write_settings(model, formatters=[{"name": "rhyme", "package": "qa-poetry", "options": {}}])
    with pytest.raises(UserError, match="'rhyme' from qa-poetry"):
        Reader.load(model)


def test_pickled_weights_are_rejected(model):
    (model / "model.safetensors").unlink()
    torch.save({}, model / "pytorch_model.bin")
    with pytest.raises(UserError, match="pickled weights are never loaded"):
        Reader.load(model)


def test_remote_code_is_rejected_and_never_executed(model):
    (model / "custom.py").write_text(f"open({str(model / 'ran')!r}, 'w')")
    auto_map = {"AutoConfig": "custom.Config", "AutoModelForQuestionAnswering": "custom.Model"}
    (model / "config.json").write_text(json.dumps({"model_type": "custom", "auto_map": auto_map}))
    with pytest.raises(UserError, match="does not load"):
        Reader.load(model)
    assert not (model / "ran").exists()


def test_no_kernel_comes_from_the_hub_even_if_the_config_names_one(model):
    config = json.loads((model / "config.json").read_text())
    config["attn_implementation"] = "kernels-community/no-such-kernel"
    (model / "config.json").write_text(json.dumps(config))
    loaded = load_qa_model(model, packed=False).model
    assert loaded.config._attn_implementation == "sdpa"
    assert not loaded.use_kernels


def test_a_model_without_an_answer_head_is_rejected(model):
    transformers.AutoModel.from_pretrained(model).save_pretrained(model)
    with pytest.raises(UserError, match="no trained answer head"):
        Reader.load(model)


@pytest.mark.parametrize(
    ("file", "cause"), [("tokenizer.json", "no tokenizer"), ("config.json", "no config")]
)
def test_an_incomplete_directory_is_rejected(model, file, cause):
    (model / file).unlink()
    with pytest.raises(UserError, match=cause):
        Reader.load(model)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("decoding.max_anser_tokens=3", "Did you mean 'max_answer_tokens'"),
        ("seed=3", "only windows, decoding, compute"),
        ("windows.length=600", "too long for the model"),
    ],
)
def test_bad_overrides_are_explained(model, setting, cause):
    with pytest.raises(UserError, match=cause):
        Reader.load(model, overrides=[setting]).answer("Where?", CONTEXT)

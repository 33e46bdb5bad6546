import json

import numpy as np
import onnxruntime
import pytest
import torch
from support.checkpoints import build_tokenizer, save_checkpoint
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

import robustqa
from robustqa import UserError
from robustqa.exporters import onnx_model

CONTEXT = "Dear friend, we left the kettle in the old mill. "


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_onnx_matches_torch_at_every_shape(get_tiny_model, tmp_path, architecture):
    output = tmp_path / "onnx"
    result = robustqa.export(get_tiny_model(architecture), output)

    assert {"model.onnx", "tokenizer.json", "robustqa.json", "README.md"} <= set(result["files"])
    assert result["largest_difference"] < 1e-4
    assert json.loads((output / "robustqa.json").read_text())["windows"]["length"] == 384
    tokenizer = AutoTokenizer.from_pretrained(output)
    session = onnxruntime.InferenceSession(output / "model.onnx")
    names = [node.name for node in session.get_inputs()]
    assert ("token_type_ids" in names) == (architecture == "bert")
    model = AutoModelForQuestionAnswering.from_pretrained(get_tiny_model(architecture))
    for repeats in ([1], [2, 2], [30], [1, 9, 4, 20, 2]):
        contexts = [CONTEXT * count for count in repeats]
        batch = tokenizer(["Where?"] * len(repeats), contexts, padding=True, return_tensors="pt")
        start, end = session.run(None, {name: batch[name].numpy() for name in names})
        with torch.no_grad():
            expected = model(**{name: batch[name] for name in names})
        mask = batch["attention_mask"].bool().numpy()
        np.testing.assert_allclose(start[mask], expected.start_logits.numpy()[mask], atol=1e-4)
        np.testing.assert_allclose(end[mask], expected.end_logits.numpy()[mask], atol=1e-4)


def test_bigbirds_graph_takes_token_types_and_masks_neither_text(tmp_path):
    """Its tokenizer does not declare token types, like those of ALBERT and Splinter."""
    directory = save_checkpoint(tmp_path / "model", "big_bird", build_tokenizer("BigBird"))
    robustqa.export(directory, tmp_path / "onnx")
    session = onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx")
    batch = AutoTokenizer.from_pretrained(tmp_path / "onnx")(CONTEXT, "Where?", return_tensors="pt")
    assert batch["token_type_ids"].max() == 1
    start, _ = session.run(None, {name: values.numpy() for name, values in batch.items()})
    model = AutoModelForQuestionAnswering.from_pretrained(directory)
    expected = model(**batch, question_lengths=torch.tensor([[1]])).start_logits
    np.testing.assert_allclose(start, expected.detach(), atol=1e-4)


def test_a_graph_with_different_logits_is_not_written(get_tiny_model, tmp_path, monkeypatch):
    write_graph = onnx_model._write_graph

    def write_graph_then_change_bias(qa_model, source, path):
        write_graph(qa_model, source, path)
        qa_model.model.qa_outputs.bias.data += 1

    monkeypatch.setattr(onnx_model, "_write_graph", write_graph_then_change_bias)
    with pytest.raises(UserError, match="differ from torch's by 1,"):
        robustqa.export(get_tiny_model("distilbert"), tmp_path / "onnx")
    assert not list(tmp_path.iterdir())


def test_invalid_arguments_are_rejected_before_exporting(get_tiny_model, tmp_path):
    model = get_tiny_model("distilbert")
    for output in (model, model.parent, model / "config.json"):
        with pytest.raises(UserError, match="would replace the input"):
            robustqa.export(model, output, overwrite=True)
    (tmp_path / "notes.txt").write_text("notes")
    with pytest.raises(UserError, match=r"notes\.txt"):
        robustqa.export(model, tmp_path)
    with pytest.raises(UserError, match="Did you mean 'onnx'"):
        robustqa.export(model, tmp_path / "out", format="onx")
    with pytest.raises(UserError, match="--plugin has no effect"):
        robustqa.export(model, tmp_path / "out", plugins=["plugin.py"])

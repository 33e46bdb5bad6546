import base64
import csv
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

import robustqa
from robustqa.analysis.comparison import build_comparison
from robustqa.analysis.loader import load_comparison_data
from robustqa.records import Span
from robustqa.reports.breakdowns import get_question_type
from robustqa.reports.disagreements import split_context
from robustqa.reports.figures import plot_sweeps
from robustqa.reports.probe import compute_pca, estimate_probe_accuracy
from robustqa.store.home import Home
from robustqa.store.runs import RunRepository

MARKUP_TEXT = "=1+1 <script>alert(1)</script> $\\frac$ | {{7*7}} & 漢"


class ParsedReport(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def get_attribute_values(self, name):
        return [attributes[name] for _, attributes in self.elements if name in attributes]

    def get_figure_texts(self):
        images = (
            base64.b64decode(source.partition(",")[2])
            for source in self.get_attribute_values("src")
        )
        return [" ".join(ElementTree.fromstring(image).itertext()) for image in images]


def test_a_sweep_report_has_every_section_and_is_self_contained(study, tmp_path):
    result = robustqa.report("alphas", output=tmp_path / "page.html", home=study.home)
    page = ParsedReport(tmp_path / "page.html")
    assert result["comparison"] == robustqa.compare("alphas", home=study.home)
    assert all(
        link.startswith("data:")
        for link in page.get_attribute_values("src") + page.get_attribute_values("href")
    )
    assert page.get_attribute_values("download") == ["results.md", "results.csv", "results.tex"]
    differences, sweep, curves, embeddings = page.get_figure_texts()
    assert "alphas alpha=0.5*" in differences
    assert "stages.train.losses.critic.alpha" in sweep
    assert "train: critic/loss" in curves
    assert embeddings.count("probe accuracy") == 2
    assert [probe["datasets"] for probe in result["probes"]] == [["letters", "logs"]] * 2
    for phrase in ("by question type", "by context length", "Last step", "after the stage train"):
        assert phrase in page.text


def test_the_report_lists_deleted_models(study, home_copy, tmp_path):
    robustqa.gc(stages=[study.stages["alphas alpha=0, seed=1"]["train"]["key"]], home=home_copy)
    result = robustqa.report("alphas", output=tmp_path / "page.html", home=home_copy)
    assert [probe["system"] for probe in result["probes"]] == ["alphas alpha=0.5"]
    assert (
        "No embeddings for alphas alpha=0: the model" in ParsedReport(tmp_path / "page.html").text
    )


def test_sweep_labels_match_variant_names(study, home_copy):
    runs = RunRepository(Home.resolve(home_copy))
    for run in runs.list_runs():
        choices = run.choices | {"stages.train.lr": 0.1, "stages.finetune.lr": None}
        runs.save(evolve(run, choices=choices))
    data = load_comparison_data(["alphas"], {"home": home_copy})
    svg = plot_sweeps(data, build_comparison(data, "f1"))
    assert "stages.train.lr=0.1, stages.finetune.lr=null" in svg


def test_a_modified_model_is_not_plotted(study, home_copy, get_tiny_model, tmp_path):
    model = Path(study.stages["alphas alpha=0, seed=1"]["train"]["model"])
    weights = home_copy / model.relative_to(study.home) / "model.safetensors"
    weights.unlink()
    shutil.copy(get_tiny_model("distilbert") / weights.name, weights)
    result = robustqa.report("alphas", output=tmp_path / "pca.svg", home=home_copy)
    assert [probe["system"] for probe in result["probes"]] == ["alphas alpha=0.5"]
    assert "was modified" in result["omitted"][0]


def test_svg_output_contains_the_embeddings_figure(study, write_data, tmp_path):
    robustqa.report("alphas", output=tmp_path / "pca.svg", home=study.home)
    text = " ".join(ElementTree.parse(tmp_path / "pca.svg").getroot().itertext())
    assert text.count("probe accuracy") == 2
    data, write_predictions = write_data(4)
    with pytest.raises(robustqa.UserError, match="no embeddings to plot"):
        robustqa.report(write_predictions("a.json", ()), data=data, output=tmp_path / "none.svg")


def test_exported_tables_include_the_verdicts(write_data, tmp_path):
    data, write_predictions = write_data()
    files = [write_predictions("a.json", range(30)), write_predictions("b.json", ())]
    for extension in ("csv", "md"):
        robustqa.report(*files, data=data, output=tmp_path / f"out.{extension}")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    pooled = [(row["f1_difference"], row["verdict"]) for row in rows if row["dataset"] == "pooled"]
    assert pooled == [("", ""), ("-50.0", "worse")]
    assert re.search(r"\| -50\.0 \[.*\] \| worse \|", (tmp_path / "out.md").read_text())


def test_markup_in_data_is_escaped_in_every_format(write_data, tmp_path):
    data, write_predictions = write_data(
        12, domain=lambda n: [MARKUP_TEXT, "b"][n % 2], passage=lambda n: f"{MARKUP_TEXT}{n}"
    )
    files = [
        write_predictions("a.json", range(6), wrong_text=MARKUP_TEXT),
        write_predictions("b.json", range(9)),
    ]
    for extension in ("html", "csv", "md", "tex"):
        robustqa.report(*files, data=data, output=tmp_path / f"out.{extension}")
    page = ParsedReport(tmp_path / "out.html")
    assert "script" not in {tag for tag, _ in page.elements}
    assert f"right or wrong, {MARKUP_TEXT}7" in page.text
    assert "differs on 6, better on 3, worse on 0" in page.text
    assert {"gold other", "baseline"} <= set(page.get_attribute_values("class"))
    assert MARKUP_TEXT in page.get_figure_texts()[0]
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8").splitlines()))
    assert [(row["dataset"], row["f1"]) for row in rows[:2]] == [
        ("pooled", "50.0"),
        (f"'{MARKUP_TEXT}", "50.0"),
    ]
    markdown = (tmp_path / "out.md").read_text("utf-8")
    assert r"\<script\>alert(1)\</script\> \$\\frac\$ \|" in markdown
    assert r"\$\textbackslash{}frac\$ \textbar{} \{\{" in (tmp_path / "out.tex").read_text("utf-8")


def test_control_characters_are_escaped_in_every_format(write_data, tmp_path):
    name, escaped = "a\x1b[2J\x00\x9b\uffff", r"a\u001b[2J\u0000\u009b\uffff"
    data, write_predictions = write_data(
        12, domain=lambda n: [name, "b"][n % 2], passage=lambda n: name * n
    )
    files = [
        write_predictions("a\x1b.json", range(6), wrong_text=name),
        write_predictions("b.json", range(9)),
    ]
    texts = {}
    for extension in ("html", "md", "tex"):
        robustqa.report(*files, data=data, output=tmp_path / f"out.{extension}")
        texts[extension] = (tmp_path / f"out.{extension}").read_text("utf-8")
        assert set(texts[extension]).isdisjoint("\x1b\x00\x9b\uffff"), extension
    page = ParsedReport(tmp_path / "out.html")
    assert escaped in page.get_figure_texts()[0]
    assert f"right or wrong, {escaped * 7}" in page.text
    assert escaped.replace("\\", "\\\\") in texts["md"]
    assert r"a\textbackslash{}u001b" in texts["tex"]


def test_latex_caption_has_cautions_but_no_notes_about_the_home(study, home_copy, tmp_path):
    runs = RunRepository(Home.resolve(home_copy))
    unfinished = runs.get(study.stages["alphas alpha=0.5, seed=2"]["finetune"]["id"])
    runs.save(evolve(unfinished, status="killed"))
    result = robustqa.report("alphas", output=tmp_path / "out.tex", home=home_copy)
    latex = (tmp_path / "out.tex").read_text()
    phrase = "Excluded unfinished variants"
    assert any(phrase in note for note in result["comparison"]["notes"])
    assert phrase not in latex
    assert "so these scores have selection bias" in latex
    assert "seed variance is not included" in latex


def test_latex_caption_counts_missing_predictions(write_data, tmp_path):
    data, write_predictions = write_data(12)
    file = write_predictions("a.json", range(6), answered_indexes=range(9))
    robustqa.report(file, data=data, output=tmp_path / "out.tex")
    assert "no prediction score 0: 3 of 12." in (tmp_path / "out.tex").read_text()


@pytest.mark.parametrize(
    ("max_steps", "expected_labels"),
    [(1, ["rules (in-domain)", "letters"]), (0, ["letters", "logs"])],
)
def test_only_a_trained_data_set_is_labelled_in_domain(
    experiment, home, tmp_path, max_steps, expected_labels
):
    experiment["data"]["train"] = {"rules": experiment["data"]["train"]["rules"]}
    experiment["stages"]["train"]["max_steps"] = max_steps
    robustqa.run(experiment)
    robustqa.report(experiment, output=tmp_path / "page.html")
    page = ParsedReport(tmp_path / "page.html")
    labels = re.findall(
        r"\b(?:letters|logs|rules)\b(?: \(in-domain\))?", page.get_figure_texts()[-1]
    )
    assert labels == expected_labels
    assert "in-domain" not in page.text


def test_replacing_a_file_requires_overwrite(write_data, tmp_path, run_cli):
    data, write_predictions = write_data(4)
    file, output = write_predictions("a.json", ()), tmp_path / "table.csv"
    output.write_text("Id,Predicted\nq0,right\n")
    with pytest.raises(robustqa.UserError, match="--overwrite"):
        robustqa.report(file, data=data, output=output)
    with pytest.raises(robustqa.UserError, match="would replace the input"):
        robustqa.report(output, data=data, output=output, overwrite=True)
    run_cli("report", file, "--data", data, "--output", output, "--overwrite")
    assert output.read_text().startswith("system,suite")


def test_the_probe_separates_domains_but_does_not_memorize_passages():
    rng = np.random.default_rng(0)
    passage_ids = np.repeat(np.arange(40), 3)
    labels, passages = passage_ids >= 20, list(map(str, passage_ids))
    vectors = rng.normal(size=(40, 200))[passage_ids] + rng.normal(0, 0.05, (120, 200))
    low, high = estimate_probe_accuracy(vectors, labels, passages).interval
    assert low < 50 < high
    assert estimate_probe_accuracy(vectors + labels[:, None], labels, passages).value == 100
    assert estimate_probe_accuracy(vectors, labels, list(map(str, labels))) is None


def test_pca_is_invariant_to_rotation():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(32, 20))
    points, _ = compute_pca(vectors)
    for _ in range(10):
        rotation, _ = np.linalg.qr(rng.normal(size=(20, 20)))
        np.testing.assert_allclose(compute_pca(vectors @ rotation)[0], points, atol=1e-9)


@given(st.text(min_size=1, max_size=30), st.data())
def test_segments_reconstruct_the_context_and_each_overlapping_span(context, data):
    offsets = st.lists(st.integers(0, len(context)), min_size=2, max_size=2).map(sorted)
    spans = {mark: Span(*data.draw(offsets)) for mark in ("gold", "baseline", "other")}
    segments = split_context(context, spans)
    assert "".join(segment.text for segment in segments) == context
    for mark, span in spans.items():
        assert (
            "".join(segment.text for segment in segments if mark in segment.marks)
            == context[slice(*span)]
        )


def test_question_types():
    questions = [
        "To whom?",
        "In WHICH year, and why?",
        "How many?",
        "How so?",
        "Whole show, somehow?",
    ]
    assert list(map(get_question_type, questions)) == ["who", "which", "how many", "how", "other"]

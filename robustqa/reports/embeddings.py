"""Measures how well each model's embeddings separate two domains, after its first stage."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustqa.analysis.comparison import ReportedInterval, build_reported_interval
from robustqa.analysis.systems import ComparisonData
from robustqa.data.windows import Window
from robustqa.errors import UserError
from robustqa.files import digest_json
from robustqa.model.settings import ModelSettings
from robustqa.progress import show_progress
from robustqa.records import Example
from robustqa.reports.probe import compute_pca, estimate_probe_accuracy
from robustqa.scoring.bootstrap import FloatArray
from robustqa.scoring.scores import get_dataset_name, score_questions
from robustqa.store.runs import Run, RunRepository

MAX_PLOTTED_PER_DATASET = 16
MAX_PROBED_PER_DATASET = 64
MAX_PANELS = 12
PREFERRED_DATASETS = ("newsqa", "relation_extraction")


class EmbeddingPanel(NamedTuple):
    system: str
    stage: str
    datasets: tuple[str, str]
    training_datasets: tuple[str, ...]
    """May include both of `datasets`, or neither."""
    points: FloatArray
    """[questions, 2]"""
    is_second_dataset: NDArray[np.bool_]
    f1: FloatArray
    explained_variance_ratio: FloatArray
    probe_accuracy: ReportedInterval | None


class _ScoredExample(NamedTuple):
    example: Example
    f1: float


def build_panels(
    data: ComparisonData, plugins: Iterable[object]
) -> tuple[list[EmbeddingPanel], list[str]]:
    """Return one panel per distinct first-stage model, and the reason for each omission."""
    models: dict[str, tuple[str, Run]] = {}
    for system in data.systems:
        if system.runs:
            first_run = data.run_index.get_lineage(system.runs[0])[0]
            models.setdefault(first_run.training, (system.name, first_run))
    panels, omitted = [], []
    if len(models) > MAX_PANELS:
        omitted.append(f"Embeddings are plotted for {MAX_PANELS} of {len(models)} models.")
    selected_models = list(models.values())[:MAX_PANELS]
    with show_progress("Embedding", len(selected_models)) as advance:
        for name, run in selected_models:
            try:
                panels.append(_build_panel(name, run, data.run_index.runs, plugins))
            except UserError as error:
                omitted.append(f"No embeddings for {name}: {error}")
            advance(1)
    return panels, omitted


def _build_panel(
    name: str, run: Run, repository: RunRepository, plugins: Iterable[object]
) -> EmbeddingPanel:
    model_directory = repository.verify_model(run)
    training_datasets = ModelSettings.read(model_directory).domains
    first, second = _select_two_datasets(run, repository, training_datasets)
    # Balanced classes, so that chance accuracy is 50.
    class_size = min(MAX_PROBED_PER_DATASET, len(first), len(second))
    examples, f1 = zip(*first[:class_size], *second[:class_size], strict=True)
    vectors = _compute_embeddings(model_directory, examples, plugins)
    labels = np.arange(2 * class_size) >= class_size
    is_plotted = np.arange(2 * class_size) % class_size < MAX_PLOTTED_PER_DATASET
    points, explained_variance_ratio = compute_pca(vectors[is_plotted])
    accuracy = estimate_probe_accuracy(vectors, labels, [example.context for example in examples])
    return EmbeddingPanel(
        system=name,
        stage=run.stage,
        datasets=(get_dataset_name(examples[0]), get_dataset_name(examples[-1])),
        training_datasets=training_datasets,
        points=points,
        is_second_dataset=labels[is_plotted],
        f1=100 * np.array(f1)[is_plotted],
        explained_variance_ratio=explained_variance_ratio,
        probe_accuracy=build_reported_interval(accuracy) if accuracy else None,
    )


def _select_two_datasets(
    run: Run, repository: RunRepository, training_datasets: Sequence[str]
) -> tuple[list[_ScoredExample], list[_ScoredExample]]:
    """Select two scored data sets: if possible one in-domain, then one out-of-domain."""
    datasets: dict[str, list[_ScoredExample]] = {}
    for group in run.scores:
        evaluation = repository.get_evaluation(run, group)
        examples = evaluation.read_examples()
        texts = [answer.text for answer in evaluation.read_answers()]
        scores = score_questions(examples, texts, run.experiment.scoring_rule)
        group_datasets = defaultdict(list)
        for example, (_, f1) in zip(examples, scores, strict=True):
            if example.context.strip():
                group_datasets[get_dataset_name(example)].append(_ScoredExample(example, f1))
        # A later group replaces an earlier one, as validation usually follows training data.
        datasets |= group_datasets
    if len(datasets) < 2:
        raise UserError(f"its stage '{run.stage}' was not scored on two data sets.")
    preferred_first, preferred_second = PREFERRED_DATASETS
    first = max(datasets, key=lambda name: (name in training_datasets, name == preferred_first))
    others = (name for name in datasets if name != first)
    second = max(others, key=lambda name: (name not in training_datasets, name == preferred_second))
    return _interleave_passages(datasets[first]), _interleave_passages(datasets[second])


def _interleave_passages(items: list[_ScoredExample]) -> list[_ScoredExample]:
    """Shuffle deterministically, then order round-robin over the passages."""
    passage_counts: Counter[str] = Counter()
    ranks: dict[str, tuple[int, int]] = {}
    for example, _ in sorted(items, key=lambda item: digest_json(item.example.id)):
        ranks[example.id] = passage_counts[example.context], len(ranks)
        passage_counts[example.context] += 1
    return sorted(items, key=lambda item: ranks[item.example.id])


def _compute_embeddings(
    model_directory: Path, examples: Sequence[Example], plugins: Iterable[object]
) -> FloatArray:
    """Return the last hidden state of the first token of each example's first window."""
    # Lazy import: a report without this figure does not need torch.
    import torch

    from robustqa.inference.reader import Reader
    from robustqa.model.batches import Batch

    predictor = Reader.load(model_directory, plugins=plugins).predictor
    qa_model = predictor.qa_model
    qa_model.set_training(False)
    window_builder = qa_model.create_window_builder(predictor.format)
    first_windows = [windows[0] for windows in window_builder.build_windows(examples)]
    vectors: dict[Window, FloatArray] = {}
    with torch.no_grad():
        for micro_batch in qa_model.split_micro_batches(first_windows):
            batch = Batch.from_windows(micro_batch, qa_model.runtime.device)
            first_tokens = qa_model.encoder(batch)[0][batch.positions == 0]
            vectors.update(zip(micro_batch, first_tokens.double().cpu().numpy(), strict=True))
    return np.array([vectors[window] for window in first_windows])

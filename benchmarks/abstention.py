"""Measures F1 at each no-answer threshold, to choose the default for transformers checkpoints.

python benchmarks/abstention.py DATA_FILE... --model M [--model M] --cache DIRECTORY

Margins are computed once and cached. F1 is averaged over the models, and then in two ways: with
the fully answerable data sets counted as one, and with all data sets weighted equally.
"""

import argparse
import math
import random
from pathlib import Path

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

import robustqa
from robustqa.cli.output import print_table
from robustqa.files import digest_json, read_json, write_json
from robustqa.records import MAX_ANSWER_TOKENS, Example
from robustqa.scoring.scores import score_questions

THRESHOLDS = np.array([*range(-2, 13), math.inf])
RESAMPLE_COUNT = 2000
SEED = 0


@frozen
class Sweep:
    """One data set's results. Arrays are [model, threshold, question], from 0 to 100."""

    name: str
    examples: list[Example]
    f1: NDArray[np.float64]
    abstained: NDArray[np.float64]

    @property
    def answerable(self) -> NDArray[np.bool_]:
        return np.array([not example.unanswerable for example in self.examples])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--model", action="append", required=True)
    parser.add_argument("--cache", type=Path, required=True, help="the directory for margins")
    parser.add_argument(
        "--questions",
        type=int,
        default=200,
        help="the sample size per file; half as many if it has no unanswerable question",
    )
    options = parser.parse_args()

    options.cache.mkdir(parents=True, exist_ok=True)
    sweeps = [
        sweep_thresholds(file, options.questions, options.model, options.cache)
        for file in options.files
    ]
    for index, model in enumerate(options.model):
        print_model_tables(model, index, sweeps)
    print_objective(sweeps)


def sweep_thresholds(file: Path, sample_size: int, models: list[str], cache: Path) -> Sweep:
    dataset = robustqa.read_data(file)
    examples = list(dataset.examples)
    random.Random(SEED).shuffle(examples)
    has_unanswerable = any(example.unanswerable for example in examples)
    examples = examples[: sample_size if has_unanswerable else sample_size // 2]
    results = np.array([load_margins(model, examples, cache) for model in models])
    margins, span_f1 = results[:, :1], results[:, 1:]
    abstained = margins > THRESHOLDS[:, None]
    f1 = np.where(abstained, [example.unanswerable for example in examples], span_f1)
    return Sweep(dataset.name, examples, 100 * f1, 100.0 * abstained)


def load_margins(model: str, examples: list[Example], cache: Path) -> list[list[float]]:
    """[2, question]: the no-answer margins, and the F1 of the best spans."""
    inputs = [(example.question, example.context) for example in examples]
    path = cache / f"{digest_json([model, MAX_ANSWER_TOKENS, inputs])}.json"
    if not path.exists():
        reader = robustqa.Reader.load(model, always_answer=True)
        answers = reader.answer_many(examples, alternatives=0)
        write_json(path, [(answer.no_answer_margin or 0.0, answer.text) for answer in answers])
    margins, texts = zip(*read_json(path), strict=True)
    return [list(margins), [f1 for _, f1 in score_questions(examples, texts)]]


def print_model_tables(model: str, model_index: int, sweeps: list[Sweep]) -> None:
    header = ["Threshold", *(f"{sweep.name} ({len(sweep.examples)})" for sweep in sweeps)]
    tables = {
        "F1": [sweep.f1[model_index] for sweep in sweeps],
        "% of answerable questions abstained on": [
            sweep.abstained[model_index][:, sweep.answerable] for sweep in sweeps
        ],
    }
    for title, columns in tables.items():
        means = np.array([column.mean(axis=1) for column in columns]).T
        rows = [[f"{t:g}", *row] for t, row in zip(THRESHOLDS, means.tolist(), strict=True)]
        print_table(f"{model}: {title}", header, rows)


def resample_f1(sweep: Sweep, rng: np.random.Generator) -> NDArray[np.float64]:
    """[1 + resample, threshold]: the sample's mean F1, then a bootstrap over its contexts."""
    contexts, groups = np.unique([e.context for e in sweep.examples], return_inverse=True)
    context_count = len(contexts)
    counts = rng.multinomial(
        context_count, np.full(context_count, 1 / context_count), RESAMPLE_COUNT
    )
    weights = np.vstack([np.ones(context_count), counts])[:, groups]
    return weights @ sweep.f1.mean(axis=0).T / weights.sum(axis=1, keepdims=True)


def print_objective(sweeps: list[Sweep]) -> None:
    rng = np.random.default_rng(SEED)
    resampled = [(sweep, resample_f1(sweep, rng)) for sweep in sweeps]
    f1_by_group = {sweep.name: f1 for sweep, f1 in resampled if not sweep.answerable.all()}
    if answerable := [f1 for sweep, f1 in resampled if sweep.answerable.all()]:
        f1_by_group["answerable sets"] = np.mean(answerable, axis=0)
    means = {
        "mean of columns": np.mean(list(f1_by_group.values()), axis=0),
        "mean of data sets": np.mean([f1 for _, f1 in resampled], axis=0),
    }
    columns = dict(f1_by_group)
    for name, mean in means.items():
        columns |= {name: mean, f"{name} - best": mean - mean[:, [mean[0].argmax()]]}
    rows = [
        [f"{threshold:g}", *(format_interval(column[:, index]) for column in columns.values())]
        for index, threshold in enumerate(THRESHOLDS)
    ]
    print_table("F1 over the models, with 95% intervals", ["Threshold", *columns], rows)


def format_interval(values: NDArray[np.float64]) -> str:
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return f"{values[0]:.1f} [{low:.1f}, {high:.1f}]"


if __name__ == "__main__":
    main()

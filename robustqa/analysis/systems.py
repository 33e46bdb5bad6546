"""The predictions and per-question scores of several systems on one evaluation set."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from typing import Literal, NamedTuple

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from robustqa.analysis.run_index import RunIndex
from robustqa.records import Example
from robustqa.scoring.answerability import AnswerabilitySplit
from robustqa.scoring.bootstrap import FloatArray, PassageBootstrap
from robustqa.scoring.metrics import Rule
from robustqa.scoring.scores import choose_dataset_rules, get_dataset_name, score_prediction
from robustqa.store.runs import Run

Metric = Literal["em", "f1"]
METRICS: tuple[Metric, ...] = ("em", "f1")


class Prediction(NamedTuple):
    text: str | None
    """None if the predictions file omits the question."""
    start: int | None = None


@frozen(kw_only=True, eq=False)
class System:
    """One row of a comparison: a variant with all its seeds, a predictions file or a model."""

    name: str
    runs: Sequence[Run]
    """One per seed, sorted by seed. Empty for a predictions file or a model."""
    predictions: Sequence[Prediction]
    """The predictions of the first seed."""
    scores: dict[Metric, FloatArray]
    """[seeds, questions], from 0 to 1."""
    abstained: NDArray[np.bool_]
    """[seeds, questions]. A question that a predictions file omits is not an abstention."""

    @property
    def seeds(self) -> list[int]:
        return [run.experiment.seed for run in self.runs]


class Subset:
    """The examples at `indexes`, with their bootstrap resamples."""

    def __init__(self, examples: Sequence[Example], indexes: Sequence[int]) -> None:
        self.indexes = np.array(indexes)
        self._examples = [examples[index] for index in indexes]
        contexts = [example.context for example in self._examples]
        self.bootstrap = PassageBootstrap(contexts, list(map(get_dataset_name, self._examples)))

    @cached_property
    def answerability(self) -> AnswerabilitySplit:
        return AnswerabilitySplit(self._examples)

    def involves_abstention(self, systems: Iterable[System]) -> bool:
        """Whether one of these questions is unanswerable, or a system abstained on one."""
        return any(example.unanswerable for example in self._examples) or any(
            system.abstained[:, self.indexes].any() for system in systems
        )

    def get_scores(self, system: System, metric: Metric) -> FloatArray:
        return system.scores[metric][:, self.indexes]


class EvaluationSet:
    """The labelled examples on which all systems are scored."""

    def __init__(self, examples: Sequence[Example], rule: Rule) -> None:
        self.examples = examples
        self._rules = rules = choose_dataset_rules(examples, rule)
        # Cached, because related systems give mostly the same answers.
        self._score_text = cache(lambda index, text: score_prediction(examples[index], text, rules))

    @cached_property
    def pooled(self) -> Subset:
        return Subset(self.examples, range(len(self.examples)))

    @cached_property
    def datasets(self) -> dict[str, Subset]:
        if len(self._rules) == 1:
            return dict.fromkeys(self._rules, self.pooled)
        return self.split_by_label(map(get_dataset_name, self.examples))

    def split_by_label(self, labels: Iterable[str]) -> dict[str, Subset]:
        """Return one subset per distinct label, given one label per example."""
        indexes = defaultdict(list)
        for index, label in enumerate(labels):
            indexes[label].append(index)
        return {label: Subset(self.examples, indexes[label]) for label in indexes}

    def score_system(
        self, name: str, runs: Sequence[Run], predictions: Sequence[Sequence[Prediction]]
    ) -> System:
        """`predictions` is [seeds, questions]."""
        texts = [[prediction.text for prediction in row] for row in predictions]
        scores = np.array([[self._score_text(*item) for item in enumerate(row)] for row in texts])
        return System(
            name=name,
            runs=runs,
            predictions=predictions[0],
            scores={metric: scores[..., index] for index, metric in enumerate(METRICS)},
            abstained=np.array([[text == "" for text in row] for row in texts]),
        )


@frozen(kw_only=True)
class ComparisonData:
    systems: Sequence[System]
    """The baseline comes first."""
    evaluation_set: EvaluationSet
    group: str | None
    """None if there are only prediction files and models."""
    run_index: RunIndex
    notes: Sequence[str]
    cautions: Sequence[str] = ()
    """Warnings about overlap with the models' training passages."""

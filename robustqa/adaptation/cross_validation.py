"""Trains and evaluates the candidates, each as a single-stage variant that the engine executes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

from robustqa.adaptation.labels import Labels
from robustqa.adaptation.planner import CrossValidationConfig
from robustqa.adaptation.recipes import BATCH_SIZE, Recipe
from robustqa.adaptation.results import ZERO_SHOT
from robustqa.data import loader
from robustqa.engine.executor import Executor
from robustqa.engine.planner import Planner
from robustqa.experiment.groups import GroupReader
from robustqa.experiment.layers import Layer
from robustqa.experiment.schema import HELD_OUT, Experiment, Holdout, Optimizer, Schedule, Stage
from robustqa.experiment.variant import Variant, resolve_variant
from robustqa.model.settings import ModelSettings
from robustqa.plugin.registry import Registry
from robustqa.records import Answer
from robustqa.store.gc import gc
from robustqa.store.home import Home
from robustqa.store.runs import Run, RunRepository
from robustqa.training.distributed import DistributedContext

STAGE_NAME = "adapt"
LABELS_GROUP, SEEN_GROUP, GENERAL_GROUP = "labels", "seen_labels", "general"
NEVER_ABSTAIN_THRESHOLD = 1e9
"""Keeps every best span, so that a threshold can be fitted on the answers afterwards."""


@frozen(kw_only=True)
class CrossValidator:
    """Runs the stages of an adaptation. Answers are returned in the order of the examples."""

    base_directory: Path
    settings: ModelSettings
    labels: Labels
    """The labels to cross-validate."""
    seen_labels: Labels | None
    """The labels on passages that the base model was trained on. They are never scored."""
    general: Labels | None
    config: CrossValidationConfig
    seed: int
    registry: Registry
    planner: Planner
    group_reader: GroupReader = field(factory=GroupReader)

    @property
    def home(self) -> Home:
        return self.planner.home

    def predict_zero_shot(self) -> list[Answer]:
        """Return the base model's answers to `labels`."""
        run = self._get_evaluated_run(self._create_variant(None, LABELS_GROUP))
        return self._read_answers([run], LABELS_GROUP, self.labels)

    def predict_out_of_fold(self, recipe: Recipe) -> list[Answer]:
        """Return the answers to `labels`, each from a model trained on the other folds."""
        runs = [self.train_fold(recipe, fold) for fold in range(self.config.fold_count)]
        return self._read_answers(runs, HELD_OUT, self.labels)

    def predict_general(self, final_run: Run | None) -> list[Answer]:
        """Return the answers to `general` from `final_run`, or else from the base model."""
        assert self.general is not None
        run = final_run or self._get_evaluated_run(self._create_variant(None, GENERAL_GROUP))
        return self._read_answers([run], GENERAL_GROUP, self.general)

    def train_fold(self, recipe: Recipe, fold: int) -> Run:
        """Train on all folds but `fold`, and evaluate on `fold`."""
        return self._get_evaluated_run(self._create_variant(recipe, HELD_OUT, fold=fold))

    def train_final_model(self, recipe: Recipe, threshold: float | None) -> Run:
        """Train on all the labels. Unlike a fold's weights, these stay in the store."""
        group = GENERAL_GROUP if self.general else None
        return self._execute_variant(self._create_variant(recipe, group, threshold=threshold))

    def _get_never_abstain_threshold(self) -> float | None:
        # With None and unanswerable training questions, the engine would fit a threshold.
        examples = [*self.labels.examples, *(self.seen_labels.examples if self.seen_labels else ())]
        has_unanswerable = any(example.unanswerable for example in examples)
        return NEVER_ABSTAIN_THRESHOLD if has_unanswerable else None

    def _create_variant(
        self,
        recipe: Recipe | None,
        scored_group: str | None,
        *,
        fold: int | None = None,
        threshold: float | None = None,
    ) -> Variant:
        """Without `recipe` the stage only evaluates, and without `threshold` it never abstains."""
        stage = Stage(
            train=(LABELS_GROUP, SEEN_GROUP) if self.seen_labels else (LABELS_GROUP,),
            evaluate=(scored_group,) if scored_group else (),
            batch_size=BATCH_SIZE,
            schedule=Schedule(decay="linear", warmup=0.1),
            optimizer=Optimizer(max_grad_norm=1.0),
            max_empty_windows=self.config.max_empty_windows,
        )
        stage = recipe.configure_stage(stage) if recipe else evolve(stage, max_steps=0)
        choices: dict[str, Any] = {"recipe": recipe.name if recipe else ZERO_SHOT}
        holdout = None
        if fold is not None:
            holdout = Holdout(group=LABELS_GROUP, folds=self.config.fold_count, fold=fold)
            choices["holdout.fold"] = fold
        data = {
            LABELS_GROUP: self.labels,
            SEEN_GROUP: self.seen_labels,
            GENERAL_GROUP: self.general,
        }
        threshold = self._get_never_abstain_threshold() if threshold is None else threshold
        experiment = Experiment(
            model=str(self.base_directory),
            seed=self.seed,
            data={group: labels.to_data_group() for group, labels in data.items() if labels},
            holdout=holdout,
            windows=self.settings.windows,
            formatters={saved.name: saved.options for saved in self.settings.formatters},
            decoding=evolve(self.settings.decoding, no_answer_threshold=threshold),
            stages={STAGE_NAME: stage},
        )
        variant = Variant(
            study=f"adapt {self.labels.name}",
            suite=None,
            choices=choices,
            experiment=experiment,
            layers=[Layer("adapt", Path(), {})],
            registry=self.registry,
            groups=self.group_reader,
        )
        return resolve_variant(variant, None)

    def _execute_variant(self, variant: Variant) -> Run:
        with _suppress_loader_warnings():
            (outcome,) = Executor(self.planner, DistributedContext()).execute([variant])
        if outcome.error:
            raise outcome.error
        return outcome.stages[0].run

    def _get_evaluated_run(self, variant: Variant) -> Run:
        """Reuse or execute `variant`, and delete its weights: only its predictions are needed."""
        plan = next(self.planner.iter_stages(variant))
        run = plan.find_finished_run() or self._execute_variant(variant)
        if RunRepository(self.home).find_model(run):
            gc(stages=[run.id], home=self.home.path)
        return run

    def _read_answers(self, runs: list[Run], group: str, labels: Labels) -> list[Answer]:
        answers: dict[tuple[str | None, str], Answer] = {}
        for run in runs:
            evaluation = RunRepository(self.home).get_evaluation(run, group)
            keys = (example.key for example in evaluation.read_examples())
            answers.update(zip(keys, evaluation.read_answers(), strict=True))
        return [answers[example.key] for example in labels.examples]


@contextmanager
def _suppress_loader_warnings() -> Iterator[None]:
    """Each stage reads a copy of the labels, which would repeat the original file's warnings."""
    previous_level = loader.log.level
    loader.log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        loader.log.setLevel(previous_level)

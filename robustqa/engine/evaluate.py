"""Evaluates a trained stage, reusing stored evaluations, and saves its model directory."""

import logging
import time
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from attrs import evolve

from robustqa.engine.data_cache import DataCache, build_input_format
from robustqa.engine.planner import StagePlan
from robustqa.experiment.schema import HELD_OUT
from robustqa.files import digest_json
from robustqa.model.card import build_model_card
from robustqa.model.settings import ModelSettings, SavedFormatter
from robustqa.store.evaluations import GroupScores, StoredEvaluation
from robustqa.store.runs import Run
from robustqa.store.stages import StageMetadata

if TYPE_CHECKING:
    from robustqa.model.predictor import Predictor

log = logging.getLogger(__name__)


class StageEvaluator:
    def __init__(self, plan: StagePlan, metadata: StageMetadata, data_cache: DataCache) -> None:
        self._plan, self._metadata, self._data_cache = plan, metadata, data_cache
        self._experiment = plan.variant.experiment

    def finish_run(self, run: Run) -> Run:
        """Return `run` with the status `finished`, its scores and its model directory."""
        metadata, decoding = self._metadata, self._experiment.decoding
        threshold, threshold_group = decoding.no_answer_threshold, None
        if decoding.needs_fitted_threshold(trained_on_unanswerable=metadata.saw_unanswerable):
            if threshold_group := self._select_threshold_group():
                threshold = self._evaluate_group(threshold_group, None, fit=True).read_threshold()
            else:
                threshold = 0.0
        evaluations = {
            group: self._evaluate_group(group, threshold, fit=group == threshold_group)
            for group in self._plan.stage.scored_groups
        }
        scores = {
            group: self._annotate_scores(group, evaluation, threshold_group)
            for group, evaluation in evaluations.items()
        }
        model_directory = self._save_model(threshold, scores)
        return evolve(
            run,
            status="finished",
            ended=time.time(),
            original=None if metadata.run == run.id else metadata.run,
            model=model_directory.relative_to(self._plan.stored.home.path).as_posix(),
            weights_digest=metadata.weights_digest,
            steps=metadata.steps,
            kept_step=metadata.kept_step,
            tokens_per_second=metadata.tokens_per_second,
            scores=scores,
            evaluations={group: evaluation.key for group, evaluation in evaluations.items()},
        )

    def _select_threshold_group(self) -> str | None:
        """Return a scored group that has unanswerable questions and is not used for training."""
        trained_groups = {g for stage in self._experiment.stages.values() for g in stage.train}
        for group in sorted(self._plan.stage.scored_groups, key=lambda name: name != HELD_OUT):
            examples = self._data_cache.get_scoring_examples(self._plan.variant, group)
            if group not in trained_groups and any(example.unanswerable for example in examples):
                return group
        log.warning(
            "%s: no held-out group has unanswerable questions, so the no-answer threshold "
            "defaults to 0. Add a holdout to fit it.",
            self._plan,
        )
        return None

    def _evaluate_group(
        self, group: str, threshold: float | None, *, fit: bool
    ) -> StoredEvaluation:
        plan, weights_digest = self._plan, self._metadata.weights_digest
        key = digest_json([weights_digest, plan.digest_scoring_manifest(group), fit or threshold])
        evaluation = StoredEvaluation(plan.stored.home, key)
        if not evaluation.verify():
            from robustqa.model.evaluation import evaluate_examples

            examples = self._data_cache.get_scoring_examples(plan.variant, group)
            result = evaluate_examples(
                self._predictor,
                examples,
                label=f"{plan}: scoring {group}",
                rule=self._experiment.scoring_rule,
                threshold=threshold,
                fit=fit,
            )
            evaluation.save(examples, result.answers, result.scores, result.threshold)
        return evaluation

    @cached_property
    def _predictor(self) -> Predictor:
        # Imported late: a run that reuses every evaluation does not need transformers.
        from robustqa.model.predictor import Predictor
        from robustqa.model.qa_model import QAModel

        plan = self._plan
        qa_model = QAModel(plan.stored.weights_directory, plan.runtime)
        return Predictor(qa_model, build_input_format(plan.variant), self._experiment.decoding)

    def _annotate_scores(
        self, group: str, evaluation: StoredEvaluation, threshold_group: str | None
    ) -> GroupScores:
        """Return the scores, with `chose` set if `group` was used for model selection."""
        scores = cast(GroupScores, evaluation.read_scores())
        stage_names = list(self._experiment.stages)
        selections = [
            f"the checkpoint of the stage '{name}'"
            for name in stage_names[: stage_names.index(self._plan.name)]
            if self._experiment.stages[name].keep_best == group
        ]
        if group == self._plan.stage.keep_best:
            selections.append("the checkpoint")
            pooled = {"em": scores["pooled"]["em"], "f1": scores["pooled"]["f1"]}
            scores["last_step"] = self._metadata.last_scores or pooled
        if group == threshold_group:
            selections.append("the no-answer threshold")
        if group == HELD_OUT and self._experiment.search:
            selections.append("the search's winner")
        if selections:
            scores["chose"] = " and ".join(selections)
        return scores

    def _save_model(self, threshold: float | None, scores: dict[str, GroupScores]) -> Path:
        plan, experiment = self._plan, self._experiment
        lineage = [*plan.initial_weights.previous_stages, self._metadata]
        settings = ModelSettings(
            windows=experiment.windows,
            formatters=tuple(map(SavedFormatter.from_component, plan.variant.formatters)),
            decoding=evolve(experiment.decoding, no_answer_threshold=threshold),
            domains=tuple(sorted({domain for metadata in lineage for domain in metadata.domains})),
        )
        data_digests = {
            f"{group}/{name}": sha256
            for stage in list(experiment.stages.values())[: len(lineage)]
            for group in stage.train
            for name, sha256 in plan.variant.get_data_digests(group).items()
        }
        card = build_model_card(experiment.model, settings, data_digests, scores)
        return plan.stored.save_model(settings, card)

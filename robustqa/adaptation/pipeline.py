"""Plans an adaptation, cross-validates the candidates, and trains the best on all the labels."""

import logging
from collections.abc import Iterable
from pathlib import Path

from attrs import evolve, frozen

from robustqa.adaptation.calibration import ScoredAnswers, ThresholdScorer
from robustqa.adaptation.cross_validation import CrossValidator
from robustqa.adaptation.labels import Labels
from robustqa.adaptation.planner import AdaptationPlan, Speed, choose_plan, get_configs
from robustqa.adaptation.profiler import WorkloadProfiler
from robustqa.adaptation.recipes import Recipe
from robustqa.adaptation.results import (
    RECALIBRATED,
    ZERO_SHOT,
    AdaptationResult,
    BaseModelComparison,
    CandidateSummary,
)
from robustqa.adaptation.selection import compare_with_base, select_candidate
from robustqa.adaptation.splitting import LabelSplit
from robustqa.engine.data_cache import DataCache
from robustqa.engine.planner import Planner
from robustqa.experiment.groups import assign_folds
from robustqa.experiment.schema import Compute
from robustqa.files import digest_json, read_json_or_none, write_json
from robustqa.model.pretrained import SETTINGS_FILE, digest_checkpoint
from robustqa.model.runtime import Runtime
from robustqa.model.settings import ModelSettings
from robustqa.plugin.registry import Registry
from robustqa.records import Example
from robustqa.scoring.bootstrap import FloatArray
from robustqa.serialization import structure, unstructure
from robustqa.store.home import Home
from robustqa.store.provenance import ADAPTATIONS_DIRECTORY
from robustqa.store.runs import Run

SPEED_FORMAT_VERSION = 1

log = logging.getLogger(__name__)


@frozen(kw_only=True)
class AdaptationRequest:
    model_name: str
    """The `model` argument of `adapt`, which resolves to `base_directory`."""
    base_directory: Path
    labels: Labels
    training_examples: list[Example]
    """The trainable subset of `labels.examples`."""
    general: Labels | None
    split: LabelSplit
    recipes: tuple[Recipe, ...]
    """The recipes to compare. If empty, the time budget determines them."""
    minutes: float
    seed: int
    plugins: Iterable[object]
    accept_formatter_changes: bool
    home: Home
    output_directory: Path


def run_adaptation(request: AdaptationRequest) -> tuple[AdaptationResult, Path, ModelSettings]:
    """Return the result, and the selected model's weights directory and settings."""
    plan, base_settings, settings = _create_plan(request)
    split = request.split
    validator = CrossValidator(
        base_directory=request.base_directory,
        settings=settings,
        labels=split.unseen,
        seen_labels=split.seen,
        general=split.general,
        config=plan.config,
        seed=request.seed,
        registry=Registry(request.plugins),
        planner=Planner(request.home, DataCache(request.home)),
    )
    base_validator = evolve(validator, settings=base_settings)
    scorer = ThresholdScorer(split.unseen.examples)
    default_threshold = _get_default_threshold(request)
    base, scored = _cross_validate(base_validator, validator, scorer, default_threshold)
    rejected = {name for name in scored if scorer.abstains_excessively(scored[name], base)}
    selection = select_candidate(
        [example.context for example in split.unseen.examples],
        {name: candidate.scores for name, candidate in scored.items()},
        base.scores,
        rejected,
    )
    # Equal to `base`, unless `_get_default_threshold` dropped the generic threshold.
    scored[ZERO_SHOT] = scorer.score_answers(base.answers, default_threshold)
    selected = scored[selection.name]
    if selection.name == ZERO_SHOT:
        settings = base_settings
    decoding = evolve(settings.decoding, no_answer_threshold=selected.threshold)
    settings = evolve(settings, decoding=decoding)
    weights_directory, final_run = request.base_directory, None
    if recipe := {recipe.name: recipe for recipe in plan.config.recipes}.get(selection.name):
        final_run, weights_directory, settings = _train_final_model(validator, recipe, settings)
    comparison = selection.comparison
    result: AdaptationResult = {
        "output": str(request.output_directory),
        "started_from": request.model_name,
        "recipe": selection.name,
        "questions": comparison["questions"],
        "passages": comparison["passages"],
        "excluded_questions": len(request.labels.examples) - comparison["questions"],
        "start": comparison["start"],
        "adapted": comparison["adapted"],
        "gain": comparison["gain"],
        "candidates": {
            name: CandidateSummary(
                scores=candidate["adapted"],
                gain=candidate["gain"],
                no_answer_threshold=scored[name].threshold,
                abstains_excessively=name in rejected,
            )
            for name, candidate in selection.candidates.items()
        },
        "max_answer_tokens": decoding.max_answer_tokens,
        "no_answer_threshold": selected.threshold,
        "is_threshold_fitted": selected.is_threshold_fitted,
        "are_base_passages_known": split.base_passages.is_complete,
        "plan": plan.to_summary(),
        "home": str(request.home.path),
    }
    _add_abstention_scores(result, scorer, base, selected, selection.bias)
    if request.general:
        general = _measure_forgetting(base_validator, settings, final_run)
        general["excluded_questions"] = len(request.general.examples) - general["questions"]
        result["general"] = general
    return result, weights_directory, settings


def _create_plan(request: AdaptationRequest) -> tuple[AdaptationPlan, ModelSettings, ModelSettings]:
    """Return the plan, the base model's settings and the recipes' settings."""
    profiler = WorkloadProfiler(
        request.base_directory,
        Registry(request.plugins),
        request.training_examples,
        accept_formatter_changes=request.accept_formatter_changes,
    )
    configs = get_configs(request.recipes)
    general, seen = request.split.general, request.split.seen
    workload = evolve(
        profiler.measure_workload(general.examples if general else [], configs),
        seen_fraction=len(seen.examples) / len(request.training_examples) if seen else 0.0,
    )
    # The speed is cached, so that a repeated call gets the same plan and can resume.
    setup = [digest_checkpoint(request.base_directory), Runtime.from_compute(Compute()).describe()]
    key = digest_json([SPEED_FORMAT_VERSION, request.labels.path.name, request.minutes, *setup])
    speed_path = request.home.path / ADAPTATIONS_DIRECTORY / f"speed-{key}.json"
    if cached_speed := read_json_or_none(speed_path):
        speed = structure(cached_speed, Speed)
    else:
        log.info("Measuring throughput, to plan for a budget of %g minutes.", request.minutes)
        speed = profiler.measure_speed(speed_path.parent)
    plan = choose_plan(configs, workload, speed, request.minutes)
    write_json(speed_path, unstructure(speed))
    _log_plan(plan, profiler.settings, request.minutes)
    return plan, profiler.base_settings, profiler.settings


def _log_plan(plan: AdaptationPlan, settings: ModelSettings, budget_minutes: float) -> None:
    summary = plan.to_summary()
    log.info(
        "Plan: compare the base model with %s, in %d folds by passage. Estimated time: up to %.0f "
        "of %g minutes. Training windows per epoch: up to %d of %d. Max answer length: %d tokens.",
        " and ".join(map(str, plan.config.recipes)),
        summary["folds"],
        max(1, summary["estimated_minutes"]),
        budget_minutes,
        summary["training_windows"],
        summary["windows"],
        settings.decoding.max_answer_tokens,
    )


def _get_default_threshold(request: AdaptationRequest) -> float | None:
    """Return the base model's no-answer threshold, which a candidate keeps unless one is fitted.

    A checkpoint without `SETTINGS_FILE` has only the generic default. If no label is unanswerable,
    the scores are those of the best span, so the adapted model drops that default to match them.
    """
    has_unanswerable = any(example.unanswerable for example in request.labels.examples)
    if has_unanswerable or (request.base_directory / SETTINGS_FILE).exists():
        return ModelSettings.read(request.base_directory).decoding.no_answer_threshold
    return None


def _cross_validate(
    base_validator: CrossValidator,
    validator: CrossValidator,
    scorer: ThresholdScorer,
    default_threshold: float | None,
) -> tuple[ScoredAnswers, dict[str, ScoredAnswers]]:
    """Score the base model as `Reader.load` configures it, and each other candidate out of fold."""
    folds = assign_folds(validator.labels.examples, validator.config.fold_count)
    base_threshold = base_validator.settings.decoding.no_answer_threshold
    base = scorer.score_answers(base_validator.predict_zero_shot(), base_threshold)
    is_limit_raised = validator.settings != base_validator.settings
    answers = validator.predict_zero_shot() if is_limit_raised else base.answers
    recalibrated = scorer.choose_threshold(answers, default_threshold, folds, base)
    scored = {}
    if is_limit_raised or recalibrated.is_threshold_fitted:
        scored[RECALIBRATED] = recalibrated
    for recipe in validator.config.recipes:
        answers = validator.predict_out_of_fold(recipe)
        scored[recipe.name] = scorer.choose_threshold(answers, default_threshold, folds, base)
    return base, scored


def _train_final_model(
    validator: CrossValidator, recipe: Recipe, settings: ModelSettings
) -> tuple[Run, Path, ModelSettings]:
    """Return the run, its model directory, and `settings` updated to describe that model."""
    log.info("Selected the recipe '%s'. Training it on all the labels.", recipe.name)
    run = validator.train_final_model(recipe, settings.decoding.no_answer_threshold)
    model_directory = validator.home.path / str(run.model)
    trained = ModelSettings.read(model_directory)
    domains = tuple(sorted({*settings.domains, *trained.domains}))
    # The formatters' code may have changed since the base model was trained.
    return run, model_directory, evolve(settings, domains=domains, formatters=trained.formatters)


def _measure_forgetting(
    base_validator: CrossValidator, adapted_settings: ModelSettings, final_run: Run | None
) -> BaseModelComparison:
    """Compare both models on the general set. `final_run` is None if the weights are unchanged."""
    assert base_validator.general is not None
    examples = base_validator.general.examples
    scorer = ThresholdScorer(examples)

    def score_model(settings: ModelSettings, run: Run | None) -> ScoredAnswers:
        answers = evolve(base_validator, settings=settings).predict_general(run)
        return scorer.score_answers(answers, settings.decoding.no_answer_threshold)

    base = adapted = score_model(base_validator.settings, None)
    if final_run or adapted_settings != base_validator.settings:
        adapted = score_model(adapted_settings, final_run)
    passages = [example.context for example in examples]
    comparison = compare_with_base(passages, base.scores, adapted.scores)
    _add_abstention_scores(comparison, scorer, base, adapted)
    return comparison


def _add_abstention_scores(
    comparison: BaseModelComparison,
    scorer: ThresholdScorer,
    base: ScoredAnswers,
    adapted: ScoredAnswers,
    selection_bias: FloatArray | None = None,
) -> None:
    if scorer.has_unanswerable or base.abstained.any() or adapted.abstained.any():
        comparison["abstention"] = {
            "start": scorer.summarize_abstention(base),
            "adapted": scorer.summarize_abstention(adapted, selection_bias),
            "beats_always_abstaining": scorer.beats_always_abstaining(adapted),
        }

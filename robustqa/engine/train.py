"""Trains a stage and publishes it. Under `torchrun`, rank 0 broadcasts each stage to train."""

import gc
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from robustqa.engine.data_cache import DataCache, build_input_format
from robustqa.engine.planner import StagePlan
from robustqa.errors import DivergedError, UserError
from robustqa.experiment.groups import GroupReader
from robustqa.experiment.loader import load_variants
from robustqa.experiment.variant import Variant
from robustqa.model.evaluation import evaluate_examples
from robustqa.model.passages import digest_passage, write_passage_digests
from robustqa.model.predictor import Predictor
from robustqa.model.pretrained import digest_checkpoint
from robustqa.model.qa_model import QAModel
from robustqa.model.runtime import Runtime
from robustqa.plugin.registry import Registry
from robustqa.records import Example
from robustqa.scoring.scores import Scores
from robustqa.serialization import unstructure
from robustqa.store.provenance import find_training_passages
from robustqa.store.runs import Run, RunRepository
from robustqa.store.stages import StageMetadata
from robustqa.training.augmentation import augment_examples
from robustqa.training.distributed import DistributedContext, RankFailureError
from robustqa.training.inputs import TrainingInputs, select_training_windows
from robustqa.training.state import TrainerState
from robustqa.training.trainer import Trainer


class _TrainingRequest(NamedTuple):
    """What a secondary rank needs to train a stage."""

    experiment: dict[str, Any]
    file_digests: dict[str, str]
    stage_name: str
    model_directory: Path
    checkpoint_path: Path


def prepare_training(
    variant: Variant, stage_name: str, model_directory: Path, data_cache: DataCache
) -> tuple[QAModel, TrainingInputs]:
    """Load the initial weights from `model_directory`, and build the stage's training windows."""
    experiment, stage = variant.experiment, variant.experiment.stages[stage_name]
    runtime = Runtime.from_compute(experiment.compute)
    # Reference cycles may still hold the previous stage's model.
    gc.collect()
    qa_model = QAModel(model_directory, runtime, seed=experiment.seed, dropout=stage.dropout)
    window_builder = qa_model.create_window_builder(build_input_format(variant))
    examples = data_cache.get_training_examples(variant, stage_name)
    if augmenters := variant.create_components("augmenter", stage_name):
        examples = augment_examples(examples, augmenters, experiment.seed)
        windows = window_builder.build_windows(examples)
    else:
        windows = data_cache.get_training_windows(variant, stage_name, window_builder)
    return qa_model, TrainingInputs(
        stage=stage,
        seed=experiment.seed,
        windows=select_training_windows(
            examples, windows, stage.max_empty_windows, experiment.seed
        ),
        sampler=next(iter(variant.create_components("sampler", stage_name)), None),
        losses=variant.create_components("loss", stage_name),
        compute=experiment.compute,
        has_unanswerable=_has_unanswerable(examples),
    )


def train_stage(
    plan: StagePlan,
    run: Run,
    data_cache: DataCache,
    distributed: DistributedContext,
    report_progress: Callable[[TrainerState], None],
) -> StageMetadata:
    """Train the stage on rank 0, resuming from its checkpoint if it has one, and publish it."""
    variant, stored, initial_weights = plan.variant, plan.stored, plan.initial_weights
    model_directory, checkpoint_path = initial_weights.directory, stored.checkpoint_path
    qa_model, inputs = prepare_training(variant, plan.name, model_directory, data_cache)
    if digest_checkpoint(model_directory) != initial_weights.digest:
        raise UserError(f"{model_directory}: changed while it was being read. Repeat the command.")
    base_passages = find_training_passages(model_directory, plan.stored.home).digests
    has_steps = plan.stage.max_steps != 0
    saw_unanswerable = (has_steps and inputs.has_unanswerable) or any(
        metadata.saw_unanswerable for metadata in initial_weights.previous_stages
    )

    def validate() -> dict[str, Scores]:
        return {
            group: _validate_group(plan, qa_model, group, data_cache, saw_unanswerable)
            for group in plan.stage.validated_groups
        }

    trainer = Trainer(
        qa_model, inputs, distributed, checkpoint_path, validate=validate, report=report_progress
    )
    experiment, file_digests = unstructure(variant.experiment), variant.groups.file_digests
    distributed.broadcast(
        _TrainingRequest(experiment, file_digests, plan.name, model_directory, checkpoint_path)
    )
    try:
        state = trainer.train(str(plan))
    except Exception as error:
        # All ranks diverge at the same step. Any other failure leaves them out of sync.
        if distributed.world_size > 1 and not isinstance(error, DivergedError):
            raise RankFailureError(f"{plan}: {error}") from error
        raise
    RunRepository(stored.home).save_curves(run, state.curves)
    with stored.publish(plan.manifest) as temp_path:
        qa_model.save(weights_directory := temp_path / stored.weights_directory.name)
        for path in weights_directory.glob("*.safetensors"):
            # Read-only, because model directories hard-link to this file.
            path.chmod(path.stat().st_mode & ~0o222)
        examples = data_cache.get_training_examples(variant, plan.name) if has_steps else []
        passages = map(digest_passage, {example.context for example in examples})
        write_passage_digests(weights_directory, base_passages.union(passages))
        metadata = StageMetadata(
            id=run.training,
            run=run.id,
            finished=time.time(),
            weights_digest=digest_checkpoint(weights_directory),
            steps=state.global_step,
            kept_step=state.best_step or state.global_step,
            last_scores=state.last_scores,
            tokens_per_second=state.tokens_per_second,
            domains=inputs.domains if has_steps else (),
            saw_unanswerable=saw_unanswerable,
        )
        stored.write_metadata(temp_path, metadata)
    return metadata


def run_secondary_rank(
    distributed: DistributedContext, registry: Registry, data_cache: DataCache
) -> None:
    """Train each stage that rank 0 broadcasts, until it broadcasts None."""
    groups = GroupReader()
    while (request := distributed.broadcast()) is not None:
        experiment, file_digests, stage_name, model_directory, checkpoint_path = request
        groups.file_digests |= file_digests
        (variant,) = load_variants(experiment, registry, groups=groups)
        qa_model, inputs = prepare_training(variant, stage_name, model_directory, data_cache)
        try:
            Trainer(qa_model, inputs, distributed, checkpoint_path).train(stage_name)
        except DivergedError:
            continue


def _validate_group(
    plan: StagePlan, qa_model: QAModel, group: str, data_cache: DataCache, saw_unanswerable: bool
) -> Scores:
    decoding = plan.variant.experiment.decoding
    examples = data_cache.get_scoring_examples(plan.variant, group)
    needs_threshold = decoding.needs_fitted_threshold(trained_on_unanswerable=saw_unanswerable)
    return evaluate_examples(
        Predictor(qa_model, build_input_format(plan.variant), decoding),
        examples,
        label=f"Validating on {group}",
        rule=plan.variant.experiment.scoring_rule,
        threshold=decoding.no_answer_threshold,
        fit=needs_threshold and _has_unanswerable(examples),
    ).scores


def _has_unanswerable(examples: Iterable[Example]) -> bool:
    return any(example.unanswerable for example in examples)

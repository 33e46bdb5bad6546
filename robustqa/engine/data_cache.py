"""Loads and validates the base models and data of variants, once each, without torch."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from robustqa.data.leakage import warn_on_leakage
from robustqa.data.windows import InputFormat, Window, WindowBuilder, format_window_length_error
from robustqa.errors import PluginError, UserError
from robustqa.experiment.groups import DataGroup
from robustqa.experiment.variant import Variant
from robustqa.files import digest_json
from robustqa.model.pretrained import get_max_sequence_length
from robustqa.records import Example
from robustqa.scoring.scores import score_questions
from robustqa.store.home import Home
from robustqa.store.keys import identify_input_format
from robustqa.store.models import resolve_model
from robustqa.store.stages import StoredStage

WINDOW_CACHE_SIZE = 3

log = logging.getLogger(__name__)


def build_input_format(variant: Variant) -> InputFormat:
    return InputFormat(variant.experiment.windows, variant.formatters)


class DataCache:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._resolve_model: Callable[[str], Path] = cache(lambda name: resolve_model(name, home))
        self._validated_keys: set[str] = set()
        self._windows_by_key: dict[str, list[list[Window]]] = {}

    def resolve_base_model(self, variant: Variant) -> Path:
        """Return the model's directory. Raises `UserError` if the windows are too long for it."""
        try:
            directory = self._resolve_model(variant.experiment.model)
        except UserError as error:
            raise variant.build_error(("model",), str(error)) from None
        prompt = build_input_format(variant).build_prompt(Example("", "?", ".", "any"))
        length, max_length = prompt.windows.length, get_max_sequence_length(directory)
        if length > max_length:
            is_set_by_formatter = length != variant.experiment.windows.length
            json_path = ("formatters",) if is_set_by_formatter else ("windows", "length")
            raise variant.build_error(json_path, format_window_length_error(length, max_length))
        return directory

    @contextmanager
    def lease_base_models(self, variants: Sequence[Variant]) -> Iterator[None]:
        """Prevent `gc` from freeing a stored stage that is the base model of a variant."""
        with ExitStack() as leases:
            for model in {variant.experiment.model for variant in variants}:
                # The error is reported when the variant is planned.
                with suppress(UserError):
                    directory = self._resolve_model(model)
                    if stage := StoredStage.from_model_directory(self._home, directory):
                        leases.enter_context(stage.lease())
            yield

    def get_training_examples(self, variant: Variant, stage: str) -> list[Example]:
        return [
            example
            for group in variant.experiment.stages[stage].train
            for example in variant.groups.get_training_examples(_get_group(variant, group))
        ]

    def get_scoring_examples(self, variant: Variant, group: str) -> list[Example]:
        return variant.groups.get_scoring_examples(_get_group(variant, group))

    def get_training_windows(
        self, variant: Variant, stage: str, window_builder: WindowBuilder
    ) -> list[list[Window]]:
        """Return the windows of each training example, from an LRU cache that variants share."""
        data = list(map(variant.identify_group, variant.experiment.stages[stage].train))
        key = digest_json([variant.experiment.model, data, identify_input_format(variant)])
        if (windows := self._windows_by_key.pop(key, None)) is None:
            windows = window_builder.build_windows(self.get_training_examples(variant, stage))
        self._windows_by_key[key] = windows
        if len(self._windows_by_key) > WINDOW_CACHE_SIZE:
            del self._windows_by_key[next(iter(self._windows_by_key))]
        return windows

    def validate_variant(self, variant: Variant) -> None:
        """Check the base model, and the data and losses of every stage, before any training."""
        self.resolve_base_model(variant)
        _warn_of_ineffective_limits(variant)
        trained_groups: list[str] = []
        for name, stage in variant.experiment.stages.items():
            _validate_losses(variant, name, self.get_training_examples(variant, name))
            trained_groups += stage.train if stage.max_steps != 0 else ()
            for scored_group in stage.scored_groups:
                self._validate_labels(variant, scored_group)
                for trained_group in trained_groups:
                    self._report_leaks(variant, trained_group, scored_group)

    def _validate_labels(self, variant: Variant, group: str) -> None:
        rule = variant.experiment.scoring_rule
        if (key := digest_json([rule, variant.identify_group(group)])) not in self._validated_keys:
            examples = self.get_scoring_examples(variant, group)
            score_questions(examples, [None] * len(examples), rule)
            self._validated_keys.add(key)

    def _report_leaks(self, variant: Variant, trained_group: str, scored_group: str) -> None:
        key = digest_json(list(map(variant.identify_group, (trained_group, scored_group))))
        if key not in self._validated_keys:
            warn_on_leakage(
                variant.groups.get_training_examples(_get_group(variant, trained_group)),
                self.get_scoring_examples(variant, scored_group),
                trained_group,
                scored_group,
            )
            self._validated_keys.add(key)


def _get_group(variant: Variant, name: str) -> DataGroup:
    return DataGroup.from_experiment(variant.experiment, name)


def _warn_of_ineffective_limits(variant: Variant) -> None:
    for group, limit in variant.experiment.max_questions.items():
        question_count = variant.groups.get_max_dataset_size(_get_group(variant, group))
        is_swept = {"max_questions", f"max_questions.{group}"} & variant.choices.keys()
        if is_swept and limit > question_count:
            log.warning(
                "max_questions.%s is %d, but its largest data set has %d questions. Variants "
                "that differ only in a limit of %d or more are equivalent, and train once.",
                group,
                limit,
                question_count,
                question_count,
            )


def _validate_losses(variant: Variant, stage: str, examples: Sequence[Example]) -> None:
    for loss in variant.create_components("loss", stage):
        if check := getattr(loss.instance, "check", None):
            try:
                with loss.wrap_plugin_errors():
                    check(sorted({example.domain or "" for example in examples}))
            except PluginError as error:
                if not isinstance(error.__cause__, ValueError):
                    raise
                json_path = ("stages", stage, "losses", loss.spec.name)
                raise variant.build_error(json_path, f"{error.__cause__}.") from None

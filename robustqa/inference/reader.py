"""`robustqa.Reader`: a model that answers questions."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from attrs import evolve

from robustqa.errors import UserError, format_truncated_list
from robustqa.experiment.layers import Overrides, merge_patch, parse_overrides
from robustqa.experiment.schema import Compute
from robustqa.files import PathLike
from robustqa.inference.queries import Query, parse_query
from robustqa.model.abstention import apply_threshold
from robustqa.model.predictor import Predictor
from robustqa.model.qa_model import QAModel
from robustqa.model.runtime import Runtime
from robustqa.model.settings import ModelSettings
from robustqa.plugin.registry import Registry
from robustqa.records import Answer, Example
from robustqa.serialization import ConfigError, structure, unstructure
from robustqa.store.home import Home
from robustqa.store.models import resolve_model

OVERRIDABLE_KEYS = ("windows", "decoding", "compute")
DEFAULT_ALTERNATIVES = 3

log = logging.getLogger(__name__)


class Reader:
    """Answers questions with spans of their contexts. Create one with `Reader.load`."""

    def __init__(self, predictor: Predictor, settings: ModelSettings) -> None:
        self.predictor, self.settings = predictor, settings
        self._known_domains: set[str | None] = set(settings.domains)

    @classmethod
    def load(
        cls,
        model: PathLike,
        *,
        always_answer: bool = False,
        accept_formatter_changes: bool = False,
        int8: bool = False,
        overrides: Overrides = (),
        plugins: Iterable[object] = (),
        home: PathLike | None = None,
    ) -> Reader:
        """Load a model, with the input format and decoding options that it was trained with.

        Args:
            model: A model directory, a hub name or a run id.
            always_answer: Return the best span even where the model would abstain.
            accept_formatter_changes: Allow a formatter whose code has changed since training.
            int8: Quantize linear layers to int8. It is faster on a CPU, and changes a few answers.
            overrides: Values for paths under `windows`, `decoding` or `compute`.
            plugins: The plugins that define the model's formatters.
            home: The home directory in which to look up a run id.

        Raises:
            UserError: If the model is missing, incomplete or has no trained answer head, if a
                formatter is missing or has changed, or if an override is invalid.
        """
        directory = resolve_model(model, Home.resolve(home))
        settings, compute = _apply_overrides(ModelSettings.read(directory), overrides)
        if always_answer:
            decoding = evolve(settings.decoding, no_answer_threshold=None)
            settings = evolve(settings, decoding=decoding)
        input_format = settings.build_input_format(
            Registry(plugins if settings.formatters else ()),
            accept_formatter_changes=accept_formatter_changes,
        )
        qa_model = QAModel(directory, Runtime.from_compute(compute), int8=int8)
        return cls(Predictor(qa_model, input_format, settings.decoding), settings)

    @property
    def can_abstain(self) -> bool:
        """Whether it has a no-answer threshold. Without one, it always returns its best span."""
        return self.settings.decoding.no_answer_threshold is not None

    def answer(
        self,
        question: str,
        context: str | Sequence[str],
        *,
        domain: str | None = None,
        alternatives: int = DEFAULT_ALTERNATIVES,
    ) -> Answer:
        """Answer one question.

        Args:
            question: The question.
            context: One context, or several to search together.
            domain: The data set's name, for formatters that use it.
            alternatives: The maximum number of alternative answers.

        Returns:
            The best answer. Its `text` is "" if the model abstains, or the question or the
            context is empty.

        Raises:
            UserError: If a text is not a valid string, or `alternatives` is negative.
        """
        return self.answer_many([(question, context)], domain=domain, alternatives=alternatives)[0]

    def answer_many(
        self,
        questions: Iterable[Query],
        *,
        domain: str | None = None,
        alternatives: int = DEFAULT_ALTERNATIVES,
    ) -> list[Answer]:
        """Answer questions in batches, which is faster than calling `answer` in a loop.

        Args:
            questions: (question, context) pairs, `Example`s, or dicts with `question`, `context`
                and optionally `domain`. A context may be a list of contexts.
            domain: The domain of pairs, and of dicts that have none.
            alternatives: The maximum number of alternative answers for each question.

        Returns:
            One answer for each item, in order.

        Raises:
            UserError: If an item is invalid, or `alternatives` is negative.
        """
        return list(self.stream(questions, domain=domain, alternatives=alternatives))

    def stream(
        self,
        questions: Iterable[Query],
        *,
        domain: str | None = None,
        alternatives: int = DEFAULT_ALTERNATIVES,
    ) -> Iterator[Answer]:
        """Like `answer_many`, but a lazy iterator that uses constant memory."""
        if alternatives < 0:
            raise UserError(f"alternatives must be 0 or more, but is {alternatives}.")
        threshold = self.settings.decoding.no_answer_threshold
        answers = self.predictor.stream_groups(self._parse_queries(questions, domain), alternatives)
        return (apply_threshold(answer, threshold, alternatives) for answer in answers)

    def warn_on_unknown_domain(self, domain: str | None) -> None:
        """Warn once if a formatter uses the domain and the model was not trained on `domain`."""
        if domain in self._known_domains or not (training_domains := self.settings.domains):
            return
        self._known_domains.add(domain)
        question, training_question = (
            self.predictor.format.build_prompt(Example("", "?", ".", name)).question
            for name in (domain, training_domains[0])
        )
        if question != training_question:
            log.warning(
                "This model was trained on the domains %s; %s.",
                format_truncated_list(training_domains, 8),
                f"'{domain}' is not among them" if domain else "no domain was given",
            )

    def _parse_queries(
        self, queries: Iterable[Query], domain: str | None
    ) -> Iterator[list[Example]]:
        for index, query in enumerate(queries):
            examples = parse_query(query, index, domain)
            for example in examples:
                self.warn_on_unknown_domain(example.domain)
            yield examples


def _apply_overrides(
    settings: ModelSettings, overrides: Overrides
) -> tuple[ModelSettings, Compute]:
    document: dict[str, Any] = unstructure(settings)
    for layer in parse_overrides(overrides):
        if layer.content.keys() - OVERRIDABLE_KEYS:
            raise UserError(
                f"{layer.origin}: only {', '.join(OVERRIDABLE_KEYS)} can be overridden."
            )
        document = merge_patch(document, layer.content)
    try:
        compute = structure(document.pop("compute", {}), Compute, ("compute",))
        return structure(document, ModelSettings), compute
    except ConfigError as error:
        raise UserError(f"--set {error}") from None

"""`robustqa.pipeline`: the interface of transformers 5.2's question-answering pipeline."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, TypedDict

from attrs import evolve

from robustqa.data.text import is_inside_word
from robustqa.errors import UserError
from robustqa.experiment.schema import Decoding
from robustqa.files import PathLike
from robustqa.inference.queries import is_collection
from robustqa.inference.reader import Reader
from robustqa.records import Answer, Windowing


class PipelineAnswer(TypedDict):
    score: float
    start: int
    end: int
    answer: str


type PipelineResult = PipelineAnswer | list[PipelineAnswer]


def pipeline(model: PathLike | Reader, **options: Any) -> Pipeline:
    """Load a replacement for transformers' question-answering pipeline.

    Args:
        model: A model directory, a hub name, a run id or a loaded `Reader`.
        **options: Keyword arguments for `Reader.load`.

    Returns:
        A callable: see `Pipeline.__call__`.

    Raises:
        UserError: If the model does not load.
    """
    return Pipeline(model if isinstance(model, Reader) else Reader.load(model, **options))


class Pipeline:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        # Cached, so that each warning about an unknown domain is logged only once.
        self._get_reader = cache(self._configure_reader)

    def __call__(
        self,
        question: str | Mapping[str, str] | Iterable[str | Mapping[str, str]],
        context: str | Iterable[str] | None = None,
        *,
        top_k: int = 1,
        handle_impossible_answer: bool = False,
        max_answer_len: int = 15,
        max_seq_len: int | None = None,
        doc_stride: int | None = None,
        align_to_words: bool = True,
        domain: str | None = None,
    ) -> PipelineResult | list[PipelineResult]:
        """Answer one question or several.

        Args:
            question: A string, a dict with `question` and `context`, or an iterable of either.
            context: One context for all questions, or one for each. Omit it with dicts.
            top_k: The maximum number of answers for each question.
            handle_impossible_answer: Also rank the empty answer.
            max_answer_len: The maximum answer length, in tokens.
            max_seq_len: The window length, in tokens. The default is 384, or the model's limit.
            doc_stride: The overlap between windows. The default is 128, or half a shorter window.
            align_to_words: Extend each answer to word boundaries.
            domain: The data set's name, for formatters that use it.

        Returns:
            For each question, dicts with `answer`, `score`, `start` and `end`, best first. As in
            transformers, a list of one result or of one answer is unwrapped.

        Raises:
            UserError: If an argument is invalid.
        """
        for name, value in {"top_k": top_k, "max_answer_len": max_answer_len}.items():
            if value < 1:
                raise UserError(f"{name} must be 1 or more, but is {value}.")
        reader = self._get_reader(max_answer_len, max_seq_len, doc_stride)
        pairs = _pair_inputs(question, context)
        answers = reader.answer_many(pairs, domain=domain, alternatives=top_k)
        results: list[PipelineResult] = []
        for (_, text), answer in zip(pairs, answers, strict=True):
            ranked = _rank_answers(answer, text, handle_impossible_answer, align_to_words)[:top_k]
            results.append(ranked[0] if len(ranked) == 1 else ranked)
        return results[0] if len(results) == 1 else results

    def _configure_reader(
        self, max_answer_len: int, max_seq_len: int | None, doc_stride: int | None
    ) -> Reader:
        predictor = self.reader.predictor
        if max_seq_len is None:
            max_seq_len = min(
                predictor.qa_model.create_window_builder(predictor.format).max_sequence_length, 384
            )
        overlap = min(max_seq_len // 2, 128) if doc_stride is None else doc_stride
        try:
            windows = Windowing(length=max_seq_len, overlap=overlap)
        except ValueError as error:
            raise UserError(
                f"max_seq_len={max_seq_len} (the window's length) and doc_stride={overlap} "
                f"(its overlap) are invalid: {error}."
            ) from None
        decoding = Decoding(max_answer_tokens=max_answer_len, score="probabilities")
        return Reader(
            evolve(predictor, format=evolve(predictor.format, windows=windows), decoding=decoding),
            evolve(self.reader.settings, windows=windows, decoding=decoding),
        )


def _pair_inputs(question: Any, context: Any) -> list[tuple[str, str]]:
    items = list(question) if is_collection(question) else [question]
    if context is None:
        for index, item in enumerate(items):
            if not (isinstance(item, Mapping) and {"question", "context"} <= item.keys()):
                raise UserError(
                    f"Item {index}: with no context argument, expected a dict with the keys "
                    "'question' and 'context'."
                )
        pairs = [(item["question"], item["context"]) for item in items]
    else:
        contexts = list(context) if is_collection(context) else [context] * len(items)
        if len(contexts) != len(items):
            raise UserError(
                f"question has {len(items)} items and context has {len(contexts)}. "
                "Pass one context, or one for each question."
            )
        pairs = list(zip(items, contexts, strict=True))
    if any(is_collection(text) for _, text in pairs):
        raise UserError("Each context must be one string. Reader.answer takes several.")
    return pairs


def _rank_answers(
    best: Answer, context: str, include_no_answer: bool, align_to_words: bool
) -> list[PipelineAnswer]:
    answers = [
        _convert_span(span.start, span.end, span.score, context, align_to_words)
        for span in (best, *best.alternatives)
        if span.start is not None and span.end is not None
    ]
    if include_no_answer or not answers:
        answers.append({"score": best.no_answer_score, "start": 0, "end": 0, "answer": ""})
    return sorted(answers, key=lambda answer: -answer["score"])


def _convert_span(
    start: int, end: int, score: float, context: str, align_to_words: bool
) -> PipelineAnswer:
    while align_to_words and is_inside_word(context, start):
        start -= 1
    while align_to_words and is_inside_word(context, end):
        end += 1
    return {"score": score, "start": start, "end": end, "answer": context[start:end]}

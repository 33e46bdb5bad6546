"""Aggregate scores: per question, per data set and overall."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NotRequired, TypedDict

from robustqa.data.dataset import Dataset
from robustqa.errors import UserError, format_truncated_list
from robustqa.records import Example
from robustqa.scoring.metrics import RULES_WITH_NO_ANSWER, Rule, choose_rule, score_answer

UNNAMED = "data"


class Means(TypedDict):
    """Exact match and F1, from 0 to 100."""

    em: float
    f1: float


class Summary(Means):
    questions: int


class DatasetScores(Summary):
    rule: str
    answerable: NotRequired[Summary]
    unanswerable: NotRequired[Summary]


class Scores(TypedDict):
    """JSON-serializable. `pooled` weights every question equally, and `macro` every data set."""

    pooled: Summary
    macro: Means
    datasets: dict[str, DatasetScores]
    rule: str
    """The rule used, or several joined by "+" where the data sets differ."""
    missing: NotRequired[int]
    """Questions that a predictions file does not answer."""
    unknown: NotRequired[int]
    """Ids in a predictions file that match no question."""


def require_labels(datasets: Iterable[Dataset]) -> None:
    """Reject unlabelled data. Call it before predicting, to fail early."""
    for dataset in datasets:
        dataset.require_labels("scoring")


def get_dataset_name(example: Example) -> str:
    return example.domain or UNNAMED


def choose_dataset_rules(examples: Sequence[Example], rule: Rule) -> dict[str, Rule]:
    """Resolve `rule` per data set, so that no set's score depends on the other sets.

    The keys are the values of `get_dataset_name`, in order of first occurrence.
    """
    datasets = defaultdict(list)
    for example in examples:
        datasets[get_dataset_name(example)].append(example)
    return {name: choose_rule(members, rule) for name, members in datasets.items()}


def score_prediction(
    example: Example, text: str | None, rules: dict[str, Rule]
) -> tuple[float, float]:
    """Return exact match and F1 from 0 to 1, given the `rules` from `choose_dataset_rules`.

    A `text` of None is a missing prediction and scores 0.
    """
    if text is None:
        return 0.0, 0.0
    return score_answer(text, example.answers, rules[get_dataset_name(example)])


def score_questions(
    examples: Sequence[Example], texts: Sequence[str | None], rule: Rule = "auto"
) -> list[tuple[float, float]]:
    """Return the exact match and F1 of each example, from 0 to 1."""
    return _score_examples(examples, texts, choose_dataset_rules(examples, rule))


def score_texts(
    examples: Sequence[Example], texts: Sequence[str | None], rule: Rule = "auto"
) -> Scores:
    """Aggregate the scores of one predicted text per example. A text of None scores 0."""
    if not examples:
        raise UserError("There are no questions to score. Give a file with labelled questions.")
    rules = choose_dataset_rules(examples, rule)
    scores = _score_examples(examples, texts, rules)
    scored = defaultdict(list)
    for example, pair in zip(examples, scores, strict=True):
        scored[get_dataset_name(example)].append((example, pair))
    datasets = {name: _summarize_dataset(scored[name], rules[name]) for name in rules}
    return {
        "pooled": _summarize_scores(scores),
        "macro": {
            "em": fmean(dataset["em"] for dataset in datasets.values()),
            "f1": fmean(dataset["f1"] for dataset in datasets.values()),
        },
        "datasets": datasets,
        "rule": "+".join(sorted(set(rules.values()))),
    }


def _score_examples(
    examples: Sequence[Example], texts: Sequence[str | None], rules: dict[str, Rule]
) -> list[tuple[float, float]]:
    if unlabelled := [example.id for example in examples if not example.labelled]:
        raise UserError(
            f"Questions without labels cannot be scored: {format_truncated_list(unlabelled)}."
        )
    return [
        score_prediction(example, text, rules)
        for example, text in zip(examples, texts, strict=True)
    ]


def _summarize_dataset(
    scored: list[tuple[Example, tuple[float, float]]], rule: Rule
) -> DatasetScores:
    overall = _summarize_scores([pair for _, pair in scored])
    result = DatasetScores(em=overall["em"], f1=overall["f1"], questions=len(scored), rule=rule)
    if rule in RULES_WITH_NO_ANSWER:
        if answerable := [pair for example, pair in scored if example.answers]:
            result["answerable"] = _summarize_scores(answerable)
        if unanswerable := [pair for example, pair in scored if example.unanswerable]:
            result["unanswerable"] = _summarize_scores(unanswerable)
    return result


def _summarize_scores(scores: Sequence[tuple[float, float]]) -> Summary:
    return {
        "em": 100 * fmean(em for em, _ in scores),
        "f1": 100 * fmean(f1 for _, f1 in scores),
        "questions": len(scores),
    }

"""Formats an adaptation result as tables and sentences, for the CLI and the model card."""

from collections.abc import Iterator

from robustqa.adaptation.recipes import Recipe
from robustqa.adaptation.results import (
    RECALIBRATED,
    ZERO_SHOT,
    AdaptationResult,
    BaseModelComparison,
    ScoreIntervals,
)
from robustqa.scoring.answerability import ABSTENTION_COLUMNS
from robustqa.scoring.bootstrap import format_interval
from robustqa.tables import Table


def build_tables(result: AdaptationResult) -> list[Table]:
    """Build the score tables. Rows are named like the JSON keys, so `start` is the base model."""
    candidate_rows = [
        [
            _format_candidate(name, result),
            format_interval(candidate["scores"]["f1"]),
            format_interval(candidate["gain"]["f1"], signed=True),
        ]
        for name, candidate in result["candidates"].items()
    ]
    title = f"{result['plan']['folds']}-fold cross-validation, corrected for selection bias"
    tables = [
        Table("Candidates, before the bias correction", ["Recipe", "F1", "Gain"], candidate_rows),
        _build_comparison_table(title, result),
        *_build_abstention_tables("the labels", result),
    ]
    if general := result.get("general"):
        tables.append(_build_comparison_table("Forgetting on the general set", general))
        tables += _build_abstention_tables("the general set", general)
    return tables


def build_conclusions(result: AdaptationResult) -> list[str]:
    plan = result["plan"]
    lines = [
        _describe_selection(result),
        *_describe_abstention(result),
        f"The maximum answer length is {result['max_answer_tokens']} tokens.",
        *_describe_exclusions(result),
        "Brackets show 95% confidence intervals, from a bootstrap over passages.",
    ]
    if plan["training_windows"] < plan["windows"]:
        lines.append(
            f"Training used up to {plan['training_windows']:,} of {plan['windows']:,} windows per "
            "epoch: all that contain an answer, and a sample of the negative windows. Evaluation "
            "used every window."
        )
    return lines


def _describe_selection(result: AdaptationResult) -> str:
    if result["recipe"] == ZERO_SHOT:
        return "No recipe beat the base model after the bias correction, so its weights are kept."
    if result["recipe"] == RECALIBRATED:
        text = "The base model's weights are kept, with decoding settings fitted to the labels."
    else:
        recipe = _format_candidate(result["recipe"], result)
        text = f"The recipe {recipe} was selected, and trained on all the labels."
    if result["gain"]["f1"]["low"] > 0:
        return text
    return f"{text} The gain is not statistically significant."


def _describe_abstention(result: AdaptationResult) -> Iterator[str]:
    for name, candidate in result["candidates"].items():
        if candidate["abstains_excessively"] and candidate["gain"]["f1"]["value"] > 0:
            yield (
                f"The candidate '{name}' was rejected: it is worse than the base model on "
                "answerable questions, and not significantly better than always abstaining."
            )
    scores = abstention["adapted"] if (abstention := result.get("abstention")) else {}
    has_unanswerable = "unanswerable" in scores
    reason = (
        "no fitted threshold was significantly better out of fold"
        if has_unanswerable
        else "no scored question is unanswerable"
    )
    if (threshold := result["no_answer_threshold"]) is None:
        yield f"The model cannot abstain, since {reason}."
    elif result["is_threshold_fitted"]:
        yield (
            f"The no-answer threshold of {threshold:.2f} was fitted to the labels. Each fold was "
            "scored at a threshold fitted on the other folds."
        )
    else:
        yield f"The base model's no-answer threshold of {threshold:.2f} is kept, since {reason}."
    if not abstention:
        return
    if abstention_rate := scores["abstention_rate"]["value"]:
        yield f"The model abstains on {abstention_rate:.0f}% of the scored questions."
    if not has_unanswerable:
        yield "EM and F1 use the best span, as `evaluate` and `predict --always-answer` do."
    elif not abstention["beats_always_abstaining"]:
        yield (
            "The model's F1 is not significantly above that of always abstaining, "
            f"{scores['always_abstain']['value']:.1f}."
        )


def _describe_exclusions(result: AdaptationResult) -> Iterator[str]:
    if count := result.get("excluded_questions"):
        yield f"The scores exclude {count:,} labels on passages that the base model was trained on."
    if (general := result.get("general")) and (count := general.get("excluded_questions")):
        yield f"The scores exclude {count:,} general questions on training passages."
    if not result["are_base_passages_known"]:
        yield (
            "The base model does not record all the passages that it was trained on. If the "
            "labels include any, the scores are overestimated."
        )


def _format_candidate(name: str, result: AdaptationResult) -> str:
    recipes = result["plan"]["recipes"]
    return str(Recipe(name, **recipes[name])) if name in recipes else name


def _build_comparison_table(title: str, comparison: BaseModelComparison) -> Table:
    def format_scores(scores: ScoreIntervals, *, signed: bool = False) -> list[str]:
        return [format_interval(score, signed=signed) for score in (scores["em"], scores["f1"])]

    rows = [
        ["start", *format_scores(comparison["start"])],
        ["adapted", *format_scores(comparison["adapted"])],
        ["gain", *format_scores(comparison["gain"], signed=True)],
    ]
    sample_size = f"{comparison['questions']:,} questions on {comparison['passages']:,} passages"
    return Table(f"{title} ({sample_size})", ["Model", "EM", "F1"], rows)


def _build_abstention_tables(data_name: str, comparison: BaseModelComparison) -> list[Table]:
    if not (abstention := comparison.get("abstention")):
        return []
    header = ["Model", *(ABSTENTION_COLUMNS[metric] for metric in abstention["start"])]
    rows = [
        ["start", *map(format_interval, abstention["start"].values())],
        ["adapted", *map(format_interval, abstention["adapted"].values())],
    ]
    return [Table(f"Abstention on {data_name}, at the no-answer threshold", header, rows)]

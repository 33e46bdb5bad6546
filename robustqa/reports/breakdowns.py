"""Scores by question type and by context length."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from robustqa.analysis.comparison import Comparison, estimate_score
from robustqa.analysis.systems import ComparisonData, Subset
from robustqa.analysis.tables import format_system_name, format_title
from robustqa.records import Example
from robustqa.scoring.bootstrap import format_interval
from robustqa.tables import Table

OTHER_TYPE = "other"
_QUESTION_WORD = re.compile(
    r"\b(how (?:many|much)|how|what|when|where|which|who(?=m?\b|se\b)|why)(?:m|se)?\b"
)


def build_breakdown_tables(data: ComparisonData, comparison: Comparison) -> list[Table]:
    examples, split_by_label = data.evaluation_set.examples, data.evaluation_set.split_by_label
    by_type = split_by_label(get_question_type(example.question) for example in examples)
    types = sorted(by_type, key=lambda name: (name == OTHER_TYPE, -len(by_type[name].indexes)))
    bins = _bin_context_lengths(examples)
    by_length = split_by_label(bins[len(example.context)] for example in examples)
    breakdowns = {
        "question type": {name: by_type[name] for name in types},
        "context length in characters": {name: by_length[name] for name in bins.values()},
    }
    return [_build_table(name, subsets, data, comparison) for name, subsets in breakdowns.items()]


def get_question_type(question: str) -> str:
    """Return the first English question word."""
    return match[1] if (match := _QUESTION_WORD.search(question.lower())) else OTHER_TYPE


def _bin_context_lengths(examples: Sequence[Example]) -> dict[int, str]:
    """Map each context length, in ascending order, to the label of its quartile."""
    lengths = np.array([len(example.context) for example in examples])
    quartiles = np.searchsorted(np.quantile(lengths, [0.25, 0.5, 0.75]), lengths)
    bins = (np.unique(lengths[quartiles == index]) for index in range(4))
    return {int(length): f"{bin_[0]:,} to {bin_[-1]:,}" for bin_ in bins for length in bin_}


def _build_table(
    attribute: str, subsets: Mapping[str, Subset], data: ComparisonData, comparison: Comparison
) -> Table:
    metric = comparison["metric"]
    rows = [
        [format_system_name(scores)]
        + [format_interval(estimate_score(system, subset, metric)) for subset in subsets.values()]
        for system, scores in zip(data.systems, comparison["systems"], strict=True)
    ]
    header = ["System", *(f"{name} ({len(subset.indexes):,})" for name, subset in subsets.items())]
    return Table(format_title(f"{metric.upper()} by {attribute}", comparison), header, rows)

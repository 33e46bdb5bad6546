"""Exact match and F1 of one answer, under each scoring rule."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Literal, cast, get_args

from robustqa.data.text import UNSPACED_CHARACTER
from robustqa.errors import UserError, format_suggestion
from robustqa.records import Example
from robustqa.scoring.languages import ARTICLES, detect_language

Rule = Literal[
    "auto", "squad1", "squad2", "mrqa", "characters", "korquad",
    "mlqa", "mlqa-ar", "mlqa-de", "mlqa-en", "mlqa-es", "mlqa-hi", "mlqa-vi", "mlqa-zh",
]  # fmt: skip

RULES_WITH_NO_ANSWER: tuple[Rule, ...] = ("squad2", "characters", "korquad")

_ARTICLE_PATTERNS = {
    **{language: re.compile(rf"\b(?:{'|'.join(words)})\b") for language, words in ARTICLES.items()},
    "ar": re.compile("\u0627\u0644"),  # MLQA removes these two letters anywhere in a word.
}
_ASCII_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}]")
_KORQUAD_SEPARATORS = re.compile("['\"<>()\u2018\u2019\u3008-\u300b]")
_MLQA_CHINESE_CHARACTER = re.compile("[\u4e00-\u9fa5]")


def choose_rule(examples: Sequence[Example], rule: Rule = "auto") -> Rule:
    """Validate `rule` for one data set, and resolve "auto" and "mlqa" by its content."""
    if rule not in get_args(Rule):
        raise UserError(
            f"'{rule}' is not a scoring rule. {format_suggestion(rule, get_args(Rule))}"
        )
    unanswerable = next((example for example in examples if example.unanswerable), None)
    if rule == "auto":
        language = detect_language(example.context for example in examples)
        if language == "ko":
            return "korquad"
        if language != "en" or _uses_unspaced_script(examples):
            return "characters"
        return "squad2" if unanswerable else "squad1"
    if unanswerable and rule not in RULES_WITH_NO_ANSWER:
        raise UserError(
            f"{unanswerable.domain}: the rule '{rule}' cannot score unanswerable questions such "
            f"as '{unanswerable.id}'. Use the rule 'squad2' or 'auto'."
        )
    if rule == "mlqa":
        language_rule = f"mlqa-{detect_language(example.context for example in examples)}"
        return cast(Rule, language_rule) if language_rule in get_args(Rule) else rule
    return rule


def _uses_unspaced_script(examples: Sequence[Example]) -> bool:
    """Whether 10% of the contexts are unspaced. A Chinese name in English text does not count."""
    prefixes = [context[:200] for context in {example.context for example in examples}]
    unspaced_count = sum(3 * len(UNSPACED_CHARACTER.findall(text)) > len(text) for text in prefixes)
    return unspaced_count > 0 and 10 * unspaced_count >= len(prefixes)


def score_answer(text: str, golds: Sequence[str], rule: Rule) -> tuple[float, float]:
    """Return exact match and F1, from 0 to 1, each maximized over `golds`."""
    predicted = _tokenize(text, rule)
    references = [_tokenize(gold, rule) for gold in golds]
    if rule in ("squad2", "characters"):
        # SQuAD 2.0 ignores gold answers that normalize to "", and expects "" if all do.
        references = [reference for reference in references if reference]
    if not references:
        return float(not predicted), float(not predicted)
    exact_match = float(predicted in references)
    if rule == "korquad":  # Exact match compares words, and F1 their characters.
        predicted, *references = (list("".join(words)) for words in (predicted, *references))
    return exact_match, max(_compute_f1(predicted, gold) for gold in references)


def _tokenize(text: str, rule: Rule) -> list[str]:
    if rule == "korquad":
        return _normalize_and_split(_KORQUAD_SEPARATORS.sub(" ", text), "ko")
    if rule == "characters":
        return _normalize_and_split(
            UNSPACED_CHARACTER.sub(r" \g<0> ", _remove_unicode_punctuation(text))
        )
    if rule.startswith("mlqa"):
        if rule == "mlqa-zh":
            text = _MLQA_CHINESE_CHARACTER.sub(r" \g<0> ", text)
        return _normalize_and_split(_remove_unicode_punctuation(text), rule.removeprefix("mlqa-"))
    return _normalize_and_split(text)


def _normalize_and_split(text: str, language: str = "en") -> list[str]:
    text = _ASCII_PUNCTUATION.sub("", text.lower())
    articles = _ARTICLE_PATTERNS.get(language)
    return (articles.sub(" ", text) if articles else text).split()


def _remove_unicode_punctuation(text: str) -> str:
    return "".join(char for char in text if not unicodedata.category(char).startswith("P"))


def _compute_f1(predicted: list[str], gold: list[str]) -> float:
    if predicted == gold:
        return float(bool(gold))
    overlap_count = (Counter(predicted) & Counter(gold)).total()
    return 2 * overlap_count / (len(predicted) + len(gold))

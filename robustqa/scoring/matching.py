"""Matching the predictions in a file to examples, by id, data set name and question checksum."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from robustqa.data.formats.base import ParseError, quote_value
from robustqa.errors import format_truncated_list
from robustqa.files import PathLike
from robustqa.records import Example
from robustqa.scoring.prediction_formats import PredictionKey, PredictionRecord

log = logging.getLogger(__name__)


def match_predictions(
    path: PathLike,
    predictions: Mapping[PredictionKey, PredictionRecord],
    examples: Sequence[Example],
) -> list[PredictionKey | None]:
    """Return the key of each example's prediction, or None if it has none."""
    renamed_keys = _match_by_id(predictions, examples)
    candidates = [
        (example, key)
        for example in examples
        if (key := renamed_keys.get(example.key, example.key)) in predictions
    ]
    # A data set with another name is the same one only if none of its predictions contradicts that.
    mismatched_domains = {
        (key[0], example.domain)
        for example, key in candidates
        if key[0] not in (None, example.domain)
        and not (
            predictions[key].matches_question(example) and predictions[key].text in example.context
        )
    }
    matches = {
        example.key: key
        for example, key in candidates
        if (key[0], example.domain) not in mismatched_domains
        and predictions[key].matches_question(example)
    }
    if rejected_keys := [key for example, key in candidates if example.key not in matches]:
        log.warning(
            "%s: %d predictions are for other questions with the same ids (data sets: %s), so "
            "they are not used. Score them against the file that was predicted.",
            path,
            len(rejected_keys),
            format_truncated_list(sorted({str(domain) for domain, _ in rejected_keys})),
        )
    id_only = [(example, predictions[key].text) for example, key in candidates if key[0] is None]
    _report_texts_outside_contexts(path, id_only)
    return [matches.get(example.key) for example in examples]


def _report_texts_outside_contexts(path: PathLike, pairs: list[tuple[Example, str]]) -> None:
    """Warn if most texts are not in their contexts. Generative systems may give such texts."""
    is_outside = [text.lower() not in example.context.lower() for example, text in pairs if text]
    if 2 * sum(is_outside) > len(is_outside):
        log.warning(
            "%s: %d of %d predicted texts are not in their contexts. Check that the file was "
            "predicted from this data, and not from a data set with the same ids.",
            path,
            sum(is_outside),
            len(is_outside),
        )


def _match_by_id(
    predicted_keys: Collection[PredictionKey], examples: Sequence[Example]
) -> dict[PredictionKey, PredictionKey]:
    """Match predictions with a missing or unknown data set name to the unmatched examples."""
    example_domains = {example.domain for example in examples} - {None}
    predicted_domains = {domain for domain, _ in predicted_keys} - {None}
    keys_by_id = defaultdict(list)
    for domain, id_ in predicted_keys:
        if domain not in example_domains:
            keys_by_id[id_].append((domain, id_))
    matches: dict[PredictionKey, PredictionKey] = {}
    matched_ids = set()
    for example in examples:
        if example.domain not in predicted_domains and (keys := keys_by_id.get(example.id)):
            if len(keys) > 1 or example.id in matched_ids:
                raise ParseError(
                    "",
                    f"the id {quote_value(example.id)} occurs in several data sets, and the "
                    "predictions do not specify which. Score the files that were predicted, under "
                    'the same names, from .jsonl rows with a "domain".',
                )
            matches[example.key] = keys[0]
            matched_ids.add(example.id)
    return matches

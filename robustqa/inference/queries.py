"""Validates the questions and contexts that a caller passes to `Reader`."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from robustqa.errors import UserError
from robustqa.records import Example

Query = tuple[str, str | Sequence[str]] | Mapping[str, Any] | Example
"""A question with one context or several: a pair, or a dict that may also have a `domain`."""


def parse_query(query: Any, index: int, domain: str | None) -> list[Example]:
    """One example for each context of the item at `index`."""
    match query:
        case Example():
            _check_text(query.question, "question", index)
            examples = [query]
        case Mapping() if {"question", "context"} <= query.keys():
            pair = query["question"], query["context"]
            return parse_query(pair, index, query.get("domain", domain))
        case question, context:
            _check_text(question, "question", index)
            examples = [
                Example(f"item {index}", question, text, domain, labelled=False)
                for text in (context if is_collection(context) else [context])
            ]
        case _:
            raise UserError(
                f"Item {index}: expected a question and a context, but got {reprlib.repr(query)}."
            )
    for example in examples:
        _check_text(example.context, "context", index)
        if example.domain is not None:
            _check_text(example.domain, "domain", index)
    return examples


def is_collection(value: object) -> bool:
    """Whether `value` is an iterable of items, such as a list, an array or a generator."""
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _check_text(value: object, name: str, index: int) -> None:
    if not isinstance(value, str):
        raise UserError(
            f"Item {index}: the {name} must be a string, but is {reprlib.repr(value)} "
            f'({type(value).__name__}). Replace a missing value with "", or remove the item.'
        )
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise UserError(
            f"Item {index}: the {name} has an unpaired surrogate, {value[error.start]!a}, at index "
            f"{error.start}. Remove it, or decode the text again from its source."
        ) from None

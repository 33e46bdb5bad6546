"""Mapping a file's columns to roles: question, context, answer and so on."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from attrs import frozen

from robustqa.data.formats.base import ParseError, quote_value
from robustqa.errors import UserError, format_suggestion, format_truncated_list
from robustqa.records import ReadOptions


def _list_offset_names(boundary: str) -> tuple[str, ...]:
    units = ("char", "index", "idx", "offset", "position")
    return (
        *(f"{prefix}{boundary}" for prefix in ("answer_", "answers.answer_", "answers.")),
        *(f"{prefix}{boundary}_{unit}" for prefix in ("answer_", "") for unit in units),
        *(f"{prefix}_{boundary}" for prefix in ("char", "span")),
        boundary,
    )


DEFAULT_COLUMN_NAMES = {
    "id": ("qid", "id", "question_id"),  # Some MRQA files have both, and are scored by qid.
    "question": ("question", "questions", "query"),
    "context": ("context", "contexts", "passage", "paragraph"),
    "answer": ("answers", "answer", "answer_text", "answer_texts", "answers.text", "answer_list"),
    "answer_start": (*_list_offset_names("start"), "answer_starts", "answer_offset"),
    "answer_end": _list_offset_names("end"),
    "domain": ("domain",),
    "is_impossible": ("is_impossible", "impossible", "is_unanswerable", "unanswerable"),
    "is_answerable": ("is_answerable", "answerable", "has_answer"),
}
REQUIRED_ROLES = ("question", "context")
OFFSET_ROLES = ("answer_start", "answer_end")
ANSWER_ROLES = ("answer", *OFFSET_ROLES)
GENERIC_OFFSET_KEYS = ("start", "end")

_DIGITS = re.compile(r"\d+")


@frozen
class AnswerColumns:
    """The column indexes of one answer."""

    text: int | None
    start: int | None
    end: int | None
    has_generic_offsets: bool
    """The offset columns are called `start` and `end`, so they may hold something else."""
    has_plural_name: bool


@frozen
class Columns:
    indexes: dict[str, int]
    """The column index of each role that is not part of an answer."""
    answers: list[AnswerColumns]
    ignored_names: list[str]


def normalize_name(name: object) -> str:
    """Casefold a column name and remove its whitespace and punctuation."""
    text = "" if name is None else str(name).casefold()
    return re.sub(r"[\W_]", "", text) or text.strip()


def find_prediction_columns(names: Iterable[object]) -> tuple[int, int] | None:
    """Return the indexes of the last `Id` and `Predicted` columns, which `predict` appends."""
    indexes = {_DIGITS.sub("", normalize_name(name)): index for index, name in enumerate(names)}
    return (indexes["id"], indexes["predicted"]) if {"id", "predicted"} <= indexes.keys() else None


def get_role_keys(options: ReadOptions) -> dict[str, list[str]]:
    """Return the normalized column names accepted for each role, in order of preference."""
    for role in options.columns.keys() - DEFAULT_COLUMN_NAMES.keys():
        raise UserError(
            f"'{role}' is not a column's role. {format_suggestion(role, DEFAULT_COLUMN_NAMES)}"
        )
    mapped = {role: normalize_name(name) for role, name in options.columns.items()}
    return {
        role: [mapped[role]]
        if role in mapped
        else [key for key in map(normalize_name, names) if key not in mapped.values()]
        for role, names in DEFAULT_COLUMN_NAMES.items()
    }


def match_columns(names: Iterable[object], options: ReadOptions) -> dict[str, list[int]]:
    """Return the indexes of the candidate columns for each role."""
    return _match_keys([normalize_name(name) for name in names], get_role_keys(options))


def _match_keys(keys: Sequence[str], role_keys: dict[str, list[str]]) -> dict[str, list[int]]:
    matches = {}
    for role, candidates in role_keys.items():
        if best := next((key for key in candidates if key in keys), None):
            matches[role] = [index for index, key in enumerate(keys) if key == best]
    return matches


def find_columns(names: list[str], options: ReadOptions, location: str) -> Columns:
    """Assign columns to roles. Every required or mapped role must have one."""
    keys, role_keys = _get_data_keys(names, options), get_role_keys(options)
    matches = _match_keys(keys, role_keys)
    numbered_matches = _match_numbered_answers(keys, role_keys, matches)
    for role in (*REQUIRED_ROLES, *options.columns):
        if not any(role in group for group in (matches, *numbered_matches)):
            available_names = (
                format_truncated_list([quote_value(name, 30) for name in names if name.strip()], 25)
                or "none"
            )
            raise ParseError(
                location,
                f"there is no column {quote_value(options.columns.get(role, role))}. Specify it "
                f'with --column {role}=NAME ("columns" in an experiment). '
                f"Columns: {available_names}.",
            )
    indexes, *numbered = (_require_unique(m, names, location) for m in (matches, *numbered_matches))
    unnumbered = {role: indexes.pop(role) for role in ANSWER_ROLES if role in indexes}
    if "answer" not in unnumbered:
        if numbered:
            numbered[0], unnumbered = unnumbered | numbered[0], {}
        elif unnumbered and "text" in keys and keys.index("text") not in indexes.values():
            unnumbered["answer"] = keys.index("text")
    answers = [
        answer
        for group in (unnumbered, *numbered)
        if (answer := _build_answer_columns(group, keys, options))
    ]
    used_indexes = {*indexes.values(), *(i for a in answers for i in (a.text, a.start, a.end))}
    ignored_names = [name for i, name in enumerate(names) if i not in used_indexes and name.strip()]
    return Columns(indexes, answers, ignored_names)


def _get_data_keys(names: list[str], options: ReadOptions) -> list[str]:
    """Normalize `names`, blanking the columns added by `predict`: its offsets are not labels."""
    keys = [normalize_name(name) for name in names]
    if prediction_columns := find_prediction_columns(names):
        id_index, predicted_index = prediction_columns
        if keys.count("id") > 1:
            keys[id_index] = ""
        mapped_keys = set(map(normalize_name, options.columns.values()))
        for index in range(predicted_index, len(keys)):
            if _DIGITS.sub("", keys[index]) in set(GENERIC_OFFSET_KEYS) - mapped_keys:
                keys[index] = ""
    return keys


def _match_numbered_answers(
    keys: list[str], role_keys: dict[str, list[str]], matches: dict[str, list[int]]
) -> list[dict[str, list[int]]]:
    """Match columns such as `Answer 2` and `answer_2_start`, grouped by number."""
    used_indexes = {index for indexes in matches.values() for index in indexes}
    roles_by_key = {key: role for role in ANSWER_ROLES for key in role_keys[role]}
    matches_by_number: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, key in enumerate(keys):
        role = roles_by_key.get(_DIGITS.sub("", key, count=1))
        if role and index not in used_indexes and (number := _DIGITS.search(key)):
            matches_by_number[number[0]][role].append(index)
    return list(matches_by_number.values())


def _require_unique(
    matches: dict[str, list[int]], names: list[str], location: str
) -> dict[str, int]:
    for role, indexes in matches.items():
        if len(indexes) > 1:
            name = quote_value(names[indexes[0]])
            raise ParseError(
                location, f"several columns are called {name}. Keep one for the {role}."
            )
    return {role: indexes[0] for role, indexes in matches.items()}


def _build_answer_columns(
    indexes: dict[str, int], keys: list[str], options: ReadOptions
) -> AnswerColumns | None:
    text, start, end = (indexes.get(role) for role in ANSWER_ROLES)
    is_generic = "answer_start" not in options.columns and (
        start is None or _DIGITS.sub("", keys[start]) in GENERIC_OFFSET_KEYS
    )
    if text is None and is_generic and None in (start, end):
        return None
    return AnswerColumns(text, start, end, is_generic, text is not None and keys[text][-1] == "s")

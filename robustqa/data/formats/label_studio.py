"""Label Studio's JSON export: tasks with `data` and `annotations`."""

from collections.abc import Iterator, Mapping
from typing import Any

from robustqa.data.formats.base import ParseError, require_list
from robustqa.data.formats.columns import get_role_keys, match_columns, normalize_name
from robustqa.records import ReadOptions

Record = Mapping[str, Any]


def is_task(record: Record) -> bool:
    return isinstance(record.get("data"), dict) and ("annotations" in record or len(record) <= 2)


def flatten_task(task: Record, options: ReadOptions, location: str) -> Iterator[dict[str, Any]]:
    """Yield a flat record for each annotation that was not skipped, or one without answers."""
    record = {"id": task.get("id"), **task["data"]}
    annotations = [
        _get_objects(annotation, "result", location)
        for annotation in _get_objects(task, "annotations", location)
        if not annotation.get("was_cancelled")
    ]
    if "context" not in match_columns(record, options):
        target_names = [str(result.get("to_name")) for results in annotations for result in results]
        if context_key := next((key for key in (*target_names, "text") if key in record), None):
            record["context"] = record.pop(context_key)
    answer_keys = get_role_keys(options)["answer"]
    if not annotations:
        yield record
    # The annotations replace any answer that was imported with the task.
    record = {key: value for key, value in record.items() if normalize_name(key) not in answer_keys}
    for results in annotations:
        answers = [answer for result in results for answer in _get_answers(result, options)]
        if results and not answers:
            raise ParseError(
                location,
                'an annotation has results, but no span and no text area called "answer". Name '
                "the text area with --column answer=NAME, or the choice that means no answer "
                "with --no-answer.",
            )
        yield {**record, answer_keys[0]: answers}


def _get_objects(parent: Record, key: str, location: str) -> list[Record]:
    children = require_list(parent.get(key) or [], location, key)
    if not all(isinstance(child, dict) for child in children):
        raise ParseError(location, f'"{key}" must be a list of objects. Export the project again.')
    return children


def _get_answers(result: Record, options: ReadOptions) -> list[object]:
    """Spans are answers. Choices and text areas may be ratings or comments instead."""
    is_answer_field = normalize_name(result.get("from_name")) in get_role_keys(options)["answer"]
    match result.get("value"):
        case {"choices": list(choices)}:
            return [choice for choice in choices if choice in options.no_answer]
        case {"start": int(), "end": int()} as span:
            return [span] if is_answer_field or "answer" not in options.columns else []
        case {"text": text, **fields} if is_answer_field or "start" in fields:
            return text if isinstance(text, list) else [text]
    return []

"""The command-line options that build a `ReadOptions`."""

from typing import Annotated, Any

from typer import Option

from robustqa.cli.options import expand_parameter
from robustqa.errors import UserError
from robustqa.records import ReadOptions


def _create_option(name: str, help_: str, metavar: str | None = None) -> Any:
    return Option(name, help=help_, metavar=metavar, rich_help_panel="Reading data")


_COLUMN = _create_option(
    "--column",
    "The column for a role: id, question, context, answer, answer_start, answer_end, "
    "is_impossible, is_answerable or domain. Repeatable.",
    "ROLE=NAME",
)
_NO_ANSWER = _create_option(
    "--no-answer", "An answer that marks a question as unanswerable. Repeatable."
)
_REAL_ANSWER = _create_option(
    "--real-answer", "A real answer that looks like a marker. Repeatable."
)
_ENCODING = _create_option("--encoding", "The text encoding, if it is not UTF-8.")
_SHEET = _create_option("--sheet", "The sheet to read, if a workbook has several with questions.")
_STRICT = _create_option("--strict", "Reject incorrect answer offsets instead of repairing them.")
_SKIP = _create_option(
    "--skip-missing-answers", "Do not train on answers that are not in their context."
)


def _build_read_options(
    *,
    column: Annotated[list[str] | None, _COLUMN] = None,
    no_answer: Annotated[list[str] | None, _NO_ANSWER] = None,
    real_answer: Annotated[list[str] | None, _REAL_ANSWER] = None,
    encoding: Annotated[str | None, _ENCODING] = None,
    sheet: Annotated[str | None, _SHEET] = None,
    strict: Annotated[bool, _STRICT] = False,
    skip_missing_answers: Annotated[bool, _SKIP] = False,
) -> ReadOptions:
    return ReadOptions(
        columns=dict(map(_parse_column, column or ())),
        no_answer=tuple(no_answer or ()),
        real_answers=tuple(real_answer or ()),
        encoding=encoding,
        sheet=sheet,
        strict=strict,
        skip_missing_answers=skip_missing_answers,
    )


def _parse_column(mapping: str) -> tuple[str, str]:
    role, _, name = mapping.partition("=")
    if not name:
        raise UserError(f"--column {mapping}: expected ROLE=NAME, such as context=review.")
    return role.strip(), name


with_read_options = expand_parameter("read", _build_read_options)

"""Options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Command = Callable[..., None]

Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
Home = Annotated[
    Path | None,
    Option(help="The store's directory.", show_default="$ROBUSTQA_HOME, else ./.robustqa"),
]
Plugins = Annotated[
    list[Path] | None, Option("--plugin", help="A Python file with plugins. Repeatable.")
]
AlwaysAnswer = Annotated[
    bool, Option("--always-answer", help="Return the best span instead of abstaining.")
]
AcceptFormatterChanges = Annotated[
    bool,
    Option(
        "--accept-formatter-changes",
        help="Load the model even if a formatter's code has changed since training.",
    ),
]
Model = Annotated[str, Argument(help="A model directory, a hub name or a run id.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="PATH=VALUE", help="Override one setting with JSON. Repeatable."),
]
Files = Annotated[list[Path], Argument(help="Data files.")]


def expand_parameter(name: str, build_value: Callable[..., object]) -> Callable[[Command], Command]:
    """Return a decorator that replaces the parameter `name` with those of `build_value`.

    The command receives the result of `build_value` as `name`. Typer has no option groups.
    """
    options = inspect.signature(build_value).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def wrapper(**arguments: Any) -> None:
            value = build_value(**{option: arguments.pop(option) for option in options})
            command(**arguments, **{name: value})

        parameters = [
            parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for original in inspect.signature(command).parameters.values()
            for parameter in (options.values() if original.name == name else [original])
        ]
        # Typer reads these two attributes to build the command.
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate

"""The `robustqa` command."""

import logging
import sys
from contextlib import nullcontext, redirect_stdout

import typer

from robustqa.cli.adapt import adapt
from robustqa.cli.compare import compare, report
from robustqa.cli.data import data_app
from robustqa.cli.export import export
from robustqa.cli.gc import gc
from robustqa.cli.plugins import copy, plugins, schema
from robustqa.cli.predict import evaluate, predict
from robustqa.cli.run import run
from robustqa.cli.runs import runs
from robustqa.cli.score import score
from robustqa.cli.ui import ui
from robustqa.errors import UserError, escape_control_characters
from robustqa.model.allocator import tune_allocator

app = typer.Typer(
    help="Extractive question answering that is robust to domain shift.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    *(run, runs, compare, report, ui, gc),
    *(adapt, predict, evaluate, score, export),
    *(plugins, schema, copy),
):
    app.command()(command)
app.add_typer(data_app, name="data")


class _ConsoleHandler(logging.Handler):
    """Prints log records to standard error, and each distinct warning only once."""

    def __init__(self) -> None:
        super().__init__()
        self._seen_warnings: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from robustqa.progress import stderr

        # The experiments of one command usually produce the same warnings.
        if record.levelno == logging.WARNING:
            if record.getMessage() in self._seen_warnings:
                return
            self._seen_warnings.add(record.getMessage())
        style = {logging.WARNING: "yellow", logging.ERROR: "red"}.get(record.levelno)
        stderr.print(escape_control_characters(self.format(record)), style=style)


def main() -> None:
    # The setting is process-wide and permanent, so the Python API leaves it to the host program.
    tune_allocator()
    log = logging.getLogger("robustqa")
    log.handlers = [_ConsoleHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with redirect_stdout(sys.stderr) if "--json" in sys.argv else nullcontext():
            app(prog_name="robustqa")
    except Exception as error:
        # Logged, since Python's own traceback would print control characters unescaped.
        log.error("Error: %s", error, exc_info=not isinstance(error, UserError | OSError))
        sys.exit(1)

"""`robustqa.export`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from robustqa.errors import UserError, format_suggestion
from robustqa.exporters.formats import ExportFormat, ExportResult
from robustqa.files import PathLike
from robustqa.model.card import CARD_FILE, format_base_model_name, render_card
from robustqa.model.settings import ModelSettings
from robustqa.outputs import FILE_LIST, check_output_directory, write_output_directory
from robustqa.store.home import Home
from robustqa.store.models import resolve_model


def export(
    model: PathLike,
    output: PathLike,
    *,
    format: ExportFormat = "onnx",
    overwrite: bool = False,
    plugins: Iterable[PathLike] = (),
    accept_formatter_changes: bool = False,
    home: PathLike | None = None,
) -> ExportResult:
    """Export a model to ONNX, or as an MLflow pyfunc model.

    Args:
        model: A model directory, a hub name or a run id.
        output: The directory to write.
        format: "onnx" or "mlflow".
        overwrite: Replace an earlier export in `output`.
        plugins: The files that define the model's formatters. An MLflow model includes copies.
        accept_formatter_changes: Allow a formatter whose code has changed since training.
        home: The home directory in which to look up a run id.

    Returns:
        `output`, `format` and the names of the written `files`. For ONNX, also
        `largest_difference`: the maximum absolute difference between its logits and torch's.

    Raises:
        UserError: If the model does not load, `output` cannot be written, or the ONNX graph's
            logits differ from torch's.
    """
    if format not in get_args(ExportFormat):
        raise UserError(
            f"'{format}' is not an export format. "
            f"{format_suggestion(format, get_args(ExportFormat))}"
        )
    resolved_home, directory = Home.resolve(home), Path(output)
    plugin_files = list(map(Path, plugins))
    if plugin_files and format == "onnx":
        raise UserError("--plugin has no effect on ONNX, which includes no formatters. Remove it.")
    source = resolve_model(model, resolved_home)
    check_output_directory(
        directory, overwrite=overwrite, inputs=[source, resolved_home.path, *plugin_files]
    )

    card = _read_or_render_card(source, os.fspath(model))
    result: ExportResult = {"output": str(directory), "format": format, "files": []}
    with write_output_directory(directory, overwrite=overwrite) as temp_path:
        if format == "onnx":
            from robustqa.exporters.onnx_model import write_onnx

            result["largest_difference"] = write_onnx(source, card, temp_path)
        else:
            from robustqa.exporters.mlflow_model import write_pyfunc

            write_pyfunc(
                source,
                card,
                plugin_files,
                temp_path,
                accept_formatter_changes=accept_formatter_changes,
            )
        result["files"] = sorted([FILE_LIST, *(path.name for path in temp_path.iterdir())])
    return result


def _read_or_render_card(source: Path, name: str) -> str:
    if (source / CARD_FILE).exists():
        return (source / CARD_FILE).read_text(encoding="utf-8")
    origin = f"Exported with robustqa from {format_base_model_name(name)}."
    return render_card(origin, [], ModelSettings.read(source))

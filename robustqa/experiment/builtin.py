"""Copies a built-in experiment to a file that the user can edit."""

from pathlib import Path
from typing import TypedDict

from robustqa.experiment.layers import BUILTIN_PREFIX, locate_experiment, read_layer
from robustqa.files import PathLike, write_json
from robustqa.outputs import check_output_file


class CopyResult(TypedDict):
    output: str


def copy(name: str, output: PathLike, *, overwrite: bool = False) -> CopyResult:
    """Copy a built-in experiment. Its `extends` becomes `builtin:NAME`, so it runs from anywhere.

    Args:
        name: The experiment's name, with or without the prefix "builtin:".
        output: The JSON file to write.
        overwrite: Whether to replace an existing file.

    Returns:
        The path of the copy, under the key "output".

    Raises:
        UserError: `name` is unknown, or `output` exists or is not writable.
    """
    source, path = (
        locate_experiment(BUILTIN_PREFIX + name.removeprefix(BUILTIN_PREFIX)),
        Path(output),
    )
    check_output_file(path, overwrite=overwrite, inputs=[source])
    document = read_layer(source).content
    if "extends" in document:
        document["extends"] = BUILTIN_PREFIX + Path(document["extends"]).stem
    write_json(path, document)
    return {"output": str(path)}

"""Exports an MLflow pyfunc model. It uses MLflow's models from code, so nothing is pickled."""

import shutil
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import evolve

from robustqa.inference.reader import DEFAULT_ALTERNATIVES, Reader
from robustqa.model.card import write_model_directory
from robustqa.model.settings import SavedFormatter
from robustqa.store.keys import get_library_versions
from robustqa.tracking.library import configure_mlflow

if TYPE_CHECKING:
    from mlflow.models import ModelSignature

PYFUNC_SCRIPT = Path(__file__).with_name("served_reader.py")
INPUT_EXAMPLE = [{"question": "When is it fired?", "context": "The kiln is fired on Mondays."}]


def write_pyfunc(
    source: Path,
    card: str,
    plugins: Sequence[Path],
    directory: Path,
    *,
    accept_formatter_changes: bool = False,
) -> None:
    # Load the model, so that a missing plugin or answer head fails here and not on the server.
    reader = Reader.load(source, plugins=plugins, accept_formatter_changes=accept_formatter_changes)
    # Record the digests of the included formatters, so that accepted changes stay accepted.
    formatters = tuple(map(SavedFormatter.from_component, reader.predictor.format.formatters))
    settings = evolve(reader.settings, formatters=formatters)
    with configure_mlflow(), tempfile.TemporaryDirectory(dir=directory.parent) as temp_directory:
        import mlflow.pyfunc

        bundle = Path(temp_directory, "reader")
        write_model_directory(bundle, source, settings, card)
        for index, plugin in enumerate(plugins):
            # One directory per plugin, since two files may have the same name.
            (plugin_directory := bundle / "plugins" / str(index)).mkdir(parents=True)
            shutil.copyfile(plugin.expanduser(), plugin_directory / plugin.name)
        mlflow.pyfunc.save_model(
            str(directory),
            python_model=str(PYFUNC_SCRIPT),
            artifacts={"reader": str(bundle)},
            signature=_build_signature(),
            input_example=INPUT_EXAMPLE,
            pip_requirements=_list_requirements(reader),
            # By default, MLflow copies the uv project in the working directory.
            uv_project_path=temp_directory,
        )
        _remove_absolute_paths(directory)


def _remove_absolute_paths(model_directory: Path) -> None:
    """MLflow records where it copied files from, though it loads only the copies."""
    from mlflow.models import Model

    metadata = Model.load(str(model_directory))
    flavor = metadata.flavors["python_function"]
    flavor["model_code_path"] = PYFUNC_SCRIPT.name
    for artifact in flavor["artifacts"].values():
        artifact["uri"] = artifact["path"]
    metadata.save(str(model_directory / "MLmodel"))
    # Bytecode from MLflow's validation load contains the paths of its source files.
    for cache_directory in list(model_directory.rglob("__pycache__")):
        shutil.rmtree(cache_directory)


def _build_signature() -> ModelSignature:
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
    from mlflow.types.schema import AnyType, Array, Object, Property

    inputs = [
        ColSpec("string", "question"),
        # One string or a list of them. MLflow's schemas have no union type.
        ColSpec(AnyType(), "context"),
        ColSpec("string", "domain", required=False),
    ]
    span_fields = [
        Property("text", DataType.string),
        Property("start", DataType.long, required=False),
        Property("end", DataType.long, required=False),
        Property("score", DataType.double),
        Property("context_index", DataType.long),
    ]
    outputs = [ColSpec(field.dtype, field.name, field.required) for field in span_fields]
    outputs.append(ColSpec(Array(Object(span_fields)), "alternatives"))
    parameters = ParamSchema([ParamSpec("alternatives", "long", DEFAULT_ALTERNATIVES)])
    return ModelSignature(Schema([*inputs]), Schema([*outputs]), parameters)


def _list_requirements(reader: Reader) -> list[str]:
    specs = [formatter.spec for formatter in reader.predictor.format.formatters]
    versions = {
        "robustqa": version("robustqa"),
        **get_library_versions(),
        **{spec.package: spec.version for spec in specs if spec.version},
    }
    # A local label such as "+cpu" names a build that package indexes do not have.
    return [f"{package}=={release.partition('+')[0]}" for package, release in versions.items()]

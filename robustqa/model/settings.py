"""`robustqa.json`: the input format and decoding options of a saved model."""

from pathlib import Path
from typing import Any, Literal

from attrs import frozen

from robustqa.data.windows import InputFormat
from robustqa.errors import UserError
from robustqa.experiment.schema import Decoding
from robustqa.files import read_json
from robustqa.model.pretrained import SETTINGS_FILE
from robustqa.plugin.component import Component, ComponentSpec
from robustqa.plugin.hookspecs import PROJECT_NAME
from robustqa.plugin.registry import Registry
from robustqa.records import Windowing
from robustqa.serialization import ConfigError, structure

DEFAULT_NO_ANSWER_THRESHOLD = 4.0
"""For checkpoints with no `robustqa.json`. Selected with benchmarks/abstention.py."""


@frozen(kw_only=True)
class SavedFormatter:
    name: str
    package: str
    options: dict[str, Any]
    digest: str | None = None
    """The digest of its code. None if it is built in, or was saved without one."""

    @classmethod
    def from_component(cls, formatter: Component) -> SavedFormatter:
        spec = formatter.spec
        return cls(
            name=spec.name,
            package=spec.package,
            options=formatter.options,
            digest=_get_code_digest(spec),
        )

    def matches_code(self, spec: ComponentSpec) -> bool:
        return self.digest is None or self.digest == _get_code_digest(spec)


def _get_code_digest(spec: ComponentSpec) -> str | None:
    # Built-in formatters keep their behaviour across releases, though their code may change.
    if spec.package == PROJECT_NAME:
        return None
    return spec.portable_digest or spec.source_digest


@frozen(kw_only=True)
class ModelSettings:
    format: Literal[1] = 1
    windows: Windowing = Windowing()
    formatters: tuple[SavedFormatter, ...] = ()
    decoding: Decoding = Decoding()
    domains: tuple[str, ...] = ()
    """The data sets that it was trained on."""

    @classmethod
    def read(cls, directory: Path) -> ModelSettings:
        """Read `directory`'s settings. A checkpoint without `SETTINGS_FILE` gets the defaults."""
        path = directory / SETTINGS_FILE
        if not path.exists():
            return cls(decoding=Decoding(no_answer_threshold=DEFAULT_NO_ANSWER_THRESHOLD))
        try:
            return structure(read_json(path), cls)
        except ConfigError as error:
            raise UserError(f"{path}: {error} Was it saved by a newer robustqa?") from None

    def build_input_format(
        self, registry: Registry, *, accept_formatter_changes: bool = False
    ) -> InputFormat:
        formatters = []
        for saved in self.formatters:
            try:
                formatter = registry.create("formatter", saved.name, saved.options)
            except ConfigError as error:
                raise UserError(
                    f"This model needs the formatter '{saved.name}' from {saved.package}. "
                    f"Install that package, or pass its file with --plugin. ({error})"
                ) from None
            if not (accept_formatter_changes or saved.matches_code(formatter.spec)):
                raise UserError(
                    f"The code of {formatter.spec} differs from the code that this model was "
                    "trained with, so its answers may be wrong. Use the original plugin or, if "
                    "its output is unchanged, pass --accept-formatter-changes to predict, "
                    "evaluate or export (accept_formatter_changes=True in Python)."
                )
            formatters.append(formatter)
        return InputFormat(self.windows, formatters)

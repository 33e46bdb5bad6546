"""The home directory. It stores only relative paths, so it can be moved or copied."""

import os
import shlex
from pathlib import Path

from attrs import frozen

from robustqa.errors import UserError
from robustqa.files import PathLike, read_json_or_none, write_json
from robustqa.outputs import HOME_MARKER

FORMAT_VERSION = 1


@frozen
class Home:
    path: Path

    @classmethod
    def resolve(cls, path: PathLike | None = None) -> Home:
        """Return the home at `path`, `$ROBUSTQA_HOME` or `./.robustqa`. It need not exist."""
        path = path or os.environ.get("ROBUSTQA_HOME") or ".robustqa"
        home = cls(Path(path).expanduser().resolve())
        if not home.exists:
            return home
        marker = read_json_or_none(home._marker_path)
        if not isinstance(marker, dict) or "format" not in marker:
            raise UserError(
                f"{home._marker_path}: is damaged. If this directory is a home, restore the file: "
                f"""echo '{{"format": {FORMAT_VERSION}}}' > {shlex.quote(str(home._marker_path))}"""
            )
        if marker["format"] != FORMAT_VERSION:
            raise UserError(
                f"{home.path}: has format {marker['format']}, but this version of robustqa reads "
                f"format {FORMAT_VERSION}. Upgrade robustqa."
            )
        return home

    @property
    def exists(self) -> bool:
        return self._marker_path.exists()

    def create(self) -> None:
        if not self.exists:
            write_json(self._marker_path, {"format": FORMAT_VERSION})

    @property
    def _marker_path(self) -> Path:
        return self.path / HOME_MARKER

    @property
    def stages_directory(self) -> Path:
        return self.path / "stages"

    @property
    def work_directory(self) -> Path:
        return self.path / "work"

    @property
    def locks_directory(self) -> Path:
        return self.path / "locks"

    @property
    def runs_directory(self) -> Path:
        return self.path / "runs"

    @property
    def scores_directory(self) -> Path:
        return self.path / "scores"

    @property
    def questions_directory(self) -> Path:
        return self.path / "questions"

    @property
    def manifests_directory(self) -> Path:
        return self.path / "manifests"

    @property
    def modified_directory(self) -> Path:
        return self.path / "modified"

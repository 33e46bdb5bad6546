"""The MLflow tracking backend: SQLite in the home directory, or `MLFLOW_TRACKING_URI`."""

import os
import re
from pathlib import Path

from attrs import frozen

from robustqa.files import digest_json
from robustqa.store.home import Home
from robustqa.tracking import database

ARTIFACTS_DIRECTORY = "mlartifacts"
DEFAULT_EXPERIMENT = "robustqa"
SEND_DATA_VARIABLE = "ROBUSTQA_MLFLOW_SEND_DATA"


@frozen
class TrackingBackend:
    home: Home
    external_uri: str | None
    experiment_name: str = DEFAULT_EXPERIMENT
    send_data: bool = False

    @classmethod
    def from_home(cls, home: Home) -> TrackingBackend:
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        return cls(
            home,
            uri if uri and uri != cls(home, None).uri else None,
            os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT,
            os.environ.get(SEND_DATA_VARIABLE, "").lower() in ("1", "true"),
        )

    @property
    def name(self) -> str:
        """An identifier that is safe to store, unlike the URI, which may contain a password."""
        return digest_json(self.external_uri) if self.external_uri else "home"

    @property
    def receipt_prefix(self) -> str:
        """A receipt is a file that records a run's MLflow id in one backend and experiment."""
        is_default = self.experiment_name == DEFAULT_EXPERIMENT
        scope = self.name if is_default else digest_json([self.name, self.experiment_name])
        return f"mlflow-{scope}-"

    @property
    def receives_data(self) -> bool:
        """Whether it may be sent predictions, error messages and absolute paths."""
        return not self.external_uri or self.send_data

    @property
    def database_path(self) -> Path:
        return self.home.path / "mlflow.db"

    @property
    def uri(self) -> str:
        return self.external_uri or database.format_sqlite_uri(self.database_path)

    @property
    def is_missing(self) -> bool:
        path = self.database_path
        return not self.external_uri and not (path.exists() and path.stat().st_size)

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http:", "https:", "databricks"))

    @property
    def artifact_location(self) -> str | None:
        """None for a server, which configures it. MLflow's default is the working directory."""
        return None if self.is_server else (self.home.path / ARTIFACTS_DIRECTORY).as_uri()

    def create_database(self) -> None:
        database.create_database(self.database_path)

    def redact_credentials(self, text: str) -> str:
        """Remove the userinfo and the query of this URI, and of any other URI, from `text`."""
        # Match by value first: a password or token with a space has no delimiter to match.
        if userinfo := re.search(r"://[^/].*@", self.uri, re.DOTALL):
            if "?" in userinfo[0]:
                # The "@" may end a password or be part of a token, so no part is safe to show.
                text = text.replace(self.uri.partition("://")[2], "")
            text = text.replace(userinfo[0], "://")
        if query := self.uri.partition("?")[2]:
            text = text.replace(f"?{query}", "")
        return re.sub(r"(?<=://)[^/\s]\S*@|\?[^\s=]+=\S*", "", text)

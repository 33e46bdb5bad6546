"""The script that MLflow copies into an exported model, and runs to load it."""

import threading
from pathlib import Path
from typing import Any

import pandas
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext

from robustqa import Answer, Reader, UserError


class ServedReader(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        directory = Path(context.artifacts["reader"])
        self._reader = Reader.load(directory, plugins=sorted(directory.glob("plugins/*/*")))
        # The server handles requests in several threads.
        self._lock = threading.Lock()

    def predict(
        self, context: PythonModelContext, model_input: pandas.DataFrame, params: Any = None
    ) -> Any:
        """One answer for each row of `question`, `context` and, optionally, `domain`."""
        rows = list(map(_normalize_missing_domain, model_input.to_dict("records")))
        try:
            with self._lock:
                answers = self._reader.answer_many(rows, alternatives=params["alternatives"])
        except UserError as error:
            # The server sends the message to the client only for this exception type.
            raise MlflowException.invalid_parameter_value(str(error)) from None
        return [
            _serialize_span(best) | {"alternatives": list(map(_serialize_span, best.alternatives))}
            for best in answers
        ]


def _normalize_missing_domain(row: dict[Any, Any]) -> dict[str, Any]:
    return {**row, "domain": None} if pandas.isna(row.get("domain")) else row


def _serialize_span(answer: Answer) -> dict[str, Any]:
    fields = ("text", "start", "end", "score", "context_index")
    return {name: getattr(answer, name) for name in fields}


set_model(ServedReader())

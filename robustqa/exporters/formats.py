"""The export formats, and the result of an export."""

from typing import Literal, NotRequired, TypedDict

ExportFormat = Literal["onnx", "mlflow"]


class ExportResult(TypedDict):
    output: str
    format: ExportFormat
    files: list[str]
    largest_difference: NotRequired[float]
    """ONNX only: the maximum absolute difference from torch's logits, over several input shapes."""

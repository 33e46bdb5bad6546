"""`robustqa_passages.json`: digests of the passages that a model was trained on.

Scores on those passages are biased upward, so estimates exclude them. Does not import torch.
"""

from collections.abc import Iterable
from pathlib import Path

from robustqa.data.leakage import normalize_passage
from robustqa.errors import UserError
from robustqa.files import digest_json, read_json, write_json

PASSAGES_FILE = "robustqa_passages.json"


def digest_passage(context: str) -> str:
    """A digest of `context` that ignores case and whitespace, and is equal in every process."""
    return digest_json(normalize_passage(context))


def read_passage_digests(model_directory: Path) -> frozenset[str]:
    """The recorded digests. The set is empty if `model_directory` has no `PASSAGES_FILE`."""
    path = model_directory / PASSAGES_FILE
    if not path.exists():
        return frozenset()
    match read_json(path):
        case {"format": 1, "digests": [*digests]} if all(isinstance(d, str) for d in digests):
            return frozenset(digests)
    raise UserError(
        f"{path}: expected an object with 'format' 1 and a list of strings under 'digests'. "
        "Restore the file, or upgrade robustqa if a newer version saved the model."
    )


def write_passage_digests(model_directory: Path, digests: Iterable[str]) -> None:
    write_json(model_directory / PASSAGES_FILE, {"format": 1, "digests": sorted(set(digests))})

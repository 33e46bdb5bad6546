"""Downloading the MRQA files and splitting them for the `small` and `full` suites."""

import logging
import random
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from robustqa.data.loader import read_data_without_logging
from robustqa.data.writers import write_squad
from robustqa.errors import UserError
from robustqa.files import PathLike
from robustqa.records import Example

BASE_URL = "https://s3.us-east-2.amazonaws.com/mrqa/release/v2/"
IN_TRAIN = ("indomain_train",)
IN_VAL = ("indomain_val",)
OUT_OF_DOMAIN = ("oodomain_train", "oodomain_val", "oodomain_test")
MAX_FEW_SHOT_QUESTIONS = 127

log = logging.getLogger(__name__)


class RemoteFile(NamedTuple):
    """A remote file, and the directories among which its questions are split."""

    name: str
    directories: tuple[str, ...]
    path: str
    md5: str


# fmt: off
MRQA_FILES = (
    RemoteFile("squad", IN_TRAIN,
             "train/SQuAD.jsonl.gz", "efd6a551d2697c20a694e933210489f8"),
    RemoteFile("newsqa", IN_TRAIN,
             "train/NewsQA.jsonl.gz", "182f4e977b849cb1dbfb796030b91444"),
    RemoteFile("nat_questions", IN_TRAIN,
             "train/NaturalQuestionsShort.jsonl.gz", "e27d27bf7c49eb5ead43cef3f41de6be"),
    RemoteFile("squad", IN_VAL,
             "dev/SQuAD.jsonl.gz", "05f3f16c5c31ba8e46ff5fa80647ac46"),
    RemoteFile("newsqa", IN_VAL,
             "dev/NewsQA.jsonl.gz", "5c188c92a84ddffe2ab590ac7598bde2"),
    RemoteFile("nat_questions", IN_VAL,
             "dev/NaturalQuestionsShort.jsonl.gz", "c0347eebbca02d10d1b07b9a64efe61d"),
    RemoteFile("duorc", OUT_OF_DOMAIN,
             "dev/DuoRC.ParaphraseRC.jsonl.gz", "b325c0ad2fa10e699136561ee70c5ddd"),
    RemoteFile("race", OUT_OF_DOMAIN,
             "dev/RACE.jsonl.gz", "ba8063647955bbb3ba63e9b17d82e815"),
    RemoteFile("relation_extraction", OUT_OF_DOMAIN,
             "dev/RelationExtraction.jsonl.gz", "266be75954fcb31b9dbfa9be7a61f088"),
)
# fmt: on


class FetchResult(NamedTuple):
    written: dict[Path, int]
    """Each new file, with its number of questions."""
    kept: list[Path]
    """The files that already existed."""


def fetch_data(
    data_dir: PathLike,
    *,
    seed: int = 0,
    base_url: str = BASE_URL,
    files: Sequence[RemoteFile] = MRQA_FILES,
) -> FetchResult:
    """Download the MRQA files into the course's directory layout. No file is overwritten.

    Args:
        data_dir: The root of the layout.
        seed: The seed of the split by passage.
        base_url: The URL of the MRQA release, or of a mirror.
        files: The files to download, with paths relative to `base_url`.

    Returns:
        `written`, the question count of each new file, and `kept`, the existing files.

    Raises:
        UserError: If a download fails or has the wrong checksum.
    """
    result = FetchResult({}, [])
    for file in files:
        paths = [Path(data_dir, directory, file.name) for directory in file.directories]
        existing_paths = [path for path in paths if path.exists()]
        result.kept.extend(existing_paths)
        if existing_paths == paths:
            continue
        examples = _download_examples(f"{base_url.rstrip('/')}/{file.path}", file.md5)
        parts = split_by_passage(examples, len(paths), seed)
        for path, part in zip(paths, parts, strict=True):
            if path not in existing_paths:
                write_squad(path, part)
                result.written[path] = len(part)
        if existing_paths:
            log.warning(
                "%s may be from another split. Run 'data check' to find leaks.", existing_paths[0]
            )
    if result.written:
        log.warning(
            "This is a split by passage with seed %d, not the course's original split: scores on "
            "it are not comparable with the published ones.",
            seed,
        )
    return result


def _download_examples(url: str, md5: str) -> Sequence[Example]:
    import pooch

    with tempfile.TemporaryDirectory() as temp_directory:
        try:
            path = pooch.retrieve(url, f"md5:{md5}", fname=Path(url).name, path=temp_directory)
        except (OSError, ValueError) as error:  # pooch raises ValueError on a wrong checksum.
            raise UserError(
                f"{url}: the download failed, and no file was saved ({error}). "
                "Try again, or specify a mirror with --base-url."
            ) from None
        return read_data_without_logging(path).examples


def split_by_passage(
    examples: Sequence[Example], part_count: int, seed: int
) -> list[list[Example]]:
    """Split into parts with disjoint passages: few-shot parts first, then the remainder."""
    passages = defaultdict(list)
    for example in examples:
        passages[example.context].append(example)
    shuffled = list(passages.values())
    random.Random(seed).shuffle(shuffled)
    max_size = min(MAX_FEW_SHOT_QUESTIONS, len(examples) // part_count)
    few_shot_parts: list[list[Example]] = [[] for _ in range(part_count - 1)]
    remainder: list[Example] = []
    for questions in shuffled:
        candidates = (part for part in few_shot_parts if len(part) + len(questions) <= max_size)
        next(candidates, remainder).extend(questions)
    return [*few_shot_parts, remainder]

"""Scores and predictions, stored separately so that they remain when the weights are freed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NotRequired

import orjson
from attrs import frozen

from robustqa.errors import UserError
from robustqa.files import atomic_write, digest_file, digest_json, read_json_or_none, write_json
from robustqa.records import Answer, Example, Span
from robustqa.scoring.predictions import write_predictions
from robustqa.scoring.scores import Scores
from robustqa.store.home import Home


class GroupScores(Scores):
    chose: NotRequired[str]
    """What this group was used to select. If present, the scores have selection bias."""
    last_step: NotRequired[dict[str, float]]
    """Pooled EM and F1 at the last step, if this group selected the checkpoint."""


@frozen
class StoredEvaluation:
    """One model's predictions and scores on one data group."""

    home: Home
    key: str

    @property
    def directory(self) -> Path:
        return self.home.scores_directory / self.key

    @property
    def predictions_path(self) -> Path:
        return self.directory / "predictions.jsonl"

    def verify(self) -> bool:
        """Return whether the summary, the predictions and the questions are all intact."""
        try:
            self._read_questions()
            self._read_predictions()
        except UserError:
            return False
        return True

    def read_scores(self) -> Scores:
        scores: Scores = self._read_summary()["scores"]
        return scores

    def read_threshold(self) -> float | None:
        threshold: float | None = self._read_summary()["no_answer_threshold"]
        return threshold

    def read_questions_digest(self) -> str:
        """Equal for evaluations on the same questions, contexts and gold answers."""
        return str(self._read_summary()["questions"])

    def read_examples(self) -> list[Example]:
        """Return the examples that were evaluated, in the order of the predictions."""
        document = self._read_questions()
        contexts = document["contexts"]
        return [
            Example(id_, question, contexts[index], domain, tuple(answers), _parse_spans(spans))
            for id_, question, index, domain, answers, spans in document["questions"]
        ]

    def read_answers(self) -> list[Answer]:
        """Return the predictions, without alternatives, in the order of `read_examples`."""
        rows = map(orjson.loads, self._read_predictions().splitlines())
        return [
            Answer(row["text"], row["start"], row["end"], row["score"], (), row["no_answer_margin"])
            for row in rows
        ]

    def save(
        self,
        examples: Sequence[Example],
        answers: Sequence[Answer],
        scores: Scores,
        threshold: float | None,
    ) -> None:
        summary = {
            "scores": scores,
            "no_answer_threshold": threshold,
            "questions": self._save_questions(examples),
        }
        with atomic_write(self.directory) as temp_path:
            path = temp_path / self.predictions_path.name
            write_predictions(path, zip(examples, answers, strict=True))
            write_json(temp_path / "summary.json", summary | {"sha256": digest_file(path)})

    def _read_summary(self) -> Any:
        if (summary := read_json_or_none(path := self.directory / "summary.json")) is None:
            raise _build_damage_error(path)
        return summary

    def _read_questions(self) -> Any:
        path = self.home.questions_directory / f"{self.read_questions_digest()}.json"
        if digest_json(questions := read_json_or_none(path)) != path.stem:
            raise _build_damage_error(path)
        return questions

    def _read_predictions(self) -> bytes:
        summary, path = self._read_summary(), self.predictions_path
        content = path.read_bytes() if path.exists() else b""
        is_complete = content.count(b"\n") == summary["scores"]["pooled"]["questions"]
        # The first release recorded no digest.
        if not is_complete or summary.get("sha256") not in (None, digest_file(path)):
            raise _build_damage_error(path)
        return content

    def _save_questions(self, examples: Sequence[Example]) -> str:
        contexts = list(dict.fromkeys(example.context for example in examples))
        indices = {context: index for index, context in enumerate(contexts)}
        rows = [
            [e.id, e.question, indices[e.context], e.domain, e.answers, [*map(list, e.spans)]]
            for e in examples
        ]
        document = {"contexts": contexts, "questions": rows}
        path = self.home.questions_directory / f"{digest_json(document)}.json"
        if digest_json(read_json_or_none(path)) != path.stem:
            write_json(path, document)
        return path.stem


def _build_damage_error(path: Path) -> UserError:
    return UserError(
        f"{path}: is missing or damaged. Repeat the `robustqa run` command of its experiment, "
        "which scores the model again."
    )


def _parse_spans(pairs: list[list[int]]) -> tuple[Span, ...]:
    return tuple(Span(*pair) for pair in pairs)

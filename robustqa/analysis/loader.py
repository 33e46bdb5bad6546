"""Resolves the arguments of `compare` and `report` to systems scored on the same questions."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypedDict

from robustqa.analysis.models import (
    exclude_training_passages,
    is_model_reference,
    predict_with_model,
)
from robustqa.analysis.run_index import RunIndex
from robustqa.analysis.run_resolver import RunResolver, SeedGroup
from robustqa.analysis.systems import ComparisonData, EvaluationSet, Prediction
from robustqa.data.loader import Sources, read_datasets
from robustqa.errors import UserError, format_suggestion, format_truncated_list
from robustqa.experiment.layers import (
    BUILTIN_PREFIX,
    MAX_EXPERIMENT_BYTES,
    ExperimentSource,
    Overrides,
)
from robustqa.experiment.loader import load_variants
from robustqa.files import PathLike, read_json
from robustqa.plugin.registry import Registry
from robustqa.records import Example, ReadOptions
from robustqa.scoring.metrics import Rule
from robustqa.scoring.predictions import read_predictions
from robustqa.scoring.scores import require_labels
from robustqa.store.evaluations import StoredEvaluation
from robustqa.store.home import Home
from robustqa.store.runs import Run

Reference = ExperimentSource
"""An experiment, a stored study or variant, a run id, a predictions file or a model."""


class ComparisonOptions(TypedDict, total=False):
    """The keyword arguments common to `compare` and `report`. `compare` documents them."""

    stage: str | None
    group: str | None
    suite: PathLike | None
    data_dir: PathLike | None
    overrides: Overrides
    plugins: Iterable[object]
    accept_formatter_changes: bool
    data: Sources | None
    read: ReadOptions | None
    rule: Rule | None
    home: PathLike | None


def load_comparison_data(
    references: Sequence[Reference], options: ComparisonOptions
) -> ComparisonData:
    _validate_options(references, options)
    if isinstance(plugins := options.get("plugins", ()), Iterator):
        # Each experiment and model iterates over the plugins.
        options = {**options, "plugins": list(plugins)}
    run_index = RunIndex(Home.resolve(options.get("home")))
    resolver = RunResolver(run_index, options.get("stage"), options.get("suite"))
    seed_groups = _disambiguate_names(_resolve_references(references, resolver, options))
    all_runs = [run for _, runs in seed_groups for run in runs]
    group = _resolve_group(all_runs, options.get("group"))
    evaluations = {run.id: run_index.runs.get_evaluation(run, group) for run in all_runs if group}
    aligner = _PredictionAligner(*_load_examples(seed_groups, evaluations, options))
    models = [name for name, runs in seed_groups if not runs and is_model_reference(name)]
    indexes, cautions = exclude_training_passages(models, aligner.examples, run_index.home)
    rule = options.get("rule") or _resolve_rule(all_runs, group)
    evaluation_set = EvaluationSet([aligner.examples[index] for index in indexes], rule)
    systems = {}
    # Models run last, so that an error in a file or a run is reported before slow inference.
    for position in sorted(range(len(seed_groups)), key=lambda i: seed_groups[i].name in models):
        name = seed_groups[position].name
        runs = sorted(seed_groups[position].runs, key=lambda run: run.experiment.seed)
        if name in models:
            predictions = [
                predict_with_model(
                    name,
                    evaluation_set.examples,
                    rule=rule,
                    plugins=options.get("plugins", ()),
                    accept_formatter_changes=options.get("accept_formatter_changes", False),
                    home=run_index.home,
                )
            ]
        else:
            rows = [aligner.read_evaluation(name, evaluations[run.id]) for run in runs]
            predictions = [[row[i] for i in indexes] for row in rows or [aligner.read_file(name)]]
        systems[position] = evaluation_set.score_system(name, runs, predictions)
    return ComparisonData(
        systems=[systems[position] for position in sorted(systems)],
        evaluation_set=evaluation_set,
        group=group,
        run_index=run_index,
        notes=list(dict.fromkeys([*resolver.notes, *aligner.notes])),
        cautions=cautions,
    )


def _is_experiment(reference: Reference) -> bool:
    if isinstance(reference, Mapping) or str(reference).startswith(BUILTIN_PREFIX):
        return True
    path = Path(reference)
    if path.suffix != ".json" or not path.is_file() or path.stat().st_size > MAX_EXPERIMENT_BYTES:
        return False
    content = read_json(path)
    return isinstance(content, dict) and not content.keys().isdisjoint({"stages", "extends"})


def _validate_options(references: Sequence[Reference], options: ComparisonOptions) -> None:
    if unknown_keys := sorted(options.keys() - ComparisonOptions.__optional_keys__):
        raise TypeError(f"unexpected keyword argument '{unknown_keys[0]}'")
    if not references:
        raise UserError("Pass at least one experiment, run, predictions file or model.")
    for key, flag in [("overrides", "--set"), ("data_dir", "--data-dir")]:
        if options.get(key) and not any(map(_is_experiment, references)):
            raise UserError(f"{flag} applies only to experiments, and none is given. Remove it.")


def _resolve_references(
    references: Sequence[Reference], resolver: RunResolver, options: ComparisonOptions
) -> list[SeedGroup]:
    """A predictions file or a model resolves to a `SeedGroup` with no runs."""
    seed_groups: list[SeedGroup] = []
    for reference in references:
        if _is_experiment(reference):
            data_dir = options.get("data_dir")
            variants = load_variants(
                reference,
                Registry(options.get("plugins", ())),
                suite=options.get("suite"),
                data_dir=None if data_dir is None else Path(data_dir),
                overrides=options.get("overrides", ()),
            )
            matches = resolver.resolve_experiment(variants)
        elif Path(str(reference)).is_file() or is_model_reference(str(reference)):
            matches = [SeedGroup(str(reference), [])]
        else:
            matches = resolver.resolve_name(str(reference))
        if len(matches) > 1:
            # Naming one variant and then its sweep makes that variant the baseline.
            seen_ids = {run.id for _, runs in seed_groups for run in runs}
            matches = [match for match in matches if {run.id for run in match.runs} - seen_ids]
        seed_groups += matches
    return seed_groups


def _disambiguate_names(seed_groups: list[SeedGroup]) -> list[SeedGroup]:
    """Append the stage if the stages differ, and a run id to names that still collide."""
    if len({run.stage for _, runs in seed_groups for run in runs}) > 1:
        seed_groups = [
            SeedGroup(f"{name} / {runs[0].stage}" if runs else name, runs)
            for name, runs in seed_groups
        ]
    name_counts = Counter(name for name, _ in seed_groups)
    return [
        SeedGroup(f"{name} ({runs[0].id[:8]})" if runs and name_counts[name] > 1 else name, runs)
        for name, runs in seed_groups
    ]


def _resolve_group(runs: Sequence[Run], requested: str | None) -> str | None:
    if not runs:
        return None
    group = requested or next(reversed(runs[0].scores), "")
    for run in runs:
        if not run.scores:
            raise UserError(f"{run.name}: has no scores. Add a group to the stage's 'evaluate'.")
        if group not in run.scores:
            suggestion = format_suggestion(group, run.scores)
            raise UserError(f"{run.name}: was not scored on the --group '{group}'. {suggestion}")
    return group


def _resolve_rule(runs: Sequence[Run], group: str | None) -> Rule:
    runs_by_rule = {run.scores[group]["rule"]: run for run in runs} if group else {}
    if len(runs_by_rule) > 1:
        rules = format_truncated_list(
            [f"{r.variant} by {name}" for name, r in runs_by_rule.items()]
        )
        raise UserError(f"The runs were scored by different rules: {rules}. Pass one --rule.")
    return runs[0].experiment.scoring_rule if runs else "auto"


def _load_examples(
    seed_groups: Sequence[SeedGroup],
    evaluations: Mapping[str, StoredEvaluation],
    options: ComparisonOptions,
) -> tuple[str, list[Example]]:
    """Return the name of the examples' source, for error messages, and the examples."""
    if sources := options.get("data"):
        datasets = read_datasets(sources, options.get("read"))
        require_labels(datasets)
        return "--data", [example for dataset in datasets for example in dataset.examples]
    for name, runs in seed_groups:
        if runs:
            return name, evaluations[runs[0].id].read_examples()
    raise UserError(
        f"{seed_groups[0].name}: prediction files and models need labelled questions. "
        "Add --data FILE."
    )


class _PredictionAligner:
    """Reads predictions in the order of `examples`, and rejects those for other questions."""

    def __init__(self, source_name: str, examples: list[Example]) -> None:
        self._source_name, self.examples = source_name, examples
        self._permutations: dict[str, list[int]] = {}
        self._baseline_missing_indexes: set[int] | None = None
        self.notes: list[str] = []

    def read_evaluation(self, name: str, evaluation: StoredEvaluation) -> list[Prediction]:
        if (digest := evaluation.read_questions_digest()) not in self._permutations:
            self._permutations[digest] = self._find_permutation(name, evaluation.read_examples())
        self._check_missing_indexes(name, set())
        answers = evaluation.read_answers()
        return [Prediction(answers[i].text, answers[i].start) for i in self._permutations[digest]]

    def read_file(self, path: str) -> list[Prediction]:
        texts, unknown_ids = read_predictions(path, self.examples)
        missing_indexes = {index for index, text in enumerate(texts) if text is None}
        if len(missing_indexes) == len(texts):
            raise UserError(
                f"{path}: answers none of the questions of {self._source_name}. Check their ids."
            )
        self._check_missing_indexes(path, missing_indexes)
        if missing_indexes:
            self.notes.append(
                f"No file answers {self._format_ids(missing_indexes)}. Each scores 0."
            )
        if unknown_ids:
            ids = format_truncated_list(unknown_ids, 3)
            self.notes.append(f"{path} has ids that are not in the data: {ids}.")
        return [Prediction(text) for text in texts]

    def _find_permutation(self, name: str, run_examples: Sequence[Example]) -> list[int]:
        """Return the index in `run_examples` of each of `self.examples`."""
        indexes = {_get_example_key(example): index for index, example in enumerate(run_examples)}
        expected_keys = list(map(_get_example_key, self.examples))
        if mismatches := indexes.keys() ^ set(expected_keys):
            ids = format_truncated_list(sorted({key[0] for key in mismatches}), 3)
            raise UserError(
                f"{name} and {self._source_name} were scored on different questions "
                f"({len(run_examples)} and {len(expected_keys)}): see {ids}. "
                "Score both on the same data, with the same suite."
            )
        return [indexes[key] for key in expected_keys]

    def _check_missing_indexes(self, name: str, missing_indexes: set[int]) -> None:
        if self._baseline_missing_indexes is None:
            self._baseline_missing_indexes = missing_indexes
        if mismatches := missing_indexes ^ self._baseline_missing_indexes:
            raise UserError(
                f"{name} and the baseline answer different questions: only one of them has "
                f"{self._format_ids(mismatches)}. Predict both on the same data."
            )

    def _format_ids(self, indexes: set[int]) -> str:
        return format_truncated_list([self.examples[index].id for index in sorted(indexes)], 3)


def _get_example_key(example: Example) -> tuple[str, str | None, str, str, frozenset[str]]:
    return example.id, example.domain, example.question, example.context, frozenset(example.answers)

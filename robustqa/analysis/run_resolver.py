"""Resolves an experiment, a name or a run id to stored runs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from robustqa.analysis.run_index import RunIndex, identify_variant_method
from robustqa.errors import UserError, format_suggestion, format_truncated_list
from robustqa.experiment.identity import Settings, omit_keys
from robustqa.experiment.layers import find_closest_match, merge_layers
from robustqa.experiment.sweeps import format_variant_name
from robustqa.experiment.variant import Variant
from robustqa.files import PathLike, digest_json
from robustqa.store.diff import diff_manifests
from robustqa.store.runs import Run

RELEASED_MAX_ANSWER_TOKENS = 15


class SeedGroup(NamedTuple):
    """Runs that differ only in their seed."""

    name: str
    runs: list[Run]

    @property
    def seeds(self) -> set[int]:
        return {run.experiment.seed for run in self.runs}


class RunResolver:
    """Records in `notes` every run that it excludes and every ambiguity that it resolves."""

    def __init__(self, run_index: RunIndex, stage: str | None, suite: PathLike | None) -> None:
        self._index, self._stage = run_index, stage
        self._finished_runs = run_index.finished_runs.values()
        self._suite = None if suite is None else Path(suite).stem
        self.notes: list[str] = []
        if run_index.corrupt_ids:
            ids = format_truncated_list(sorted(run_index.corrupt_ids), 3)
            self.notes.append(f"Excluded runs with a corrupt run.json: {ids}.")

    def resolve_experiment(self, variants: Sequence[Variant]) -> list[SeedGroup]:
        if variants[0].experiment.search:
            raise UserError(
                f"{variants[0].study}: is a search. Pass its name to compare its trials, or "
                "run and compare the winner's file."
            )
        matches = [(variant, self._find_run(variant)) for variant in variants]
        unfinished_names = [variant.name for variant, run in matches if run is None]
        if len(unfinished_names) == len(variants):
            raise UserError(self._describe_missing_run(variants[0]))
        self._note_unfinished_variants(unfinished_names)
        groups = self._group_by_method((_format_name(v), run) for v, run in matches if run)
        for group in groups:
            self._note_unused_seeds(group)
        return groups

    def resolve_name(self, name: str) -> list[SeedGroup]:
        """Match a study, a variant with or without its seed, "variant / stage", or else an id."""
        matches = [
            run
            for run in self._finished_runs
            if name in (run.study, run.variant, _format_name(run), run.name)
        ]
        if not matches:
            run = self._resolve_id(name)
            return [SeedGroup(run.variant, [run])]
        repeats = defaultdict(list)
        for run in self._filter_by_stage(name, self._filter_by_suite(name, matches)):
            repeats[run.variant, run.experiment.seed].append(run)
        for runs in repeats.values():
            self._require_same_method(runs)
        newest_runs = [self._select_newest(runs[0].variant, runs) for runs in repeats.values()]
        groups = self._group_by_method((_format_name(run), run) for run in newest_runs)
        for group_name in {group.name for group in groups}:
            self._require_same_method([g.runs[0] for g in groups if g.name == group_name])
        return groups

    @cached_property
    def _runs_by_settings(self) -> dict[str, list[Run]]:
        runs = defaultdict(list)
        for run in self._finished_runs:
            runs[_digest_settings(self._index.identify_method(run))].append(run)
        return runs

    def _resolve_stage(self, variant: Variant) -> str:
        stages = list(variant.experiment.stages)
        if self._stage is not None and self._stage not in stages:
            suggestion = format_suggestion(self._stage, stages)
            raise UserError(f"{variant.name}: has no stage '{self._stage}'. {suggestion}")
        return self._stage or stages[-1]

    def _find_run(self, variant: Variant) -> Run | None:
        method = identify_variant_method(variant, self._resolve_stage(variant))
        candidates = self._runs_by_settings.get(_digest_settings(method), [])
        runs = [
            run
            for run in [*self._find_runs_with_released_default(variant, method), *candidates]
            if (run.experiment.seed, run.suite) == (variant.experiment.seed, variant.suite)
            and self._index.has_same_base_model(run, variant)
        ]
        if not runs:
            return None
        code_changes = {run.id: self._index.list_code_changes(run, variant) for run in runs}
        runs = [run for run in runs if not code_changes[run.id]] or runs
        newest = self._select_newest(variant.name, runs)
        if changes := code_changes[newest.id]:
            self.notes.append(
                f"{variant.study} is stale: it was run before a change to "
                f"{format_truncated_list(changes, 3)}. `robustqa run` would repeat it."
            )
        # Another study can reuse the stage, with equal predictions. Prefer this variant's run.
        equal_runs = (run for run in runs if run.evaluations == newest.evaluations)
        return next((run for run in equal_runs if run.variant == variant.name), newest)

    def _find_runs_with_released_default(self, variant: Variant, method: Settings) -> list[Run]:
        """If `max_answer_tokens` is unset, also match runs with the first release's default."""
        if "max_answer_tokens" in merge_layers(variant.layers).get("decoding", {}):
            return []
        decoding = method["decoding"] | {"max_answer_tokens": RELEASED_MAX_ANSWER_TOKENS}
        runs = self._runs_by_settings.get(_digest_settings(method | {"decoding": decoding}), [])
        return [run for run in runs if run.scoring_code is None]

    def _describe_missing_run(self, variant: Variant) -> str:
        stage = self._resolve_stage(variant)
        message = f"{variant.name}: no finished run of the stage '{stage}' has these settings."
        runs = [r for r in self._finished_runs if (r.study, r.stage) == (variant.study, stage)]
        runs = [run for run in runs if run.variant == variant.name] or runs
        if runs and runs[-1].suite != variant.suite:
            message += f" The newest run of that name is on the suite '{runs[-1].suite or 'none'}'."
        elif runs:
            changes = diff_manifests(
                self._index.identify_method(runs[-1]), identify_variant_method(variant, stage)
            )
            summary = format_truncated_list([*map(str, changes)], 3) or "the base model's files"
            message += f" Changed since the newest run of that name: {summary}."
        return f"{message} Run it, or pass the --suite, --data-dir and --set that it ran with."

    def _note_unfinished_variants(self, names: Sequence[str]) -> None:
        if names:
            self.notes.append(f"Excluded unfinished variants: {format_truncated_list(names)}.")

    def _note_unused_seeds(self, group: SeedGroup) -> None:
        runs = self._runs_by_settings[_digest_settings(self._index.identify_method(group.runs[0]))]
        stored_seeds = {run.experiment.seed for run in runs if _format_name(run) == group.name}
        if stored_seeds - group.seeds:
            self.notes.append(
                f"{group.name} is stored with more seeds than its file specifies. To use them, "
                f"add --set 'sweep.seed={sorted(stored_seeds)}'."
            )

    def _resolve_id(self, reference: str) -> Run:
        if (run := self._index.runs.find(reference)) is None:
            names = {name for run in self._finished_runs for name in (run.study, _format_name(run))}
            closest = find_closest_match(reference, names)
            raise UserError(
                f"{reference}: is not a file, a model directory or a finished run in "
                f"{self._index.home.path}. "
                + (f"Did you mean '{closest}'?" if closest else "`robustqa runs` lists the runs.")
            )
        if run.status != "finished":
            raise UserError(f"{reference}: is {run.status}, so it has no scores. Finish it first.")
        lineage = self._filter_by_suite(reference, self._index.get_lineage(run))
        return self._filter_by_stage(reference, lineage)[0] if self._stage else run

    def _filter_by_suite(self, name: str, runs: list[Run]) -> list[Run]:
        suites = sorted({run.suite or "none" for run in runs})
        if self._suite not in suites and (self._suite or len(suites) > 1):
            raise UserError(
                f"{name}: is stored on the suites {format_truncated_list(suites)}. "
                "Pass one as --suite."
            )
        return [run for run in runs if self._suite in (None, run.suite or "none")]

    def _filter_by_stage(self, name: str, runs: list[Run]) -> list[Run]:
        def get_requested_stage(run: Run) -> str:
            return self._stage or [*run.experiment.stages][-1]

        matches = [run for run in runs if name == run.name or run.stage == get_requested_stage(run)]
        if not matches:
            stages = format_truncated_list(sorted({run.stage for run in runs}))
            raise UserError(
                f"{name}: has no finished stage '{get_requested_stage(runs[-1])}'. "
                f"Pass one of these as --stage: {stages}."
            )
        unfinished_names = {run.variant for run in runs} - {run.variant for run in matches}
        self._note_unfinished_variants(sorted(unfinished_names))
        return matches

    def _identify_method_without_seed(self, run: Run) -> Settings:
        return omit_keys(self._index.identify_method(run), "seed")

    def _require_same_method(self, runs: list[Run]) -> None:
        """Reject runs that have the same name but differ in a setting other than the seed."""
        expected = self._identify_method_without_seed(runs[-1])
        for run in runs[:-1]:
            if changes := diff_manifests(self._identify_method_without_seed(run), expected):
                raise UserError(
                    f"{_format_name(run)}: matches runs with different settings, such as {run.id} "
                    f"and {runs[-1].id} ({format_truncated_list([*map(str, changes)], 3)}). "
                    "Pass the experiment file or a run id."
                )

    def _select_newest(self, name: str, runs: list[Run]) -> Run:
        if older_ids := [run.id for run in runs if run.evaluations != runs[-1].evaluations]:
            self.notes.append(
                f"{name} was run more than once with these settings. Using the newest run, "
                f"{runs[-1].id}, instead of {format_truncated_list(older_ids, 3)}."
            )
        return runs[-1]

    def _group_by_method(self, named_runs: Iterable[tuple[str, Run]]) -> list[SeedGroup]:
        groups: dict[str, SeedGroup] = {}
        for name, run in named_runs:
            method = self._identify_method_without_seed(run)
            provenance = self._index.get_provenance(run)
            key = digest_json([method, provenance and provenance.to_json()])
            # A sweep over `compute` repeats a seed, which is not an independent sample.
            if key in groups and run.experiment.seed in groups[key].seeds:
                key = digest_json([key, name])
            groups.setdefault(key, SeedGroup(name, [])).runs.append(run)
        self._note_code_differences(groups.values())
        return self._drop_equivalent_limits(groups.values())

    def _note_code_differences(self, groups: Iterable[SeedGroup]) -> None:
        first_runs: dict[str, Run] = {}
        for name, (run, *other_runs) in groups:
            first_run = first_runs.setdefault(name, run)
            old, new = map(self._index.get_provenance, (first_run, run))
            if old != new:
                changes = format_truncated_list(old.diff(new), 3) if old and new else "unknown code"
                self.notes.append(
                    f"{name}: the runs {first_run.id} and {run.id} differ in {changes}, so they "
                    "are separate systems. Run all seeds again to pool them."
                )
            elif new is None and other_runs:
                self.notes.append(
                    f"{name}: the manifests of its stages were deleted, so its seeds cannot "
                    "be checked for equal code and base weights."
                )

    def _drop_equivalent_limits(self, groups: Iterable[SeedGroup]) -> list[SeedGroup]:
        """Values of `max_questions` above the data size would plot as a false plateau."""
        distinct_groups: list[SeedGroup] = []
        first_seen: dict[str, tuple[str, object]] = {}
        for group in groups:
            method = self._index.identify_method(group.runs[0])
            evaluations = [run.evaluations for run in group.runs]
            key = digest_json([omit_keys(method, "max_questions"), evaluations])
            name, limits = first_seen.setdefault(key, (group.name, method["max_questions"]))
            if limits == method["max_questions"]:
                distinct_groups.append(group)
            else:
                self.notes.append(
                    f"Excluded: {group.name} is the same system as {name}, since its "
                    "max_questions selects the same questions."
                )
        return distinct_groups


def _digest_settings(method: Settings) -> str:
    return digest_json(omit_keys(method, "seed", "model"))


def _format_name(source: Run | Variant) -> str:
    """Return the variant's name without its seed."""
    return format_variant_name(source.study, omit_keys(source.choices, "seed"))

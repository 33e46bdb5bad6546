"""Manifests: the inputs that determine a stage's weights or scores. Their digests are keys."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from attrs import frozen

from robustqa.experiment.identity import Settings, omit_keys, select_training_settings
from robustqa.experiment.schema import Decoding
from robustqa.experiment.variant import Variant
from robustqa.files import digest_json
from robustqa.plugin.component import Component
from robustqa.plugin.fingerprint import digest_modules
from robustqa.plugin.hookspecs import COMPONENT_KINDS
from robustqa.scoring.metrics import Rule
from robustqa.serialization import unstructure

LIBRARIES = ["numpy", "tokenizers", "torch", "transformers"]
_UNHASHED_MODULES = (
    *("errors.py", "files.py", "signals.py", "outputs.py", "progress.py"),
    # The manifests hold what these produce: the resolved experiment and its components.
    *("experiment/layers.py", "experiment/loader.py", "experiment/merge.py"),
    *("experiment/sweeps.py", "plugin/hookspecs.py"),
    *("plugin/protocols.py", "serialization.py", "plugin/component.py"),
    *("plugin/registry.py", "engine/planner.py", "store/**"),
    *("model/card.py", "model/allocator.py", "model/passages.py"),
    *("model/hub.py", "model/library_errors.py"),
)
"""Modules that affect no result. Every other transitive import of an entry module is hashed."""
_SCORING_MODULES = (
    *("scoring/**", "model/abstention.py", "model/decoding.py"),
    *("model/evaluation.py", "model/predictor.py"),
)


@frozen(kw_only=True)
class CodeIdentity:
    """The code that trains a stage."""

    components: dict[str, Any]
    """By experiment field: each component's name, options and source digest."""
    modules: dict[str, str] | list[str]
    """The digest of each module. The first release stored them without names."""
    libraries: dict[str, str]

    def to_json(self) -> dict[str, Any]:
        return {**self.components, "code": self.modules, "libraries": self.libraries}


@frozen(kw_only=True)
class StageManifest:
    settings: Settings
    """The training settings, and the identity of the training data."""
    initial_weights_digest: str
    runtime: dict[str, Any]
    code: CodeIdentity

    @property
    def key(self) -> str:
        return digest_json(self.to_json())

    def to_json(self) -> dict[str, Any]:
        resolved = {"start": self.initial_weights_digest, "runtime": self.runtime}
        return self.settings | resolved | self.code.to_json()

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> StageManifest:
        code = CodeIdentity(
            components={k.field: document.get(k.field) or [] for k in COMPONENT_KINDS.values()},
            modules=document["code"],
            libraries=document["libraries"],
        )
        return cls(
            settings=omit_keys(document, "start", "runtime", *code.to_json()),
            initial_weights_digest=document["start"],
            runtime=document["runtime"],
            code=code,
        )


@frozen(kw_only=True)
class ScoringManifest:
    """The inputs that determine a group's scores, other than the weights."""

    data: dict[str, Any]
    windows: dict[str, Any]
    formatters: list[dict[str, Any]]
    decoding: Decoding
    scoring_rule: Rule
    runtime: dict[str, Any]
    code: dict[str, str]
    libraries: dict[str, str]

    @property
    def key(self) -> str:
        return digest_json(unstructure(self))


def build_stage_manifest(
    variant: Variant, stage_name: str, initial_weights_digest: str, runtime: dict[str, Any]
) -> StageManifest:
    stage = variant.experiment.stages[stage_name]
    settings = select_training_settings(variant.experiment, stage_name)
    settings["train"] = [variant.identify_group(group) for group in stage.train]
    if stage.keep_best:
        scoring = unstructure(build_scoring_manifest(variant, stage.keep_best, runtime))
        settings["keep_best"] = {"eval_every": stage.eval_every, **scoring}
    return StageManifest(
        settings=settings,
        initial_weights_digest=initial_weights_digest,
        runtime=runtime,
        code=identify_code(variant, stage_name),
    )


def build_scoring_manifest(
    variant: Variant, group: str, runtime: dict[str, Any]
) -> ScoringManifest:
    experiment = variant.experiment
    return ScoringManifest(
        data=variant.identify_group(group),
        **identify_input_format(variant),
        decoding=experiment.decoding,
        scoring_rule=experiment.scoring_rule,
        runtime=runtime,
        code=digest_scoring_code(),
        libraries=get_library_versions(),
    )


def identify_input_format(variant: Variant) -> dict[str, Any]:
    """Return the settings that determine how an example is split into windows."""
    return {
        "windows": unstructure(variant.experiment.windows),
        "formatters": list(map(_identify_component, variant.formatters)),
    }


def identify_code(variant: Variant, stage: str) -> CodeIdentity:
    return CodeIdentity(
        components={
            kind.field: list(map(_identify_component, components))
            for kind, components in variant.create_all_components(stage).items()
        },
        modules=digest_training_code(),
        libraries=get_library_versions(),
    )


def _identify_component(component: Component) -> dict[str, Any]:
    spec = component.spec
    return {"name": spec.name, "options": component.options, "source": spec.source_digest}


@cache
def get_library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


def digest_training_code() -> dict[str, str]:
    """Under `keep_best`, a stage's manifest holds the scoring code as well."""
    return _digest_code("engine/train.py", _UNHASHED_MODULES + _SCORING_MODULES)


def digest_scoring_code() -> dict[str, str]:
    return _digest_code("engine/evaluate.py", _UNHASHED_MODULES)


@cache
def _digest_code(entry_module: str, excluded_patterns: tuple[str, ...]) -> dict[str, str]:
    """Return the digest of `entry_module` and its transitive imports, by relative path."""
    package = Path(__file__).parents[1]

    def is_excluded(file: Path) -> bool:
        return any(map(file.relative_to(package).full_match, excluded_patterns))

    digests = digest_modules(package / entry_module, is_excluded)
    return {file.relative_to(package).as_posix(): digests[file] for file in sorted(digests)}

"""The hook specifications, and the table of component kinds that they register.

Each hook returns a mapping from component name to class. A new kind of component needs a hook and
a row here, and a field in `experiment/schema.py`.
"""

from collections.abc import Mapping
from typing import Literal

import pluggy
from attrs import frozen

from robustqa.plugin.protocols import Augmenter, AuxiliaryLoss, Formatter, Sampler

PROJECT_NAME = "robustqa"

hookspec = pluggy.HookspecMarker(PROJECT_NAME)
hookimpl = pluggy.HookimplMarker(PROJECT_NAME)
"""Marks a function as the implementation of the hook with the same name."""


@hookspec
def robustqa_augmenters() -> Mapping[str, type[Augmenter]]:
    """Register components for a stage's `augmenters`."""
    raise NotImplementedError


@hookspec
def robustqa_formatters() -> Mapping[str, type[Formatter]]:
    """Register components for an experiment's `formatters`."""
    raise NotImplementedError


@hookspec
def robustqa_samplers() -> Mapping[str, type[Sampler]]:
    """Register components for a stage's `sampler`."""
    raise NotImplementedError


@hookspec
def robustqa_auxiliary_losses() -> Mapping[str, type[AuxiliaryLoss]]:
    """Register components for a stage's `losses`."""
    raise NotImplementedError


Kind = Literal["augmenter", "formatter", "sampler", "loss"]


@frozen
class ComponentKind:
    name: Kind
    hook: str
    method: str
    """The method that a component's class must have."""
    field: str
    """The field that lists the components in an experiment."""
    is_per_stage: bool = True
    """Whether `field` belongs to each stage, or to the experiment."""
    is_ordered: bool = False
    """Whether the order of the components affects the result."""


COMPONENT_KINDS: dict[Kind, ComponentKind] = {
    kind.name: kind
    for kind in (
        ComponentKind("augmenter", "robustqa_augmenters", "augment", "augmenters", is_ordered=True),
        ComponentKind(
            "formatter",
            "robustqa_formatters",
            "format",
            "formatters",
            is_per_stage=False,
            is_ordered=True,
        ),
        ComponentKind("sampler", "robustqa_samplers", "sample", "sampler"),
        ComponentKind("loss", "robustqa_auxiliary_losses", "build", "losses"),
    )
}

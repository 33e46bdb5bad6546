"""The rules of the contract checks, and the JSON round-trip check that all of them run."""

from collections.abc import Callable
from typing import Any

import attr

from robustqa.errors import UserError
from robustqa.plugin.component import Component, ComponentSpec
from robustqa.plugin.hookspecs import COMPONENT_KINDS, Kind
from robustqa.plugin.options import check_options
from robustqa.serialization import ConfigError, structure, unstructure

LABELS = "labels survive"
SEED = "the same seed gives the same result"
OPTIONS = "options survive JSON"
RESUME = "state survives resume"
MICRO_BATCHES = "the result does not depend on micro-batching"
ANY_BATCH = "any batch works"


class ContractError(AssertionError):
    """A component violates its contract. The message names the rule, the symptom and the fix.

    Attributes:
        rule: The violated rule, such as "labels survive".
    """

    def __init__(self, rule: str, detail: str) -> None:
        super().__init__(f"Violated rule: {rule}. {detail}")
        self.rule = rule


def require(condition: object, rule: str, detail: str) -> None:
    if not condition:
        raise ContractError(rule, detail)


def create_component_factory(kind: Kind, instance: Any) -> Callable[[], Component]:
    """Return a function that rebuilds `instance` from its JSON options, as each run does."""
    cls, method = type(instance), COMPONENT_KINDS[kind].method
    if not (attr.has(cls) and hasattr(cls, method)):
        raise TypeError(
            f"Expected an instance of an attrs class with a {method}() method, got {instance!r}."
        )
    spec = ComponentSpec(
        kind=kind,
        name=cls.__name__,
        cls=cls,
        package=cls.__module__,
        version=None,
        source_digest="",
    )
    try:
        check_options(cls)
        options = unstructure(instance)
        restored = structure(options, cls)
    except (ConfigError, TypeError, UserError) as error:
        raise ContractError(OPTIONS, f"{spec}: {error}") from error
    require(
        _get_options(restored) == _get_options(instance),
        OPTIONS,
        f"{instance} is deserialized as {restored}. Field converters must be idempotent.",
    )
    return lambda: Component(spec, structure(options, cls))


def _get_options(instance: Any) -> dict[str, Any]:
    return attr.asdict(instance, filter=lambda field, _: field.init)

"""The recipes, or named sets of training hyperparameters, that `adapt` selects among."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve, frozen

from robustqa.errors import UserError, format_suggestion
from robustqa.experiment.schema import Stage

BATCH_SIZE = 8
AUGMENTERS: dict[str, dict[str, Any]] = {"word_dropout": {"copies": 2}, "mentions": {}}
WISE_FT_BASE_WEIGHT = 0.25
"""The stage's `keep_start`: the base model's coefficient in WiSE-FT weight interpolation."""


@frozen
class Recipe:
    name: str
    lr: float
    epochs: int
    augmented: bool = False
    """Whether to use `AUGMENTERS` and WiSE-FT, as the best built-in experiments do."""

    def configure_stage(self, stage: Stage) -> Stage:
        """Return a copy of `stage` with this recipe's hyperparameters."""
        if self.augmented:
            stage = evolve(stage, augmenters=AUGMENTERS, keep_start=WISE_FT_BASE_WEIGHT)
        return evolve(stage, lr=self.lr, epochs=self.epochs)

    def __str__(self) -> str:
        epochs = f"{self.epochs} epoch{'s' * (self.epochs > 1)}"
        return f"{self.name} (lr {self.lr:g}, {epochs}{' with augmenters' * self.augmented})"


GENTLE = Recipe("gentle", lr=1e-5, epochs=2)
FIRM = Recipe("firm", lr=3e-5, epochs=3)
STRONG = Recipe("strong", lr=5e-5, epochs=4)
VARIED = Recipe("varied", lr=3e-5, epochs=1, augmented=True)
SHORT = Recipe("short", lr=3e-5, epochs=2)
BRIEF = Recipe("brief", lr=3e-5, epochs=1)
RECIPES = {recipe.name: recipe for recipe in (GENTLE, FIRM, STRONG, VARIED, SHORT, BRIEF)}


def get_recipes(names: str | Sequence[str]) -> tuple[Recipe, ...]:
    unique_names = dict.fromkeys([names] if isinstance(names, str) else names)
    for name in unique_names.keys() - RECIPES.keys():
        raise UserError(f"--recipe {name}: no such recipe. {format_suggestion(name, RECIPES)}")
    return tuple(RECIPES[name] for name in unique_names)

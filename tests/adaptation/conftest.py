import csv
import random

import pytest

import robustqa
from robustqa.adaptation import planner, profiler
from robustqa.adaptation.planner import CrossValidationConfig
from robustqa.adaptation.recipes import Recipe

FILLER_WORDS = ["kettle", "ladder", "lantern", "barrel", "anchor", "basket", "hammer", "mirror"]
# A tiny, randomly initialized model needs a much higher learning rate than a pretrained one.
TEST_RECIPES = (
    Recipe("no_op", lr=1e-12, epochs=1),
    Recipe("effective", lr=5e-3, epochs=6),
    Recipe("harmful", lr=1.0, epochs=1),
)


@pytest.fixture(autouse=True)
def short_throughput_measurement(monkeypatch):
    monkeypatch.setattr(profiler, "MEASUREMENT_SECONDS", 0.01)


@pytest.fixture
def set_recipes(monkeypatch):
    """Replaces the default configs with one that compares the named recipes in two folds."""

    def set_default_config(*names):
        recipes = tuple(recipe for recipe in TEST_RECIPES if recipe.name in names)
        config = CrossValidationConfig(recipes, fold_count=2, max_empty_windows=1)
        monkeypatch.setattr(planner, "DEFAULT_CONFIGS", (config,))

    return set_default_config


@pytest.fixture
def adapt(experiment, home, tmp_path):
    """`robustqa.adapt`, by default from the tiny model into `tmp_path / "model"`."""

    def adapt_with_defaults(files, **options):
        options = {"model": experiment["model"], "output": tmp_path / "model", **options}
        return robustqa.adapt(files, **options)

    return adapt_with_defaults


@pytest.fixture
def make_rows():
    """Generates questions whose answer is easy to learn: the words after "in the"."""

    def generate_rows(
        count=24, *, seed=0, unanswerable_every=None, answer="old mill", filler_word_count=3
    ):
        rng, rows = random.Random(seed), []
        for index in range(count):
            prefix, suffix = (
                " ".join(rng.choices(FILLER_WORDS, k=filler_word_count)) for _ in range(2)
            )
            is_unanswerable = unanswerable_every and index % unanswerable_every == 0
            evidence = "" if is_unanswerable else f"in the {answer}"
            rows.append(
                {
                    "question": "Where is it?",
                    "context": f"{prefix} ; {evidence} ; {suffix}",
                    "answer": "none given" if is_unanswerable else answer,
                }
            )
        return rows

    return generate_rows


@pytest.fixture
def write_csv(tmp_path):
    def write_rows(rows, name="labels.csv"):
        with (tmp_path / name).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        return tmp_path / name

    return write_rows

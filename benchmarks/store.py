"""Times `runs` and `compare` on a large generated store, including process startup.

    python benchmarks/store.py [--stages N] [--questions N] [--rounds N] [--json]

The answers are random, since only their count matters here. No model is trained.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from attrs import evolve

from robustqa.cli.output import print_json, print_table
from robustqa.experiment.loader import load_variants
from robustqa.files import digest_json
from robustqa.plugin.registry import Registry
from robustqa.records import Answer, Example
from robustqa.scoring.scores import score_texts
from robustqa.store.evaluations import StoredEvaluation
from robustqa.store.home import Home
from robustqa.store.runs import Run, RunRepository
from robustqa.tracking.backend import TrackingBackend

SEED_COUNT = 5
SWEEP_QUESTION_COUNT = 382
WORDS = [f"word{index}" for index in range(5000)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", type=int, default=1000)
    parser.add_argument("--questions", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temp_directory:
        sweep_home, large_home = (
            Home.resolve(Path(temp_directory, "sweep")),
            Home.resolve(Path(temp_directory, "large")),
        )
        populate_store(sweep_home, options.stages // SEED_COUNT, SEED_COUNT, SWEEP_QUESTION_COUNT)
        # If the MLflow database exists, `runs` assumes that it is in sync and skips a rebuild.
        TrackingBackend(sweep_home, None).create_database()
        populate_store(large_home, 2, 1, options.questions)
        commands = {
            f"runs, {options.stages:,} stages": (sweep_home, ["runs"]),
            "compare, 2 of those systems": (
                sweep_home,
                ["compare", "sweep lr=1e-06", "sweep lr=2e-06"],
            ),
            f"compare, all {options.stages:,} stages": (sweep_home, ["compare", "sweep"]),
            f"compare, {options.questions:,} questions": (large_home, ["compare", "sweep"]),
        }
        seconds = {
            name: [time_command(*command) for _ in range(options.rounds)]
            for name, command in commands.items()
        }
    if options.json:
        print_json(seconds)
    else:
        rows = [
            [name, statistics.median(times), min(times), max(times)]
            for name, times in seconds.items()
        ]
        print_table("Seconds", ["Command", "Median", "Min", "Max"], rows)


def time_command(home: Home, arguments: list[str]) -> float:
    command = [sys.executable, "-m", "robustqa", *arguments, "--home", str(home.path)]
    start_time = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start_time


def populate_store(home: Home, lr_count: int, seed_count: int, question_count: int) -> None:
    """Store a sweep of one-stage runs."""
    home.create()
    rng = random.Random(0)
    examples = generate_examples(question_count, rng)
    base = load_variants("builtin:base", Registry())[0].experiment
    for lr in (float(f"{index + 1}e-6") for index in range(lr_count)):
        for seed in range(seed_count):
            key = digest_json([lr, seed])
            answers = [generate_answer(example, rng) for example in examples]
            scores = score_texts(examples, [answer.text for answer in answers])
            StoredEvaluation(home, key).save(examples, answers, scores, None)
            stages = {"train": evolve(base.stages["train"], lr=lr)}
            run = Run(
                id=key,
                study="sweep",
                variant=f"sweep lr={lr}, seed={seed}",
                stage="train",
                suite="generated",
                choices={"stages.train.lr": lr, "seed": seed},
                experiment=evolve(base, seed=seed, stages=stages),
                key=key,
                training=key,
                upstream=None,
                datasets={},
                versions={},
                runtime={},
                started=time.time(),
                status="finished",
                scores={"ood_val": {**scores}},
                evaluations={"ood_val": key},
            )
            RunRepository(home).save(run)


def generate_examples(count: int, rng: random.Random) -> list[Example]:
    """Three data sets with one passage per question: the worst case for the cluster bootstrap."""
    passages = [rng.choices(WORDS, k=120) for _ in range(count)]
    return [
        Example(str(index), "What?", " ".join(words), f"set{index % 3}", (" ".join(words[:3]),))
        for index, words in enumerate(passages)
    ]


def generate_answer(example: Example, rng: random.Random) -> Answer:
    first_word = rng.choice([0, 0, 0, 1, 2, 5, 9])
    text = " ".join(example.context.split(maxsplit=12)[first_word : first_word + 3])
    start = example.context.index(text)
    return Answer(text, start, start + len(text), 0.5)


if __name__ == "__main__":
    main()

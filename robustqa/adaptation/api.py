"""The public `adapt` function."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from robustqa.adaptation.defaults import DEFAULT_MINUTES, DEFAULT_MODEL, DEFAULT_SEED
from robustqa.adaptation.labels import Labels, require_training_examples
from robustqa.adaptation.recipes import get_recipes
from robustqa.adaptation.results import AdaptationResult
from robustqa.adaptation.splitting import split_labels
from robustqa.data.loader import Sources, list_sources, read_datasets
from robustqa.errors import UserError
from robustqa.files import PathLike
from robustqa.outputs import check_output_directory
from robustqa.records import ReadOptions
from robustqa.signals import raise_on_interrupt
from robustqa.store.home import Home
from robustqa.store.models import resolve_model


def adapt(
    files: Sources,
    output: PathLike,
    *,
    model: PathLike = DEFAULT_MODEL,
    minutes: float = DEFAULT_MINUTES,
    recipes: Sequence[str] = (),
    general: Sources | None = None,
    read: ReadOptions | None = None,
    seed: int = DEFAULT_SEED,
    overwrite: bool = False,
    plugins: Iterable[object] = (),
    accept_formatter_changes: bool = False,
    home: PathLike | None = None,
) -> AdaptationResult:
    """Fine-tune a model on labelled questions within a time budget, and save the best candidate.

    Cross-validation, grouped by passage, selects among the zero-shot base model and the recipes.
    Passages that `model` was trained on are excluded from every score. Repeating an interrupted
    call resumes it.

    Args:
        files: The labelled questions, as paths or rows: at least 20 questions on 5 passages.
        output: The model directory to write.
        model: The base model: a directory, a hub name or a run id.
        minutes: The time budget, which determines the recipes and the number of folds.
        recipes: The names of the recipes to compare. By default, the budget determines them.
        general: Labelled questions from other domains, on which to measure forgetting.
        read: Options for reading `files`. They do not apply to `general`.
        seed: The seed for the training order and dropout. The folds do not depend on it.
        overwrite: Whether to replace an earlier model in `output`.
        plugins: Additional plugins, which provide the base model's formatters.
        accept_formatter_changes: Whether to use `model` even if a formatter's code has changed
            since it was trained.
        home: The directory that stores the runs and a copy of the labels.

    Returns:
        The JSON object that `robustqa adapt --json` prints. `start`, `adapted` and `gain` hold
        the out-of-fold EM and F1 of the base model, of the saved model and of their difference,
        with 95% confidence intervals. `recipe` names the selected candidate.

    Raises:
        UserError: If the labels are invalid or too few, a recipe is unknown, no plan fits
            `minutes`, or `output` cannot be written.
    """
    if not minutes > 0:
        raise UserError(f"--minutes must be above 0, but is {minutes:g}.")
    requested_recipes = get_recipes(recipes)
    store, output, read = Home.resolve(home), Path(output), read or ReadOptions()
    sources = [*list_sources(files), *([] if general is None else list_sources(general)), model]
    if store.path.is_relative_to(output.resolve()) or output.resolve().is_relative_to(store.path):
        raise UserError(f"{output}: would replace the home {store.path}. Choose another output.")
    check_output_directory(output, overwrite=overwrite, inputs=sources)
    datasets = read_datasets(files, read)
    training_examples = require_training_examples(datasets, read)
    general_datasets = None if general is None else read_datasets(general)
    base_directory = resolve_model(model, store).resolve()
    check_output_directory(output, overwrite=overwrite, inputs=[base_directory])

    store.create()
    labels = Labels.from_datasets(datasets, read, store)
    general_labels = (
        Labels.from_datasets(general_datasets, ReadOptions(), store) if general_datasets else None
    )
    split = split_labels(
        labels,
        training_examples,
        general_labels,
        model_name=os.fspath(model),
        model_directory=base_directory,
        home=store,
    )

    # Imported late, so that invalid arguments are rejected before the slow import of torch.
    from robustqa.adaptation.output import save_adapted_model
    from robustqa.adaptation.pipeline import AdaptationRequest, run_adaptation

    request = AdaptationRequest(
        model_name=os.fspath(model),
        base_directory=base_directory,
        labels=labels,
        training_examples=training_examples,
        general=general_labels,
        split=split,
        recipes=requested_recipes,
        minutes=minutes,
        seed=seed,
        plugins=list(plugins) if isinstance(plugins, Iterator) else plugins,
        accept_formatter_changes=accept_formatter_changes,
        home=store,
        output_directory=output,
    )
    with raise_on_interrupt():
        result, weights_directory, settings = run_adaptation(request)
        save_adapted_model(weights_directory, settings, labels, split, result, overwrite=overwrite)
    return result

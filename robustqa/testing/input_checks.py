"""Contract checks for augmenters, formatters and samplers."""

from collections.abc import Sequence

from attrs import evolve

from robustqa.data.windows import NO_ANSWER, InputFormat, Window
from robustqa.errors import UserError
from robustqa.plugin.component import Component
from robustqa.plugin.protocols import Augmenter, Formatter, Sampler
from robustqa.records import Example, Prompt
from robustqa.scoring.scores import score_questions
from robustqa.testing.contracts import (
    LABELS,
    RESUME,
    SEED,
    ContractError,
    create_component_factory,
    require,
)
from robustqa.testing.harness import get_shared_harness
from robustqa.training.augmentation import augment_examples
from robustqa.training.inputs import BatchSchedule, TrainingInputs


def check_augmenter(augmenter: Augmenter) -> None:
    """Check that an augmenter preserves labels, is deterministic and is stateless.

    Args:
        augmenter: An instance of the augmenter, with the options to test.

    Raises:
        ContractError: If it violates a rule, or its options change in a JSON round trip.
        PluginError: If it raises an exception.
        TypeError: If it is not an instance of an attrs class with an `augment` method.
    """
    create_component = create_component_factory("augmenter", augmenter)
    component, examples = create_component(), get_shared_harness().build_long_examples()
    try:
        augmented = augment_examples(examples, [component], seed=0)
    except UserError as error:
        raise ContractError(LABELS, str(error)) from None
    for example in augmented:
        texts = [example.context[start:end] for start, end in (*example.spans, *example.mentions)]
        require(
            all(exact for exact, _ in score_questions([example] * len(texts), texts, "squad1")),
            LABELS,
            f"A span of {example.id} matches none of its answers. "
            "Update the spans when the context changes.",
        )
    require(
        augment_examples(examples, [create_component()], seed=0) == augmented,
        SEED,
        "The same seed produced different examples. Draw random numbers only from `rng`.",
    )
    require(
        augment_examples(examples, [component], seed=0) == augmented,
        RESUME,
        "The examples depend on earlier calls. Keep no state, since checkpoints do not save it.",
    )


def check_formatter(formatter: Formatter) -> None:
    """Check that a formatter preserves labels, is deterministic and is stateless.

    Args:
        formatter: An instance of the formatter, with the options to test.

    Raises:
        ContractError: If it violates a rule, or its options change in a JSON round trip.
        PluginError: If it raises an exception, for example on a prompt whose `domain` is None.
        TypeError: If it is not an instance of an attrs class with a `format` method.
    """
    create_component = create_component_factory("formatter", formatter)
    harness = get_shared_harness()
    examples = harness.build_long_examples()
    # At prediction time, a question may have no domain.
    examples.append(evolve(examples[0], id="no-domain", domain=None))
    try:
        windows_by_example = harness.build_windows(examples, [create_component()])
    except UserError as error:
        raise ContractError(LABELS, str(error)) from None
    for example, windows in zip(examples, windows_by_example, strict=True):
        require(
            {_get_gold_text(w) for w in windows if w.label != NO_ANSWER} == {*example.answers},
            LABELS,
            f"No window contains the entire answer to {example.id}. Increase the window overlap.",
        )
    prompts = _build_prompts(create_component(), examples)
    require(
        _build_prompts(create_component(), examples) == prompts,
        SEED,
        "The same examples produced different prompts. Seed any RNG from the prompt's text.",
    )
    require(
        [_build_prompts(create_component(), [example])[0] for example in examples] == prompts,
        RESUME,
        "A prompt depends on earlier prompts. Keep no state, since it is not saved with the model.",
    )


def _build_prompts(formatter: Component, examples: Sequence[Example]) -> list[Prompt]:
    return [InputFormat(formatters=[formatter]).build_prompt(example) for example in examples]


def _get_gold_text(window: Window) -> str:
    first, last = (
        window.token_start + position - window.context.start for position in window.label
    )
    return window.passage.text[window.passage.starts[first] : window.passage.ends[last]]


def check_sampler(sampler: Sampler) -> None:
    """Check that a sampler returns valid window indices, is deterministic and is stateless.

    Args:
        sampler: An instance of the sampler, with the options to test.

    Raises:
        ContractError: If it violates a rule, or its options change in a JSON round trip.
        PluginError: If it raises an exception.
        TypeError: If it is not an instance of an attrs class with a `sample` method.
    """
    create_component = create_component_factory("sampler", sampler)
    inputs = get_shared_harness().build_inputs(sampler=create_component())
    try:
        batches = _list_batches(inputs)
    except UserError as error:
        raise ContractError(LABELS, str(error)) from None
    require(
        _list_batches(evolve(inputs, sampler=create_component())) == batches,
        SEED,
        "The same seed produced a different order. Draw random numbers only from `rng`.",
    )
    require(
        _list_batches(inputs) == batches,
        RESUME,
        "An epoch depends on earlier calls, which checkpoints do not save. Use `pool.epoch`.",
    )


def _list_batches(inputs: TrainingInputs) -> list[list[Window]]:
    schedule = BatchSchedule(inputs)
    return [schedule[step] for step in range(len(schedule))]

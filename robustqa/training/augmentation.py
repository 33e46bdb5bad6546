"""Applies a stage's augmenters to its training examples."""

from collections.abc import Sequence

from robustqa.errors import UserError
from robustqa.plugin.component import Component
from robustqa.records import Example
from robustqa.training.rng import RngStream, create_generator


def augment_examples(
    examples: Sequence[Example], augmenters: Sequence[Component], seed: int
) -> list[Example]:
    """Apply `augmenters` in order, validating the output of each."""
    for index, augmenter in enumerate(augmenters):
        rng = create_generator(seed, RngStream.AUGMENTATION, index)
        with augmenter.wrap_plugin_errors():
            # Pass an immutable copy, because other stages use the same list.
            examples = list(augmenter.instance.augment(tuple(examples), rng))
        if not examples or not all(isinstance(example, Example) for example in examples):
            raise UserError(f"{augmenter.spec} must return at least one Example, and nothing else.")
        if invalid := next((example for example in examples if not _is_trainable(example)), None):
            raise UserError(
                f"{augmenter.spec} returned the invalid example '{invalid.id}'. It needs a "
                "non-empty context that contains its spans, or no spans if it has no answers."
            )
    return list(examples)


def _is_trainable(example: Example) -> bool:
    spans = (*example.spans, *example.mentions)
    has_valid_labels = not spans if example.unanswerable else bool(example.spans)
    spans_in_bounds = all(0 <= start < end <= len(example.context) for start, end in spans)
    return has_valid_labels and spans_in_bounds and bool(example.context.strip())

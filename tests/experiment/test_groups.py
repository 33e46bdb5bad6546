from collections import Counter

from robustqa import Example
from robustqa.experiment.groups import DataGroup, assign_folds
from robustqa.experiment.loader import load_variants
from robustqa.plugin.registry import Registry


def load_examples(group, **overrides):
    (variant,) = load_variants("builtin:base", Registry(), overrides=overrides)
    return variant.groups.get_scoring_examples(DataGroup.from_experiment(variant.experiment, group))


def test_max_questions_is_independent_of_the_seed():
    subset = load_examples("in_val", max_questions={"in_val": 5})
    assert set(Counter(example.domain for example in subset).values()) == {5}
    assert subset == load_examples("in_val", max_questions={"in_val": 5}, seed=7)
    assert set(subset) < set(load_examples("in_val", max_questions={"in_val": 9}))


def test_folds_partition_passages_and_cover_every_domain():
    all_examples, all_held_out = load_examples("ood_train"), []
    for fold in range(3):
        holdout = {"group": "ood_train", "folds": 3, "fold": fold}
        held_out, remaining = (
            load_examples(group, holdout=holdout) for group in ("held_out", "ood_train")
        )
        assert Counter(held_out + remaining) == Counter(all_examples)
        assert not {example.context for example in held_out} & {
            example.context for example in remaining
        }
        assert len({example.domain for example in held_out}) == 3
        all_held_out += held_out
    assert Counter(all_held_out) == Counter(all_examples)


def test_spelling_variants_of_a_passage_share_a_fold():
    contexts = ["The kiln is hot.", "the  kiln is HOT. ", "A second passage.", "A third passage."]
    folds = assign_folds([Example(context, "?", context) for context in contexts], 4)
    assert folds[contexts[0]] == folds[contexts[1]]
    assert len(set(folds.values())) == 3

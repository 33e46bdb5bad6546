import numpy as np
import pytest
import torch
from robustqa_example.coral import CoralLoss
from robustqa_example.curriculum import Curriculum
from robustqa_example.template import Template

import robustqa


def test_entry_points_register_all_components():
    components = robustqa.plugins()["components"]
    names = {entry["name"] for entry in components if entry["package"] == "robustqa-example"}
    assert names == {"coral", "curriculum", "template"}


def test_template_does_not_expand_placeholders_in_question():
    prompt = robustqa.Prompt(question="What is {domain}?", context="A name.", domain="news")
    assert Template().format(prompt).question == "In news: What is {domain}?"


def test_template_requires_question_placeholder():
    with pytest.raises(ValueError, match="must contain"):
        Template("{domain}")


def test_curriculum_anneals_from_sorted_to_shuffled():
    lengths = list(range(100, 0, -1))
    pools = (
        robustqa.WindowPool(domains=["a"] * 100, lengths=lengths, epoch=epoch, epochs=3)
        for epoch in range(3)
    )
    orders = [Curriculum().sample(pool, np.random.default_rng(0)) for pool in pools]
    first, middle, last = (
        np.corrcoef(np.take(lengths, order), range(100))[0, 1] for order in orders
    )
    assert first == pytest.approx(1)
    assert middle > 0.5 > abs(last)
    assert all(sorted(order) == list(range(100)) for order in orders)


def test_coral_penalizes_covariance_but_not_mean_differences():
    points, domains = torch.tensor([[-1.0, 0.0], [1.0, 0.0]]), torch.tensor([0, 0, 1, 1])
    assert CoralLoss(1)(torch.cat([points, points + 5]), domains).tolist() == [0] * 4
    # The variances are 2 and 8, and the loss is their squared difference over 4 d^2.
    assert CoralLoss(1)(torch.cat([points, points * 2]), domains).tolist() == [36 / 16] * 4

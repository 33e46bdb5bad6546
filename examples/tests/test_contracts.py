from robustqa_example.coral import Coral
from robustqa_example.curriculum import Curriculum
from robustqa_example.template import Template

from robustqa.testing import check_auxiliary_loss, check_formatter, check_sampler


def test_template():
    check_formatter(Template("{question} ({domain})"))


def test_curriculum():
    check_sampler(Curriculum(strength=0.5))


def test_coral():
    check_auxiliary_loss(Coral(weight=10))

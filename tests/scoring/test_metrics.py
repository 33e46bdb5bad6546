from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from robustqa import Example, UserError, read_data
from robustqa.scoring.metrics import score_answer
from robustqa.scoring.scores import score_questions, score_texts

CASES = Path(__file__).parents[1] / "cases"
WORDS = st.lists(st.sampled_from(["red", "pump", "12", "valve", "é"]), min_size=1).map(" ".join)


def read_case(number):
    return read_data(next(CASES.glob(f"{number}_*"))).examples


@pytest.mark.parametrize(
    ("text", "golds", "expected"),
    [
        ("The  Pump!", ["a pump"], (1, 1)),
        ("red pump", ["valve", "big red valve", "red"], (0, 2 / 3)),
        ("red red red", ["red pump"], (0, 0.4)),
        ("pump red", ["red pump"], (0, 1)),
        ("the-pump", ["pump"], (0, 0)),
        ("«pump»", ["pump"], (0, 0)),
        ("", ["pump"], (0, 0)),
    ],
)
@pytest.mark.parametrize("rule", ["squad1", "squad2", "mrqa"])
def test_scores_common_to_all_official_rules(text, golds, expected, rule):
    assert score_answer(text, golds, rule) == pytest.approx(expected)


def test_squad2_ignores_a_gold_answer_that_normalizes_to_empty():
    assert score_answer("", ["the", "pump"], "squad1") == (1, 0)
    assert score_answer("", ["the", "pump"], "squad2") == (0, 0)


@pytest.mark.parametrize(
    ("number", "texts", "requested_rule", "expected_rule", "em", "f1"),
    [
        (14, ["", "at noon", "Rain water"], "auto", "squad2", 100, 100),
        (15, ["办公室"], "auto", "characters", 0, 75),
        (15, ["办公室"], "squad1", "squad1", 0, 0),
        (15, ["二楼办公室。"], "auto", "characters", 100, 100),
        (15, ["二楼办公室。"], "squad1", "squad1", 0, 0),
        (17, ["two-person crew"], "mrqa", "mrqa", 0, 40),
        (18, ["A"], "auto", "squad1", 100, 0),
        (18, ["A"], "mrqa", "mrqa", 100, 0),
        (18, ["A"], "squad2", "squad2", 100, 100),
    ],
)
def test_scores_of_the_case_files(number, texts, requested_rule, expected_rule, em, f1):
    scores = score_texts(read_case(number), texts, requested_rule)
    assert (scores["rule"], scores["pooled"]["em"], scores["pooled"]["f1"]) == (
        expected_rule,
        em,
        f1,
    )


def test_a_chinese_name_in_english_text_keeps_the_official_rule():
    example = Example("1", "Which city?", "The old capital is written 北京.", "a", ("北京",))
    assert score_texts([example], ["北"])["rule"] == "squad1"


def test_per_dataset_pooled_and_macro_scores():
    examples, texts = read_case(14) + read_case(18), [None, "at noon", "water", "A"]
    assert score_questions(examples, texts) == [(0, 0), (1, 1), (0, 2 / 3), (1, 0)]
    scores = score_texts(examples, texts)
    assert scores["rule"] == "squad1+squad2"
    assert scores["pooled"] == pytest.approx({"em": 50, "f1": 500 / 12, "questions": 4})
    assert scores["macro"] == pytest.approx({"em": 200 / 3, "f1": 500 / 18})
    mixed = scores["datasets"]["14_unanswerable_mixed"]
    assert mixed["answerable"] == pytest.approx({"em": 50, "f1": 500 / 6, "questions": 2})
    assert mixed["unanswerable"] == {"em": 0, "f1": 0, "questions": 1}


@pytest.mark.parametrize(
    ("example", "rule", "message"),
    [
        (Example("q", "Who?", "Ann.", labelled=False), "auto", "without labels.*q"),
        (Example("q", "Who?", "Ann."), "squad1", "cannot score unanswerable.*'squad2'"),
        (Example("q", "Who?", "Ann."), "mrqaa", "Did you mean 'mrqa'"),
    ],
)
def test_unscorable_input_is_rejected(example, rule, message):
    with pytest.raises(UserError, match=message):
        score_texts([example], [""], rule)


@given(WORDS, WORDS)
def test_f1_is_symmetric_and_ignores_case_articles_and_punctuation(text, gold):
    em, f1 = score_answer(text, [gold], "squad1")
    assert em <= f1 <= 1
    assert score_answer(gold, [text], "squad1") == (em, f1)
    assert score_answer(f"'The {text.upper()}.", [gold], "squad1") == (em, f1)
    assert score_answer(f"«{text}»", [gold], "characters") == (em, f1)


@pytest.mark.parametrize(
    ("context", "gold", "text", "requested_rule", "expected_rule", "em", "f1"),
    [
        ("회의는 금요일에 열린다.", "금요일", "금요일에", "auto", "korquad", 0, 600 / 7),
        ("책 《봄》은 2019년에 나왔다.", "2019년", "2019", "auto", "korquad", 0, 800 / 9),
        ("책 《봄》은 새 책이다.", "봄", "《봄》", "auto", "korquad", 100, 100),
        ("책 《봄》은 새 책이다.", "새 책", "새책", "auto", "korquad", 0, 100),
        ("책 《봄》은 새 책이다.", None, "", "auto", "korquad", 100, 100),
        ("Das Café heißt „Linde“.", "Linde", "„Linde“", "auto", "characters", 100, 100),
        ("Le bateau est dans le «port».", "port", "«port»", "auto", "characters", 100, 100),
        ("चाबी मेज़ पर है।", "पर है", "पर है।", "auto", "characters", 100, 100),
        ("Zoë\u2019s café is the “Linde”.", "Linde", "“Linde”", "auto", "squad1", 0, 0),
        ("ID 7: LA, Las Vegas, by air", "LA", "“LA”", "auto", "squad1", 0, 0),
        ("Der Hund liegt in der Küche.", "der Küche", "„Küche“", "mlqa", "mlqa-de", 100, 100),
        ("La llave está en el taller.", "el taller", "taller", "mlqa", "mlqa-es", 100, 100),
        ("Đây là những cái bàn của tôi.", "cái bàn", "bàn", "mlqa", "mlqa-vi", 100, 100),
        ("المفتاح في البيت.", "البيت", "بيت،", "mlqa", "mlqa-ar", 100, 100),
        ("钥匙在办公室。", "办公室", "公室。", "mlqa", "mlqa-zh", 0, 80),
        ("The die is cast.", "die is", "“is”", "mlqa", "mlqa-en", 0, 200 / 3),
        ("Ключ лежит в столе.", "столе", "«столе»", "mlqa", "mlqa", 100, 100),
        ("Kitchen", "die Küche", "Küche", "mlqa-de", "mlqa-de", 100, 100),
    ],
)
def test_rules_for_other_languages(context, gold, text, requested_rule, expected_rule, em, f1):
    example = Example("1", "?", context, answers=(gold,) if gold else ())
    scores = score_texts([example], [text], requested_rule)
    assert (scores["rule"], scores["pooled"]["em"]) == (expected_rule, em)
    assert scores["pooled"]["f1"] == pytest.approx(f1)

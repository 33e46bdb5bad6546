import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from robustqa.data.alignment import _iter_mentions, align_answer
from robustqa.data.dataset import Finding

TEXT = st.text("ab É\u0301ß\U0001f69a办.\n", max_size=12)


@pytest.mark.parametrize(
    ("context", "answer", "start", "span", "findings"),
    [
        ("red, blue, red", "red", 9, (11, 14), {Finding.REPAIRED_OFFSETS}),
        ("red, blue, red", "red", None, (0, 3), {Finding.REPEATED_ANSWERS}),
        ("a shredder, red", "red", None, (12, 15), set()),
        ("two laptops", "laptop", None, (4, 10), {Finding.PARTIAL_WORDS}),
        ("放在二楼办公室", "二楼", None, (2, 4), set()),
        ("İ said: Don\u2019t go", "do n't", None, (8, 13), {Finding.LOOSE_MATCHES}),
        ("a cafe\u0301 here", "café", None, (2, 7), {Finding.LOOSE_MATCHES}),
        ("a Pump", "pump", 2, (2, 6), {Finding.REPAIRED_OFFSETS, Finding.LOOSE_MATCHES}),
        ("nonetheless", "None", None, None, set()),
        ("it takes 35 ml", "3.5 ml", None, None, set()),
        ("2.5, 5,400, 5:30, .5, -5 or 5.", "5", None, (28, 29), set()),
        ("pages 1-5", "5", None, (8, 9), set()),
        ("only 2.5 kg", "5 kg", None, (7, 11), {Finding.PARTIAL_WORDS}),
        ("10² mm", "102", None, None, set()),
        ("कमला और कमल", "कमल", None, (8, 11), set()),
        ("cafe\u0301 or cafe", "cafe", None, (9, 13), set()),
        ("яяяяяяяя да, и еще да", "да", 17, (9, 11), {Finding.REPAIRED_OFFSETS}),
        ("no dash", "-", None, None, set()),
    ],
)
def test_aligned_span_and_findings(context, answer, start, span, findings):
    alignment = align_answer(context, answer, start)
    assert (alignment.span, set(alignment.findings)) == (span, findings)


@given(TEXT, TEXT.filter(str.strip), TEXT, st.none() | st.integers(-5, 50))
def test_an_answer_in_the_context_is_aligned_from_any_offset(before, answer, after, start):
    context = f"{before} {answer} {after}"
    assert context[slice(*align_answer(context, answer, start).span)] == answer.strip()


@given(TEXT, TEXT.filter(str.strip), TEXT)
def test_a_correct_offset_is_preserved(before, answer, after):
    text = answer.strip()
    alignment = align_answer(before + text + after, text, len(before))
    assert (alignment.span, alignment.findings) == ((len(before), len(before + text)), ())


@given(st.text("ab ", max_size=40), st.text("ab ", min_size=1, max_size=8))
def test_overlapping_mentions_are_all_found(context, text):
    expected = [index for index in range(len(context)) if context.startswith(text, index)]
    assert [span.start for span in _iter_mentions(context, text)] == expected


@pytest.mark.parametrize("unit", ["a", "A ", "1", "a ", "1."])
def test_a_repetitive_answer_is_aligned_in_linear_time(unit):
    answer = (unit * 40_000).strip()
    start_time = time.process_time()
    alignment = align_answer(unit.lower() * 80_000, answer, None)
    assert alignment.span == (0, len(answer))
    assert time.process_time() - start_time < 5  # Minutes if quadratic.

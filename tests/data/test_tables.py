"""CSV and Excel input, in the variants that spreadsheet programs and users produce."""

import csv
import datetime
import io

import openpyxl
import pytest

from robustqa import Example, ReadOptions, UserError
from robustqa.data.dataset import Finding
from robustqa.data.loader import read_data

CONTEXT = 'Zoë sells "green" tea, hot;\nthe café has 12 tables.'
HEADER = ["id", "question", "context", "answer"]
ROWS = [["a", "Who sells tea?", CONTEXT, "Zoë"], ["b", "How many tables?", CONTEXT, "12"]]
EXPECTED = (
    Example("a", "Who sells tea?", CONTEXT, "shop", ("Zoë",), ((0, 3),)),
    Example("b", "How many tables?", CONTEXT, "shop", ("12",), ((41, 43),)),
)


def format_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@pytest.fixture
def read_csv(tmp_path):
    def read(content, file_encoding="utf-8", **options):
        path = tmp_path / "shop.csv"
        path.write_bytes(
            (content if isinstance(content, str) else format_csv(content)).encode(file_encoding)
        )
        return read_data(path, ReadOptions(**options))

    return read


@pytest.fixture
def read_xlsx(tmp_path):
    def read(sheets, **options):
        workbook = openpyxl.Workbook()
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "shop.xlsx")
        return read_data(tmp_path / "shop.xlsx", ReadOptions(**options))

    return read


CSV_VARIANTS = {
    "clean": format_csv([HEADER, *ROWS], lineterminator="\n"),
    "semicolons": "sep=;\r\n" + format_csv([HEADER, *ROWS], delimiter=";"),
    "tabs": format_csv([HEADER, *ROWS], delimiter="\t"),
    "byte-order mark": "\ufeff" + format_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "old line ends": format_csv([HEADER, *ROWS], lineterminator="\r"),
    "header spelling": format_csv([[" ID ", "Question ", " PASSAGE", "Answer text"], *ROWS]),
    "empty rows": format_csv([[], HEADER, [""] * 4, ROWS[0], [" "], ROWS[1], []]),
    "title": format_csv(
        [["Questions; tea, coffee, and, other, things"], ["Context"], HEADER, *ROWS]
    ),
    "index column": format_csv([["", *HEADER], ["0", *ROWS[0]], ["1", *ROWS[1]]]),
    "spaces after commas": format_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL).replace(
        '","', '", "'
    ),
}


@pytest.mark.parametrize("text", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_csv_variants_give_the_same_examples(read_csv, text):
    dataset = read_csv(text)
    assert dataset.examples == EXPECTED
    assert not dataset.findings
    assert dataset.examples[0].context is dataset.examples[1].context


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_non_utf8_encoding_must_be_specified(read_csv, encoding):
    with pytest.raises(UserError, match=r"not UTF-8.*--encoding"):
        read_csv([HEADER, *ROWS], encoding)
    assert read_csv([HEADER, *ROWS], encoding, encoding=encoding).examples == EXPECTED


def test_columns_can_be_mapped(read_csv):
    table = [["id", "question", "Review", "span"], *ROWS]
    with pytest.raises(UserError, match=r"row 1.*--column context=NAME.*'Review'"):
        read_csv(table)
    with pytest.raises(UserError, match="no column 'spam'"):
        read_csv(table, columns={"context": "review", "answer": "spam"})
    with pytest.raises(UserError, match="Did you mean 'context'"):
        read_csv(table, columns={"contxt": "review"})
    assert read_csv(table, columns={"context": "review", "answer": "span"}).examples == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no questions"),
        ("question,context\n", "holds no questions"),
        ('question,context\nWho?,"open\nWhy?,text\n', "line 2: a cell is badly quoted"),
        ("question,context,answer\nWho?,Ann, a cook,Ann\n", "row 2: has 4 cells"),
        ("question,context\nWho?,Ann\nquestion,context\n", "row 3: the header appears again"),
        ("question,context,Context\nWho?,Ann,Bo\n", "several columns are called 'context'"),
        ("question,context,answer,answer_start\nWho?,Ann,Ann,1.5\n", "row 2: the offset '1.5'"),
        ("question,context,answers\nWho?,Ann,{'text': ['Ann'\n", "invalid printed list or object"),
    ],
)
def test_errors_state_their_location_and_cause(read_csv, text, message):
    with pytest.raises(UserError, match=rf"shop\.csv.*{message}"):
        read_csv(text)


@pytest.mark.parametrize("answer", ["NA", "None", "null", "=A1"])
def test_answers_that_look_like_missing_values_are_text(read_csv, answer):
    (example,) = read_csv([HEADER, ["a", "Which?", f"Code {answer} applies.", answer]]).examples
    assert (example.answers, example.spans) == ((answer,), ((5, 5 + len(answer)),))


def test_a_cell_can_hold_a_million_characters(read_csv):
    context = "filler " * 150_000 + "the end"
    (example,) = read_csv([HEADER, ["a", "What?", context, "the end"]]).examples
    assert example.spans == ((len(context) - 7, len(context)),)


@pytest.mark.parametrize(
    ("cell", "spelling"),
    [(7, "007"), (3.5, "3.50"), (1200, "1,200"), (0.15, "15%"), (12.0, "12"), (2.25, "2,25")],
)
def test_numbers_are_restored_to_the_context_format(read_csv, read_xlsx, cell, spelling):
    context = "In 2012, agent 007 paid $3.50 for 1,200 nails, 15% off, 12 at 2,25 each."
    table = [HEADER, ["a", "How much?", context, cell]]
    for dataset in (read_csv(table), read_xlsx({"labels": table})):
        (example,) = dataset.examples
        start = context.rindex(spelling) if cell != 12 else context.index(" 12 ") + 1
        assert (example.answers, example.spans) == ((spelling,), ((start, start + len(spelling)),))


def test_rows_of_one_question_merge_and_an_answer_overrides_no_answer(read_csv):
    question = ["Who sells tea?", CONTEXT]
    rows = [["", *question, "?"], ["a", *question, "Zoë"], ["", *question, "Zoë sells"]]
    dataset = read_csv([HEADER, *rows, ["b", *question, "?"]], no_answer=("?",))
    assert [(e.id, e.answers) for e in dataset.examples] == [("a", ("Zoë", "Zoë sells")), ("b", ())]
    assert dataset.findings.keys() == {Finding.MERGED_ROWS, Finding.DISPUTED_ANSWERS}


def test_blank_answers_are_unanswerable_only_if_other_rows_have_answers(read_csv):
    blank = ["c", "Who buys it?", CONTEXT, ""]
    mixed = read_csv([HEADER, *ROWS, blank])
    assert mixed.examples[2].unanswerable
    assert mixed.findings[Finding.BLANK_ANSWERS] == [("c", "row 4 (line 6)")]
    assert not read_csv([HEADER, blank]).examples[0].labelled


def test_generated_ids_ignore_labels_and_layout_but_not_content(read_csv):
    def read_ids(table):
        return [example.id for example in read_csv(table).examples]

    expected_ids = read_ids([row[1:] for row in [HEADER, *ROWS]])
    assert [id_[:6] for id_ in expected_ids] == ["000001", "000002"]
    assert read_ids([["A title"], *(row[1:3] for row in [HEADER, *ROWS])]) == expected_ids
    assert set(expected_ids).isdisjoint(read_ids([row[1:] for row in [HEADER, *ROWS[::-1]]]))


def test_an_answer_that_ends_every_context_must_be_declared(read_csv):
    answers = {"a": "bin a", "b": "NOTFOUND", "c": "bin c. NOTFOUND"}
    table = [HEADER, *([n, "Which?", f"Use bin {n}. NOTFOUND", answers[n]] for n in answers)]
    with pytest.raises(UserError, match=r"--no-answer 'NOTFOUND'.*--real-answer.*real_answers"):
        read_csv(table)
    marked = read_csv(table, no_answer=("NOTFOUND",)).examples
    assert [example.answers for example in marked] == [("bin a",), (), ("bin c.",)]
    assert marked[1].context == "Use bin b."
    assert read_csv(table, real_answers=("NOTFOUND",)).examples[1].spans == ((11, 19),)


def test_the_sheet_with_questions_is_selected(read_xlsx):
    labels = [["Tea shop"], [], HEADER, [*ROWS[0], "a note in the margin"], [*ROWS[1][:3], 12]]
    assert read_xlsx({"notes": [["Read me"]], "labels": labels}).examples == EXPECTED


def test_several_sheets_with_questions_require_the_sheet_option(read_xlsx):
    sheets = {"old": [HEADER, ROWS[0]], "new": [HEADER, *ROWS]}
    with pytest.raises(UserError, match="'old', 'new' with --sheet"):
        read_xlsx(sheets)
    with pytest.raises(UserError, match="no sheet 'newer'"):
        read_xlsx(sheets, sheet="newer")
    assert read_xlsx(sheets, sheet="New").examples == EXPECTED


def test_an_answer_converted_to_a_date_is_rejected(read_xlsx):
    row = ["a", "When?", "It opens on 5 March.", datetime.date(2024, 3, 5)]
    with pytest.raises(
        UserError, match="sheet 'labels', row 2: the answer was converted to a date"
    ):
        read_xlsx({"labels": [HEADER, row]})

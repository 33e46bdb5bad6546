import html

import pytest
from markdown_it import MarkdownIt

from robustqa.tables import Table, escape_markdown, render_markdown_table

MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])


@pytest.mark.parametrize(
    "text", ["[a](b)", "![a](b)", "[a]: b", "[a][b]", "<b>a</b> &amp;", r"*a* _b_ `c` ~~d~~ \* e|f"]
)
def test_markdown_syntax_is_rendered_literally(text):
    expected = html.escape(text)
    assert MARKDOWN.render(escape_markdown(text)) == f"<p>{expected}</p>\n"
    table = render_markdown_table(Table("", ["Name"], [[text]]))
    assert f"<td>{expected}</td>" in MARKDOWN.render(table)


def test_cells_are_single_lines_and_intervals_are_not_escaped():
    table = Table("Title", ["Name", "F1"], [["a\n b", "5.0 [1.0, 9.0]"]])
    expected = "| Name | F1 |\n| --- | --- |\n| a b | 5.0 [1.0, 9.0] |"
    assert render_markdown_table(table) == expected

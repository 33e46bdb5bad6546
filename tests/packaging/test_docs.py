"""The manual matches the code, and its links resolve. test_doc_samples.py runs its samples."""

import inspect
import re

import attrs
import pytest
import typer
from support.docs import CODE_BLOCK, PAGES, REPOSITORY, read_page

import robustqa
import robustqa.testing
from robustqa.cli.app import app

API_PAGE = "docs/reference/api.md"


def read_section(page, heading):
    """Return the text from a heading to the next heading of any level."""
    (section,) = re.findall(
        rf"^#+ {re.escape(heading)}\n(.*?)(?=^#|\Z)", read_page(page), re.M | re.S
    )
    return section


def parse_table_rows(text):
    """Return the cells of each table row in `text`, without header rows."""
    bodies = re.findall(r"^\|---.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    return [line.split("|")[1:-1] for body in bodies for line in body.splitlines()]


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", path.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_links(page):
    """Return the path and the anchor of each link on `page`."""
    source = REPOSITORY / page
    links = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", CODE_BLOCK.sub("", read_page(page)))
    return [
        ((source.parent / path).resolve() if path else source, anchor) for path, anchor in links
    ]


def list_options(command):
    subcommands = getattr(command, "commands", {}).values()
    names = {
        name for parameter in command.params for name in parameter.opts + parameter.secondary_opts
    }
    return names.union(*map(list_options, subcommands))


def test_links_and_anchors_resolve():
    broken_links = [
        (page, path, anchor)
        for page in PAGES
        for path, anchor in list_links(page)
        if not path.exists() or (anchor and anchor not in list_anchors(path))
    ]
    assert broken_links == []


def test_the_readme_links_to_every_page():
    pages = {path.resolve() for path in REPOSITORY.glob("docs/**/*.md")}
    assert REPOSITORY.resolve() / API_PAGE in pages
    assert pages <= {path for path, _ in list_links("README.md")}


def test_the_plugin_guide_shows_the_example_files_exactly():
    pattern = r"\]\(\.\./(examples/\S+)\):\n\n```[^\n]+\n(.*?)```"
    listings = dict(re.findall(pattern, read_page("docs/plugins.md"), re.DOTALL))
    assert len(listings) == 5
    assert {path: (REPOSITORY / path).read_text() for path in listings} == listings
    assert len(listings["examples/robustqa_example/template.py"].splitlines()) <= 30


@pytest.mark.parametrize("module", [robustqa, robustqa.testing])
def test_the_api_page_lists_exactly_the_public_names(module):
    rows = parse_table_rows(read_section(API_PAGE, module.__name__))
    entries = [entry for row in rows for entry in re.findall(r"`(\w+)(?:\((.*?)\))?`", row[0])]
    assert sorted(name for name, _ in entries) == sorted(module.__all__)
    for name, arguments in entries:
        if documented := re.findall(r"\w+", arguments):
            parameters = list(inspect.signature(getattr(module, name)).parameters)
            assert parameters[: len(documented)] == documented


def test_the_api_page_lists_exactly_the_fields_of_each_plugin_type():
    documented = {}
    type_table = read_section(API_PAGE, "Types").split("\n\n")[0] + "\n"
    for type_cell, fields_cell, _ in parse_table_rows(type_table):
        if type_name := type_cell.strip(" `"):
            fields = documented[type_name] = set()
        fields.update(re.findall(r"`(\w+)`", fields_cell))
    type_names = ["Example", "Prompt", "WindowPool", "LossSetup", "Encoded"]
    assert documented == {
        name: set(attrs.fields_dict(getattr(robustqa, name))) for name in type_names
    }


def test_the_api_page_lists_exactly_the_hooks():
    documented = [row[0].strip(" `") for row in parse_table_rows(read_section(API_PAGE, "Plugins"))]
    source = "\n".join(path.read_text() for path in REPOSITORY.glob("robustqa/**/*.py"))
    hooks = re.findall(r"^@hookspec.*\ndef (\w+)", source, re.MULTILINE)
    assert "robustqa_formatters" in hooks
    assert sorted(documented) == sorted(hooks)


def test_the_manual_names_every_command_line_option():
    manual = "\n".join(read_page(page) for page in PAGES if page.startswith("docs/"))
    options = {name for name in list_options(typer.main.get_command(app)) if name.startswith("--")}
    # Of a pair such as --browser/--no-browser, one form suffices.
    documented = {name.replace("--no-", "--") for name in re.findall(r"--[\w-]+", manual)}
    assert "--suite" in options
    assert {name.replace("--no-", "--") for name in options} - documented == set()

"""The `data` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from robustqa.cli.options import Files, Json, Overwrite
from robustqa.cli.output import print_json, print_line, print_table
from robustqa.cli.read_options import with_read_options
from robustqa.errors import format_truncated_list
from robustqa.records import MAX_ANSWER_TOKENS, ReadOptions

if TYPE_CHECKING:
    from robustqa.analysis.data_check import DataCheck, FileCheck

data_app = Typer(no_args_is_help=True, help="Inspect, convert and download data.")


@data_app.command()
@with_read_options
def check(
    files: Files,
    read: ReadOptions,
    model: Annotated[
        str | None, Option(help="Count tokens instead of words, with this model's tokenizer.")
    ] = None,
    max_answer_tokens: Annotated[
        int, Option(min=1, help="Report longer answers.")
    ] = MAX_ANSWER_TOKENS,
    json: Json = False,
) -> None:
    """Report counts, lengths, label problems and the overlap between files."""
    from robustqa.analysis.data_check import check_data

    report = check_data(files, read=read, model=model, max_answer_tokens=max_answer_tokens)
    if json:
        print_json(report)
        return
    for file in report["files"]:
        _print_statistics(file, report["unit"])
        _print_findings(file, report)
    for overlap in report["shared"]:
        first, second = overlap["files"]
        counts = f"questions {overlap['questions']:,}, passages {overlap['passages']:,}"
        print_line(f"Shared by {first} and {second}: {counts}.")
    if len(files) > 1 and not report["shared"]:
        print_line("The files have no question or passage in common.")


def _print_statistics(file: FileCheck, unit: str) -> None:
    kinds = ("questions", "answerable", "unanswerable", "unlabelled", "passages")
    counts = ", ".join(
        f"{kind} {count:,}" for kind, count in file.items() if kind in kinds and count
    )
    print_table(
        f"{file['file']} ({format_truncated_list(list(file['domains']))}): {counts}",
        [f"Length in {unit}", "Min", "Median", "Max"],
        [[part, *stats.values()] for part, stats in file["lengths"].items()],
    )


def _print_findings(file: FileCheck, report: DataCheck) -> None:
    from robustqa.data.dataset import Finding

    labels = {kind.name.lower(): kind.value for kind in Finding} | {
        "long_answers": f"answer over the limit of {report['max_answer_tokens']} tokens",
        "duplicates": "same question and passage as an earlier id",
    }
    locations = file["generated_id_locations"]
    rows = [
        [
            labels[kind],
            len(ids),
            format_truncated_list([locations.get(id_, id_) for id_ in ids], 3),
            file["places"].get(kind, ""),
        ]
        for kind, ids in file["findings"].items()
        if ids
    ]
    if file["ignored_columns"]:
        print_line(f"Ignored columns: {format_truncated_list(file['ignored_columns'], 50)}.")
    if rows:
        print_table("Findings", ["Finding", "Questions", "Ids or rows", "First location"], rows)
    if (ceiling := file["ceiling"]) and ceiling["f1"] < 100:
        print_line(
            f"Upper bound: the gold spans score EM {ceiling['em']:.1f}, F1 {ceiling['f1']:.1f}."
        )
    elif not rows:
        print_line("No problems found.")
    print_line()


@data_app.command()
@with_read_options
def convert(
    file: Annotated[Path, Argument(help="A data file.")],
    output: Annotated[Path, Option(help="The .jsonl file to write.")],
    read: ReadOptions,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Write a file's questions in the Hugging Face squad schema."""
    from robustqa.data.writers import convert_data

    question_count = convert_data(file, output, read=read, overwrite=overwrite)
    if json:
        print_json({"output": output, "questions": question_count})
    else:
        print_line(f"Wrote {output}. Questions: {question_count:,}.")


@data_app.command()
def fetch(
    data_dir: Annotated[Path, Option(help="The output directory.")] = Path("data"),
    seed: Annotated[int, Option(help="Seeds the out-of-domain split.")] = 0,
    base_url: Annotated[str | None, Option(help="A mirror of the MRQA release.")] = None,
    json: Json = False,
) -> None:
    """Download the MRQA files for the small and full suites."""
    from robustqa.data.download import BASE_URL, fetch_data

    written, kept = fetch_data(data_dir, seed=seed, base_url=base_url or BASE_URL)
    if json:
        print_json({"written": {str(path): written[path] for path in written}, "kept": kept})
    else:
        rows = [*written.items(), *((path, "already exists") for path in kept)]
        print_table(f"Use it with --suite full --data-dir {data_dir}", ["File", "Questions"], rows)

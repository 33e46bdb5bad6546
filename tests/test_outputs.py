"""Only an earlier output is ever overwritten."""

import errno
import os
import shutil
import signal
from pathlib import Path

import pytest
from support.engine import FORK_CONTEXT, list_stages
from tokenizers import Tokenizer

import robustqa
from robustqa.files import atomic_write
from robustqa.outputs import FILE_LIST, check_output_directory, write_output_directory


def read_tree(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def write_output(directory, files, overwrite=True):
    check_output_directory(directory, overwrite=overwrite)
    with write_output_directory(directory, overwrite=overwrite) as temp_path:
        write_files(temp_path, files)


def read_output(directory):
    return {name: content for name, content in read_tree(directory).items() if name != FILE_LIST}


def test_empty_directory_does_not_need_overwrite(tmp_path):
    (tmp_path / "lost+found").mkdir()
    write_output(tmp_path, {"config.json": b"1"}, overwrite=False)
    with pytest.raises(robustqa.UserError, match="pass --overwrite"):
        write_output(tmp_path, {"config.json": b"2"}, overwrite=False)
    assert read_output(tmp_path) == {"config.json": b"1"}


def test_overwrite_replaces_the_earlier_output_and_keeps_other_files(tmp_path):
    write_output(tmp_path, {"MLmodel": b"1", "artifacts/reader/config.json": b"1"})
    write_files(tmp_path, {"notes.txt": b"user"})
    write_output(tmp_path, {"config.json": b"2"})
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "config.json",
        "notes.txt",
        FILE_LIST,
    ]
    write_files(tmp_path, {"requirements.txt": b"user"})
    with pytest.raises(robustqa.UserError, match=r"did not write.*requirements\.txt"):
        check_output_directory(tmp_path, overwrite=True)


def test_a_file_list_cannot_name_files_outside_its_directory(tmp_path):
    write_files(tmp_path, {"notes.txt": b"user", f"output/{FILE_LIST}": b'["../notes.txt"]'})
    write_output(tmp_path / "output", {"config.json": b"1"})
    assert (tmp_path / "notes.txt").read_bytes() == b"user"


def test_a_mount_point_is_written_in_place(tmp_path, monkeypatch):
    volume, rename = tmp_path / "volume", os.rename
    write_output(volume, {"config.json": b"1"})

    def rename_within_volume(source, target):
        if not all(volume in Path(path).parents for path in (source, target)):
            raise OSError(errno.EBUSY if Path(source) == volume else errno.EXDEV, "mount point")
        rename(source, target)

    monkeypatch.setattr(os, "rename", rename_within_volume)
    monkeypatch.setattr(os, "replace", rename_within_volume)
    write_output(volume, {"config.json": b"2"})
    assert read_output(volume) == {"config.json": b"2"}


@pytest.mark.parametrize("rename_count", range(1, 6))
def test_an_interrupted_replacement_restores_the_earlier_output(tmp_path, rename_count):
    old_files = {"config.json": b"1", "model.safetensors": b"1"}
    write_output(tmp_path, old_files)
    rename, calls = Path.rename, []

    def rename_or_interrupt(source, target):
        calls.append(source)
        if len(calls) == rename_count + 1:
            raise KeyboardInterrupt
        return rename(source, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "rename", rename_or_interrupt)
        with pytest.raises(KeyboardInterrupt):
            write_output(tmp_path, dict.fromkeys(old_files, b"2"))
    assert read_output(tmp_path) == old_files


def test_no_command_writes_to_user_files_the_home_or_an_input(experiment, home, tmp_path):
    experiment["model"] = str(shutil.copytree(experiment["model"], tmp_path / "base"))
    (stage,) = list_stages(robustqa.run(experiment))
    write_files(tmp_path, {"documents/thesis.tex": b"user"})
    labels, before = list(experiment["data"]["train"].values()), read_tree(tmp_path)
    directories = [tmp_path, home / "runs", home / "stages", home / "new", Path(stage["model"])]
    for output in [*directories, tmp_path / "documents", tmp_path / "base"]:
        with pytest.raises(robustqa.UserError, match=r"would replace|did not write"):
            robustqa.export(stage["id"], output, overwrite=True)
        with pytest.raises(robustqa.UserError, match=r"would replace|did not write"):
            robustqa.adapt(labels, output, model=stage["id"], overwrite=True)
    for command in (
        lambda output: robustqa.predict(stage["id"], labels, output, overwrite=True),
        lambda output: robustqa.copy("swap", output, overwrite=True),
    ):
        with pytest.raises(robustqa.UserError, match="part of the home"):
            command(Path(stage["model"], "config.json"))
    with pytest.raises(robustqa.UserError, match="would replace the input"):
        robustqa.predict(experiment["model"], labels, tmp_path / "base" / "answers.json")
    assert read_tree(tmp_path) == before


def predict_until_signal(model, data, output, signal_number):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: os.kill(os.getpid(), signal_number))
        robustqa.predict(model, data, output)


@pytest.mark.parametrize(
    ("signal_number", "leftover_count"), [(signal.SIGTERM, 0), (signal.SIGKILL, 1)]
)
def test_next_write_deletes_temporary_files_of_an_interrupted_predict(
    experiment, tmp_path, signal_number, leftover_count
):
    arguments = experiment["model"], experiment["data"]["val"]["logs"], tmp_path / "answers.jsonl"
    process = FORK_CONTEXT.Process(target=predict_until_signal, args=(*arguments, signal_number))
    process.start()
    process.join()
    assert len(list(tmp_path.iterdir())) == leftover_count
    robustqa.predict(*arguments)
    assert list(tmp_path.iterdir()) == [tmp_path / "answers.jsonl"]


def test_concurrent_writes_keep_their_staging_directories(tmp_path):
    with atomic_write(tmp_path / "first") as first, atomic_write(tmp_path / "second") as second:
        first.write_bytes(b"1")
        second.write_bytes(b"2")
    assert read_tree(tmp_path) == {"first": b"1", "second": b"2"}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_disk_full_error_from_a_rust_library_is_translated(get_tiny_model, tmp_path):
    tokenizer = Tokenizer.from_file(str(get_tiny_model("bert") / "tokenizer.json"))
    with (
        pytest.raises(OSError, match=r"No space left.*`robustqa gc`"),
        atomic_write(tmp_path / "model"),
    ):
        tokenizer.save("/dev/full")

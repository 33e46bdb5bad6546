"""Models in a hub cache or on a shared disk are read-only. File modes do not restrict root."""

import shutil

import robustqa


def test_a_read_only_model_exports_and_is_unchanged(get_tiny_model, tmp_path):
    source = shutil.copytree(get_tiny_model("distilbert"), tmp_path / "model")
    for file in source.iterdir():
        file.chmod(0o444)
    source.chmod(0o555)
    before = {file: (file.read_bytes(), file.stat().st_mode) for file in source.iterdir()}

    robustqa.export(source, tmp_path / "output", format="mlflow")

    assert {file: (file.read_bytes(), file.stat().st_mode) for file in source.iterdir()} == before
    (exported_config,) = (tmp_path / "output").rglob("config.json")
    assert '"model_type": "distilbert"' in exported_config.read_text()

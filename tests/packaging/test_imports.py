import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "arguments",
    [["-c", "import robustqa"], ["-m", "robustqa", "--help"], ["-m", "robustqa", "plugins"]],
    ids=" ".join,
)
def test_fast_commands_do_not_import_slow_libraries(arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = set(re.findall(r"\| +(\w+)", import_log))
    assert "robustqa" in imported
    assert imported.isdisjoint({"torch", "mlflow", "transformers", "matplotlib", "scipy"})


def list_imported_modules():
    for file in [*ROOT.glob("robustqa/**/*.py"), *ROOT.glob("plugins/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_declared_dependencies_match_imports():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required, optional = (
        {canonicalize_name(Requirement(line).name) for line in lines}
        for lines in (project["dependencies"], project["optional-dependencies"]["onnx"])
    )
    distributions_by_module = packages_distributions()
    third_party = set(list_imported_modules()) - {
        "robustqa",
        "robustqa_plugins",
        *sys.stdlib_module_names,
    }
    providers = {
        name: set(map(canonicalize_name, distributions_by_module.get(name, [name])))
        for name in third_party
    }
    assert [name for name in providers if providers[name].isdisjoint(required | optional)] == []
    # transformers imports sentencepiece, to convert some tokenizers.
    assert required - set().union(*providers.values()) == {"sentencepiece"}

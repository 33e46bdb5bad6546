"""A plugin's digest changes if and only if its code changes."""

import importlib
import os
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

import robustqa
from robustqa.plugin.fingerprint import digest_class
from robustqa.plugin.registry import Registry

EXAMPLES = Path(__file__).parents[2] / "examples" / "robustqa_example"

CELL = """
import functools, re
import numpy as np
from math import floor as rounded
from attrs import evolve, field, frozen
from robustqa import hookimpl

WORDS = {"who": ["person"]}
SKIPPED = {"the", "an", "of"}
PATTERN = re.compile("a+")
WEIGHTS = np.zeros(2000)

class Table:
    def __init__(self, size): self.size = size
    def __getitem__(self, key): return key * 11

TABLE = Table(12)

@functools.cache
def normalize(text, *, limit=13):
    return text.strip() if text in {"x", "y", "z"} else normalize(text[:limit])

truncate = functools.partial(normalize, limit=14)

@frozen
class Custom:
    alpha: float = field(default=1.0, converter=lambda value: min(value, 15.0))

    @staticmethod
    def mark(): return "!"

    def format(self, prompt):
        parts = [WORDS, SKIPPED, PATTERN, WEIGHTS, TABLE[self.alpha], rounded(self.alpha)]
        return evolve(prompt, question=truncate(f"{parts}{self.mark()}"))

@hookimpl
def robustqa_formatters():
    return {"custom": Custom}
"""


@pytest.fixture
def run_cell(monkeypatch):
    """Runs cells as IPython does: in a `__main__` with no file."""
    main = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", main)

    def run(cell):
        exec(compile(cell, "<cell>", "exec"), vars(main))
        return main

    return run


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"person"', '"name"'),
        ('"of"', '"on"'),
        ('"a+"', '"b+"'),
        ("np.zeros(2000)", "np.eye(1, 2000, 1000)[0]"),
        ("floor as", "ceil as"),
        ("strip", "lower"),
        ('"z"', '"w"'),
        ('"!"', '"?"'),
        *((str(number), "99") for number in range(11, 16)),
    ],
)
def test_notebook_edit_changes_the_digest(run_cell, old, new):
    before = digest_class(run_cell(CELL).Custom)
    assert digest_class(run_cell(CELL.replace(old, new)).Custom) != before


def test_unrelated_notebook_code_does_not_change_the_digest(run_cell):
    before = digest_class(run_cell(CELL).Custom)
    assert digest_class(run_cell(f"# A note\nalpha = question = 3\n{CELL}").Custom) == before


@pytest.mark.parametrize("plugin", ["robustqa_formatters", "sys.argv[0]"], ids=["script", "file"])
def test_digest_is_stable_across_processes(tmp_path, plugin):
    main_block = f"""
if __name__ == "__main__":
    import sys
    from robustqa.plugin.registry import Registry
    print([spec.source_digest for spec in Registry([{plugin}]).specs])
"""
    outputs = set()
    for seed in "12":
        script = tmp_path / f"copy{seed}.py"
        script.write_text(CELL + main_block)
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        outputs.add(subprocess.check_output([sys.executable, script], env=environment))
    assert len(outputs) == 1


@pytest.fixture
def import_module(tmp_path, monkeypatch):
    """Returns a function that writes files and imports a module, bypassing all caches."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def unload_modules():
        for name in [name for name in sys.modules if name.startswith("user_plugin")]:
            del sys.modules[name]

    def load(module, files):
        for name, source in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(source)
        unload_modules()
        importlib.invalidate_caches()
        return importlib.import_module(module)

    yield load
    unload_modules()


def test_digest_covers_only_imported_modules_of_a_package(import_module):
    files = {
        "user_plugin/__init__.py": "",
        "user_plugin/custom.py": "class Custom:\n    def format(self):\n        from . import lazy",
        "user_plugin/lazy.py": "from user_plugin.transitive import SIZE",
        "user_plugin/transitive.py": "SIZE = 1",
        "user_plugin/other.py": "",
    }
    before = digest_class(import_module("user_plugin.custom", files).Custom)
    assert (
        digest_class(import_module("user_plugin.custom", {"user_plugin/other.py": "x = 1"}).Custom)
        == before
    )
    assert (
        digest_class(
            import_module("user_plugin.custom", {"user_plugin/transitive.py": "SIZE = 2"}).Custom
        )
        != before
    )


def test_digest_covers_imported_sibling_files(import_module, run_cell):
    source = (
        "from user_plugin_helper import normalize\n"
        "class Custom:\n    def format(self): return normalize()"
    )
    digests = set()
    for size in (1, 2):
        files = {
            "user_plugin.py": source,
            "user_plugin_helper.py": f"def normalize(): return {size}",
        }
        digests |= {
            digest_class(import_module("user_plugin", files).Custom),
            digest_class(run_cell(source).Custom),
        }
    assert len(digests) == 4


def test_classes_from_one_file_have_distinct_digests(import_module):
    source = (
        "def make(n):\n    class Custom:\n        def format(self): return n\n    return Custom\n"
        "class Other: ...\nclass Another: ..."
    )
    module = import_module("user_plugin", {"user_plugin.py": source})
    classes = [module.make(1), module.make(1), module.make(2), module.Other, module.Another]
    assert len(set(map(digest_class, classes))) == 4


def test_stale_import_differs_from_the_edited_file(import_module, tmp_path):
    stale = import_module("user_plugin", {"user_plugin.py": CELL})
    (tmp_path / "user_plugin.py").write_text(CELL.replace('"!"', '"?"'))
    assert digest_class(stale.Custom) != digest_class(import_module("user_plugin", {}).Custom)


def test_filling_a_module_cache_does_not_change_the_digest(import_module):
    module = import_module("user_plugin", {"user_plugin.py": CELL})
    before = Registry([module]).specs[-1].source_digest
    module.WORDS["seen"] = []
    assert Registry([module]).specs[-1].source_digest == before


def test_plugin_edit_retrains_only_dependent_stages(experiment, home, tmp_path, run_cell):
    loss_file = tmp_path / "coral.py"
    loss_file.write_text((EXAMPLES / "coral.py").read_text())
    cell = (EXAMPLES / "curriculum.py").read_text()
    stage = {**experiment["stages"]["train"], "max_steps": 1, "evaluate": []}
    experiment["stages"] = {
        "baseline": stage,
        "aligned": {**stage, "losses": {"coral": {}}},
        "ordered": {**stage, "sampler": {"curriculum": {}}},
    }

    def list_trained_stages():
        plugins = [loss_file, run_cell(cell).robustqa_samplers]
        (variant,) = robustqa.run(experiment, plugins=plugins)["variants"]
        return [stage["name"] for stage in variant["stages"] if not stage["reused"]]

    assert list_trained_stages() == ["baseline", "aligned", "ordered"]
    assert list_trained_stages() == []
    cell = cell.replace("rng.permutation(", "2 * rng.permutation(")
    assert list_trained_stages() == ["ordered"]
    loss_file.write_text(loss_file.read_text().replace("/ 4", "* 9"))
    assert list_trained_stages() == ["aligned", "ordered"]


def test_comments_and_docstrings_do_not_change_the_digest(import_module):
    def compute_digests(source):
        spec = Registry([import_module("user_plugin", {"user_plugin.py": source})]).specs[-1]
        return spec.source_digest, spec.portable_digest

    header = "def format(self, prompt):"
    documented = CELL.replace(header, f'{header}  # A comment.\n        """A docstring."""')
    before = compute_digests(CELL)
    assert compute_digests(f'"""A module docstring."""\n{documented}') == before
    assert set(compute_digests(CELL.replace('"!"', '"?"'))).isdisjoint(before)

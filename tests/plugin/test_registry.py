import importlib
import sys
import traceback
from types import SimpleNamespace

import pytest
from attrs import evolve, frozen

import robustqa
from robustqa import Example, PluginError, UserError, hookimpl
from robustqa.data.windows import InputFormat
from robustqa.plugin.registry import Registry
from robustqa.serialization import ConfigError

VALID_SOURCE = '''
from attrs import evolve, frozen
from robustqa import hookimpl

@frozen
class Suffix:
    """Appends a mark.

    A second paragraph.
    """

    mark: str
    """The text to append."""
    times: int | None = 2

    def format(self, prompt):
        return evolve(prompt, question=prompt.question + self.mark)

@hookimpl
def robustqa_formatters():
    return {"suffix": Suffix}
'''

INVALID_SOURCES = {
    "No module named 'absent'.*line 1": "import absent",
    "SystemExit: 3": "raise SystemExit(3)",
    "SyntaxError": "def (",
    "it has no hook": "",
    "not a hook. Did you mean 'robustqa_formatters'": VALID_SOURCE.replace(
        "_formatters", "_formaters"
    ),
    "robustqa_samplers is not marked": VALID_SOURCE + "def robustqa_samplers(): ...",
    "returned list": VALID_SOURCE.replace('{"suffix": Suffix}', "[Suffix]"),
    "returned NoneType": VALID_SOURCE.replace('return {"suffix": Suffix}', "pass"),
    r"maps 'suffix' to Suffix\(mark": VALID_SOURCE.replace(": Suffix}", ": Suffix('!')}"),
    "decorated with @attrs.frozen": VALID_SOURCE.replace("@frozen", ""),
    r"a sample\(\) method": VALID_SOURCE.replace("_formatters", "_samplers"),
    "without dots": VALID_SOURCE.replace('"suffix"', '"my.suffix"'),
    r"Suffix.mark has the type set\[str\]": VALID_SOURCE.replace("mark: str", "mark: set[str]"),
    r"ZeroDivisionError.*line 21": VALID_SOURCE.replace('{"suffix": Suffix}', "1 / 0"),
}


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Returns a function that installs a module with the metadata that pip would write."""
    monkeypatch.syspath_prepend(tmp_path)
    modules = []

    def install_package(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        dist_info = tmp_path / f"{name}-1.2.dist-info"
        dist_info.mkdir()
        (dist_info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\n")
        (dist_info / "entry_points.txt").write_text(f"[robustqa]\n{name} = {name}\n")
        importlib.invalidate_caches()
        modules.append(name)

    yield install_package
    for name in modules:
        sys.modules.pop(name, None)


@pytest.fixture
def write_plugin(tmp_path):
    def write(source):
        (tmp_path / "custom.py").write_text(source)
        return tmp_path / "custom.py"

    return write


def test_installed_plugin_is_listed(install_plugin):
    install_plugin("suffixes", VALID_SOURCE)
    (suffix,) = (c for c in robustqa.plugins()["components"] if c["name"] == "suffix")
    assert suffix == {
        "name": "suffix",
        "kind": "formatter",
        "package": "suffixes",
        "version": "1.2",
        "description": "Appends a mark.",
        "options": {
            "mark": {"type": "str", "description": "The text to append.", "required": True},
            "times": {"type": "int | None", "description": "", "required": False, "default": 2},
        },
    }


@pytest.mark.parametrize("reason", INVALID_SOURCES)
def test_broken_package_affects_only_its_components(install_plugin, reason):
    install_plugin("broken", INVALID_SOURCES[reason])
    registry = Registry()
    assert registry.create("formatter", "prefix", {}).options == {"separator": ": "}
    with pytest.raises(ConfigError, match=f"broken.*failed to load: .*{reason}"):
        registry.create("formatter", "suffix", {})


@pytest.mark.parametrize("reason", INVALID_SOURCES)
def test_load_error_names_the_file(write_plugin, reason):
    with pytest.raises(UserError, match=f"custom.py failed to load: .*{reason}"):
        Registry([write_plugin(INVALID_SOURCES[reason])])


def test_duplicate_component_name_is_a_conflict(install_plugin):
    install_plugin("first", VALID_SOURCE)
    install_plugin("second", VALID_SOURCE)
    with pytest.raises(ConfigError, match=r"registered by (first and second|second and first)"):
        Registry().create("formatter", "suffix", {"mark": "!"})
    problems = robustqa.plugins()["problems"]
    assert {problem["plugin"] for problem in problems} == {"first (suffix)", "second (suffix)"}


def test_command_prints_options_and_load_errors(install_plugin, write_plugin, run_cli):
    install_plugin("broken", "import absent")
    output = run_cli("plugins", "--plugin", write_plugin(VALID_SOURCE)).stdout
    assert (
        "suffix (formatter, from custom.py)\n  Appends a mark.\n    mark: str (required)\n"
        in output
    )
    assert "      The text to append.\n    times: int | None = 2\n" in output
    assert "Not usable: broken (broken): ModuleNotFoundError" in output


@frozen
class Lowercase:
    def format(self, prompt):
        return evolve(prompt, question=prompt.question.lower())


@hookimpl
def robustqa_formatters():
    return {"lowercase": Lowercase}


class Hooks:
    @hookimpl
    def robustqa_formatters(self):
        return {"lowercase": Lowercase}


@pytest.mark.parametrize(
    "plugins",
    [
        [robustqa_formatters],
        [SimpleNamespace(robustqa_formatters=robustqa_formatters)],
        [Hooks],
        Hooks(),
        [Hooks(), Hooks()],
    ],
)
def test_plugins_may_be_functions_classes_or_instances(plugins):
    assert Registry(plugins).create("formatter", "lowercase", {}).instance == Lowercase()


def test_single_and_duplicate_paths_are_accepted(write_plugin):
    path = write_plugin(VALID_SOURCE)
    for plugins in (str(path), [path, str(path)]):
        assert Registry(plugins).create("formatter", "suffix", {"mark": "!"}).instance.mark == "!"


def test_usage_errors_name_the_cause():
    with pytest.raises(UserError, match=r"absent\.py: no such plugin file"):
        Registry(["absent.py"])
    with pytest.raises(UserError, match="Lowercase failed to load: it has no hook"):
        Registry([Lowercase])
    with pytest.raises(ConfigError, match="Did you mean 'prefix'"):
        Registry().create("formatter", "prefx", {})
    with pytest.raises(ConfigError, match="That is a loss"):
        Registry().create("sampler", "critic", {})


@pytest.mark.parametrize("method", ["format(self, prompt)", "__attrs_post_init__(self)"])
def test_plugin_error_names_the_plugin_and_keeps_the_traceback(write_plugin, method):
    source = VALID_SOURCE.replace(
        "\n@hookimpl", f"    def {method}: {{}}['missing_key']\n@hookimpl"
    )
    registry = Registry([write_plugin(source)])

    def apply_formatter():
        formatter = registry.create("formatter", "suffix", {"mark": "!"})
        InputFormat(formatters=[formatter]).build_prompt(Example("1", "Why?", "Because."))

    with pytest.raises(
        PluginError, match=r"'suffix' from custom\.py raised KeyError"
    ) as error_info:
        apply_formatter()
    assert 'custom.py", line 18' in "".join(traceback.format_exception(error_info.value))

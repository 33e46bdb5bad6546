"""Digests of source code, so that an edit invalidates the stages that depend on it."""

import ast
import sys
from collections.abc import Callable
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from robustqa.files import digest_json
from robustqa.plugin.loaded_code import LoadedCode


def digest_modules(
    file: Path, is_excluded: Callable[[Path], bool] = lambda file: False
) -> dict[Path, str]:
    """Digest a module and its transitive imports within the same top-level package.

    Outside a package, imports of sibling files are followed. Excluded files are not followed.
    """
    packages = list(takewhile(lambda directory: (directory / "__init__.py").exists(), file.parents))
    root = packages[-1].parent if packages else file.parent
    digests: dict[Path, str] = {}
    pending = [file]
    while pending:
        if (path := pending.pop()) not in digests:
            digests[path], imports = _parse_module(path.read_bytes())
            pending += [
                imported
                for imported in _resolve_imports(imports, path, root)
                if (imported.is_relative_to(packages[-1]) if packages else imported.parent == root)
                and imported.is_file()
                and not is_excluded(imported)
            ]
    return digests


def digest_module(file: Path) -> str:
    return digest_json(sorted(digest_modules(file).values()))


@lru_cache(maxsize=512)
def _parse_module(source: bytes) -> tuple[str, list[ast.AST]]:
    """Return a digest that ignores comments, docstrings and formatting, and the imports."""
    statements: list[Any] = [tree := ast.parse(source)]
    for statement in statements:
        for field in ("body", "orelse", "handlers", "finalbody", "cases"):
            if block := getattr(statement, field, None):
                block[:] = [child for child in block if not _is_docstring(child)]
                statements += block
    imports = [node for node in statements if isinstance(node, ast.Import | ast.ImportFrom)]
    return digest_json(ast.unparse(tree)), [*imports]


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _resolve_imports(imports: list[ast.AST], file: Path, root: Path) -> list[Path]:
    stems = []
    for node in imports:
        if isinstance(node, ast.Import):
            stems += [root.joinpath(*alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = file.parents[node.level - 1] if node.level else root
            module = base.joinpath(*(node.module or "").split("."))
            stems += [module, *(module / alias.name for alias in node.names)]
    return [path for stem in stems for path in (Path(f"{stem}.py"), stem / "__init__.py")]


def digest_class(cls: type) -> str:
    """Digest the source files of a class, and its code as loaded in memory.

    Files are not sufficient: a notebook has none, a factory creates many classes from one file,
    and a module that was edited after its import still runs the old code.
    """
    loaded = LoadedCode(cls, has_file=_get_source_file(cls.__module__) is not None)
    files = {_get_source_file(base.__module__) for base in cls.__mro__}
    files |= {
        file for file in map(_get_source_file, loaded.modules) if file and not _is_installed(file)
    }
    return digest_json([sorted(map(digest_module, filter(None, files))), loaded.tokens])


def digest_class_source(cls: type) -> str | None:
    """Digest a class by its source files only, so the result is independent of the bytecode."""
    file = _get_source_file(cls.__module__)
    return digest_json([digest_module(file), cls.__qualname__]) if file else None


def _get_source_file(module: str) -> Path | None:
    # `__main__` also contains the calling code, whose edits must not invalidate stages.
    if module.partition(".")[0] in {"__main__", "robustqa", *sys.stdlib_module_names}:
        return None
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    return file if file.suffix == ".py" and file.is_file() else None


def _is_installed(file: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(file.parts)

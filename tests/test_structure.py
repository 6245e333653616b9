"""Rules for the package's source that the import contracts in pyproject.toml cannot state."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import primlib

PACKAGE = Path(primlib.__file__).parent
SOURCES = {path.relative_to(PACKAGE).as_posix(): path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}

# The contracts cannot see an import by name. So a file may have one only where the name is not known in advance.
IMPORTS_BY_NAME = {
    "__init__.py": "the subpackage or the op that the user asks for",
    "bench/drivers/__init__.py": "each driver in its folder",
    "cl/registry.py": "the family of an op",
    "cli/plugins.py": "the user's plug-in",
    "cpu/kernels.py": "the family of an op",
    "runtime/extras.py": "an optional package",
}
IMPORTERS = {"import_module", "__import__", "spec_from_file_location", "run_module", "run_path", "resolve_name"}


def imports_by_name(source):
    for node in ast.walk(ast.parse(source)):
        names = {getattr(node, field, None) for field in ("id", "attr", "name")}  # a name, an attribute, an import
        if names & IMPORTERS:
            return True
    return False


def repeated_class_names(sources):
    """A leading underscore does not tell two classes apart."""
    files = defaultdict(list)
    for path, source in sources.items():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ClassDef):
                files[node.name.lstrip("_")].append(path)
    return {name: paths for name, paths in files.items() if len(paths) > 1}


def test_only_the_listed_files_import_by_name():
    found = {path for path, source in SOURCES.items() if imports_by_name(source)}
    assert found == IMPORTS_BY_NAME.keys()


def test_an_import_by_name_is_found_under_an_alias():
    assert imports_by_name("from importlib import import_module as load")
    assert not imports_by_name("from importlib import metadata")


def test_a_class_name_is_unique():
    assert repeated_class_names(SOURCES) == {}


def test_a_repeated_class_name_is_found():
    sources = {"a.py": "class Tile: ...\nclass Own: ...", "b.py": "def f():\n    class _Tile: ..."}
    assert repeated_class_names(sources) == {"Tile": ["a.py", "b.py"]}


def test_only_the_settings_read_the_librarys_variables():
    def reads(source):
        return '"PRIMLIB_' in source and re.search(r"\bos\.(environ|getenv)\b", source)

    assert {path for path, source in SOURCES.items() if reads(source)} == {"runtime/settings.py"}

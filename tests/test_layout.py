"""The import direction and the package structure that docs/architecture.md describes."""

import ast
import re
import subprocess
import sys

import pytest

import edgepose
from tests.support import ROOT

# A part may import the parts of earlier rows. Within a row, imports must not form a cycle.
ROWS = [
    {"errors", "files", "records", "settings", "hardware"},
    {"runtimes"},
    {"keypoints"},
    {"model_store"},
    {"pose"},
    {"tracking"},
    {"spatial"},
    {"media"},
    {"datasets"},
    {"reporting"},
    {"pipeline", "evaluation"},
    {"apps", "boards"},
    {"networks"},
    {"quantization"},
    {"training"},
    {"converters"},
    {"cli", "__main__"},
]
ROW_INDEX = {part: index for index, row in enumerate(ROWS) for part in row}
FORBIDDEN_IMPORTS = {"training": {"apps"}, "converters": {"training", "apps"}, "boards": {"apps"}}
TRAINING_LIBRARIES = {"keras", "tensorflow", "jax"}
MAX_MODULES_PER_PACKAGE = 12
SOURCE_FILES = sorted(
    path
    for directory in ("edgepose", "runtimes", "apps", "boards", "converters")
    for path in (ROOT / directory).rglob("*.py")
    if path != ROOT / "edgepose" / "__init__.py"
)
# These take a module's name without importing the module.
NON_IMPORTING_FUNCTIONS = {"find_spec", "getLogger"}
IMPORTING_FUNCTIONS = {"import_module", "import_optional", "__import__"}


def get_part(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return parts[parts[0] == "edgepose"]


def list_imports(source):
    """Yields the dotted names that `source` imports: statically, dynamically, or as attributes of `edgepose`."""
    nodes, ignored = list(ast.walk(ast.parse(source))), set()
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "relative imports are not allowed"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "edgepose":
            yield f"edgepose.{node.attr}"
        elif isinstance(node, ast.Call) and node.args:
            function = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
            if function in NON_IMPORTING_FUNCTIONS:
                ignored.add(node.args[0])
            elif function in IMPORTING_FUNCTIONS and isinstance(node.args[0], ast.Constant):
                yield node.args[0].value
        # A module's name in a table or an f-string is imported elsewhere.
        elif isinstance(node, ast.Constant) and node not in ignored:
            yield from re.findall(r"\A(edgepose\.[\w.]+)(?::\w*)?\Z", str(node.value))


def list_imported_parts(source):
    """Returns the parts of edgepose, and the training libraries, that `source` imports."""
    parts = set()
    for name in list_imports(source):
        package, part, *_ = [*name.split("."), None]
        if package == "edgepose" and part in edgepose.__all__:
            part = edgepose._EXPORTS[part].split(".")[1]
        if package == "edgepose" and part in ROW_INDEX:
            parts.add(part)
        elif package in TRAINING_LIBRARIES:
            parts.add(package)
    return parts


@pytest.fixture(scope="module")
def imports_by_file():
    return {path: list_imported_parts(path.read_text(encoding="utf-8")) for path in SOURCE_FILES}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import edgepose.media.sinks", {"media"}),
        ("from edgepose import PoseTracker, files, __version__", {"tracking", "files"}),
        ("import edgepose\nedgepose.Lifter()", {"spatial"}),
        ("import_module(f'edgepose.converters.targets.{name}')", {"converters"}),
        ("TABLE = {'lifter': 'edgepose.training.tasks:prepare'}", {"training"}),
        ("import_optional('keras', 'train')", {"keras"}),
        ("find_spec('edgepose.boards'), open('edgepose.service')", set()),
    ],
)
def test_import_scanner_detects_every_form(source, expected):
    assert list_imported_parts(source) == expected


def test_parts_import_only_from_earlier_rows(imports_by_file):
    violations = []
    for path, imported in imports_by_file.items():
        part = get_part(path)
        for other in imported:
            other_index = ROW_INDEX["networks" if other in TRAINING_LIBRARIES else other]
            if other_index > ROW_INDEX[part] or other in FORBIDDEN_IMPORTS.get(part, ()):
                violations.append(f"{path.relative_to(ROOT)} imports {other}")
    assert not violations, "\n".join(violations)


def test_parts_of_one_row_do_not_import_each_other(imports_by_file):
    edges = {(get_part(path), other) for path, imported in imports_by_file.items() for other in imported}
    assert not {(part, other) for part, other in edges if part < other and (other, part) in edges}


def test_packages_are_documented_and_small():
    violations = []
    for directory in sorted({path.parent for path in SOURCE_FILES}):
        init, name = directory / "__init__.py", directory.relative_to(ROOT)
        if not init.exists() or not ast.get_docstring(ast.parse(init.read_text(encoding="utf-8"))):
            violations.append(f"{name}/__init__.py has no docstring")
        if (module_count := len(list(directory.glob("[!_]*.py")))) > MAX_MODULES_PER_PACKAGE:
            violations.append(f"{name} has {module_count} modules")
    assert not violations, "\n".join(violations)


@pytest.mark.parametrize("code", ["import edgepose", "from edgepose.cli.main import build_app; build_app()"])
def test_startup_imports_no_heavy_library(code):
    result = subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], capture_output=True, text=True, check=True
    )
    assert not {"numpy", "cv2", "keras", "aiohttp", "jinja2"} & set(result.stdout.split())

"""Wheels for a board: the running edgepose and, for an offline board, its dependencies."""

import base64
import hashlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from edgepose.errors import BoardError, DependencyError, InputError
from edgepose.files import write_text

# In a checkout these are directories beside the main package.
MAPPED_PACKAGES = ("apps", "boards", "converters", "runtimes")
WHEEL = "Wheel-Version: 1.0\nGenerator: edgepose\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
# `pip download --python-version --platform` selects wheels for the target, but evaluates environment markers for the
# running interpreter and has no option to change that. This runs pip with the marker values in its first argument.
_RUN_PIP = """\
import json, runpy, sys
from pip._vendor.packaging import markers
environment = {**markers.default_environment(), **json.loads(sys.argv.pop(1))}
markers.default_environment = environment.copy
runpy.run_module("pip", run_name="__main__")
"""
_CAPTURE: dict[str, Any] = {"capture_output": True, "text": True, "errors": "replace", "check": False}


def get_distribution() -> metadata.Distribution:
    """Returns the metadata of the installed edgepose.

    Raises:
        DependencyError: edgepose is not installed.
    """
    try:
        return metadata.distribution("edgepose")
    except metadata.PackageNotFoundError as error:
        raise DependencyError(
            "edgepose is imported from a source tree that is not installed: run `pip install -e .`"
        ) from error


def _list_package_files() -> dict[str, Path]:
    files = {}
    for package in ("edgepose", *(f"edgepose.{name}" for name in MAPPED_PACKAGES)):
        spec = find_spec(package)
        assert spec is not None and spec.origin is not None
        directory = Path(spec.origin).parent
        for file in sorted(directory.rglob("*")):
            parts = file.relative_to(directory).parts
            if file.is_file() and not any(part == "__pycache__" or part.startswith(".") for part in parts):
                files["/".join([*package.split("."), *parts])] = file
    return files


def pack_wheel(output_directory: Path) -> Path:
    """Packs the running edgepose, installed or editable, as a wheel, without a build backend or a network.

    Args:
        output_directory: Receives the wheel.

    Returns:
        The wheel's path.

    Raises:
        DependencyError: edgepose is not installed.
    """
    distribution = get_distribution()
    dist_info, path = (
        f"edgepose-{distribution.version}.dist-info",
        output_directory / f"edgepose-{distribution.version}-py3-none-any.whl",
    )
    metadata_files = {
        "METADATA": distribution.read_text("METADATA") or distribution.read_text("PKG-INFO"),
        "entry_points.txt": distribution.read_text("entry_points.txt"),
        "licenses/LICENSE": distribution.read_text("licenses/LICENSE"),
        "WHEEL": WHEEL,
    }
    record = []
    with zipfile.ZipFile(path, "w") as wheel:

        def add_file(name: str, content: bytes) -> None:
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            wheel.writestr(name, content)
            record.append(f"{name},sha256={digest},{len(content)}\n")

        for name, file in _list_package_files().items():
            add_file(name, file.read_bytes())
        for name, text in metadata_files.items():
            if text:
                add_file(f"{dist_info}/{name}", text.encode())
        wheel.writestr(f"{dist_info}/RECORD", "".join(record) + f"{dist_info}/RECORD,,\n")
    return path


def check_extras(extras: Iterable[str]) -> None:
    """Validates extra names.

    Args:
        extras: The names.

    Raises:
        InputError: edgepose has no extra of that name.
    """
    known_extras = get_distribution().metadata.get_all("Provides-Extra") or []
    for extra in extras:
        if extra not in known_extras:
            raise InputError(f"unknown extra {extra!r}; choose from {', '.join(known_extras)}")


def _find_python_with_pip() -> str:
    """Returns an interpreter that has pip. An environment that uv created may lack it."""
    for python in (sys.executable, shutil.which("python3"), str(Path(sys.base_prefix, "bin", "python3"))):
        if python and Path(python).exists() and not subprocess.run([python, "-c", "import pip"], **_CAPTURE).returncode:
            return python
    raise DependencyError("--offline needs pip on this machine: run `python -m ensurepip` or `uv pip install pip`")


def _build_marker_environment(board: Mapping[str, Any]) -> dict[str, str]:
    return {
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": board["machine"],
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "implementation_version": board["python"],
        "python_full_version": board["python"],
        "python_version": board["python"].rpartition(".")[0],
    }


def download_wheels(wheel: Path, board: Mapping[str, Any], extras: Sequence[str], output_directory: Path) -> None:
    """Downloads pip and every dependency of edgepose, resolved for a board.

    Args:
        wheel: The edgepose wheel.
        board: The result of `install.collect_board_facts` on the board.
        extras: Extras in addition to the board family's.
        output_directory: Receives the wheels.

    Raises:
        BoardError: The board does not use glibc, or the requirements cannot be resolved for it.
        DependencyError: pip is not installed on this machine.
    """
    if not board["glibc"]:
        raise BoardError("cannot choose wheels: the board's system does not use glibc")
    machine, glibc_minor = board["machine"], int(board["glibc"].split(".")[1])
    tags = [*(f"manylinux_2_{minor}" for minor in range(glibc_minor, 4, -1)), "manylinux2014", "linux"]
    extra_names = ",".join([*board["extras"], *extras])
    with tempfile.TemporaryDirectory() as directory:
        constraints = Path(directory, "constraints.txt")
        write_text(constraints, "\n".join(board["pins"]))
        command = [
            *(_find_python_with_pip(), "-c", _RUN_PIP, json.dumps(_build_marker_environment(board))),
            *("download", "--disable-pip-version-check", "--only-binary=:all:", "-d", str(output_directory)),
            *("-c", str(constraints), f"--python-version={board['python']}"),
            *(f"--platform={tag}_{machine}" for tag in tags),
            *("pip", f"{wheel}[{extra_names}]" if extra_names else str(wheel)),
        ]
        process = subprocess.run(command, **_CAPTURE)
    if process.returncode:
        lines = process.stderr.strip().splitlines() or ["pip failed"]
        cause = next((line for line in lines if "Cannot install" in line), lines[-1])
        cause = re.sub(r"://[^/\s]*@", "://", cause.removeprefix("ERROR: "))  # an index URL may hold a password
        raise BoardError(f"cannot get wheels for {machine}, Python {board['python']}: {cause}")
    (output_directory / wheel.name).unlink()

"""Finds version conflicts among the installed libraries from their metadata, without importing them."""

import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from edgepose.boards.doctor.finding import Finding
from edgepose.boards.system import OPENCV_DISTRIBUTIONS, RUNTIME_DISTRIBUTIONS, read_library_versions
from edgepose.hardware import Board

_IS_DEPLOYED_RELEASE = Path(sys.prefix).parent.parent.parts[-2:] == (".edgepose", "releases")
PIP_COMMAND = f"{'~/.edgepose/current/venv/bin/python' if _IS_DEPLOYED_RELEASE else sys.executable} -m pip"
REINSTALL_HINT = "in your edgepose clone, run `python3 boards/install.py`, which picks versions that fit the system's"


def _check_system_site_packages(board: Board) -> Iterator[Finding]:
    system_package = (
        "picamera2" if board.camera.source == "picamera" else "TensorRT" if board.runtime == "tensorrt" else None
    )
    config_path = Path(sys.prefix, "pyvenv.cfg")
    if (
        system_package
        and config_path.is_file()
        and "include-system-site-packages = true" not in config_path.read_text("utf-8")
    ):
        fix = f"set include-system-site-packages = true in {config_path}; or, {REINSTALL_HINT}"
        yield Finding("warning", "libraries", f"this virtual environment cannot see the system's {system_package}", fix)


def _check_requirements(versions: dict[str, str]) -> Iterator[Finding]:
    for name in [name for name in ("edgepose", *OPENCV_DISTRIBUTIONS, *RUNTIME_DISTRIBUTIONS) if name in versions]:
        lines = next((distribution.requires for distribution in metadata.distributions(name=name)), None) or []
        for requirement in map(Requirement, lines):
            applies = requirement.name in versions and (
                requirement.marker is None or requirement.marker.evaluate({"extra": ""})
            )
            if applies and not requirement.specifier.contains(versions[requirement.name], prereleases=True):
                specifier = f"{requirement.name}{requirement.specifier}"
                text = f"{name} {versions[name]} needs {specifier}, and {versions[requirement.name]} is installed"
                if name in OPENCV_DISTRIBUTIONS and versions["numpy"] < "2":
                    specifier = f"{name}<4.12"  # on a board numpy is the system's, so OpenCV is downgraded instead
                yield Finding("problem", "libraries", text, f"{PIP_COMMAND} install '{specifier}'")


def _check_numpy_abi(versions: dict[str, str]) -> Iterator[Finding]:
    active_version, *shadowed_versions = [
        distribution.version for distribution in metadata.distributions(name="numpy")
    ] or [""]
    if "picamera2" in versions and shadowed_versions and active_version[0] > shadowed_versions[-1][0]:
        opencv = " 'opencv-python-headless<4.12'" * shadowed_versions[-1].startswith("1.")
        text = f"numpy {active_version} shadows the system's {shadowed_versions[-1]}, which picamera2 was built for"
        yield Finding("problem", "libraries", text, f"{PIP_COMMAND} install 'numpy=={shadowed_versions[-1]}'{opencv}")
    if "tflite-runtime" in versions and "ai-edge-litert" not in versions and active_version >= "2":
        text = f"tflite-runtime {versions['tflite-runtime']} does not work with numpy {active_version}"
        yield Finding("problem", "libraries", text, f"{PIP_COMMAND} install 'numpy<2' 'opencv-python-headless<4.12'")


def _check_duplicate_opencv() -> Iterator[Finding]:
    names_by_directory: dict[str, list[str]] = {}
    for name in OPENCV_DISTRIBUTIONS:
        for distribution in metadata.distributions(name=name):
            names_by_directory.setdefault(str(distribution.locate_file("")), []).append(name)
    for names in names_by_directory.values():
        if len(set(names)) > 1:
            fix = f"{PIP_COMMAND} uninstall {' '.join(names)}, then install one of them"
            yield Finding("warning", "libraries", f"{' and '.join(names)} overwrite each other's cv2", fix)


def check_libraries(board: Board) -> Iterator[Finding]:
    """Checks the installed libraries.

    Args:
        board: This board, which determines the system packages that must be importable.

    Yields:
        The versions, then each conflict.
    """
    versions = read_library_versions()
    conflicts = [
        *_check_numpy_abi(versions),
        *_check_requirements(versions),
        *_check_duplicate_opencv(),
        *_check_system_site_packages(board),
    ]
    yield Finding("ok", "versions", ", ".join(f"{name} {version}" for name, version in versions.items()))
    yield from conflicts or [Finding("ok", "libraries", "no version conflicts")]

"""The set-up recipes, and the wheels for a board that is offline."""

import ast
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from edgepose.boards import install
from edgepose.boards.deployment import wheels
from edgepose.errors import BoardError, InputError
from tests.boards.sshd import PYTHON, create_board_environment
from tests.boards.trees import write_tree
from tests.support import ROOT, assert_refused

OLD_OPENCV = "opencv-python-headless<4.12"
# Each system's family, Python, numpy, L4T release and glibc, and the pins that it needs.
SYSTEMS = {
    "Pi OS Bookworm": ("raspberry-pi", (3, 11), "1.24.2", None, "2.36", ["numpy==1.24.2", OLD_OPENCV]),
    "Pi OS Bookworm, no numpy yet": ("raspberry-pi", (3, 11), None, None, "2.36", ["numpy<2", OLD_OPENCV]),
    "Pi OS Trixie": ("raspberry-pi", (3, 13), "2.2.4", None, "2.41", ["numpy==2.2.4"]),
    "JetPack 6": ("jetson", (3, 10), "1.21.5", 36, "2.35", ["numpy<2", OLD_OPENCV, "cuda-bindings==12.*"]),
    "JetPack 7": ("jetson", (3, 12), "1.26.4", 39, "2.39", ["numpy==1.26.4", OLD_OPENCV, "cuda-bindings>=13"]),
    "Ubuntu 24.04 on Intel": ("intel", (3, 12), None, None, "2.39", []),
}


@pytest.mark.parametrize("system", SYSTEMS)
def test_constraints_keep_system_numpy_abi(system):
    assert install.compute_constraints(*SYSTEMS[system][:4]) == SYSTEMS[system][5]


@pytest.mark.parametrize(
    ("name", "family", "extras", "package"),
    [
        ("rpi4", "raspberry-pi", [], "python3-picamera2"),
        ("orin-nx", "jetson", ["tensorrt"], "python3-libnvinfer"),
        ("n100", "intel", ["openvino"], "python3-pip"),
        (None, "generic", [], "python3-pip"),
    ],
)
def test_family_selects_extras_and_apt_packages(fake_board, monkeypatch, name, family, extras, package):
    fake_board(name)
    monkeypatch.setattr(install, "find_spec", lambda _: None)
    assert (install.collect_board_facts()["family"], install.collect_board_facts()["extras"]) == (family, extras)
    assert package in install.list_missing_packages()


def test_python_36_gets_version_error_instead_of_syntax_error(monkeypatch):
    tree = ast.parse(Path(install.__file__).read_text("utf-8"), feature_version=(3, 6))
    code = compile(tree, "install.py", "exec")
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="Jetson Nano stops at JetPack 4"):
        patch.setattr(sys, "version_info", (3, 6, 9))
        exec(code, {})


WORKSTATION_ONLY = "missing; python_version != '3.10' or platform_machine == 'x86_64'"


def make_wheel(directory, name, *requirements):
    path = directory / f"{name}-1-py3-none-any.whl"
    lines = [
        "Metadata-Version: 2.1",
        f"Name: {name}",
        "Version: 1",
        "Provides-Extra: a",
        "Provides-Extra: b",
        *(f"Requires-Dist: {requirement}" for requirement in requirements),
    ]
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}-1.dist-info/METADATA", "\n".join(lines) + "\n")
        wheel.writestr(f"{name}-1.dist-info/WHEEL", wheels.WHEEL)
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")
    return path


def test_download_wheels_evaluates_markers_for_the_board(tmp_path, monkeypatch):
    pytest.importorskip("pip")
    board = {"machine": "armv7l", "python": "3.10.12", "glibc": "2.35", "extras": [], "pins": ["unused==1"]}
    (index := tmp_path / "index").mkdir()
    for name in ("pip", "backport", "added", "unused"):
        make_wheel(index, name)
    make_wheel(
        index, "library", "backport; platform_machine == 'armv7l' and python_version == '3.10'", WORKSTATION_ONLY
    )
    requirements = (
        "library",
        "absent; platform_machine != 'armv7l'",
        "edgepose[b]; extra == 'a'",
        "added; extra == 'b'",
    )
    project = make_wheel(tmp_path, "edgepose", *requirements)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", index.as_uri())
    wheels.download_wheels(project, board, ["a"], tmp_path / "out")
    assert {path.name.split("-")[0] for path in (tmp_path / "out").iterdir()} == {"pip", "library", "backport", "added"}
    with pytest.raises(BoardError, match=r"aarch64, Python 3\.10\.12.*absent"):
        wheels.download_wheels(project, {**board, "machine": "aarch64"}, [], tmp_path / "out")
    with pytest.raises(InputError, match="unknown extra 'cuda'"):
        wheels.check_extras(["cuda"])


@pytest.mark.system
def test_failed_or_concurrent_install_leaves_no_release(tmp_path):
    fcntl = pytest.importorskip("fcntl")
    environment = create_board_environment(tmp_path, "rpi5", tmp_path / "home")
    command = [sys.executable, install.__file__, make_wheel(tmp_path, "edgepose", "not-available")]
    options = {"env": environment, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    assert_refused(subprocess.run(command, check=False, **options), "not-available", "--offline", "install.log")
    assert not list((tmp_path / "home/.edgepose/releases").iterdir())
    with (tmp_path / "home/.edgepose/lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert_refused(subprocess.run(command, check=False, **options), "another installation")


@pytest.mark.parametrize(("glibc", "is_supported"), [("2.27", False), ("2.31", False), ("2.35", True)])
def test_old_aarch64_glibc_is_rejected_before_any_change(tmp_path, monkeypatch, glibc, is_supported):
    monkeypatch.setattr(install.platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(install.platform, "libc_ver", lambda: ("glibc", glibc))
    monkeypatch.setattr(install, "install_system_packages", lambda: pytest.fail("apt must not run"))
    if is_supported:
        assert install.collect_board_facts()["glibc"] == glibc
    else:
        with pytest.raises(install.SetupError, match=rf"glibc 2\.34.*has {glibc}.*Jetson Nano"):
            install.install_release(tmp_path, [])


@pytest.fixture
def jetpack6_python(tmp_path):
    """A Python 3.10 whose system packages are JetPack 6's pip 22.0.2 and setuptools 59.6. It downloads both."""
    pyenv_versions = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"), "versions")
    original = next(pyenv_versions.glob("3.10.*/bin/python3.10"), None) or pytest.skip("needs pyenv's Python 3.10")
    python, library = tmp_path / "usr/bin/python3.10", tmp_path / "usr/lib/python3.10"
    python.parent.mkdir(parents=True)
    (library / "site-packages").mkdir(parents=True)
    shutil.copy(original, python)
    for path in (original.parents[1] / "lib/python3.10").iterdir():
        if path.name != "site-packages":
            (library / path.name).symlink_to(path)
    uv = pytest.importorskip("uv").find_uv_bin()
    packages = ["pip==22.0.2", "setuptools==59.6.0", "wheel==0.37.1"]
    subprocess.run([uv, "pip", "install", "-q", "--python", python, *packages], check=True)
    return python


@pytest.mark.system
def test_build_wheel_ignores_jetpack6_setuptools(jetpack6_python, tmp_path, monkeypatch):
    """Without the pip upgrade, this builds UNKNOWN-0.0.0."""
    monkeypatch.setattr(install, "ROOT", tmp_path)
    build_system = (ROOT / "pyproject.toml").read_text("utf-8").partition("[project]")[0]
    write_tree(tmp_path / "clone", {"pyproject.toml": build_system + '[project]\nname = "edgepose"\nversion = "1"'})
    venv_options = ["--system-site-packages", "--without-pip"]
    subprocess.run([jetpack6_python, "-m", "venv", *venv_options, tmp_path / "venv"], check=True)
    wheel = install.build_wheel([tmp_path / "venv/bin/python", "-m", "pip"], tmp_path / "clone", tmp_path / "out")
    assert wheel.name == "edgepose-1-py3-none-any.whl"


@pytest.mark.slow
@pytest.mark.parametrize("system", SYSTEMS)
def test_constraints_resolve_for_each_system(system, tmp_path):
    """Downloads that system's wheels."""
    family, python, _, _, glibc, pins = SYSTEMS[system]
    machine, version = "x86_64" if family == "intel" else "aarch64", "{}.{}.2".format(*python)
    extras = {"jetson": ["tensorrt"], "intel": ["openvino"]}.get(family, [])
    board = {"machine": machine, "python": version, "glibc": glibc, "extras": extras, "pins": pins}
    wheels.download_wheels(wheels.pack_wheel(tmp_path), board, [], tmp_path / "wheels")
    names = [path.name.split("-")[0] for path in (tmp_path / "wheels").iterdir()]
    assert len(set(names)) == len(names)
    assert {"numpy", "ai_edge_litert", "opencv_python_headless"} <= set(names)
    assert ("tomli" in names) == (python == (3, 10))


@pytest.mark.slow
def test_install_from_clone_runs_demo_and_profile(tmp_path):
    """Downloads the base install's wheels."""
    subprocess.run(["git", "clone", "-q", ROOT, tmp_path / "edgepose"], check=True)
    environment = {
        **os.environ,
        **create_board_environment(tmp_path, "rpi5", tmp_path, libraries=False),
        "PIP_NO_INDEX": "0",
    }
    options = {"cwd": tmp_path, "env": environment, "stdin": subprocess.DEVNULL, "check": True}
    subprocess.run([PYTHON, "edgepose/boards/install.py"], **options)
    subprocess.run([tmp_path / ".local/bin/edgepose", "profile", "--json", "report.json"], **options)
    assert list(tmp_path.glob("edgepose-demo*"))
    assert json.loads((tmp_path / "report.json").read_text())["board"] == "rpi5"

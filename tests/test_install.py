"""Installs outside the checkout, as users do. These tests reach the package index, so most are marked slow."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import PORTRAIT, ROOT

uv = pytest.importorskip("uv")
pytestmark = [pytest.mark.system, pytest.mark.timeout(1500)]
MAX_WHEEL_BYTES = 60 * 10**6
README = (ROOT / "README.md").read_text("utf-8")


def run_command(*command, cwd):
    process = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A copy of the tracked files, so that builds leave nothing in the checkout."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    directory = tmp_path_factory.mktemp("clone")
    for name in run_command("git", "ls-files", "-z", cwd=ROOT).split("\0")[:-1]:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / name)
    return directory


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_command(
        uv.find_uv_bin(), "build", "--wheel", "--python", sys.executable, "--out-dir", directory, clone, cwd=directory
    )
    return next(directory.glob("*.whl"))


def install(requirement, installer, directory):
    """Installs into a new environment, and returns a function that runs its `edgepose`."""
    if installer == "uv":  # the README's command, including its choice of interpreter
        command = re.search(r"^(uv venv .* install) edgepose-\*\.whl$", README, re.M)[1]
        script = f'unset VIRTUAL_ENV; PATH="$0:$PATH"; {command} "$1"'
        run_command("sh", "-c", script, Path(uv.find_uv_bin()).parent, requirement, cwd=directory)
    else:
        run_command(sys.executable, "-m", "venv", ".venv", cwd=directory)
        run_command(directory / ".venv/bin/pip", "install", "--quiet", requirement, cwd=directory)
    return lambda *arguments: run_command(directory / ".venv/bin/edgepose", *arguments, cwd=directory)


def assert_finds_one_person(edgepose, *options):
    assert len(json.loads(edgepose("run", PORTRAIT, "--json", "-", *options))["people"]) == 1


def test_wheel_is_within_size_limit_and_contains_every_package_file(wheel, clone):
    packed = set(zipfile.ZipFile(wheel).namelist())
    packages = ("edgepose", "apps", "boards", "converters", "runtimes")
    files = (
        path.relative_to(clone).as_posix()
        for directory in packages
        for path in (clone / directory).rglob("*")
        if path.is_file()
    )
    assert {f"edgepose/{name.removeprefix('edgepose/')}" for name in files} == {
        name for name in packed if ".dist-info" not in name
    }
    assert wheel.stat().st_size < MAX_WHEEL_BYTES


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)])
def test_wheel_runs_demo(wheel, installer, tmp_path):
    edgepose = install(wheel, installer, tmp_path)
    assert "squat 4" in edgepose("demo")
    assert (tmp_path / "edgepose-demo.jpg").stat().st_size
    assert_finds_one_person(edgepose)


def test_pip_on_python_315_names_the_python_version(wheel, tmp_path):
    options = ["--python-version=3.15", "--only-binary=:all:", "--no-index", "--dest", tmp_path]
    process = subprocess.run([sys.executable, "-m", "pip", "download", *options, wheel], capture_output=True, text=True)
    assert "requires a different Python: 3.15" in process.stderr


@pytest.mark.slow
def test_readme_quick_start_runs_demo(clone, tmp_path):
    shutil.copytree(clone, tmp_path / "clone")
    command = re.search(r"^.*bin/edgepose demo$", README, re.M)[0]
    assert "int8" in run_command("sh", "-c", command, cwd=tmp_path / "clone")


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_git_url_install_finds_a_pose(installer, tmp_path):
    assert_finds_one_person(install(f"git+file://{ROOT}", installer, tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("extra", ["openvino", "onnxruntime", "eval", "convert", "train"])
def test_each_extra_alone_runs_its_job(wheel, extra, tmp_path):
    edgepose = install(f"edgepose[{extra}] @ {wheel.as_uri()}", "uv", tmp_path)
    edgepose("label", ROOT / "edgepose/samples/squats.mp4", "--out", "labelled")
    labels = "--annotations", next(tmp_path.glob("labelled/*.json")), "--images", "labelled/images"
    if extra in ("openvino", "onnxruntime"):
        assert_finds_one_person(edgepose, "--runtime", extra)
    elif extra == "eval":
        edgepose("eval", *labels, "--json", "eval.json")
        assert json.loads((tmp_path / "eval.json").read_text())["ap"] > 0.5
    elif extra == "convert":
        edgepose("convert", "small", "--to", "openvino", "--precision", "fp16", "--out", "converted")
        assert_finds_one_person(edgepose, "--model", "converted")
    else:
        edgepose("train", "small", *labels, "--steps", 2, "--out", "run")
        assert (tmp_path / "run" / "weights.npz").exists()

"""Helpers that tests of every part share."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("EDGEPOSE_SHARED", ROOT.parent / "shared"))
PORTRAIT = ROOT / "edgepose" / "samples" / "astronaut.jpg"
EDGEPOSE = [sys.executable, "-m", "edgepose"]


def require_shared_file(path):
    """Returns a file of the evaluation data, which may not be redistributed. Skips the test where it is absent."""
    if not (SHARED / path).exists():
        pytest.skip(f"needs {path} from the evaluation data; set EDGEPOSE_SHARED to its directory")
    return SHARED / path


def require_program(name):
    """Returns a system program's path. Skips the test where it is absent."""
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    return path or pytest.skip(f"needs the program {name}")


def require_hands_wheel():
    """Returns the mediapipe wheel, which holds Google's hand models. Skips the test where it is absent."""
    path = os.environ.get("EDGEPOSE_TEST_HANDS")
    return Path(path) if path else pytest.skip("set EDGEPOSE_TEST_HANDS to the mediapipe 0.10.21 wheel")


def run_cli(*arguments, **options):
    """Runs `edgepose` in a subprocess, and returns its `CompletedProcess`."""
    return subprocess.run([*EDGEPOSE, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


def assert_refused(result, *words):
    """Asserts a non-zero exit status, and a single line on stderr that contains all `words`."""
    lines = result.stderr.strip().splitlines()
    assert result.returncode != 0
    assert len(lines) == 1, result.stderr
    assert all(str(word) in lines[0] for word in words), lines[0]

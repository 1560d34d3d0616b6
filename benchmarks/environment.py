"""What the benchmarks share: the data, MediaPipe's own environment, one core, and tables."""

import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("EDGEPOSE_SHARED", ROOT.parent / "shared"))
MEDIAPIPE = "mediapipe==0.10.21"
MEDIAPIPE_PYTHON_VERSIONS = ">=3.10,<3.13"  # those that it has wheels for
RESULTS_DIRECTORY = ROOT / "build" / "benchmarks"


def require_data(path: str) -> Path:
    """Returns a file of the evaluation data, or exits if it is missing."""
    if not (SHARED / path).exists():
        sys.exit(f"{SHARED / path} is missing: set EDGEPOSE_SHARED to the directory that holds data/ and peers/")
    return SHARED / path


def ensure_mediapipe_python() -> Path:
    """Returns the interpreter of MediaPipe's own environment, which uv creates on first use."""
    directory = Path(os.environ.get("EDGEPOSE_MEDIAPIPE", ROOT / "build" / "mediapipe"))
    python = directory / "bin" / "python"
    if not any(directory.glob("lib/*/site-packages/mediapipe")):
        print(f"installing {MEDIAPIPE} in {directory}", file=sys.stderr)
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--allow-existing", "--python", MEDIAPIPE_PYTHON_VERSIONS, directory], check=True)
        subprocess.run([*uv, "pip", "install", "--python", python, MEDIAPIPE], check=True)
    return python


def describe_cpu() -> str:
    """Returns the CPU's name and instruction set, which every time depends on."""
    from edgepose.hardware import detect_instruction_set, read_hardware_identity

    return f"{read_hardware_identity().cpu or 'this CPU'} ({detect_instruction_set()})"


@contextmanager
def pin_to_one_core() -> Iterator[None]:
    """Pins this process and its children to one core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def read_clip(path: str | Path) -> tuple[Iterator[np.ndarray], float]:
    """Returns a clip's frames and its frame rate. It uses OpenCV, because MediaPipe's environment has no PyAV."""
    capture = cv2.VideoCapture(str(path))

    def read_frames() -> Iterator[np.ndarray]:
        while (frame := capture.read()[1]) is not None:
            yield frame

    return read_frames(), capture.get(cv2.CAP_PROP_FPS)


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)

"""`python -m benchmarks.commands [WORD...]`: whole commands from start to exit, on small and large inputs.

With words, only the rows whose title has one of them run. It needs the ffmpeg program.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

from benchmarks.environment import ROOT, describe_cpu, ensure_mediapipe_python, print_table, require_data
from edgepose.model_store.directory import list_installed_models
from edgepose.runtimes.engines import ENGINES

INPUT_DIRECTORY = ROOT / "build" / "inputs"
PORTRAIT = ROOT / "edgepose" / "samples" / "astronaut.jpg"
JSON_PATH = INPUT_DIRECTORY / "out.jsonl"


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float


class Input(NamedTuple):
    path: Path
    frame_count: int


def measure_command(command: Sequence[object]) -> Cost:
    """Runs a command without input or output, and exits if it fails."""
    start_s = perf_counter()
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(list(map(str, command)), cwd=ROOT, **pipes)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"failed: {command}")
    return Cost(perf_counter() - start_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def measure_edgepose(*arguments: object) -> Cost:
    return measure_command([sys.executable, "-m", "edgepose", *arguments])


def create_clip(name: str, filters: str, frame_count: int) -> Input:
    """Filters one exercise clip and encodes it as H.264, as phones and cameras do. The result is cached."""
    path = INPUT_DIRECTORY / f"{name}-{frame_count}.mp4"
    if not path.exists():
        source = ["-stream_loop", "-1", "-i", require_data("data/exercise/squat_03.mp4"), "-frames:v", frame_count]
        encoding = ["-c:v", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p"]
        measure_command(["ffmpeg", *source, "-vf", filters, *encoding, path])
    return Input(path, frame_count)


def create_crowd_clip(columns: int, rows: int, frame_count: int) -> Input:
    people_count, width = columns * rows, 1280 // columns
    tiles = f"crop=ih*{width / 360}:ih,scale={width}:360,tile={columns}x{rows}:overlap={people_count - 1}"
    filters = f"{tiles}:init_padding={people_count - 1},pad=1280:720:-1:-1"
    return create_clip(f"crowd{people_count}", filters, frame_count)


def create_photo_directory(photo_count: int) -> Input:
    directory, photos = INPUT_DIRECTORY / f"photos-{photo_count}", sorted(require_data("data/val/images").iterdir())
    if not directory.exists():
        directory.mkdir()
        for index in range(photo_count):
            shutil.copyfile(photo := photos[index % len(photos)], directory / f"{index}{photo.suffix}")
    return Input(directory, photo_count)


def list_cases(frame_count: int) -> dict[str, tuple[Callable[[], Input], Callable[[Path], Cost]]]:
    """Returns, by title, a function that creates the input and one that measures the command on it."""
    create_720p = partial(create_clip, "720p", "scale=1280:720", frame_count)

    def run_command(command: str, *options: object) -> Callable[[Path], Cost]:
        return lambda source: measure_edgepose(command, source, *options, "--json", JSON_PATH)

    def run_peer(name: str, get_python: Callable[[], object]) -> Callable[[Path], Cost]:
        return lambda clip: measure_command([get_python(), "-m", "benchmarks.peers.plain_loop", name, clip, JSON_PATH])

    inputs = {
        "720p, one person": create_720p,
        "360p": partial(create_clip, "360p", "scale=640:360", frame_count),
        "4K": partial(create_clip, "4k", "scale=3840:2160", frame_count // 6),
        "5 people": partial(create_crowd_clip, 5, 1, frame_count // 3),
        "20 people": partial(create_crowd_clip, 10, 2, frame_count // 6),
        "Photos, some with several people": partial(create_photo_directory, frame_count // 3),
    }
    runtimes = [name for name, engine in ENGINES.items() if engine.is_installed]
    commands = {
        "A plain OpenCV loop around MoveNet": run_peer("movenet", lambda: sys.executable),
        "The same around MediaPipe": run_peer("mediapipe", ensure_mediapipe_python),
        **{f"`--runtime {name}`": run_command("run", "--runtime", name) for name in runtimes},
        "`--model tiny`": run_command("run", "--model", "tiny"),
        "`--threads 2`": run_command("run", "--threads", 2),
        "`--out`, as H.264": run_command("run", "--out", INPUT_DIRECTORY / "out.mp4"),
        "`--serve --no-pace`, no viewer": run_command("run", "--serve", "--no-pace", "--port", 0),
        "`--3d`": run_command("run", "--3d"),
        "`fitness`": run_command("fitness"),
        "`gesture`": run_command("gesture"),
    }
    if "hands" in list_installed_models():
        commands["`gesture --hands`"] = run_command("gesture", "--hands")
    cases = {title: (create_input, run_command("run")) for title, create_input in inputs.items()}
    return cases | {title: (create_720p, measure) for title, measure in commands.items()}


def report_cold_start() -> None:
    cases = {"`--help`": ["--help"], "`run` on one photo": ["run", PORTRAIT, "--json", JSON_PATH]}
    rows = (
        [title, f"{median(measure_edgepose(*arguments).wall_s for _ in range(5)):.2f}"]
        for title, arguments in cases.items()
    )
    print_table("From a cold start", ["", "Seconds"], rows)


def report_throughput(words: Sequence[str], frame_count: int) -> None:
    def measure_row(title: str) -> list[str]:
        create_input, measure = cases[title]
        source = create_input()
        cost = measure(source.path)
        figures = source.frame_count / cost.wall_s, 1000 * cost.cpu_s / source.frame_count, cost.peak_mb
        return [title, *(f"{figure:.{digits}f}" for figure, digits in zip(figures, (0, 1, 0), strict=True))]

    cases = list_cases(frame_count)
    titles = [title for title in cases if not words or any(word in title for word in words)]
    columns = ["", "Frames a second", "CPU ms a frame", "Peak MB"]
    print_table(f"One change at a time from the first row, on {describe_cpu()}", columns, map(measure_row, titles))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--frames", type=int, default=1800, help="the length of the 720p clip")
    options = parser.parse_args()
    INPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    if not options.words:
        report_cold_start()
    report_throughput(options.words, options.frames)

"""`python -m benchmarks.peers.crowds`: frames a second for 1, 5 and 20 people on every core, beside YOLO11n-pose."""

from collections.abc import Iterator
from time import perf_counter

import cv2
import numpy as np

from benchmarks.environment import describe_cpu, print_table, require_data
from benchmarks.peers.contenders import PEERS, Contender, create_contender, get_title
from benchmarks.peers.worker import load_frames
from edgepose.hardware import count_usable_cores

GRIDS = {1: (1, 1), 5: (5, 1), 20: (10, 2)}  # people -> columns and rows
FRAME_WIDTH, FRAME_HEIGHT = 1280, 720
WARM_UP_FRAME_COUNT, MAX_TIME_S = 30, 1.5


def tile_frames(frames: list[np.ndarray], columns: int, rows: int) -> list[np.ndarray]:
    """Tiles the central strip of each frame into a 720p frame, so that one person becomes `columns * rows`."""
    tiled = []
    for frame in frames:
        scale = FRAME_HEIGHT / rows / frame.shape[0]
        frame = cv2.resize(frame, None, fx=scale, fy=scale)
        left = max((frame.shape[1] - FRAME_WIDTH // columns) // 2, 0)
        tiled.append(np.tile(frame[:, left : left + FRAME_WIDTH // columns], (rows, columns, 1)))
    return tiled


def measure_throughput(contender: Contender, frames: list[np.ndarray], fps: float) -> str:
    """Returns frames a second, and the mean number of people that were reported."""
    contender.reset()
    for indices in (range(WARM_UP_FRAME_COUNT), range(WARM_UP_FRAME_COUNT, len(frames))):
        start_s, people_counts = perf_counter(), []
        for index in indices:
            people_counts.append(len(contender.track_frame(frames[index], index / fps)))
            if perf_counter() - start_s > MAX_TIME_S:
                break
    return f"{len(people_counts) / (perf_counter() - start_s):.1f} ({np.mean(people_counts):.1f})"


def generate_rows() -> Iterator[list[str]]:
    frames, fps = load_frames(str(require_data("data/exercise/squat_03.mp4")))
    cases = [("tiny", "auto"), ("small", "auto"), *(("yolo", runtime) for runtime in PEERS["yolo"].runtimes)]
    contenders = [create_contender(name, runtime, threads=None, max_people=None) for name, runtime in cases]
    columns = []
    for grid in GRIDS.values():
        tiled = tile_frames(frames, *grid)
        columns.append([measure_throughput(contender, tiled, fps) for contender in contenders])
    for (name, runtime), *cells in zip(cases, *columns, strict=True):
        yield [get_title(name), runtime, *cells]


def report_crowds() -> None:
    cv2.setNumThreads(1)
    title = f"Frames a second (people reported), on {count_usable_cores()} cores of {describe_cpu()}"
    print_table(title, ["", "Runtime", *(f"{count} in view" for count in GRIDS)], generate_rows())


if __name__ == "__main__":
    report_crowds()

"""Scores the fitness and gesture apps on labelled clips: python -m benchmarks.app_clips"""

import argparse
import csv
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from benchmarks.environment import print_table, require_data
from edgepose import PoseEstimator, Poses, PoseTracker
from edgepose.apps.fitness import Workout
from edgepose.apps.fitness.athlete_registry import APPEARANCE_INTERVAL_S
from edgepose.apps.gesture import GestureRecognizer
from edgepose.media.sources.opening import open_source

TrackedFrames = list[tuple[Poses, float, np.ndarray | None]]  # only the images that the workout samples are kept
MOTION_GESTURES = ("wave", "swipe_left", "swipe_right", "select")


@dataclass(frozen=True)
class Clip:
    """A clip and its label. `kind` is exercise, other_exercise, fall, gesture, idle or scene."""

    path: Path
    kind: str
    name: str = ""
    count: int = 0
    tolerance: int = 0


def list_clips() -> list[Clip]:
    """Returns the exercise clips, the everyday clips and the scenes without exercise."""
    clips = []
    for directory in map(require_data, ("data/exercise", "data/everyday")):
        for row in csv.DictReader((directory / "labels.csv").read_text().splitlines()):
            kind, name = row.get("kind", "exercise"), row.get("name", row.get("exercise", ""))
            clips.append(Clip(directory / row["file"], kind, name, int(row["reps"]), int(row["tolerance"])))
    return clips + [Clip(require_data(f"data/scenes/{name}.mp4"), "scene") for name in ("treadmill", "group_dance")]


def track_clip(
    path: Path, estimator: PoseEstimator, mirror: bool = False, max_fps: float = 1000.0
) -> tuple[TrackedFrames, Counter[str]]:
    """Returns the clip's tracked poses, and the count of each body gesture."""
    tracker, recognizer = PoseTracker(estimator), GestureRecognizer()
    frames: TrackedFrames = []
    gestures: Counter[str] = Counter()
    next_sample_s = 0.0
    with open_source(path) as source:
        for frame in source:
            if not frames or frame.time_s - frames[-1][1] >= 0.9 / max_fps:
                image = cv2.flip(frame.image, 1) if mirror else frame.image
                poses, is_sampled = tracker.update(image, frame.time_s), frame.time_s >= next_sample_s
                next_sample_s = frame.time_s + APPEARANCE_INTERVAL_S if is_sampled else next_sample_s
                frames.append((poses, frame.time_s, image if is_sampled else None))
                gestures.update(event.name for event in recognizer.update(poses, frame.time_s, image=image))
    return frames, gestures


def replay_workout(frames: TrackedFrames, exercise: str | None = None) -> Workout:
    """Returns the finished workout of tracked frames."""
    workout = Workout(exercise)
    for frame in frames:
        workout.update(*frame)
    workout.finish()
    return workout


def score_clip(clip: Clip, frames: TrackedFrames, gestures: Counter[str]) -> Iterator[tuple[str, bool, object]]:
    """Yields each check that applies to the clip: its title, whether it passed, and the actual result."""
    workout = replay_workout(frames)
    all_totals = [athlete.totals for athlete in workout.athletes if athlete.totals]
    if clip.kind == "exercise":
        count = replay_workout(frames, clip.name).totals[clip.name]
        yield "Built-in exercise counted, when named", abs(count - clip.count) <= clip.tolerance, count
        is_recognized = set(workout.totals) == ({clip.name} if clip.count else set())
        is_counted = abs(workout.totals.get(clip.name, 0) - clip.count) <= clip.tolerance
        yield "Built-in exercise recognized and counted", is_recognized and is_counted, all_totals
    elif clip.kind == "other_exercise":
        yield "Other exercise not counted under a wrong name", not all_totals, all_totals
        count = replay_workout(frames, "any").totals["any"]
        yield "Other exercise counted within 1 by `--exercise any`", abs(count - clip.count) <= 1, count
    else:
        yield "No repetition in a clip without exercise", not all_totals, all_totals
    if clip.kind == "fall":
        yield "Fall found, once", gestures["fall"] == 1, gestures["fall"]
    else:
        yield "No fall in any other clip", not gestures["fall"], gestures["fall"]
    if clip.kind in ("gesture", "idle", "fall"):
        labels = clip.name.split("+")
        expected = Counter(name for name in labels * (clip.count // len(labels)) if name in MOTION_GESTURES)
        actual = Counter({name: gestures[name] for name in MOTION_GESTURES if gestures[name]})
        yield "Exactly the labelled waves, swipes and selections", actual == expected, dict(actual)


def print_scores(title: str, results: Iterable[tuple[Clip, TrackedFrames, Counter[str]]]) -> None:
    """Prints the number of clips that pass each check, the failures, and the fitness logic's CPU time."""
    passes, failures = defaultdict(list), []
    cpu_times_s: defaultdict[str | None, float] = defaultdict(float)
    frame_count = 0
    for clip, frames, gestures in results:
        for check, has_passed, actual in score_clip(clip, frames, gestures):
            passes[check].append(has_passed)
            if not has_passed:
                failures.append((clip.path.stem, check, clip.count, actual))
        if clip.kind == "exercise":
            frame_count += len(frames)
            for mode, exercise in {"named": clip.name, "recognized": None, "any": "any"}.items():
                started_s = time.process_time()
                replay_workout(frames, exercise)
                cpu_times_s[mode] += time.process_time() - started_s
    print_table(
        title, ["Check", "Clips"], [(check, f"{sum(values)} of {len(values)}") for check, values in passes.items()]
    )
    print_table("Failures", ["Clip", "Check", "Label", "Result"], failures)
    rows = [(mode, f"{1000 * time_s / frame_count:.3f}") for mode, time_s in cpu_times_s.items()]
    print_table("CPU time of the fitness logic", ["Exercise", "ms per frame"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="small")
    parser.add_argument("--runtime", default="auto")
    parser.add_argument("--mirror", action="store_true", help="flip each frame; left and right swipes then swap")
    parser.add_argument("--max-fps", type=float, default=1000.0, help="skip frames, as a slow board does")
    parser.add_argument("--only", default="", help="the start of the clips' file names")
    arguments = parser.parse_args()
    estimator = PoseEstimator(arguments.model, runtime=arguments.runtime, threads=1)
    clips = (clip for clip in list_clips() if clip.path.name.startswith(arguments.only))
    results = ((clip, *track_clip(clip.path, estimator, arguments.mirror, arguments.max_fps)) for clip in clips)
    print_scores(f"Labelled clips, with {arguments.model}", results)


if __name__ == "__main__":
    main()

"""The gesture app's figures. The hand models must be installed. Times are CPU time, so other load matters little."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

import edgepose
from benchmarks.environment import ensure_mediapipe_python, pin_to_one_core, print_table, require_data
from benchmarks.gesture_scripts import Script, add_gesture
from edgepose.apps.gesture import GestureApp, GestureRecognizer
from edgepose.apps.gesture.learned import BODY_GESTURES
from edgepose.apps.gesture.signs import SIGNS
from edgepose.media.frames import Frame, FrameResult
from edgepose.pose.hands import HandTracker

MAX_LATENCY_S = 0.3
SEEDS = range(1000, 1200)
SIGN_OF_CLASS = {
    "palm": "open_palm", "stop": "open_palm", "fist": "fist", "like": "thumbs_up", "dislike": "thumbs_down",
    "peace": "victory", "ok": "ok", "one": "point_up", "call": "call", "rock": "rock",
}  # fmt: skip
OTHER_CLASSES = ("four", "three", "three2", "two_up", "two_up_inverted")
MEDIAPIPE = """
import json, sys, time, mediapipe, numpy
frames = numpy.load(sys.argv[1])[..., ::-1].copy()
with mediapipe.solutions.hands.Hands(max_num_hands=int(sys.argv[2]), model_complexity=1) as hands:
    hands.process(frames[0])
    began = time.process_time()
    found = sum(bool(hands.process(frame).multi_hand_landmarks) for frame in frames)
    print(json.dumps([(time.process_time() - began) / len(frames), found]))
"""


def rotate_image(image: np.ndarray, degrees: float) -> np.ndarray:
    height, width = image.shape[:2]
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 0.9), (width, height))


IMAGE_VARIANTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "as they are": lambda image: image,
    "mirrored": lambda image: cv2.flip(image, 1),
    "turned 25 degrees": lambda image: rotate_image(image, -25),
    "half size": lambda image: cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
}


def score_signs(directory: Path, change: Callable[[np.ndarray], np.ndarray]) -> dict[str, list[bool]]:
    """For each group of classes, whether each photo gave exactly its sign, or none where none is right."""
    tracker, app = edgepose.PoseTracker(), GestureApp(hands=HandTracker())
    scores: dict[str, list[bool]] = {}
    for group, classes in {"signs": SIGN_OF_CLASS, "no_gesture": ["no_gesture"], "others": OTHER_CLASSES}.items():
        for path in sorted(path for name in classes for path in (directory / name).glob("*.jpg")):
            image = change(edgepose.read_photo(path))
            app.write(result := FrameResult(Frame(image, 0, 0.0, path.name, still=True), tracker.photo(image)))
            signs = [event.name for event in result.events if event.name in SIGNS]
            expected = [SIGN_OF_CLASS[path.parent.name]] if group == "signs" else []
            scores.setdefault(group, []).append(signs == expected)
    return scores


def run_scripts(name: str, seeds: range) -> Iterator[tuple[bool, bool, float]]:
    """For each sequence: whether it fired once and in time, whether nothing else fired, and seconds for each frame."""
    for seed in seeds:
        script, recognizer = Script(np.random.default_rng(seed)), GestureRecognizer()
        done_s = add_gesture(name, script, side=seed % 2)
        frames = list(script.iterate_frames())
        start_s = time.process_time()
        events = [event for time_s, poses in frames for event in recognizer.update(poses, time_s)]
        frame_s = (time.process_time() - start_s) / len(frames)
        delays = [event.time_s - done_s for event in events if event.name == name]
        # A wave is recognized while it is in progress.
        in_time = len(delays) == 1 and delays[0] <= MAX_LATENCY_S and (delays[0] >= -MAX_LATENCY_S or name == "wave")
        yield in_time, len(events) == len(delays), frame_s


def make_moving_frames(photo: np.ndarray, count: int) -> np.ndarray:
    """640x480 frames in which a photo circles and rocks."""
    frames = []
    for phase in np.arange(count) / 10:
        matrix = cv2.getRotationMatrix2D((photo.shape[1] / 2, photo.shape[0] / 2), 10 * np.sin(phase), 1.0)
        matrix[:, 2] += 150 + 60 * np.cos(phase), 70 + 40 * np.sin(phase)
        frames.append(cv2.warpAffine(photo, matrix, (640, 480), borderValue=(128, 128, 128)))
    return np.array(frames)


def time_hand_tracker(frames: np.ndarray, max_hands: int) -> tuple[float, int]:
    tracker = HandTracker(threads=1, max_hands=max_hands)
    tracker.update(frames[0], 0.0)
    start_s = time.process_time()
    detection_count = sum(len(tracker.update(frame, index / 30)) > 0 for index, frame in enumerate(frames, 1))
    return (time.process_time() - start_s) / len(frames), detection_count


def compare_hand_trackers(frames: np.ndarray) -> Iterator[list[object]]:
    """Each library is given decoded frames in its own color order, in three alternating rounds."""
    with tempfile.TemporaryDirectory() as directory, pin_to_one_core():
        np.save(path := Path(directory) / "frames.npy", frames)
        for max_hands in (1, 2):
            command, rounds = [ensure_mediapipe_python(), "-c", MEDIAPIPE, path, str(max_hands)], []
            for _ in range(3):
                theirs = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
                rounds.append((*time_hand_tracker(frames, max_hands), *theirs))
            ours_s, our_hands, theirs_s, their_hands = np.median(rounds, 0)
            figures = (1000 * ours_s, 1000 * theirs_s, ours_s / theirs_s)
            yield [max_hands, *(f"{figure:.2f}" for figure in figures), f"{our_hands:.0f}, {their_hands:.0f}"]


def main() -> None:
    cv2.setNumThreads(1)
    photos = require_data("data/gestures")
    scores = ((title, score_signs(photos, change)) for title, change in IMAGE_VARIANTS.items())
    rows = ([title, *(f"{sum(group)} of {len(group)}" for group in groups.values())] for title, groups in scores)
    print_table("Hand signs", ["Photos", "Right sign", "None on no_gesture", "None on other shapes"], rows)
    means = ((name, *np.mean(list(run_scripts(name, SEEDS)), 0)) for name in BODY_GESTURES)
    rows = ([name, f"{once:.1%}", f"{alone:.1%}", f"{1000 * frame_s:.3f}"] for name, once, alone, frame_s in means)
    print_table("Scripted sequences", ["Gesture", "Once, in time", "No other gesture", "ms a frame"], rows)
    frames = make_moving_frames(edgepose.read_photo(sorted((photos / "palm").glob("*.jpg"))[1]), 120)
    columns = ["Hands sought", "Our ms", "MediaPipe's ms", "Ratio", f"Found in, of {len(frames)}"]
    print_table("Tracking one hand", columns, compare_hand_trackers(frames))


if __name__ == "__main__":
    main()

"""The measure of each situation: a percentage, except for leg swaps."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

import edgepose
from benchmarks.environment import require_data
from benchmarks.situations import scenes
from benchmarks.situations.scenes import Sample
from edgepose.datasets.dataset import Dataset

HELD_FPS, HELD_FRAME_COUNT = 10, 20
IDENTITY_FPS = 5
TREADMILL_CUTS = (104, 105, 218, 327, 438)  # frames that do not follow from the previous one


@dataclass(frozen=True)
class Situations:
    """Scores an estimator on up to `count` people of `dataset`, and on the person-free photos in a directory."""

    estimator: edgepose.PoseEstimator
    dataset: Dataset
    negatives_directory: Path
    count: int = 100

    def estimate(self, image: np.ndarray, as_video: bool) -> edgepose.Poses:
        """Returns the poses in a photo, or in the last frame of a clip that holds it with one pixel of shake."""
        if not as_video:
            return self.estimator(image)
        tracker, frames = edgepose.PoseTracker(self.estimator), (image, np.roll(image, 1, axis=1))
        return [tracker.update(frames[index % 2], index / HELD_FPS) for index in range(HELD_FRAME_COUNT)][-1]

    def measure_recall(self, modify: Callable[[Sample], Sample], as_video: bool) -> float:
        return self._measure_found(map(modify, scenes.read_whole_bodies(self.dataset, self.count)), as_video)

    def measure_faces(self, as_video: bool) -> float:
        return self._measure_found(scenes.read_faces(self.dataset, self.count // 2), as_video)

    def measure_false_positives(self, as_video: bool) -> float:
        paths = sorted(self.negatives_directory.iterdir())[: 2 * self.count]
        return _to_percent([len(self.estimate(edgepose.read_photo(path), as_video)) > 0 for path in paths])

    def measure_crowd(self) -> float:
        """80 people of 173 px, in a grid of 16 by 5 in one 1080p photo."""
        canvas, people, placed = scenes.create_canvas(1920, 1080), list(self._read_cutouts(80, 173)), []
        for index in range(80):
            cell = people[index % len(people)].paste(scenes.create_canvas(120, 216), (60, 108))
            placed.append(cell.transform(np.eye(2), np.array([index % 16 * 120, index // 16 * 216]), canvas))
        poses = self.estimator(canvas)
        return _to_percent([person.is_found(poses) for person in placed])

    def measure_strangers(self, gap_s: int) -> float:
        """How often the next person on the same spot gets the previous person's id."""
        frames = (_place(person, 320) for person in self._read_cutouts(self.count // 2 + 1, 288))
        return self._measure_same_id(pairwise(frames), gap_s)

    def measure_returns(self) -> float:
        """How often a person gets their id again after 5 s, elsewhere in the frame, mirrored, nearer and dimmer."""
        pairs = []
        for person in self._read_cutouts(self.count // 2, 288):
            dimmed = replace(person, image=cv2.convertScaleAbs(person.image, alpha=0.9))
            pairs.append((_place(person, 120), cv2.flip(_place(dimmed.resize(1.125), 120), 1)))
        return self._measure_same_id(pairs, 5)

    def count_leg_swaps(self) -> int:
        """Frames of the treadmill clip whose legs match the previous frame twice as well with their sides exchanged."""
        tracker = edgepose.PoseTracker(self.estimator, max_people=1)
        results = edgepose.track(require_data("data/scenes/treadmill.mp4"), tracker)
        bodies = {result.frame.index: result.poses.keypoints[0] for result in results if len(result.poses)}
        height_px = np.median([np.ptp(body[:, 1]) for body in bodies.values()])
        swap_count = 0
        for (previous_index, previous), (index, body) in pairwise(bodies.items()):
            if index == previous_index + 1 and index not in TREADMILL_CUTS:
                step_px = np.linalg.norm(body[13:] - previous[13:], axis=1).mean()
                exchanged_px = np.linalg.norm(body[[14, 13, 16, 15]] - previous[13:], axis=1).mean()
                swap_count += bool(step_px > max(0.06 * height_px, 2 * exchanged_px))
        return swap_count

    def _measure_found(self, samples: Iterable[Sample], as_video: bool) -> float:
        return _to_percent([sample.is_found(self.estimate(sample.image, as_video)) for sample in samples])

    def _read_cutouts(self, count: int, height_px: int) -> Iterator[Sample]:
        for person in scenes.read_whole_bodies(self.dataset, count, is_standing=True):
            yield person.resize(height_px / person.extent[1]).cut_out()

    def _measure_same_id(self, pairs: Iterable[tuple[np.ndarray, np.ndarray]], gap_s: int) -> float:
        outcomes, empty = [], scenes.create_canvas(640, 360)
        for first, second in pairs:
            tracker = edgepose.PoseTracker(self.estimator)
            frames = [first] * IDENTITY_FPS + [empty] * (gap_s * IDENTITY_FPS) + [second] * 13
            ids = [tracker.update(frame, index / IDENTITY_FPS).ids for index, frame in enumerate(frames)]
            before, after = ids[IDENTITY_FPS - 1], ids[-1]
            if len(before) and len(after):
                outcomes.append(before[0] in after)
        return _to_percent(outcomes)


def _place(person: Sample, x: int) -> np.ndarray:
    return person.paste(scenes.create_canvas(640, 360), (x, 180)).image


def _to_percent(outcomes: Sequence[bool]) -> float:
    return round(100 * float(np.mean(outcomes)), 1)

"""Id switches and false positives, on real scenes and on crossings whose identities are known."""

from collections.abc import Iterator

import cv2
import numpy as np

import edgepose
from benchmarks.crossings import FPS, Cutout, count_id_switches, render_crossing
from benchmarks.environment import print_table, read_clip, require_data
from edgepose.datasets.read import read_dataset

SCENES = {"treadmill": 1, "one_by_one": 6, "bottles": 0}  # and how many people appear in each
CROSSING_COUNT = 40


def track_scene(estimator: edgepose.PoseEstimator, name: str) -> list[edgepose.Poses]:
    (frames, fps), tracker = read_clip(require_data(f"data/scenes/{name}.mp4")), edgepose.PoseTracker(estimator)
    return [tracker.update(frame, index / fps) for index, frame in enumerate(frames)]


def list_standing_people() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields photos and (17, 3) keypoints of whole, upright people."""
    dataset = read_dataset(require_data("data/val/single.json"), require_data("data/val/images"))
    people = dataset.people
    for photo, box, points, is_visible in zip(
        people.image_indices, people.boxes, people.keypoints, people.visibility, strict=True
    ):
        if is_visible[5:].all() and is_visible[:5].any() and box[3] - box[1] > 1.8 * (box[2] - box[0]):
            yield dataset.image(photo), np.c_[points, is_visible]


def count_crossing_switches(estimator: edgepose.PoseEstimator) -> int:
    room = cv2.resize(next(read_clip(require_data("data/scenes/one_by_one.mp4"))[0]), (640, 360))
    people, switches = list_standing_people(), 0
    for index in range(CROSSING_COUNT):
        far, near = Cutout.from_photo(*next(people), 215), Cutout.from_photo(*next(people), 240)
        frames, truths = zip(*render_crossing(room, far, near, is_far_moving=bool(index % 2)), strict=True)
        tracker = edgepose.PoseTracker(estimator)
        switches += count_id_switches(
            [tracker.update(frame, frame_index / FPS) for frame_index, frame in enumerate(frames)], truths
        )
    return switches


def report_identities() -> None:
    estimator, rows = edgepose.PoseEstimator("small"), []
    for name, people in SCENES.items():
        results = track_scene(estimator, name)
        ids, non_empty_count = (
            {track_id for poses in results for track_id in poses.ids.tolist()},
            sum(map(bool, results)),
        )
        rows.append([f"`{name}`", people, max(len(ids) - people, 0), f"{non_empty_count} of {len(results)}"])
    rows.append([f"{CROSSING_COUNT} crossings", 2 * CROSSING_COUNT, count_crossing_switches(estimator), ""])
    print_table("Tracking with `small`", ["Clip", "People", "Id switches", "Frames that show someone"], rows)


if __name__ == "__main__":
    report_identities()

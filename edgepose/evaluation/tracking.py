"""Multi-object tracking metrics for labels with track ids, computed by motmetrics."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from edgepose.datasets.builder import find_image_file
from edgepose.datasets.dataset import Dataset, SequenceFrame
from edgepose.errors import import_optional
from edgepose.evaluation import metrics
from edgepose.evaluation.predictions import Predictions
from edgepose.media.sources.photos import read_photo
from edgepose.pose.estimator import PoseEstimator
from edgepose.tracking.tracker import PoseTracker

MIN_TRACK_OKS = 0.5  # a pose can match a labeled person at or above this
_METRIC_KEYS = {
    "mota": "mota",
    "idf1": "idf1",
    "num_switches": "id_switches",
    "num_false_positives": "track_false_positives",
    "num_misses": "track_misses",
}


def require_motmetrics() -> Any:
    """Import `motmetrics`, or raise `DependencyError`."""
    return import_optional("motmetrics", "eval")


def track_sequences(
    estimator: PoseEstimator, dataset: Dataset, sequences: Iterable[list[SequenceFrame]], fps: float
) -> Predictions:
    """Run a new `PoseTracker` over each video, including the unlabeled frames whose images exist.

    Args:
        estimator: The model.
        dataset: The labels.
        sequences: Values of `dataset.sequences`.
        fps: The videos' frame rate, which label files do not record.

    Returns:
        The poses in the labeled frames, with the model's joints and `track_ids`.
    """
    poses_by_image = []
    for frames in sequences:
        tracker = PoseTracker(estimator)
        for frame in frames:
            if frame.image_index is not None:
                poses = tracker.update(dataset.image(frame.image_index), frame.number / fps)
                poses_by_image.append((frame.image_index, poses))
            elif name := find_image_file(dataset.image_directory, frame.file_name):
                tracker.update(read_photo(dataset.image_directory / name), frame.number / fps)
    track_ids = [track_id for _, poses in poses_by_image if poses.ids is not None for track_id in poses.ids.tolist()]
    predictions = Predictions.from_poses(poses_by_image, len(estimator.skeleton), False)
    return replace(predictions, track_ids=np.array(track_ids, np.int64))


def find_ignored(dataset: Dataset, predictions: Predictions, with_regions: bool = False) -> np.ndarray:
    """Find the predictions that match no labeled person and are centered in an area that has no pose labels.

    Args:
        dataset: The labels.
        predictions: Poses with the labels' joints.
        with_regions: Besides `ignore_polygons`, use crowds and the boxes of people without keypoints.

    Returns:
        (N,) bool.
    """
    is_ignored = np.zeros(len(predictions.image_indices), bool)
    if not dataset.ignore_polygons and not with_regions:
        return is_ignored
    centers = np.median(predictions.keypoints, axis=1)
    for row in np.setdiff1d(np.arange(len(centers)), metrics.match_predictions(dataset, predictions)):
        image_index, center = int(predictions.image_indices[row]), centers[row]
        polygons = dataset.ignore_polygons.get(image_index, ())
        is_ignored[row] = any(cv2.pointPolygonTest(polygon, center.tolist(), False) >= 0 for polygon in polygons)
        if with_regions:
            people = dataset.people.of(image_index)
            boxes = np.vstack([dataset.regions.of(image_index).boxes, people.boxes[~people.visibility.any(1)]])
            is_ignored[row] |= ((boxes[:, :2] <= center) & (center <= boxes[:, 2:])).all(1).any()
    return is_ignored


def score_tracking(dataset: Dataset, predictions: Predictions) -> dict[str, Any]:
    """Compute the CLEAR MOT and identity metrics over all of a dataset's videos, matching whole poses by OKS.

    Args:
        dataset: Labels with `sequences`.
        predictions: Poses with the labels' joints and `track_ids`, which need be unique only within a video.

    Returns:
        `mota`, `idf1`, `id_switches`, `track_false_positives` and `track_misses`.
    """
    motmetrics = require_motmetrics()
    predictions = predictions.select_rows(~find_ignored(dataset, predictions, with_regions=True))
    assert predictions.track_ids is not None
    accumulators = []
    for frames in dataset.sequences.values():
        accumulators.append(accumulator := motmetrics.MOTAccumulator(auto_id=True))
        for frame in frames:
            if frame.image_index is None:
                continue
            people = dataset.people.of(frame.image_index)
            people = people[people.visibility.any(1)]
            assert people.track_ids is not None
            rows = np.flatnonzero(predictions.image_indices == frame.image_index)
            oks = metrics.compute_oks_matrix(people, predictions.keypoints[rows], dataset.skeleton).T
            # A person labeled without a track id is a track of one frame.
            first_row = dataset.people.get_row_slice(frame.image_index).start
            track_ids = np.where(people.track_ids >= 0, people.track_ids, -1 - first_row - np.arange(len(people)))
            accumulator.update(track_ids, predictions.track_ids[rows], np.where(oks >= MIN_TRACK_OKS, 1 - oks, np.nan))
    summary = motmetrics.metrics.create().compute_many(accumulators, list(_METRIC_KEYS), generate_overall=True)
    values = {key: float(summary.loc["OVERALL", name]) for name, key in _METRIC_KEYS.items()}
    return {key: value if key in ("mota", "idf1") else round(value) for key, value in values.items()}

"""3D metrics for labels that have `keypoints_3d`."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from edgepose.datasets.dataset import Dataset
from edgepose.errors import InputError
from edgepose.evaluation.metrics import compute_nanmean, match_predictions
from edgepose.evaluation.predictions import Predictions
from edgepose.keypoints.depth import compute_mid_hip
from edgepose.keypoints.poses import Poses
from edgepose.keypoints.skeleton import Skeleton
from edgepose.spatial import metrics
from edgepose.spatial.camera import Camera
from edgepose.spatial.lifter import Lifter

# A mid-hip depth below this means that the coordinates are root-relative.
_MIN_ROOT_DEPTH_M = 0.3


def lift_poses(lifter: Lifter, dataset: Dataset, image_index: int, poses: Poses) -> Poses:
    """Lift one image's poses, with its labeled intrinsics if it has them."""
    intrinsics = dataset.people.of(image_index).intrinsics
    if intrinsics is not None and len(intrinsics) and poses.image_size and not np.isnan(intrinsics[0]).any():
        fx, fy, cx, cy = intrinsics[0].tolist()
        lifter = copy(lifter)
        lifter.camera = Camera(poses.image_size, np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]))
    return lifter.photo(poses)


def attach_keypoints_3d(
    predictions: Predictions, entries: Sequence[tuple[np.ndarray, np.ndarray] | None], skeleton: Skeleton
) -> Predictions:
    """Add a results file's `(joints, position)` entries. Joints without a position may be in camera coordinates."""
    unknown = np.full((len(skeleton), 3), np.nan), np.full(3, np.nan)
    joints, positions = map(np.array, zip(*(entry or unknown for entry in entries), strict=True))
    root = np.nan_to_num(compute_mid_hip(joints, skeleton))
    positions = np.where(np.isnan(positions) & (root[..., 2] > _MIN_ROOT_DEPTH_M), 0, positions) + root[:, 0]
    return replace(predictions, keypoints_3d=joints - root, positions=positions)


def score_3d(dataset: Dataset, predictions: Predictions) -> dict[str, Any]:
    """Compute the 3D metrics. A joint with no prediction fails PCK and is excluded from the mean errors.

    Args:
        dataset: Labels with 3D keypoints.
        predictions: Poses with 3D keypoints and positions.

    Returns:
        Errors in millimeters and fractions from 0 to 1, by name.

    Raises:
        InputError: No person has both hips labeled.
    """
    truth = dataset.people.points_m
    assert truth is not None and predictions.keypoints_3d is not None and predictions.positions is not None
    root = compute_mid_hip(truth, dataset.skeleton)
    relative = truth - root
    labeled = ~np.isnan(relative).any(2)
    if not labeled.any():
        raise InputError(
            f"{dataset.annotation_path}: 3D metrics need the mid-hip, but no person has left_hip and right_hip"
        )
    rows = match_predictions(dataset, predictions)
    predicted, positions = (
        np.concatenate([array, np.full((1, *array.shape[1:]), np.nan)])[rows]
        for array in (predictions.keypoints_3d, predictions.positions)
    )
    errors = metrics.compute_distances(predicted, relative)
    is_absolute = labeled & (root[..., 2] > _MIN_ROOT_DEPTH_M)
    absolute = metrics.compute_distances(predicted + positions[:, None], truth)[is_absolute]
    return {
        "mpjpe_mm": _compute_mean(errors, 1000),
        "pa_mpjpe_mm": _compute_mean(metrics.compute_aligned_distances(predicted, relative), 1000),
        "n_mpjpe_mm": _compute_mean(metrics.compute_scaled_distances(predicted, relative), 1000),
        "pck_3d": _compute_mean(errors[labeled] <= metrics.PCK_M),
        "pck_3d_absolute": _compute_mean(absolute <= metrics.PCK_M),
        # The micrometer lets an exact joint pass the threshold of zero.
        "auc_3d": _compute_mean(errors[labeled][:, None] <= metrics.AUC_THRESHOLDS_M + 1e-6),
        "coverage_3d": _compute_mean(~np.isnan(errors[labeled])),
    }


def _compute_mean(values: np.ndarray, factor: float = 1.0) -> float | None:
    mean = factor * float(compute_nanmean(values.astype(float)))
    return None if np.isnan(mean) else mean

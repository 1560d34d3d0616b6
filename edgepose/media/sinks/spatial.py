"""Formats 3D results as JSON values and CSV cells, and draws them as side views."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from edgepose.keypoints.drawing import draw_label, draw_skeletons
from edgepose.keypoints.poses import Poses
from edgepose.keypoints.skeleton import Skeleton
from edgepose.spatial.angles import get_angle_names, joint_angles

_VIEW_SIZE_FRACTION = 0.36  # of the image's shorter side
_VIEW_HEIGHT_M = 2.4
_VIEW_YAW_RAD = math.radians(70)
_MAX_VIEW_COUNT = 4


def serialize_points(points: np.ndarray) -> list[list[float] | None]:
    """Rounds (K, 3) meters to 0.1 mm. A point with a NaN becomes None."""
    return [None if math.isnan(sum(point)) else point for point in points.astype(float).round(4).tolist()]


def serialize_body(
    joints: np.ndarray, position: np.ndarray, skeleton: Skeleton, key: str = "keypoints_3d"
) -> dict[str, Any]:
    """Converts one person's 3D pose to JSON values.

    Args:
        joints: (K, 3) meters, NaN where unknown.
        position: (3,) meters.
        skeleton: Names the joints and angles.
        key: The key under which `joints` is stored.

    Returns:
        A dict with `key`, "position" and "angles". All three are None if no joint is known.
    """
    if np.isnan(joints).all():
        return {key: None, "position": None, "angles": None}
    angles = [None if math.isnan(angle) else round(angle, 1) for angle in joint_angles(joints, skeleton).tolist()]
    *points, rounded_position = serialize_points(np.vstack([joints, position]))
    return {
        key: points,
        "position": rounded_position,
        "angles": dict(zip(get_angle_names(skeleton), angles, strict=True)),
    }


def get_body_columns(skeleton: Skeleton) -> list[str]:
    """Returns the CSV column names of the 3D joints, position and angles of `skeleton`."""
    points = [f"{name}_{axis}_m" for name in (*skeleton.joints, "position") for axis in "xyz"]
    return [*points, *(f"{name}_deg" for name in get_angle_names(skeleton))]


def get_body_cells(record: dict[str, Any], skeleton: Skeleton, key: str = "keypoints_3d") -> list[float | None]:
    """Flattens a `serialize_body` record, whose joints are under `key`, in the order of `get_body_columns`."""
    if record[key] is None:
        return [None] * len(get_body_columns(skeleton))
    points: list[Sequence[float | None]] = [point or [None] * 3 for point in (*record[key], record["position"])]
    return [*(value for point in points for value in point), *record["angles"].values()]


def draw_side_views(canvas: np.ndarray, poses: Poses) -> None:
    """Draws the nearest of the lifted `poses` from the side, camera at left, in the lower right corner of `canvas`."""
    assert poses.keypoints_3d is not None and poses.positions is not None
    height, width = canvas.shape[:2]
    side = round(_VIEW_SIZE_FRACTION * min(height, width))
    nearest = [row for row in poses.positions[:, 2].argsort().tolist() if not math.isnan(poses.positions[row, 2])]
    count = min(_MAX_VIEW_COUNT, max(1, width // (2 * side))) if side >= 32 else 0
    for view_index, row in enumerate(nearest[:count]):
        view = canvas[height - side :, width - (view_index + 1) * side : width - view_index * side]
        view[...] = cv2.convertScaleAbs(view, alpha=0.2, beta=10)
        x, y, z = poses.keypoints_3d[row].T
        view_x = math.cos(_VIEW_YAW_RAD) * x + math.sin(_VIEW_YAW_RAD) * z
        points = np.stack([view_x, y], 1) * (side / _VIEW_HEIGHT_M) + (side / 2, side * 0.55)
        known, box = ~np.isnan(x), np.array([[0, 0, side, side]])
        projected = Poses(np.nan_to_num(points)[None], known[None] * 1.0, box, np.ones(1), poses.skeleton)
        draw_skeletons(view, projected)
        name = "" if poses.ids is None else f"{poses.ids[row]}: "
        draw_label(view, f"{name}{np.linalg.norm(poses.positions[row]):.1f} m", 0, 0, max(0.3, side / 450))

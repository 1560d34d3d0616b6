"""The 3D keys of a COCO annotation, result or image."""

from typing import Any

import numpy as np

from edgepose.datasets.builder import InvalidLabelError, parse_numbers

_MAX_BODY_SPAN_M = 5.0


def parse_keypoints_3d(entry: dict[str, Any], joint_count: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Parse `keypoints_3d` and `position`.

    Args:
        entry: An annotation or result.
        joint_count: K.

    Returns:
        (K, 3) and (3,) meters, NaN for null; or None if the entry has no 3D keypoints.

    Raises:
        InvalidLabelError: A value has the wrong length or unit, or is infinite.
    """
    joints, position = entry.get("keypoints_3d"), entry.get("position")
    if joints in (None, []):
        return None
    if isinstance(joints, list) and len(joints) == joint_count:
        joints = [[None] * 3 if joint is None else joint for joint in joints]
    points = parse_numbers(joints, 3 * joint_count, f"the keypoints_3d of {joint_count} joints").reshape(joint_count, 3)
    offset = np.full(3, np.nan) if position is None else parse_numbers(position, 3, "position")
    points[np.isnan(points).any(1)] = np.nan
    known = points[~np.isnan(points[:, 0])]
    if np.isinf(known).any() or np.isinf(offset).any():
        raise InvalidLabelError("keypoints_3d and position must be meters or null")
    if len(known) and np.ptp(known, axis=0).max() > _MAX_BODY_SPAN_M:
        raise InvalidLabelError(f"keypoints_3d span more than {_MAX_BODY_SPAN_M:g}: they must be in meters")
    return points, offset


def parse_camera_points(entry: dict[str, Any], joint_count: int) -> np.ndarray | None:
    """Return (K, 3) `keypoints_3d` plus `position`, or None if the entry has no 3D keypoints."""
    parsed = parse_keypoints_3d(entry, joint_count)
    return None if parsed is None else parsed[0] + np.nan_to_num(parsed[1])


def parse_intrinsics(image: dict[str, Any]) -> np.ndarray | None:
    """Return an image's (fx, fy, cx, cy), or None if it has none. Raise `InvalidLabelError` if they are invalid."""
    if image.get("intrinsics") is None:
        return None
    values = parse_numbers(image["intrinsics"], 4, "intrinsics (fx, fy, cx, cy)")
    if not np.isfinite(values).all() or values[:2].min() <= 0:
        raise InvalidLabelError("intrinsics must be fx, fy, cx, cy in pixels, with fx and fy above 0")
    return values

"""Back-projection of pixels and predicted depths to meters."""

import math
from functools import cache

import numpy as np

from edgepose.keypoints.skeleton import COCO, Skeleton, normalize_joint_name

# Across the image's longer side. Webcams, phones and the Pi's cameras are mostly within 10 degrees of it.
DEFAULT_FOV_DEG = 60.0
# Scale is unobservable from one camera, so this height is assumed unless another is given.
DEFAULT_HEIGHT_M = 1.75
MIN_BODY_JOINTS = 6

# Bone lengths, equal on both sides, as fractions of the standing height.
_BONES = {
    ("shoulder", "elbow"): 0.169, ("elbow", "wrist"): 0.149, ("shoulder", "hip"): 0.299,
    ("hip", "knee"): 0.238, ("knee", "ankle"): 0.235,
}  # fmt: skip
_BONE_ENDS = np.array(
    [[COCO.index(f"{side}_{end}") for end in bone] for bone in _BONES for side in ("left", "right")]
).T
_HIPS = COCO.index("left_hip"), COCO.index("right_hip")
_BONE_FRACTIONS = np.repeat(list(_BONES.values()), 2)


def compute_focal_px(size: tuple[int, int], fov_deg: float = DEFAULT_FOV_DEG) -> float:
    """Returns the focal length in pixels of an image of `size` (width, height) with a field of view of `fov_deg`."""
    return max(size) / 2 / math.tan(math.radians(fov_deg) / 2)


@cache
def get_coco_indices(skeleton: Skeleton) -> np.ndarray:
    """Returns the index in `skeleton` of each of COCO's 17 joints, matched by name; -1 where it is absent."""
    names = [normalize_joint_name(joint) for joint in skeleton.joints]
    return np.array([names.index(joint) if joint in names else -1 for joint in COCO.joints])


def compute_mid_hip(joints: np.ndarray, skeleton: Skeleton = COCO) -> np.ndarray:
    """Returns the (..., 1, D) mid-hip of (..., K, D) joints, the origin of 3D poses; NaN without hips."""
    left, right = _HIPS if skeleton is COCO else get_coco_indices(skeleton)[list(_HIPS)].tolist()
    return (joints[..., left, None, :] + joints[..., right, None, :]) * (0.5 if min(left, right) >= 0 else math.nan)


def back_project_joints(
    rays: np.ndarray, depth_m: np.ndarray, visible: np.ndarray, skeleton: Skeleton, height_m: float = DEFAULT_HEIGHT_M
) -> tuple[np.ndarray, np.ndarray]:
    """Places each person at the distance where their bones have the typical lengths for `height_m`.

    Args:
        rays: (N, K, 2) x and y at z = 1.
        depth_m: (N, K) depths from any fixed plane.
        visible: (N, K) booleans.
        skeleton: The K joints.
        height_m: The assumed standing height.

    Returns:
        (N, K, 3) joints relative to the mid-hip, and (N, 3) mid-hips in camera coordinates; NaN where unknown.
    """
    indices = get_coco_indices(skeleton)
    starts, ends = indices[_BONE_ENDS]
    is_measured = visible[:, starts] & visible[:, ends] & (starts >= 0) & (ends >= 0)
    directions = np.concatenate([rays, np.ones_like(rays[..., :1])], 2)
    offsets = directions * (depth_m[..., None] - compute_mid_hip(depth_m[..., None], skeleton))
    # A joint is at distance * direction + offset, so the bones' squared lengths add up to a quadratic.
    slopes, intercepts = ((part[:, ends] - part[:, starts]) * is_measured[..., None] for part in (directions, offsets))
    a, b = (slopes * slopes).sum((1, 2)), (slopes * intercepts).sum((1, 2))
    c = (intercepts * intercepts).sum((1, 2)) - is_measured @ (_BONE_FRACTIONS * height_m) ** 2
    with np.errstate(invalid="ignore", divide="ignore"):
        distance_m = (np.sqrt(b * b - a * c) - b) / a
    has_enough_joints = (visible[:, indices[5:]] & (indices[5:] >= 0)).sum(1) >= MIN_BODY_JOINTS
    distance_m[~(has_enough_joints & (distance_m > 0) & np.isfinite(distance_m))] = np.nan
    joints = (distance_m[:, None, None] * directions + offsets).astype(np.float32)
    positions = compute_mid_hip(joints, skeleton)
    return np.where(visible[..., None], joints - positions, np.nan), positions[:, 0]

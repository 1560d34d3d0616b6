"""Joint angles from 2D or 3D keypoints."""

from functools import cache

import numpy as np

from edgepose.keypoints.skeleton import COCO, Skeleton, normalize_joint_name

# Each angle's vertex and the end points of its two sides.
_ANGLE_JOINTS = {
    "shoulder": ("hip", "elbow"), "elbow": ("shoulder", "wrist"), "hip": ("shoulder", "knee"), "knee": ("hip", "ankle"),
}  # fmt: skip


@cache
def _find_angle_joints(skeleton: Skeleton) -> tuple[tuple[str, ...], np.ndarray]:
    triples = [
        [f"{side}_{part}" for part in (vertex, *ends)]
        for vertex, ends in _ANGLE_JOINTS.items()
        for side in ("left", "right")
    ]
    joints = [normalize_joint_name(joint) for joint in skeleton.joints]
    available = [names for names in triples if set(names) <= set(joints)]
    indices = np.array([[joints.index(name) for name in names] for names in available], int).reshape(-1, 3)
    return tuple(names[0] for names in available), indices.T


def get_angle_names(skeleton: Skeleton = COCO) -> tuple[str, ...]:
    """Return the names of the joints that `joint_angles` measures for `skeleton`, in its output order."""
    return _find_angle_joints(skeleton)[0]


def joint_angles(points: np.ndarray, skeleton: Skeleton = COCO) -> np.ndarray:
    """Compute the inner angles at the shoulders, elbows, hips and knees.

    Args:
        points: (..., K, 2) or (..., K, 3) keypoints.
        skeleton: Names of the K joints. An angle is omitted if the skeleton lacks one of its three joints.

    Returns:
        (..., A) degrees in the order of `get_angle_names`. A straight limb is 180; a NaN keypoint gives NaN.
    """
    vertex, first, second = (points[..., index, :] for index in _find_angle_joints(skeleton)[1])
    first_side, second_side = first - vertex, second - vertex
    with np.errstate(invalid="ignore", divide="ignore"):
        cosine = (first_side * second_side).sum(-1) / np.sqrt(
            (first_side * first_side).sum(-1) * (second_side * second_side).sum(-1)
        )
    return np.degrees(np.arccos(cosine.clip(-1, 1)))

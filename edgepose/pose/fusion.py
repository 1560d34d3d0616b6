"""Combines two estimates of one person, such as those from a crop and from its mirror image."""

from collections.abc import Sequence

import numpy as np

from edgepose.keypoints.decoders import DecodedPose
from edgepose.keypoints.skeleton import Skeleton

MIN_AGREEMENT = 0.7


def reorder_joints(pose: DecodedPose, order: Sequence[int]) -> DecodedPose:
    """Returns the pose whose joint i is the given pose's joint `order[i]`."""
    indices = list(order)
    depth_m = None if pose.depth_m is None else pose.depth_m[indices]
    return DecodedPose(pose.points[indices], pose.scores[indices], depth_m)


def fuse_poses(
    first: DecodedPose, second: DecodedPose, skeleton: Skeleton, area: float
) -> tuple[DecodedPose, np.ndarray]:
    """Averages two poses joint by joint, weighted by score.

    Args:
        first: One estimate. Its depths are kept.
        second: The other, in the same joint order.
        skeleton: The joints.
        area: The person's area in square pixels, which scales the keypoint similarity.

    Returns:
        The pose with the mean scores, and the (K,) agreement of the two estimates in 0..1.
    """
    offsets = second.points - first.points
    variances = 2 * max(area, 1.0) * np.square(2 * np.array(skeleton.sigmas))
    agreement = np.exp(-np.square(offsets / 2).sum(1) / variances)
    weights = (second.scores + 1e-6) / (first.scores + second.scores + 2e-6)
    # Where the estimates chose different limbs, their mean lies on neither.
    weights = np.where(agreement > MIN_AGREEMENT, weights, weights > 0.5)
    pose = DecodedPose(first.points + offsets * weights[:, None], (first.scores + second.scores) / 2, first.depth_m)
    return pose, agreement

"""Chooses the quarter turn at which a body is upright in its crop."""

import math

from edgepose.keypoints import boxes
from edgepose.keypoints.depth import get_coco_indices
from edgepose.keypoints.poses import MIN_VISIBLE_SCORE
from edgepose.keypoints.skeleton import Skeleton
from edgepose.pose.candidate import PoseCandidate

QUARTER_TURN = math.pi / 2
MIN_AXIS_LENGTH = 0.2  # box sizes; a foreshortened body has no reliable direction


class BodyAxis:
    """The direction from the shoulders to the centroid of the hips, knees and ankles.

    Attributes:
        is_defined: Whether the skeleton has those joints. If not, crops are never rotated.
    """

    def __init__(self, skeleton: Skeleton, max_tilt_deg: float) -> None:
        indices = get_coco_indices(skeleton).tolist()
        self._upper, self._lower = ([index for index in part if index >= 0] for part in (indices[5:7], indices[11:]))
        self._max_tilt = math.radians(max_tilt_deg)
        self.is_defined = bool(self._upper and self._lower)

    def select_angle(self, candidate: PoseCandidate) -> float:
        """Returns the candidate's own crop angle, or a better quarter turn if the body is tilted in that crop."""
        if not self.is_defined:
            return 0.0
        points = candidate.pose.points.tolist()
        scores = candidate.pose.scores.tolist()
        upper = [complex(*points[index]) for index in self._upper if scores[index] >= MIN_VISIBLE_SCORE]
        lower = [complex(*points[index]) for index in self._lower if scores[index] >= MIN_VISIBLE_SCORE]
        if not upper or not lower:
            return candidate.angle
        axis = sum(lower) / len(lower) - sum(upper) / len(upper)
        angle = math.atan2(-axis.real, axis.imag)
        is_upright = abs(math.remainder(angle - candidate.angle, math.tau)) <= self._max_tilt
        if is_upright or abs(axis) < MIN_AXIS_LENGTH * boxes.get_size(candidate.box):
            return candidate.angle
        return round(angle / QUARTER_TURN) % 4 * QUARTER_TURN

"""Keeps left and right continuous over time. In a side view, a network can exchange them from frame to frame."""

from edgepose.keypoints.decoders import DecodedPose
from edgepose.keypoints.depth import get_coco_indices
from edgepose.keypoints.poses import MIN_VISIBLE_SCORE
from edgepose.keypoints.skeleton import Skeleton
from edgepose.pose.fusion import reorder_joints
from edgepose.tracking.config import TrackerConfig

SideGroups = list[list[tuple[int, int]]]  # (left, right) joint indices, grouped by the limbs that swap together

_COCO_LEFT_JOINTS = ((5, 11), (7, 9), (13, 15))  # torso, arms, legs; each right joint follows its left


def find_side_groups(skeleton: Skeleton) -> SideGroups:
    """Returns the torso's, arms' and legs' joint pairs that a skeleton has."""
    indices = get_coco_indices(skeleton).tolist()
    groups = ([(indices[left], indices[left + 1]) for left in group] for group in _COCO_LEFT_JOINTS)
    return [[pair for pair in group if min(pair) >= 0] for group in groups]


class SideStabilizer:
    """Undoes one person's left-right swaps from past frames only, so it adds no latency.

    A pair is swapped when the vector between its joints reverses against both its last value and its extrapolation.
    Limbs that really cross pass through a short vector first, where the network's labels are accepted.
    """

    def __init__(self, groups: SideGroups, config: TrackerConfig) -> None:
        self._groups, self._config = groups, config
        self._history: dict[int, tuple[complex, complex]] = {}  # left index -> right-to-left vector and its last step
        self._override_s = [0.0] * len(groups)

    def update(self, pose: DecodedPose, size_px: float, elapsed_s: float) -> DecodedPose:
        """Returns the pose with continuous sides, for a body of `size_px` last seen `elapsed_s` ago."""
        config = self._config
        previous = self._history if elapsed_s <= config.max_side_interval_s else {}
        points, scores = pose.points.tolist(), pose.scores.tolist()
        min_length, history, swapped = config.min_side_separation * size_px, {}, {}
        for group_index, group in enumerate(self._groups):
            vectors, votes = {}, {}
            for left, right in group:
                if scores[left] >= MIN_VISIBLE_SCORE <= scores[right]:
                    (left_x, left_y), (right_x, right_y) = points[left], points[right]
                    vector = vectors[left] = complex(left_x - right_x, left_y - right_y)
                    if left in previous and abs(vector) > min_length < abs(previous[left][0]):
                        last, step = previous[left]
                        votes[left] = (vector / last).real < 0 and abs(vector + last + step) < 0.6 * abs(
                            vector - last - step
                        )
            # A label that the network keeps contradicting was wrong from the start.
            is_overriding = True in votes.values() and self._override_s[group_index] < config.max_side_override_s
            self._override_s[group_index] = self._override_s[group_index] + elapsed_s if is_overriding else 0.0
            for left, right in group:
                is_swapped = is_overriding and votes.get(left, True)
                if is_swapped:
                    swapped[left], swapped[right] = right, left
                if left in vectors:
                    vector = -vectors[left] if is_swapped else vectors[left]
                    is_continuous = left in previous and is_swapped == votes.get(left, is_swapped)
                    history[left] = vector, vector - previous[left][0] if is_continuous else 0j
        self._history = history
        return reorder_joints(pose, [swapped.get(index, index) for index in range(len(scores))]) if swapped else pose

"""Pose candidates: their scores, duplicate suppression, and conversion to `Poses`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edgepose.keypoints import boxes
from edgepose.keypoints.boxes import Box
from edgepose.keypoints.decoders import MIN_COUNTED_SCORE, DecodedPose, compute_pose_confidence
from edgepose.keypoints.depth import back_project_joints, compute_focal_px
from edgepose.keypoints.poses import MIN_VISIBLE_SCORE, Poses
from edgepose.keypoints.skeleton import Skeleton

# A head and shoulders is still a person, so only this fraction of the joints, the best ones, is scored.
TOP_K_FRACTION = 0.4
# A close-up of a face or of legs shows fewer joints still. It is a box that reaches the image's edge and spans this
# fraction of its shorter side.
CLOSE_UP_SIZE_FRACTION = 0.5
CLOSE_UP_TOP_K_FRACTION = 0.22
CLOSE_UP_MAX_SCORE = 0.78  # so few joints never make a track independent of the detector
# Left, top, right and bottom of a body's box beyond its joints, relative to the joints' extent: medians on COCO.
BODY_PADDING = (0.07, 0.12, 0.07, 0.09)
MIN_EXTENT_PX = 8.0
MAX_EXTENT_FACTOR = 4.0  # by which missing joints can enlarge the padding
DUPLICATE_SIMILARITY = 0.55
SIMILARITY_SIGMA = 0.07  # box sizes


@dataclass(eq=False, slots=True)
class PoseCandidate:
    """One estimate of a possible person."""

    pose: DecodedPose
    box: Box
    top_k_score: float  # the mean of the best joint scores
    box_score: float = 1.0  # the detector's
    angle: float = 0.0  # the rotation of the crop, in radians

    @classmethod
    def from_pose(
        cls, pose: DecodedPose, image_size: tuple[int, int], box: Box | None = None, angle: float = 0.0
    ) -> "PoseCandidate":
        """Scores a pose. Without `box`, the body's box is derived from the joints and clipped to `image_size`."""
        scores = pose.scores.tolist()
        box = box or compute_body_box(pose.points.tolist(), scores, image_size)
        top_k_score = compute_top_k_score(scores)
        if top_k_score < CLOSE_UP_MAX_SCORE and is_close_up(box, image_size):
            close_up_score = compute_top_k_score(scores, CLOSE_UP_TOP_K_FRACTION)
            top_k_score = min(close_up_score, CLOSE_UP_MAX_SCORE)
        return cls(pose, box, top_k_score, 1.0, angle)

    @property
    def combined_score(self) -> float:
        """High only where the detector and the pose network agree."""
        return self.box_score * self.top_k_score

    @property
    def confidence(self) -> float:
        """The value that `Poses.confidence` reports. The root weights the joints higher, which ranks poses better."""
        return math.sqrt(self.box_score) * compute_pose_confidence(self.pose.scores)

    def is_duplicate_of(self, other: "PoseCandidate") -> bool:
        """Returns whether most visible joints of the sparser pose lie on the other's, on either side of the body."""
        if not boxes.compute_intersection(self.box, other.box):
            return False
        sparse, dense = sorted((self.pose, other.pose), key=lambda pose: pose.scores.sum())
        size_px = max(boxes.get_size(self.box), boxes.get_size(other.box))
        return compute_pose_similarity(sparse, dense, size_px) > DUPLICATE_SIMILARITY

    def merge_duplicate(self, other: "PoseCandidate") -> None:
        """Takes over another estimate of the same person if it scores higher, as when the crop had cut off a limb."""
        if other.pose.scores.sum() > self.pose.scores.sum():
            self.pose, self.box, self.top_k_score, self.angle = other.pose, other.box, other.top_k_score, other.angle
        self.box_score = max(self.box_score, other.box_score)


def compute_top_k_score(scores: list[float], fraction: float = TOP_K_FRACTION) -> float:
    """Returns the mean of the best `fraction` of the joint scores."""
    count = max(1, round(fraction * len(scores)))
    return sum(sorted(scores)[-count:]) / count


def compute_pose_similarity(a: DecodedPose, b: DecodedPose, size_px: float) -> float:
    """Returns how closely a's visible joints lie on b's, in 0..1. Any joint of b may match, at a penalty."""
    weights = a.scores * (a.scores >= MIN_VISIBLE_SCORE)
    sigma_px = SIMILARITY_SIGMA * size_px
    squared_distances = np.square(a.points[:, None] - b.points).sum(2)
    nearest = np.minimum(squared_distances.diagonal(), 4 * squared_distances.min(1) + (0.5 * sigma_px) ** 2)
    return float(np.exp(-nearest / (2 * sigma_px**2)) @ weights / max(weights.sum(), 1e-6))


def suppress_duplicates(candidates: Iterable[PoseCandidate]) -> list[PoseCandidate]:
    """Returns the first candidate of each person."""
    kept: list[PoseCandidate] = []
    for candidate in candidates:
        if not any(candidate.is_duplicate_of(other) for other in kept):
            kept.append(candidate)
    return kept


def build_poses(
    candidates: Sequence[PoseCandidate],
    skeleton: Skeleton,
    image_size: tuple[int, int],
    ids: Sequence[int] | None = None,
) -> Poses:
    """Stacks candidates into the result type, with 3D joints if the model predicts depth."""
    joint_count = len(skeleton.joints)
    points = np.array([candidate.pose.points for candidate in candidates], np.float32).reshape(-1, joint_count, 2)
    scores = np.array([candidate.pose.scores for candidate in candidates], np.float32).reshape(-1, joint_count)
    keypoints_3d = None
    if candidates and candidates[0].pose.depth_m is not None:
        rays = (points - np.divide(image_size, 2)) / compute_focal_px(image_size)
        depth_m = np.array([candidate.pose.depth_m for candidate in candidates])
        keypoints_3d = back_project_joints(rays, depth_m, scores >= MIN_VISIBLE_SCORE, skeleton)[0]
    return Poses(
        points,
        scores,
        np.array([candidate.box for candidate in candidates], np.float32).reshape(-1, 4),
        np.array([candidate.confidence for candidate in candidates], np.float32),
        skeleton,
        None if ids is None else np.array(ids, np.int64),
        keypoints_3d,
        image_size=image_size,
    )


def compute_body_box(points: list[list[float]], scores: list[float], image_size: tuple[int, int]) -> Box:
    """Returns the padded box of the visible joints, clipped to `image_size` (width, height)."""
    visible = [point for point, score in zip(points, scores, strict=True) if score > MIN_COUNTED_SCORE]
    xs, ys = zip(*(visible if len(visible) > 1 else points), strict=True)
    left, top, right, bottom = min(xs), min(ys), max(xs), max(ys)
    # The fewer joints are visible, the more of the body lies beyond them.
    extent = max(right - left, bottom - top, MIN_EXTENT_PX) * min(len(points) / len(xs), MAX_EXTENT_FACTOR)
    width, height = image_size
    return (
        min(max(left - BODY_PADDING[0] * extent, 0.0), width),
        min(max(top - BODY_PADDING[1] * extent, 0.0), height),
        max(min(right + BODY_PADDING[2] * extent, width), 0.0),
        max(min(bottom + BODY_PADDING[3] * extent, height), 0.0),
    )


def is_close_up(box: Box, image_size: tuple[int, int]) -> bool:
    """Returns whether a box is large and reaches the image's edge, so that it may hold only part of a body."""
    return boxes.get_size(box) >= CLOSE_UP_SIZE_FRACTION * min(image_size) and boxes.is_at_edge(box, image_size)

"""Normalizes one person's keypoints: estimates their scale in pixels per meter, and compensates for scene cuts.

The code uses lists, not arrays: for 17 joints, plain Python is several times faster than numpy.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgepose.keypoints.poses import MIN_VISIBLE_SCORE, Poses
from edgepose.keypoints.skeleton import COCO

View = Literal["front", "oblique", "side"]  # a rear view counts as "front"

# The COCO indices of each joint name's left and right keypoint.
JOINTS = {"nose": (0, 0)} | {
    name: (COCO.index(f"left_{name}"), COCO.index(f"right_{name}"))
    for name in ("ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
}
SHOULDERS, WRISTS = JOINTS["shoulder"], JOINTS["wrist"]
_ARM_SWAP_INDICES = [
    COCO.flip_indices[index] if SHOULDERS[0] <= index <= WRISTS[1] else index for index in range(len(COCO))
]

# Bone lengths of a 1.7 m adult. Every person is scaled to them, so measures do not depend on body size.
SHOULDER_WIDTH_M = 0.35
_LIMB_LENGTHS_M = {
    ("shoulder", "hip"): 0.5, ("shoulder", "elbow"): 0.29, ("elbow", "wrist"): 0.25,
    ("hip", "knee"): 0.41, ("knee", "ankle"): 0.4,
}  # fmt: skip
_BONES = [(JOINTS[a][side], JOINTS[b][side], meters) for (a, b), meters in _LIMB_LENGTHS_M.items() for side in (0, 1)]
_BONES.append((*SHOULDERS, SHOULDER_WIDTH_M))

# The scale is the median of this many samples, taken at this interval.
SCALE_SAMPLE_COUNT, SCALE_INTERVAL_S = 21, 0.09
# A displacement between two frames above MAX_STEP_M + MAX_SPEED_M_PER_S * elapsed time is a scene cut.
MAX_STEP_M, MAX_SPEED_M_PER_S = 0.15, 3.0


@dataclass(slots=True)
class Body:
    """One person's keypoints in one frame, with the scale and origin that convert them to meters."""

    time_s: float
    points: list[list[float]]  # (17, 2) pixels, in COCO order
    scores: list[float]
    scale: float  # pixels per meter
    origin: tuple[float, float]  # a pixel that is fixed in the scene; it moves only to compensate for a cut
    points_3d: list[list[float]] | None = None  # (17, 3), only for the frames whose angles are reported

    @property
    def view(self) -> View:
        """The camera's direction relative to the person, from the apparent shoulder width."""
        left, right = SHOULDERS
        if min(self.scores[left], self.scores[right]) <= MIN_VISIBLE_SCORE:
            return "side"
        width_ratio = math.dist(self.points[left], self.points[right]) / self.scale / SHOULDER_WIDTH_M
        return "side" if width_ratio < 0.45 else "oblique" if width_ratio < 0.75 else "front"


class BodyNormalizer:
    """Converts one person's keypoints to `Body` records, frame by frame."""

    def __init__(self) -> None:
        self._scales: deque[float] = deque(maxlen=SCALE_SAMPLE_COUNT)
        self._scale_sampled_s = -math.inf
        self._previous: Body | None = None
        self._neck = 0.0, 0.0

    def update(self, time_s: float, points: list[list[float]], scores: list[float]) -> Body | None:
        """Normalizes the next frame.

        Args:
            time_s: The frame's timestamp.
            points: (17, 2) pixels, in COCO order.
            scores: (17,) keypoint scores.

        Returns:
            The body, or None until a frame has shown enough bones to estimate the scale.
        """
        left, right = SHOULDERS
        x, y = (points[left][0] + points[right][0]) / 2, (points[left][1] + points[right][1]) / 2
        previous, anchor = self._previous, (x, y)
        if previous is not None:
            max_step_px = (MAX_STEP_M + MAX_SPEED_M_PER_S * (time_s - previous.time_s)) * previous.scale
            if math.dist(self._neck, anchor) > max_step_px and _is_displaced(previous, points, scores, max_step_px / 2):
                anchor, self._scale_sampled_s = self._neck, -math.inf
                self._scales.clear()
        if time_s - self._scale_sampled_s >= SCALE_INTERVAL_S and (frame_scale := _estimate_scale(points, scores)):
            self._scale_sampled_s = time_s
            self._scales.append(frame_scale)
            scale = sorted(self._scales)[len(self._scales) // 2]
        elif previous is None:
            return None
        else:
            scale = previous.scale
        origin = x, y
        if previous is not None:  # move the origin so that neither a new scale nor a cut displaces the body
            ratio = scale / previous.scale
            origin = x + (previous.origin[0] - anchor[0]) * ratio, y + (previous.origin[1] - anchor[1]) * ratio
            if _are_arms_swapped(previous, points, scores):
                points = [points[index] for index in _ARM_SWAP_INDICES]
                scores = [scores[index] for index in _ARM_SWAP_INDICES]
        self._neck, self._previous = (x, y), Body(time_s, points, scores, scale, origin)
        return self._previous


def to_coco_lists(poses: Poses) -> tuple[list[list[list[float]]], list[list[float]]]:
    """Converts poses to the input of `BodyNormalizer.update`.

    Args:
        poses: N poses of any skeleton that has COCO's joints.

    Returns:
        (N, 17, 2) keypoints in COCO order and their (N, 17) scores. A non-finite keypoint gets the score 0.

    Raises:
        ModelError: If the skeleton lacks a COCO joint.
    """
    points, scores = poses.keypoints, poses.keypoint_scores
    if poses.skeleton.joints != COCO.joints:
        order = [poses.skeleton.index(name) for name in COCO.joints]
        points, scores = points[:, order], scores[:, order]
    if not math.isfinite(points.sum()):
        points, scores = np.nan_to_num(points, posinf=0, neginf=0), scores * np.isfinite(points).all(-1)
    return points.tolist(), scores.tolist()


def _estimate_scale(points: list[list[float]], scores: list[float]) -> float:
    """Returns pixels per meter, or 0. Foreshortening only shortens a bone, so the upper quartile is used."""
    scales = sorted(
        math.dist(points[a], points[b]) / meters for a, b, meters in _BONES if scores[a] > MIN_VISIBLE_SCORE < scores[b]
    )
    return scales[len(scales) * 3 // 4] if len(scales) > 1 else 0.0


def _is_displaced(previous: Body, points: list[list[float]], scores: list[float], distance_px: float) -> bool:
    """Returns whether 75% of the visible keypoints moved by more than `distance_px`."""
    visible = [index for index, score in enumerate(scores) if score > MIN_VISIBLE_SCORE < previous.scores[index]]
    moved_count = sum(math.dist(points[index], previous.points[index]) > distance_px for index in visible)
    return moved_count >= 0.75 * len(visible)


def _are_arms_swapped(previous: Body, points: list[list[float]], scores: list[float]) -> bool:
    """Returns whether the higher-scoring wrist jumped to the other wrist's position, as happens in side views."""
    wrist, other = WRISTS if scores[WRISTS[0]] >= scores[WRISTS[1]] else WRISTS[::-1]
    step_px = math.dist(points[wrist], previous.points[wrist])
    return step_px > MAX_STEP_M * previous.scale and math.dist(points[wrist], previous.points[other]) < step_px / 3

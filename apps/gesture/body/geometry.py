"""Converts keypoints to body-relative coordinates, which are independent of scale, position and facing direction."""

import math
from collections import deque
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from edgepose.keypoints.poses import MIN_VISIBLE_SCORE, Poses
from edgepose.keypoints.skeleton import Skeleton

SIDES = ("left", "right")
HISTORY_S = 2.2
SHOULDERS_PER_TORSO = 0.72
MIN_RELIABLE_SCORE = 0.6  # a wrist with a lower score is often occluded, or belongs to someone else
_ARM_JOINTS, _LEG_JOINTS = ("shoulder", "elbow", "wrist"), ("hip", "knee", "ankle")
# Arms are used only if the pose has this confidence, or its face keypoints have this sum of scores.
_MIN_CONFIDENCE, _MIN_FACE_SCORE_SUM = 0.8, 0.85

Point = tuple[float, float]


class Joints(NamedTuple):
    """One person's keypoints, in pixels."""

    # The left and right shoulder, elbow, wrist, hip, knee and ankle, then the nose. None where not visible.
    points: list[list[float] | None]
    wrist_scores: tuple[float, float]


class Body(NamedTuple):
    """One person in one frame. Pairs are (left, right), with None where a joint is not visible.

    Limbs are in shoulder widths from the mid-shoulder point: x toward the person's left, y up. An arm is 1.5 long.
    """

    time_s: float
    origin: Point  # the mid-shoulder point, in pixels
    unit_px: float  # the shoulder width if the person faced the camera
    apparent_width: float  # of the shoulders: 1 from the front, -1 from the back, 0 from the side
    is_upright: bool
    faces_camera: bool
    elbows: tuple[Point | None, Point | None]
    wrists: tuple[Point | None, Point | None]
    hips: Point | None  # the mid-hip point
    legs: tuple[Point | None, ...]  # knees, then ankles
    wrist_scores: tuple[float, float]

    @property
    def is_frontal(self) -> bool:
        """Whether the person is upright and seen from the front or back, so that left and right are distinct."""
        return self.is_upright and abs(self.apparent_width) > 0.5

    def is_higher_wrist(self, side: int, margin: float) -> bool:
        """Returns whether a wrist is visible and `margin` above the other. Dancing and lifting use both arms."""
        wrist, other = self.wrists[side], self.wrists[1 - side]
        return wrist is not None and (other is None or wrist[1] - other[1] > margin)

    def is_hand_at_face(self, side: int) -> bool:
        """Returns whether a hand is at the chin or ear with the elbow hanging, as with a phone, a cup or food."""
        wrist, elbow = self.wrists[side], self.elbows[side]
        return bool(wrist and elbow and abs(wrist[0]) < 0.35 and elbow[1] < min(-0.6, wrist[1] - 0.45))

    def is_hand_presented(self, side: int) -> bool:
        """Returns whether one hand alone is held up toward the camera, clearly visible and away from the face."""
        wrist, elbow = self.wrists[side], self.elbows[side]
        if wrist is None or self.wrist_scores[side] < MIN_RELIABLE_SCORE or self.is_hand_at_face(side):
            return False
        is_raised = wrist[1] > -0.45 and (elbow is None or wrist[1] > elbow[1] + 0.2)
        return is_raised and self.is_frontal and self.faces_camera and self.is_higher_wrist(side, 0.35)


WristSample = tuple[Body, Point]  # a frame, and the position of one of its wrists


class JointSelector:
    """Selects the joints that gestures use from poses of one skeleton.

    Args:
        skeleton: It must have shoulders, elbows and wrists. Legs and the face are optional.

    Raises:
        ModelError: If an arm joint is missing.
    """

    def __init__(self, skeleton: Skeleton) -> None:
        self.skeleton = skeleton
        indices = {name: index for index, name in enumerate(skeleton.joints)}
        self._order: list[int | None] = [skeleton.index(f"{side}_{part}") for part in _ARM_JOINTS for side in SIDES]
        self._order += [indices.get(f"{side}_{part}") for part in _LEG_JOINTS for side in SIDES] + [indices.get("nose")]
        self._wrist_indices = [skeleton.index(f"{side}_wrist") for side in SIDES]
        self._face_indices = [index for name, index in indices.items() if name.endswith(("nose", "eye", "ear"))]

    def select_joints(self, poses: Poses) -> list[Joints]:
        """Returns each person's visible joints."""
        people = []
        rows = zip(poses.keypoints.tolist(), poses.keypoint_scores.tolist(), poses.confidence.tolist(), strict=True)
        for points, scores, confidence in rows:
            joints: list[list[float] | None] = [
                points[index]
                if index is not None and scores[index] >= MIN_VISIBLE_SCORE and math.isfinite(sum(points[index]))
                else None
                for index in self._order
            ]
            # The pose model can detect a close-up hand as a person with raised arms and no face.
            is_doubtful = confidence < _MIN_CONFIDENCE and len(self._face_indices) > 1
            if is_doubtful and sum(scores[index] for index in self._face_indices) < _MIN_FACE_SCORE_SUM:
                joints[2:6] = [None] * 4
            people.append(Joints(joints, (scores[self._wrist_indices[0]], scores[self._wrist_indices[1]])))
        return people


class BodyHistory:
    """One person's frames of the last `HISTORY_S`, with an estimate of the keypoint noise."""

    def __init__(self) -> None:
        self.bodies: deque[Body] = deque()
        self.noise = 0.0  # a keypoint's standard deviation, in shoulder widths
        self._noise_sample_count = 0

    def add_frame(self, joints: Joints, time_s: float) -> Body | None:
        """Appends a frame and returns its body, or returns None if a shoulder is not visible."""
        bodies = self.bodies
        while bodies and time_s - bodies[0].time_s > HISTORY_S:
            bodies.popleft()
        body = normalize_joints(joints, time_s, bodies[-1] if bodies else None)
        if body is None:
            return None
        if len(bodies) > 1:
            # The shoulder width is constant, so its second difference is noise: 2.8 standard deviations on average.
            jitter = abs(body.apparent_width - 2 * bodies[-1].apparent_width + bodies[-2].apparent_width) / 2.8
            self._noise_sample_count += 1
            self.noise += (min(jitter, 0.12) - self.noise) / min(self._noise_sample_count, 30)
        bodies.append(body)
        return body

    def iterate_since(self, time_s: float) -> Iterator[Body]:
        """Yields the frames from `time_s` on, newest first."""
        for body in reversed(self.bodies):
            if body.time_s < time_s - 1e-6:
                return
            yield body

    def compute_extent(self, side: int, since_s: float) -> Point:
        """Returns the width and height of a wrist's path."""
        path = [wrist for body in self.iterate_since(since_s) if (wrist := body.wrists[side])]
        if not path:
            return 0.0, 0.0
        xs, ys = zip(*path, strict=True)
        return max(xs) - min(xs), max(ys) - min(ys)

    def compute_drift(self, side: int, since_s: float) -> Point:
        """Returns the extent of a wrist's path that noise does not explain, from the means of the path's thirds."""
        path = [wrist for body in self.iterate_since(since_s) if (wrist := body.wrists[side])]
        if len(path) < 2:
            return 0.0, 0.0
        size = max(len(path) // 3, 1)
        starts = 0, (len(path) - size) // 2, len(path) - size
        xs, ys = ([fmean(values[start : start + size]) for start in starts] for values in zip(*path, strict=True))
        # The second term widens the tolerance at a low frame rate, where one more frame would delay the gesture.
        tolerance = 3 * self.noise / math.sqrt(size) + 0.12 / len(path)
        return max(xs) - min(xs) - tolerance, max(ys) - min(ys) - tolerance


def normalize_joints(joints: Joints, time_s: float = 0.0, previous: Body | None = None) -> Body | None:
    """Converts one person's joints to body-relative coordinates.

    Args:
        joints: The visible joints, in pixels.
        time_s: The frame's timestamp.
        previous: The person's previous frame, which smooths the scale.

    Returns:
        The body, or None if a shoulder is not visible.
    """
    points = joints.points
    left, right = points[:2]
    if left is None or right is None:
        return None
    x, y = (left[0] + right[0]) / 2, (left[1] + right[1]) / 2
    signed_width, width = left[0] - right[0], math.dist(left, right)
    hips = None
    if points[6] and points[7]:
        hips = [(points[6][0] + points[7][0]) / 2, (points[6][1] + points[7][1]) / 2]
        unit = max(width, SHOULDERS_PER_TORSO * math.dist((x, y), hips))
        is_upright = hips[1] - y > max(1.5 * abs(hips[0] - x), 0.6 * unit)
    else:
        upper_arms = [math.dist(top, elbow) for top, elbow in zip((left, right), points[2:4], strict=True) if elbow]
        unit = max(width, 1.1 * min(upper_arms, default=0.0))
        is_upright = abs(left[1] - right[1]) < 0.6 * unit
    if unit <= 0:
        return None
    if previous and 0.7 < unit / previous.unit_px < 1.4:
        unit = previous.unit_px + (unit - previous.unit_px) * min((time_s - previous.time_s) / 0.3, 1.0)
    signed_unit = math.copysign(unit, signed_width)
    limbs = [
        ((joint[0] - x) / signed_unit, (y - joint[1]) / unit) if joint else None
        for joint in (*points[2:6], hips, *points[8:12])
    ]
    for side in (0, 1):
        # In a close view a raised hand is above the frame, so its position is extrapolated from the elbow.
        elbow = limbs[side]
        if limbs[2 + side] is None and elbow and elbow[1] > 0.4 and y / unit < elbow[1] + 0.8:
            limbs[2 + side] = elbow[0], elbow[1] + 0.7
    elbows, wrists, legs = (limbs[0], limbs[1]), (limbs[2], limbs[3]), tuple(limbs[5:])
    faces_camera = signed_width > 0 or points[12] is not None
    return Body(
        time_s,
        (x, y),
        unit,
        signed_width / unit,
        is_upright,
        faces_camera,
        elbows,
        wrists,
        limbs[4],
        legs,
        joints.wrist_scores,
    )

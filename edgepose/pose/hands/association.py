"""Association of hands with the bodies in the same frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from edgepose.keypoints.poses import MIN_VISIBLE_SCORE, Poses
from edgepose.pose.hands.geometry import HAND, WRIST, Hand

_ARM_JOINTS = [f"{side}_{joint}" for side in ("left", "right") for joint in ("shoulder", "elbow", "wrist")]
# Added to the probability of a right hand on a right arm, so that only a near-certain network overrules the arm.
_ARM_SIDE_PRIOR = 0.45
# A person with more than this fraction of their visible joints inside a hand's box is a false positive.
_MAX_FRACTION_INSIDE_HAND = 0.6


@dataclass(frozen=True, eq=False)
class Hands(Poses):
    """N hands of 21 joints. `ids` identify the hands, and `keypoints_3d` are meters from each hand's center."""

    sides: tuple[str, ...] = ()  # "left" or "right", the person's own
    people: tuple[int | None, ...] = ()  # the id of each hand's person; None with no body in view

    def __getitem__(self, index: Any) -> "Hands":
        rows = np.atleast_1d(np.arange(len(self))[index]).tolist()
        selected: Any = super().__getitem__(rows)
        return replace(
            selected, sides=tuple(self.sides[row] for row in rows), people=tuple(self.people[row] for row in rows)
        )


class Wrist(NamedTuple):
    """A visible wrist of a body pose."""

    person_id: int | None
    side: str
    point: np.ndarray
    direction: np.ndarray  # unit vector from the elbow
    forearm_px: float  # the forearm's length, corrected for foreshortening

    def compute_distance(self, hand: Hand) -> float:
        """Returns a normalized distance, which is under 1 if `hand` may be on this wrist."""
        return math.dist(hand.points[WRIST], self.point) / max(0.6 * self.forearm_px, 0.7 * hand.size)


def list_wrists(poses: Poses | None) -> list[Wrist]:
    """Returns the visible wrists of `poses`, or none if the skeleton has no arms."""
    if not poses or not set(_ARM_JOINTS) <= set(poses.skeleton.joints):
        return []
    joints, wrists = [poses.skeleton.joints.index(name) for name in _ARM_JOINTS], []
    ids = [None] * len(poses) if poses.ids is None else poses.ids.tolist()
    arms = zip(ids, poses.keypoints[:, joints], poses.keypoint_scores[:, joints], strict=True)
    for person_id, points, scores in arms:
        for side, start in (("left", 0), ("right", 3)):
            shoulder, elbow, wrist = points[start : start + 3]
            length = math.dist(elbow, wrist)
            if scores[start + 2] >= MIN_VISIBLE_SCORE and length > 0:
                forearm_px = max(length, 0.9 * math.dist(shoulder, elbow), 0.7 * math.dist(points[0], points[3]))
                wrists.append(Wrist(person_id, side, wrist, (wrist - elbow) / length, forearm_px))
    return wrists


def remove_hand_false_positives(poses: Poses, hand_points: np.ndarray) -> Poses:
    """Removes people who lie inside a hand: in a close-up, two fingers can be detected as raised arms.

    Args:
        poses: The frame's people.
        hand_points: (N, 21, 2) joints of the frame's hands.

    Returns:
        The remaining people, or `poses` itself if all remain.
    """
    if not len(poses) or not len(hand_points):
        return poses
    low, high = hand_points.min(1), hand_points.max(1)
    margin = 0.2 * (high - low).max(1, keepdims=True)
    joints = poses.keypoints[:, :, None]
    is_inside = ((joints > low - margin) & (joints < high + margin)).all(3).any(2)
    is_visible = poses.keypoint_scores >= MIN_VISIBLE_SCORE
    is_person = (is_inside & is_visible).sum(1) <= _MAX_FRACTION_INSIDE_HAND * is_visible.sum(1)
    return poses if is_person.all() else poses[is_person]


def build_hands(hands: Sequence[Hand], ids: Sequence[int], image: np.ndarray, poses: Poses | None) -> Hands:
    """Assigns a side and a person to each hand.

    Args:
        hands: The frame's hands.
        ids: The id of each hand.
        image: The frame.
        poses: The frame's people, if known.

    Returns:
        The public result.
    """
    points = np.array([hand.points for hand in hands], np.float32).reshape(-1, len(HAND), 2)
    poses = remove_hand_false_positives(poses, points) if poses and hands else None
    wrists, sides, people = list_wrists(poses), [], []
    for hand in hands:
        matches = [(distance, wrist) for wrist in wrists if (distance := wrist.compute_distance(hand)) < 1]
        wrist = min(matches, key=lambda match: match[0])[1] if matches else None
        prior = 0.0 if wrist is None else _ARM_SIDE_PRIOR if wrist.side == "right" else -_ARM_SIDE_PRIOR
        sides.append("right" if hand.right_probability + prior > 0.5 else "left")
        people.append(wrist.person_id if wrist else _find_nearest_person(hand, poses))
    presence = np.array([hand.presence for hand in hands], np.float32)
    return Hands(
        points,
        presence[:, None].repeat(len(HAND), 1),
        np.concatenate([points.min(1), points.max(1)], 1),
        presence,
        HAND,
        ids=np.array(ids, np.int64),
        keypoints_3d=np.array([hand.world for hand in hands], np.float32).reshape(-1, len(HAND), 3),
        image_size=(image.shape[1], image.shape[0]),
        sides=tuple(sides),
        people=tuple(people),
    )


def _find_nearest_person(hand: Hand, poses: Poses | None) -> int | None:
    """For a hand on no visible wrist, returns the id of the nearest person whose box is within one hand size."""
    if not poses or poses.ids is None:
        return None
    wrist = hand.points[WRIST]
    distances = np.maximum(poses.boxes[:, :2] - wrist, wrist - poses.boxes[:, 2:]).max(1)
    return int(poses.ids[distances.argmin()]) if distances.min() < hand.size else None

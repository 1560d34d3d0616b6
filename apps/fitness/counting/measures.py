"""Parses and evaluates the measures of exercise files, such as "height hip knee" or "angle shoulder elbow wrist"."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from edgepose.apps.fitness.counting.body import JOINTS, Body
from edgepose.errors import InputError
from edgepose.keypoints.poses import MIN_VISIBLE_SCORE

SideValues = tuple[float | None, float | None, float | None]  # indexed by LEFT, RIGHT and BOTH; None if not visible
LEFT, RIGHT, BOTH = range(3)
Formula = Callable[[Body, int, int, int], float]  # takes three keypoint indices, and may ignore the last two


def _compute_level(body: Body, a: int, _b: int, _c: int) -> float:
    return (body.origin[1] - body.points[a][1]) / body.scale


def _compute_horizontal_position(body: Body, a: int, _b: int, _c: int) -> float:
    return (body.points[a][0] - body.origin[0]) / body.scale


def _compute_height(body: Body, a: int, b: int, _c: int) -> float:
    return (body.points[b][1] - body.points[a][1]) / body.scale


def _compute_distance(body: Body, a: int, b: int, _c: int) -> float:
    return math.dist(body.points[a], body.points[b]) / body.scale


def _compute_absolute_height(body: Body, a: int, b: int, c: int) -> float:
    return abs(_compute_height(body, a, b, c))


def _compute_tilt(body: Body, a: int, b: int, _c: int) -> float:
    (ax, ay), (bx, by) = body.points[a], body.points[b]
    return math.degrees(math.atan2(abs(ax - bx), by - ay))


def _compute_angle(body: Body, a: int, b: int, c: int) -> float:
    points = body.points_3d or body.points
    ab, bc, ac = (math.dist(points[start], points[end]) for start, end in ((a, b), (b, c), (a, c)))
    cosine = (ab**2 + bc**2 - ac**2) / (2 * ab * bc) if ab and bc else -1.0
    return math.degrees(math.acos(max(-1.0, min(cosine, 1.0))))


def _compute_sag(body: Body, a: int, b: int, c: int) -> float:
    (ax, ay), (bx, by), (cx, cy) = body.points[a], body.points[b], body.points[c]
    sign = ((cx - ax) * (by - ay) - (cy - ay) * (bx - ax)) * (cx - ax)
    return math.copysign(180 - _compute_angle(body, a, b, c), sign)


# Each kind's name in exercise files, its number of joint names and its formula.
_KINDS: dict[str, tuple[int, Formula]] = {
    "height": (2, _compute_height),
    "distance": (2, _compute_distance),
    "level": (1, _compute_level),
    "place": (1, _compute_horizontal_position),
    "gap": (1, _compute_distance),
    "step": (1, _compute_absolute_height),
    "tilt": (2, _compute_tilt),
    "angle": (3, _compute_angle),
    "sag": (3, _compute_sag),
}
_BILATERAL_KINDS = ("gap", "step")  # these compare a joint's left and right keypoints


@dataclass(frozen=True, eq=False)
class Measure:
    """A scalar function of a body, in meters or degrees."""

    kind: str
    joints: tuple[str, ...]
    formula: Formula
    left_indices: tuple[int, ...]
    right_indices: tuple[int, ...]

    def evaluate(self, body: Body) -> SideValues:
        """Returns the value for the left side, the right side, and their mean weighted by keypoint score."""
        scores = body.scores
        a, b, c = self.left_indices
        left_weight = min(scores[a], scores[b], scores[c]) - MIN_VISIBLE_SCORE
        left = self.formula(body, a, b, c) if left_weight > 0 else None
        a, b, c = self.right_indices
        right_weight = min(scores[a], scores[b], scores[c]) - MIN_VISIBLE_SCORE
        if right_weight <= 0:
            return left, None, left
        right = self.formula(body, a, b, c)
        if left is None:
            return None, right, right
        return left, right, (left * left_weight + right * right_weight) / (left_weight + right_weight)


@cache
def parse_measure(text: str) -> Measure:
    """Parses a measure. Equal texts return the same object, so that exercises can share its value in a frame.

    Args:
        text: A kind followed by joint names, such as "height hip knee".

    Returns:
        The measure.

    Raises:
        InputError: If the kind or a joint is unknown, or the number of joints is wrong.
    """
    kind, *joints = text.split() or [""]
    if kind not in _KINDS:
        raise InputError(f"measure {text!r} must start with one of {', '.join(_KINDS)}")
    count, formula = _KINDS[kind]
    if len(joints) != count or len(set(joints) & JOINTS.keys()) != count:
        raise InputError(f"measure {text!r} must name {count} different joints after {kind}, of {', '.join(JOINTS)}")
    left, right = ([JOINTS[name][side] for name in joints] for side in (LEFT, RIGHT))
    if kind in _BILATERAL_KINDS:
        left = right = left + right
    return Measure(kind, tuple(joints), formula, tuple((left * 3)[:3]), tuple((right * 3)[:3]))

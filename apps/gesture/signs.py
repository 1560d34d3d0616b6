"""Classifies hand signs from 21 keypoints. Lengths are in palm lengths, so the rules fit either hand at any scale."""

import math
from collections.abc import Sequence
from typing import NamedTuple

SIGNS = ("open_palm", "fist", "thumbs_up", "thumbs_down", "victory", "ok", "point_up", "call", "rock")

_WRIST, _THUMB_BASE, _THUMB_TIP, _INDEX_TIP = 0, 2, 4, 8
_KNUCKLES = (5, 9, 13, 17)  # each fingertip's index is its knuckle's plus 3
_CURLED_JOINTS = (6, 7, 10, 11, 14)  # where a tucked thumb rests
# A finger's reach is about 0.85 when straight and -0.2 when curled. Between these two it is neither.
MIN_STRAIGHT_REACH, MAX_CURLED_REACH = 0.5, 0.35
MIN_PALM_PX = 12  # the finger keypoints of a smaller hand are unreliable

Points = Sequence[Sequence[float]]


class HandShape(NamedTuple):
    """Scale-independent measurements of one hand."""

    reach: tuple[float, ...]  # index to pinky: how far each tip is beyond its knuckle
    thumb_gap: float  # from the thumb's tip to the fingers
    thumb_out: float  # beyond the index knuckle, in palm widths; negative across the palm
    pinch: float  # from the thumb's tip to the index tip
    spread: float  # between the index and middle tips, beyond that between their knuckles
    hand_up: float  # the cosine of each direction's angle from straight up
    thumb_up: float
    index_up: float
    palm_px: float


def _project_segment(points: Points, start: int, end: int, axis_start: int, axis_end: int) -> float:
    """Returns the length of start -> end in the direction of axis_start -> axis_end."""
    (x0, y0), (x1, y1), (x2, y2), (x3, y3) = points[start], points[end], points[axis_start], points[axis_end]
    return ((x1 - x0) * (x3 - x2) + (y1 - y0) * (y3 - y2)) / (math.hypot(x3 - x2, y3 - y2) or 1.0)


def _compute_up_cosine(start: Sequence[float], end: Sequence[float]) -> float:
    return (start[1] - end[1]) / (math.dist(start, end) or 1.0)


def measure_hand(points: Points, points_3d: Points | None = None) -> HandShape:
    """Measures a hand.

    Args:
        points: (21, 2) pixels.
        points_3d: (21, 3) coordinates. They are less accurate, but resolve fingers that point at the camera.

    Returns:
        The measurements.
    """
    width = math.dist(points[5], points[17]) or 1.0
    palm = max(math.dist(points[_WRIST], points[9]), 1.4 * width)
    reach = [_project_segment(points, knuckle, knuckle + 3, _WRIST, knuckle) / palm for knuckle in _KNUCKLES]
    if points_3d is not None:
        for finger, knuckle in enumerate(_KNUCKLES):
            ratio = math.dist(points_3d[_WRIST], points_3d[knuckle + 3]) / (
                math.dist(points_3d[_WRIST], points_3d[knuckle]) or 1.0
            )
            reach[finger] = 0.65 * reach[finger] + 0.35 * (ratio - 1)
    thumb = points[_THUMB_TIP]
    return HandShape(
        tuple(reach),
        min(math.dist(thumb, points[joint]) for joint in _CURLED_JOINTS) / palm,
        _project_segment(points, 5, _THUMB_TIP, 17, 5) / width,
        math.dist(thumb, points[_INDEX_TIP]) / palm,
        (math.dist(points[_INDEX_TIP], points[12]) - math.dist(points[5], points[9])) / palm,
        _compute_up_cosine(points[_WRIST], points[9]),
        _compute_up_cosine(points[_THUMB_BASE], thumb),
        _compute_up_cosine(points[5], points[_INDEX_TIP]),
        palm,
    )


def classify_sign(shape: HandShape) -> str | None:
    """Returns the built-in sign, or None. A resting hand is also open or closed, so those signs must point up."""
    fingers = "".join(
        "1" if reach > MIN_STRAIGHT_REACH else "0" if reach < MAX_CURLED_REACH else "?" for reach in shape.reach
    )
    index, middle, ring, pinky = shape.reach
    is_thumb_out = shape.thumb_gap > 0.38 and shape.thumb_out > 0.2
    if shape.pinch < 0.35 and index < 0.55 and min(middle, ring) > 0.6 and pinky > 0.4 and shape.hand_up > -0.3:
        return "ok"
    if fingers in ("1111", "111?") and min(index, middle, ring) > 0.62:
        is_raised = shape.hand_up > (0.3 if shape.thumb_gap > 0.7 else 0.68)
        return "open_palm" if is_raised and shape.thumb_out > -0.05 and shape.thumb_gap > 0.12 else None
    if fingers == "1100":
        return "victory" if shape.spread > 0.16 and not is_thumb_out else None
    if fingers == "1000":
        return "point_up" if shape.index_up > 0.7 and shape.hand_up > 0.3 else None
    if fingers == "1001":
        return "rock"
    if fingers == "0001":
        return "call" if is_thumb_out else None
    if fingers == "0000" and is_thumb_out:
        if shape.thumb_up > 0.5:
            return "thumbs_up"
        return "thumbs_down" if shape.thumb_up < -0.35 and shape.hand_up > -0.8 else None
    is_clenched = max(shape.reach) < 0.1 and shape.thumb_gap < 0.35
    return "fist" if is_clenched and shape.hand_up > 0.5 else None

"""Detects a horizontal swipe."""

import math
from itertools import pairwise
from statistics import fmean

from edgepose.apps.gesture.body.geometry import MIN_RELIABLE_SCORE, Body, BodyHistory, Point, WristSample

HEIGHT_RANGE = (-1.1, 0.9)  # from the waist to the top of the head
MIN_MEAN_HEIGHT = -0.95
MIN_CROSSING_LENGTH, MIN_LATERAL_LENGTH = 0.85, 1.3  # with and without crossing the body's midline
MIN_SPEED = 1.3  # shoulder widths per second
MAX_SLOPE = 0.5  # the range of heights, as a fraction of the length
STOP_DURATION_S = 0.09
RETURN_TIMEOUT_S = 0.9  # an opposite stroke that starts within this time only returns the hand


class SwipeDetector:
    """Detects a long horizontal stroke of one wrist, as soon as it ends."""

    def __init__(self, side: int) -> None:
        self._side = side
        self._last_in_range_s = self._ended_s = -math.inf
        self._direction = 0

    def update(self, history: BodyHistory) -> int:
        """Returns 1 for a swipe toward the person's left, -1 for one toward their right, and otherwise 0."""
        body = history.bodies[-1]
        if self._get_wrist_in_range(body):
            self._last_in_range_s = body.time_s
        if body.time_s - self._last_in_range_s > 0.3:
            return 0
        stroke = self._find_finished_stroke(history)
        if len(stroke) < 3 or not self._is_swipe(stroke, history):
            return 0
        (start, first), (end, last) = stroke[0], stroke[-1]
        direction = 1 if last[0] > first[0] else -1
        is_return = direction == -self._direction and start.time_s - self._ended_s < RETURN_TIMEOUT_S
        self._ended_s = end.time_s
        if is_return:
            return 0
        self._direction = direction
        return direction

    def _get_wrist_in_range(self, body: Body) -> Point | None:
        wrist = body.wrists[self._side]
        return wrist if wrist and body.is_frontal and HEIGHT_RANGE[0] < wrist[1] < HEIGHT_RANGE[1] else None

    def _find_finished_stroke(self, history: BodyHistory) -> list[WristSample]:
        """Returns the wrist's path, oldest first, over a monotonic movement that has just stopped."""
        time_s, tolerance = history.bodies[-1].time_s, 0.05 + 1.5 * history.noise
        stop_s = STOP_DURATION_S if history.bodies[-1].wrists[self._side] else 2.5 * STOP_DURATION_S
        path = (
            (body, wrist) for body in history.iterate_since(self._ended_s) if (wrist := self._get_wrist_in_range(body))
        )
        recent_xs: list[float] = []
        stroke: list[WristSample] = []
        direction = start = 0
        for body, wrist in path:
            if time_s - body.time_s < stop_s:
                recent_xs.append(wrist[0])
                continue
            stroke.append((body, wrist))
            is_reliable = all(frame.wrist_scores[self._side] >= MIN_RELIABLE_SCORE for frame, _ in stroke[start:])
            displacement = stroke[start][1][0] - wrist[0]
            if not direction and abs(displacement) > 0.15 + tolerance:
                direction = 1 if displacement > 0 else -1
                if any((x - stroke[0][1][0]) * direction > tolerance for x in recent_xs):
                    return []
            if displacement * direction > tolerance:
                start = len(stroke) - 1
            elif stroke[start][0].time_s - body.time_s > (0.15 if direction and is_reliable else 0.3):
                break
        return stroke[start::-1] if direction else []

    def _is_swipe(self, stroke: list[WristSample], history: BodyHistory) -> bool:
        (start, first), (end, last) = stroke[0], stroke[-1]
        length = abs(last[0] - first[0])
        if length < MIN_CROSSING_LENGTH or length < MIN_SPEED * (end.time_s - start.time_s):
            return False
        # A blurred wrist is often predicted at the shoulder, so only reliable frames show the stroke's height.
        heights = [wrist[1] for body, wrist in stroke if body.wrist_scores[self._side] >= MIN_RELIABLE_SCORE]
        if len(heights) < 2:
            return False
        if fmean(heights) < MIN_MEAN_HEIGHT or fmean(body.is_higher_wrist(self._side, 0.2) for body, _ in stroke) < 0.7:
            return False
        # Beside the head, a long stroke is part of a wave.
        if first[0] * last[0] > 0 and (length < MIN_LATERAL_LENGTH or max(heights) > 0.3):
            return False
        top = sorted(heights)[-2 if len(heights) > 5 else -1]  # one such outlier may still have a high score
        if top - min(heights) > MAX_SLOPE * length + 2 * history.noise:
            return False
        if max(abs(before[1][0] - after[1][0]) for before, after in pairwise(stroke)) > 0.8 * length:
            return False  # a discontinuity: a scene cut or a keypoint error
        # Arms also sweep when a person walks, turns, or spreads both arms.
        widths = [body.apparent_width for body, _ in stroke]
        is_rotating = max(widths) - min(widths) > 0.3 + 5 * history.noise or abs(fmean(widths)) < 0.68
        if is_rotating or math.dist(start.origin, end.origin) > 0.6 * end.unit_px:
            return False
        return max(history.compute_extent(1 - self._side, start.time_s)) < 0.5 * length + 2 * history.noise

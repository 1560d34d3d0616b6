"""Detects a waving hand."""

import math

from edgepose.apps.gesture.body.geometry import MIN_RELIABLE_SCORE, Body, WristSample

MIN_REVERSAL_COUNT = 3
MIN_STROKE_WIDTH = 0.12
STROKE_DURATION_RANGE_S = (0.07, 0.95)
TIMEOUT_S = 1.3  # a wave ends after this long without a reversal


class WaveDetector:
    """Counts the direction reversals of one wrist that oscillates horizontally above its elbow."""

    def __init__(self, side: int) -> None:
        self._side = side
        self.reversal_count, self.reversal_s = 0, -math.inf
        self._direction = 0
        self._extremum: WristSample | None = None  # the furthest point of the current stroke
        self._last_reversal: WristSample | None = None
        self._last_raised_s = -math.inf
        self.is_waving = False  # from the third reversal until the hand stops or is lowered

    def update(self, body: Body, noise: float, is_hand_waving: bool) -> bool:
        """Processes the next frame.

        Args:
            body: The frame.
            noise: The keypoint noise, in shoulder widths.
            is_hand_waving: Whether the image shows the hand oscillating, which counts like an oscillating wrist.

        Returns:
            Whether a wave starts in this frame.
        """
        self._count_reversals(body, noise)
        if is_hand_waving:
            self.reversal_s = body.time_s
        has_started = (is_hand_waving or self.reversal_count >= MIN_REVERSAL_COUNT) and not self.is_waving
        self.is_waving |= has_started
        return has_started

    def _count_reversals(self, body: Body, noise: float) -> None:
        wrist, elbow, time_s = body.wrists[self._side], body.elbows[self._side], body.time_s
        if time_s - self._last_raised_s > 0.35:
            self.reversal_count, self._direction, self._extremum, self._last_reversal = 0, 0, None, None
            self.is_waving &= wrist is None or wrist[1] > -0.6  # a motion-blurred wrist is briefly lost
        if time_s - self.reversal_s > TIMEOUT_S:
            self.reversal_count, self.is_waving = 0, False
        if wrist is None or not body.is_frontal or wrist[1] < -0.35 or (elbow and wrist[1] < min(elbow[1] + 0.1, 0.0)):
            return
        if not body.is_higher_wrist(self._side, 0.35):
            return
        self._last_raised_s = time_s
        if self._extremum is None or (wrist[0] - self._extremum[1][0]) * self._direction > 0:
            self._extremum = body, wrist
            return
        displacement = wrist[0] - self._extremum[1][0]
        if abs(displacement) < max(MIN_STROKE_WIDTH, 0.08 + 5.5 * noise):
            return
        reversal, before, was_moving = self._extremum, self._last_reversal, self._direction != 0
        self._direction, self._extremum = 1 if displacement > 0 else -1, (body, wrist)
        if not was_moving:
            self._last_reversal, self.reversal_s = reversal, time_s if self.is_waving else self.reversal_s
            return
        is_periodic = self.reversal_count > 0 and before is not None and _is_stroke(before, reversal)
        is_periodic &= reversal[0].wrist_scores[self._side] >= MIN_RELIABLE_SCORE  # a hand is sharp as it reverses
        self.reversal_count = self.reversal_count + 1 if is_periodic else 1
        self.reversal_s, self._last_reversal = time_s, reversal


def _is_stroke(start: WristSample, end: WristSample) -> bool:
    """Returns whether a stroke is horizontal, at a waving rate, and not caused by the torso's motion."""
    (before, first), (after, last) = start, end
    width = abs(last[0] - first[0])
    torso_shift, torso_rotation = (
        abs(after.origin[1] - before.origin[1]) / after.unit_px,
        abs(after.apparent_width - before.apparent_width),
    )
    has_valid_duration = STROKE_DURATION_RANGE_S[0] <= after.time_s - before.time_s <= STROKE_DURATION_RANGE_S[1]
    return (
        has_valid_duration
        and abs(last[1] - first[1]) < 0.8 * width
        and max(torso_shift, torso_rotation) < min(0.6 * width, 0.3)
    )

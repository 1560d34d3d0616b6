"""A pointer that follows a lifted wrist, with dwell selection."""

import math

from edgepose.apps.gesture.body.geometry import MIN_RELIABLE_SCORE, Body, Point
from edgepose.apps.gesture.body.postures import RAISED_HEIGHT

# The screen maps to a box in front of the pointing arm's shoulder, in shoulder widths.
HALF_WIDTH, TOP, BOTTOM = 0.9, 0.4, -0.6
# The allowed wrist movement at the start of a dwell and during it, and the required movement before the next dwell.
SETTLE_RADIUS, DWELL_RADIUS, REARM_RADIUS = 0.06, 0.17, 0.3
MAX_LIFT_S = 1.0
_SMOOTHING_S, _TIMEOUT_S = 0.06, 0.3


class Pointer:
    """One person's pointer. It selects after resting for `dwell_s`."""

    def __init__(self, dwell_s: float) -> None:
        self._dwell_s = dwell_s
        self.side: int | None = None
        self.progress = 0.0
        self._position = self._anchor = (0.0, 0.0)
        self._dwell_start_s = self._last_seen_s = -math.inf
        self._is_armed = True
        self._lowered_s = [-math.inf, -math.inf]  # when each wrist was last outside the pointing area

    @property
    def position(self) -> Point:
        """Mirrored x and y in 0..1: the person's left is x = 0."""
        shoulder = 0.5 if self.side == 0 else -0.5
        x, y = 0.5 - (self._position[0] - shoulder) / (2 * HALF_WIDTH), (TOP - self._position[1]) / (TOP - BOTTOM)
        return min(max(x, 0.0), 1.0), min(max(y, 0.0), 1.0)

    def is_visible(self, time_s: float) -> bool:
        """Returns whether the person is pointing at `time_s`."""
        return self.side is not None and time_s - self._last_seen_s <= _TIMEOUT_S

    def disarm(self) -> None:
        """Prevents selection until the wrist has moved by `REARM_RADIUS`."""
        self._is_armed, self._anchor, self.progress = False, self._position, 0.0

    def restart_dwell(self, time_s: float) -> None:
        """Discards the progress of the current dwell."""
        self._dwell_start_s = time_s

    def update(self, body: Body, noise: float) -> bool:
        """Returns whether a dwell completes in this frame. `noise` is the keypoint noise, in shoulder widths."""
        time_s, side = body.time_s, self._find_pointing_side(body, noise)
        wrist = None if side is None else body.wrists[side]
        elapsed_s = time_s - self._last_seen_s
        for index, position in enumerate(body.wrists):
            if position is None or not BOTTOM <= position[1] <= RAISED_HEIGHT:
                self._lowered_s[index] = time_s
        if side is None or wrist is None:
            if elapsed_s > _TIMEOUT_S:
                self.side, self.progress = None, 0.0
            return False
        if side != self.side or elapsed_s > 2 * _TIMEOUT_S:
            # A brief occlusion does not rearm the pointer.
            if elapsed_s > 2 * _TIMEOUT_S:
                # A hand that was not seen rising is resting on something, so it must move first.
                self._is_armed, self._anchor = time_s - self._lowered_s[side] < MAX_LIFT_S, wrist
            self.side, self._position, self._dwell_start_s = side, wrist, time_s
        weight = 1 - math.exp(-elapsed_s / _SMOOTHING_S)
        x, y = self._position
        self._position, self._last_seen_s = (x + (wrist[0] - x) * weight, y + (wrist[1] - y) * weight), time_s
        radius = (
            REARM_RADIUS
            if not self._is_armed
            else SETTLE_RADIUS
            if time_s - self._dwell_start_s < 0.25
            else DWELL_RADIUS
        )
        if math.dist(self._position, self._anchor) > radius + 4 * noise:
            self._anchor, self._dwell_start_s, self._is_armed = self._position, time_s, True
        if body.wrist_scores[side] < MIN_RELIABLE_SCORE or body.is_hand_at_face(side):
            self.restart_dwell(time_s)
        if not self._is_armed:
            return False
        self.progress = min((time_s - self._dwell_start_s) / self._dwell_s, 1.0) if self._dwell_s else 1.0
        if self.progress < 1 - 1e-6:
            return False
        self.disarm()
        return True

    def _find_pointing_side(self, body: Body, noise: float) -> int | None:
        """Returns the side of a single lifted hand. Two hands at one height are folded or hold an object."""
        if not (body.is_frontal and body.faces_camera):
            return None
        for side in (0, 1):
            wrist, elbow, other = body.wrists[side], body.elbows[side], body.wrists[1 - side]
            hysteresis = 0.1 + 2 * noise if side == self.side else 0.0
            if wrist is None or not BOTTOM - hysteresis < wrist[1] < RAISED_HEIGHT + hysteresis:
                continue
            if (elbow is None or wrist[1] > elbow[1] - 0.45 - hysteresis) and (
                other is None or other[1] < min(wrist[1] - 0.4, BOTTOM) + hysteresis
            ):
                return side
        return None

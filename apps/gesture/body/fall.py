"""Detects a fall: a fast descent from upright, after which the person stays on the floor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from edgepose.apps.gesture.body.geometry import SHOULDERS_PER_TORSO, Body, BodyHistory, Point


@dataclass(frozen=True)
class FallConfig:
    """The detector's thresholds. Lengths are in torso lengths (about 0.5 m), and apply to the mid-shoulder point."""

    # Speed is the drop within a window. Each level allows a different confirmation, in `FallDetector.update`.
    speed_window_s: float = 0.6
    min_drop: float = 0.75  # a slide from a chair; sitting down and crouching reach this too
    fast_drop: float = 1.3  # faster than lying down on purpose
    free_fall_drop: float = 1.8  # faster than a burpee
    max_descent_s: float = 1.4  # from 10% to 90% of the drop; lying down on purpose takes longer, in stages
    min_total_drop: float = 1.25
    min_hip_drop: float = 0.5  # less is a bow
    max_speed_per_s: float = 20.0  # a faster step between two frames, plus `max_step`, is a scene cut
    max_step: float = 0.3
    max_step_fraction: float = 0.55  # of the total drop; a larger single step is a cut or a keypoint error
    max_height: float = 1.15  # above the floor; a deep squat, a seat and a bed are higher
    max_lying_height: float = 0.85  # of the shoulders and hips above the lowest joint
    min_support_height: float = 0.65  # above wrists that are on the floor, when straight arms carry the body
    max_support_s: float = 0.25  # a longer support phase shows control, as in a burpee
    settle_tolerance: float = 0.2  # a smaller further drop does not prolong the descent
    lying_confirmation_s: float = 0.15  # for a person who lands flat without a support phase
    fast_confirmation_s: float = 1.0  # after any other fast descent has ended, or the person has been lost from view
    slow_confirmation_s: float = 1.7  # after a slower or supported one; longer than a pause on the knees or in a plank
    max_rise: float = 0.45  # above the lowest point; a larger rise is getting up
    timeout_s: float = 3.0  # for a descent that does not end on the floor


CONFIG = FallConfig()


@dataclass
class _Descent:
    """A drop that awaits confirmation. Image y coordinates increase downward."""

    start: Body  # the last upright frame before it
    torso_px: float
    path: list[tuple[float, float]]  # (time_s, y) of each new lowest point
    settled: tuple[float, float]  # the last of those that was `settle_tolerance` below the previous one
    max_drop: float = 0.0  # within the speed window
    max_step_px: float = 0.0  # between consecutive frames, on the way to the floor
    floor_s: float | None = None  # when the person reached the floor
    lying_s: float | None = None
    support_s: float = 0.0  # the total time that the arms carried the body

    @property
    def is_fast(self) -> bool:
        return self.max_drop >= CONFIG.fast_drop

    @property
    def confirmation_s(self) -> float:
        return CONFIG.fast_confirmation_s if self.is_fast else CONFIG.slow_confirmation_s

    def add_position(self, time_s: float, y: float) -> None:
        if y > self.path[-1][1]:
            self.path.append((time_s, y))
        tolerance_px, floor_y = CONFIG.settle_tolerance * self.torso_px, _compute_floor_y(self.start)
        has_landed = self.is_fast and floor_y is not None and self.settled[1] > floor_y - 2 * tolerance_px
        if y - self.settled[1] > tolerance_px and not has_landed:
            self.settled = time_s, y

    def add_step(self, previous: Body, body: Body) -> None:
        if self.floor_s is None and body.time_s - previous.time_s < CONFIG.speed_window_s / 2:
            self.max_step_px = max(self.max_step_px, body.origin[1] - previous.origin[1])

    def is_abrupt(self) -> bool:
        """Returns whether the descent was continuous, and too fast or too brief to be deliberate."""
        top_y, bottom_y = self.start.origin[1], self.path[-1][1]
        if self.max_step_px > CONFIG.max_step_fraction * (bottom_y - top_y):
            return False
        begin_s, end_s = (
            next(time_s for time_s, y in self.path if y >= top_y + fraction * (bottom_y - top_y))
            for fraction in (0.1, 0.9)
        )
        return self.max_drop >= CONFIG.free_fall_drop or end_s - begin_s <= CONFIG.max_descent_s


class FallDetector:
    """Detects one person's falls. After a fall, it fires again only once the person has risen."""

    def __init__(self) -> None:
        self._descent: _Descent | None = None
        self._has_fired = False

    def update(self, history: BodyHistory) -> bool:
        """Returns whether the newest frame of `history` confirms a fall."""
        body = history.bodies[-1]
        if self._descent is None:
            self._descent, self._has_fired = _detect_descent(history), False
        if (descent := self._descent) is None:
            return False
        time_s, is_on_floor = body.time_s, _is_on_floor(descent, body)
        y = median(frame.origin[1] for frame in history.iterate_since(time_s - 0.15))
        descent.add_position(time_s, y)
        is_at_lowest = descent.path[-1][1] - y <= CONFIG.max_rise * descent.torso_px
        has_risen = not (is_on_floor or is_at_lowest)
        if self._has_fired:
            self._descent = None if has_risen and body.is_upright else descent
            return False
        previous = history.bodies[-2] if len(history.bodies) > 1 else body
        is_invalid = time_s - descent.start.time_s > CONFIG.timeout_s or _is_cut(previous, body, descent.torso_px)
        if has_risen or (is_invalid and descent.floor_s is None):
            self._descent = None
            return False
        descent.max_drop = max(descent.max_drop, _compute_recent_drop_px(history) / descent.torso_px)
        descent.add_step(previous, body)
        is_supported = _is_supported(descent, body)
        descent.support_s += is_supported * (time_s - previous.time_s)
        landed_s = time_s - min(time_s - previous.time_s, 0.1) / 2  # on average, between two frames
        descent.lying_s = (descent.lying_s or landed_s) if _is_lying(descent, body) else None
        if is_on_floor:
            descent.floor_s = descent.floor_s or time_s
            is_fast, settled_s = descent.is_fast, time_s - descent.settled[0]
            if is_supported:
                self._has_fired = is_fast and settled_s >= CONFIG.slow_confirmation_s and descent.is_abrupt()
            elif is_fast and descent.support_s <= CONFIG.max_support_s and descent.lying_s is not None:
                self._has_fired = time_s - descent.lying_s >= CONFIG.lying_confirmation_s and descent.is_abrupt()
            else:
                is_lasting = settled_s >= (descent.confirmation_s if is_at_lowest else CONFIG.slow_confirmation_s)
                self._has_fired = is_lasting and descent.is_abrupt()
        return self._has_fired

    def update_unseen(self, history: BodyHistory, time_s: float, others: Sequence[Body] = ()) -> bool:
        """Processes a frame without the person. Pose models often lose a person who lies on the floor.

        Args:
            history: The person's earlier frames.
            time_s: The frame's timestamp.
            others: The people in the frame. One who stands where the descent began is this person under a new id.

        Returns:
            Whether the frame confirms a fall.
        """
        descent = self._descent
        if descent is None or self._has_fired:
            return False
        if any(
            other.is_upright and math.dist(other.origin, descent.start.origin) < descent.torso_px for other in others
        ):
            self._descent = None
            return False
        if time_s - descent.settled[0] < descent.confirmation_s:
            return False
        was_falling = descent.is_fast and bool(history.bodies)
        if descent.floor_s is not None or (was_falling and _has_dropped(descent, history.bodies[-1])):
            self._has_fired = descent.is_abrupt()
        return self._has_fired


def _get_y(body: Body, point: Point) -> float:
    return body.origin[1] - point[1] * body.unit_px


def _compute_recent_drop_px(history: BodyHistory) -> float:
    body = history.bodies[-1]
    return body.origin[1] - min(frame.origin[1] for frame in history.iterate_since(body.time_s - CONFIG.speed_window_s))


def _detect_descent(history: BodyHistory) -> _Descent | None:
    body, drop_px = history.bodies[-1], _compute_recent_drop_px(history)
    if drop_px < 0.5 * body.unit_px:  # the common case, rejected cheaply
        return None
    upright = [frame for frame in history.bodies if frame.is_upright and frame.hips]
    if not upright:
        return None
    torso_px = median(frame.unit_px for frame in upright) / SHOULDERS_PER_TORSO
    top_y = min(frame.origin[1] for frame in upright)
    start = next(frame for frame in reversed(upright) if frame.origin[1] < top_y + 0.15 * torso_px)
    frames = list(history.iterate_since(start.time_s))[::-1]
    if drop_px < CONFIG.min_drop * torso_px or any(_is_cut(*pair, torso_px) for pair in pairwise(frames)):
        return None
    position = start.time_s, start.origin[1]
    descent = _Descent(start, torso_px, [position], position)
    for previous, frame in pairwise(frames):
        descent.add_position(frame.time_s, frame.origin[1])
        descent.add_step(previous, frame)
    return descent


def _is_cut(previous: Body, body: Body, torso_px: float) -> bool:
    max_step = CONFIG.max_step + CONFIG.max_speed_per_s * (body.time_s - previous.time_s)
    return math.dist(previous.origin, body.origin) > max_step * torso_px


def _has_dropped(descent: _Descent, body: Body) -> bool:
    start, torso_px = descent.start, descent.torso_px
    if (
        body.hips
        and start.hips
        and _get_y(body, body.hips) - _get_y(start, start.hips) < CONFIG.min_hip_drop * torso_px
    ):
        return False
    return body.origin[1] - start.origin[1] >= CONFIG.min_total_drop * torso_px


def _compute_floor_y(body: Body) -> float | None:
    """Returns the y coordinate of the lowest visible leg joint."""
    return max((_get_y(body, joint) for joint in body.legs if joint), default=None)


def _is_on_floor(descent: _Descent, body: Body) -> bool:
    """The floor is where the feet stood or are now, whichever is nearer: the camera may look down on the scene."""
    floors_y = [y for frame in (descent.start, body) if (y := _compute_floor_y(frame)) is not None]
    is_low = min(floors_y) - body.origin[1] < CONFIG.max_height * descent.torso_px if floors_y else not body.is_upright
    return is_low and _has_dropped(descent, body)


def _is_lying(descent: _Descent, body: Body) -> bool:
    if body.hips is None or body.is_upright:
        return False
    levels_y = [body.origin[1], *(_get_y(body, joint) for joint in (body.hips, *body.legs) if joint)]
    return max(levels_y) - min(levels_y[:2]) < CONFIG.max_lying_height * descent.torso_px


def _is_supported(descent: _Descent, body: Body) -> bool:
    """Returns whether the hands are near the floor, below straight arms."""
    wrist_y = min((_get_y(body, wrist) for wrist in body.wrists if wrist), default=-math.inf)
    floor_y, min_height_px = _compute_floor_y(descent.start), CONFIG.min_support_height * descent.torso_px
    return wrist_y - body.origin[1] > min_height_px and (floor_y is None or floor_y - wrist_y < min_height_px)

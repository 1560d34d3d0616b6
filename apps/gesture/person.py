"""Runs one person's body gesture detectors, and resolves conflicts between them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from edgepose.apps.gesture.body.fall import FallDetector
from edgepose.apps.gesture.body.geometry import SIDES, Body, BodyHistory, Joints
from edgepose.apps.gesture.body.hand_motion import HandMotion
from edgepose.apps.gesture.body.pointer import Pointer
from edgepose.apps.gesture.body.postures import BOTH_HANDS_UP, HAND_RAISED, POSTURES, GestureKey
from edgepose.apps.gesture.body.swipe import SwipeDetector
from edgepose.apps.gesture.body.wave import WaveDetector
from edgepose.apps.gesture.learned import LearnedGesture, extract_body_features, find_best_match
from edgepose.apps.gesture.trigger import Timing, Trigger

POSTURE_HYSTERESIS = 0.2  # in shoulder widths; widens a posture's bounds while it is held
STILLNESS_WINDOW_S = 0.25
MAX_DRIFT, MAX_RAISED_HAND_DRIFT = 0.2, 0.025  # of a stationary wrist within that window, in shoulder widths
SWIPE_SUPPRESSION_S = 0.5  # after a wave, while the arm is being lowered
STILLNESS_TIMEOUT_S = 0.7  # a posture whose wrists keep moving fires this much later than its hold time


class Gesture(NamedTuple):
    """A detected gesture, before it becomes an event."""

    name: str
    side: str | None = None
    details: dict[str, Any] | None = None


class PersonGestures:
    """The gesture state of one person.

    Args:
        timing: The hold, cooldown and dwell times.
        learned: The user's learned body gestures.
    """

    def __init__(self, timing: Timing, learned: Sequence[LearnedGesture]) -> None:
        self.id: int | None = None  # the tracker's id
        self.history, self.pointer = BodyHistory(), Pointer(timing.dwell_s)
        self.last_seen_s = -math.inf
        self._timing, self._learned = timing, learned
        keys: list[GestureKey] = [*POSTURES, *((gesture.name, None) for gesture in learned)]
        self._triggers = {key: Trigger(timing) for key in keys}
        self._waves, self._swipes = (WaveDetector(0), WaveDetector(1)), (SwipeDetector(0), SwipeDetector(1))
        self._hand_motions = HandMotion(0), HandMotion(1)
        self._fall = FallDetector()
        self._fired_s: dict[str, float] = {}  # when each motion gesture last fired
        self._last_waving_s = -math.inf

    def update(self, joints: Joints, time_s: float, image: np.ndarray | None = None) -> list[Gesture]:
        """Processes the person's next frame, and returns the gestures that it completes."""
        self.last_seen_s = time_s
        body = self.history.add_frame(joints, time_s)
        if body is None:
            for trigger in self._triggers.values():
                trigger.update(None, time_s)
            return self.update_unseen(time_s)
        for hand_motion in self._hand_motions:
            hand_motion.update(body, image)
        gestures = self._detect_motions(body) + self._detect_postures(body)
        if (side := self.pointer.side) is not None and self._is_oscillating(side, time_s):
            self.pointer.restart_dwell(time_s)
        is_selected = self.pointer.update(body, self.history.noise)
        if gestures or any(trigger.is_latched for trigger in self._triggers.values()) or time_s == self._last_waving_s:
            self.pointer.disarm()
        elif is_selected and self.pointer.side is not None and self._try_start_cooldown("select", time_s):
            x, y = self.pointer.position
            gestures.append(Gesture("select", SIDES[self.pointer.side], {"x": round(x, 3), "y": round(y, 3)}))
        return gestures

    def update_unseen(self, time_s: float, others: Sequence[Body] = ()) -> list[Gesture]:
        """Processes a frame that shows only `others`, and returns the fall that it confirms, if any."""
        return [Gesture("fall")] if self._fall.update_unseen(self.history, time_s, others) else []

    def _is_oscillating(self, side: int, time_s: float) -> bool:
        """Returns whether a hand may be starting to wave, although its wrist stays within the dwell radius."""
        wave = self._waves[side]
        return self._hand_motions[side].reversal_count > 2 or (wave.reversal_count > 1 and wave.reversal_s == time_s)

    def _try_start_cooldown(self, name: str, time_s: float) -> bool:
        """Returns whether a motion gesture may fire. If so, starts its cooldown."""
        if time_s - self._fired_s.get(name, -math.inf) < self._timing.cooldown_s:
            return False
        self._fired_s[name] = time_s
        return True

    def _detect_motions(self, body: Body) -> list[Gesture]:
        gestures, time_s = [], body.time_s
        for side, wave, swipe in zip((0, 1), self._waves, self._swipes, strict=True):
            has_started = wave.update(body, self.history.noise, self._hand_motions[side].is_waving)
            if has_started and not self._waves[1 - side].is_waving and self._try_start_cooldown("wave", time_s):
                gestures.append(Gesture("wave", SIDES[side]))
            if wave.is_waving:
                self._last_waving_s = time_s
                self._triggers[HAND_RAISED[side]].suppress()
            if (direction := swipe.update(self.history)) and time_s - self._last_waving_s > SWIPE_SUPPRESSION_S:
                name, wave.reversal_count = "swipe_left" if direction > 0 else "swipe_right", 0
                self._triggers[HAND_RAISED[side]].suppress()
                if self._try_start_cooldown(name, time_s):
                    gestures.append(Gesture(name, SIDES[side]))
        if self._fall.update(self.history) and self._try_start_cooldown("fall", time_s):
            gestures.append(Gesture("fall"))
        return gestures

    def _detect_postures(self, body: Body) -> list[Gesture]:
        conditions = {
            key: predicate(body, 0.0 if self._triggers[key].hold_start_s is None else POSTURE_HYSTERESIS)
            for key, predicate in POSTURES.items()
        }
        if self._learned:
            held = [name for (name, _), trigger in self._triggers.items() if trigger.hold_start_s is not None]
            best_name = find_best_match(self._learned, extract_body_features(body), held)
            conditions.update({(gesture.name, None): gesture.name == best_name for gesture in self._learned})
        gestures = []
        for key, trigger in self._triggers.items():
            is_ready = trigger.update(conditions[key], body.time_s)
            both_hands = self._triggers[BOTH_HANDS_UP]
            if key in HAND_RAISED and both_hands.hold_start_s is not None:
                if both_hands.is_latched:
                    trigger.suppress()
            elif is_ready and self._is_stationary(key, trigger, body.time_s):
                trigger.fire()
                gestures.append(Gesture(*key))
        return gestures

    def _is_stationary(self, key: GestureKey, trigger: Trigger, time_s: float) -> bool:
        """Rejects a posture that the arms only pass through, and a raised hand that is starting to wave."""
        assert trigger.hold_start_s is not None
        raised_side = HAND_RAISED.index(key) if key in HAND_RAISED else None
        if raised_side is not None and self._waves[raised_side].reversal_s > max(time_s - 0.6, trigger.hold_start_s):
            return False
        if time_s - trigger.hold_start_s >= self._timing.hold_s + STILLNESS_TIMEOUT_S:
            return True
        since_s = time_s - min(self._timing.hold_s, STILLNESS_WINDOW_S)
        return all(
            max(self.history.compute_drift(side, since_s))
            < (MAX_RAISED_HAND_DRIFT if side == raised_side else MAX_DRIFT)
            for side in (0, 1)
        )

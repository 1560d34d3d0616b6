"""Turns poses and hands into gesture events."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgepose.apps.gesture.body.geometry import Joints, JointSelector, normalize_joints
from edgepose.apps.gesture.body.postures import detect_postures
from edgepose.apps.gesture.learned import (
    BODY_GESTURES,
    LearnedGesture,
    extract_body_features,
    extract_hand_features,
    find_best_match,
)
from edgepose.apps.gesture.person import Gesture, PersonGestures
from edgepose.apps.gesture.signs import MIN_PALM_PX, SIGNS, classify_sign, measure_hand
from edgepose.apps.gesture.trigger import Timing, Trigger
from edgepose.errors import InputError
from edgepose.keypoints.poses import Poses
from edgepose.keypoints.skeleton import COCO
from edgepose.media.frames import Event
from edgepose.pose.hands import Hands

STATE_TIMEOUT_S = 3.0  # the state of a person or hand is dropped after this long out of view
MAX_HANDOVER_S, MAX_HANDOVER_DISTANCE = 1.0, 3.0  # from a lost id to a new one; the distance is in shoulder widths
MAX_SIGN_SPEED = 3.0  # in hand sizes per second; a faster hand passes through unintended shapes


@dataclass(eq=False)
class _HandState:
    triggers: dict[str, Trigger]
    last_seen_s: float
    wrist: list[float]
    velocity: tuple[float, float] = (0.0, 0.0)

    def update_speed(self, wrist: list[float], time_s: float) -> float:
        """Moves the wrist, and returns its smoothed speed in pixels per second."""
        if (elapsed_s := time_s - self.last_seen_s) > 0:
            weight = min(elapsed_s / 0.1, 1.0)
            x, y = (
                (wrist[axis] - self.wrist[axis]) / elapsed_s * weight + self.velocity[axis] * (1 - weight)
                for axis in (0, 1)
            )
            self.velocity, self.wrist, self.last_seen_s = (x, y), wrist, time_s
        return math.hypot(*self.velocity)


class GestureRecognizer:
    """Detects each person's gestures. It runs no network, so the keypoints may come from any model.

    Args:
        hold_s: How long a posture or a sign is held before it fires.
        cooldown_s: The minimum interval between two events of one gesture from one person.
        dwell_s: How long the pointer rests before it selects.
        learned: Additional gestures, from `load_gestures`.

    Raises:
        InputError: If a time is negative or above one hour.
    """

    def __init__(
        self,
        hold_s: float = Timing.hold_s,
        cooldown_s: float = Timing.cooldown_s,
        dwell_s: float = Timing.dwell_s,
        learned: Sequence[LearnedGesture] = (),
    ) -> None:
        self.timing = Timing(hold_s, cooldown_s, dwell_s)
        self.names = (*BODY_GESTURES, *SIGNS, *(gesture.name for gesture in learned))
        self._learned_postures = [gesture for gesture in learned if gesture.kind == "body"]
        self._learned_signs = [gesture for gesture in learned if gesture.kind == "hand"]
        self.sign_names = (*SIGNS, *(gesture.name for gesture in self._learned_signs))
        self._selector = JointSelector(COCO)
        self.reset()

    def reset(self) -> None:
        """Discards the state of all people and hands."""
        self._people: dict[int, PersonGestures] = {}
        self._hands: dict[int, _HandState] = {}
        self._time_s = -math.inf
        self._pointer_owner: PersonGestures | None = None

    @property
    def pointer(self) -> tuple[float, float, float] | None:
        """Mirrored x and y in 0..1, and the dwell's progress in 0..1, of the first person who is pointing."""
        person = self._pointer_owner
        return None if person is None else (*person.pointer.position, person.pointer.progress)

    def update(
        self, poses: Poses, time_s: float, hands: Hands | None = None, source: str = "", image: np.ndarray | None = None
    ) -> list[Event]:
        """Processes the next video frame.

        Args:
            poses: The frame's poses. Without `poses.ids`, each row must stay the same person.
            time_s: The frame's timestamp. A decrease resets the recognizer.
            hands: The frame's hands, for signs.
            source: The source's name, for the events.
            image: The frame, BGR uint8. With it, a wave of the hand alone is detected and is not mistaken for a dwell.

        Returns:
            An event for each gesture that the frame completes.

        Raises:
            InputError: If `time_s` is not finite.
            ModelError: If the skeleton lacks an arm joint.
        """
        if not math.isfinite(time_s):
            raise InputError(f"time_s must be finite, got {time_s!r}")
        if time_s < self._time_s:
            self.reset()
        self._time_s = time_s = float(time_s)
        oldest_s = time_s - STATE_TIMEOUT_S
        self._people = {key: person for key, person in self._people.items() if person.last_seen_s >= oldest_s}
        self._hands = {key: hand for key, hand in self._hands.items() if hand.last_seen_s >= oldest_s}
        detections: list[tuple[Gesture, int | None]] = []
        people = list(self._iterate_people(poses))
        keys = [row if person_id is None else person_id for row, (person_id, _) in enumerate(people)]
        for key, (person_id, joints) in zip(keys, people, strict=True):
            if key not in self._people:
                person = self._pop_predecessor(joints, keys) or PersonGestures(self.timing, self._learned_postures)
                self._people[key], person.id = person, person_id
            detections += [(gesture, person_id) for gesture in self._people[key].update(joints, time_s, image)]
        detections += self._confirm_unseen_falls(time_s)
        if hands:
            detections += self._detect_held_signs(hands, time_s)
        for hand in self._hands.values():
            if hand.last_seen_s < time_s:
                for trigger in hand.triggers.values():
                    trigger.update(None, time_s)
        pointing = [person for person in self._people.values() if person.pointer.is_visible(time_s)]
        if self._pointer_owner not in pointing:
            self._pointer_owner = next(iter(pointing), None)
        return _create_events(detections, time_s, source)

    def photo(self, poses: Poses, hands: Hands | None = None, source: str = "", time_s: float = 0.0) -> list[Event]:
        """Detects the static gestures in a photo, without using or changing any state.

        Args:
            poses: The photo's poses.
            hands: The photo's hands, for signs.
            source: The photo's name, for the events.
            time_s: The timestamp of the events.

        Returns:
            An event for each posture, sign and learned gesture.

        Raises:
            ModelError: If the skeleton lacks an arm joint.
        """
        detections: list[tuple[Gesture, int | None]] = []
        for person_id, joints in self._iterate_people(poses):
            if body := normalize_joints(joints, time_s):
                detections += [(Gesture(*key), person_id) for key in detect_postures(body)]
                if name := find_best_match(self._learned_postures, extract_body_features(body)):
                    detections.append((Gesture(name), person_id))
        if hands:
            for row, (side, person_id) in enumerate(zip(hands.sides, hands.people, strict=True)):
                detections += [(Gesture(name, side), person_id) for name in self._classify_hand(hands, row)]
        return _create_events(detections, time_s, source)

    def _iterate_people(self, poses: Poses) -> Iterator[tuple[int | None, Joints]]:
        if poses.skeleton is not self._selector.skeleton:
            self._selector = JointSelector(poses.skeleton)
        ids = [None] * len(poses) if poses.ids is None else poses.ids.tolist()
        return zip(ids, self._selector.select_joints(poses), strict=True)

    def _pop_predecessor(self, joints: Joints, visible_keys: list[int]) -> PersonGestures | None:
        """Returns the state of a person who has just vanished at this position. An id can change during a fall."""
        if body := normalize_joints(joints):
            for key, person in self._people.items():
                last = next(person.history.iterate_since(self._time_s - MAX_HANDOVER_S), None)
                is_near = last and math.dist(last.origin, body.origin) < MAX_HANDOVER_DISTANCE * last.unit_px
                if is_near and key not in visible_keys and not body.is_upright:
                    return self._people.pop(key)
        return None

    def _confirm_unseen_falls(self, time_s: float) -> Iterator[tuple[Gesture, int | None]]:
        for person in self._people.values():
            if person.last_seen_s < time_s:
                bodies = [body for other in self._people.values() for body in other.history.iterate_since(time_s)]
                yield from ((gesture, person.id) for gesture in person.update_unseen(time_s, bodies))

    def _classify_hand(self, hands: Hands, row: int, held: Sequence[str] = ()) -> list[str]:
        points_3d = None if hands.keypoints_3d is None else hands.keypoints_3d[row].tolist()
        shape = measure_hand(hands.keypoints[row].tolist(), points_3d)
        if shape.palm_px < MIN_PALM_PX:
            return []
        names = [classify_sign(shape)]
        if self._learned_signs:
            names.append(find_best_match(self._learned_signs, extract_hand_features(shape), held))
        return [name for name in names if name]

    def _detect_held_signs(self, hands: Hands, time_s: float) -> Iterator[tuple[Gesture, int | None]]:
        for row, key in enumerate(range(len(hands)) if hands.ids is None else hands.ids.tolist()):
            wrist, (left, top, right, bottom) = hands.keypoints[row, 0].tolist(), hands.boxes[row].tolist()
            hand = self._hands.setdefault(key, _HandState({}, time_s, wrist))
            is_moving = hand.update_speed(wrist, time_s) > MAX_SIGN_SPEED * max(right - left, bottom - top)
            held = [name for name, trigger in hand.triggers.items() if trigger.hold_start_s is not None]
            signs = self._classify_hand(hands, row, held)
            for name in signs:
                if name not in hand.triggers:
                    hand.triggers[name] = Trigger(self.timing)
            for name, trigger in hand.triggers.items():
                # Only another sign ends a hold at once, because a blurred hand briefly shows no sign.
                condition = name in signs and (trigger.is_latched or not is_moving)
                if trigger.update(condition if signs else None, time_s):
                    trigger.fire()
                    yield Gesture(name, hands.sides[row]), hands.people[row]


def _create_events(detections: list[tuple[Gesture, int | None]], time_s: float, source: str) -> list[Event]:
    return [
        Event("gesture", gesture.name, time_s, source, person_id, {"side": gesture.side, **(gesture.details or {})})
        for gesture, person_id in detections
    ]

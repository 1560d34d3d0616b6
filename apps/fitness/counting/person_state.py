"""The counting state of one tracked person."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median

from edgepose.apps.fitness.counting.body import JOINTS, Body, BodyNormalizer
from edgepose.apps.fitness.counting.cycles import Cycle, CycleDetector
from edgepose.apps.fitness.counting.exercise import Exercise, Keyframes
from edgepose.apps.fitness.counting.measures import BOTH, LEFT, RIGHT, Measure, SideValues
from edgepose.apps.fitness.counting.periodicity import PeriodicityDetector
from edgepose.apps.fitness.counting.recognition import MIN_RANGE_FRACTION, Candidate, ExerciseRecognizer
from edgepose.keypoints.boxes import Box
from edgepose.keypoints.poses import MIN_VISIBLE_SCORE

MIN_FRAME_INTERVAL_S = 1 / 45  # a higher frame rate adds work but no accuracy
POLL_INTERVAL_S = 0.19  # for state that changes slowly: joint visibility and held postures
POLLED_FRAME_COUNT = 64  # about 12 s
MIN_INTERRUPTION_FRAME_COUNT = 3  # polled frames outside the rest posture, which separate two cycles
VISIBILITY_TIMEOUT_S = 0.8  # a joint counts as hidden after this long with a low score
HOLD_FRAME_COUNT, MAX_HOLD_GAP_S = 6, 1.5  # the polled frames that confirm a hold, and the gap that ends it
MIN_VIOLATION_RANGE_FRACTION = 0.7  # within a set, a cycle with this fraction of that range may violate one rule
OTHER_SIDE_TIMEOUT_S = 2.5  # how long a finished arm waits for the other arm
OCCLUDED_SCORE_MARGIN = 0.15  # an arm that scores this much below the other is occluded by the body


class PersonState:
    """Detects one person's cycles and held postures.

    Args:
        track_id: The tracker's id for the person.
        time_s: When the person was first seen.
        exercises: The exercises to detect.
        is_classifying: Whether each movement must also be distinguished from other exercises.
    """

    def __init__(self, track_id: int, time_s: float, exercises: Sequence[Exercise], is_classifying: bool) -> None:
        self.id, self.last_seen_s = track_id, time_s
        self.box: Box = 0.0, 0.0, 0.0, 0.0
        self.recognizer = ExerciseRecognizer()
        self.hidden_joints: set[str] = set()
        self.holds: dict[Exercise, tuple[float, Keyframes]] = {}  # each held posture's start time and latest frames
        self.last_undersized_s = -math.inf  # the end of the last cycle that was too small to count
        self.periodic_cycles: list[Cycle] = []  # repetitions of any movement; the caller consumes them
        self._periodicity = PeriodicityDetector() if is_classifying or exercises[0].periodic else None
        self._is_classifying, self._normalizer = is_classifying, BodyNormalizer()
        self._timed_exercises = [exercise for exercise in exercises if exercise.timed]
        self._detectors = self._active_detectors = [
            CycleDetector(exercise, side)
            for exercise in exercises
            if exercise.motion
            for side in ((LEFT, RIGHT) if exercise.each_side else (BOTH,))
        ]
        self._joint_seen_s = dict.fromkeys(JOINTS, time_s)
        self._polled_bodies: deque[Body] = deque(maxlen=POLLED_FRAME_COUNT)
        self._counted: deque[Candidate] = deque(maxlen=5)
        self._updated_s = self._polled_s = -math.inf

    def update(self, time_s: float, points: list[list[float]], scores: list[float]) -> None:
        """Processes one frame of (17, 2) COCO keypoints in pixels and their (17,) scores."""
        if time_s - self._updated_s < MIN_FRAME_INTERVAL_S:
            return
        self._updated_s = time_s
        body = self._normalizer.update(time_s, points, scores)
        if time_s - self._polled_s >= POLL_INTERVAL_S:
            self._polled_s = time_s
            self._update_visibility(time_s, scores)
            if body is not None:
                self._update_holds(body)
        if body is None:
            return
        cache: dict[Measure, SideValues] = {}
        for detector in self._active_detectors:
            value = detector.signal.update(body, cache)
            if value is not None and (cycle := detector.update(value, body)):
                self._add_cycle(detector.exercise, cycle)
        if self._periodicity:  # it is not needed while a known exercise is being counted
            last = self._counted[-1].cycle if self._counted else None
            is_counting = last is not None and time_s - last.end_s < 2 * last.duration_s
            self.periodic_cycles += self._periodicity.update(body, is_paused=is_counting)

    def flush(self) -> None:
        """Completes any cycle that has nearly returned to rest. Call it when the person leaves or the input ends."""
        for detector in self._detectors:
            if cycle := detector.flush():
                self._add_cycle(detector.exercise, cycle)
        if self._periodicity:
            self.periodic_cycles += self._periodicity.flush()

    def is_waiting_for_other_side(self, time_s: float) -> bool:
        """Returns whether one arm has finished a cycle while the other, which started with it, has not."""
        for candidate in self.recognizer.pending:
            cycle = candidate.cycle
            if candidate.exercise.each_side and time_s - cycle.end_s < OTHER_SIDE_TIMEOUT_S:
                other = next(
                    detector
                    for detector in self._detectors
                    if detector.exercise is candidate.exercise and detector.side != cycle.keyframes.side
                )
                if cycle.start_s - OTHER_SIDE_TIMEOUT_S < other.get_half_range_time_s() < sum(cycle.half_range_s) / 2:
                    return True
        return False

    def get_reference_range(self, exercise: Exercise, time_s: float) -> float:
        """Returns the median range, at most 1, of the recent repetitions of `exercise`; 0 if there are none."""
        ranges = [min(counted.cycle.range, 1.0) for counted in self._counted if counted.exercise is exercise]
        return (
            median(ranges) if ranges and time_s - self._counted[-1].cycle.end_s < self._counted[-1].timeout_s else 0.0
        )

    def record_repetition(self, candidate: Candidate) -> None:
        """Adapts the exercise's detectors to a counted repetition."""
        self._counted.append(candidate)
        for detector in self._detectors:
            if detector.exercise is candidate.exercise:
                detector.set_reference_range(self.get_reference_range(candidate.exercise, candidate.cycle.end_s))

    def _add_cycle(self, exercise: Exercise, cycle: Cycle) -> None:
        keyframes, reference_range = cycle.keyframes, self.get_reference_range(exercise, cycle.start_s)
        max_violation_count = int(0 < MIN_VIOLATION_RANGE_FRACTION * reference_range <= cycle.range)
        violation_count = exercise.count_violations(keyframes, max_violation_count + 1)
        if violation_count > max_violation_count:
            return
        has_violation = violation_count > 0
        if self._is_classifying and not has_violation:
            is_compound = not reference_range and self._is_interrupted(exercise, cycle)
            has_violation = is_compound or exercise.matches_lookalike(keyframes)
        candidate = Candidate(exercise, cycle, has_violation, self._is_classifying)
        if candidate.is_unreliable:
            best_side_score = replace(keyframes, side=BOTH).compute_min_score(exercise.needs)
            if best_side_score > candidate.score + OCCLUDED_SCORE_MARGIN or self._is_too_early(cycle):
                return
        if cycle.range >= MIN_RANGE_FRACTION * reference_range:
            self.recognizer.add_candidate(candidate)
        elif not any(map(candidate.is_duplicate, self._counted)) and not candidate.is_unreliable:
            self.last_undersized_s = cycle.end_s

    def _is_interrupted(self, exercise: Exercise, cycle: Cycle) -> bool:
        """Returns whether the person left the rest posture since the exercise's last pending cycle.

        The cycle is then a part of a compound movement, such as the push-up in a burpee.
        """
        end_times_s = [other.cycle.end_s for other in self.recognizer.pending if other.exercise is exercise]
        since_s = max((end_s for end_s in end_times_s if end_s < cycle.start_s), default=math.inf)
        between = (body for body in self._polled_bodies if since_s < body.time_s < cycle.start_s)
        count = sum(not exercise.allows_rest_posture(body, cycle.keyframes.side) for body in between)
        return count >= MIN_INTERRUPTION_FRAME_COUNT

    def _is_too_early(self, cycle: Cycle) -> bool:
        """Returns whether the cycle follows the last repetition within half of the shortest recent period."""
        turn_times_s = [counted.cycle.turn_s for counted in self._counted]
        periods_s = [after - before for before, after in pairwise(turn_times_s)]
        return bool(periods_s) and cycle.turn_s - turn_times_s[-1] < min(periods_s) / 2

    def _update_visibility(self, time_s: float, scores: list[float]) -> None:
        for name, (left, right) in JOINTS.items():
            if scores[left] > MIN_VISIBLE_SCORE or scores[right] > MIN_VISIBLE_SCORE:
                self._joint_seen_s[name] = time_s
        hidden = {name for name, seen_s in self._joint_seen_s.items() if time_s - seen_s > VISIBILITY_TIMEOUT_S}
        if hidden != self.hidden_joints:
            self.hidden_joints = hidden
            self._active_detectors = [
                detector for detector in self._detectors if hidden.isdisjoint(detector.exercise.needs)
            ]

    def _update_holds(self, body: Body) -> None:
        if self._polled_bodies and body.time_s - self._polled_bodies[-1].time_s > MAX_HOLD_GAP_S:
            self._polled_bodies.clear()
        self._polled_bodies.append(body)
        bodies = list(self._polled_bodies)[-HOLD_FRAME_COUNT:]
        keyframes = Keyframes(bodies, bodies, bodies)
        for exercise in self._timed_exercises:
            start_s, previous = self.holds.get(exercise, (bodies[0].time_s, keyframes))
            if body.time_s - previous.whole[-1].time_s > MAX_HOLD_GAP_S:
                del self.holds[exercise]
                start_s = bodies[0].time_s
            is_visible = len(bodies) == HOLD_FRAME_COUNT and self.hidden_joints.isdisjoint(exercise.needs)
            is_valid = is_visible and not exercise.count_violations(keyframes)
            if is_valid and exercise.matches(keyframes, self._is_classifying):
                self.holds[exercise] = start_s, keyframes

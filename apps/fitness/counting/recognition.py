"""Decides which cycles are repetitions, and of which exercise. All exercises' detectors run on every frame."""

import math
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from edgepose.apps.fitness.counting.cycles import Cycle
from edgepose.apps.fitness.counting.exercise import Exercise

FULL_RANGE_FACTOR = 1.7  # a confident candidate's range is at least this multiple of the exercise's least_range
RELIABLE_SCORE, HIGH_SCORE = 0.6, 0.78  # keypoint scores
MAX_RELIABLE_STEP, MAX_SMOOTH_STEP = 0.65, 0.45  # bounds on `Cycle.max_step`
MIN_RANGE_FRACTION = 0.4  # a cycle under this fraction of the person's reference range is not counted
COMPETITOR_DELAY_S = 0.6  # how much later another exercise's detector may report the same movement
CONFIDENT_TIMEOUT_S, CANDIDATE_TIMEOUT_S = 60.0, 10.0  # how long a confident candidate, and any other, stays pending
NOMINAL_DURATION_S = 4.0  # a slower repetition lengthens those timeouts in proportion
MAX_PENDING_COUNT = 64
# Without a selected exercise, the evidence must also exclude dancing, gestures and other exercises. Typical candidates
# must outvote the others that have this fraction of their range. An atypical but valid one has this weight.
MIN_VOTING_RANGE_FRACTION, ATYPICAL_VOTE_WEIGHT = 0.6, 0.45
MAX_PAIR_RANGE_RATIO, MAX_PAIR_DURATION_RATIO = 1.5, 2.0  # between the two candidates that open a set
MIN_SUSTAINED_COUNT = 4  # valid candidates that open a set even if most of them are unreliable or atypical
MIN_SINGLE_QUALITY = 0.6  # the range times the keypoint score, of a candidate that counts without a second one


@dataclass(frozen=True, eq=False)
class Candidate:
    """A cycle that may be a repetition of an exercise."""

    exercise: Exercise
    cycle: Cycle
    has_violation: bool  # it violates a rule or matches a lookalike, so it counts only between two valid candidates
    is_classifying: bool  # the exercise must be distinguished from others

    @cached_property
    def score(self) -> float:
        """The lowest keypoint score of the exercise's required joints."""
        return self.cycle.keyframes.compute_min_score(self.exercise.needs)

    @cached_property
    def is_unreliable(self) -> bool:
        """Whether low-score keypoints jump between frames, as when the model predicts an occluded hand."""
        return self.score < RELIABLE_SCORE and self.cycle.max_step > MAX_RELIABLE_STEP

    @cached_property
    def is_typical(self) -> bool:
        """Whether it can open a set, together with a second typical candidate."""
        return not self.is_unreliable and self.matches_rules

    @cached_property
    def matches_rules(self) -> bool:
        """Whether it satisfies all of the exercise's rules, however reliable its keypoints are."""
        return not self.has_violation and self.exercise.matches(self.cycle.keyframes, self.is_classifying)

    @cached_property
    def is_confident(self) -> bool:
        """Whether it can count without a second candidate."""
        is_stable = self.score >= HIGH_SCORE or self.cycle.max_step <= MAX_SMOOTH_STEP
        return self.is_typical and is_stable and self.cycle.range >= FULL_RANGE_FACTOR * self.exercise.least_range

    @property
    def time_scale(self) -> float:
        """The factor for this candidate's timeouts, which makes recognition independent of tempo."""
        return max(self.cycle.duration_s / NOMINAL_DURATION_S, 1.0)

    @property
    def timeout_s(self) -> float:
        """How long after its end the next repetition may start."""
        return CANDIDATE_TIMEOUT_S * self.time_scale

    @property
    def rank(self) -> tuple[bool, bool, float]:
        """The sort key among duplicates; higher is better."""
        return self.is_typical, not self.has_violation, self.cycle.range

    def is_duplicate(self, other: "Candidate") -> bool:
        """Returns whether both describe one movement: detected by two exercises, or on both sides of the body."""
        a, b = self.cycle, other.cycle
        if self.exercise is not other.exercise:
            return compute_overlap((a.start_s, a.end_s), (b.start_s, b.end_s)) > 0.5
        if self.is_unreliable or other.is_unreliable:  # a keypoint that jumps to rest and back splits a repetition
            gap_s = max(a.half_range_s[0] - b.half_range_s[1], b.half_range_s[0] - a.half_range_s[1])
            return gap_s < self.exercise.fastest_s * 0.4
        return a.keyframes.side != b.keyframes.side and compute_overlap(a.half_range_s, b.half_range_s) > 0.4


def compute_overlap(a: tuple[float, float], b: tuple[float, float]) -> float:
    """Returns the intersection of two intervals as a fraction of the shorter one; negative if they are disjoint."""
    return (min(a[1], b[1]) - max(a[0], b[0])) / max(min(a[1] - a[0], b[1] - b[0]), 1e-6)


class ExerciseRecognizer:
    """Buffers one person's candidates until their exercise is confirmed, then returns them together."""

    def __init__(self) -> None:
        self.pending: list[Candidate] = []
        self._confirmed: deque[Candidate] = deque(maxlen=4)

    @property
    def likely_exercise(self) -> Exercise | None:
        """The exercise that one more repetition would confirm."""
        return next((candidate.exercise for candidate in reversed(self.pending) if candidate.is_confident), None)

    def add_candidate(self, candidate: Candidate) -> None:
        """Buffers a candidate, unless it duplicates a confirmed or better one."""
        if any(map(candidate.is_duplicate, self._confirmed)):
            return
        duplicates = [other for other in self.pending if other.exercise is candidate.exercise]
        duplicates = [other for other in duplicates if other.is_duplicate(candidate)]
        if all(candidate.rank > other.rank for other in duplicates):
            self.pending = [other for other in self.pending[-MAX_PENDING_COUNT:] if other not in duplicates]
            self.pending.append(candidate)

    def pop_confirmed(self, time_s: float, current: Exercise | None, expected: Collection[Exercise]) -> list[Candidate]:
        """Removes and returns the candidates that are confirmed, and drops those that have timed out.

        Args:
            time_s: The current time; infinity at the end of the input.
            current: The exercise of the open set.
            expected: The exercises that the person has already done, or the one that the user selected.

        Returns:
            Repetitions of one exercise in chronological order, or an empty list.
        """
        groups: dict[Exercise, list[Candidate]] = {}
        for candidate in self.pending:
            groups.setdefault(candidate.exercise, []).append(candidate)
        for exercise, group in sorted(groups.items(), key=lambda item: -_compute_group_score(item[1])):
            if exercise is current:
                is_confirmed = self._continues_set(group, time_s)
            else:
                is_confirmed = self._opens_set(group, time_s, current, expected)
            if is_confirmed:
                group = _select_repetitions(group, is_opening=exercise is not current)
                self._confirmed.extend(group)
                end_s = group[-1].cycle.end_s
                self.pending = [
                    other for other in self.pending if other.exercise is not exercise and other.cycle.turn_s > end_s
                ]
                return group
        self.pending = [
            candidate for group in groups.values() for candidate in group if not _has_expired(candidate, group, time_s)
        ]
        return []

    def _opens_set(
        self, group: list[Candidate], time_s: float, current: Exercise | None, expected: Collection[Exercise]
    ) -> bool:
        """Two typical candidates open a set. One is enough if it is expected, or if no other exercise follows."""
        is_contested = any(
            other.is_confident and other not in group and time_s - other.cycle.end_s < other.timeout_s
            for other in self.pending
        )
        typical = [candidate for candidate in group if candidate.is_typical]
        if is_contested and len(typical) < 3:  # low-score keypoints must not outvote a confident competitor
            typical = [candidate for candidate in typical if candidate.score >= RELIABLE_SCORE]
        ongoing = [other for other in self.pending if other.exercise is current and not other.has_violation]
        if len(typical) < 3:  # two movements that also fit the open set do not end it
            typical = [candidate for candidate in typical if not any(map(candidate.is_duplicate, ongoing))]
        if current is None and not is_contested and _is_sustained(group):
            return True
        is_unexpected = group[0].is_classifying and group[0].exercise not in expected
        if is_unexpected and not _is_mostly_typical(group):
            return False
        for first, second in pairwise(typical):
            if second.cycle.start_s - first.cycle.end_s < first.timeout_s:
                if is_unexpected and len(typical) < 3 and not _are_similar(first.cycle, second.cycle):
                    continue
                is_unambiguous = current is None and first.is_confident and second.is_confident
                return (
                    is_unambiguous and not is_contested
                ) or time_s - second.cycle.end_s >= COMPETITOR_DELAY_S * second.time_scale
        single = next((candidate for candidate in group if candidate.is_confident), None)
        if single is None or current is not None:
            return False
        if expected:
            return single.exercise in expected
        is_distinct = (
            single.cycle.range * single.score >= MIN_SINGLE_QUALITY
            and single.cycle.max_step * single.time_scale <= MAX_RELIABLE_STEP
        )
        return is_distinct and time_s - single.cycle.end_s >= CONFIDENT_TIMEOUT_S * single.time_scale

    def _continues_set(self, group: list[Candidate], time_s: float) -> bool:
        """Within a set an atypical candidate also counts, after a delay in which another exercise can claim it."""
        if any(candidate.is_typical for candidate in group):
            return True
        end_times_s = [candidate.cycle.end_s for candidate in group if not candidate.has_violation]
        is_contested = any(other.is_typical and any(map(other.is_duplicate, group)) for other in self.pending)
        delay_s = CANDIDATE_TIMEOUT_S if is_contested else COMPETITOR_DELAY_S
        return bool(end_times_s) and time_s - min(end_times_s) >= delay_s * group[0].time_scale


def _is_sustained(group: list[Candidate]) -> bool:
    """Returns whether a run of noisy candidates is, as a whole, evidence enough. Small models produce such runs."""
    valid_count = sum(not candidate.has_violation for candidate in group)
    if valid_count < MIN_SUSTAINED_COUNT or valid_count < 0.65 * len(group):
        return False
    weight = sum(1.0 if candidate.is_typical else 0.7 * candidate.matches_rules for candidate in group)
    return weight >= max(2.0, 0.3 * len(group))


def _is_mostly_typical(group: list[Candidate]) -> bool:
    """Small movements, such as getting into position, do not vote."""
    min_range = MIN_VOTING_RANGE_FRACTION * max(
        min(candidate.cycle.range, 1.0) * candidate.is_typical for candidate in group
    )
    voters = [candidate for candidate in group if candidate.cycle.range >= min_range]
    opposition = sum(1.0 if voter.has_violation else ATYPICAL_VOTE_WEIGHT for voter in voters if not voter.is_typical)
    return sum(voter.is_typical for voter in voters) > opposition


def _are_similar(a: Cycle, b: Cycle) -> bool:
    range_ratio, duration_ratio = a.range / b.range, a.duration_s / b.duration_s
    return (
        1 / MAX_PAIR_RANGE_RATIO <= range_ratio <= MAX_PAIR_RANGE_RATIO
        and 1 / MAX_PAIR_DURATION_RATIO <= duration_ratio <= MAX_PAIR_DURATION_RATIO
    )


def _select_repetitions(group: list[Candidate], is_opening: bool) -> list[Candidate]:
    """Sorts a group by time, and drops its small movements and the violations outside its valid candidates."""
    valid = [candidate.cycle for candidate in group if not candidate.has_violation]
    min_range = MIN_RANGE_FRACTION * min(max(cycle.range for cycle in valid), 1.0)
    first_s = min(cycle.end_s for cycle in valid) if is_opening else -math.inf
    last_s = max(cycle.end_s for cycle in valid)
    kept = (
        candidate
        for candidate in group
        if candidate.cycle.range >= min_range and first_s <= candidate.cycle.end_s <= last_s
    )
    return sorted(kept, key=lambda candidate: candidate.cycle.end_s)


def _compute_group_score(group: list[Candidate]) -> float:
    return sum(
        min(candidate.cycle.range, 1.0) * candidate.score * (1.0 if candidate.is_typical else 0.5)
        for candidate in group
    )


def _has_expired(candidate: Candidate, group: list[Candidate], time_s: float) -> bool:
    """A candidate near a confident one of its group is kept as long as that one."""
    end_s = candidate.cycle.end_s
    if time_s - end_s < candidate.timeout_s:
        return False
    return not any(
        other.is_confident
        and abs(other.cycle.end_s - end_s) < other.timeout_s
        and time_s - other.cycle.end_s < CONFIDENT_TIMEOUT_S * other.time_scale
        for other in group
    )

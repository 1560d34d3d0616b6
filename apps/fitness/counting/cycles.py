"""Segments an exercise's signal into cycles: from rest to the turning point and back.

The signal is in units of a nominal repetition and has no fixed zero. Only its rises and falls are used, so the result
does not depend on the body, the view or the initial posture.
"""

import math
from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter

from edgepose.apps.fitness.counting.body import Body
from edgepose.apps.fitness.counting.exercise import Exercise, Keyframes
from edgepose.apps.fitness.counting.measures import Measure, SideValues, parse_measure

# Fractions of the outward movement. A full return ends a cycle at once, and a partial one once it has stopped.
FULL_RETURN_FRACTION, PARTIAL_RETURN_FRACTION = 0.92, 0.55
# A return has stopped when the signal rises again by this fraction of it, or stays above its minimum for this long.
REVERSAL_FRACTION, STALL_TIMEOUT_S = 0.25, 0.5
MAX_CYCLE_DURATION_S = 60.0
OUTLIER_DROP = 0.5  # a drop between frames that exceeds the fastest repetition's by this much is a suspected outlier
MIN_ADAPTED_FRACTION = 0.55  # when a person's repetitions appear small, this fraction of their range is enough
ENDPOINT_FRACTION = 0.2  # a frame within this fraction of the range from an endpoint may be its keyframe
ENDPOINT_KEYFRAME_COUNT, WHOLE_KEYFRAME_COUNT = 5, 12

Sample = tuple[float, Body]  # the signal's value, and the frame that it was computed from


@dataclass(frozen=True, eq=False)
class Cycle:
    """One movement from rest to the turning point and back."""

    samples: list[Sample]  # the value is 0 at rest
    range: float
    turn_s: float
    half_range_s: tuple[float, float]  # when the signal crossed half of its range, outward and on the return
    keyframes: Keyframes

    @property
    def start_s(self) -> float:
        return self.samples[0][1].time_s

    @property
    def end_s(self) -> float:
        return self.samples[-1][1].time_s

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s

    @property
    def max_step(self) -> float:
        """The largest change between consecutive frames, as a fraction of the range."""
        return max(abs(after[0] - before[0]) for before, after in pairwise(self.samples)) / self.range


class MotionSignal:
    """The mean of an exercise's normalized measures. It stays continuous when a measure appears or disappears."""

    def __init__(self, exercise: Exercise, side: int) -> None:
        self._terms = [
            (index, parse_measure(text), 1 / amplitude)
            for index, (text, amplitude) in enumerate(exercise.motion.items())
        ]
        self._offsets: list[float | None] = [None] * len(self._terms)
        self._side, self._value = side, 0.0

    def update(self, body: Body, cache: dict[Measure, SideValues]) -> float | None:
        """Returns the signal's value, or None if no measure is visible. All signals share one `cache` per frame."""
        offsets, visible, total, count = self._offsets, [], 0.0, 0
        for index, measure, gain in self._terms:
            values = cache.get(measure)
            if values is None:
                values = cache[measure] = measure.evaluate(body)
            value = values[self._side]
            if value is not None:
                value *= gain
                visible.append((index, value))
                offset = offsets[index]
                if offset is not None:
                    total += value + offset
                    count += 1
        if not visible:
            return None
        if count:
            self._value = total / count
        for index, value in visible:
            offsets[index] = self._value - value
        return self._value


class CycleDetector:
    """Detects the cycles of one exercise, on one side of the body or on both.

    Args:
        exercise: A counted exercise.
        side: `LEFT`, `RIGHT` or `BOTH`.
    """

    def __init__(self, exercise: Exercise, side: int) -> None:
        self.exercise, self.side, self.signal = exercise, side, MotionSignal(exercise, side)
        self.set_reference_range(0.8)
        self._window_s = exercise.fastest_s / 3  # of the median filter
        self._window_values: deque[float] = deque()
        self._window_bodies: deque[Body] = deque()
        self._suspected_outliers: list[Sample] = []
        self._samples: list[Sample] = []  # filtered, starting at the minimum
        self._peak_index = self._trough_index = 0  # the maximum, and the minimum after it

    def set_reference_range(self, reference_range: float) -> None:
        """Adapts the thresholds to the range of this person's recent repetitions."""
        least_range = self.exercise.least_range
        self._reference_range = reference_range
        self._min_range = max(
            min(least_range, MIN_ADAPTED_FRACTION * reference_range), MIN_ADAPTED_FRACTION * least_range
        )

    def update(self, value: float, body: Body) -> Cycle | None:
        """Adds a sample, and returns the cycle that it completes, if any.

        A pose model that loses a raised limb predicts it at rest, so a sudden drop is accepted only once it has lasted.
        """
        if not self._is_outlier(value, body):
            self._suspected_outliers.clear()
            return self._filter_sample(value, body)
        self._suspected_outliers.append((value, body))
        has_lasted = body.time_s - self._window_bodies[-1].time_s >= self.exercise.fastest_s
        return self._accept_outliers() if has_lasted else None

    def flush(self) -> Cycle | None:
        """Returns the cycle that the end of the input completes, if any."""
        if cycle := self._accept_outliers():
            return cycle
        while len(self._window_values) > 1:
            self._window_values.popleft()
            self._window_bodies.popleft()
            if cycle := self._add_sample(self._compute_median()):
                return cycle
        return self._close_cycle() if self._samples and self._has_returned() else None

    def get_half_range_time_s(self) -> float:
        """Returns when the movement in progress crossed half of its range, or infinity at rest."""
        if not self._samples:
            return math.inf
        low, peak = self._samples[0][0], self._samples[self._peak_index][0]
        if peak - low < self._min_range:
            return math.inf
        return next(body.time_s for value, body in self._samples if value >= (low + peak) / 2)

    def _is_outlier(self, value: float, body: Body) -> bool:
        """Returns whether the value drops faster than a body can move, during a movement that is past half range."""
        if not self._window_values or (drop := self._window_values[-1] - value) <= OUTLIER_DROP:
            return False
        accepted_s, outliers = self._window_bodies[-1].time_s, self._suspected_outliers
        interval_s = body.time_s - (outliers[-1][1].time_s if outliers else accepted_s)
        max_drop = OUTLIER_DROP + math.pi * interval_s / self.exercise.fastest_s
        return drop > max_drop and accepted_s - self.get_half_range_time_s() >= self._window_s

    def _accept_outliers(self) -> Cycle | None:
        outliers, self._suspected_outliers = self._suspected_outliers, []
        cycles = [self._filter_sample(*sample) for sample in outliers]
        return next(filter(None, cycles), None)

    def _filter_sample(self, value: float, body: Body) -> Cycle | None:
        values, bodies = self._window_values, self._window_bodies
        values.append(value)
        bodies.append(body)
        while body.time_s - bodies[0].time_s > self._window_s:
            values.popleft()
            bodies.popleft()
        return self._add_sample(self._compute_median())

    def _compute_median(self) -> Sample:
        """Returns the window's median with its central frame, so that timestamps do not lag."""
        values = list(self._window_values)
        skipped = 1 - len(values) % 2
        half = (len(values) - skipped) // 2
        return sorted(values[skipped:])[half], self._window_bodies[skipped + half]

    def _add_sample(self, sample: Sample) -> Cycle | None:
        samples, (value, body) = self._samples, sample
        samples.append(sample)
        if value < samples[self._trough_index][0]:
            self._trough_index = len(samples) - 1
        low, peak, (trough, trough_body) = samples[0][0], samples[self._peak_index][0], samples[self._trough_index]
        descent = peak - trough
        if descent >= self._min_range and self._has_returned():
            has_stalled = body.time_s - trough_body.time_s >= STALL_TIMEOUT_S
            has_reversed = value - trough >= REVERSAL_FRACTION * descent
            if has_stalled or has_reversed or descent >= FULL_RETURN_FRACTION * (peak - low):
                return self._close_cycle()
        if value <= low:
            self._samples, self._peak_index, self._trough_index = [sample], 0, 0
        elif value >= peak:
            self._peak_index = self._trough_index = len(samples) - 1
        if body.time_s - self._samples[0][1].time_s > MAX_CYCLE_DURATION_S:
            self._reset_samples(samples[len(samples) // 2 :])
        return None

    def _has_returned(self) -> bool:
        peak = self._samples[self._peak_index][0]
        ascent, descent = peak - self._samples[0][0], peak - self._samples[self._trough_index][0]
        min_descent = PARTIAL_RETURN_FRACTION * min(ascent, self._reference_range)
        return min(ascent, descent) >= self._min_range and descent >= min_descent

    def _reset_samples(self, samples: list[Sample]) -> None:
        values = [value for value, _ in samples]
        first = values.index(min(values))
        peak = values.index(max(values[first:]), first)
        trough = values.index(min(values[peak:]), peak)
        self._samples, self._peak_index, self._trough_index = samples[first:], peak - first, trough - first

    def _close_cycle(self) -> Cycle | None:
        cycle = extract_cycle(self._samples[: self._trough_index + 1], self._peak_index, self.side)
        self._reset_samples(self._samples[self._trough_index :])
        return cycle if cycle.half_range_s[1] - cycle.half_range_s[0] >= self._window_s else None


def extract_cycle(samples: list[Sample], peak_index: int, side: int) -> Cycle:
    """Extracts the cycle around a peak, without any pause or set-up movement before it.

    Args:
        samples: The signal from one minimum to the next.
        peak_index: The index of the maximum, which must be above both ends.
        side: The side of the body that the signal measures.

    Returns:
        The cycle.
    """
    rest, peak, end = samples[0][0], samples[peak_index][0], samples[-1][0]
    if end - rest > ENDPOINT_FRACTION * (peak - rest):  # the samples begin with a move into the rest position
        rest = end
    amplitude = peak - rest
    fractions = [(value - rest) / amplitude for value, _ in samples]
    last_index = len(fractions) - 1

    def find_crossings(threshold: float) -> tuple[int, int]:
        before = next(index for index in range(peak_index, -1, -1) if fractions[index] <= threshold)
        after = (index for index in range(peak_index, last_index) if fractions[index] <= threshold)
        return before, next(after, last_index)

    def interpolate_time_s(outer: int, inner: int) -> float:
        outer_s, inner_s = samples[outer][1].time_s, samples[inner][1].time_s
        return outer_s + (inner_s - outer_s) * (0.5 - fractions[outer]) / (fractions[inner] - fractions[outer])

    first, last = find_crossings(0.15)
    while first > 0 and fractions[first - 1] <= fractions[first] > 0.05:
        first -= 1
    while last < last_index and fractions[last + 1] <= fractions[last] > 0.05:
        last += 1
    rising, falling = find_crossings(0.5)
    trimmed = [(value - rest, body) for value, body in samples[first : last + 1]]
    ranked, margin = sorted(trimmed, key=itemgetter(0)), ENDPOINT_FRACTION * amplitude
    keyframes = Keyframes(
        rest=[body for value, body in ranked[:ENDPOINT_KEYFRAME_COUNT] if value <= margin],
        turn=[body for value, body in ranked[-ENDPOINT_KEYFRAME_COUNT:] if value >= amplitude - margin],
        whole=[body for _, body in trimmed[:: math.ceil(len(trimmed) / WHOLE_KEYFRAME_COUNT)]],
        side=side,
    )
    turn_s = sum(samples[index][1].time_s for index in find_crossings(0.85)) / 2
    half_range_s = interpolate_time_s(rising, rising + 1), interpolate_time_s(falling, falling - 1)
    return Cycle(trimmed, amplitude, turn_s, half_range_s, keyframes)

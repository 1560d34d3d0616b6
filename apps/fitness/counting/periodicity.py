"""Detects any repeated movement from the pose sequence alone, without an exercise definition.

The recent poses are analyzed in windows of geometrically increasing length, so no tempo is assumed. In each window,
the first principal component of the poses is the movement's signal. An excursion of that signal is a repetition if it
passes through the same poses as an adjacent excursion.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from edgepose.apps.fitness.counting.body import JOINTS, Body
from edgepose.apps.fitness.counting.cycles import Cycle, extract_cycle
from edgepose.apps.fitness.counting.measures import BOTH
from edgepose.keypoints.poses import MIN_VISIBLE_SCORE

_LEFT_INDICES, _RIGHT_INDICES = (
    [JOINTS[name][side] for name in ("shoulder", "hip", "elbow", "wrist", "knee", "ankle")] for side in (0, 1)
)
_PAIR_COUNT = len(_LEFT_INDICES)
_FEATURE_COUNT = 4 * _PAIR_COUNT + 2


@dataclass(frozen=True)
class PeriodicityConfig:
    """The detector's thresholds. Distances are Euclidean norms of pose features, in meters."""

    windows_s: tuple[float, ...] = (64.0, 38.0, 23.0, 14.0, 8.5, 5.0, 3.0, 1.8)  # each must span two repetitions
    window_sample_count: int = 64
    polls_per_window: int = 16  # a long window changes slowly, so it is analyzed less often
    min_poll_interval_s: float = 0.2
    min_amplitude_m: float = 0.18  # above keypoint noise and fidgeting
    min_prominence: float = 0.35  # of an excursion, as a fraction of the window's range
    min_return_fraction: float = 0.75  # of the outward movement, to complete the newest excursion
    min_final_return_fraction: float = 0.5  # the same, at the end of the input
    max_pose_distance: float = 0.6  # between two repetitions' corresponding poses, as a fraction of their amplitude
    max_continuing_pose_distance: float = 0.8  # the same, once the window contains a counted repetition
    max_duration_ratio: float = 2.5  # between two repetitions
    min_sample_count: int = 5  # in one repetition; fewer cannot be told from noise
    max_step: float = 0.7  # between samples, as a fraction of the amplitude; more is a keypoint error or a cut
    # Right after a repetition, a movement under these fractions of its amplitude or duration is ignored.
    min_relative_amplitude: float = 0.4
    min_relative_duration: float = 0.4


@dataclass(frozen=True, eq=False)
class _Excursion:
    """A movement from one minimum of a window's signal to the next."""

    start: int  # sample indices
    peak: int
    end: int
    amplitude_m: float
    duration_s: float  # between the half-amplitude crossings
    poses: np.ndarray  # (4, features): at half amplitude outward, the peak, half amplitude on the return, and the end


class PeriodicityDetector:
    """Detects one person's repetitions of any movement. The first is reported together with the second."""

    def __init__(self, config: PeriodicityConfig | None = None) -> None:
        self._config = config or PeriodicityConfig()
        self._bodies: list[Body] = []
        self._times_s: list[float] = []
        self._sums = np.zeros((1, _FEATURE_COUNT))  # row i is the sum of the features of the first i bodies
        self._row_count = 1
        self._held_offsets = np.full((2 * _PAIR_COUNT, 2), np.nan)
        self._next_polls_s = [-math.inf] * len(self._config.windows_s)
        self._next_poll_s = -math.inf
        self._last_cycle: Cycle | None = None
        self._last_axis, self._last_amplitude_m = np.zeros(_FEATURE_COUNT), 0.0
        self._reference_amplitude_m = 0.0  # of the first repetition of a sequence; its range is 1

    def update(self, body: Body, is_paused: bool = False) -> list[Cycle]:
        """Adds a frame, and returns the newly confirmed repetitions, oldest first. `is_paused` defers the analysis."""
        self._bodies.append(body)
        self._times_s.append(time_s := body.time_s)
        if time_s < self._next_poll_s:
            return []
        config, cycles = self._config, []
        self._next_poll_s = time_s + config.min_poll_interval_s
        self._accumulate_features()
        for index, window_s in enumerate(config.windows_s):
            if time_s >= self._next_polls_s[index] and not is_paused:
                self._next_polls_s[index] = time_s + window_s / config.polls_per_window
                cycles += self._analyze_window(window_s, is_final=False)
        return cycles

    def flush(self) -> list[Cycle]:
        """Returns the repetitions that the end of the input confirms."""
        if self._next_poll_s == -math.inf:  # no frame has arrived since the last flush
            return []
        self._accumulate_features()
        self._next_poll_s, config = -math.inf, self._config
        return [cycle for window_s in config.windows_s for cycle in self._analyze_window(window_s, is_final=True)]

    def _accumulate_features(self) -> None:
        if not (bodies := self._bodies[self._row_count - 1 :]):
            return
        if self._row_count + len(bodies) > len(self._sums):  # drop what no window covers, and reserve more rows
            first = min(bisect_left(self._times_s, self._times_s[-1] - self._config.windows_s[0]), self._row_count - 1)
            del self._bodies[:first], self._times_s[:first]
            kept = self._sums[first : self._row_count]
            self._sums, self._row_count = np.vstack([kept, np.empty((len(bodies) + 256, _FEATURE_COUNT))]), len(kept)
        sums = self._sums[self._row_count - 1] + self._extract_features(bodies).cumsum(0)
        self._sums[self._row_count : self._row_count + len(bodies)] = sums
        self._row_count += len(bodies)

    def _extract_features(self, bodies: list[Body]) -> np.ndarray:
        """Returns (N, features) in meters: the torso's position, and each joint pair's mean and absolute difference.

        Exchanging left and right changes no feature, so alternating limbs make one repetition each.
        """
        indices = _LEFT_INDICES + _RIGHT_INDICES
        points = np.array([body.points for body in bodies])[:, indices]
        is_visible = np.array([body.scores for body in bodies])[:, indices, None] > MIN_VISIBLE_SCORE
        points = (points - [[body.origin] for body in bodies]) / [[[body.scale]] for body in bodies]
        centers = points[:, [0, 1, _PAIR_COUNT, _PAIR_COUNT + 1]].mean(1)
        offsets = points - centers[:, None]
        held = np.where(np.isnan(self._held_offsets), offsets[0], self._held_offsets)
        for row in range(len(bodies)):  # a hidden joint keeps its last position relative to the torso
            held = offsets[row] = np.where(is_visible[row], offsets[row], held)
        self._held_offsets = held
        left, right = offsets[:, :_PAIR_COUNT], offsets[:, _PAIR_COUNT:]
        pairs = np.hstack([left + right, np.abs(left - right)]).reshape(len(bodies), -1) / math.sqrt(2)
        return np.hstack([centers, pairs])

    def _analyze_window(self, window_s: float, is_final: bool) -> list[Cycle]:
        config, frame_count = self._config, len(self._bodies)
        first = bisect_left(self._times_s, self._times_s[-1] - window_s) if frame_count else 0
        sample_count = min(config.window_sample_count, frame_count - first)
        if sample_count < 2 * config.min_sample_count:
            return []
        edges = first + np.arange(sample_count + 1) * (frame_count - first) // sample_count
        poses = np.diff(self._sums[edges], axis=0) / np.diff(edges)[:, None]  # averaging prevents aliasing
        centered = poses - poses.mean(0)
        covariance = centered.T @ centered / sample_count
        if covariance.trace() < (config.min_amplitude_m / 4) ** 2:
            return []
        axis = _compute_principal_axis(covariance)
        signal = centered @ axis
        bodies = [self._bodies[index] for index in ((edges[:-1] + edges[1:] - 1) // 2).tolist()]
        last_cycle = self._last_cycle
        is_continuing = last_cycle is not None and last_cycle.end_s > bodies[0].time_s
        # The signal is low at rest: at the pose where the last repetition ended or, failing that, in the first pose.
        if is_continuing and abs(alignment := axis @ self._last_axis) > 0.5:
            sign = math.copysign(1, alignment)
        else:
            sign = math.copysign(1, signal.max() + signal.min() - 2 * signal[0])
        values = (sign * signal).tolist()
        excursions = self._find_excursions(values, poses, bodies, is_final)
        repeated = dict.fromkeys(
            excursion for pair in pairwise(excursions) if self._match(*pair, is_continuing) for excursion in pair
        )
        cycles: list[Cycle] = []
        for excursion in repeated:
            if excursion.end < len(bodies) and self._is_new(bodies[excursion.peak].time_s, excursion):
                span = range(excursion.start, excursion.end + 1)
                amplitude_m = excursion.amplitude_m
                if not (is_continuing or cycles):
                    self._reference_amplitude_m = amplitude_m
                samples = [(values[index] / self._reference_amplitude_m, bodies[index]) for index in span]
                cycle = extract_cycle(samples, excursion.peak - excursion.start, BOTH)
                if self._last_cycle is None or cycle.half_range_s[0] > self._last_cycle.half_range_s[1]:
                    cycles.append(cycle)
                    self._last_cycle, self._last_axis, self._last_amplitude_m = cycle, sign * axis, amplitude_m
        return cycles

    def _is_new(self, peak_s: float, excursion: _Excursion) -> bool:
        """Returns whether an excursion follows the last repetition, and is not a minor movement right after it."""
        if (last := self._last_cycle) is None:
            return True
        is_minor = (
            excursion.amplitude_m < self._config.min_relative_amplitude * self._last_amplitude_m
            or excursion.duration_s < self._config.min_relative_duration * (last.half_range_s[1] - last.half_range_s[0])
        )
        return peak_s > last.end_s + is_minor * 2 * last.duration_s

    def _find_excursions(
        self, values: list[float], poses: np.ndarray, bodies: list[Body], is_final: bool
    ) -> list[_Excursion]:
        config, excursions = self._config, []
        extrema = _find_extrema(
            values, max(config.min_prominence * (max(values) - min(values)), config.min_amplitude_m)
        )
        min_return_fraction = config.min_final_return_fraction if is_final else config.min_return_fraction
        if len(extrema) < 5 - is_final:
            return []
        for start, peak, end in zip(extrema[:-2:2], extrema[1::2], extrema[2::2], strict=False):
            ascent, descent = values[peak] - values[start], values[peak] - values[end]
            if end == len(values) - 1 and descent < min_return_fraction * ascent:
                break
            half = values[peak] - min(ascent, descent) / 2
            rising = next(index for index in range(peak, start - 1, -1) if values[index] < half)
            falling = next(index for index in range(peak, end + 1) if values[index] < half)
            max_step = max(abs(after - before) for before, after in pairwise(values[start : end + 1]))
            amplitude_m = max(ascent, descent)
            if end - start >= config.min_sample_count and max_step <= config.max_step * amplitude_m:
                outward, back = (
                    poses[outer]
                    + (poses[inner] - poses[outer]) * (half - values[outer]) / (values[inner] - values[outer])
                    for outer, inner in ((rising, rising + 1), (falling, falling - 1))
                )
                duration_s = bodies[falling].time_s - bodies[rising].time_s
                key_poses = np.array([outward, poses[peak], back, poses[start if ascent > descent else end]])
                excursions.append(_Excursion(start, peak, end, amplitude_m, duration_s, key_poses))
        if is_final and len(extrema) <= 5 and [excursion.start for excursion in excursions] == extrema[:1]:
            # The input ends near the second turning point. That is no repetition, but it can confirm the first one.
            first, start, peak = excursions[0], extrema[2], extrema[3]
            key_poses = poses[[peak, start]]
            pair_poses = np.array([first.poses[1], poses[first.start]])
            amplitude_m = values[peak] - values[start]
            excursions = [
                replace(first, poses=pair_poses),
                _Excursion(start, peak, len(values), amplitude_m, first.duration_s, key_poses),
            ]
        return excursions

    def _match(self, first: _Excursion, second: _Excursion, is_continuing: bool) -> bool:
        config = self._config
        max_distance = config.max_continuing_pose_distance if is_continuing else config.max_pose_distance
        if max(first.duration_s, second.duration_s) > config.max_duration_ratio * min(
            first.duration_s, second.duration_s
        ):
            return False
        distance_m = np.linalg.norm(first.poses - second.poses, axis=1).mean()
        return bool(distance_m < max_distance * min(first.amplitude_m, second.amplitude_m))


def _compute_principal_axis(covariance: np.ndarray) -> np.ndarray:
    """Returns the unit eigenvector of the largest eigenvalue, by power iteration, which is faster than `eigh`."""
    for _ in range(4):
        covariance = covariance @ covariance
        covariance /= covariance.trace()
    axis = covariance[covariance.diagonal().argmax()]
    return axis / math.sqrt(axis @ axis)


def _find_extrema(values: list[float], prominence: float) -> list[int]:
    """Returns the indices of alternating minima and maxima that differ by `prominence`, starting with a minimum."""
    extrema, direction = [0], -1
    for index, value in enumerate(values):
        change = (value - values[extrema[-1]]) * direction
        if change > 0:
            extrema[-1] = index
        elif change < -prominence:
            extrema.append(index)
            direction = -direction
    return extrema

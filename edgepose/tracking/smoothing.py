"""The One Euro filter (Casiez, Roussel and Vogel, 2012): low jitter at rest, and low lag in motion."""

import math

import numpy as np

MIN_CUTOFF_HZ = 0.4
CUTOFF_HZ_PER_SPEED = 30.0  # the cutoff's increase per body size per second
DERIVATIVE_CUTOFF_HZ = 1.0


class OneEuroFilter:
    """Smooths (K, 2) points by their timestamps. Speeds are in body sizes, so it is independent of distance."""

    def __init__(self, points: np.ndarray, time_s: float) -> None:
        self._points, self._time_s = _to_complex(points), time_s
        self._velocity = np.zeros_like(self._points)

    def __call__(self, points: np.ndarray, time_s: float, size_px: float) -> np.ndarray:
        """Returns the filtered points at `time_s`, for a body of `size_px`."""
        elapsed_s, observed = time_s - self._time_s, _to_complex(points)
        if elapsed_s <= 0:
            self._points = observed
            return points
        radians_per_hz = 2 * math.pi * elapsed_s
        decay = 1 / (1 + radians_per_hz * DERIVATIVE_CUTOFF_HZ)
        step = observed - self._points
        self._velocity *= decay
        self._velocity += step * ((1 - decay) / elapsed_s)
        divisors = np.abs(self._velocity)
        divisors *= radians_per_hz * CUTOFF_HZ_PER_SPEED / size_px
        divisors += 1 + radians_per_hz * MIN_CUTOFF_HZ
        self._points, self._time_s = observed - step / divisors, time_s
        return self._points.view(np.float64)


def _to_complex(points: np.ndarray) -> np.ndarray:
    """Returns (K, 2) points as (K, 1) complex numbers, which need no broadcasting and fewer numpy calls."""
    return np.ascontiguousarray(points, np.float64).view(np.complex128)

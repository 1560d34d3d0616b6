import numpy as np
import pytest

from edgepose.tracking.smoothing import OneEuroFilter


def measure_lag_px(fps, size_px):
    """Returns the lag behind a point that moves one body size a second."""
    smoother = OneEuroFilter(np.zeros((1, 2)), 0.0)
    for time_s in np.arange(1, 2 * fps + 1) / fps:
        smoothed = smoother(np.array([[size_px * time_s, 0.0]]), time_s, size_px)
    return 2 * size_px - smoothed[0, 0]


def test_lag_is_small_and_independent_of_frame_rate_and_distance():
    assert 0 < measure_lag_px(30, 300) < 3
    assert measure_lag_px(10, 300) == pytest.approx(measure_lag_px(60, 300), abs=0.3)
    assert measure_lag_px(30, 900) == pytest.approx(3 * measure_lag_px(30, 300))


def test_repeated_timestamp_returns_input():
    assert OneEuroFilter(np.zeros((1, 2)), 1.0)(np.ones((1, 2)), 1.0, 100).tolist() == [[1, 1]]

"""The lifter's state for one track: recent keypoints, bone proportions and the output filter."""

import math
from bisect import bisect_left

import numpy as np

from edgepose.keypoints.skeleton import COCO
from edgepose.spatial.body import SEGMENTS, TO_JOINTS, TO_SEGMENTS, compute_standing_height, make_segment_table
from edgepose.spatial.window import LAGS_S

HISTORY_S = 1.05
# Time constants of the output's alpha-beta filter in x, y and z. Depth amplifies 2D jitter, so it is noisiest.
_SMOOTHING_TIME_S = np.array([0.028, 0.028, 0.042], np.float32)
_VELOCITY_DECAY_S = 0.15

# In one frame, a short bone looks like a foreshortened one. A track's proportions are therefore averaged over time,
# and divided out of the network's input. These are the mean lengths of its training data, for the default height.
_MEAN_LENGTHS_M = make_segment_table(
    1, neck=0.183, spine=0.513, shoulders=0.365, upper_arm=0.295, forearm=0.275, thigh=0.411, shin=0.432
)
_IS_ADAPTED = make_segment_table(spine=1, shoulders=1, upper_arm=1, forearm=1, thigh=1, shin=1)
_ADAPTATION_GAIN = 0.7  # under 1, because the estimate feeds back into itself
_PRIOR_FRAME_COUNT = 8  # the weight of the mean proportions
_MAX_FRAME_COUNT = 300  # older frames are forgotten exponentially
_MAX_LOG_RATIO = 0.35


def _build_scale_matrix() -> np.ndarray:
    """Return the map from measured log length ratios to log scales, which are symmetric and preserve height."""
    names = np.array([name.removeprefix("left_").removeprefix("right_") for name in SEGMENTS])
    average_sides = (names[:, None] == names) / (names[:, None] == names).sum(0)
    height_fractions = compute_standing_height(np.diag(_MEAN_LENGTHS_M * _IS_ADAPTED))
    remove_height = np.eye(len(SEGMENTS)) - np.outer(height_fractions / height_fractions.sum(), _IS_ADAPTED)
    return (_ADAPTATION_GAIN * (average_sides * _IS_ADAPTED) @ remove_height).astype(np.float32)


_TO_LOG_SCALES = _build_scale_matrix()
_SEGMENT_JOINTS = (TO_SEGMENTS != 0).astype(np.float32)


class TrackHistory:
    """For each frame, call `add` before the network and `finish` after it."""

    def __init__(self) -> None:
        self.times_s: list[float] = []
        self._rays: list[np.ndarray] = []
        self._joints: np.ndarray | None = None
        self._velocity = np.zeros((len(COCO), 3), np.float32)
        self._frame_count = 0
        self._log_ratios = np.zeros(len(SEGMENTS), np.float32)  # measured over mean lengths
        self._scales = self._is_visible = np.ones(len(SEGMENTS), np.float32)

    def add(self, rays: np.ndarray, time_s: float) -> tuple[list[np.ndarray], float]:
        """Append a frame. A gap or a step back in time clears the history.

        Args:
            rays: (3, 17) float32: (x, y, 1) for a visible joint, else zeros.
            time_s: The frame's timestamp.

        Returns:
            The rays with mean proportions that are nearest to each of `LAGS_S`, and the age of the oldest.
        """
        times = self.times_s
        expired_count = len(times) if times and time_s <= times[-1] else bisect_left(times, time_s - HISTORY_S)
        del times[:expired_count], self._rays[:expired_count]
        if not times:
            self._joints, self._frame_count = None, 0
            self._log_ratios[:] = 0
        self._is_visible = (1 - rays[2]) @ _SEGMENT_JOINTS == 0
        self._scales = np.exp(self._log_ratios @ _TO_LOG_SCALES * self._is_visible)
        adapted = rays @ TO_SEGMENTS / self._scales @ TO_JOINTS * rays[2]
        adapted[2] = rays[2]
        times.append(time_s)
        self._rays.append(adapted)
        window = [adapted]
        for lag_s in LAGS_S[1:]:
            # The microsecond breaks ties, which timestamp rounding would otherwise break at random.
            target_s = time_s - lag_s - 1e-6
            index = bisect_left(times, target_s)
            index -= index > 0 and target_s - times[index - 1] < times[index] - target_s
            window.append(self._rays[index])
        return window, time_s - times[index]

    def finish(self, joints: np.ndarray | None) -> np.ndarray:
        """Restore the track's proportions to the network's output, update them, and filter the result.

        Args:
            joints: (17, 3) meters in camera coordinates, or None if the frame cannot be lifted.

        Returns:
            (17, 3) meters relative to the mid-hip; NaN for None.
        """
        if joints is None:
            self._joints = None
            return np.full((len(COCO), 3), np.nan, np.float32)
        segments = joints.T @ TO_SEGMENTS * self._scales
        log_ratios = 0.5 * np.log((segments * segments).sum(0) / _MEAN_LENGTHS_M**2 + 1e-9)
        self._frame_count = min(self._frame_count + 1, _MAX_FRAME_COUNT)
        errors = np.fmin(np.fmax(log_ratios, -_MAX_LOG_RATIO), _MAX_LOG_RATIO) - self._log_ratios
        self._log_ratios += errors * self._is_visible / (self._frame_count + _PRIOR_FRAME_COUNT)
        joints = (segments[:, 1:] @ TO_JOINTS[1:]).T  # segment 0 is the mid-hip's position
        if self._joints is None:
            self._velocity[:] = 0
        else:
            elapsed_s = self.times_s[-1] - self.times_s[-2]
            residual = joints - self._joints - self._velocity * elapsed_s
            retained = np.exp(-elapsed_s / _SMOOTHING_TIME_S)
            joints -= retained * residual
            self._velocity *= math.exp(-elapsed_s / _VELOCITY_DECAY_S)
            self._velocity += residual * ((1 - float(retained[2])) ** 2 / 2 / elapsed_s)
        self._joints = joints
        return joints

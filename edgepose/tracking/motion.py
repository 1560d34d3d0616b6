"""Constant-velocity prediction of a person's box, and the crop that follows it."""

import math
from typing import NamedTuple

from edgepose.keypoints import boxes
from edgepose.keypoints.boxes import Box
from edgepose.tracking.config import TrackerConfig


class MotionState(NamedTuple):
    """A box at a point in time, and its velocity in pixels per second."""

    box: Box
    time_s: float
    velocity: tuple[float, float] = (0.0, 0.0)

    def advance(self, box: Box, time_s: float, time_constant_s: float) -> "MotionState":
        """Returns the state after observing `box`, with the velocity low-pass filtered."""
        if time_s <= self.time_s:
            return MotionState(box, time_s, self.velocity)
        (x0, y0), (x1, y1), (vx, vy) = boxes.get_center(self.box), boxes.get_center(box), self.velocity
        span_s = time_constant_s + (time_s - self.time_s)
        return MotionState(
            box, time_s, ((vx * time_constant_s + x1 - x0) / span_s, (vy * time_constant_s + y1 - y0) / span_s)
        )

    def extrapolate(self, box: Box, time_s: float, max_lead_s: float) -> Box:
        """Returns `box` translated by the motion until `time_s`, over at most `max_lead_s`."""
        lead_s = min(time_s - self.time_s, max_lead_s)
        return boxes.translate_box(box, self.velocity[0] * lead_s, self.velocity[1] * lead_s)


class CropStabilizer:
    """Chooses a track's crop box: it grows at once, shrinks gradually, and ignores small changes."""

    def __init__(self, box: Box, config: TrackerConfig) -> None:
        self.box = self._bounds = box
        self._config = config

    def update(self, motion: MotionState, score: float, time_s: float) -> Box:
        """Returns the crop box for the frame at `time_s`, given the last observation's motion and score."""
        config = self._config
        target = motion.extrapolate(motion.box, time_s, config.max_crop_lead_s)
        time_constant_s = config.crop_shrink_s if score >= config.high_score else config.low_score_crop_shrink_s
        decay = math.exp((motion.time_s - time_s) / time_constant_s)
        left, top, right, bottom = (new + (old - new) * decay for new, old in zip(target, self._bounds, strict=True))
        self._bounds = min(left, target[0]), min(top, target[1]), max(right, target[2]), max(bottom, target[3])
        if boxes.compute_distance(self._bounds, self.box) > config.crop_dead_band:
            self.box = self._bounds
        return self.box

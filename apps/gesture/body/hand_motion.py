"""Detects a hand that oscillates while its wrist stays in place, which body keypoints alone cannot show."""

import math

import cv2
import numpy as np

from edgepose.apps.gesture.body.geometry import Body

PATCH_PX = 32
PATCH_SIZE, PATCH_OFFSET = 0.9, 0.3  # the patch's side, and its center's height above the wrist
MIN_UNIT_PX = 24  # with narrower shoulders, the hand's movement is under one pixel
MIN_STROKE_WIDTH, MIN_STROKE_PX, MAX_STROKE_S = 0.02, 1.0, 0.45
WAVE_REVERSAL_COUNT = 6


class HandMotion:
    """Integrates the horizontal optical flow around one raised hand, and counts its consecutive fast reversals."""

    def __init__(self, side: int) -> None:
        self._side = side
        self.reversal_count = 0
        self._previous: tuple[np.ndarray, np.ndarray] | None = None  # the last frame's patch transform and patch
        self._offset = 0.0  # from the extremum of the current stroke
        self._direction = 0.0
        self._reversal_s = -math.inf

    @property
    def is_waving(self) -> bool:
        return self.reversal_count >= WAVE_REVERSAL_COUNT

    def update(self, body: Body, image: np.ndarray | None) -> None:
        """Processes the next frame. Without an image or a raised hand, it only resets the count."""
        wrist = body.wrists[self._side]
        if image is None or wrist is None or body.unit_px < MIN_UNIT_PX or not body.is_hand_presented(self._side):
            self.reversal_count, self._previous, self._offset, self._direction = 0, None, 0.0, 0.0
            return
        if body.time_s - self._reversal_s > MAX_STROKE_S:
            self.reversal_count = 0
        if self._previous is not None:
            transform, patch = self._previous
            self._offset += _compute_flow_px(patch, _extract_patch(image, transform)) * PATCH_SIZE / PATCH_PX
            if self._offset * self._direction > 0:
                self._offset = 0.0
            elif abs(self._offset) > max(MIN_STROKE_WIDTH, MIN_STROKE_PX / body.unit_px):
                self._direction, self._offset = math.copysign(1, self._offset), 0.0
                self.reversal_count, self._reversal_s = self.reversal_count + 1, body.time_s
        scale, unit_px = PATCH_SIZE * body.unit_px / PATCH_PX, body.unit_px
        left = body.origin[0] + (math.copysign(1, body.apparent_width) * wrist[0] - PATCH_SIZE / 2) * unit_px
        top = body.origin[1] - (wrist[1] + PATCH_OFFSET + PATCH_SIZE / 2) * unit_px
        transform = np.array([[scale, 0, left], [0, scale, top]])
        self._previous = transform, _extract_patch(image, transform)


def _extract_patch(image: np.ndarray, transform: np.ndarray) -> np.ndarray:
    patch = cv2.warpAffine(image, transform, (PATCH_PX, PATCH_PX), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return cv2.cvtColor(patch, cv2.COLOR_BGR2GRAY)


def _compute_flow_px(before: np.ndarray, after: np.ndarray) -> float:
    """Returns the mean horizontal flow, weighted by each pixel's change so that a static background has no effect."""
    flow = cv2.calcOpticalFlowFarneback(
        before, after, None, pyr_scale=0.5, levels=1, winsize=9, iterations=2, poly_n=5, poly_sigma=1.1, flags=0
    )
    weights = cv2.absdiff(before, after)
    # The added term, one gray level per pixel, suppresses the flow of sensor noise.
    return float((weights * flow[..., 0]).sum() / (weights.sum() + weights.size))

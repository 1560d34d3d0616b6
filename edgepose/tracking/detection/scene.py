"""Frame differences on a sparse grid of pixels: scene cuts, and motion outside the tracks."""

import math
from collections.abc import Iterable
from enum import Enum, auto

import cv2
import numpy as np

from edgepose.keypoints.boxes import Box
from edgepose.keypoints.image import Image, sample_image
from edgepose.tracking.config import TrackerConfig

GRID_SIDE = 24


class SceneChange(Enum):
    GRADUAL = auto()
    ABRUPT = auto()  # a spike too small for a cut, as when one person replaces another before a fixed camera
    CUT = auto()


def get_min_similarity(change: SceneChange, config: TrackerConfig) -> float:
    """Returns the appearance similarity that continues an id at the same position across `change`."""
    if change is SceneChange.GRADUAL:
        return config.min_interior_similarity
    return config.min_cut_similarity if change is SceneChange.CUT else config.min_abrupt_similarity


def sample_grid(frame: Image, columns: int, rows: int) -> np.ndarray:
    """Returns (rows, columns, 3) evenly spaced pixels of a frame."""
    return sample_image(frame, lambda plane, _: cv2.resize(plane, (columns, rows), interpolation=cv2.INTER_NEAREST))


def get_grid_slices(box: Box, grid: np.ndarray, image_size: tuple[int, int]) -> tuple[slice, slice]:
    """Returns the rows and columns of a grid whose samples lie inside a box."""
    x_scale, y_scale = grid.shape[1] / image_size[0], grid.shape[0] / image_size[1]
    rows = slice(max(math.ceil(box[1] * y_scale), 0), max(math.ceil(box[3] * y_scale), 0))
    return rows, slice(max(math.ceil(box[0] * x_scale), 0), max(math.ceil(box[2] * x_scale), 0))


def compute_motion_mask(
    grid: np.ndarray, reference: np.ndarray, ignored: Iterable[Box], image_size: tuple[int, int], min_levels: int
) -> np.ndarray:
    """Returns which samples outside the `ignored` boxes differ from the reference by over `min_levels`."""
    blue, green, red = cv2.split(cv2.absdiff(grid, reference))
    mask = cv2.max(cv2.max(blue, green), red) > min_levels
    for box in ignored:
        mask[get_grid_slices(box, grid, image_size)] = False
    return mask


class SceneMonitor:
    """Compares each frame with the previous one, and with the last one that the detector saw."""

    def __init__(self, config: TrackerConfig) -> None:
        self._config = config
        self._shape: tuple[int, ...] = ()
        self._grid = self._reference = np.zeros((GRID_SIDE, GRID_SIDE, 3), np.uint8)
        self._reference_boxes: list[Box] = []
        self._recent_difference = 0.0

    def classify_frame(self, frame: Image) -> SceneChange:
        """Returns how the next frame differs from the previous one. A new frame size is a cut."""
        config, grid = self._config, sample_grid(frame, GRID_SIDE, GRID_SIDE)
        difference = cv2.norm(grid, self._grid, cv2.NORM_L1) / grid.size
        is_resized, self._shape, self._grid = frame.shape != self._shape, frame.shape, grid
        if is_resized:
            return SceneChange.CUT
        is_spike = difference > config.spike_ratio * self._recent_difference + config.min_spike_levels
        # A decaying peak, so that repeated frames in a fast pan do not make the next one a cut.
        self._recent_difference = max(0.6 * difference, 0.8 * self._recent_difference)
        if not is_spike:
            return SceneChange.GRADUAL
        return SceneChange.CUT if difference > config.cut_levels else SceneChange.ABRUPT

    def save_reference(self, person_boxes: Iterable[Box]) -> None:
        """Makes the current frame the reference for `has_motion_outside`."""
        self._reference, self._reference_boxes = self._grid, list(person_boxes)

    def has_motion_outside(self, person_boxes: Iterable[Box]) -> bool:
        """Returns whether anything but the known people has changed since the reference."""
        config, ignored = self._config, (*person_boxes, *self._reference_boxes)
        image_size = self._shape[1], self._shape[0]
        mask = compute_motion_mask(self._grid, self._reference, ignored, image_size, config.motion_levels)
        return bool(np.count_nonzero(mask) >= config.min_motion_samples)

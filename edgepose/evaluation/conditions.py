"""Image degradations for robustness evaluation. Each function returns a new image."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from edgepose.datasets.dataset import People
from edgepose.evaluation.metrics import compute_box_sizes

GAMMA = 2.2
STOPS = 4
NOISE_LEVELS = 5.0
BLUR_FRACTION = 0.04  # of a person's longer side
PATCH_FRACTION = 0.25
Condition = Callable[[np.ndarray, People, np.random.Generator], np.ndarray]


def apply_low_light(image: np.ndarray, people: People, rng: np.random.Generator) -> np.ndarray:
    """Reduce exposure by `STOPS` and add Gaussian noise."""
    noise = rng.standard_normal(image.shape, np.float32)
    gain = 2 ** (-STOPS / GAMMA)
    return cv2.addWeighted(image, gain, noise, NOISE_LEVELS, 0, dtype=cv2.CV_8U)


def apply_motion_blur(image: np.ndarray, length_px: float, angle: float) -> np.ndarray:
    """Convolve `image` with a centered line kernel of `length_px` at `angle` radians."""
    radius = max(1, round(length_px / 2))
    kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    x, y = round(radius * math.cos(angle)), round(radius * math.sin(angle))
    cv2.line(kernel, (radius - x, radius - y), (radius + x, radius + y), 1.0)
    kernel += kernel[::-1, ::-1].copy()
    return cv2.filter2D(image, -1, kernel / kernel.sum())


def apply_random_blur(image: np.ndarray, people: People, rng: np.random.Generator) -> np.ndarray:
    """Apply motion blur at a random angle, scaled to the median person size."""
    longest = max(image.shape)
    size = min(float(np.median(compute_box_sizes(people))), longest) if len(people) else longest / 2
    return apply_motion_blur(image, BLUR_FRACTION * size, rng.uniform(0, math.pi))


def apply_occlusion(image: np.ndarray, people: People, rng: np.random.Generator) -> np.ndarray:
    """Cover one labeled joint of each person with a square of a random color."""
    occluded = image.copy()
    for points, visibility, size in zip(people.keypoints, people.visibility, compute_box_sizes(people), strict=True):
        if visibility.any():
            center, radius = rng.choice(points[visibility > 0]), PATCH_FRACTION * size / 2
            (left, top), (right, bottom) = np.rint([center - radius, center + radius]).clip(0).astype(int)
            occluded[top:bottom, left:right] = rng.integers(0, 256, 3)
    return occluded


CONDITIONS: dict[str, Condition] = {
    "low_light": apply_low_light,
    "blur": apply_random_blur,
    "occlusion": apply_occlusion,
}

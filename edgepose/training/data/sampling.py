"""Selects the subjects and the background regions of a batch."""

import math

import numpy as np

from edgepose.datasets.dataset import Dataset

MAX_SEARCHED_IMAGES = 2000  # for regions outside every box
_CANDIDATES_PER_IMAGE = 16
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class WeightedSampler:
    """Draws indices by weight. A golden-ratio sequence covers them as evenly as epochs do, and has no state."""

    def __init__(self, weights: np.ndarray, seed: int) -> None:
        self._indices = np.random.default_rng(seed).permutation(len(weights))
        self._cumulative_weights = np.cumsum(weights[self._indices], dtype=np.float64)

    def sample(self, step: int, count: int) -> np.ndarray:
        """Returns the `count` indices of a step."""
        positions = (step * count * _GOLDEN_RATIO % 1 + np.arange(count) * _GOLDEN_RATIO) % 1
        return self._indices[self._cumulative_weights.searchsorted(positions * self._cumulative_weights[-1])]


class BackgroundSampler:
    """Draws image regions that contain no subject: whole images, and rectangles outside every labeled box.

    Args:
        dataset: The labeled images.
        image_sizes: (width, height) of the data set's images, followed by those of any subject-free images.
    """

    def __init__(self, dataset: Dataset, image_sizes: np.ndarray) -> None:
        tables = dataset.people, dataset.regions, dataset.detections
        occupied = np.unique(np.concatenate([table.image_indices for table in tables]))
        empty = np.setdiff1d(np.arange(len(image_sizes)), occupied)
        if len(dataset.detections):
            # Only the images with `person_boxes` are known to list every person.
            occupied = np.setdiff1d(occupied, np.setdiff1d(tables[0].image_indices, tables[2].image_indices))
        rng, indices, regions = np.random.default_rng(0), [], []
        for index in rng.permutation(occupied)[:MAX_SEARCHED_IMAGES].tolist():
            boxes = np.concatenate([table.boxes[table.get_row_slice(index)] for table in tables])
            if (region := _find_free_region(image_sizes[index], boxes, rng)) is not None:
                indices.append(index)
                regions.append(region)
        self.image_indices = np.concatenate([empty, np.array(indices, int)])
        self.regions = np.vstack([np.pad(image_sizes[empty], ((0, 0), (2, 0))), *regions]).astype(float)

    def __len__(self) -> int:
        return len(self.image_indices)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Returns `count` image indices and their (count, 4) xyxy regions."""
        rows = rng.integers(max(len(self), 1), size=count)
        return self.image_indices[rows], self.regions[rows]


def _find_free_region(size: np.ndarray, boxes: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """Returns the largest of several random rectangles that overlaps no box, or None if all of them do."""
    sides = rng.uniform(0.25, 1, (_CANDIDATES_PER_IMAGE, 2)) * size
    starts = rng.random((_CANDIDATES_PER_IMAGE, 2)) * (size - sides)
    overlaps = np.minimum(boxes[:, None, 2:], starts + sides) - np.maximum(boxes[:, None, :2], starts)
    free_sides = (overlaps.min(2) <= 0).all(0) * sides.min(1)
    return np.hstack([starts, starts + sides])[free_sides.argmax()] if free_sides.any() else None

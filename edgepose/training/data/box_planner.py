"""Samples and geometric augmentation for detectors."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgepose.datasets.dataset import Dataset
from edgepose.keypoints.specs import ImageInput
from edgepose.training.data.images import ImageTable
from edgepose.training.data.photometric import PhotometricConfig
from edgepose.training.data.pipeline import BatchPlan, build_matrices, transform_to_input
from edgepose.training.data.sampling import BackgroundSampler, WeightedSampler

MAX_BOXES = 32
SCALE_RANGE = (0.55, 1.4)
MOSAIC_PROBABILITY = 0.15
BACKGROUND_PROBABILITY = 0.15
LETTERBOX_PROBABILITY = 0.3
LETTERBOX_BAR_FRACTION = 7 / 32  # of the height, above and below a 16:9 frame
QUARTER_TURN_PROBABILITIES = (0.84, 0.06, 0.04, 0.06)  # of 0, 90, 180 and 270 degrees
CLOSE_UP_PROBABILITY = 0.2  # of the top or bottom of a tall subject with at least `MIN_CLOSE_UP_HEIGHT_PX`
MIN_CLOSE_UP_HEIGHT_PX = 150
OVERSAMPLING = 2.0  # stored pixels per input pixel, for a whole image
# A box is ignored, as neither subject nor background, below any of these. A box that fills that fraction of the
# input counts however little of it is visible.
MIN_LABEL_SCORE, MIN_VISIBLE_FRACTION, MIN_SIDE_PX = 0.6, 0.25, 8.0


class BoxPlanner:
    """Plans views of whole images and 2x2 mosaics of them.

    Args:
        dataset: The training set.
        spec: The network's input.
        seed: Determines the order of the images.
        backgrounds: Images with no subject.
    """

    def __init__(self, dataset: Dataset, spec: ImageInput, seed: int = 0, backgrounds: Sequence[Path] = ()) -> None:
        self.size, self.photometric = (spec.width, spec.height), PhotometricConfig(patch=0)
        self.images = ImageTable(dataset, backgrounds, dataset.image_sizes.max(1), OVERSAMPLING * max(self.size))
        self._dataset, self._sampler = dataset, WeightedSampler(np.ones(len(dataset)), seed)
        self._backgrounds = BackgroundSampler(dataset, self.images.sizes)
        self._rows_by_image: dict[int, np.ndarray] = {}

    def plan(self, step: int, count: int, strength: float, rng: np.random.Generator) -> BatchPlan:
        """Plans `count` samples. A `strength` of 0 disables augmentation."""
        augment = bool(strength)
        is_mosaic = rng.random(count) < MOSAIC_PROBABILITY * augment
        extra_count = 3 * int(is_mosaic.sum())
        image_indices = np.append(self._sampler.sample(step, count), rng.integers(len(self._dataset), size=extra_count))
        image_indices, matrices, bounds, boxes, labels = self._plan_views(image_indices, augment, rng)

        # A plain sample shows one view through all four tiles. A mosaic shows four views, each at half the size.
        views = np.arange(count)[:, None].repeat(4, 1)
        views[is_mosaic, 1:] = np.arange(count, count + extra_count).reshape(-1, 3)
        matrices, boxes, labels = matrices[views], boxes[views], labels[views]
        origins = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * self.size / 2
        matrices[is_mosaic, :, :, :2] *= 2
        matrices[is_mosaic, :, :, 2:] -= matrices[is_mosaic, :, :, :2] @ origins[..., None]
        boxes[is_mosaic] = boxes[is_mosaic] / 2 + np.tile(origins, 2)[:, None].astype(np.float32)
        labels[~is_mosaic, 1:] = 0
        boxes, labels = boxes.reshape(count, -1, 4), labels.reshape(count, -1)
        kept = np.arange(count)[:, None], np.argsort(labels == 0, 1, kind="stable")[:, :MAX_BOXES]
        boxes, labels = boxes[kept], labels[kept]
        labels[(labels > 0) & ((boxes[..., 2:] - boxes[..., :2]).max(2) < MIN_SIDE_PX)] = -1
        views = views.reshape(count, 2, 2)
        targets = {"boxes": boxes * (labels != 0)[..., None], "labels": labels}
        return BatchPlan(image_indices[views], matrices.reshape(count, 2, 2, 2, 3), bounds[views], targets)

    def _plan_views(self, image_indices: np.ndarray, augment: bool, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Returns each view's image index, matrix, bounds, boxes in input pixels and labels."""
        count, rows = len(image_indices), np.array([self._get_rows(index) for index in image_indices.tolist()])
        regions = np.pad(self.images.sizes[image_indices], ((0, 0), (2, 0))).astype(float)
        if augment and len(self._backgrounds):
            is_background = rng.random(count) < BACKGROUND_PROBABILITY
            backgrounds = self._backgrounds.sample(int(is_background.sum()), rng)
            image_indices[is_background], regions[is_background] = backgrounds
            rows[is_background] = 0
        sides, centers = regions[:, 2:] - regions[:, :2], (regions[:, :2] + regions[:, 2:]) / 2
        min_log_scale, max_log_scale = np.log(SCALE_RANGE)
        scales = (sides / self.size).max(1) * np.exp(rng.uniform(min_log_scale, max_log_scale, count) * augment)
        centers += rng.uniform(-0.5, 0.5, (count, 2)) * np.abs(sides - scales[:, None] * self.size) * augment
        if augment:
            is_close_up, close_up_centers, close_up_scales = self._frame_close_ups(rows, rng)
            centers[is_close_up], scales[is_close_up] = close_up_centers[is_close_up], close_up_scales[is_close_up]
        angles = rng.choice(4, count, p=QUARTER_TURN_PROBABILITIES) * np.pi / 2 * augment
        matrices = build_matrices(centers, scales, angles, rng.random(count) < 0.5 * augment, self.size)

        bars = (rng.random((count, 1)) < LETTERBOX_PROBABILITY * augment) * (0, LETTERBOX_BAR_FRACTION * self.size[1])
        visible = np.stack([bars, self.size - bars], 1)
        corners = np.sort(visible @ matrices[..., :2].swapaxes(1, 2) + matrices[:, None, :, 2], 1)
        bounds = np.hstack([np.maximum(regions[:, :2], corners[:, 0]), np.minimum(regions[:, 2:], corners[:, 1])])

        first, second = (transform_to_input(matrices, rows[..., start : start + 2]) for start in (0, 2))
        full_areas = np.abs(first - second).prod(2)
        starts, ends = np.maximum(np.minimum(first, second), visible[:, :1]), np.maximum(first, second)
        ends = np.minimum(ends, visible[:, 1:])
        areas = (ends - starts).clip(0).prod(2)
        is_clear = areas >= MIN_VISIBLE_FRACTION * np.minimum(full_areas, np.prod(self.size))
        labels = np.where(is_clear, rows[..., 4], -np.abs(rows[..., 4])) * (areas > 0)
        return image_indices, matrices, bounds, np.concatenate([starts, ends], 2, dtype=np.float32), labels

    def _frame_close_ups(self, rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns which views become close-ups of their tallest subject, and each view's center and scale as one."""
        count, tallest = len(rows), ((rows[..., 3] - rows[..., 1]) * rows[..., 4]).argmax(1)
        left, top, right, bottom, labels = rows[np.arange(count), tallest].T
        width, height = right - left, bottom - top
        is_tall = (labels > 0) & (height > np.maximum(1.15 * width, MIN_CLOSE_UP_HEIGHT_PX))
        view_heights = height * rng.uniform(0.3, 0.7, count)
        insets = view_heights * rng.uniform(0.3, 0.55, count)
        y = np.where(rng.random(count) < 0.6, top + insets, bottom - insets)
        centers = np.stack([left + width * rng.uniform(0.3, 0.7, count), y], 1)
        return is_tall & (rng.random(count) < CLOSE_UP_PROBABILITY), centers, view_heights / self.size[1]

    def _get_rows(self, image_index: int) -> np.ndarray:
        """Returns (MAX_BOXES, 5): each xyxy box and its label, which is 0 for padding."""
        if image_index not in self._rows_by_image:
            boxes, scores = self._dataset.get_person_boxes(image_index)
            crowds = self._dataset.get_crowd_boxes(image_index)
            labels = np.append(np.where(scores >= MIN_LABEL_SCORE, 1, -1), np.full(len(crowds), -1))
            rows = np.zeros((MAX_BOXES, 5), np.float32)
            rows[: len(labels)] = np.column_stack([np.vstack([boxes, crowds]), labels])[:MAX_BOXES]
            self._rows_by_image[image_index] = rows
        return self._rows_by_image[image_index]

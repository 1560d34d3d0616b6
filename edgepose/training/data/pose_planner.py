"""Samples and geometric augmentation for pose models."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgepose.datasets.dataset import Dataset, People
from edgepose.evaluation.metrics import compute_box_sizes
from edgepose.keypoints.specs import ImageInput
from edgepose.training.data.images import ImageTable
from edgepose.training.data.photometric import PhotometricConfig
from edgepose.training.data.pipeline import BatchPlan, build_matrices, transform_to_input
from edgepose.training.data.sampling import BackgroundSampler, WeightedSampler

SCALE_RANGE = (0.8, 1.35)
SHIFT_SIGMA = 0.05  # of the crop's size
ROTATIONS = ((0.45, 0), (0.42, 40), (0.13, 180))  # a fraction of the samples, and their maximum angle in degrees
TRUNCATION_PROBABILITIES = (0.02, 0.08, 0.02, 0.15)  # that the left, top, right or bottom of a subject is cut off
UNMASKED_TRUNCATION_PROBABILITY = 0.25  # that only the box is truncated, as by a detector's error, and not the image
FACE_PROBABILITY = 0.12  # of a close-up, for a face whose eyes are at least `MIN_EYE_DISTANCE_PX` apart
MIN_EYE_DISTANCE_PX = 13
FACE_EXTENT = (-1.7, -2.3, 1.7, 2.7)  # a face's box around the nose, in eye distances
FACE_JOINTS = ("nose", "left_eye", "right_eye")
BACKGROUND_PROBABILITY = 0.05
WHOLE_IMAGE_PROBABILITY = 0.6  # for a model with no detector; the other samples train the tracker's crops
HUMAN_LABEL_WEIGHT = 3.0  # the sampling weight of a subject that is not model-labeled
FULL_WEIGHT_SIZE_PX = 96  # a smaller subject has a lower sampling weight
MIN_TOLERANCE_PX = 2.0
OVERSAMPLING = 1.5  # stored pixels per input pixel, for an image's smallest subject


def get_whole_image_boxes(dataset: Dataset) -> np.ndarray:
    """Returns (N, 4) boxes as a model with no detector gets them: the whole image, if it has only one subject."""
    people = dataset.people
    is_alone = np.bincount(people.image_indices)[people.image_indices] == 1
    image_boxes = np.pad(dataset.image_sizes[people.image_indices], ((0, 0), (2, 0)))
    return np.where(is_alone[:, None], image_boxes, people.boxes)


class PosePlanner:
    """Plans crops of single subjects.

    Args:
        dataset: The training set.
        spec: The network's input.
        seed: Determines the order of the subjects.
        backgrounds: Images with no subject.
        has_detector: If false, most samples show the whole image.
    """

    def __init__(
        self,
        dataset: Dataset,
        spec: ImageInput,
        seed: int = 0,
        backgrounds: Sequence[Path] = (),
        has_detector: bool = True,
    ) -> None:
        people, skeleton, subject_sizes = dataset.people, dataset.skeleton, compute_box_sizes(dataset.people)
        self.size, self.photometric, self._box_margin = (spec.width, spec.height), PhotometricConfig(), spec.box_margin
        self._people, self._weights, self._sigmas = people, people.weights, np.array(skeleton.sigmas)
        self._depths = np.full(self._weights.shape, np.nan) if people.depth_m is None else people.depth_m
        self._whole_image_boxes = None if has_detector else get_whole_image_boxes(dataset)
        self._flip_indices = list(skeleton.flip_indices)
        # If the joint names define no left-right pairs, a flip would mislabel the sides.
        self._flip_probability = 0.5 * (self._flip_indices != sorted(self._flip_indices))
        self._face_joints = [skeleton.joints.index(name) for name in FACE_JOINTS if name in skeleton.joints]

        is_human_labeled = np.ones(len(people), bool) if people.scores is None else np.isnan(people.scores[:, 0])
        quality = (subject_sizes / FULL_WEIGHT_SIZE_PX).clip(0.3, 1) * (3 * self._weights.mean(1)).clip(0.1, 1)
        self._subjects = WeightedSampler(np.where(is_human_labeled, HUMAN_LABEL_WEIGHT, 1.0) * quality, seed)
        smallest_sizes = dataset.image_sizes.max(1).astype(float)
        np.minimum.at(smallest_sizes, people.image_indices, subject_sizes)
        self.images = ImageTable(dataset, backgrounds, smallest_sizes, OVERSAMPLING * max(self.size))
        self._backgrounds = BackgroundSampler(dataset, self.images.sizes)

    def plan(self, step: int, count: int, strength: float, rng: np.random.Generator) -> BatchPlan:
        """Plans `count` samples. A `strength` of 0 disables augmentation."""
        rows = self._subjects.sample(step, count)
        people, weights, depths = self._people[rows], self._weights[rows], self._depths[rows]
        image_indices = people.image_indices.astype(int)
        image_boxes = np.pad(self.images.sizes[image_indices], ((0, 0), (2, 0))).astype(float)
        boxes, bounds = _truncate_subjects(people, weights, image_boxes, strength, rng)
        if strength and len(self._face_joints) == len(FACE_JOINTS):
            is_face, face_boxes, face_bounds = self._frame_faces(people, weights, image_boxes, rng)
            boxes[is_face], bounds[is_face] = face_boxes[is_face], face_bounds[is_face]
        if self._whole_image_boxes is not None:
            is_whole = rng.random(count) < WHOLE_IMAGE_PROBABILITY
            boxes[is_whole], bounds[is_whole] = self._whole_image_boxes[rows[is_whole]], image_boxes[is_whole]
        if strength and len(self._backgrounds):
            is_background = rng.random(count) < BACKGROUND_PROBABILITY
            backgrounds = self._backgrounds.sample(int(is_background.sum()), rng)
            image_indices[is_background], bounds[is_background] = backgrounds
            boxes[is_background], weights[is_background] = self._sample_inner_boxes(bounds[is_background], rng), 0

        centers, scales, angles, flips = self._place_crops(boxes, bool(strength), rng)
        matrices = build_matrices(centers, scales, angles, flips, self.size)
        points = transform_to_input(matrices, people.keypoints)
        weights *= _is_inside(people.keypoints, bounds) & ((points >= 0) & (points < self.size)).all(2)
        for values in (points, weights, depths):
            values[flips] = values[flips][:, self._flip_indices]
        targets = {
            "points": points.clip(0, self.size),
            "weights": weights,
            "tolerances": (2 * self._sigmas * (np.sqrt(people.areas) / scales)[:, None]).clip(MIN_TOLERANCE_PX),
            "depths": np.nan_to_num(depths),
            "depth_weights": weights * np.isfinite(depths),
        }
        return BatchPlan(image_indices[:, None, None], matrices[:, None, None], bounds[:, None, None], targets)

    def _place_crops(self, boxes: np.ndarray, augment: bool, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Returns the center, scale, angle and flip of the crop around each box."""
        count, (probabilities, max_angles) = len(boxes), zip(*ROTATIONS, strict=True)
        angles = np.radians(rng.choice(max_angles, count, p=probabilities)) * rng.uniform(-1, 1, count) * augment
        (width, height), cos, sin = (boxes[:, 2:] - boxes[:, :2]).T, np.cos(angles), np.sin(angles)
        # A body fills the ellipse in its box and not the corners, so this is the rotated ellipse's extent.
        extents = np.stack([np.hypot(width * cos, height * sin), np.hypot(width * sin, height * cos)], 1)
        scales = self._box_margin * (extents / self.size).max(1).clip(1e-3)
        min_log_scale, max_log_scale = np.log(SCALE_RANGE)
        scales *= np.exp(rng.triangular(min_log_scale, 0, max_log_scale, count) * augment)
        shifts = rng.normal(0, SHIFT_SIGMA * augment, (count, 2)) * scales[:, None] * self.size
        flips = rng.random(count) < self._flip_probability * augment
        return (boxes[:, :2] + boxes[:, 2:]) / 2 + shifts, scales, angles, flips

    def _frame_faces(
        self, people: People, weights: np.ndarray, image_boxes: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns which samples become face close-ups, and each sample's box and bounds as one."""
        nose, left_eye, right_eye = people.keypoints[:, self._face_joints].swapaxes(0, 1)
        # In profile the eyes are close together, and their distance from the nose gives the scale.
        unit = np.maximum(np.hypot(*(left_eye - right_eye).T), 1.1 * np.hypot(*((left_eye + right_eye) / 2 - nose).T))
        is_face = (weights[:, self._face_joints] > 0.7).all(1) & (unit > MIN_EYE_DISTANCE_PX)
        is_face &= _is_inside(nose[:, None], image_boxes)[:, 0] & (rng.random(len(unit)) < FACE_PROBABILITY)
        extents = unit[:, None] * rng.uniform(0.85, 1.3, (len(unit), 4)) * FACE_EXTENT
        limits = np.tile(image_boxes[:, 2:], 2)
        boxes, bounds = ((np.tile(nose, 2) + extents * factor).clip(0, limits) for factor in (1, (2, 1.05, 2, 1)))
        return is_face, boxes, bounds

    def _sample_inner_boxes(self, regions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Returns boxes of the input's shape inside regions, so that black borders do not identify a background."""
        region_sides = regions[:, 2:] - regions[:, :2]
        sides = (region_sides / self.size).min(1, keepdims=True) * rng.uniform(0.5, 1, (len(regions), 1)) * self.size
        starts = regions[:, :2] + rng.random((len(regions), 2)) * (region_sides - sides)
        return np.hstack([starts, starts + sides])


def _is_inside(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    return ((points >= boxes[:, None, :2]) & (points <= boxes[:, None, 2:])).all(2)


def _truncate_subjects(
    people: People, weights: np.ndarray, image_boxes: np.ndarray, strength: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Cuts off one side of some subjects, as a frame's edge does. Returns their boxes and the visible bounds."""
    boxes, points, count = people.boxes, people.keypoints, len(people)
    probabilities = np.array(TRUNCATION_PROBABILITIES) * strength
    is_moved = rng.choice(5, count, p=[*probabilities, 1 - probabilities.sum()])[:, None] == np.arange(4)
    edges = boxes + rng.uniform(0.2, 0.7, (count, 1)) * (boxes[:, [2, 3, 0, 1]] - boxes)
    edges = edges.clip(0, np.tile(image_boxes[:, 2:], 2))
    bounds, remainders = np.where(is_moved, edges, image_boxes), np.where(is_moved, edges, boxes)
    is_kept = (weights > 0) & _is_inside(points, bounds)
    is_truncated = (is_moved.any(1) & (is_kept.sum(1) >= 2))[:, None]
    padding = 0.25 * (remainders[:, 2:] - remainders[:, :2]).max(1, keepdims=True)
    starts = np.maximum(remainders[:, :2], np.where(is_kept[..., None], points, 1e6).min(1) - padding)
    ends = np.minimum(remainders[:, 2:], np.where(is_kept[..., None], points, -1e6).max(1) + padding)
    is_masked = is_truncated & (rng.random((count, 1)) >= UNMASKED_TRUNCATION_PROBABILITY)
    return np.where(is_truncated, np.hstack([starts, ends]), boxes), np.where(is_masked, bounds, image_boxes)

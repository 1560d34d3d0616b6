"""Appearance descriptors: the color and texture of each body part, sampled along the joints."""

from typing import NamedTuple

import cv2
import numpy as np

from edgepose.keypoints.decoders import DecodedPose
from edgepose.keypoints.depth import get_coco_indices
from edgepose.keypoints.image import Image, sample_image
from edgepose.keypoints.skeleton import Skeleton

SAMPLES_PER_PART = 32
MIN_JOINT_SCORE = 0.4
MIN_VISIBLE_SAMPLES = 12

# The scales, bias and part weights come from a logistic regression on pairs of views of the same and of different
# people, so a similarity approximates a log-likelihood ratio. A part's features are its mean log brightness, two log
# color ratios, and the log of the brightness's standard deviation.
FEATURE_SCALES = np.array([0.12, 0.12, 0.045, 0.22], np.float32)
MATCH_BIAS = 3.1  # the evidence from an identical part of weight 1
MAX_EXPOSURE_CHANGE = 0.2  # a log brightness difference that all parts share is discounted up to this

_LOG_VALUES = np.log(np.arange(256, dtype=np.float32) + 20)  # The offset bounds the noise of dark pixels.
_OPPONENT_AXES = np.array([[1 / 3, 1 / 3, 1 / 3], [0, -1, 1], [1, -0.5, -0.5]], np.float32)


class _Part(NamedTuple):
    """Samples between two rows of joints: `start` and `end` are (left, right) COCO indices."""

    start: tuple[int, int]
    end: tuple[int, int]
    span: tuple[float, float]  # along the way from start (0) to end (1)
    across: tuple[float, ...]  # from the left joint (0) to the right (1); symmetric, so side swaps have no effect
    weight: float


_EARS, _SHOULDERS, _ELBOWS, _WRISTS, _HIPS, _KNEES, _ANKLES = ((index, index + 1) for index in range(3, 17, 2))
_LIMBS, _TORSO, _HEAD = (0.0, 1.0), (0.15, 0.38, 0.62, 0.85), (0.25, 0.42, 0.58, 0.75)
_PARTS = {
    "hair": _Part(_EARS, _SHOULDERS, (-0.6, -0.3), _HEAD, 0.35),
    "face": _Part(_EARS, _SHOULDERS, (-0.15, 0.25), _HEAD, 0.35),
    "chest": _Part(_SHOULDERS, _HIPS, (0.05, 0.4), _TORSO, 0.7),
    "abdomen": _Part(_SHOULDERS, _HIPS, (0.45, 0.8), _TORSO, 0.15),
    "sleeves": _Part(_SHOULDERS, _ELBOWS, (0.0, 0.35), _LIMBS, 0.25),
    "upper_arms": _Part(_SHOULDERS, _ELBOWS, (0.5, 1.0), _LIMBS, 0.35),
    "forearms": _Part(_ELBOWS, _WRISTS, (0.15, 0.8), _LIMBS, 0.4),
    "hips": _Part(_HIPS, _KNEES, (-0.05, 0.35), _LIMBS, 0.15),
    "thighs": _Part(_HIPS, _KNEES, (0.45, 0.95), _LIMBS, 0.2),
    "shins": _Part(_KNEES, _ANKLES, (0.2, 0.8), _LIMBS, 0.55),
    "feet": _Part(_KNEES, _ANKLES, (0.95, 1.15), _LIMBS, 0.15),
}
_TOTAL_WEIGHT = sum(part.weight for part in _PARTS.values())


class AppearanceDescriptor(NamedTuple):
    features: np.ndarray  # (parts, 4), in units of FEATURE_SCALES
    weights: np.ndarray  # (parts,), 0 where the part was not visible

    def compute_similarity(self, other: "AppearanceDescriptor") -> float:
        """Returns the log odds of being the same person: up to 11, 0 without common parts, negative if different."""
        weights = np.minimum(self.weights, other.weights)
        total_weight = float(weights.sum())
        if not total_weight:
            return 0.0
        differences = self.features - other.features
        limit = MAX_EXPOSURE_CHANGE / float(FEATURE_SCALES[0])
        differences[:, 0] -= 0.75 * min(max(float(differences[:, 0] @ weights) / total_weight, -limit), limit)
        return MATCH_BIAS * total_weight - float(np.log1p(np.square(differences).sum(1)) @ weights)

    def blend(self, other: "AppearanceDescriptor", rate: float) -> "AppearanceDescriptor":
        """Returns a moving average toward `other`. A part that only one of the two has is copied."""
        rates = np.where(self.weights > 0, rate, 1.0) * (other.weights > 0)
        features = self.features + (other.features - self.features) * rates[:, None]
        return AppearanceDescriptor(features, np.maximum(self.weights, other.weights))


class AppearanceExtractor:
    """Computes descriptors for one skeleton: by body part if it is human, else by limb."""

    def __init__(self, skeleton: Skeleton) -> None:
        indices = get_coco_indices(skeleton)
        parts = [
            part._replace(start=tuple(indices[list(part.start)]), end=tuple(indices[list(part.end)]))
            for part in _PARTS.values()
            if indices[[*part.start, *part.end]].min() >= 0
        ] or _create_limb_parts(skeleton)
        self._weights = np.array([part.weight for part in parts], np.float32)
        self._interpolation = np.vstack([_build_interpolation(part, len(skeleton)) for part in parts])
        # A sample needs the joints that lie near it; the position of a distant one hardly affects it.
        self._dependencies = (np.abs(self._interpolation) > 0.3).astype(np.float32)
        self._face_indices = [index for index in indices[:5].tolist() if index >= 0]

    def __call__(self, image: Image, pose: DecodedPose) -> AppearanceDescriptor:
        """Returns the descriptor of the person at `pose` in a BGR image."""
        is_hidden = pose.scores < MIN_JOINT_SCORE
        is_hidden[self._face_indices] = is_hidden[self._face_indices].all()  # An occluded ear is still well placed.
        positions = (self._interpolation @ pose.points).astype(np.float32)
        pixels = sample_image(
            image,
            lambda plane, step: cv2.remap(
                plane, positions[None] / step - 0.5, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
            ),
        )
        x, y = positions.T
        is_visible = (self._dependencies @ is_hidden == 0) & (np.minimum(x, y) > 0)
        is_visible &= (x < image.shape[1]) & (y < image.shape[0])
        masks = is_visible.reshape(-1, 1, SAMPLES_PER_PART).astype(np.float32)
        counts = masks.sum(2)
        values = (_LOG_VALUES.take(pixels[0]) @ _OPPONENT_AXES.T).reshape(-1, SAMPLES_PER_PART, 3)
        masks /= np.maximum(counts, 1)[:, None]
        means = masks @ values
        deviations = np.sqrt(masks @ np.square(values[..., :1] - means[..., :1]))
        features = np.concatenate([means, np.log(deviations + 0.05)], 2)[:, 0] / FEATURE_SCALES
        return AppearanceDescriptor(features, self._weights * (counts[:, 0] >= MIN_VISIBLE_SAMPLES))


def _create_limb_parts(skeleton: Skeleton) -> list[_Part]:
    """Returns one equally weighted part for each limb and its mirror image, or for each joint without limbs."""
    flip = skeleton.flip_indices
    limbs = skeleton.limbs or [(joint, joint) for joint in range(len(skeleton))]
    unique = sorted({min((start, end), (flip[start], flip[end])) for start, end in limbs})
    weight = _TOTAL_WEIGHT / len(unique)
    return [_Part((start, flip[start]), (end, flip[end]), (0.15, 0.85), _LIMBS, weight) for start, end in unique]


def _build_interpolation(part: _Part, joint_count: int) -> np.ndarray:
    """Returns the (SAMPLES_PER_PART, joint_count) matrix from joint positions to the part's sample positions."""
    grid = np.meshgrid(np.linspace(*part.span, SAMPLES_PER_PART // len(part.across)), part.across)
    along, across = (axis.reshape(-1, 1) for axis in grid)
    start_left, start_right, end_left, end_right = np.eye(joint_count)[[*part.start, *part.end]]
    start, end = start_left + across * (start_right - start_left), end_left + across * (end_right - end_left)
    return (start + along * (end - start)).astype(np.float32)

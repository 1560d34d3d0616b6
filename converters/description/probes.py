"""Probes: images of people with known joints, on which candidate descriptions of a model are scored."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from edgepose.converters.calibration.images import CalibrationInput, find_clear_poses, iterate_images
from edgepose.keypoints.crop import Crop
from edgepose.keypoints.skeleton import COCO, Skeleton
from edgepose.media.sources.photos import read_photo
from edgepose.model_store.reference import REFERENCE_PHOTO
from edgepose.pose.estimator import PoseEstimator

PROBE_COUNT = 96
MIN_PROBE_COUNT = 24  # a smaller set is extended with augmented copies
MAX_SEARCHED_IMAGE_COUNT = 200
MIN_LABELED_JOINT_FRACTION = 0.4
MIN_REFERENCE_SCORE = 0.5  # of a joint that the reference model labels
MAX_BOX_SIDE_PX = 384  # a larger person is scaled down, which bounds memory
AREA_FRACTION = 0.53  # of a person's box that their silhouette covers, as in COCO
REFERENCE_MODEL = "base"
_SAMPLE_CLIP, _SAMPLE_CLIP_FRAME_COUNT = REFERENCE_PHOTO.with_name("squats.mp4"), 5


class Probe(NamedTuple):
    """One person in a BGR image."""

    image: np.ndarray
    box: np.ndarray  # (4,) xyxy
    points: np.ndarray  # (K, 2) expected joints; NaN where unknown
    area: float  # in square pixels: the scale of keypoint similarity


@dataclass(frozen=True)
class ProbeSet:
    """Probes, and the skeleton of their joints."""

    probes: list[Probe]
    skeleton: Skeleton
    reference: str  # the source of the joints: "labels", or the reference model's name
    is_representative: bool = False  # whether the probes are distinct people in the user's images, with real boxes


def collect_probes(data: CalibrationInput | None) -> ProbeSet:
    """Collects probes from the calibration input, or from the bundled portrait and clip.

    Args:
        data: The images. With None, the bundled samples are used.

    Returns:
        The probes. If no joints are known in the input, the probes hold its boxes or images without joints.
    """
    if data is None:
        return _collect_builtin_probes()
    load_estimator = cache(lambda: PoseEstimator(REFERENCE_MODEL))
    probes: list[Probe] = []
    unlabeled: list[Probe] = []
    skeleton, reference = COCO, REFERENCE_MODEL
    for image in itertools.islice(iterate_images(data, PROBE_COUNT, []), MAX_SEARCHED_IMAGE_COUNT):
        if image.people is not None and image.skeleton is not None and len(image.people):
            if reference != "labels":
                probes, skeleton, reference = [], image.skeleton, "labels"
            is_labeled = image.people.weights > 0
            best = int(is_labeled.sum(1).argmax())
            if is_labeled[best].mean() >= MIN_LABELED_JOINT_FRACTION:
                points = np.where(is_labeled[best, :, None], image.people.keypoints[best], np.nan)
                probes.append(_crop_probe(image.pixels, image.people.boxes[best], points, image.people.areas[best]))
        elif reference != "labels":
            probes += itertools.islice(_estimate_probes(load_estimator(), image.pixels), 2)
        if len(unlabeled) < MIN_PROBE_COUNT:
            box = np.array([0, 0, *image.pixels.shape[1::-1]]) if image.boxes is None else image.boxes[0]
            unlabeled.append(_crop_probe(image.pixels, box, np.zeros((0, 2)), 1.0))
        if len(probes) >= PROBE_COUNT:
            break
    if not (probes or unlabeled):  # `collect_samples` reports the empty input
        return _collect_builtin_probes()
    if not probes:
        return ProbeSet(
            [probe._replace(points=np.full((len(COCO), 2), np.nan)) for probe in unlabeled], COCO, reference
        )
    if len(probes) < MIN_PROBE_COUNT:
        return ProbeSet(_augment_probes(probes, skeleton), skeleton, reference)
    return ProbeSet(probes, skeleton, reference, is_representative=True)


@cache
def _collect_builtin_probes() -> ProbeSet:
    estimator = PoseEstimator(REFERENCE_MODEL)
    portrait, originals = list(_estimate_probes(estimator, read_photo(REFERENCE_PHOTO))), []
    for frame in iterate_images(CalibrationInput(_SAMPLE_CLIP), _SAMPLE_CLIP_FRAME_COUNT, []):
        originals += [*_estimate_probes(estimator, frame.pixels), *portrait]
    return ProbeSet(_augment_probes(originals, COCO), COCO, REFERENCE_MODEL)


def _estimate_probes(estimator: PoseEstimator, image: np.ndarray) -> Iterator[Probe]:
    poses = estimator(image)
    for index in find_clear_poses(poses):
        box, is_confident = poses.boxes[index], poses.keypoint_scores[index, :, None] >= MIN_REFERENCE_SCORE
        area = AREA_FRACTION * np.prod(box[2:] - box[:2])
        yield _crop_probe(image, box, np.where(is_confident, poses.keypoints[index], np.nan), area)


def _crop_probe(image: np.ndarray, box: np.ndarray, points: np.ndarray, area: float) -> Probe:
    """Keeps only the surroundings of the box, at a bounded resolution."""
    side = max(float((box[2:] - box[:2]).max()), 1.0)
    low = (box[:2] - side).clip(0, np.array(image.shape[1::-1]) - 1).astype(int)
    high = np.maximum(box[2:] + side, low + 1).astype(int)
    scale = min(MAX_BOX_SIDE_PX / side, 1.0)
    pixels = cv2.resize(
        image[low[1] : high[1], low[0] : high[0]], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
    )
    return Probe(pixels, (box - np.tile(low, 2)) * scale, (points - low) * scale, max(float(area), 1.0) * scale**2)


def _augment_probes(originals: list[Probe], skeleton: Skeleton) -> list[Probe]:
    """Returns rotated, mirrored, blurred and darkened copies: a wrong description fails first on hard images."""
    rng, probes = np.random.default_rng(0), []
    for index in range(PROBE_COUNT // 2 if originals else 0):
        image, box, points, area = originals[index % len(originals)]
        size = box[2:] - box[:2]
        scale = size.max() / rng.uniform(50, 200)
        side = int(2 * size.max() / scale)
        center_x, center_y = box[:2] + size / 2
        crop = Crop(center_x, center_y, scale, side, side, angle=rng.uniform(-0.6, 0.6))
        pixels = crop.warp(cv2.GaussianBlur(image, (0, 0), 0.4 * scale))
        pixels = (
            (pixels - np.float32(128)) * rng.uniform(0.4, 1)
            + rng.uniform(60, 150)
            + 4 * rng.standard_normal(pixels.shape, np.float32)
        )
        pixels = pixels.clip(0, 255).astype(np.uint8)
        box, points = side / 2 + np.concatenate([-size, size]) / (2 * scale), crop.from_image(points)
        # Each is paired with its mirror image, so that the reference's own horizontal bias cancels.
        mirrored_points = (points * (-1, 1) + (side, 0))[list(skeleton.flip_indices)]
        probes += [
            Probe(pixels, box, points, area / scale**2),
            Probe(cv2.flip(pixels, 1), box, mirrored_points, area / scale**2),
        ]
    return probes

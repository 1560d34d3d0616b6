"""Lifter accuracy on motion capture of held-out subjects, projected by simulated cameras."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from edgepose.datasets.mocap import RATE_HZ, estimate_height_m
from edgepose.keypoints.depth import compute_mid_hip
from edgepose.spatial import metrics
from edgepose.spatial.body import BODY, SEGMENTS, TO_SEGMENTS
from edgepose.spatial.camera import Camera
from edgepose.spatial.lifter import Lifter

SIZE = (640, 480)
NOISE_PX = 2.0
MAX_FLOOR_HIP_HEIGHT_M = 0.4
MIN_UPRIGHT_COSINE = 0.7  # of the trunk's angle from the vertical


class LifterMetrics(NamedTuple):
    mpjpe_mm: float
    pa_mpjpe_mm: float
    distance_error: float  # the median, as a fraction of the distance


def project_sequence(
    joints: np.ndarray, rng: np.random.Generator, fov_deg: float = 60
) -> tuple[np.ndarray, np.ndarray]:
    """Noisy pixels and the true joints in camera coordinates, from 3 to 5 m, any side, and 0.8 to 2 m up."""
    target, side, distance_m = compute_mid_hip(joints).mean((0, 1)), rng.uniform(0, 2 * np.pi), rng.uniform(3, 5)
    eye = (target[0] + distance_m * np.sin(side), rng.uniform(0.8, 2), target[2] + distance_m * np.cos(side))
    camera = Camera.from_look_at(eye, target, SIZE, fov_deg)
    return camera.project(joints) + rng.normal(0, NOISE_PX, (*joints.shape[:2], 2)), camera.to_camera(joints)


def measure(
    lifter: Lifter, sequences: Iterable[np.ndarray], every: int = 1, photos: bool = False, fov_deg: float = 60
) -> LifterMetrics:
    """Over all frames, or each `every`th. The joints' errors assume nothing about height; the distance knows it."""
    rng, rows = np.random.default_rng(0), []
    for sequence in sequences:
        pixels, truth = project_sequence(sequence[::every], rng, fov_deg)
        times_s = None if photos else np.arange(len(truth)) * every / RATE_HZ
        joints, positions = lifter.locate(pixels, np.ones(pixels.shape[:2]), SIZE, times_s)
        distances = np.linalg.norm(positions, axis=1) * estimate_height_m(sequence) / lifter.height_m
        root = compute_mid_hip(truth)
        rows.append((joints[:, BODY], (truth - root)[:, BODY], distances / np.linalg.norm(root[:, 0], axis=1)))
    predicted, expected, ratios = map(np.concatenate, zip(*rows, strict=True))
    errors = (
        1000 * float(compute(predicted, expected).mean())
        for compute in (metrics.compute_distances, metrics.compute_aligned_distances)
    )
    return LifterMetrics(*errors, float(np.median(np.abs(ratios - 1))))


def classify_postures(joints: np.ndarray) -> np.ndarray:
    """Return the posture name of each frame of (T, 17, 3) meters, with +y up and the floor at y = 0."""
    segments = joints.swapaxes(1, 2) @ TO_SEGMENTS
    root, spine, shoulders = (segments[..., SEGMENTS.index(name)] for name in ("root", "spine", "shoulders"))
    spine_y, forward_y, shoulders_y = (
        axis[:, 1] / np.linalg.norm(axis, axis=1) for axis in (spine, np.cross(shoulders, spine), shoulders)
    )
    conditions = {
        "off the floor": root[:, 1] > MAX_FLOOR_HIP_HEIGHT_M,
        "sitting or crouching": spine_y > MIN_UPRIGHT_COSINE,
        "on one side": np.abs(shoulders_y) > np.abs(forward_y),
        "supine": forward_y > 0,
    }
    return np.select(list(conditions.values()), list(conditions), "prone")


def measure_by_posture(lifter: Lifter, sequences: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Return the MPJPE in millimeters of each frame, grouped by the names of `classify_postures`."""
    rng, errors_m = np.random.default_rng(0), []
    for sequence in sequences:
        pixels, truth = project_sequence(sequence, rng)
        joints = lifter(pixels, np.ones(pixels.shape[:2]), SIZE, np.arange(len(truth)) / RATE_HZ)
        errors_m.append(metrics.compute_distances(joints, truth - compute_mid_hip(truth))[:, BODY].mean(1))
    postures = classify_postures(np.concatenate(sequences))
    return {str(name): 1000 * np.concatenate(errors_m)[postures == name] for name in np.unique(postures)}

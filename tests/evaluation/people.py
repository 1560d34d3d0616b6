"""Data sets made from numbers, without photos."""

from pathlib import Path

import numpy as np

from edgepose.datasets.builder import DatasetBuilder
from edgepose.evaluation.predictions import Predictions


def make_dataset(skeleton, people, photos=None, box=(0, 0, 100, 200), area=10_000, **extra):
    """`people` is (N, K, 2), with NaN for a joint that is not labelled. Each has a photo unless `photos` says."""
    builder, photos = DatasetBuilder(Path("labels.json"), skeleton, None), photos or range(len(people))
    for photo in range(max(photos) + 1):
        builder.add_image(f"{photo}.jpg", photo + 10)
    for number, (photo, points) in enumerate(zip(photos, np.array(people, float), strict=True)):
        joints = np.column_stack([points, 2 * ~np.isnan(points[:, 0])])
        builder.add_person(photo, number, joints, np.array(box, float), area, **extra)
    return builder.build()


def make_predictions(points, photos=None, confidence=None, paired=False):
    points = np.array(points, float)
    confidence = np.ones(len(points)) if confidence is None else np.array(confidence)
    return Predictions(
        np.array(photos or range(len(points)), int), points, np.ones(points.shape[:2]), confidence, paired
    )

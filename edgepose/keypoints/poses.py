"""The result type."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgepose.errors import InputError
from edgepose.keypoints.skeleton import COCO, Skeleton

# A joint with a lower score is treated as not visible.
MIN_VISIBLE_SCORE = 0.3
MAX_PEOPLE = 100  # in one image
_ARRAY_FIELDS = ("keypoints", "keypoint_scores", "boxes", "confidence", "ids", "keypoints_3d", "positions")


@dataclass(frozen=True, eq=False)
class Poses:
    """N people with K joints each, in the source image's pixels: pixel i covers [i, i + 1)."""

    keypoints: np.ndarray  # (N, K, 2) x, y
    keypoint_scores: np.ndarray  # (N, K) in 0..1
    boxes: np.ndarray  # (N, 4) left, top, right, bottom
    confidence: np.ndarray  # (N,) in 0..1
    skeleton: Skeleton = COCO
    ids: np.ndarray | None = None  # (N,) once tracked
    keypoints_3d: np.ndarray | None = None  # (N, K, 3) meters from the mid-hip, camera axes; NaN where unknown
    positions: np.ndarray | None = None  # (N, 3) the mid-hip in camera coordinates, meters; NaN where unknown
    image_size: tuple[int, int] | None = None  # the source's width and height

    def __post_init__(self) -> None:
        n, k = len(self.keypoints), len(self.skeleton.joints)
        for name, shape in zip(_ARRAY_FIELDS, ((n, k, 2), (n, k), (n, 4), (n,), (n,), (n, k, 3), (n, 3)), strict=True):
            value = getattr(self, name)
            if value is not None and getattr(value, "shape", None) != shape:
                raise InputError(f"{name} must be an array of shape {shape}, got {np.shape(value)}")

    @classmethod
    def empty(cls, skeleton: Skeleton = COCO, image_size: tuple[int, int] | None = None) -> "Poses":
        """Returns a result with no people."""
        k = len(skeleton)
        keypoints, scores, boxes, confidence = (np.zeros((0, *tail), np.float32) for tail in ((k, 2), (k,), (4,), ()))
        return cls(keypoints, scores, boxes, confidence, skeleton, image_size=image_size)

    def __len__(self) -> int:
        return len(self.keypoints)

    def __getitem__(self, index: Any) -> "Poses":
        """Selects people by an integer, a slice, a mask or a list. The leading axis is kept."""
        rows = np.atleast_1d(np.arange(len(self))[index])
        selected = {name: value[rows] for name in _ARRAY_FIELDS if (value := getattr(self, name)) is not None}
        return replace(self, **selected)

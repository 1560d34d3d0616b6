"""Inference on one image: the only interface through which the estimator and the tracker reach the networks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from edgepose.keypoints.boxes import Box
from edgepose.keypoints.crop import Crop
from edgepose.keypoints.decoders import DecodedPose
from edgepose.keypoints.image import Image
from edgepose.pose.fusion import reorder_joints
from edgepose.pose.network import Detector, PoseNetwork
from edgepose.pose.tiling import Detections, merge_detections, plan_strips


class ImageInference(Protocol):
    """The networks, bound to one image. An implementation may cache results for that image."""

    image: Image
    # True if one network run yields every pose. Detection then costs nothing extra, and tiles and rotation are skipped.
    is_single_stage: bool

    def detect_boxes(self, regions: Sequence[Box]) -> list[Detections]:
        """Returns the detections in each xyxy region of the image."""
        ...

    def estimate_poses(self, boxes: Sequence[Box], angles: Sequence[float] | None = None) -> list[DecodedPose]:
        """Returns exactly one pose for each xyxy box, in order. `angles` are the crops' rotations, in radians."""
        ...


class TopDownInference:
    """A person detector, then a pose network on one crop for each person.

    Args:
        image: A validated BGR image.
        network: The pose network.
        detector: The person detector. With None, each region is reported as one person.
    """

    is_single_stage = False

    def __init__(self, image: Image, network: PoseNetwork, detector: Detector | None) -> None:
        self.image, self._network, self._detector = image, network, detector

    def detect_boxes(self, regions: Sequence[Box]) -> list[Detections]:
        if self._detector is None:
            return [(np.array([region], np.float64), np.ones(1)) for region in regions]
        strips = {region: plan_strips(region) for region in regions}
        compact = [region for region in regions if len(strips[region]) == 1]
        crops = [Crop.from_box(region, self._detector.spec, margin=1.0, stretch_contrast=True) for region in compact]
        results = dict(zip(compact, self._detector.detect_crops(self.image, crops), strict=True))
        return [
            results.get(region) or _detect_in_strips(self._detector, self.image, region, strips[region])
            for region in regions
        ]

    def estimate_poses(self, boxes: Sequence[Box], angles: Sequence[float] | None = None) -> list[DecodedPose]:
        return self._network.estimate_poses(self.image, self._create_crops(boxes, angles or [0.0] * len(boxes)))

    def detect_inverted(self) -> Detections:
        """Returns the detections in the whole image when it is rotated by a half turn."""
        assert self._detector is not None
        bounds = 0, 0, self.image.shape[1], self.image.shape[0]
        crop = Crop.from_box(bounds, self._detector.spec, margin=1.0, angle=math.pi, stretch_contrast=True)
        return self._detector.detect_crops(self.image, [crop])[0]

    def estimate_mirrored_poses(self, boxes: Sequence[Box], angles: Sequence[float]) -> list[DecodedPose]:
        """Returns one pose for each box from the mirror image of its crop, with left and right restored."""
        crops = [crop._replace(flip=True) for crop in self._create_crops(boxes, angles)]
        flip_indices = self._network.skeleton.flip_indices
        return [reorder_joints(pose, flip_indices) for pose in self._network.estimate_poses(self.image, crops)]

    def _create_crops(self, boxes: Sequence[Box], angles: Sequence[float]) -> list[Crop]:
        spec = self._network.spec
        return [
            Crop.from_box(box, spec, angle=angle, stretch_contrast=True)
            for box, angle in zip(boxes, angles, strict=True)
        ]


def _detect_in_strips(detector: Detector, image: Image, region: Box, strips: list[Box]) -> Detections:
    """Runs the detector once on an elongated region, with its strips stacked to fill the input instead of padding."""
    spec, is_wide = detector.spec, region[2] - region[0] > region[3] - region[1]
    if is_wide:
        cell = replace(spec, height=spec.height // len(strips))
    else:
        cell = replace(spec, width=spec.width // len(strips))
    crops = [Crop.from_box(strip, cell, margin=1.0, stretch_contrast=True) for strip in strips]
    mosaic = np.concatenate([crop.warp(image) for crop in crops], axis=0 if is_wide else 1)
    boxes, scores = detector(mosaic)
    corners, step = boxes.reshape(-1, 2, 2), np.array((0, cell.height) if is_wide else (cell.width, 0))
    strip_indices = corners.mean(1)[:, int(is_wide)] // step.max()
    detections = []
    for index, (strip, crop) in enumerate(zip(strips, crops, strict=True)):
        strip_corners = crop.to_image(corners - index * step).clip(strip[:2], strip[2:])
        is_kept = (strip_indices == index) & ((strip_corners[:, 1] - strip_corners[:, 0]).min(1) >= 1)
        detections.append((strip_corners[is_kept].reshape(-1, 4), scores[is_kept]))
    return merge_detections(strips, detections, region)

"""Pose estimation on one image."""

from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from edgepose.errors import InputError
from edgepose.keypoints.boxes import Box
from edgepose.keypoints.decoders import WHOLE_FRAME_DECODERS
from edgepose.keypoints.image import Image, check_image
from edgepose.keypoints.poses import Poses
from edgepose.model_store.auto import AUTO_MODEL, select_model
from edgepose.model_store.directory import DEFAULT_MODEL, find_model
from edgepose.pose.candidate import PoseCandidate, build_poses
from edgepose.pose.config import EstimatorConfig
from edgepose.pose.inference import ImageInference, TopDownInference
from edgepose.pose.network import Detector, PoseNetwork
from edgepose.pose.search import PersonSearch
from edgepose.pose.single_stage import SingleStageInference, SingleStageNetwork
from edgepose.pose.tiling import Detections
from edgepose.settings import load_settings

MIN_BOX_SCORE_FLOOR = 0.05  # lower scores are noise, and would fill the limit on detections


class PoseEstimator:
    """Detects people and estimates their joints. Several threads may call one instance.

    Args:
        model: An installed model's name, or a model directory. Defaults to the saved settings, then to `small`.
            `auto` selects the most accurate model that keeps up with the board's camera.
        runtime: `auto`, or a runtime's name, which never falls back to another.
        threads: The limit on CPU threads for inference. By default, several people are spread over every core.
        precision: `int8`, `fp16` or `fp32`, where the model has several.
        min_confidence: People whose `Poses.confidence` is lower are not reported. None selects the tuned defaults.
        config: The other thresholds.

    Raises:
        InputError: If an argument is invalid.
        ModelError: If the model is missing, damaged or not a pose model.
        DependencyError: If the runtime is not installed.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        runtime: str = "auto",
        threads: int | None = None,
        precision: str | None = None,
        min_confidence: float | None = None,
        config: EstimatorConfig | None = None,
    ) -> None:
        if min_confidence is not None and not (isinstance(min_confidence, Real) and 0 <= min_confidence <= 1):
            raise InputError(f"min_confidence must be a number from 0 to 1, got {min_confidence!r}")
        self.min_confidence, self.config = min_confidence, config or EstimatorConfig()
        if model == AUTO_MODEL:
            model = select_model(runtime=runtime, threads=threads, precision=precision)
        directory = find_model(model or load_settings().model or DEFAULT_MODEL, "pose")
        self.model = directory.load(runtime, precision, threads)
        is_single_stage = self.model.directory.manifest.decoding.kind in WHOLE_FRAME_DECODERS
        self.network = (SingleStageNetwork if is_single_stage else PoseNetwork)(self.model)
        self.skeleton = self.network.skeleton
        self.search = PersonSearch(self.skeleton, self.config, has_detector=directory.manifest.detector is not None)
        self._runtime, self._threads = runtime, threads

    @cached_property
    def detector(self) -> Detector | None:
        """The model's person detector, loaded on first use; None if the manifest names none."""
        directory = self.model.directory
        if directory.manifest.detector is None:
            return None
        detector_directory = find_model(directory.manifest.detector, "detector", base_directory=directory.path)
        min_score = self.config.min_box_score
        if self.min_confidence is not None:
            min_score = min(min_score, max(self.min_confidence**2, MIN_BOX_SCORE_FLOOR))
        return Detector(detector_directory.load(self._runtime, threads=self._threads), min_score)

    def __call__(self, image: Image, boxes: Any = None) -> Poses:
        """Estimates the poses in an image.

        Args:
            image: A BGR uint8 array of shape (height, width, 3).
            boxes: Optional (N, 4) xyxy boxes, which replace detection.

        Returns:
            Every person found, in descending confidence order; with `boxes`, exactly one pose for each, in order.

        Raises:
            InputError: If `image` or `boxes` is invalid.
        """
        image = check_image(image)
        image_size = image.shape[1], image.shape[0]
        if boxes is None:
            return build_poses(self.find_candidates(image), self.skeleton, image_size)
        checked_boxes = _check_boxes(boxes)
        poses = self.bind_image(image, detection=False).estimate_poses(checked_boxes)
        candidates = [
            PoseCandidate.from_pose(pose, image_size, box) for pose, box in zip(poses, checked_boxes, strict=True)
        ]
        return build_poses(candidates, self.skeleton, image_size)

    def bind_image(self, image: Image, detection: bool = True) -> ImageInference:
        """Returns the networks bound to a validated image. Without `detection`, the detector is not loaded."""
        if isinstance(self.network, SingleStageNetwork):
            return SingleStageInference(image, self.network, crops_boxes=not detection)
        return TopDownInference(image, self.network, self.detector if detection else None)

    def detect_boxes(self, image: Image) -> Detections:
        """Returns candidate (N, 4) xyxy boxes and (N,) scores. Without a detector, the box is the whole image."""
        return self.search.detect_boxes(self.bind_image(image))

    def find_candidates(self, image: Image) -> list[PoseCandidate]:
        """Returns one candidate for each person in a validated image, in descending confidence order."""
        return self.search.find_candidates(self.bind_image(image), self.min_confidence)


def _check_boxes(boxes: Any) -> list[Box]:
    try:
        array = np.array(boxes, np.float64, ndmin=2)
    except (TypeError, ValueError) as error:
        raise InputError(f"boxes must be numbers of shape (N, 4): {error}") from error
    if not array.size:
        return []
    if array.ndim != 2 or array.shape[1] != 4:
        raise InputError(f"boxes must have shape (N, 4), as left, top, right, bottom, got {array.shape}")
    if not np.isfinite(array).all() or (array[:, 2:] < array[:, :2]).any():
        raise InputError("boxes must be finite, with left <= right and top <= bottom (xyxy, not xywh)")
    return [tuple(box) for box in array.tolist()]

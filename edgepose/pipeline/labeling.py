"""Pseudo-labeling: writes a model's poses on the user's footage as a COCO dataset for training a smaller model."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgepose.datasets.builder import BODY_AREA_FRACTION, DatasetBuilder, InvalidLabelError
from edgepose.datasets.coco import MODEL_LABELLED, write_coco
from edgepose.datasets.dataset import Dataset
from edgepose.errors import InputError, OutputError, SourceError
from edgepose.files import OverwritePolicy, atomic_directory, wrap_write_errors
from edgepose.keypoints.crop import Crop
from edgepose.keypoints.poses import MIN_VISIBLE_SCORE
from edgepose.media.codecs.images import encode_photo
from edgepose.media.frames import Frame, FrameResult, Source, SourceWrapper
from edgepose.media.sinks.outputs import OutputWriter
from edgepose.pose.estimator import PoseEstimator
from edgepose.pose.fusion import fuse_poses, reorder_joints

LABELS_FILENAME = "keypoints.json"
IMAGES_DIRECTORY = "images"
MIN_VISIBLE_JOINT_FRACTION = 0.25
# At two frames a second the tracker still follows people that the detector misses.
MAX_TRACKING_GAP_S = 0.5
_ROUNDING_S = 1e-3


class SubsampledSource(SourceWrapper):
    """Drops the frames that are needed neither for labels nor for tracking.

    Args:
        inner: A video or a camera.
        every_s: The interval between labeled frames.
    """

    def __init__(self, inner: Source, every_s: float) -> None:
        super().__init__(inner)
        self.frame_count = self.fps = None  # those of `inner` count the frames that are left out
        self._gap_s = every_s / max(math.ceil(every_s / MAX_TRACKING_GAP_S), 1)
        if inner.frame_count and inner.fps:
            step = max(math.ceil((self._gap_s - _ROUNDING_S) * inner.fps), 1)
            self.frame_count = math.ceil(inner.frame_count / step)

    def __iter__(self) -> Iterator[Frame]:
        due_s = -math.inf
        for frame in self._inner:
            if frame.time_s >= due_s:
                due_s = frame.time_s + self._gap_s - _ROUNDING_S
                yield frame


def estimate_with_flip(estimator: PoseEstimator, image: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Estimates one pose with horizontal-flip test-time augmentation.

    Args:
        estimator: The pose model.
        image: (H, W, 3) BGR uint8.
        box: (4,) xyxy around the person.

    Returns:
        (K, 2) keypoints and (K,) scores. A score is reduced where the two passes disagree.
    """
    network, skeleton = estimator.network, estimator.skeleton
    crop = Crop.from_box(box, network.spec)
    original, mirror = network(image, crop), list(skeleton.flip_indices)
    if mirror == sorted(mirror):  # the skeleton has no flip pairs, so the model was not trained on mirror images
        return original.points, original.scores
    flipped = network(image, crop._replace(flip=True))
    area = BODY_AREA_FRACTION * float(np.prod(box[2:] - box[:2]))
    fused, agreement = fuse_poses(original, reorder_joints(flipped, mirror), skeleton, area)
    return fused.points, (fused.scores * agreement).clip(0, 1)


class PseudoLabelSink(OutputWriter):
    """Writes `out/images` and `out/keypoints.json`. The directory appears only once it is complete.

    Args:
        estimator: The model that produces the labels.
        source: The source being labeled. Rejected labels are added to its `problems`.
        out: The output directory.
        every_s: The minimum interval between saved video frames.
        min_confidence: People below it get a box and no keypoints.
        keep_empty: Whether images without people are saved.
        overwrite: Whether a previous labeling output is replaced.
        policy: Keeps a partial result from replacing it.

    Raises:
        InputError: If `every_s` or `min_confidence` is out of range.
        OutputError: If `out` contains the source, or holds labels and `overwrite` is False.
    """

    dataset: Dataset  # set on exit

    def __init__(
        self,
        estimator: PoseEstimator,
        source: Source,
        out: Path,
        every_s: float = 0.5,
        min_confidence: float = 0.5,
        keep_empty: bool = False,
        overwrite: bool = False,
        policy: OverwritePolicy | None = None,
    ) -> None:
        if not (0 <= every_s < math.inf and 0 <= min_confidence <= 1):
            raise InputError(
                f"every_s must be 0 or more and min_confidence from 0 to 1, got {every_s} and {min_confidence}"
            )
        if any(Path(os.path.realpath(file)).is_relative_to(os.path.realpath(out)) for file in source.files):
            raise OutputError(f"cannot write {out}: the source is inside it; name another directory")
        with wrap_write_errors(out):
            if not overwrite and (out / LABELS_FILENAME).exists():
                raise OutputError(f"{out} already holds labels; name a new directory, or add --overwrite to replace it")
        self.estimator, self.source, self.path = estimator, source, out
        self._every_s, self._min_confidence, self._keep_empty = every_s, min_confidence, keep_empty
        self._builder = DatasetBuilder(out / LABELS_FILENAME, estimator.skeleton, None)
        self._policy = policy
        self._names: set[str] = set()
        self._due_s, self._label_count = -math.inf, 0

    def _acquire_resources(self, stack: ExitStack) -> None:
        self._temporary_directory = stack.enter_context(atomic_directory(self.path, LABELS_FILENAME, self._policy))
        (self._temporary_directory / IMAGES_DIRECTORY).mkdir()
        stack.push(self._write_labels)

    def write(self, result: FrameResult) -> None:
        frame, poses = result.frame, result.poses
        if not frame.still and frame.time_s < self._due_s:
            return
        is_confident = poses.confidence >= self._min_confidence
        if not (is_confident.any() or (self._keep_empty and not len(poses))):
            return
        self._due_s = frame.time_s + self._every_s - _ROUNDING_S
        image_index, size = self._save_image(frame), frame.size
        for person, box in enumerate(poses.boxes):
            points, scores = estimate_with_flip(self.estimator, frame.image, box)
            is_visible = (scores >= MIN_VISIBLE_SCORE) & (points >= 0).all(1) & (points <= size).all(1)
            if not is_confident[person] or is_visible.mean() < MIN_VISIBLE_JOINT_FRACTION:
                self._builder.add_region(image_index, box)  # a detector must not learn this box as background
                continue
            depth_m = (
                None if poses.keypoints_3d is None else np.where(is_visible, poses.keypoints_3d[person, :, 2], np.nan)
            )
            joints = np.column_stack([points, 2 * is_visible])
            try:
                self._builder.add_person(
                    image_index, self._label_count + 1, joints, box, scores=scores, depth_m=depth_m
                )
                self._label_count += 1
            except InvalidLabelError as error:
                self.source.problems.append(f"{frame.source}, frame {frame.index}: {error}")

    def _save_image(self, frame: Frame) -> int:
        """Photos are stored upright and without their metadata, so that every tool sees the same pixels."""
        name = f"{Path(frame.source).stem[:60]}.jpg" if frame.still else f"{frame.index:06d}.jpg"
        while name.casefold() in self._names:
            name = f"{frame.index}_{name}"
        self._names.add(name.casefold())
        path = self._temporary_directory / IMAGES_DIRECTORY / name
        with wrap_write_errors(self.path):
            path.write_bytes(encode_photo(frame.image, path))
        return self._builder.add_image(name, len(self._names), frame.size)

    def _write_labels(self, kind: Any, *_: Any) -> None:
        if kind is not None:
            return
        if not self._label_count:
            raise SourceError(f"found nobody to label in {self.source.name} at a confidence of {self._min_confidence}")
        self.dataset = replace(self._builder.build(), image_directory=self.path / IMAGES_DIRECTORY)
        name = self.estimator.model.directory.manifest.name
        write_coco(self._temporary_directory / LABELS_FILENAME, self.dataset, f"{MODEL_LABELLED} by {name}")

"""The part of reading labels that all formats share: finding images, validating values, and packing arrays."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from edgepose.datasets.dataset import Dataset, People, Regions
from edgepose.datasets.joints import is_numbered_coco
from edgepose.datasets.validation import LabelError, ValidationErrors
from edgepose.errors import SourceError
from edgepose.keypoints.skeleton import COCO, Skeleton
from edgepose.media.sources.photos import read_photo_size

# The fraction of its box that a body covers, used as `area` where labels have no segmentation.
BODY_AREA_FRACTION = 0.53
# A body extends this far beyond its keypoints, as a fraction of their longer extent.
BODY_MARGIN = 0.1
MAX_COORDINATE = 1e6


class InvalidLabelError(Exception):
    """An error in one label. Readers add it to `DatasetBuilder.errors` and continue with the next label."""


class _PersonRow(NamedTuple):
    image_index: int
    box: list[float]
    id: int
    area: float
    keypoints: np.ndarray
    scores: np.ndarray | None
    depth_m: np.ndarray | None
    head_size: float
    points_m: np.ndarray | None
    track_id: int


def parse_numbers(values: Any, count: int, name: str) -> np.ndarray:
    """Convert `values` to `count` floats, or raise an `InvalidLabelError` that calls them `name`."""
    expected = "one number" if count == 1 else f"{count} numbers"
    try:
        array = np.array(values, np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        raise InvalidLabelError(f"{name} must be {expected}") from None
    if len(array) != count:
        raise InvalidLabelError(f"{name} must be {expected}, got {len(array)}")
    return array


def _validate_box(box: np.ndarray) -> list[float]:
    left, top, right, bottom = corners = box.tolist()
    if not all(abs(value) < MAX_COORDINATE for value in corners) or right < left or bottom < top:
        raise InvalidLabelError("a box is NaN, infinite or of negative size")
    return corners


def _compute_keypoint_bounds(keypoints: np.ndarray, image_size: tuple[int, int]) -> list[float] | None:
    """Return the xyxy bounds of the labeled keypoints, if any. On so few values, lists are faster than numpy."""
    labeled = [keypoint for keypoint in keypoints.tolist() if keypoint[2]]
    if not labeled:
        return None
    xs, ys, flags = zip(*labeled, strict=True)
    if not sum(map(abs, xs + ys)) < MAX_COORDINATE * len(xs):
        raise InvalidLabelError(f"a keypoint is NaN, infinite or above {MAX_COORDINATE:g}")
    if not set(flags) <= {1, 2}:
        raise InvalidLabelError("a keypoint's visibility is not 0, 1 or 2")
    left, top, right, bottom = bounds = [min(xs), min(ys), max(xs), max(ys)]
    if len(xs) > 2 and 0 <= min(bounds) <= max(bounds) <= 1:
        raise InvalidLabelError("the keypoints are all from 0 to 1, and must be in pixels")
    if image_size[0] and (right < 0 or bottom < 0 or left > image_size[0] or top > image_size[1]):
        raise InvalidLabelError("every keypoint lies outside the image")
    return bounds


def find_image_file(directory: Path, name: str) -> str | None:
    """Find a recorded image path, which may be from another machine, by dropping its leading components.

    Args:
        directory: The directory to search.
        name: The recorded path, with either kind of separator.

    Returns:
        The file's path relative to `directory`, or None.
    """
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    splits = (os.path.splitext("/".join(parts[start:])) for start in range(len(parts)))  # noqa: PTH122
    # On Windows, a.jpg also opens a.JPG. On macOS, both Unicode normalization forms open the same file.
    cases = (stem + case for stem, suffix in splits for case in (suffix, suffix.upper(), suffix.lower()))
    candidates = (form for case in cases for form in (case, normalize("NFC", case), normalize("NFD", case)))
    return next((path for path in candidates if os.path.isfile(f"{directory}/{path}")), None)  # noqa: PTH113 (never raises)


class DatasetBuilder:
    """Accumulates images and labels, and the errors in them.

    Args:
        annotation_path: The label file, for messages.
        skeleton: The labels' joints.
        image_directory: Where to find the images. If None they are not checked, which suffices to score results.

    Raises:
        LabelError: `image_directory` is not a directory.
    """

    def __init__(self, annotation_path: Path, skeleton: Skeleton, image_directory: Path | None) -> None:
        if image_directory is not None and not image_directory.is_dir():
            raise LabelError(f"cannot read the images of {annotation_path}: {image_directory} is not a directory")
        self.annotation_path, self.skeleton, self.image_directory = annotation_path, skeleton, image_directory
        self.errors = ValidationErrors(annotation_path)
        self.warnings: list[str] = []
        self.image_sizes: list[tuple[int, int]] = []
        self.file_names: list[str] = []
        self.intrinsics: dict[int, np.ndarray | None] = {}  # by image index
        self.ignore_polygons: dict[int, list[np.ndarray]] = {}  # by image index
        self._recorded_names: dict[str, str] = {}
        self._image_ids: list[int | str] = []
        self._people: list[_PersonRow] = []
        self._regions: list[tuple[float, ...]] = []
        self._detections: list[tuple[float, ...]] = []

    def add_image(
        self, name: str, image_id: int | str, size: tuple[int, int] | None = None, size_ignores_exif: bool = False
    ) -> int:
        """Add an image. A missing file or a wrong size is added to `errors`.

        Args:
            name: The recorded path.
            image_id: Its id in the label file.
            size: The width and height that the labels assume.
            size_ignores_exif: The tool records `size` before EXIF rotation, but coordinates after it.

        Returns:
            The image's index.
        """
        actual = None
        if self.image_directory is not None:
            location = name if image_id == name else f"{name} (image {image_id})"
            try:
                name, actual = self._resolve_image(self.image_directory, name)
            except InvalidLabelError as error:
                self.errors.add(str(error), location)
            is_transposed = bool(size and actual == size[::-1])
            if size and actual and actual != size and not (is_transposed and size_ignores_exif):
                cause = "was labelled without its EXIF rotation" if is_transposed else "size differs from the labels"
                detail = f"{location} is {actual[0]}x{actual[1]}, not {size[0]}x{size[1]}"
                self.errors.add(f"the image {cause}", detail)
        elif size_ignores_exif:
            size = None
        self.file_names.append(name)
        self._image_ids.append(image_id)
        self.image_sizes.append(actual or size or (0, 0))
        return len(self.file_names) - 1

    def _resolve_image(self, directory: Path, name: str) -> tuple[str, tuple[int, int]]:
        relative_path = find_image_file(directory, name)
        if relative_path is None:
            raise InvalidLabelError(f"the image is missing from {directory}")
        if self._recorded_names.setdefault(relative_path, name) != name:
            raise InvalidLabelError("images from different directories resolve to one file")
        try:
            return relative_path, read_photo_size(directory / relative_path)
        except SourceError:
            raise InvalidLabelError("the image is empty, damaged or too large") from None

    def add_person(
        self,
        image_index: int,
        person_id: int,
        keypoints: np.ndarray,
        box: np.ndarray | None = None,
        area: float | None = None,
        scores: np.ndarray | None = None,
        depth_m: np.ndarray | None = None,
        head_size: float = math.nan,
        points_m: np.ndarray | None = None,
        track_id: int = -1,
    ) -> None:
        """Add a pose, or a region if no keypoint is labeled. `People` describes the optional values.

        Args:
            image_index: From `add_image`.
            person_id: The annotation's id.
            keypoints: (K, 3) x, y and visibility.
            box: xyxy pixels. If absent, empty or equal to the keypoints' bounds, it is those bounds with a margin.

        Raises:
            InvalidLabelError: A keypoint or the box is invalid.
        """
        corners = None if box is None else _validate_box(box)
        if corners and (corners[2] == corners[0] or corners[3] == corners[1]):
            corners = None
        bounds = _compute_keypoint_bounds(keypoints, self.image_sizes[image_index])
        if bounds is None:
            if corners:
                self.add_region(image_index, np.array(corners))
            return
        # CVAT and Label Studio store the keypoints' bounds as the box, but the networks expect the body's.
        if corners is None or all(abs(bound - corner) < 0.02 for bound, corner in zip(bounds, corners, strict=True)):
            margin = max(BODY_MARGIN * max(bounds[2] - bounds[0], bounds[3] - bounds[1]), 1.0)
            corners = [bounds[0] - margin, bounds[1] - margin, bounds[2] + margin, bounds[3] + margin]
        if area is None or not 0 < area < MAX_COORDINATE**2:
            area = BODY_AREA_FRACTION * (corners[2] - corners[0]) * (corners[3] - corners[1])
        self._people.append(
            _PersonRow(image_index, corners, person_id, area, keypoints, scores, depth_m, head_size, points_m, track_id)
        )

    def add_region(self, image_index: int, box: np.ndarray, crowd: bool = False) -> None:
        """Add an xyxy box without keypoints: one person, or many if `crowd`."""
        self._regions.append((image_index, *_validate_box(box), 1.0, crowd))

    def add_detection(self, image_index: int, box: np.ndarray, score: float) -> None:
        """Add an xyxy box that a model detected with `score`."""
        if not 0 <= score <= 1:
            raise InvalidLabelError("a box's score is not from 0 to 1")
        self._detections.append((image_index, *_validate_box(box), score, False))

    def build(self) -> Dataset:
        """Return the dataset, or raise `LabelError` if it has errors or no labels."""
        self.errors.raise_if_any()
        if not (self._people or self._regions or self._detections):
            raise LabelError(f"{self.annotation_path} is an empty set: {len(self.file_names)} images and no labels")
        people, skeleton = self._pack_people(), self.skeleton
        if is_numbered_coco(skeleton, people.keypoints, people.visibility):
            skeleton = replace(COCO, sigmas=skeleton.sigmas)
        return Dataset(
            self.annotation_path,
            skeleton,
            self.image_directory or self.annotation_path.parent,
            tuple(self.file_names),
            tuple(self._image_ids),
            np.array(self.image_sizes, np.int32),
            people,
            _pack_regions(self._regions),
            _pack_regions(self._detections),
            self.ignore_polygons,
            warnings=tuple(self.warnings),
        )

    def _pack_people(self) -> People:
        joint_count, rows = len(self.skeleton), sorted(self._people, key=lambda row: row.image_index)
        keypoints = np.array([row.keypoints for row in rows], np.float64).reshape(-1, joint_count, 3)
        keypoints[keypoints[..., 2] == 0] = 0
        head_sizes = np.array([row.head_size for row in rows], np.float32)
        track_ids = np.array([row.track_id for row in rows], np.int64)
        return People(
            np.array([row.image_index for row in rows], np.int32),
            np.array([row.box for row in rows], np.float32).reshape(-1, 4),
            np.array([row.id for row in rows], np.int64),
            np.array([row.area for row in rows], np.float32),
            keypoints[..., :2].astype(np.float32),
            keypoints[..., 2].astype(np.uint8),
            _stack_optional([row.scores for row in rows], joint_count),
            _stack_optional([row.depth_m for row in rows], joint_count),
            None if np.isnan(head_sizes).all() else head_sizes,
            _stack_optional([row.points_m for row in rows], (joint_count, 3)),
            _stack_optional([self.intrinsics.get(row.image_index) for row in rows], 4),
            None if (track_ids < 0).all() else track_ids,
        )


def _stack_optional(rows: Sequence[np.ndarray | None], shape: int | tuple[int, int]) -> np.ndarray | None:
    if all(row is None for row in rows):
        return None
    unknown = np.full(shape, np.nan)
    return np.array([unknown if row is None else row for row in rows], np.float32)


def _pack_regions(rows: list[tuple[float, ...]]) -> Regions:
    table = np.array(sorted(rows, key=lambda row: row[0]), np.float64).reshape(-1, 7)
    values = table[:, 1:6].astype(np.float32)
    return Regions(table[:, 0].astype(np.int32), values[:, :4], values[:, 4], table[:, 6] > 0)

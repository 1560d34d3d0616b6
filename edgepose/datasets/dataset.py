"""Labeled images, stored as arrays so that 150,000 people take tens of megabytes."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from edgepose.errors import InputError
from edgepose.keypoints.skeleton import Skeleton
from edgepose.media.sources.photos import read_photo

# A model-labelled joint has weight 0 below the first score and weight 1 above the second.
WEIGHT_SCORE_RANGE = (0.2, 0.7)
Table = TypeVar("Table", bound="BoxTable")


@dataclass(frozen=True, eq=False)
class BoxTable:
    """Parallel arrays with one row for each box, sorted by image."""

    image_indices: np.ndarray  # (N,) index in the dataset
    boxes: np.ndarray  # (N, 4) left, top, right, bottom

    def __len__(self) -> int:
        return len(self.image_indices)

    def __getitem__(self: Table, rows: slice | np.ndarray) -> Table:
        arrays = {column.name: getattr(self, column.name) for column in fields(self)}
        return replace(self, **{name: array[rows] for name, array in arrays.items() if array is not None})

    def get_row_slice(self, image_index: int) -> slice:
        """Return the rows that belong to one image."""
        # A query of another dtype would make numpy convert the whole array for each search.
        return slice(
            *self.image_indices.searchsorted(
                np.array([image_index, image_index + 1], self.image_indices.dtype)
            ).tolist()
        )

    def of(self: Table, image_index: int) -> Table:
        """Return the table restricted to one image."""
        return self[self.get_row_slice(image_index)]


@dataclass(frozen=True, eq=False)
class People(BoxTable):
    """Every person with at least one labeled joint. Coordinates are pixels after EXIF rotation."""

    ids: np.ndarray  # (N,) as the label file has them
    areas: np.ndarray  # (N,) square pixels: the scale of keypoint similarity
    keypoints: np.ndarray  # (N, K, 2); 0 where not labelled
    visibility: np.ndarray  # (N, K) 0 unlabeled, 1 occluded, 2 visible
    scores: np.ndarray | None = None  # (N, K) the labelling model's scores; NaN for a person labelled otherwise
    depth_m: np.ndarray | None = None  # (N, K) along the camera's axis, from the mid-hip; NaN where unknown
    head_sizes: np.ndarray | None = None  # (N,) pixels, as PCKh defines them; NaN where unknown
    points_m: np.ndarray | None = None  # (N, K, 3) in the camera's axes; NaN where unknown
    intrinsics: np.ndarray | None = None  # (N, 4) the image's fx, fy, cx, cy; NaN where unknown
    track_ids: np.ndarray | None = None  # (N,) identity within a sequence; -1 where unknown

    @property
    def weights(self) -> np.ndarray:
        """(N, K) loss weights from 0 to 1."""
        labeled = (self.visibility > 0).astype(np.float32)
        if self.scores is None:
            return labeled
        low, high = WEIGHT_SCORE_RANGE
        return labeled * np.nan_to_num((self.scores - low) / (high - low), nan=1.0).clip(0, 1)


@dataclass(frozen=True, eq=False)
class Regions(BoxTable):
    """Boxes without joints."""

    scores: np.ndarray  # (N,) 1 unless model-labelled
    crowd: np.ndarray  # (N,) true where the box holds many people


class SequenceFrame(NamedTuple):
    number: int  # the frame number in its video
    file_name: str  # as recorded in the label file
    image_id: str
    image_index: int | None  # in the dataset; None for an unlabeled frame


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labels for a list of images, indexed in the order of `file_names`. An image may contain no person."""

    annotation_path: Path
    skeleton: Skeleton
    image_directory: Path  # `file_names` are relative to it
    file_names: tuple[str, ...]
    image_ids: tuple[int | str, ...]  # as the label file has them
    image_sizes: np.ndarray  # (P, 2) width, height
    people: People
    regions: Regions  # crowds, and people with a box alone: neither a target for joints nor background
    detections: Regions  # an image's `person_boxes`, which cover every person in it
    ignore_polygons: dict[int, list[np.ndarray]] = field(default_factory=dict)  # unlabeled areas, by image index
    sequences: dict[str, list[SequenceFrame]] = field(default_factory=dict)  # videos, if the labels have track ids
    warnings: tuple[str, ...] = ()  # what the reader skipped or substituted
    category_id: int | str = 1  # as a COCO file has it; the first one, if several categories were read

    def __len__(self) -> int:
        return len(self.file_names)

    def __str__(self) -> str:
        count = len(self.people) or len(self.detections) or len(self.regions)
        people = "1 person" if count == 1 else f"{count:,} people"
        return f"{people} in {len(self):,} photo{'s' * (len(self) != 1)}"

    @property
    def labeled_image_indices(self) -> np.ndarray:
        """Images with a labeled pose or, if the dataset has no poses, with a box."""
        return (
            np.unique(self.people.image_indices)
            if len(self.people)
            else np.union1d(self.regions.image_indices, self.detections.image_indices)
        )

    def get_image_path(self, image_index: int) -> Path:
        return self.image_directory / self.file_names[image_index]

    def image(self, image_index: int) -> np.ndarray:
        """Decode one image as BGR uint8."""
        return read_photo(self.get_image_path(image_index))

    def get_person_boxes(self, image_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a detector's targets in one image: (N, 4) xyxy boxes and (N,) scores."""
        if len(detections := self.detections.of(image_index)):
            return detections.boxes, detections.scores
        regions = self.regions.of(image_index)
        boxes = np.vstack([self.people.boxes[self.people.get_row_slice(image_index)], regions.boxes[~regions.crowd]])
        return boxes, np.ones(len(boxes), np.float32)

    def get_crowd_boxes(self, image_index: int) -> np.ndarray:
        """Return the (N, 4) xyxy crowd regions of one image, including the bounds of its ignore polygons."""
        regions = self.regions.of(image_index)
        bounds = [np.hstack([points.min(0), points.max(0)]) for points in self.ignore_polygons.get(image_index, ())]
        return np.vstack([regions.boxes[regions.crowd], *bounds])

    def subset(self, image_indices: np.ndarray | range | list[int]) -> "Dataset":
        """Return the dataset restricted to `image_indices`, in the original order and without sequences."""
        selected = np.unique(np.asarray(image_indices, int))
        new_indices = np.full(len(self), -1, np.int32)
        new_indices[selected] = np.arange(len(selected))

        def select_rows(table: Table) -> Table:
            kept = table[new_indices[table.image_indices] >= 0]
            return replace(kept, image_indices=new_indices[kept.image_indices])

        return replace(
            self,
            file_names=tuple(self.file_names[image_index] for image_index in selected),
            image_ids=tuple(self.image_ids[image_index] for image_index in selected),
            image_sizes=self.image_sizes[selected],
            people=select_rows(self.people),
            regions=select_rows(self.regions),
            detections=select_rows(self.detections),
            ignore_polygons={
                int(new_indices[i]): polygons for i, polygons in self.ignore_polygons.items() if new_indices[i] >= 0
            },
            sequences={},
        )

    def split(self, count: int, seed: int = 0) -> tuple["Dataset", "Dataset"]:
        """Hold out random labeled images.

        Args:
            count: Number of images to hold out.
            seed: Random seed.

        Returns:
            The remaining and the held-out dataset, which are disjoint.

        Raises:
            InputError: `count` would leave either one without a labeled image.
        """
        labeled = self.labeled_image_indices
        if not 0 < count < len(labeled):
            raise InputError(f"cannot hold out {count} images: {self.annotation_path} has {len(labeled)} with people")
        held_out = np.random.default_rng(seed).choice(labeled, count, replace=False)
        return self.subset(np.setdiff1d(np.arange(len(self)), held_out)), self.subset(held_out)

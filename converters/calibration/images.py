"""Reading of the `--calibration` input: a directory of photos, a video or a label file."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgepose.datasets.dataset import Dataset, People
from edgepose.datasets.read import has_labels, read_dataset
from edgepose.errors import InputError, SourceError
from edgepose.keypoints.poses import Poses
from edgepose.keypoints.skeleton import Skeleton
from edgepose.media.sources.opening import is_live, open_source
from edgepose.media.sources.photos import list_photos, read_photo

# Among hundreds of images of objects, a few get a weak pose. These thresholds keep them from counting as people.
MIN_CLEAR_SCORE, MIN_CLEAR_JOINT_FRACTION = 0.6, 0.4


class CalibrationInput(NamedTuple):
    """The values of `--calibration`, `--images` and `--category`."""

    path: Path  # a directory of photos, a video or a label file
    image_directory: Path | None = None  # of a label file's photos, if they are not beside it
    category: str | None = None  # of a label file that has several


class CalibrationImage(NamedTuple):
    """A BGR image. The other fields are set only if a label file describes it."""

    pixels: np.ndarray
    boxes: np.ndarray | None = None  # (N, 4) xyxy
    people: People | None = None  # those with labeled joints
    skeleton: Skeleton | None = None


def iterate_images(
    data: CalibrationInput, count: int, problems: list[str], keep_empty: bool = False
) -> Iterator[CalibrationImage]:
    """Yields images from across the whole input, in a deterministic order.

    Args:
        data: The input.
        count: The approximate number of frames to take from a video.
        problems: Receives a message for each image that cannot be read.
        keep_empty: Whether to yield photos that are labeled as having no people.

    Raises:
        InputError: If `data` is a camera or a stream, or has a category and no labels.
    """
    path = data.path
    if is_live(str(path)):
        raise InputError("--calibration takes a directory of photos, a video or a COCO file; record the camera first")
    dataset: Dataset | None = None
    if has_labels(path):
        dataset = read_dataset(path, data.image_directory, category=data.category)
        photo_paths = [dataset.get_image_path(index) for index in range(len(dataset))]
    elif data.category:
        raise InputError(f"--category needs labels as --calibration, and {path} has none")
    elif path.is_dir():
        photo_paths = list_photos(path / "images" if (path / "images").is_dir() else path)
    else:
        with open_source(path) as source:
            stride = max((source.frame_count or 0) // count, 1)
            yield from (CalibrationImage(frame.image) for frame in source if frame.index % stride == 0)
            problems += source.problems
        return
    for index in np.random.default_rng(0).permutation(len(photo_paths)).tolist():
        labels: tuple = ()
        if dataset is not None:
            people = dataset.people.of(index)
            labels = people.boxes if len(people) else dataset.get_person_boxes(index)[0], people, dataset.skeleton
            if not (keep_empty or len(labels[0])):
                continue
        try:
            yield CalibrationImage(read_photo(photo_paths[index]), *labels)
        except SourceError as error:
            problems.append(str(error))


def find_clear_poses(poses: Poses) -> np.ndarray:
    """Returns the indices of the poses that are certainly people."""
    return np.flatnonzero((poses.keypoint_scores > MIN_CLEAR_SCORE).mean(1) >= MIN_CLEAR_JOINT_FRACTION)

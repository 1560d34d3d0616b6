"""The video keys of a COCO image, as PoseTrack defines them: its sequence, frame number and ignore regions."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from edgepose.datasets.builder import MAX_COORDINATE, InvalidLabelError
from edgepose.datasets.dataset import SequenceFrame


def group_frames(images: list[dict[str, Any]], image_indices: Mapping[str, int]) -> dict[str, list[SequenceFrame]]:
    """Group images into videos by `vid_id`, `video_id` or directory, and order them by the number in the file name.

    Args:
        images: The COCO images, including unlabeled frames.
        image_indices: The dataset index of each labeled image, by id.

    Returns:
        Each video's frames, by its name.
    """
    sequences = defaultdict(list)
    for entry in images:
        path = PurePosixPath(str(entry.get("file_name")).replace("\\", "/"))
        digits = re.findall(r"\d{1,18}", path.stem)
        image_id = str(entry.get("id"))
        frame = SequenceFrame(int(digits[-1]) if digits else 0, str(path), image_id, image_indices.get(image_id))
        sequences[str(entry.get("vid_id", entry.get("video_id", path.parent)))].append(frame)
    for frames in sequences.values():
        if len({frame.number for frame in frames}) < len(frames):  # the names are not frame numbers
            frames[:] = [frame._replace(number=number) for number, frame in enumerate(frames)]
        frames.sort()
    return dict(sequences)


def parse_ignore_polygons(image: dict[str, Any]) -> list[np.ndarray]:
    """Return `ignore_regions_x` and `ignore_regions_y` as (N, 2) polygons, or raise `InvalidLabelError`."""
    try:
        pairs = zip(image.get("ignore_regions_x") or (), image.get("ignore_regions_y") or (), strict=True)
        polygons = [np.array(pair, np.float32).reshape(2, -1).T.copy() for pair in pairs]
        if not all((np.abs(polygon) < MAX_COORDINATE).all() for polygon in polygons):
            raise ValueError
    except (TypeError, ValueError, OverflowError):
        raise InvalidLabelError("ignore_regions_x and ignore_regions_y must be matching lists of polygons") from None
    return [polygon for polygon in polygons if len(polygon) >= 3]

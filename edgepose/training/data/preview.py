"""Renders training samples and their labels as one image."""

from pathlib import Path

import cv2
import numpy as np

from edgepose.files import write_bytes
from edgepose.keypoints.drawing import SIDE_COLORS, draw_skeletons
from edgepose.keypoints.poses import Poses
from edgepose.keypoints.skeleton import Skeleton
from edgepose.media.codecs.images import encode_photo

COLUMN_COUNT, SAMPLE_COUNT = 8, 32
_IGNORED_COLOR = (128, 128, 128)


def write_preview(path: Path, images: np.ndarray, targets: dict[str, np.ndarray], skeleton: Skeleton | None) -> None:
    """Writes a grid of samples with their labels drawn on them.

    Args:
        path: The image file to write.
        images: `SAMPLE_COUNT` RGB uint8 network inputs.
        targets: Their targets, as `losses` specifies them.
        skeleton: The joints, or None for a detector.
    """
    tiles = [cv2.cvtColor(image, cv2.COLOR_RGB2BGR) for image in images]
    for index, tile in enumerate(tiles):
        if skeleton:
            points, scores = targets["points"][index, None], np.sign(targets["weights"][index, None])
            draw_skeletons(tile, Poses(points, scores, np.array([[0, 0, *tile.shape[1::-1]]]), np.ones(1), skeleton))
            continue
        for box, label in zip(
            targets["boxes"][index].round().astype(int).tolist(), targets["labels"][index], strict=True
        ):
            if label:
                cv2.rectangle(tile, box[:2], box[2:], SIDE_COLORS[""] if label > 0 else _IGNORED_COLOR)
    sheet = np.vstack(
        [np.hstack(tiles[start : start + COLUMN_COUNT]) for start in range(0, SAMPLE_COUNT, COLUMN_COUNT)]
    )
    write_bytes(path, encode_photo(sheet, path))

"""Label Studio's COCO export, where each rectangle is an annotation and all of an image's keypoints are one more."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np

from edgepose.datasets.builder import BODY_MARGIN, InvalidLabelError, parse_numbers
from edgepose.datasets.validation import ValidationErrors

Annotation = dict[str, Any]


def merge_rectangles(annotations: list[Annotation], errors: ValidationErrors) -> list[Annotation]:
    """Give each pose its enclosing rectangle as its box. Other rectangles of that category become regions."""
    poses = [entry for entry in annotations if entry.get("keypoints")]
    rectangles = defaultdict(list)
    for entry in annotations:
        if not entry.get("keypoints"):
            rectangles[str(entry.get("image_id"))].append(entry)
    category_ids = {}  # from a rectangle's category to that of the joints
    for pose in poses:
        candidates = rectangles[str(pose.get("image_id"))]
        with suppress(InvalidLabelError):  # the reader reports an invalid box
            if enclosing := [entry for entry in candidates if _contains(_parse_box(entry), _parse_box(pose))]:
                candidates.remove(rectangle := min(enclosing, key=lambda entry: _parse_box(entry)[2:].prod()))
                pose["bbox"], category_ids[str(rectangle.get("category_id"))] = (
                    rectangle["bbox"],
                    pose.get("category_id"),
                )
            elif len(candidates) > len({str(entry.get("category_id")) for entry in candidates}):
                errors.add(
                    "Label Studio has merged the joints of several people; label one person in each image",
                    f"annotation {pose.get('id')} (image {pose.get('image_id')})",
                )
    unmatched = [entry for entries in rectangles.values() for entry in entries]
    for entry in unmatched:
        if (category_id := str(entry.get("category_id"))) in category_ids:
            entry["category_id"] = category_ids[category_id]
    return poses + unmatched


def _parse_box(entry: Annotation) -> np.ndarray:
    return parse_numbers(entry.get("bbox"), 4, "bbox")


def _contains(outer: np.ndarray, inner: np.ndarray) -> bool:
    """Return whether one xywh box lies in another, within a margin."""
    gaps = *inner[:2] - outer[:2], *outer[:2] + outer[2:] - inner[:2] - inner[2:]
    return bool(min(gaps) >= -BODY_MARGIN * outer[2:].max())

"""Splits an image into overlapping regions for the detector, and merges the regions' detections."""

import math
from collections.abc import Sequence

import numpy as np

from edgepose.keypoints import boxes
from edgepose.keypoints.boxes import Box

Detections = tuple[np.ndarray, np.ndarray]  # (N, 4) xyxy boxes in image pixels, (N,) scores in descending order

TILE_OVERLAP = 0.2  # of a tile's side: a person too large for the overlap is large enough for the coarser scale
STRIP_OVERLAP = 0.5  # of a strip's thickness
MIN_ZOOM = 1.25  # a split that enlarges people less is not worth making
EDGE_FRACTION = 0.015  # of a region's side: a box this close to an inner edge is truncated by it
TRUNCATED_SCORE_FACTOR = 0.6
DUPLICATE_IOU = 0.5
CONTAINED_FRACTION = 0.6  # a truncated box that lies this far inside another is a part of it


def plan_tiles(image_size: tuple[int, int], side_px: float) -> list[Box]:
    """Returns a grid of square tiles of about `side_px` that covers an image; none if they would not enlarge it."""
    width, height = image_size
    if max(image_size) <= MIN_ZOOM * side_px:
        return []
    if side_px / 2 <= min(image_size) <= 1.2 * side_px:  # One row of tiles, without padding.
        side_px = min(image_size)
    columns, rows = (_split_axis(length, side_px, TILE_OVERLAP * side_px) for length in (width, height))
    return [(left, top, right, bottom) for top, bottom in rows for left, right in columns]


def plan_strips(region: Box) -> list[Box]:
    """Returns the strips of an elongated region that best fill a square when stacked; else only the region."""
    left, top, right, bottom = region
    length, thickness = max(right - left, bottom - top), max(min(right - left, bottom - top), 1.0)
    overlap = STRIP_OVERLAP * thickness
    if length < 2 * MIN_ZOOM * thickness:
        return [region]
    lengths = {count: (length - overlap) / count + overlap for count in (2, 3, 4)}
    count = min(lengths, key=lambda count: max(lengths[count], count * thickness))
    spans = _split_axis(length, lengths[count], overlap)
    if right - left > bottom - top:
        return [(left + start, top, left + end, bottom) for start, end in spans]
    return [(left, top + start, right, top + end) for start, end in spans]


def find_best_tile(tiles: Sequence[Box], box: Box) -> Box:
    """Returns the tile whose center is nearest to a box's."""
    return min(tiles, key=lambda tile: math.dist(boxes.get_center(tile), boxes.get_center(box)))


def merge_detections(regions: Sequence[Box], detections: Sequence[Detections], bounds: Box) -> Detections:
    """Combines the detections of overlapping regions into one box for each person.

    Args:
        regions: Where the detector ran.
        detections: Each region's result.
        bounds: The outer boundary. A box that touches any other edge of its region counts as truncated.

    Returns:
        The boxes and scores, in descending score order.
    """
    if list(regions) == [bounds]:
        return detections[0]
    entries = []
    for region, (region_boxes, scores) in zip(regions, detections, strict=True):
        margin = EDGE_FRACTION * boxes.get_size(region)
        inner_edges = [index for index in range(4) if abs(region[index] - bounds[index]) > margin]
        for box, score in zip(region_boxes.tolist(), scores.tolist(), strict=True):
            is_truncated = any((box[edge] - region[edge]) * (1 if edge < 2 else -1) < margin for edge in inner_edges)
            entries.append((is_truncated, score * (TRUNCATED_SCORE_FACTOR if is_truncated else 1), tuple(box)))
    kept: dict[Box, float] = {}
    for is_truncated, score, box in sorted(entries, key=lambda entry: (entry[0], -entry[1])):
        max_shared = CONTAINED_FRACTION * boxes.get_area(box) if is_truncated else math.inf
        if not any(
            (shared := boxes.compute_intersection(box, other))
            and (shared > max_shared or boxes.compute_iou(box, other) > DUPLICATE_IOU)
            for other in kept
        ):
            kept[box] = score
    ordered = sorted(kept, key=lambda box: -kept[box])
    return np.array(ordered, np.float64).reshape(-1, 4), np.array([kept[box] for box in ordered])


def _split_axis(length: float, span: float, min_overlap: float) -> list[tuple[float, float]]:
    if length <= span:
        return [(0.0, length)]
    count = max(2, math.ceil((length - min_overlap) / (span - min_overlap) - 1e-6))
    return [(start, start + span) for start in np.linspace(0, length - span, count).tolist()]

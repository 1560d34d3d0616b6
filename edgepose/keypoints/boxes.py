"""Arithmetic on single xyxy boxes, in plain floats because numpy's call overhead would exceed the work."""

import math
from collections.abc import Sequence

Box = tuple[float, float, float, float]


def get_size(box: Box) -> float:
    """Returns the longer side, at least 1."""
    return max(box[2] - box[0], box[3] - box[1], 1.0)


def get_area(box: Box) -> float:
    """Returns the area, with each side at least 1."""
    return max(box[2] - box[0], 1.0) * max(box[3] - box[1], 1.0)


def get_center(box: Box) -> tuple[float, float]:
    """Returns the center's x and y."""
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def translate_box(box: Box, x: float, y: float) -> Box:
    """Returns the box shifted by (x, y)."""
    return box[0] + x, box[1] + y, box[2] + x, box[3] + y


def average_boxes(a: Box, b: Box) -> Box:
    """Returns the box halfway between two."""
    return (a[0] + b[0]) / 2, (a[1] + b[1]) / 2, (a[2] + b[2]) / 2, (a[3] + b[3]) / 2


def compute_intersection(a: Box, b: Box) -> float:
    """Returns the area that two boxes share."""
    if a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]:
        return 0.0
    return (min(a[2], b[2]) - max(a[0], b[0])) * (min(a[3], b[3]) - max(a[1], b[1]))


def compute_iou(a: Box, b: Box) -> float:
    """Returns the intersection over union."""
    intersection = compute_intersection(a, b)
    return intersection and intersection / (get_area(a) + get_area(b) - intersection)


def compute_distance(a: Box, b: Box) -> float:
    """Returns the distance between the centers in box sizes, plus half the absolute log ratio of the sizes."""
    larger, smaller = get_size(a), get_size(b)
    if larger < smaller:
        larger, smaller = smaller, larger
    twice_offset = math.hypot(a[0] + a[2] - b[0] - b[2], a[1] + a[3] - b[1] - b[3])
    return (twice_offset / larger + math.log(larger / smaller)) / 2


def is_at_edge(box: Box, image_size: tuple[int, int]) -> bool:
    """Returns whether a box comes within 5% of its size of the image's boundary."""
    return min(box[0], box[1], image_size[0] - box[2], image_size[1] - box[3]) < 0.05 * get_size(box)


def find_overlapping_pairs(boxes: Sequence[Box]) -> list[tuple[int, int]]:
    """Returns the sorted index pairs (i, j), i < j, of the boxes that intersect, by a sweep along x."""
    order, pairs = sorted(range(len(boxes)), key=boxes.__getitem__), []
    for position, first in enumerate(order):
        _, top, right, bottom = boxes[first]
        for second in order[position + 1 :]:
            other_left, other_top, _, other_bottom = boxes[second]
            if other_left >= right:
                break
            if other_top < bottom and top < other_bottom:
                pairs.append((first, second) if first < second else (second, first))
    return sorted(pairs)

"""Selects which people are reported, and ranks them."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from edgepose.errors import InputError
from edgepose.keypoints import boxes
from edgepose.keypoints.boxes import Box
from edgepose.keypoints.poses import MAX_PEOPLE


@dataclass(frozen=True)
class TrackFilter:
    """The user's limits on who is reported.

    Raises:
        InputError: If a field is out of range.
    """

    max_people: int = MAX_PEOPLE
    zone: Box | None = None  # the region that must contain a box's center, in fractions of the frame
    min_size: float = 0.0  # a box's longer side, as a fraction of the frame's height

    def __post_init__(self) -> None:
        if not isinstance(self.max_people, Integral) or not 1 <= self.max_people <= MAX_PEOPLE:
            raise InputError(f"max_people must be an integer from 1 to {MAX_PEOPLE}, got {self.max_people!r}")
        if not isinstance(self.min_size, Real) or not 0 <= self.min_size <= 1:
            raise InputError(f"min_size must be a fraction of the frame's height, from 0 to 1, got {self.min_size!r}")
        if self.zone is not None and not _is_valid_zone(self.zone):
            raise InputError(
                f"zone must be left, top, right, bottom in fractions of the frame (0 to 1), got {self.zone!r}"
            )

    def accepts_box(self, box: Box, image_size: tuple[int, int], tolerance: float = 0.0) -> bool:
        """Returns whether a box is within the limits, widened by `tolerance` box sizes for hysteresis."""
        width, height = image_size
        if self.min_size and boxes.get_size(box) * (1 + 2 * tolerance) < self.min_size * height:
            return False
        if self.zone is None:
            return True
        (x, y), (left, top, right, bottom) = boxes.get_center(box), self.zone
        slack = tolerance * boxes.get_size(box) / 2
        return (
            left * width - slack <= x <= right * width + slack and top * height - slack <= y <= bottom * height + slack
        )


def compute_prominence(box: Box, image_size: tuple[int, int]) -> float:
    """Returns the box's diagonal in pixels, reduced by up to a quarter toward the frame's left and right edges."""
    offset = boxes.get_center(box)[0] / image_size[0] - 0.5
    return math.hypot(box[2] - box[0], box[3] - box[1]) * (1 - offset**2)


def _is_valid_zone(zone: Box) -> bool:
    try:
        left, top, right, bottom = zone
        return 0 <= left < right <= 1 and 0 <= top < bottom <= 1
    except (TypeError, ValueError):
        return False

"""The hand skeleton, the results of the two hand networks, and measures on them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edgepose.keypoints.crop import Crop
from edgepose.keypoints.skeleton import Skeleton

_FINGERS = ("index", "middle", "ring", "pinky")
HAND = Skeleton(
    joints=(
        "wrist",
        *(f"thumb_{joint}" for joint in ("cmc", "mcp", "ip", "tip")),
        *(f"{finger}_{joint}" for finger in _FINGERS for joint in ("mcp", "pip", "dip", "tip")),
    ),
    limbs=(
        *((0, 1), (0, 5), (5, 9), (9, 13), (13, 17), (0, 17)),
        *((joint, joint + 1) for joint in range(1, 20) if joint % 4),
    ),
)
WRIST, INDEX_MCP, MIDDLE_MCP, RING_MCP, PINKY_MCP = 0, 5, 9, 13, 17


class Palm(NamedTuple):
    """One detection of the palm detector."""

    center: np.ndarray  # (2,) image pixels
    size: float  # image pixels
    up: np.ndarray  # (2,) unit vector from the wrist to the middle finger's knuckle
    score: float


@dataclass(frozen=True, eq=False)
class Hand:
    """One result of the landmark network."""

    points: np.ndarray  # (21, 2) image pixels
    world: np.ndarray  # (21, 3) meters from the hand's center, camera axes
    presence: float  # the probability that the crop contains a hand
    right_probability: float  # that it is a right hand, in an image that is not mirrored

    @cached_property
    def center(self) -> list[float]:
        """The center of the palm, in image pixels."""
        return ((self.points[WRIST] + self.points[INDEX_MCP] + self.points[PINKY_MCP]) / 3).tolist()

    @cached_property
    def size(self) -> float:
        """The longer side of the joints' bounding box, in image pixels."""
        return float(np.ptp(self.points, axis=0).max())

    @property
    def is_pointing_down(self) -> bool:
        """Whether the hand is within 45 degrees of straight down, as on a relaxed arm."""
        delta_x, delta_y = self.points[MIDDLE_MCP] - self.points[WRIST]
        return bool(delta_y > abs(delta_x))

    def is_near(self, other: "Hand", max_distance: float) -> bool:
        """Returns whether the centers are closer than `max_distance` times the larger hand's size."""
        return math.dist(self.center, other.center) < max_distance * max(self.size, other.size)


def normalize_vector(vector: np.ndarray) -> np.ndarray:
    """Returns the unit vector along a (2,) `vector`, or up for a zero vector."""
    length = math.hypot(*vector)
    return vector / length if length else np.array([0.0, -1.0])


def create_upright_crop(center: np.ndarray, up: np.ndarray, size: float, input_size: int) -> Crop:
    """Returns a square crop of `size` image pixels, rotated so that the direction `up` points to its top."""
    scale, angle = max(size, 1.0) / input_size, math.atan2(up[0], -up[1])
    return Crop(float(center[0]), float(center[1]), scale, input_size, input_size, angle)

"""A camera in OpenCV's convention: x right, y down, z forward."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real

import cv2
import numpy as np

from edgepose.errors import InputError
from edgepose.keypoints.depth import DEFAULT_FOV_DEG, compute_focal_px

FOV_RANGE_DEG = (5.0, 150.0)
# Encoders round image dimensions to a multiple of 16.
SIZE_TOLERANCE_PX = 16


def validate_fov(fov_deg: float) -> float:
    """Return `fov_deg`, or raise `InputError` if it is outside `FOV_RANGE_DEG`."""
    low, high = FOV_RANGE_DEG
    if not isinstance(fov_deg, float | Real) or not low <= fov_deg <= high:
        raise InputError(f"the field of view (fov_deg) must be from {low:g} to {high:g} degrees, got {fov_deg!r}")
    return fov_deg


@dataclass(frozen=True, eq=False)
class Camera:
    """Intrinsics and extrinsics. `rotation` and `translation` map world points in meters to camera coordinates."""

    size: tuple[int, int]  # width, height
    matrix: np.ndarray  # (3, 3)
    distortions: np.ndarray = field(default_factory=lambda: np.zeros(4))
    rotation: np.ndarray = field(default_factory=lambda: np.eye(3))
    translation: np.ndarray = field(default_factory=lambda: np.zeros(3))
    fisheye: bool = False
    name: str = "camera"

    @classmethod
    def from_fov(cls, size: tuple[int, int], fov_deg: float = DEFAULT_FOV_DEG) -> "Camera":
        """Create a pinhole camera at the origin.

        Args:
            size: Image width and height in pixels.
            fov_deg: Field of view across the longer side.

        Raises:
            InputError: `fov_deg` is out of range.
        """
        focal = compute_focal_px(size, validate_fov(fov_deg))
        return cls(size, np.array([[focal, 0, size[0] / 2], [0, focal, size[1] / 2], [0, 0, 1]]))

    @classmethod
    def from_look_at(
        cls,
        eye: Sequence[float] | np.ndarray,
        target: Sequence[float] | np.ndarray,
        size: tuple[int, int] = (640, 480),
        fov_deg: float = DEFAULT_FOV_DEG,
    ) -> "Camera":
        """Create a pinhole camera with no roll, in a world whose +y is up.

        Args:
            eye: Camera position in meters.
            target: World point at the image center.
            size: Image width and height in pixels.
            fov_deg: Field of view across the longer side.
        """
        forward = np.subtract(target, eye, dtype=float)
        right = np.cross(forward, (0, 1, 0))
        axes = np.array([right, np.cross(forward, right), forward])
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        return cls(size, cls.from_fov(size, fov_deg).matrix, rotation=axes, translation=-axes @ np.asarray(eye))

    @property
    def center(self) -> np.ndarray:
        """Camera position in world coordinates."""
        return -self.translation @ self.rotation

    @property
    def focal_px(self) -> float:
        return float(self.matrix[0, 0] + self.matrix[1, 1]) / 2

    @cached_property
    def _pinhole(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Focal lengths and principal point, or None if the lens has distortion."""
        matrix = self.matrix.astype(np.float32)
        return None if self.fisheye or self.distortions.any() else (matrix.diagonal()[:2].copy(), matrix[:2, 2].copy())

    def validate_image_size(self, size: tuple[int, int], source: str = "the image") -> None:
        """Check that an image has the calibrated size.

        Args:
            size: Image width and height in pixels.
            source: Name of the image in the error message.

        Raises:
            InputError: A side differs by more than `SIZE_TOLERANCE_PX`.
        """
        if max(abs(size[0] - self.size[0]), abs(size[1] - self.size[1])) > SIZE_TOLERANCE_PX:
            raise InputError(
                f"camera {self.name!r} was calibrated at {self.size[0]}x{self.size[1]} and {source} is "
                f"{size[0]}x{size[1]}; use the size and orientation that it was calibrated in"
            )

    def to_camera(self, points: np.ndarray) -> np.ndarray:
        """Transform (..., 3) world points to camera coordinates."""
        return points @ self.rotation.T + self.translation

    def project(self, points: np.ndarray) -> np.ndarray:
        """Project (..., 3) world points to (..., 2) pixels."""
        camera_points = self.to_camera(points).reshape(-1, 1, 3)
        if self._pinhole:
            pixels = camera_points[..., :2] / camera_points[..., 2:] * self._pinhole[0] + self._pinhole[1]
        else:
            project = cv2.fisheye.projectPoints if self.fisheye else cv2.projectPoints
            pixels = project(camera_points, np.zeros(3), np.zeros(3), self.matrix, self.distortions)[0]
        return pixels.reshape(*points.shape[:-1], 2)

    def unproject(self, pixels: np.ndarray) -> np.ndarray:
        """Convert (..., 2) pixels to undistorted normalized coordinates, the x and y of each ray at z = 1."""
        if self._pinhole:
            return (pixels - self._pinhole[1]) / self._pinhole[0]
        if not pixels.size:
            return pixels
        undistort = cv2.fisheye.undistortPoints if self.fisheye else cv2.undistortPoints
        flat = np.ascontiguousarray(pixels, np.float64).reshape(-1, 1, 2)
        return undistort(flat, self.matrix, self.distortions).reshape(pixels.shape)

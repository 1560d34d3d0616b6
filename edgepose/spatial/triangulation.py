"""Weighted ray triangulation with outlier rejection."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgepose.spatial.camera import Camera

# A view whose residual exceeds this fraction of person size is an outlier.
MAX_RESIDUAL = 0.08
# Rays that meet at less than this angle leave the depth unknown.
MIN_ANGLE_DEG = 3.0


class ViewRays(NamedTuple):
    """The ray to each of K joints from each of V views, in world coordinates."""

    origins: np.ndarray  # (V, 3)
    directions: np.ndarray  # (V, K, 3) unit vectors
    scores: np.ndarray  # (V, K); 0 where the joint is not seen
    sizes: np.ndarray  # (V,) the angle that the person spans, in radians

    def select(self, views: Sequence[int]) -> "ViewRays":
        """Return the views with these indices."""
        return ViewRays(*(array[list(views)] for array in self))


def cast_rays(camera: Camera, keypoints: np.ndarray, scores: np.ndarray, sizes_px: np.ndarray) -> ViewRays:
    """Back-project one camera's detections.

    Args:
        camera: The calibrated camera.
        keypoints: (N, K, 2) pixels.
        scores: (N, K) scores; 0 for a joint that is not visible.
        sizes_px: (N,) longer box sides.

    Returns:
        One view for each detection.
    """
    normalized = camera.unproject(keypoints.astype(float))
    known = np.isfinite(normalized).all(2)
    directions = (
        np.concatenate([np.where(known[..., None], normalized, 0), np.ones_like(normalized[..., :1])], 2)
        @ camera.rotation
    )
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    origins = np.tile(camera.center, (len(normalized), 1))
    return ViewRays(origins, directions, scores * known, np.maximum(sizes_px, 1) / camera.focal_px)


def _intersect_rays(rays: ViewRays, weights: np.ndarray) -> np.ndarray:
    """Solve for the (..., K, 3) least-squares intersections with (..., V, K) weights."""
    projectors = np.eye(3) - rays.directions[..., :, None] * rays.directions[..., None, :]
    matrices = np.einsum("...vk,vkij->...kij", weights, projectors) + 1e-12 * np.eye(3)
    sums = np.einsum("...vk,vki->...ki", weights, np.einsum("vkij,vj->vki", projectors, rays.origins))
    return np.linalg.solve(matrices, sums[..., None])[..., 0]


def _compute_residuals(rays: ViewRays, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each view's angular residual to (..., K, 3) points, as a fraction of person size, and its distance."""
    offsets = points[..., None, :, :] - rays.origins[:, None]
    distances = np.linalg.norm(offsets, axis=-1) + 1e-9
    return np.linalg.norm(offsets / distances[..., None] - rays.directions, axis=-1) / rays.sizes[:, None], distances


def triangulate(rays: ViewRays) -> tuple[np.ndarray, np.ndarray]:
    """Triangulate one person.

    Args:
        rays: Two or more views of the person.

    Returns:
        (K, 3) world points, NaN where no two views agree, and the (V, K) inlier mask.
    """
    used = rays.scores > 0
    # A 2D model's error grows as its score falls, and with the person's size in the image.
    weights = (rays.scores / (1.25 - rays.scores.clip(0, 1))) ** 2
    distances = _compute_residuals(rays, _intersect_rays(rays, weights))[1]
    weights /= (distances * rays.sizes[:, None]) ** 2 + 1e-12
    weights /= weights.max(0) + 1e-30
    others = ~np.eye(len(used), dtype=bool)[..., None]
    for _ in range(len(used) - 2):
        residuals = _compute_residuals(rays, _intersect_rays(rays, weights * used))[0] * used
        outlier_joints = np.flatnonzero((residuals.max(0) > MAX_RESIDUAL) & (used.sum(0) > 2))
        if not len(outlier_joints):
            break
        # An outlier biases the solution towards itself, so views are ranked by leave-one-out residual.
        subsets = used & others
        remaining = (_compute_residuals(rays, _intersect_rays(rays, weights * subsets))[0] * subsets).sum(
            1
        ) + 0.5 * MAX_RESIDUAL * rays.scores
        used[np.where(used, remaining, np.inf).argmin(0)[outlier_joints], outlier_joints] = False
    points = _intersect_rays(rays, weights * used)
    cosines = np.abs(np.einsum("aki,bki->abk", rays.directions, rays.directions))
    has_parallax = ((cosines < np.cos(np.radians(MIN_ANGLE_DEG))) & used & used[:, None]).any((0, 1))
    is_valid = has_parallax & ((_compute_residuals(rays, points)[0] * used).max(0) <= MAX_RESIDUAL)
    return np.where(is_valid[:, None], points, np.nan), used & is_valid

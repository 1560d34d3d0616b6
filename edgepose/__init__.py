"""Human pose estimation for small devices."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgepose.errors import EdgeposeError as EdgeposeError
    from edgepose.keypoints.drawing import draw_poses as draw_poses
    from edgepose.keypoints.poses import Poses as Poses
    from edgepose.keypoints.skeleton import Skeleton as Skeleton
    from edgepose.media.sources.photos import read_photo as read_photo
    from edgepose.pipeline.loop import track as track
    from edgepose.pose.estimator import PoseEstimator as PoseEstimator
    from edgepose.spatial.camera import Camera as Camera
    from edgepose.spatial.lifter import Lifter as Lifter
    from edgepose.tracking.tracker import PoseTracker as PoseTracker

__version__ = "0.2.0"

# Loaded on first use, so that `edgepose --help` imports neither numpy nor OpenCV.
_EXPORTS = {
    "EdgeposeError": "edgepose.errors",
    "Camera": "edgepose.spatial.camera",
    "Lifter": "edgepose.spatial.lifter",
    "PoseEstimator": "edgepose.pose.estimator",
    "PoseTracker": "edgepose.tracking.tracker",
    "Poses": "edgepose.keypoints.poses",
    "Skeleton": "edgepose.keypoints.skeleton",
    "draw_poses": "edgepose.keypoints.drawing",
    "read_photo": "edgepose.media.sources.photos",
    "track": "edgepose.pipeline.loop",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'edgepose' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

"""Metric 3D joints and positions from one camera's 2D joints."""

import math
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from edgepose.errors import InputError, ModelError
from edgepose.keypoints.depth import (
    DEFAULT_FOV_DEG,
    DEFAULT_HEIGHT_M,
    MIN_BODY_JOINTS,
    back_project_joints,
    compute_mid_hip,
    get_coco_indices,
)
from edgepose.keypoints.poses import MIN_VISIBLE_SCORE, Poses
from edgepose.keypoints.skeleton import COCO, Skeleton
from edgepose.model_store.directory import find_model
from edgepose.runtimes.engines import find_engine
from edgepose.spatial.body import BODY
from edgepose.spatial.camera import Camera, validate_fov
from edgepose.spatial.history import HISTORY_S, TrackHistory
from edgepose.spatial.window import FEATURE_COUNT, encode_window

HEIGHT_RANGE_M = (0.5, 2.6)
_MAX_RAY = 10.0  # 84 degrees off the axis: beyond the range of the pinhole model


class Lifter:
    """Estimates 3D keypoints in meters, in camera coordinates: x right, y down, z forward. Not thread-safe.

    Args:
        model: An installed lifter's name or a model directory.
        runtime: Runtime name. `auto` prefers LiteRT.
        fov_deg: Field of view across the image's longer side. Default 60.
        camera: Calibrated intrinsics, instead of `fov_deg`.
        height_m: Standing height of every person. Default 1.75.

    Raises:
        InputError: An argument is out of range, or both `fov_deg` and `camera` are given.
        ModelError: `model` is missing or is not a lifter.
    """

    def __init__(
        self,
        model: str | Path = "lifter",
        runtime: str = "auto",
        *,
        fov_deg: float | None = None,
        camera: Camera | None = None,
        height_m: float | None = None,
    ) -> None:
        if fov_deg is not None and camera is not None:
            raise InputError("give a field of view (fov_deg) or a calibrated camera, not both")
        self.camera, self.fov_deg = camera, validate_fov(DEFAULT_FOV_DEG if fov_deg is None else fov_deg)
        low, high = HEIGHT_RANGE_M
        if height_m is not None and not (isinstance(height_m, float | Real) and low <= height_m <= high):
            raise InputError(f"height_m must be in meters, from {low} to {high}, got {height_m!r}")
        self.height_m = float(height_m or DEFAULT_HEIGHT_M)
        directory, litert = find_model(model, "lifter"), find_engine("litert")
        if runtime == "auto" and litert.is_installed and directory.list_artifacts(litert):
            runtime = litert.name  # an accelerator's dispatch overhead exceeds this graph's run time
        self.model = directory.load(runtime, threads=1)
        graph = self.model.runtime
        if (list(graph.inputs.values()), list(graph.outputs.values())) != ([(1, FEATURE_COUNT)], [(1, len(COCO), 3)]):
            raise ModelError(f"{model} is not a lifter that this edgepose can run: it takes {graph.inputs}")
        (self._input,), (self._output,) = graph.inputs, graph.outputs
        self._ideal = Camera.from_fov((1, 1), self.fov_deg)
        self._histories: dict[int, TrackHistory] = {}

    def reset(self) -> None:
        """Clear the history of every track."""
        self._histories = {}

    def update(self, poses: Poses, time_s: float) -> Poses:
        """Lift the next frame of a video, using each track's history.

        Args:
            poses: The frame's poses. Poses without `ids` are lifted as in `photo`.
            time_s: The frame's timestamp.

        Returns:
            A copy of `poses` with `keypoints_3d` and `positions`.

        Raises:
            InputError: `time_s` is not a finite number.
        """
        if not isinstance(time_s, float | Real) or not math.isfinite(time_s):
            raise InputError(f"time_s must be the frame's time in seconds, got {time_s!r}")
        if poses.ids is None:
            return self.photo(poses)
        ids, previous = poses.ids.tolist(), self._histories
        histories = [previous.get(track_id) or TrackHistory() for track_id in ids]
        lifted = self._add_keypoints_3d(poses, histories, float(time_s))
        self._histories = {
            track_id: history
            for track_id, history in (*previous.items(), *zip(ids, histories, strict=True))
            if history.times_s and 0 <= time_s - history.times_s[-1] <= HISTORY_S
        }
        return lifted

    def photo(self, poses: Poses) -> Poses:
        """Return a copy of `poses` with `keypoints_3d` and `positions`, without reading or changing any history."""
        return self._add_keypoints_3d(poses, [TrackHistory() for _ in range(len(poses))], 0.0)

    def __call__(
        self, keypoints: Any, keypoint_scores: Any, image_size: tuple[int, int] | None = None, times_s: Any = None
    ) -> np.ndarray:
        """Lift one person's sequence. Each result depends only on that frame and earlier ones.

        Args:
            keypoints: (T, 17, 2) pixels.
            keypoint_scores: (T, 17) scores from 0 to 1.
            image_size: Width and height in pixels. Optional if the lifter has a `camera`.
            times_s: (T,) non-decreasing timestamps. If None, each frame is lifted independently.

        Returns:
            (T, 17, 3) meters relative to the mid-hip; NaN where unknown.

        Raises:
            InputError: A shape, timestamp or `image_size` is invalid.
        """
        return self.locate(keypoints, keypoint_scores, image_size, times_s)[0]

    def locate(
        self, keypoints: Any, keypoint_scores: Any, image_size: tuple[int, int] | None = None, times_s: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lift one person's sequence and estimate their position. Arguments and errors are those of `__call__`.

        Returns:
            (T, 17, 3) keypoints relative to the mid-hip, and the (T, 3) mid-hip positions.
        """
        points, scores, times = _validate_sequence(keypoints, keypoint_scores, times_s)
        rays, history = self._get_camera(image_size).unproject(points), TrackHistory()
        joints, positions = np.empty((len(points), len(COCO), 3), np.float32), np.empty((len(points), 3), np.float32)
        for index, time_s in enumerate(times.tolist()):
            frame = slice(index, index + 1)
            joints[frame], positions[frame] = self._lift(rays[frame], scores[frame], [history], time_s)
        return joints, positions

    def validate_skeleton(self, skeleton: Skeleton) -> None:
        """Raise `ModelError` if `skeleton` has too few of COCO's body joints to be lifted."""
        if (get_coco_indices(skeleton)[BODY] >= 0).sum() < MIN_BODY_JOINTS:
            raise ModelError(
                f"3D needs COCO's body joints by name, and the model has {', '.join(skeleton.joints):.200}"
            )

    def _get_camera(self, size: Any) -> Camera:
        if size is None and self.camera is not None:
            return self.camera
        key = tuple(size) if isinstance(size, tuple | list | np.ndarray) else ()
        if key != self._ideal.size:
            if len(key) != 2 or not all(isinstance(side, Real) and 0 < float(side) < math.inf for side in key):
                raise InputError(f"image_size must be (width, height) in pixels, got {size!r}")
            self._ideal = Camera.from_fov(key, self.fov_deg)
        if self.camera is not None:
            self.camera.validate_image_size(self._ideal.size)
        return self.camera or self._ideal

    def _add_keypoints_3d(self, poses: Poses, histories: list[TrackHistory], time_s: float) -> Poses:
        scores, skeleton = poses.keypoint_scores, poses.skeleton
        if not histories:
            empty = np.zeros((0, len(skeleton), 3), np.float32)
            return replace(poses, keypoints_3d=empty, positions=empty[:, 0])
        rays = self._get_camera(poses.image_size).unproject(poses.keypoints)
        if poses.keypoints_3d is not None and poses.positions is None:  # the pose model predicts depth
            depth_m = np.nan_to_num(poses.keypoints_3d[..., 2]) * (self.height_m / DEFAULT_HEIGHT_M)
            joints, positions = back_project_joints(rays, depth_m, scores >= MIN_VISIBLE_SCORE, skeleton, self.height_m)
        elif skeleton.joints == COCO.joints:
            joints, positions = self._lift(rays, scores, histories, time_s)
        else:
            self.validate_skeleton(skeleton)
            joint_indices = get_coco_indices(skeleton)
            lifted, positions = self._lift(
                rays[:, joint_indices], scores[:, joint_indices] * (joint_indices >= 0), histories, time_s
            )
            joints = np.full((*scores.shape, 3), np.nan, np.float32)
            joints[:, joint_indices[joint_indices >= 0]] = lifted[:, joint_indices >= 0]
        return replace(poses, keypoints_3d=joints, positions=positions)

    def _lift(
        self, rays: np.ndarray, scores: np.ndarray, histories: list[TrackHistory], time_s: float
    ) -> tuple[np.ndarray, np.ndarray]:
        visible = (scores >= MIN_VISIBLE_SCORE) & (np.hypot(rays[..., 0], rays[..., 1]) < _MAX_RAY)
        current_rays = np.zeros((len(rays), 3, len(COCO)), np.float32)
        np.copyto(current_rays[:, :2], rays.swapaxes(1, 2), where=visible[:, None])
        current_rays[:, 2] = visible
        windows, ages_s = zip(
            *map(TrackHistory.add, histories, current_rays, [time_s] * len(current_rays)), strict=True
        )
        scores = np.fmax(np.fmin(scores, 1), 0)
        features, rotations, usable = encode_window(np.array(windows), scores, np.array(ages_s, np.float32))
        joints = np.full((len(rays), len(COCO), 3), np.nan, np.float32)
        for index in np.flatnonzero(usable).tolist():
            joints[index] = self.model.runtime.run({self._input: features[index : index + 1]})[self._output]
        joints = joints @ rotations
        scale = self.height_m / DEFAULT_HEIGHT_M
        positions = compute_mid_hip(joints) * scale
        for index, (history, is_usable) in enumerate(zip(histories, usable.tolist(), strict=True)):
            joints[index] = history.finish(joints[index] if is_usable else None) * scale
        joints[~visible] = np.nan
        return joints, positions[:, 0]


def _validate_sequence(keypoints: Any, scores: Any, times_s: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    try:
        points, scores = np.asarray(keypoints, float), np.asarray(scores, float)
        times = np.zeros(points.shape[:1]) if times_s is None else np.asarray(times_s, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"keypoints, keypoint_scores and times_s must be arrays of numbers: {error}") from error
    if points.shape[1:] != (len(COCO), 2) or scores.shape != points.shape[:2] or times.shape != points.shape[:1]:
        raise InputError(
            "keypoints, keypoint_scores and times_s must have shapes (T, 17, 2), (T, 17) and (T,), "
            f"got {points.shape}, {scores.shape} and {times.shape}"
        )
    if not np.isfinite(times).all() or (np.diff(times) < 0).any():
        raise InputError("times_s must be finite and non-decreasing")
    return points, scores, times

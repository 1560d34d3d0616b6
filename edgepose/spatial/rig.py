"""Multi-view 3D poses from calibrated cameras."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from edgepose.errors import InputError
from edgepose.keypoints.poses import MIN_VISIBLE_SCORE, Poses
from edgepose.spatial.camera import Camera
from edgepose.spatial.matching import MIN_SHARED_JOINTS, compute_match_costs, group_views
from edgepose.spatial.triangulation import ViewRays, cast_rays, triangulate

MAX_TRACK_AGE_S = 3.0  # an unmatched track keeps its id for this long
_MATCH_RADIUS_M, _MAX_SPEED_M_S = 0.5, 1.5
# Match costs: calibrated views of one person are below the first; different people are mostly above the second.
_CONSISTENT_COST, _PLAUSIBLE_COST = 0.025, 0.12
_MIN_SHARED_FRAMES = 60  # fewer may be a passer-by or a false positive
_BODY_SIZE_RANGE_M = (0.4, 4.0)


@dataclass(frozen=True, eq=False)
class WorldPerson:
    id: int
    joints: np.ndarray  # (K, 3) meters in the calibration's world; NaN where no two views agree
    views: dict[str, int]  # camera name -> the person's row in that camera's poses
    errors_px: np.ndarray  # (views, K) from each seen joint to its reprojection, rejected ones too; else NaN
    size_m: float  # the longer side of their box, at their distance


class Rig:
    """Matches people across cameras, triangulates them and assigns persistent ids.

    Args:
        cameras: Two or more cameras in one world frame.

    Raises:
        InputError: There are fewer than two cameras, or two have the same position.
    """

    def __init__(self, cameras: Sequence[Camera]) -> None:
        if len(cameras) < 2:
            raise InputError(f"triangulation needs two or more cameras, got {len(cameras)}")
        for first, second in combinations(cameras, 2):
            if np.allclose(first.center, second.center):
                raise InputError(
                    f"cameras {first.name!r} and {second.name!r} have the same position; calibrate their positions"
                )
        self.cameras = list(cameras)
        self._last_seen: dict[int, tuple[float, np.ndarray]] = {}
        self._last_id = 0
        # Frame counts for each camera pair: both have a detection; the best cost is plausible; it is consistent.
        self._shared_counts, self._plausible_counts, self._consistent_counts = np.zeros(
            (3, len(cameras), len(cameras)), int
        )
        self._frame_count, self._person_count, self._log_size_sum = 0, 0, 0.0

    @property
    def up(self) -> np.ndarray:
        """The world axis nearest to the images' up direction: +z for Pose2Sim, -y for Anipose."""
        mean = -np.mean([camera.rotation[1] for camera in self.cameras], 0)
        return np.sign(mean) * (np.arange(3) == np.abs(mean).argmax())

    def update(self, views: Sequence[Poses], time_s: float) -> list[WorldPerson]:
        """Triangulate one synchronized frame.

        Args:
            views: Each camera's poses, in the order of `cameras`.
            time_s: The frame's timestamp.

        Returns:
            The people visible in two or more cameras, sorted by id.

        Raises:
            InputError: The number of views or an image size does not match the calibration.
        """
        if len(views) != len(self.cameras):
            raise InputError(f"views must have the poses of each of {len(self.cameras)} cameras, got {len(views)}")
        owners = [(camera, row) for camera, poses in enumerate(views) for row in range(len(poses))]
        rays = ViewRays(*map(np.concatenate, zip(*map(_to_rays, self.cameras, views), strict=True)))
        costs = compute_match_costs(rays)
        candidates = [
            self._triangulate_person(rays.select(group), [owners[index] for index in group], views)
            for group in group_views(costs)
        ]
        people = [candidate for candidate in candidates if candidate is not None]
        self._update_statistics(costs, np.array([camera for camera, _ in owners], int), people)
        return sorted(self._assign_ids(people, time_s), key=lambda person: person.id)

    def _triangulate_person(
        self, rays: ViewRays, owners: list[tuple[int, int]], views: Sequence[Poses]
    ) -> WorldPerson | None:
        joints, _ = triangulate(rays)
        known = ~np.isnan(joints[:, 0])
        if known.sum() < MIN_SHARED_JOINTS:
            return None
        errors_px = np.full(rays.scores.shape, np.nan)
        for errors, (camera, row) in zip(errors_px, owners, strict=True):
            offsets = self.cameras[camera].project(joints[known]) - views[camera].keypoints[row, known]
            errors[known] = np.linalg.norm(offsets, axis=1)
        errors_px[rays.scores == 0] = np.nan
        size_m = (np.linalg.norm(joints[known].mean(0) - rays.origins, axis=1) * rays.sizes).max()
        return WorldPerson(
            0, joints, {self.cameras[index].name: row for index, row in owners}, errors_px, float(size_m)
        )

    def _assign_ids(self, people: list[WorldPerson], time_s: float) -> list[WorldPerson]:
        recent = {
            track_id: state for track_id, state in self._last_seen.items() if 0 <= time_s - state[0] <= MAX_TRACK_AGE_S
        }
        pairs = []
        for index, person in enumerate(people):
            for track_id, (last_seen_s, joints) in recent.items():
                moved_m = np.linalg.norm(person.joints - joints, axis=1)
                moved_m = moved_m[~np.isnan(moved_m)]
                if moved_m.size and moved_m.mean() < _MATCH_RADIUS_M + _MAX_SPEED_M_S * min(time_s - last_seen_s, 1.0):
                    pairs.append((moved_m.mean(), index, track_id))
        ids: dict[int, int] = {}
        for _, index, track_id in sorted(pairs):
            if index not in ids and track_id not in ids.values():
                ids[index] = track_id
        for index in range(len(people)):
            if index not in ids:
                ids[index] = self._last_id = self._last_id + 1
        self._last_seen = recent | {ids[index]: (time_s, person.joints) for index, person in enumerate(people)}
        return [replace(person, id=ids[index]) for index, person in enumerate(people)]

    def _update_statistics(self, costs: np.ndarray, cameras: np.ndarray, people: list[WorldPerson]) -> None:
        best, occupied = np.full(self._shared_counts.shape, np.inf), np.isin(range(len(self.cameras)), cameras)
        np.minimum.at(best, (cameras[:, None], cameras), costs)
        self._shared_counts += occupied & occupied[:, None] & ~np.eye(len(occupied), dtype=bool)
        self._plausible_counts += best < _PLAUSIBLE_COST
        self._consistent_counts += best < _CONSISTENT_COST
        self._frame_count += 1
        self._person_count += len(people)
        self._log_size_sum += sum(np.log(person.size_m) for person in people)

    def validate_calibration(self) -> None:
        """Raise `InputError` if the frames so far are inconsistent with the calibration or its unit."""
        inconsistent = (self._consistent_counts < 0.3 * self._plausible_counts) | (
            self._consistent_counts < 0.02 * self._shared_counts
        )
        has_enough_frames = self._shared_counts >= max(min(_MIN_SHARED_FRAMES, self._frame_count / 2), 1)
        fractions = (inconsistent & has_enough_frames).sum(1) / np.maximum(has_enough_frames.sum(1), 1)
        if fractions.max() > 0.5:
            names = [repr(self.cameras[index].name) for index in np.flatnonzero(fractions == fractions.max())]
            raise InputError(
                f"the calibration does not fit camera{'s' * (len(names) > 1)} {', '.join(names)}: the people seen "
                "there do not line up with the other views; check that each video is its camera's and in sync, and "
                "that no camera has moved"
            )
        low, high = _BODY_SIZE_RANGE_M
        if self._person_count and not low < (size_m := np.exp(self._log_size_sum / self._person_count)) < high:
            raise InputError(f"the calibration makes people {size_m:.3g} m tall; give its unit of length: m, cm or mm")


def _to_rays(camera: Camera, poses: Poses) -> ViewRays:
    if poses.image_size is not None:
        camera.validate_image_size(poses.image_size, "its video")
    scores = np.where(poses.keypoint_scores >= MIN_VISIBLE_SCORE, poses.keypoint_scores, 0.0)
    return cast_rays(camera, poses.keypoints, scores, (poses.boxes[:, 2:] - poses.boxes[:, :2]).max(1))

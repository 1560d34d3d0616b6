"""Predicted poses for a dataset's images, and joint matching between a model and the labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from edgepose.datasets.dataset import Dataset
from edgepose.datasets.joints import has_numbered_joints, match_joints
from edgepose.errors import InputError
from edgepose.keypoints.poses import Poses
from edgepose.keypoints.skeleton import Skeleton
from edgepose.pose.estimator import PoseEstimator

BoxSource = Literal["truth", "detector"]


@dataclass(frozen=True, eq=False)
class Predictions:
    image_indices: np.ndarray  # (N,) indices in the dataset
    keypoints: np.ndarray  # (N, K, 2)
    keypoint_scores: np.ndarray  # (N, K)
    confidence: np.ndarray  # (N,)
    is_aligned: bool = False  # row i is the prediction for the dataset's person i
    keypoints_3d: np.ndarray | None = None  # (N, K, 3) from the mid-hip; NaN where unknown
    positions: np.ndarray | None = None  # (N, 3)
    track_ids: np.ndarray | None = None  # (N,)

    def select_rows(self, mask: np.ndarray) -> "Predictions":
        """Return the predictions where the (N,) `mask` is true."""
        arrays: dict[str, Any] = {
            name: value[mask] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays, is_aligned=self.is_aligned and bool(mask.all()))

    @classmethod
    def from_poses(
        cls, poses_by_image: Sequence[tuple[int, Poses]], joint_count: int, is_aligned: bool
    ) -> "Predictions":
        """Concatenate `(image index, poses)` pairs."""

        def concatenate(name: str, *tail: int) -> np.ndarray:
            return np.concatenate([np.zeros((0, *tail)), *(getattr(poses, name) for _, poses in poses_by_image)])

        image_indices = np.array([index for index, poses in poses_by_image for _ in range(len(poses))], int)
        arrays = (
            concatenate("keypoints", joint_count, 2),
            concatenate("keypoint_scores", joint_count),
            concatenate("confidence"),
        )
        if poses_by_image and poses_by_image[0][1].positions is not None:
            return cls(
                image_indices,
                *arrays,
                is_aligned,
                concatenate("keypoints_3d", joint_count, 3),
                concatenate("positions", 3),
            )
        return cls(image_indices, *arrays, is_aligned)


def estimate_poses(
    estimator: PoseEstimator, dataset: Dataset, image_index: int, image: np.ndarray, boxes: BoxSource
) -> Poses:
    """Run `estimator` on one image, in its labeled boxes if `boxes` is `truth`."""
    return estimator(image, dataset.people.of(image_index).boxes if boxes == "truth" else None)


def apply_joint_names(model: Skeleton, dataset: Dataset) -> Dataset:
    """Give numbered joints the names of `model`, which the head, torso and limb metrics need."""
    if has_numbered_joints(dataset.skeleton) and not has_numbered_joints(model) and len(dataset.skeleton) == len(model):
        return replace(dataset, skeleton=replace(model, sigmas=dataset.skeleton.sigmas))
    return dataset


def restrict_to_shared_joints(dataset: Dataset, model: Skeleton) -> tuple[Dataset, list[int]]:
    """Drop the labeled joints that a model lacks.

    Args:
        dataset: The labels.
        model: The model's skeleton.

    Returns:
        The restricted dataset, and the model's index for each of its joints.

    Raises:
        InputError: No joint is shared.
    """
    label_indices, model_indices = match_joints(dataset.skeleton, model)
    if not label_indices:
        raise InputError(
            f"{dataset.annotation_path} and the model share no joint: "
            f"the labels have {', '.join(dataset.skeleton.joints[:4])}"
            f"..., and the model {', '.join(model.joints[:4])}...; give them the same names"
        )
    if len(label_indices) == len(dataset.skeleton):
        return dataset, model_indices
    full_skeleton, people = dataset.skeleton, dataset.people
    skeleton = Skeleton(
        tuple(full_skeleton.joints[joint] for joint in label_indices),
        tuple(
            (label_indices.index(start), label_indices.index(end))
            for start, end in full_skeleton.limbs
            if start in label_indices and end in label_indices
        ),
        tuple(full_skeleton.sigmas[joint] for joint in label_indices),
    )
    arrays = {name: getattr(people, name) for name in ("keypoints", "visibility", "scores", "depth_m", "points_m")}
    people = replace(people, **{name: array[:, label_indices] for name, array in arrays.items() if array is not None})
    return replace(dataset, skeleton=skeleton, people=people), model_indices


def select_joints(predictions: Predictions, joints: list[int]) -> Predictions:
    """Reorder the joints. Index -1 inserts a joint at (0, 0) with score 0 and no 3D."""
    selected: dict[str, Any] = {}
    for name, fill_value in (("keypoints", 0), ("keypoint_scores", 0), ("keypoints_3d", np.nan)):
        if (array := getattr(predictions, name)) is not None:
            selected[name] = np.concatenate([array, np.full_like(array[:, :1], fill_value)], 1)[:, joints]
    return replace(predictions, **selected)

"""Evaluation of a model or a results file, as one JSON-ready record."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from edgepose.datasets.dataset import Dataset
from edgepose.errors import InputError, ModelError
from edgepose.evaluation import metrics
from edgepose.evaluation.average_precision import compute_box_ap, compute_keypoint_ap, require_pycocotools
from edgepose.evaluation.conditions import CONDITIONS
from edgepose.evaluation.predictions import (
    BoxSource,
    Predictions,
    apply_joint_names,
    estimate_poses,
    restrict_to_shared_joints,
    select_joints,
)
from edgepose.evaluation.spatial import lift_poses, score_3d
from edgepose.evaluation.tracking import find_ignored, require_motmetrics, score_tracking, track_sequences
from edgepose.keypoints.poses import Poses
from edgepose.model_store.directory import LoadedModel
from edgepose.pose.estimator import PoseEstimator
from edgepose.pose.network import Detector
from edgepose.spatial.lifter import Lifter

VERSION = 1
CLEAN = "clean"
DEFAULT_SEQUENCE_FPS = 30.0
# Wraps the image indices, to show progress.
ProgressWrapper = Callable[[Sequence[int]], Iterable[int]]


@dataclass(frozen=True, eq=False)
class EvaluationReport:
    dataset: Dataset  # with only the joints that were scored
    predictions: Predictions
    record: dict[str, Any]  # JSON-ready; None for a metric that the labels cannot give


def evaluate(
    estimator: PoseEstimator,
    dataset: Dataset,
    boxes: BoxSource = "truth",
    robustness: bool = False,
    progress: ProgressWrapper = iter,
    lifter: Lifter | None = None,
    fps: float = DEFAULT_SEQUENCE_FPS,
) -> EvaluationReport:
    """Score a pose model on the joints that it shares with the labels.

    Args:
        estimator: The model.
        dataset: The labels.
        boxes: `truth` estimates one pose in each labeled box; `detector` runs on whole images.
        robustness: Also compute AP under each of `CONDITIONS`.
        progress: Wraps the image indices, to show progress.
        lifter: Adds 3D metrics if the labels have 3D keypoints.
        fps: The frame rate for the tracking metrics, which are added if the labels have track ids.

    Returns:
        The predictions and the metrics.

    Raises:
        InputError: `boxes` or `fps` is invalid, or no labeled joint is shared.
        ModelError: The model outputs NaN or infinity.
    """
    if boxes not in get_args(BoxSource):
        raise InputError(f"boxes must be truth or detector, got {boxes!r}")
    if not 0 < fps <= 10_000:
        raise InputError(f"fps must be above 0 and at most 10000, got {fps!r}")
    require_pycocotools()
    if dataset.sequences:
        require_motmetrics()
    dataset = apply_joint_names(estimator.skeleton, dataset)
    scored, joints = restrict_to_shared_joints(dataset, estimator.skeleton)
    _require_labeled_joints(scored)
    image_indices = np.unique(dataset.people.image_indices).tolist() if boxes == "truth" else range(len(dataset))

    def predict(image_index: int, image: np.ndarray) -> Poses:
        poses = estimate_poses(estimator, scored, image_index, image, boxes)
        return lift_poses(lifter, scored, image_index, poses) if lifter else poses

    outputs = _predict_under_conditions(scored, progress(image_indices), robustness, predict)
    runs = {
        name: select_joints(Predictions.from_poses(poses, len(estimator.skeleton), boxes == "truth"), joints)
        for name, poses in outputs.items()
    }
    clean = runs.pop(CLEAN)
    if not np.isfinite(clean.keypoints).all():
        raise ModelError(f"{estimator.model} gives NaN or infinite joints; convert it again at a higher precision")
    record = {"version": VERSION, **_describe_model(estimator.model), "boxes": boxes} | score_predictions(
        scored, clean, dataset
    ).record
    record["joints_not_scored"] = [name for name in dataset.skeleton.joints if name not in scored.skeleton.joints]
    if scored.sequences:
        videos = list(scored.sequences.values())
        tracked = track_sequences(estimator, scored, map(videos.__getitem__, progress(range(len(videos)))), fps)
        record |= score_tracking(scored, select_joints(tracked, joints))
    if robustness:
        aps = {name: _compute_ap(scored, run)["ap"] for name, run in runs.items()}
        record["conditions"] = _compute_ap_losses(record["ap"], aps)
    return EvaluationReport(scored, clean, record)


def evaluate_detector(
    model: LoadedModel, dataset: Dataset, robustness: bool = False, progress: ProgressWrapper = iter
) -> dict[str, Any]:
    """Compute a detector's box AP at its operating score threshold.

    Args:
        model: The loaded detector.
        dataset: The labels.
        robustness: Also compute AP under each of `CONDITIONS`.
        progress: Wraps the image indices, to show progress.

    Returns:
        The JSON-ready metrics.
    """
    require_pycocotools()
    detector, results = Detector(model), {}
    runs = _predict_under_conditions(
        dataset, progress(range(len(dataset))), robustness, lambda _, image: detector(image)
    )
    for name, outputs in runs.items():
        image_index = np.array([index for index, (boxes, _) in outputs for _ in boxes], int)
        boxes, scores = (np.concatenate(column) for column in zip(*(result for _, result in outputs), strict=True))
        results[name] = compute_box_ap(dataset, image_index, boxes, scores)
    people = sum(len(dataset.get_person_boxes(image_index)[0]) for image_index in range(len(dataset)))
    record = {"version": VERSION, **_describe_model(model), **_describe_dataset(dataset, people), **results.pop(CLEAN)}
    if robustness:
        record["conditions"] = _compute_ap_losses(
            record["ap"], {name: result["ap"] for name, result in results.items()}
        )
    return record


def score_predictions(
    dataset: Dataset, predictions: Predictions, full_dataset: Dataset | None = None
) -> EvaluationReport:
    """Compute every pose metric.

    Args:
        dataset: The labels.
        predictions: Poses with the labels' joints, in the labels' order.
        full_dataset: The labels before any joints were dropped, for measuring head sizes.

    Returns:
        The predictions and the metrics.

    Raises:
        InputError: No joint is labeled.
    """
    _require_labeled_joints(dataset)
    people, skeleton = dataset.people, dataset.skeleton
    errors = metrics.compute_joint_errors(people, metrics.get_matched_keypoints(dataset, predictions))
    sizes, full_dataset = metrics.compute_box_sizes(people), full_dataset or dataset
    head_sizes, head_measure = metrics.compute_head_sizes(full_dataset.people, full_dataset.skeleton)
    tables = {
        "oks": metrics.compute_similarity(errors, people.areas, skeleton),
        "pck": metrics.is_within_threshold(errors, sizes, metrics.PCK_THRESHOLD),
        "pckh": metrics.is_within_threshold(errors, head_sizes, metrics.PCKH_THRESHOLD),
        "pdj": metrics.is_within_threshold(
            errors, metrics.compute_torso_sizes(people, skeleton), metrics.PDJ_THRESHOLD
        ),
        "auc": metrics.compute_auc(errors, sizes),
    }
    record = {
        "version": VERSION,
        **_describe_dataset(dataset, int(people.visibility.any(1).sum())),
        "missed": int(np.isinf(errors).any(1).sum()),
        **_compute_ap(dataset, predictions),
        **{name: _compute_mean_or_none(table) for name, table in tables.items()},
        "pcp": _compute_mean_or_none(metrics.compute_pcp(errors, people, skeleton)),
        "head_size": None if np.isnan(tables["pckh"]).all() else head_measure,
        "joints": {
            joint: {"labelled": int((people.visibility[:, index] > 0).sum())}
            | {name: _compute_mean_or_none(table[:, index]) for name, table in tables.items()}
            for index, joint in enumerate(skeleton.joints)
        },
    }
    if people.points_m is not None and predictions.keypoints_3d is not None:
        record |= score_3d(dataset, predictions)
    if dataset.sequences and predictions.track_ids is not None:
        record |= score_tracking(dataset, predictions)
    return EvaluationReport(dataset, predictions, record)


def _compute_ap(dataset: Dataset, predictions: Predictions) -> dict[str, float | None]:
    kept = predictions.select_rows(~find_ignored(dataset, predictions))
    return compute_keypoint_ap(dataset, kept.image_indices, kept.keypoints, kept.confidence)


def _predict_under_conditions(
    dataset: Dataset, image_indices: Iterable[int], robustness: bool, predict: Callable[[int, np.ndarray], Any]
) -> dict[str, list[tuple[int, Any]]]:
    conditions = CONDITIONS if robustness else {}
    outputs: dict[str, list[tuple[int, Any]]] = {name: [] for name in (CLEAN, *conditions)}
    for image_index in image_indices:
        image, rng = dataset.image(image_index), np.random.default_rng(image_index)
        outputs[CLEAN].append((image_index, predict(image_index, image)))
        for name, degrade in conditions.items():
            outputs[name].append(
                (image_index, predict(image_index, degrade(image, dataset.people.of(image_index), rng)))
            )
    return outputs


def _require_labeled_joints(dataset: Dataset) -> None:
    if not dataset.people.visibility.any():
        raise InputError(f"{dataset.annotation_path} labels none of the joints to be scored")


def _describe_model(model: LoadedModel) -> dict[str, Any]:
    return {"model": model.directory.manifest.name, "runtime": model.runtime.name, "precision": model.precision}


def _describe_dataset(dataset: Dataset, people: int) -> dict[str, Any]:
    return {"annotations": str(dataset.annotation_path), "photos": len(dataset), "people": people}


def _compute_ap_losses(clean: float | None, aps: dict[str, float | None]) -> dict[str, dict[str, float | None]]:
    return {name: {"ap": ap, "loss": None if ap is None or clean is None else clean - ap} for name, ap in aps.items()}


def _compute_mean_or_none(values: np.ndarray) -> float | None:
    mean = float(metrics.compute_nanmean(values))
    return None if np.isnan(mean) else mean

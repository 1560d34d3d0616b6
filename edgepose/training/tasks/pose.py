"""The pose task: crops of single subjects, validated by keypoint similarity."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edgepose.datasets.dataset import Dataset
from edgepose.evaluation import metrics
from edgepose.evaluation.average_precision import compute_keypoint_ap
from edgepose.keypoints.crop import Crop
from edgepose.keypoints.decoders import POSE_DECODERS, calibrate_scores, compute_pose_confidence
from edgepose.model_store.manifest import Manifest
from edgepose.pose.candidate import compute_top_k_score
from edgepose.training.data.pose_planner import PosePlanner, get_whole_image_boxes
from edgepose.training.data.sampling import BackgroundSampler
from edgepose.training.loop import Predict, TrainingSetup, ValidationResult
from edgepose.training.losses import DEPTH_SPAN_M
from edgepose.training.options import Schedule, TrainingOptions
from edgepose.training.tasks.calibration import fit_score_calibration
from edgepose.training.tasks.detector_choice import choose_detector
from edgepose.training.tasks.image import build_inputs, build_setup, limit_validation_set, load_run_inputs

MAX_VALIDATION_BACKGROUNDS = 32


def prepare(options: TrainingOptions, log: Callable[[str], None]) -> tuple[TrainingSetup, Schedule]:
    """Prepares the run of a pose model.

    Args:
        options: The run's options.
        log: Receives a summary of the data and of the defaults that are chosen.

    Returns:
        The setup and the schedule.

    Raises:
        InputError: If an option or the labels are invalid.
    """
    training, validation, backgrounds, start = load_run_inputs(
        options, "joints", lambda dataset: len(dataset.people), log
    )
    manifest, depths = start.network.manifest, training.people.depth_m
    assert manifest.input is not None
    spec, decoding = (
        replace(manifest.input, box_margin=options.box_margin or manifest.input.box_margin),
        manifest.decoding,
    )
    if decoding.kind in ("integral", "volume") and depths is not None and np.isfinite(depths).any():
        decoding = replace(decoding, depth_m=DEPTH_SPAN_M)
    detector, detector_options = choose_detector(options, training, manifest.detector, log)
    manifest = replace(manifest, input=spec, decoding=decoding, detector=detector)
    start = replace(start, network=replace(start.network, manifest=manifest))
    planner = PosePlanner(training, spec, options.seed, backgrounds, has_detector=detector is not None)
    setup, schedule = build_setup(options, start, planner, PoseValidator(validation, manifest), log)
    return replace(setup, prerequisite=detector_options), schedule


class PoseValidator:
    """Scores a pose model and calibrates its scores, with the crop and the decoder that inference uses."""

    def __init__(self, dataset: Dataset, manifest: Manifest) -> None:
        assert manifest.input is not None
        spec = self._spec = manifest.input
        self._decoding = replace(manifest.decoding, score_calibration=None)
        subset = limit_validation_set(dataset, np.bincount(dataset.people.image_indices, minlength=len(dataset)))
        boxes = subset.people.boxes if manifest.detector else get_whole_image_boxes(subset)
        self._dataset, self._crops, inputs = subset, [Crop.from_box(box, spec) for box in boxes], []
        for index in range(len(subset)):
            inputs += build_inputs(subset.image(index), self._crops[subset.people.get_row_slice(index)], spec)
        backgrounds = BackgroundSampler(dataset, dataset.image_sizes)
        for row in np.random.default_rng(0).permutation(len(backgrounds))[:MAX_VALIDATION_BACKGROUNDS]:
            left, top, right, bottom = backgrounds.regions[row].tolist()
            scale = min((right - left) / spec.width, (bottom - top) / spec.height)
            crop = Crop((left + right) / 2, (top + bottom) / 2, scale, spec.width, spec.height)
            inputs += build_inputs(dataset.image(int(backgrounds.image_indices[row])), [crop], spec)
        self._inputs = np.concatenate(inputs)

    def __call__(self, predict: Predict) -> ValidationResult:
        dataset, people, decoding = self._dataset, self._dataset.people, self._decoding
        poses = [POSE_DECODERS[decoding.kind](outputs, decoding, self._spec) for outputs in predict(self._inputs)]
        scores, poses = np.nan_to_num([pose.scores for pose in poses]), poses[: len(people)]
        points = np.nan_to_num([crop.to_image(pose.points) for crop, pose in zip(self._crops, poses, strict=True)])
        errors = metrics.compute_joint_errors(people, points)
        similarity = metrics.compute_similarity(errors, people.areas, dataset.skeleton)
        calibration = fit_score_calibration(
            scores,
            np.pad(np.nan_to_num(similarity), ((0, len(scores) - len(people)), (0, 0))),
            lambda calibrated: np.array([compute_top_k_score(row) for row in calibrated[: len(people)].tolist()]),
        )
        confidence = np.array(list(map(compute_pose_confidence, calibrate_scores(scores[: len(people)], calibration))))
        # Mean similarity selects the checkpoint because it changes smoothly, even on few subjects and early in a run.
        values = {
            "oks": float(metrics.compute_nanmean(similarity, 1).mean()),
            "ap": compute_keypoint_ap(dataset, people.image_indices, points, confidence)["ap"] or 0.0,
            "pck": metrics.compute_pck(people, points),
        }
        if decoding.depth_m and people.depth_m is not None and np.isfinite(people.depth_m).any():
            depth_errors = np.abs(np.array([pose.depth_m for pose in poses]) - people.depth_m)
            values["depth_error_m"] = float(metrics.compute_nanmean(depth_errors))
        return ValidationResult(values, calibration)

"""Decides how a pose model's subjects are found at run time."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edgepose.datasets.dataset import Dataset
from edgepose.errors import ModelError
from edgepose.evaluation.metrics import compute_box_sizes
from edgepose.keypoints.boxes import compute_iou
from edgepose.keypoints.crop import Crop
from edgepose.keypoints.specs import ImageInput
from edgepose.model_store.directory import DEFAULT_MODEL, DETECTOR_SUBDIRECTORY, find_model, list_installed_models
from edgepose.networks.checkpoint import find_checkpoint, read_checkpoint_record
from edgepose.pose.estimator import PoseEstimator
from edgepose.training.options import NO_DETECTOR, TRAIN_DETECTOR, TrainingOptions
from edgepose.training.run_directory import RunDirectory

PERSON_DETECTOR = "detector"
PROBE_IMAGE_COUNT = 24
PROBE_INPUT = ImageInput(256, 256, box_margin=1.6)  # a crop around the subject, so that a distant person is not missed
MIN_PROBE_IOU = 0.25  # loose, because a box derived from joints is smaller than the body
MIN_RECALL = 0.5
MIN_WHOLE_IMAGE_FRACTION = 1 / 3  # the median subject size over the image size, for a model to need no detector
DETECTOR_TIME_FRACTION = 1 / 3  # of a budget in minutes
DETECTOR_LEARNING_RATE = 1e-3  # the subject is new to the shipped weights


def choose_detector(
    options: TrainingOptions, dataset: Dataset, inherited: str | None, log: Callable[[str], None]
) -> tuple[str | None, TrainingOptions | None]:
    """Chooses the detector: `options.detector`, or else the inherited one, unless that misses the labeled subjects.

    Args:
        options: The pose run's options.
        dataset: The training set.
        inherited: The `detector` in the manifest of `options.model`.
        log: Receives the reason for replacing the inherited detector.

    Returns:
        The manifest's `detector`, and the options of the run that trains it, if one is needed.

    Raises:
        ModelError: If `options.detector` is not a detector.
    """
    choice, installed = options.detector, list_installed_models()
    if choice is None and inherited == PERSON_DETECTOR:
        recall = _measure_recall(dataset)
        if recall >= MIN_RECALL:
            return inherited, None
        choice = NO_DETECTOR if _has_one_large_subject(dataset) else TRAIN_DETECTOR
        action = "the model will take the whole image" if choice == NO_DETECTOR else "a new detector is trained first"
        log(f"{recall:.0%} of the labeled subjects are detected as people, so {action}; see --detector")
    if choice is None:
        directory = find_checkpoint(options.model)
        if directory and inherited and inherited not in installed:
            return str((directory / inherited).resolve()), None
        return inherited, None
    if choice == NO_DETECTOR:
        return None, None
    if choice == TRAIN_DETECTOR:
        return DETECTOR_SUBDIRECTORY, _build_detector_options(options)
    directory = find_checkpoint(choice) or find_model(choice, "detector").path
    if find_checkpoint(directory) and (task := read_checkpoint_record(directory).manifest.task) != "detector":
        raise ModelError(f"detector must be a detector model, got {choice}, a {task} model")
    return choice if choice in installed else str(directory.resolve()), None


def restore_detector_choice(options: TrainingOptions) -> TrainingOptions:
    """Sets `options.detector` to the choice of the run being resumed, so that the labels are not probed again."""
    if options.detector or not (RunDirectory(options.out).has_state and find_checkpoint(options.out)):
        return options
    manifest = read_checkpoint_record(options.out).manifest
    if manifest.task != "pose":
        return options
    choices = {None: NO_DETECTOR, DETECTOR_SUBDIRECTORY: TRAIN_DETECTOR}
    return replace(options, detector=choices.get(manifest.detector, manifest.detector))


def _measure_recall(dataset: Dataset) -> float:
    """Returns the fraction of sampled images whose largest subject the default model reports as a person.

    The pose network takes part, because the detector alone also fires on close-ups of animals and objects.
    """
    estimator, hits = PoseEstimator(DEFAULT_MODEL), []
    for index in np.random.default_rng(0).permutation(dataset.labeled_image_indices)[:PROBE_IMAGE_COUNT].tolist():
        people = dataset.people.of(index)
        box = people.boxes[compute_box_sizes(people).argmax()]
        crop = Crop.from_box(box, PROBE_INPUT)
        boxes = crop.to_image(estimator(crop.warp(dataset.image(index))).boxes.reshape(-1, 2)).reshape(-1, 4)
        hits.append(any(compute_iou(box.tolist(), other) >= MIN_PROBE_IOU for other in boxes.tolist()))
    return float(np.mean(hits))


def _has_one_large_subject(dataset: Dataset) -> bool:
    people = dataset.people
    fractions = compute_box_sizes(people) / dataset.image_sizes[people.image_indices].max(1)
    return bool(np.bincount(people.image_indices).max() == 1 and np.median(fractions) >= MIN_WHOLE_IMAGE_FRACTION)


def _build_detector_options(options: TrainingOptions) -> TrainingOptions:
    return replace(
        options,
        model="detector",
        out=options.out / DETECTOR_SUBDIRECTORY,
        minutes=options.minutes and max(options.minutes * DETECTOR_TIME_FRACTION, 0.01),
        learning_rate=DETECTOR_LEARNING_RATE,
        start=None,
        head=None,
        size=None,
        box_margin=None,
        detector=None,
        quantization_aware=False,
    )

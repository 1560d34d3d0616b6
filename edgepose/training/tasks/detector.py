"""The detector task: views of whole images, validated by box AP."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edgepose.datasets.dataset import Dataset
from edgepose.evaluation.average_precision import compute_box_ap
from edgepose.keypoints.boxes import compute_iou
from edgepose.keypoints.crop import Crop
from edgepose.keypoints.decoders import decode_boxes
from edgepose.model_store.manifest import Manifest
from edgepose.training.data.box_planner import BoxPlanner
from edgepose.training.loop import Predict, TrainingSetup, ValidationResult
from edgepose.training.options import Schedule, TrainingOptions
from edgepose.training.tasks.calibration import fit_score_calibration
from edgepose.training.tasks.image import build_inputs, build_setup, limit_validation_set, load_run_inputs

MIN_RAW_SCORE = 0.02  # low, because an uncalibrated detector may score every subject under the default threshold
MAX_DETECTIONS = 30  # per image
MIN_MATCH_IOU = 0.3


def prepare(options: TrainingOptions, log: Callable[[str], None]) -> tuple[TrainingSetup, Schedule]:
    """Prepares the run of a detector.

    Args:
        options: The run's options.
        log: Receives a summary of the data and of the defaults that are chosen.

    Returns:
        The setup and the schedule.

    Raises:
        InputError: If an option or the labels are invalid.
    """
    training, validation, backgrounds, start = load_run_inputs(
        options, "subjects", lambda dataset: len(dataset.labeled_image_indices), log
    )
    manifest = start.network.manifest
    assert manifest.input is not None
    planner = BoxPlanner(training, manifest.input, options.seed, backgrounds)
    return build_setup(options, start, planner, DetectorValidator(validation, manifest), log)


class DetectorValidator:
    """Scores a detector and calibrates its scores, with the crop and the decoder that inference uses."""

    def __init__(self, dataset: Dataset, manifest: Manifest) -> None:
        assert manifest.input is not None
        self._spec, self._decoding = manifest.input, replace(manifest.decoding, score_calibration=None)
        self._dataset, self._crops, inputs = limit_validation_set(dataset, np.ones(len(dataset))), [], []
        for image in map(self._dataset.image, range(len(self._dataset))):
            self._crops.append(Crop.letterbox(image, self._spec))
            inputs += build_inputs(image, self._crops[-1:], self._spec)
        self._inputs = np.concatenate(inputs)

    def __call__(self, predict: Predict) -> ValidationResult:
        rows, best_matches, row_count = [], [], 0  # a row is the image index, the xyxy box, the score and the IoU
        for index, (crop, outputs) in enumerate(zip(self._crops, predict(self._inputs), strict=True)):
            boxes, scores = (
                values[:MAX_DETECTIONS] for values in decode_boxes(outputs, self._decoding, self._spec, MIN_RAW_SCORE)
            )
            boxes = crop.to_image(boxes.reshape(-1, 2)).reshape(-1, 4)
            ious = _match_boxes(boxes, self._dataset.get_person_boxes(index)[0])
            best_matches += (row_count + np.flatnonzero(ious)[:1]).tolist()
            row_count += len(boxes)
            rows.append(np.column_stack([np.full(len(boxes), index), boxes, scores, ious]))
        table = np.vstack(rows)
        values = compute_box_ap(self._dataset, table[:, 0].astype(int), table[:, 1:5], table[:, 5])
        calibration = fit_score_calibration(table[:, 5:6], table[:, 6:], lambda scores: scores[best_matches, 0])
        return ValidationResult({"ap": values["ap"] or 0.0, "ap50": values["ap50"] or 0.0}, calibration)


def _match_boxes(detections: np.ndarray, true_boxes: np.ndarray) -> np.ndarray:
    """Matches detections greedily, in order. Returns each one's IoU with its true box, or 0 if it has none."""
    unmatched, ious = true_boxes.tolist(), np.zeros(len(detections))
    for row, box in enumerate(detections.tolist()):
        candidates = [compute_iou(box, true_box) for true_box in unmatched]
        if candidates and max(candidates) >= MIN_MATCH_IOU:
            ious[row] = max(candidates)
            del unmatched[int(np.argmax(candidates))]
    return ious

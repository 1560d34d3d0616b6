"""COCO average precision and recall, computed by pycocotools."""

import io
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from edgepose.datasets.coco import to_coco_record, to_xywh
from edgepose.datasets.dataset import Dataset
from edgepose.errors import import_optional

_KEYPOINT_METRICS = ("ap", "ap50", "ap75", "ap_medium", "ap_large", "ar", "ar50", "ar75", "ar_medium", "ar_large")
_BOX_METRIC_INDICES = {"ap": 0, "ap50": 1, "ap75": 2, "ap_small": 3, "ap_medium": 4, "ap_large": 5, "ar": 8}
_OFF_IMAGE_PX = -1e4
Metrics = dict[str, float | None]


def compute_keypoint_ap(
    dataset: Dataset, image_indices: np.ndarray, keypoints: np.ndarray, confidence: np.ndarray
) -> Metrics:
    """Compute keypoint AP and AR.

    Args:
        dataset: The labels.
        image_indices: (N,) each prediction's image.
        keypoints: (N, K, 2) pixels.
        confidence: (N,) ranking scores.

    Returns:
        Metrics from 0 to 1 by name; None for an area range with no labeled person.
    """
    # pycocotools counts NaN as a perfect match.
    keypoints = np.nan_to_num(keypoints, nan=_OFF_IMAGE_PX, posinf=_OFF_IMAGE_PX, neginf=_OFF_IMAGE_PX)
    confidence = np.nan_to_num(confidence)
    flat = np.concatenate([keypoints, np.ones_like(keypoints[..., :1])], 2).reshape(-1, 3 * len(dataset.skeleton))
    areas = np.ptp(keypoints, axis=1).prod(1)  # as pycocotools sizes a result
    detections = [
        {"image_id": index + 1, "keypoints": points, "area": area, "score": score}
        for index, points, area, score in zip(
            *(a.tolist() for a in (image_indices, flat, areas, confidence)), strict=True
        )
    ]
    stats = _run_cocoeval(dataset, to_coco_record(dataset)["annotations"], detections, "keypoints")
    return dict(zip(_KEYPOINT_METRICS, stats, strict=True))


def compute_box_ap(dataset: Dataset, image_indices: np.ndarray, boxes: np.ndarray, scores: np.ndarray) -> Metrics:
    """Compute box AP and AR.

    Args:
        dataset: The labels.
        image_indices: (N,) each detection's image.
        boxes: (N, 4) xyxy pixels.
        scores: (N,) ranking scores.

    Returns:
        Metrics from 0 to 1 by name; None for an area range with no labeled person.
    """

    def make_entry(index: int, box: np.ndarray, **extra: float) -> dict[str, Any]:
        return {"image_id": int(index) + 1, "bbox": to_xywh(box), "area": float(np.prod(box[2:] - box[:2])), **extra}

    truth = [
        make_entry(index, box, iscrowd=crowd)
        for index in range(len(dataset))
        for crowd, group in enumerate((dataset.get_person_boxes(index)[0], dataset.get_crowd_boxes(index)))
        for box in group
    ]
    detections = [
        make_entry(index, box, score=float(score))
        for index, box, score in zip(image_indices, boxes, scores, strict=True)
    ]
    stats = _run_cocoeval(dataset, truth, detections, "bbox")
    return {name: stats[index] for name, index in _BOX_METRIC_INDICES.items()}


def require_pycocotools() -> Any:
    """Import `pycocotools.cocoeval`, or raise `DependencyError`."""
    return import_optional("pycocotools.cocoeval", "eval")


def _run_cocoeval(
    dataset: Dataset, truth: list[dict[str, Any]], detections: list[dict[str, Any]], iou_type: str
) -> list[float | None]:
    def build_index(annotations: list[dict[str, Any]]) -> Any:
        coco = import_optional("pycocotools.coco", "eval").COCO()
        coco.dataset = {
            "images": [{"id": index + 1} for index in range(len(dataset))],
            "categories": [{"id": 1}],
            # From 1, because pycocotools takes a match with id 0 for a miss.
            "annotations": [entry | {"id": number, "category_id": 1} for number, entry in enumerate(annotations, 1)],
        }
        coco.createIndex()
        return coco

    with redirect_stdout(io.StringIO()):
        evaluation = require_pycocotools().COCOeval(build_index(truth), build_index(detections), iou_type)
        evaluation.params.kpt_oks_sigmas = np.array(dataset.skeleton.sigmas)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return [None if value < 0 else value for value in evaluation.stats.tolist()]

"""Writes a dataset as COCO keypoint JSON. `formats.coco` reads it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from edgepose.datasets.dataset import Dataset
from edgepose.files import write_text

VERSION = 1
MODEL_LABELLED = "model-labelled"


def _round_values(values: np.ndarray, digits: int) -> list[float | None]:
    return [None if value != value else value for value in values.astype(float).round(digits).tolist()]


def to_xywh(box: np.ndarray) -> list[float | None]:
    """Convert an xyxy box to a rounded COCO `bbox`."""
    return _round_values(np.concatenate([box[:2], box[2:] - box[:2]]), 3)


def to_coco_record(dataset: Dataset, description: str = "") -> dict[str, Any]:
    """Return `dataset` as a COCO JSON object, with images and annotations numbered from 1."""
    images: list[dict[str, Any]] = [
        {"id": image_index + 1, "file_name": name, "width": width, "height": height}
        for image_index, (name, (width, height)) in enumerate(
            zip(dataset.file_names, dataset.image_sizes.tolist(), strict=True)
        )
    ]
    detections = dataset.detections
    for image_index, box, score in zip(
        detections.image_indices, detections.boxes, _round_values(detections.scores, 3), strict=True
    ):
        images[image_index].setdefault("person_boxes", []).append([*to_xywh(box), score])
    if (intrinsics := dataset.people.intrinsics) is not None:
        for row in np.flatnonzero(~np.isnan(intrinsics[:, 0])):
            images[dataset.people.image_indices[row]]["intrinsics"] = _round_values(intrinsics[row], 3)
    for image_index, polygons in dataset.ignore_polygons.items():
        for axis, key in enumerate(("ignore_regions_x", "ignore_regions_y")):
            images[image_index][key] = [_round_values(polygon[:, axis], 3) for polygon in polygons]
    annotations = [_to_annotation(dataset, row) for row in range(len(dataset.people))]
    regions, no_keypoints = dataset.regions, [0] * 3 * len(dataset.skeleton)
    annotations += [
        {
            "image_id": int(image_index) + 1,
            "iscrowd": int(crowd),
            "bbox": to_xywh(box),
            "keypoints": no_keypoints,
            "num_keypoints": 0,
        }
        | {"area": float(np.prod(box[2:] - box[:2]))}
        for image_index, box, crowd in zip(regions.image_indices, regions.boxes, regions.crowd, strict=True)
    ]
    skeleton = dataset.skeleton
    category = {"id": 1, "name": "person", "keypoints": list(skeleton.joints), "sigmas": list(skeleton.sigmas)}
    if skeleton.flips:
        category["flip_idx"] = list(skeleton.flips)
    return {
        "info": {"generator": "edgepose", "version": VERSION, "description": description},
        "categories": [category | {"skeleton": [[start + 1, end + 1] for start, end in skeleton.limbs]}],
        "images": images,
        "annotations": [{"id": number, "category_id": 1} | entry for number, entry in enumerate(annotations, 1)],
    }


def _to_annotation(dataset: Dataset, row: int) -> dict[str, Any]:
    people = dataset.people
    points, visibility = people.keypoints[row].astype(float).round(3).tolist(), people.visibility[row].tolist()
    entry = {
        "image_id": int(people.image_indices[row]) + 1,
        "iscrowd": 0,
        "bbox": to_xywh(people.boxes[row]),
        "area": round(float(people.areas[row]), 3),
        "keypoints": [value for point, flag in zip(points, visibility, strict=True) for value in (*point, flag)],
        "num_keypoints": len(visibility) - visibility.count(0),
    }
    if people.scores is not None and not np.isnan(people.scores[row]).any():
        entry |= {"keypoint_scores": _round_values(people.scores[row], 3), "labels": MODEL_LABELLED}
    if people.depth_m is not None and not np.isnan(people.depth_m[row]).all():
        entry["keypoint_depths"] = _round_values(people.depth_m[row], 4)
    if people.points_m is not None and not np.isnan(people.points_m[row]).all():
        entry["keypoints_3d"] = [_round_values(point, 4) for point in people.points_m[row]]
    return entry


def write_coco(path: str | Path, dataset: Dataset, description: str = "") -> None:
    """Write a dataset of any format as COCO keypoint JSON, atomically.

    Args:
        path: The output file.
        dataset: The labels. Images are not copied.
        description: Stored in `info`.

    Raises:
        OutputError: The file cannot be written.
    """
    record = to_coco_record(dataset, description)
    write_text(Path(path), json.dumps(record, separators=(",", ":"), allow_nan=False) + "\n")

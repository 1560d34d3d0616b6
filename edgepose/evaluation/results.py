"""Results files: COCO's list of keypoint results, and the JSON Lines that `edgepose run` writes."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from edgepose.datasets.builder import InvalidLabelError, parse_numbers
from edgepose.datasets.dataset import Dataset
from edgepose.datasets.formats.source import MAX_LABEL_BYTES, normalize_json_object
from edgepose.datasets.spatial import parse_keypoints_3d
from edgepose.datasets.validation import ValidationErrors
from edgepose.errors import InputError, summarize_error
from edgepose.evaluation.predictions import Predictions, select_joints
from edgepose.evaluation.report import EvaluationReport
from edgepose.evaluation.spatial import attach_keypoints_3d
from edgepose.files import read_text
from edgepose.media.sinks.lines import JsonLinesWriter
from edgepose.media.sinks.spatial import serialize_points

Entry = tuple[str, int | None, Any, Any]  # location in the file, image index, person record, score


def read_results(path: Path, dataset: Dataset) -> Predictions:
    """Read COCO results or the output of `edgepose run`.

    Args:
        path: The results file. Its poses must have the labels' joints, in the labels' order.
        dataset: The labels, which identify the images.

    Returns:
        The predictions.

    Raises:
        InputError: The file is malformed or names an unknown image.
    """
    text = read_text(path, limit_bytes=MAX_LABEL_BYTES).strip()
    if not text:
        raise InputError(f"cannot read {path}: the file is empty")
    is_coco = text.startswith("[")
    if not is_coco and len(set(map(_get_base_name, dataset.file_names))) < len(dataset):
        raise InputError(
            f"cannot match {path} by name: photos of {dataset.annotation_path} share names; give COCO results"
        )
    try:
        entries = list((_parse_coco_results if is_coco else _parse_run_output)(text, dataset))
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError) as error:
        reason = f"the key {error} is missing" if isinstance(error, KeyError) else summarize_error(error)
        raise InputError(
            f"cannot read {path}: it is neither COCO results nor the JSON of `edgepose run` ({reason})"
        ) from error
    joint_count, errors, rows = len(dataset.skeleton), ValidationErrors(path, "results"), []
    spatial_entries = []
    for location, image_index, person, score in entries:
        try:
            if image_index is None:
                raise InvalidLabelError(f"the photo is not in {dataset.annotation_path}")
            values = parse_numbers(person.get("keypoints"), 3 * joint_count, f"the keypoints of {joint_count} joints")
            rows.append(np.concatenate([[image_index], parse_numbers(score, 1, "the score"), values]))
            spatial_entries.append(parse_keypoints_3d(person, joint_count))
            if not np.isfinite(rows[-1]).all():
                raise InvalidLabelError("a keypoint or the score is missing, NaN or infinite")
        except InvalidLabelError as error:
            errors.add(str(error), location)
    errors.raise_if_any()
    table = np.array(rows).reshape(-1, 2 + 3 * joint_count)
    joints = table[:, 2:].reshape(-1, joint_count, 3)
    predictions = Predictions(table[:, 0].astype(int), joints[..., :2], joints[..., 2], table[:, 1])
    if dataset.sequences:
        predictions = replace(predictions, track_ids=_parse_track_ids(entries, "track_id" if is_coco else "id", path))
    return attach_keypoints_3d(predictions, spatial_entries, dataset.skeleton) if any(spatial_entries) else predictions


def _parse_track_ids(entries: list[Entry], key: str, path: Path) -> np.ndarray | None:
    """Return each entry's track id, renumbered from 0, or None if the results are untracked."""
    ids = [person.get(key) for _, _, person, _ in entries]
    if all(track_id is None for track_id in ids):
        return None
    errors, seen = ValidationErrors(path, "results"), set()
    for (location, image_index, _, _), track_id in zip(entries, ids, strict=True):
        if track_id is None or (image_index, str(track_id)) in seen:
            errors.add(f"{key} is missing, or repeated in one image", location)
        seen.add((image_index, str(track_id)))
    errors.raise_if_any()
    return np.unique(list(map(str, ids)), return_inverse=True)[1]


def _parse_coco_results(text: str, dataset: Dataset) -> Iterator[Entry]:
    """Ultralytics uses the file stem as `image_id`, and AlphaPose the file name. One scheme serves the whole file."""
    entries = json.loads(text, object_hook=normalize_json_object)
    unlabeled_ids = {
        frame.image_id for frames in dataset.sequences.values() for frame in frames if frame.image_index is None
    }
    entries = [entry for entry in entries if str(entry["image_id"]) not in unlabeled_ids]
    names, ids = [_get_base_name(name) for name in dataset.file_names], [entry["image_id"] for entry in entries]
    candidates = [
        _find_image_indices([_get_base_name(str(entry.get("file_name"))) for entry in entries], names),
        _find_image_indices(ids, dataset.image_ids),
        _find_image_indices(ids, names),
        _find_image_indices(ids, [PurePosixPath(name).stem for name in names]),
    ]
    image_indices = min(candidates, key=lambda candidate: candidate.count(None))
    for number, (entry, image_index) in enumerate(zip(entries, image_indices, strict=True), 1):
        yield f"result {number} (image {entry['image_id']})", image_index, entry, entry.get("score")


def _find_image_indices(queries: Sequence[object], known: Sequence[object]) -> list[int | None]:
    """Return the index of each query in `known`, or None if it is absent or ambiguous. Leading zeros are ignored."""
    keys = [str(name).lstrip("0") for name in known]
    counts = Counter(keys)
    indices = {key: image_index for image_index, key in enumerate(keys) if counts[key] == 1}
    return [indices.get(str(name).lstrip("0")) for name in queries]


def _parse_run_output(text: str, dataset: Dataset) -> Iterator[Entry]:
    """Images without labels are skipped, because a directory often holds several splits."""
    image_indices = {_get_base_name(name): image_index for image_index, name in enumerate(dataset.file_names)}
    frames = [(number, json.loads(line)) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    labeled = [(number, frame) for number, frame in frames if _get_base_name(frame["source"]) in image_indices]
    if not labeled:
        yield f"line 1 ({frames[0][1]['source']})", None, None, None
    for number, frame in labeled:
        for person in frame["people"]:
            yield f"line {number}", image_indices[_get_base_name(frame["source"])], person, person["confidence"]


def _get_base_name(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2]


def write_results(path: Path, dataset: Dataset, evaluation: EvaluationReport) -> None:
    """Write predictions in COCO's results format.

    Args:
        path: The output file; `-` is standard output.
        dataset: The full labels. Joints that the model lacks are written as zeros, as pycocotools requires.
        evaluation: The report that holds the predictions.
    """
    predictions, scored = evaluation.predictions, evaluation.dataset.skeleton.joints
    if len(scored) < len(dataset.skeleton):
        indices = [scored.index(joint) if joint in scored else -1 for joint in dataset.skeleton.joints]
        predictions = select_joints(predictions, indices)
    joints = np.concatenate([predictions.keypoints, predictions.keypoint_scores[..., None]], 2).round(3)
    entries = [
        {
            "image_id": dataset.image_ids[image_index],
            "category_id": dataset.category_id,
            "keypoints": points.ravel().tolist(),
            "score": score,
        }
        for image_index, points, score in zip(
            predictions.image_indices, joints, predictions.confidence.tolist(), strict=True
        )
    ]
    if predictions.keypoints_3d is not None and predictions.positions is not None:
        for entry, points_3d, position in zip(
            entries, predictions.keypoints_3d, serialize_points(predictions.positions), strict=True
        ):
            entry |= {"keypoints_3d": serialize_points(points_3d), "position": position}
    with JsonLinesWriter(path) as file:
        file.write(entries)

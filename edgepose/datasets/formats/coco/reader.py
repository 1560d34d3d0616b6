"""Plain COCO keypoint JSON, as COCO, CrowdPose, CVAT, Roboflow, coco-annotator and Label Studio write it."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgepose.datasets import spatial
from edgepose.datasets.builder import DatasetBuilder, InvalidLabelError, parse_numbers
from edgepose.datasets.categories import select_categories
from edgepose.datasets.coco import VERSION
from edgepose.datasets.dataset import Dataset
from edgepose.datasets.formats.coco import label_studio, sequences
from edgepose.datasets.formats.source import LabelSource
from edgepose.datasets.joints import CROWDPOSE_JOINTS, HEAD_SIZE_FRACTION, build_skeleton
from edgepose.datasets.validation import LabelError
from edgepose.errors import summarize_error
from edgepose.keypoints.depth import compute_mid_hip
from edgepose.keypoints.skeleton import COCO, Skeleton

Entry = dict[str, Any]


def read_coco(source: LabelSource, record: Entry | None = None) -> Dataset:
    """Read COCO JSON from `record`, or by default from the source's file. Raise `LabelError` if it is invalid."""
    record, path = source.record if record is None else record, source.path
    images, annotations = get_entries(record, "images", path), get_entries(record, "annotations", path)
    info = record["info"] if isinstance(record.get("info"), dict) else {}
    if info.get("generator") == "edgepose" and info.get("version") != VERSION:
        raise LabelError(f"{path}: version is {info.get('version')!r}, and this edgepose reads {VERSION}; upgrade it")
    is_label_studio = info.get("contributor") == "Label Studio"
    all_categories = get_entries(record, "categories", path)
    categories, warnings = _select_categories(all_categories, annotations, source)
    builder = DatasetBuilder(path, _parse_skeleton(categories[0], path, warnings), source.image_directory)
    builder.warnings += warnings
    image_indices: dict[str, int] = {}
    for entry in images:
        try:
            # PoseTrack lists every frame of a video and labels only some. The others are not empty images.
            if entry.get("is_labeled", True):
                _add_image(builder, entry, image_indices, is_label_studio)
        except InvalidLabelError as error:
            builder.errors.add(str(error), f"image {entry.get('id')}")
    if is_label_studio:
        annotations = label_studio.merge_rectangles(annotations, builder.errors)
    selected_ids = {str(category.get("id")) for category in categories}
    skipped_ids = {str(category.get("id")) for category in all_categories if category.get("keypoints")} - selected_ids
    unlabeled_ids = {str(entry.get("id")) for entry in images if not entry.get("is_labeled", True)}
    for number, entry in enumerate(annotations, 1):
        category_id, image_id = str(entry.get("category_id")), str(entry.get("image_id"))
        is_other_object = "category_id" in entry and category_id not in selected_ids and not _has_keypoints(entry)
        if is_other_object or category_id in skipped_ids or image_id in unlabeled_ids:
            continue
        image_index = image_indices.get(image_id)
        try:
            if image_index is None:
                raise InvalidLabelError("its image_id is not among the images")
            _add_annotation(builder, image_index, entry, number)
        except InvalidLabelError as error:
            name = f"image {image_id}" if image_index is None else builder.file_names[image_index]
            builder.errors.add(str(error), f"annotation {entry.get('id', number)} ({name})")
    dataset = replace(builder.build(), category_id=categories[0].get("id", 1))
    if dataset.people.track_ids is None:
        return dataset
    return replace(dataset, sequences=sequences.group_frames(images, image_indices))


def get_entries(record: Any, key: str, path: Path) -> list[Entry]:
    """Return the list of objects `record[key]`, or raise `LabelError`."""
    entries = record.get(key) if isinstance(record, dict) else None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise LabelError(f"{path} is not COCO keypoint JSON: it needs a list of objects called {key!r}")
    return entries


def _has_keypoints(entry: Entry) -> bool:
    """Converters fill the keypoints of other kinds of object with zeros."""
    keypoints = entry.get("keypoints")
    return isinstance(keypoints, list) and any(keypoints)


def _select_categories(
    categories: list[Entry], annotations: list[Entry], source: LabelSource
) -> tuple[list[Entry], list[str]]:
    """Return the categories to read, and warnings. Those without joints, such as Roboflow's parent, are skipped."""
    used_ids = {str(entry.get("category_id")) for entry in annotations if _has_keypoints(entry)}
    with_joints = [category for category in categories if category.get("keypoints")]
    candidates = [category for category in with_joints if str(category.get("id")) in used_ids] or with_joints[:1]
    if candidates:
        skeletons = {str(category.get("name")): str(category["keypoints"]) for category in candidates}
        names, warnings = select_categories(skeletons, source.category, source.path)
        return [category for category in candidates if str(category.get("name")) in names], warnings
    # Boxes alone train a detector.
    name = (source.category or "person").casefold()
    boxed = [category for category in categories if str(category.get("name")).casefold() == name]
    if used_ids:
        raise LabelError(f'{source.path} names no joints: a category needs "keypoints", a list of their names')
    if not boxed:
        raise LabelError(
            f"{source.path} has no keypoints, and no boxes of category {name!r}: export it with keypoints, "
            "or select boxes for a detector with --category"
        )
    return [{**category, "keypoints": list(COCO.joints)} for category in boxed], []


def _parse_skeleton(category: Entry, path: Path, warnings: list[str]) -> Skeleton:
    try:
        if not isinstance(category["keypoints"], list):
            raise ValueError("keypoints must be a list of names")
        joints = tuple(str(joint).strip() for joint in category["keypoints"])
        limbs = _parse_limbs(category.get("skeleton") or (), len(joints))
        if limbs is None and joints != CROWDPOSE_JOINTS:  # CrowdPose's files keep COCO's limbs
            warnings.append(f"{path}: ignoring the limbs of {category.get('name')!r}, which refer to unknown joints")
        sigmas = [float(sigma) for sigma in category.get("sigmas") or ()]
        return build_skeleton(joints, limbs or (), sigmas, category.get("flip_idx") or ())
    except (TypeError, ValueError, OverflowError) as error:
        reason = summarize_error(error)
        raise LabelError(f"{path}: the category {category.get('name')!r} is invalid: {reason}") from error


def _parse_limbs(pairs: Any, joint_count: int) -> list[tuple[int, int]] | None:
    """Return zero-based limbs, or None if their ids cannot be mapped to joints."""
    try:
        limbs = [(int(start), int(end)) for start, end in pairs]
    except (TypeError, ValueError, OverflowError):
        raise ValueError("skeleton must be a list of pairs of joint numbers") from None
    ids = sorted({joint for limb in limbs for joint in limb})
    # CVAT writes its node ids, which ascend in joint order but have gaps where nodes were deleted.
    if len(ids) != joint_count:
        first = 0 if 0 in ids else 1  # COCO counts joints from 1, and some tools from 0
        ids = list(range(first, first + joint_count))
    indices = {joint: index for index, joint in enumerate(ids)}
    if not all(start in indices and end in indices for start, end in limbs):
        return None
    return [(indices[start], indices[end]) for start, end in limbs]


def _to_xyxy(box: np.ndarray) -> np.ndarray:
    box[2:4] += box[:2]
    return box[:4]


def _add_image(builder: DatasetBuilder, entry: Entry, image_indices: dict[str, int], size_ignores_exif: bool) -> None:
    name, image_id = entry.get("file_name"), entry.get("id")
    if not isinstance(name, str) or not isinstance(image_id, int | str):
        raise InvalidLabelError("an image needs an id and a file_name")
    if str(entry.get("path")).endswith(f"/{name}"):  # coco-annotator's file_name omits the subdirectory
        name = entry["path"]
    if str(image_id) in image_indices:
        raise InvalidLabelError("two images have the same id")
    width, height = parse_numbers([entry.get("width") or 0, entry.get("height") or 0], 2, "width and height").tolist()
    size = (int(width), int(height)) if 0 < width < 2**31 and 0 < height < 2**31 else None
    image_indices[str(image_id)] = index = builder.add_image(name, image_id, size, size_ignores_exif)
    builder.intrinsics[index] = spatial.parse_intrinsics(entry)
    if polygons := sequences.parse_ignore_polygons(entry):
        builder.ignore_polygons[index] = polygons
    boxes = entry.get("person_boxes") or []
    for box in boxes if isinstance(boxes, list) else [boxes]:
        values = parse_numbers(box, 5, "each of person_boxes")
        builder.add_detection(index, _to_xyxy(values), values[4])


def _parse_id(value: Any, default: int) -> int:
    return int(text) if (text := str(value)).isdecimal() and len(text) < 19 else default


def _add_annotation(builder: DatasetBuilder, image_index: int, entry: Entry, number: int) -> None:
    joint_count = len(builder.skeleton)

    def parse_optional(key: str, count: int) -> np.ndarray | None:
        return None if entry.get(key) in (None, []) else parse_numbers(entry[key], count, key)

    box = parse_optional("bbox", 4)
    box = None if box is None else _to_xyxy(box)
    crowd = entry.get("iscrowd") in (1, "1")
    if crowd or not entry.get("keypoints"):
        if box is not None:
            builder.add_region(image_index, box, crowd)
        return
    keypoints = parse_numbers(entry["keypoints"], 3 * joint_count, f"the keypoints of {joint_count} joints")
    scores, area = parse_optional("keypoint_scores", joint_count), parse_optional("area", 1)
    if scores is not None and not 0 <= scores.min() <= scores.max() <= 1:
        raise InvalidLabelError("keypoint_scores must be from 0 to 1")
    depth_m = parse_optional("keypoint_depths", joint_count)
    if depth_m is not None and np.isinf(depth_m).any():
        raise InvalidLabelError("keypoint_depths must be meters or null")
    points_m = spatial.parse_camera_points(entry, joint_count)
    if points_m is not None and depth_m is None:
        depth_m = (points_m - compute_mid_hip(points_m, builder.skeleton))[:, 2]
    head_box, attributes = parse_optional("bbox_head", 4), entry.get("attributes")
    track_id = entry.get(
        "track_id", attributes.get("track_id") if isinstance(attributes, dict) else None
    )  # CVAT nests it
    builder.add_person(
        image_index,
        _parse_id(entry.get("id"), number),
        keypoints.reshape(joint_count, 3),
        box,
        None if area is None else area[0],
        scores,
        depth_m,
        math.nan if head_box is None else HEAD_SIZE_FRACTION * math.hypot(*head_box[2:]),
        points_m,
        _parse_id(track_id, -1),
    )

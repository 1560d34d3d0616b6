"""Parses a YOLO-pose dataset's skeleton and label lines."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgepose.datasets.builder import DatasetBuilder, InvalidLabelError, parse_numbers
from edgepose.datasets.categories import select_categories
from edgepose.datasets.dataset import Dataset
from edgepose.datasets.formats.source import LabelSource
from edgepose.datasets.formats.yaml_config import read_yaml_mapping
from edgepose.datasets.formats.yolo.layout import Config, find_config, list_split_files
from edgepose.datasets.joints import MAX_JOINTS, build_skeleton, validate_flips
from edgepose.datasets.validation import LabelError, format_list
from edgepose.errors import summarize_error
from edgepose.files import read_text
from edgepose.keypoints.skeleton import COCO, Skeleton

_BOX_VALUE_COUNT = 5  # the class, the center and the size
_MAX_NORMALIZED_COORDINATE = 2.0
_MIN_VISIBLE_SCORE = 0.5


def read_yolo(source: LabelSource) -> Dataset:
    """Read a YAML file, the directory that holds it, or a directory of label files. Raise `LabelError` if invalid."""
    path = source.path
    if source.images is not None and not source.images.is_dir():
        raise LabelError(f"cannot read the images of {path}: {source.images} is not a directory")
    config_path = find_config(path)
    config = (
        read_yaml_mapping(config_path) if config_path else {"kpt_shape": [len(COCO), 3], "flip_idx": COCO.flip_indices}
    )
    class_ids, joint_names, warnings = _select_classes(config, source)
    skeleton, values_per_joint = _parse_skeleton(config, joint_names, config_path or path)
    labels, orphans = list_split_files(source, config, config_path, warnings)
    if not labels:
        raise LabelError(f"found no images for {path} as a YOLO-pose dataset: give --images, or name a label file")
    if not any(label.is_file() for label in labels.values()):
        raise LabelError(
            f"found no YOLO-pose labels for {path}, such as {next(iter(labels.values()))}; "
            "for another format, name its .json, .csv or .mat file"
        )
    if orphans:
        warnings.append(
            f"{path}: skipping labels whose image is missing: {format_list([file.name for file in orphans])}"
        )
    root = Path(os.path.commonpath({image.parent for image in labels}))
    builder = DatasetBuilder(path, skeleton, root)
    builder.warnings += warnings
    person_count, classes_with_keypoints, boxes_without_keypoints = 0, set(), []
    for image, label in labels.items():
        name = image.relative_to(root).as_posix()
        index = builder.add_image(name, name)
        for number, line in enumerate(read_text(label, LabelError).splitlines() if label.is_file() else (), 1):
            if not (tokens := line.split()):
                continue
            person_count += 1
            try:
                class_id = parse_numbers(tokens[0], 1, "the class")[0]
                if class_ids is not None and class_id not in class_ids:
                    continue
                box, keypoints, scores = _parse_line(
                    tokens, len(skeleton), values_per_joint, builder.image_sizes[index]
                )
                if not keypoints[:, 2].any():
                    boxes_without_keypoints.append((class_id, index, box))
                elif builder.image_sizes[index][0]:
                    builder.add_person(index, person_count, keypoints, box, scores=scores)
                    classes_with_keypoints.add(class_id)
            except InvalidLabelError as error:
                hint = "" if config_path else " (no data.yaml was found)"
                builder.errors.add(f"{error}{hint}", f"{label.name} line {number}")
    for class_id, index, box in boxes_without_keypoints:
        if class_id in classes_with_keypoints:  # a class that never has keypoints is another kind of object
            builder.add_region(index, box)
    return builder.build()


def _parse_line(
    tokens: list[str], joint_count: int, values_per_joint: int, image_size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return the xyxy box and (K, 3) keypoints in pixels, and the scores if a model wrote the line."""
    value_count = _BOX_VALUE_COUNT + joint_count * values_per_joint
    values = parse_numbers(tokens, value_count, f"a line with {joint_count} keypoints")
    center, extent, table = values[1:3], values[3:5], values[_BOX_VALUE_COUNT:].reshape(joint_count, -1)
    points, scores = table[:, :2], None
    if values_per_joint == 2:
        visibility = 2.0 * ~((points < 0).any(1) | (points == 0).all(1))
    elif (table[:, 2] % 1).any() and 0 <= table[:, 2].min() <= table[:, 2].max() <= 1:
        visibility, scores = 2.0 * (table[:, 2] >= _MIN_VISIBLE_SCORE), table[:, 2]
    else:
        visibility = table[:, 2]
    points[visibility == 0] = 0  # exporters leave arbitrary coordinates in unlabeled keypoints
    if not np.isfinite(values).all():
        raise InvalidLabelError("a value is NaN or infinite")
    # A few labeled keypoints may lie far outside the image; most of them doing so means that they are in pixels.
    in_pixels = (points > _MAX_NORMALIZED_COORDINATE).sum() > np.count_nonzero(visibility)
    if np.abs(values[1:5]).max() > _MAX_NORMALIZED_COORDINATE or extent.min() < 0 or in_pixels:
        raise InvalidLabelError("coordinates must be normalized by the image size, from 0 to 1")
    box = np.array([center - extent / 2, center + extent / 2]) * image_size
    return box.ravel(), np.column_stack([points * image_size, visibility]), scores


def _select_classes(config: Config, source: LabelSource) -> tuple[set[int] | None, object, list[str]]:
    """Return the class ids to read (None for all), their `kpt_names` entry, and warnings."""
    names, joint_names = config.get("names"), config.get("kpt_names")
    names = dict(enumerate(names)) if isinstance(names, list) else names if isinstance(names, dict) else {}
    if not isinstance(joint_names, dict):
        if source.category is None:
            return None, joint_names, []
        joint_names = dict.fromkeys(names, joint_names)
    elif not (joint_names := {key: joints for key, joints in joint_names.items() if joints}):
        return _select_classes(config | {"kpt_names": None}, source)
    ids = {str(name): key for key, name in names.items()}
    by_name = {str(names.get(key, key)): joints for key, joints in joint_names.items()}
    skeletons = {name: str(joints) for name, joints in by_name.items()}
    selected, warnings = select_categories(skeletons, source.category, source.path)
    class_ids = {int(key) for name in selected if (key := str(ids.get(name, name))).isdecimal()}
    return class_ids if source.category or warnings else None, by_name[selected[0]], warnings


def _parse_skeleton(config: Config, joint_names: object, path: Path) -> tuple[Skeleton, int]:
    """Return the skeleton and the number of values for each joint."""
    shape, flips = config.get("kpt_shape"), config.get("flip_idx") or ()
    if shape is None:
        raise LabelError(f"{path} is not a YOLO-pose dataset or a DeepLabCut project: it has no kpt_shape or bodyparts")
    if not (
        isinstance(shape, list) and len(shape) == 2 and shape[0] in range(1, MAX_JOINTS + 1) and shape[1] in (2, 3)
    ):
        raise LabelError(f"{path}: kpt_shape must be [joints, 2 or 3], with 1 to {MAX_JOINTS} joints")
    joint_count = int(shape[0])
    try:
        validate_flips(flips, joint_count)
        if not joint_names:
            joints = _name_joints(flips or range(joint_count))
        elif isinstance(joint_names, list) and len(joint_names) == joint_count:
            joints = [str(name) for name in joint_names]
        else:
            raise ValueError(f"kpt_names must have one entry for each of the {joint_count} joints")
        sigmas = config.get("kpt_oks_sigmas")
        sigmas = parse_numbers(sigmas, joint_count, "kpt_oks_sigmas").tolist() if sigmas else ()
        return build_skeleton(joints, sigmas=sigmas, flips=flips), int(shape[1])
    except (InvalidLabelError, TypeError, ValueError) as error:
        raise LabelError(f"{path}: {summarize_error(error)}") from error


def _name_joints(flips: Sequence[int]) -> list[str]:
    """Generate names that encode the mirror pairs. The first of a pair is taken as the left one, as in COCO."""
    if tuple(flips) == COCO.flip_indices:
        return list(COCO.joints)
    return [
        f"joint_{joint}" if joint == other else f"{'left' if joint < other else 'right'}_joint_{min(joint, other)}"
        for joint, other in enumerate(flips)
    ]

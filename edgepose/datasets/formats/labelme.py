"""LabelMe and X-AnyLabeling: a JSON file for each image, in which each keypoint is a named `point` shape."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgepose.datasets.builder import BODY_MARGIN, DatasetBuilder, InvalidLabelError, find_image_file, parse_numbers
from edgepose.datasets.categories import select_categories
from edgepose.datasets.dataset import Dataset
from edgepose.datasets.formats.source import LabelSource, list_files, read_label_json
from edgepose.datasets.joints import build_skeleton
from edgepose.datasets.validation import LabelError, ValidationErrors, format_list
from edgepose.errors import summarize_error
from edgepose.keypoints.skeleton import COCO, Skeleton, normalize_joint_name

# Labels with this many of COCO's joints and no others use COCO's skeleton: a few may be hidden in every image.
_MIN_COCO_JOINTS = 12
_SHAPE_TYPES = (
    "point", "rectangle", "polygon", "line", "linestrip", "circle", "mask", "points", "rotation", "oriented_rectangle",
    "quadrilateral", "cuboid",
)  # fmt: skip
_MIN_INSTANCES_FOR_TYPO_WARNING = 10
_OCCLUDED_FLAGS = ("occluded", "hidden", "difficult")


@dataclass
class _Instance:
    category: str | None = None
    box: np.ndarray | None = None  # xyxy
    keypoints: dict[str, list[float]] = field(default_factory=dict)  # x, y and visibility, by joint name


@dataclass
class _Document:
    path: Path
    image_path: str
    image_size: tuple[int, int] | None
    instances: list[_Instance]


def read_labelme(source: LabelSource) -> Dataset:
    """Read one LabelMe file, or all that are under a directory. Raise `LabelError` if they are invalid."""
    documents, errors = [], ValidationErrors(source.path)
    for path in list_files(source.path, (".json",)) if source.is_directory else [source.path]:
        record = read_label_json(path) if source.is_directory else source.record
        try:
            if isinstance(record, dict) and "shapes" in record:
                documents.append(_parse_document(path, record))
        except InvalidLabelError as error:
            errors.add(str(error), path.name)
    errors.raise_if_any()
    categories, joint_names, warnings = _select_categories(documents, source)
    skeleton = _build_skeleton(joint_names, source.path)
    image_directory, image_names = _locate_images(documents, source)
    builder = DatasetBuilder(source.path, skeleton, image_directory if source.check_images else None)
    builder.warnings += warnings
    joint_indices = {normalize_joint_name(joint): index for index, joint in enumerate(skeleton.joints)}
    person_count = 0
    for document, name in zip(documents, image_names, strict=True):
        image_index = builder.add_image(name, name, document.image_size)
        for instance in document.instances:
            if instance.category not in categories:
                continue
            keypoints, person_count = np.zeros((len(skeleton), 3)), person_count + 1
            for joint, values in instance.keypoints.items():
                keypoints[joint_indices[normalize_joint_name(joint)]] = values
            try:
                builder.add_person(image_index, person_count, keypoints, instance.box)
            except InvalidLabelError as error:
                builder.errors.add(str(error), document.path.name)
    dataset = builder.build()
    # Joint names are typed by hand, and a misspelling would silently add a joint.
    counts = (dataset.people.visibility > 0).sum(0)
    rare = [repr(joint) for joint, count in zip(skeleton.joints, counts, strict=True) if count == 1]
    if rare and len(dataset.people) >= _MIN_INSTANCES_FOR_TYPO_WARNING:
        warning = f"{source.path}: joints labelled only once, possibly misspelled: {format_list(rare)}"
        return replace(dataset, warnings=(*dataset.warnings, warning))
    return dataset


def _parse_document(path: Path, record: dict[str, Any]) -> _Document:
    shapes, image_path = record["shapes"], record.get("imagePath")
    if not isinstance(image_path, str) or not isinstance(shapes, list) or not all(isinstance(s, dict) for s in shapes):
        raise InvalidLabelError("a LabelMe file needs imagePath and a list of shapes")
    for shape in shapes:
        shape["shape_type"] = str(shape.get("shape_type") or "polygon").strip().lower()  # old files have polygons only
        if shape["shape_type"] not in _SHAPE_TYPES:
            raise InvalidLabelError(f"unknown shape_type {shape['shape_type']!r:.40}")
    sides = [record.get("imageWidth") or 0, record.get("imageHeight") or 0]
    width, height = parse_numbers(sides, 2, "imageWidth and imageHeight").tolist()
    size = (int(width), int(height)) if 0 < width < 2**31 and 0 < height < 2**31 else None
    return _Document(path, image_path.replace("\\", "/"), size, _group_shapes(shapes))


def _parse_points(shape: dict[str, Any]) -> np.ndarray:
    points = shape.get("points")
    count = len(points) if isinstance(points, list) and points else 1
    return parse_numbers(points, 2 * count, "a shape's points").reshape(count, 2)


def _group_shapes(shapes: list[dict[str, Any]]) -> list[_Instance]:
    """Assign each point to an instance: by `group_id`, else to the rectangle around it, else to the only instance."""
    instances: list[_Instance] = []
    groups: dict[str, _Instance] = {}
    for shape in shapes:
        group = shape.get("group_id")
        if shape.get("shape_type") == "rectangle" or (shape.get("shape_type") == "polygon" and group is not None):
            points = _parse_points(shape)
            instance = _Instance(str(shape.get("label")).strip(), np.hstack([points.min(0), points.max(0)]))
            if group is None or groups.setdefault(str(group), instance) is instance:
                instances.append(instance)
    for shape in shapes:
        if shape.get("shape_type") != "point":
            continue
        point, group, name = _parse_points(shape)[0], shape.get("group_id"), str(shape.get("label")).strip()
        owner = None if group is None else groups.get(str(group))
        if group is None:
            owner = _find_enclosing_instance(instances, point, name)
        elif owner is None:  # users often group the points and leave the rectangle out of the group
            ungrouped = [instance for instance in instances if not any(instance is other for other in groups.values())]
            owner = _find_enclosing_instance(ungrouped, point, name, is_required=False)
        if owner is None and (owner := groups.get(str(group))) is None:
            instances.append(owner := _Instance())
            groups[str(group)] = owner
        elif group is not None:
            groups[str(group)] = owner
        if name in owner.keypoints:
            raise InvalidLabelError(f"one instance has two points called {name!r}; give each instance a group_id")
        flags = shape | (shape["flags"] if isinstance(shape.get("flags"), dict) else {})
        owner.keypoints[name] = [*point, 1 if any(flags.get(flag) for flag in _OCCLUDED_FLAGS) else 2]
    return instances


def _find_enclosing_instance(
    instances: list[_Instance], point: np.ndarray, name: str, is_required: bool = True
) -> _Instance | None:
    """Return the instance whose box contains `point`, or is nearest within a margin. None if there are no boxes."""
    distances = [
        (float(np.hstack([box[:2] - point, point - box[2:], 0]).max() / max((box[2:] - box[:2]).max(), 1)), index)
        for index, instance in enumerate(instances)
        if (box := instance.box) is not None
    ]
    inside = [instances[index] for distance, index in distances if distance == 0]
    if len({instance.category for instance in inside}) < len(inside):
        if is_required:
            raise InvalidLabelError(f"the point {name!r} is inside several rectangles; give each instance a group_id")
        return None
    if inside:  # rectangles of different objects: the subject encloses what it holds or wears
        return max(
            inside, key=lambda instance: 0 if instance.box is None else np.ptp(instance.box.reshape(2, 2), 0).prod()
        )
    if distances and min(distances)[0] <= BODY_MARGIN:
        return instances[min(distances)[1]]
    if distances and is_required and any(instance.keypoints for instance in instances if instance.box is not None):
        raise InvalidLabelError(f"the point {name!r} is outside every rectangle; give it its instance's group_id")
    return None


def _select_categories(documents: list[_Document], source: LabelSource) -> tuple[set[str | None], set[str], list[str]]:
    """Return the rectangle labels to read (None for points without a rectangle), their joint names, and warnings."""
    joints: dict[str | None, set[str]] = defaultdict(set)
    for document in documents:
        for instance in document.instances:
            if instance.keypoints:
                joints[instance.category].update(instance.keypoints)
    if not joints:
        raise LabelError(f"{source.path} has no keypoints: label each one as a LabelMe point")
    # Categories that share most of their joints have one skeleton, since any joint may be absent from a small set.
    largest = max(joints.values(), key=len)
    skeletons = {
        name: frozenset(largest if 2 * len(names & largest) > len(names) else names) for name, names in joints.items()
    }
    named = {name: skeleton for name, skeleton in skeletons.items() if name is not None}
    selected, warnings = select_categories(named, source.category, source.path)
    categories: set[str | None] = set(selected)
    if None in joints and (not selected or any(joints[None] & joints[name] for name in selected)):
        categories.add(None)
    elif None in joints:
        warnings.append(f"{source.path}: skipping points that belong to no rectangle and share no joint with one")
    return categories, {name for category in categories for name in joints[category]}, warnings


def _build_skeleton(joint_names: set[str], path: Path) -> Skeleton:
    """The files give no joint order, so it is COCO's or else natural sort order."""
    names = {normalize_joint_name(name): name for name in sorted(joint_names, reverse=True)}
    if len(names) >= _MIN_COCO_JOINTS and names.keys() <= set(COCO.joints):
        return COCO
    ordered = sorted(names.values(), key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), name.lower()))
    try:
        return build_skeleton(ordered)
    except ValueError as error:
        raise LabelError(f"{path} has an invalid skeleton: {summarize_error(error)}") from error


def _locate_images(documents: list[_Document], source: LabelSource) -> tuple[Path, list[str]]:
    """Return the images' common directory, and each image's path in it. `imagePath` is relative to its JSON file."""
    base = source.path if source.is_directory else source.path.parent
    if source.images:
        return source.images, [(item.path.parent.relative_to(base) / item.image_path).as_posix() for item in documents]
    paths = []
    for document in documents:
        directory = document.path.absolute().parent
        path = Path(os.path.normpath(directory / document.image_path))
        if not os.path.isfile(path):  # noqa: PTH113 (never raises)
            fallbacks = (directory, directory / "images", directory.parent / "images")
            matches = (other / name for other in fallbacks if (name := find_image_file(other, document.image_path)))
            path = next(matches, directory / path.name)
        paths.append(path)
    root = Path(os.path.commonpath([path.parent for path in paths]))
    return root, [path.relative_to(root).as_posix() for path in paths]

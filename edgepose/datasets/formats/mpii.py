"""MPII and Leeds Sports Pose: their own MATLAB files, and the JSON form of MPII that HRNet and MMPose use."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from edgepose.datasets.builder import DatasetBuilder, InvalidLabelError, parse_numbers
from edgepose.datasets.categories import select_categories
from edgepose.datasets.dataset import Dataset
from edgepose.datasets.formats.source import MAX_LABEL_BYTES, LabelSource
from edgepose.datasets.joints import HEAD_SIZE_FRACTION, LSP_JOINTS, MPII_JOINTS, build_skeleton
from edgepose.datasets.validation import LabelError
from edgepose.errors import import_optional, summarize_error
from edgepose.media.sources.photos import list_photos

# The first pixel's center is 1 in MATLAB and 0.5 here.
MATLAB_OFFSET = 0.5
# MPII's labels name these images, but its archive lacks them.
_UNPUBLISHED_IMAGES = ("040348287.jpg", "013401523.jpg", "002878268.jpg")


def read_mat(source: LabelSource) -> Dataset:
    """Read MPII's or LSP's MATLAB file, or raise `LabelError`."""
    path, images = source.path, source.find_image_directory()
    select_categories({}, source.category, source.path)
    loadmat = import_optional("scipy.io", "eval").loadmat
    try:
        if path.stat().st_size > MAX_LABEL_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_LABEL_BYTES // 2**20} MB")
        content = loadmat(path, variable_names=["RELEASE"], simplify_cells=True)
        content = content if "RELEASE" in content else loadmat(path, variable_names=["joints"])
    except Exception as error:  # scipy's reader raises many types
        raise LabelError(f"cannot read {path} as a MATLAB file: {summarize_error(error)}") from error
    try:
        if "joints" in content:
            return _read_lsp(np.atleast_3d(content["joints"]).astype(float), path, images)
        return _read_mpii(_to_list(content["RELEASE"]["annolist"]), path, source.image_directory)
    except LabelError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise LabelError(f"{path} holds neither MPII's RELEASE nor LSP's joints ({summarize_error(error)})") from error


def _to_list(value: Any) -> list[Any]:
    """MATLAB stores a list of one struct as the struct itself."""
    return [value] if isinstance(value, dict) else list(value)


def _read_mpii(entries: list[dict[str, Any]], path: Path, images: Path | None) -> Dataset:
    builder, count = DatasetBuilder(path, build_skeleton(MPII_JOINTS), images), 0
    for number, entry in enumerate(entries, 1):
        people = [
            rectangle
            for rectangle in _to_list(entry["annorect"])
            if isinstance(rectangle, dict) and _to_list(_get_points(rectangle))
        ]
        if not people or entry["image"]["name"] in _UNPUBLISHED_IMAGES:  # the test set's labels are withheld
            continue
        image_index = builder.add_image(entry["image"]["name"], number)
        for person in people:
            count += 1
            try:
                head = parse_numbers([person.get(key, math.nan) for key in ("x1", "y1", "x2", "y2")], 4, "the head box")
                size = HEAD_SIZE_FRACTION * math.dist(head[:2], head[2:])
                builder.add_person(
                    image_index, count, _parse_mpii_joints(_to_list(_get_points(person))), head_size=size
                )
            except InvalidLabelError as error:
                builder.errors.add(str(error), f"{builder.file_names[image_index]} (image {number})")
    return builder.build()


def _get_points(person: dict[str, Any]) -> Any:
    match = person.get("annopoints")
    return match["point"] if isinstance(match, dict) else []


def _parse_mpii_joints(points: list[dict[str, Any]]) -> np.ndarray:
    joints = np.zeros((len(MPII_JOINTS), 3))
    for point in points:
        if point["id"] not in range(len(joints)):
            raise InvalidLabelError(f"a joint's id is not from 0 to {len(joints) - 1}")
        # The flag is a number, a digit as text, or empty for the head and the neck.
        is_occluded = str(point.get("is_visible")) in ("0", "0.0", "False")
        joints[int(point["id"])] = (
            *parse_numbers([point["x"], point["y"]], 2, "a joint") - MATLAB_OFFSET,
            2 - is_occluded,
        )
    return joints


def read_mpii_json(source: LabelSource) -> Dataset:
    """Read MPII's JSON form, or raise `LabelError`."""
    select_categories({}, source.category, source.path)
    entries, path, images = source.record, source.path, source.image_directory
    builder, count = DatasetBuilder(path, build_skeleton(MPII_JOINTS), images), len(MPII_JOINTS)
    image_indices: dict[str, int] = {}
    for number, entry in enumerate(entries, 1):
        name = str(entry["image"])
        if name not in image_indices:
            image_indices[name] = builder.add_image(name, name)
        try:
            points = parse_numbers(entry.get("joints"), 2 * count, "joints").reshape(count, 2)
            labeled = parse_numbers(entry.get("joints_vis"), count, "joints_vis") > 0
            builder.add_person(image_indices[name], number, np.column_stack([points - MATLAB_OFFSET, 2 * labeled]))
        except InvalidLabelError as error:
            builder.errors.add(str(error), f"entry {number} ({name})")
    return builder.build()


def _read_lsp(table: np.ndarray, path: Path, images: Path) -> Dataset:
    """LSP is (3, 14, N) and flags occluded joints; LSP-extended is (14, 3, N) and flags visible ones."""
    count = len(LSP_JOINTS)
    if table.shape[:2] == (3, count):
        people = table.transpose(2, 1, 0)
        visibility = np.where(people[..., 2] > 0, 1, 2)
    elif table.shape[:2] == (count, 3):
        people = table.transpose(2, 0, 1)
        visibility = np.where(people[..., 2] > 0, 2, 0)
    else:
        raise ValueError(f"joints has shape {table.shape}")
    builder = DatasetBuilder(path, build_skeleton(LSP_JOINTS), images)
    names = [file.name for file in list_photos(images)]
    if len(names) != len(people):  # with as many images as rows, gaps in their numbers mean nothing
        numbered = {int(match[1]): name for name in names if (match := re.fullmatch(r"im(\d+)\.\w+", name, re.I))}
        names = [numbered.get(number, f"im{number:04d}.jpg") for number in range(1, len(people) + 1)]
    for number, (name, person, flags) in enumerate(zip(names, people, visibility, strict=True), 1):
        image_index = builder.add_image(name, number)
        try:
            builder.add_person(image_index, number, np.column_stack([person[:, :2] - MATLAB_OFFSET, flags]))
        except InvalidLabelError as error:
            builder.errors.add(str(error), f"{name} (image {number})")
    return builder.build()

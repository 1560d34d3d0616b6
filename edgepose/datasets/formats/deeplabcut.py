"""DeepLabCut: a project's `config.yaml`, and a `CollectedData_SCORER.csv` for each video under `labeled-data`."""

import csv
import io
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgepose.datasets.builder import DatasetBuilder, InvalidLabelError
from edgepose.datasets.categories import select_categories
from edgepose.datasets.dataset import Dataset
from edgepose.datasets.formats.source import MAX_LABEL_BYTES, YAML_SUFFIXES, LabelSource, list_files
from edgepose.datasets.formats.yaml_config import read_yaml_mapping
from edgepose.datasets.joints import build_skeleton
from edgepose.datasets.validation import LabelError, format_list
from edgepose.errors import summarize_error
from edgepose.files import read_text
from edgepose.keypoints.skeleton import Skeleton

_DATA_DIRECTORY = "labeled-data"
_UNIQUE_INDIVIDUAL = "single"  # holds the landmarks that belong to no animal
# The last header row, whose second token is the delimiter that a spreadsheet may have changed.
_COORDS_ROW = re.compile(r"""^(?:[,;\t|] *)*["' ]*coords["' ]*([,;\t|])""", re.I | re.M)
_MISSING_VALUES = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")


@dataclass(frozen=True)
class _Table:
    path: Path
    columns: dict[str, dict[str, dict[str, int]]]  # column index by individual, body part and coordinate
    index_column_count: int  # the image path is one column, or three since DeepLabCut 2.2
    rows: list[tuple[int, list[str]]]  # line number and cells
    has_decimal_comma: bool


def read_deeplabcut(source: LabelSource) -> Dataset:
    """Read a project, its `config.yaml`, or one CSV file. Raise `LabelError` if it is invalid."""
    select_categories({}, source.category, source.path)
    project = _find_project(source)
    config_path = source.path if source.suffix in YAML_SUFFIXES else project / "config.yaml"
    config = read_yaml_mapping(config_path) if config_path.is_file() else {}
    tables = [_read_table(path) for path in _list_tables(source, project, str(config.get("scorer")))]
    joints, skeleton = _build_skeleton(config, tables, source.path)
    builder = DatasetBuilder(source.path, skeleton, (source.images or project) if source.check_images else None)
    image_names: set[str] = set()
    person_count = 0
    for table in tables:
        for line_number, cells in table.rows:
            name = "/".join(filter(None, cells[: table.index_column_count])).replace("\\", "/")
            try:
                poses = [_parse_keypoints(table, parts, cells, joints) for parts in table.columns.values()]
                # An extracted frame has a row before it is labeled, so an empty row does not mean an empty image.
                if not (poses := [keypoints for keypoints in poses if keypoints[:, 2].any()]):
                    continue
                if not name or name in image_names:
                    raise InvalidLabelError("the image path is empty or repeated")
                image_names.add(name)
                image_index = builder.add_image(name, name)
                for keypoints in poses:
                    builder.add_person(image_index, person_count := person_count + 1, keypoints)
            except InvalidLabelError as error:
                builder.errors.add(
                    str(error), f"{table.path.absolute().parent.name}/{table.path.name} line {line_number}"
                )
    return builder.build()


def _find_project(source: LabelSource) -> Path:
    """Return the directory that holds `labeled-data`, or the labels' own directory outside a project."""
    directory = source.path.absolute() if source.is_directory else source.path.absolute().parent
    return next((path.parent for path in (directory, directory.parent) if path.name == _DATA_DIRECTORY), directory)


def _list_tables(source: LabelSource, project: Path, scorer: str) -> list[Path]:
    if not source.is_directory and source.suffix not in YAML_SUFFIXES:
        return [source.path]
    root = source.path if source.is_directory and source.path.absolute() != project else project
    by_video = defaultdict(list)
    for path in list_files(root / _DATA_DIRECTORY if (root / _DATA_DIRECTORY).is_dir() else root, (".csv",)):
        if path.name.lower().startswith("collecteddata_"):
            by_video[path.parent].append(path)
    if not by_video:
        raise LabelError(
            f"{source.path} has no {_DATA_DIRECTORY}/VIDEO/CollectedData_SCORER.csv; "
            "DeepLabCut writes one beside each .h5 file when it saves labels"
        )
    tables = []
    for paths in by_video.values():
        selected = [path for path in paths if path.stem == f"CollectedData_{scorer}"] or paths
        if len(selected) > 1:
            raise LabelError(
                f"{paths[0].parent} has labels from several scorers: give one CSV file, or set scorer in config.yaml"
            )
        tables += selected
    return tables


def _read_table(path: Path) -> _Table:
    text = read_text(path, LabelError, MAX_LABEL_BYTES)
    invalid = f"{path} is not a DeepLabCut CSV file: it needs the header rows bodyparts and coords"
    if not (match := _COORDS_ROW.search(text)):
        raise LabelError(invalid)
    reader = csv.reader(io.StringIO(text), delimiter=match[1], skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise LabelError(f"cannot read {path}: line {reader.line_num}: {summarize_error(error)}") from error
    rows = [(number, cells) for number, cells in rows if any(cells)]
    keys = [next(filter(None, cells)).lower() for _, cells in rows]
    header_count = keys.index("coords") + 1 if "coords" in keys else 0
    headers = {key: cells for key, (_, cells) in zip(keys[:header_count], rows, strict=False)}
    if "bodyparts" not in headers:
        raise LabelError(invalid)
    coordinates = [cell.lower() for cell in headers["coords"]]
    value_columns = [index for index, name in enumerate(coordinates) if name in ("x", "y")]

    def fill_merged_cells(cells: list[str]) -> list[str]:
        filled = cells + [""] * len(coordinates)
        for index in range(1, len(filled)):
            filled[index] = filled[index] or filled[index - 1]
        return filled

    individuals, parts = (fill_merged_cells(headers.get(key, [])) for key in ("individuals", "bodyparts"))
    columns: dict[str, dict[str, dict[str, int]]] = {}
    for index in value_columns:
        if individuals[index] != _UNIQUE_INDIVIDUAL:
            indices = columns.setdefault(individuals[index], {}).setdefault(parts[index], {})
            if indices.setdefault(coordinates[index], index) != index:
                raise LabelError(f"{path}: the body part {parts[index]!r} has two {coordinates[index]} columns")
    incomplete = [
        repr(part) for group in columns.values() for part, indices in group.items() if not {"x", "y"} <= set(indices)
    ]
    if incomplete or not columns:
        raise LabelError(
            f"{path}: each body part needs an x and a y column, unlike {format_list(incomplete) or 'its columns'}"
        )
    rows = [(number, cells) for key, (number, cells) in zip(keys, rows, strict=True) if key not in headers]
    values = [cell for _, cells in rows for cell in cells[value_columns[0] :]]
    # Beside decimal points, or only ever as in 1,050, a comma may be a thousands separator and is rejected.
    has_decimal_comma = not any("." in cell for cell in values) and any(
        "," in cell and not re.fullmatch(r"[1-9],\d{3}", cell) for cell in values
    )
    return _Table(path, columns, value_columns[0], rows, has_decimal_comma)


def _build_skeleton(config: dict[str, Any], tables: list[_Table], path: Path) -> tuple[list[str], Skeleton]:
    """Return the body parts of the CSV files in the order of `config`, and the skeleton with its limbs."""
    joints = list(dict.fromkeys(part for table in tables for parts in table.columns.values() for part in parts))
    listed = config.get("multianimalbodyparts") or config.get("bodyparts")
    order = [str(name) for name in listed] if isinstance(listed, list) else []
    joints.sort(key=lambda joint: order.index(joint) if joint in order else len(order))
    pairs = config["skeleton"] if isinstance(config.get("skeleton"), list) else []
    # A new project's skeleton lists placeholder names, which users often leave in.
    named = [list(map(str, pair)) for pair in pairs if isinstance(pair, list) and len(pair) == 2]
    limbs = [(joints.index(start), joints.index(end)) for start, end in named if start in joints and end in joints]
    try:
        return joints, build_skeleton(joints, limbs)
    except ValueError as error:
        raise LabelError(f"{path} has an invalid skeleton: {summarize_error(error)}") from error


def _parse_cell(table: _Table, cells: list[str], index: int) -> float:
    cell = cells[index] if index < len(cells) else ""
    if cell.lower() in _MISSING_VALUES:
        return np.nan
    try:
        return float(cell.replace(",", ".") if table.has_decimal_comma else cell)
    except ValueError:
        raise InvalidLabelError("a coordinate is not a plain number (save it without thousands separators)") from None


def _parse_keypoints(
    table: _Table, parts: dict[str, dict[str, int]], cells: list[str], joints: list[str]
) -> np.ndarray:
    """Return one individual's (K, 3) keypoints."""
    keypoints = np.zeros((len(joints), 3))
    for part, indices in parts.items():
        x, y = _parse_cell(table, cells, indices["x"]), _parse_cell(table, cells, indices["y"])
        if np.isnan(x) != np.isnan(y):
            raise InvalidLabelError(f"{part!r} has only one of x and y")
        if not np.isnan(x):
            keypoints[joints.index(part)] = x, y, 2
    return keypoints

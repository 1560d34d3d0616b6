"""The input of a label reader, with the queries by which `table` detects its format."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from edgepose.datasets.formats.yaml_config import read_yaml_mapping
from edgepose.datasets.validation import LabelError
from edgepose.files import read_json, read_text

MAX_LABEL_BYTES = 2**30
YAML_SUFFIXES = (".yaml", ".yml")
Split = Literal["train", "val"]
_NON_JSON_SUFFIXES = (*YAML_SUFFIXES, ".mat", ".xml", ".csv", ".tsv", ".txt", ".zip", ".xlsx", ".h5")
_MAX_PROBED_FILES = 5


def normalize_json_object(entry: dict[str, Any]) -> dict[str, Any]:
    """JSON object hook: drops segmentations, which are most of a COCO file, and turns the id 7.0 into 7."""
    entry.pop("segmentation", None)
    for key in ("id", "image_id", "category_id", "track_id", "group_id"):
        if type(value := entry.get(key)) is float and value.is_integer():
            entry[key] = int(value)
    return entry


def read_label_json(path: Path) -> Any:
    """Parse a JSON label file, or raise `LabelError`."""
    return read_json(path, LabelError, MAX_LABEL_BYTES, normalize_json_object)


def list_files(directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """List the files under `directory` that have one of the lowercase `suffixes`, sorted, without hidden ones."""
    files = []
    for parent, directories, names in os.walk(directory):
        directories[:] = [name for name in directories if not name.startswith(".")]
        files += [Path(parent, name) for name in names if name.lower().endswith(suffixes) and name[0] != "."]
    return sorted(files)


@dataclass(frozen=True)
class LabelSource:
    """The arguments of `read_dataset`."""

    path: Path
    images: Path | None = None
    split: Split = "train"
    check_images: bool = True
    category: str | None = None

    @property
    def suffix(self) -> str:
        return "" if self.is_directory else self.path.suffix.lower()

    @cached_property
    def is_directory(self) -> bool:
        return os.path.isdir(self.path)  # noqa: PTH112 (never raises)

    @cached_property
    def record(self) -> Any:
        """The file parsed as JSON, once for all formats; None for a directory or another file type."""
        return None if self.is_directory or self.suffix in _NON_JSON_SUFFIXES else read_label_json(self.path)

    def get_first_entry(self, key: str, having: str | None = None) -> dict[str, Any]:
        """Return the first object in the JSON list `key`, optionally with a non-empty list `having`; else `{}`."""
        entries = self.record.get(key) if isinstance(self.record, dict) else None
        for entry in entries if isinstance(entries, list) else ():
            if isinstance(entry, dict) and (not having or (isinstance(entry.get(having), list) and entry[having])):
                return entry
        return {}

    @property
    def joint_names(self) -> list[Any]:
        """The joint names of the first COCO category that has any."""
        return list(self.get_first_entry("categories", "keypoints").get("keypoints", ()))

    @property
    def keypoint_count(self) -> int:
        """The number of keypoints in the first COCO annotation that has any."""
        return len(self.get_first_entry("annotations", "keypoints").get("keypoints", ())) // 3

    def has_entries_with(self, key: str) -> bool:
        """Return whether the file is a non-empty JSON list of objects that all have `key`."""
        entries = self.record if isinstance(self.record, list) else []
        return bool(entries) and all(isinstance(entry, dict) and key in entry for entry in entries)

    def has_yaml_key(self, key: str) -> bool:
        return self.suffix in YAML_SUFFIXES and key in read_yaml_mapping(self.path)

    def has_files(self, *patterns: str) -> bool:
        """Return whether the path is a directory with an entry that matches one of the glob `patterns`."""
        return self.is_directory and any(any(self.path.glob(pattern)) for pattern in patterns)

    def has_json_files_with(self, key: str) -> bool:
        """Return whether the path is a directory whose JSON files have `key`, and is not a YOLO dataset's root."""
        return any(f'"{key}"' in text for text in self._json_samples)

    @cached_property
    def _json_samples(self) -> list[str]:
        if not self.is_directory or self.has_files("data*.y*ml"):
            return []
        files = list_files(self.path, (".json",))[:_MAX_PROBED_FILES]
        return [read_text(file, LabelError, MAX_LABEL_BYTES) for file in files]

    @property
    def image_directory(self) -> Path | None:
        """The directory to search for images, or None if they are not checked."""
        return self.find_image_directory() if self.check_images else None

    def find_image_directory(self) -> Path:
        """Return `images`, else the conventional location for COCO, CVAT, CrowdPose, PoseTrack and MPII."""
        parent = self.path.absolute() if self.is_directory else self.path.absolute().parent
        subset = self.path.stem.removeprefix("person_keypoints_")
        candidates = [self.path.parent / "images"]
        for directory in (parent, parent.parent):
            if directory.name.lower().startswith(("annot", "json", "mpii_", "posetrack_data")):
                root = directory.parent
                candidates += [root / "images" / subset, root / subset, root / "images"]
                break
        return self.images or next(filter(os.path.isdir, candidates), self.path.parent)

"""Finds a YOLO dataset's YAML file, splits, images and label files."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from edgepose.datasets.builder import find_image_file
from edgepose.datasets.formats.source import MAX_LABEL_BYTES, YAML_SUFFIXES, LabelSource, list_files
from edgepose.datasets.formats.yaml_config import MAX_YAML_BYTES, read_yaml_mapping
from edgepose.datasets.validation import LabelError
from edgepose.files import read_text
from edgepose.media.sources.photos import PHOTO_SUFFIXES

Config = dict[str, Any]
_VAL_KEYS = ("val", "valid", "validation")
_SPLIT_KEYS = {"train": ("train",), "val": (*_VAL_KEYS, "test", "train")}


class SplitFiles(NamedTuple):
    labels: dict[Path, Path]  # each image's label file, which need not exist
    orphans: list[Path]  # label files or listed images for which there is no image


def find_config(path: Path) -> Path | None:
    """Return `path` if it is a file, else the YAML file with `kpt_shape` in that directory or the two above it."""
    if not path.is_dir():
        return path
    for directory in (path.absolute(), *path.absolute().parents[:2]):
        for file in sorted(directory.glob("[!.]*.[yY]*[mM][lL]")):
            if file.is_file() and os.access(file, os.R_OK):
                with file.open("rb") as stream:
                    if b"kpt_shape" in stream.read(MAX_YAML_BYTES):
                        return file
    return None


def has_val_split(path: Path) -> bool:
    """Return whether `path` is a YOLO dataset whose YAML file names a validation split that has images."""
    config_path = find_config(path)
    if config_path is None or config_path.suffix.lower() not in YAML_SUFFIXES:
        return False
    locations = _resolve_split(read_yaml_mapping(config_path), config_path, _VAL_KEYS)
    return bool(locations) and all(_list_location(location).labels for location in locations)


def list_split_files(source: LabelSource, config: Config, config_path: Path | None, warnings: list[str]) -> SplitFiles:
    """List the files of the requested split.

    Args:
        source: Its path is the YAML file, the directory that holds it, or a directory of label files.
        config: The parsed YAML file.
        config_path: Its path, if there is one.
        warnings: Receives a warning if another split is used in place of a missing one.

    Returns:
        The images and label files.

    Raises:
        LabelError: The split cannot be found.
    """
    path, images = source.path, source.images and source.images.absolute()
    if config_path is None or (config_path != path and config_path.parent != path.absolute()):
        labels = _enter(path.absolute(), "labels")
        return _pair_files(labels, _enter(images, "images") if images else _swap_component(labels, "labels", "images"))
    locations = _resolve_split(config, config_path, _SPLIT_KEYS[source.split])
    if not locations and images:
        return _list_location(images)
    locations = locations or _resolve_substitute_split(config, config_path, source.split, warnings)
    parts = [_list_location(location) for location in locations]
    pairs = {image: label for part in parts for image, label in part.labels.items()}
    # An image directory that holds every split does not override the choice of one.
    if images and not all(parent.resolve().is_relative_to(images.resolve()) for parent in {p.parent for p in pairs}):
        return _list_location(images)
    return SplitFiles(pairs, [orphan for part in parts for orphan in part.orphans])


def _swap_component(path: Path, old: str, new: str) -> Path:
    """Replace the last path component called `old`, if there is one."""
    parts = list(path.absolute().parts)
    indices = [index for index, part in enumerate(parts) if part.lower() == old]
    if indices:
        parts[indices[-1]] = new.capitalize() if parts[indices[-1]][0].isupper() else new
    return Path(*parts)


def _enter(directory: Path, name: str) -> Path:
    """Return the subdirectory `name` if `directory` holds both `images` and `labels`, else `directory`."""
    return directory / name if (directory / "images").is_dir() and (directory / "labels").is_dir() else directory


def _pair_files(labels: Path, images: Path) -> SplitFiles:
    texts = {file.with_suffix(""): file for file in list_files(labels, (".txt",))}
    stems = {image: labels / image.relative_to(images).with_suffix("") for image in list_files(images, PHOTO_SUFFIXES)}
    pairs = {image: texts.get(stem) or Path(f"{stem}.txt") for image, stem in stems.items()}
    unclaimed = sorted({*texts.values()} - {*pairs.values()}) if pairs else []
    # Lists of classes and notes lie among the labels, and do not start with a class number.
    return SplitFiles(
        pairs, [file for file in unclaimed if file.read_bytes().lstrip(b"\xef\xbb\xbf \r\n")[:1].isdigit()]
    )


def _read_image_list(listing: Path) -> SplitFiles:
    pairs, orphans = {}, []
    for name in filter(None, map(str.strip, read_text(listing, LabelError, MAX_LABEL_BYTES).splitlines())):
        relative_path = find_image_file(listing.parent, name)
        image = listing.parent / relative_path if relative_path else Path(name).absolute()
        if os.path.isfile(image):  # noqa: PTH113 (never raises)
            pairs[image] = _swap_component(image.parent, "images", "labels") / f"{image.stem}.txt"
        else:
            orphans.append(Path(name))
    return SplitFiles(pairs, orphans)


def _list_location(location: Path) -> SplitFiles:
    """List a split's directory, or the images that a text file names."""
    location = _enter(location, "images")
    if location.is_dir():
        return _pair_files(_swap_component(location, "images", "labels"), location)
    return _read_image_list(location)


def _resolve_split(config: Config, config_path: Path, keys: tuple[str, ...]) -> list[Path]:
    """Return the locations of the first of `keys` that is set, or nothing if any of them is missing."""
    value: Any = next((config[key] for key in keys if config.get(key)), [])
    entries = value if isinstance(value, list) else [value]
    locations = [location for entry in entries if (location := _resolve_entry(config, config_path, str(entry)))]
    return locations if len(locations) == len(entries) else []


def _resolve_substitute_split(config: Config, config_path: Path, split: str, warnings: list[str]) -> list[Path]:
    """Roboflow lists three splits even if it exports fewer. Use the only one that exists, or `test` for `val`."""
    existing = {key: paths for key in _SPLIT_KEYS["val"] if (paths := _resolve_split(config, config_path, (key,)))}
    value = next((config[key] for key in _SPLIT_KEYS[split] if config.get(key)), None)
    cause = f"{split} is {str(value)[:200]!r}" if value else f"the key {split} is missing"
    if len(existing) == 1 or (split == "val" and "test" in existing):
        key = "test" if "test" in existing else next(iter(existing))
        warnings.append(f"{config_path}: the {split} images do not exist; using the {key} split")
        return existing[key]
    raise LabelError(f"{config_path}: cannot find its {split} images, as {cause}; give their directory as --images")


def _resolve_entry(config: dict[str, Any], config_path: Path, entry: str) -> Path | None:
    """Find a split's directory or list. Roboflow's paths start with a stray `../`; others are from another machine."""
    base, entry = config_path.absolute().parent, entry.replace("\\", "/")
    parts = [part for part in entry.split("/") if part not in ("", ".", "..")]
    root = str(config.get("path") or "").replace("\\", "/")
    # Ultralytics starts a relative `path` from its `datasets` directory.
    roots = [base / root, base / "datasets" / root, base] if root else [base]
    stated = [candidate / name for candidate in roots for name in (entry.removeprefix("../"), entry)]
    # `images` alone would be every split's images.
    shortened = [base.joinpath(*parts[start:]) for start in range(len(parts)) if parts[start:] != ["images"]]
    existing = filter(os.path.exists, (*stated, *shortened))
    return next((Path(os.path.normpath(path)) for path in existing), None)

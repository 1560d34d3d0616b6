"""Reads labels in any supported format."""

from pathlib import Path
from pkgutil import resolve_name

from edgepose.datasets.dataset import Dataset
from edgepose.datasets.formats.source import YAML_SUFFIXES, LabelSource, Split
from edgepose.datasets.formats.table import FORMAT_TITLES, LABEL_FORMATS
from edgepose.datasets.validation import LabelError


def has_labels(path: Path) -> bool:
    """Return whether `path` is a label file or a labeled dataset's directory, rather than a video or bare images."""
    source = LabelSource(path)
    if not source.is_directory:
        return source.suffix in (".json", ".mat", ".csv", ".tsv", *YAML_SUFFIXES)
    # YOLO's row accepts every directory.
    others = (label_format for name, label_format in LABEL_FORMATS.items() if name != "yolo")
    return source.has_files("data*.y*ml") or any(label_format.matches(source) for label_format in others)


def read_dataset(
    annotations: str | Path,
    images: str | Path | None = None,
    split: Split = "train",
    check_images: bool = True,
    category: str | None = None,
) -> Dataset:
    """Read and validate labels.

    Args:
        annotations: A label file or directory. The format is detected.
        images: The image directory. By default, the format's conventional location.
        split: The split to read, in formats that define several.
        check_images: If False, formats with pixel coordinates are read without their images.
        category: The category or class to read, if the labels have several.

    Returns:
        The labels. Their `warnings` list anything that was skipped or substituted.

    Raises:
        LabelError: The labels are invalid. One error lists every problem.
    """
    source = LabelSource(Path(annotations), Path(images) if images else None, split, check_images, category)
    for label_format in LABEL_FORMATS.values():
        if label_format.matches(source):
            return resolve_name(label_format.reader)(source)
    if source.record == []:
        raise LabelError(f"{source.path} is an empty set")
    raise LabelError(f"{source.path} is not a label file in a supported format: {FORMAT_TITLES}")

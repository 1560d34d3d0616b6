"""Reads the training and validation splits."""

from pathlib import Path

from edgepose.datasets.dataset import Dataset
from edgepose.datasets.formats.yolo.layout import has_val_split
from edgepose.datasets.read import read_dataset
from edgepose.errors import InputError
from edgepose.training.options import TrainingOptions

VALIDATION_FRACTION = 0.1
MAX_VALIDATION_IMAGES = 500
MIN_IMAGES_TO_SPLIT = 20


def read_splits(options: TrainingOptions) -> tuple[Dataset, Dataset]:
    """Reads the labels of a run.

    Args:
        options: Supplies the annotation and image paths.

    Returns:
        The training and validation sets. They are the same object if there are too few images to split.

    Raises:
        InputError: If the annotations are missing or invalid, or the two sets have different joints.
    """
    if options.annotations is None:
        raise InputError(f"--annotations is required to train {options.model}")
    if options.val_images and not options.val_annotations:
        raise InputError("--val-images requires --val-annotations")
    dataset = read_dataset(options.annotations, options.images, category=options.category)
    if options.val_annotations is None:
        return _split_validation(dataset, options.annotations, options)
    validation = read_dataset(
        options.val_annotations, options.val_images or options.images, "val", category=options.category
    )
    if validation.skeleton.joints != dataset.skeleton.joints:
        raise InputError(
            f"{validation.annotation_path} must name the same joints as {dataset.annotation_path}, in the same order"
        )
    return dataset, validation


def _split_validation(dataset: Dataset, annotations: Path, options: TrainingOptions) -> tuple[Dataset, Dataset]:
    if has_val_split(annotations):
        validation = read_dataset(annotations, options.images, "val", category=options.category)
        if set(map(validation.get_image_path, range(len(validation)))).isdisjoint(
            map(dataset.get_image_path, range(len(dataset)))
        ):
            return dataset, validation
    image_count = len(dataset.labeled_image_indices)
    if image_count < MIN_IMAGES_TO_SPLIT:
        return dataset, dataset
    return dataset.split(min(round(VALIDATION_FRACTION * image_count), MAX_VALIDATION_IMAGES))

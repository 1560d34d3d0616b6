"""The crops that a conversion calibrates on, and the held-out crops that it is checked on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from edgepose.converters.calibration.images import CalibrationInput, find_clear_poses, iterate_images
from edgepose.errors import InputError
from edgepose.keypoints.crop import Crop, to_tensor
from edgepose.keypoints.decoders import WHOLE_FRAME_DECODERS
from edgepose.keypoints.specs import ImageInput
from edgepose.media.sources.photos import read_photo
from edgepose.model_store.directory import DEFAULT_MODEL
from edgepose.model_store.manifest import Manifest
from edgepose.model_store.reference import REFERENCE_PHOTO
from edgepose.pose.estimator import PoseEstimator

CALIBRATION_COUNT, CHECK_COUNT = 192, 64
# A larger input gets proportionally fewer samples, down to a third, which bounds memory and time.
FULL_COUNT_PIXELS = 384 * 288
MIN_PERSON_COUNT = 10
MAX_IMAGE_COUNT = 1000  # searched for people
MAX_PEOPLE_PER_IMAGE = 4  # so that one crowd does not dominate the samples
CHECK_IMAGE_STRIDE = 4  # every fourth image is held out
PORTRAIT_BOX = (20.0, 15.0, 365.0, 512.0)


@dataclass(frozen=True)
class Samples:
    """BGR crops, or feature rows for a model without an image input. No image is in both sets."""

    origin: str
    check: Sequence[np.ndarray]
    calibration: Sequence[np.ndarray] = ()
    problems: list[str] = field(default_factory=list)  # a message for each image that could not be read


def build_batch(samples: Sequence[np.ndarray], spec: ImageInput | None) -> np.ndarray:
    """Returns the samples as one array of network inputs."""
    return np.array([to_tensor(sample, spec)[0] if spec else sample for sample in samples])


def generate_builtin_samples(manifest: Manifest) -> Samples:
    """Returns samples that need no user data: synthetic motion for a lifter, or crops of the bundled portrait."""
    if manifest.input is None:
        from edgepose.datasets.synthetic.synthesizer import generate_sample_inputs

        rows = list(generate_sample_inputs(CALIBRATION_COUNT + CHECK_COUNT))
        return Samples("synthetic motion", rows[:CHECK_COUNT], rows[CHECK_COUNT:])
    count = scale_count(CHECK_COUNT // 2, manifest.input)
    return Samples("views of the bundled portrait", generate_portrait_crops(manifest.input, count))


def generate_portrait_crops(spec: ImageInput, count: int) -> list[np.ndarray]:
    """Returns `count` randomly shifted, scaled, rotated and flipped crops of the bundled portrait."""
    photo, rng = read_photo(REFERENCE_PHOTO), np.random.default_rng(0)
    return [_jitter_crop(Crop.from_box(PORTRAIT_BOX, spec), rng).warp(photo) for _ in range(count)]


def collect_samples(
    data: CalibrationInput,
    manifest: Manifest,
    for_calibration: bool,
    report_progress: Callable[[float], None],
) -> Samples:
    """Crops the user's images as inference would.

    Args:
        data: The images.
        manifest: The model's input, task and detector.
        for_calibration: Whether calibration samples are needed, in addition to the check's.
        report_progress: Receives the completed fraction.

    Raises:
        InputError: If the images hold too few people.
    """
    path, spec, problems = data.path, manifest.input, list[str]()
    assert spec is not None
    check_count, calibration_count = scale_count(CHECK_COUNT, spec), scale_count(CALIBRATION_COUNT, spec)
    required_count = check_count + calibration_count * for_calibration
    takes_whole_image = manifest.task == "detector" or manifest.decoding.kind in WHOLE_FRAME_DECODERS
    find_boxes = _create_box_finder(has_detector=takes_whole_image or manifest.detector is not None)
    crops_by_image: list[list[np.ndarray]] = []
    person_count = searched_count = 0
    for image in iterate_images(data, required_count, problems, manifest.task == "detector"):
        boxes = find_boxes(image.pixels) if image.boxes is None else image.boxes
        person_count, searched_count = person_count + len(boxes), searched_count + 1
        crops = [Crop.from_box(box, spec) for box in boxes[:MAX_PEOPLE_PER_IMAGE]]
        if takes_whole_image and (crops or manifest.task == "detector"):
            crops = [Crop.letterbox(image.pixels, spec)]
        if crops:
            crops_by_image.append([crop.warp(image.pixels) for crop in crops])
        crop_count = sum(map(len, crops_by_image))
        report_progress(max(crop_count / required_count, searched_count / MAX_IMAGE_COUNT))
        if (crop_count >= required_count and person_count >= MIN_PERSON_COUNT) or searched_count == MAX_IMAGE_COUNT:
            break
    _validate_counts(path, person_count, len(crops_by_image), searched_count, for_calibration, problems)
    if not for_calibration:
        return Samples(str(path), [crop for crops in crops_by_image for crop in crops], (), problems)
    check = [crop for crops in crops_by_image[::CHECK_IMAGE_STRIDE] for crop in crops]
    calibration = [crop for index, crops in enumerate(crops_by_image) if index % CHECK_IMAGE_STRIDE for crop in crops]
    return Samples(
        str(path), _augment_to(check, check_count // 2), _augment_to(calibration, calibration_count), problems
    )


def scale_count(count: int, spec: ImageInput) -> int:
    """Returns a sample count, reduced for an input of more than `FULL_COUNT_PIXELS`."""
    return round(count * float(np.clip(FULL_COUNT_PIXELS / (spec.width * spec.height), 1 / 3, 1)))


def _validate_counts(
    path: Path, person_count: int, image_count: int, searched_count: int, for_calibration: bool, problems: list[str]
) -> None:
    first_problem = f" ({problems[0]})" if problems else ""
    if not person_count:
        searched = f"{searched_count} image{'s' * (searched_count != 1)} of " if searched_count else ""
        raise InputError(
            f"found no people in {searched}{path}{first_problem}; "
            "give --calibration photos or a video of people, or a COCO file with their boxes"
        )
    if for_calibration and min(person_count, image_count) < MIN_PERSON_COUNT:
        raise InputError(
            f"too few people to calibrate int8: {path} has {person_count} in {image_count} "
            f"image{'s' * (image_count != 1)}{first_problem}; give at least {MIN_PERSON_COUNT} images of people, "
            f"and preferably {CALIBRATION_COUNT + CHECK_COUNT}, or use --precision fp16"
        )


def _create_box_finder(has_detector: bool) -> Callable[[np.ndarray], np.ndarray]:
    if not has_detector:
        return lambda image: np.array([[0.0, 0.0, image.shape[1], image.shape[0]]])
    load_estimator = cache(lambda: PoseEstimator(DEFAULT_MODEL))

    def find_boxes(image: np.ndarray) -> np.ndarray:
        poses = load_estimator()(image)
        return poses.boxes[find_clear_poses(poses)]

    return find_boxes


def _jitter_crop(crop: Crop, rng: np.random.Generator) -> Crop:
    shift_x, shift_y = rng.uniform(-0.08, 0.08, 2) * crop.scale * (crop.width, crop.height)
    return crop._replace(
        center_x=crop.center_x + shift_x,
        center_y=crop.center_y + shift_y,
        scale=crop.scale * rng.uniform(0.8, 1.25),
        angle=rng.uniform(-0.3, 0.3),
        flip=rng.random() < 0.5,
    )


def _augment_to(crops: list[np.ndarray], count: int) -> list[np.ndarray]:
    """Extends a small set with geometric and exposure variants, so that the ranges cover unseen input."""
    rng, (height, width) = np.random.default_rng(0), crops[0].shape[:2]
    identity = Crop(width / 2, height / 2, 1.0, width, height)
    variants = [_jitter_crop(identity, rng).warp(crops[index % len(crops)]) for index in range(len(crops), count)]
    return crops + [(variant * rng.uniform(0.6, 1.4, 3)).clip(0, 255).astype(np.uint8) for variant in variants]

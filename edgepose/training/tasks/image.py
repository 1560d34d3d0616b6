"""The preparation that the pose and detector tasks share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from edgepose.datasets.dataset import Dataset
from edgepose.errors import InputError
from edgepose.evaluation.average_precision import require_pycocotools
from edgepose.keypoints.crop import Crop, to_tensor
from edgepose.keypoints.specs import ImageInput
from edgepose.networks.catalog import BACKBONES
from edgepose.networks.heads import INTERMEDIATE_PREFIX
from edgepose.quantization.fake_quantization import prepare_for_int8
from edgepose.training.data import preview
from edgepose.training.data.device_store import get_device_memory_bytes
from edgepose.training.data.images import list_background_images
from edgepose.training.data.pipeline import ImagePipeline, Planner
from edgepose.training.data.splits import read_splits
from edgepose.training.initialization import Initialization, initialize_network
from edgepose.training.loop import TrainingSetup, Validate
from edgepose.training.losses import get_loss_function
from edgepose.training.options import Schedule, TrainingOptions

BATCH_SIZE = 16
MIN_BATCH_NORM_BATCH_SIZE = 64  # smaller batches would corrupt the statistics of trained batch norms
CALIBRATION_SAMPLES = 128
MAX_VALIDATION_SAMPLES = 1000
DEVICE_MEMORY_FRACTION = 0.5  # that the images may take by default; the rest is for activations
QUANTIZATION_AWARE_LEARNING_RATE, FINE_TUNING_LEARNING_RATE, TRANSFER_LEARNING_RATE = 3e-5, 1e-4, 1e-3


class RunInputs(NamedTuple):
    """The data and the initial network of a run."""

    training: Dataset
    validation: Dataset
    backgrounds: Sequence[Path]
    start: Initialization


def load_run_inputs(
    options: TrainingOptions, label_name: str, count_labels: Callable[[Dataset], int], log: Callable[[str], None]
) -> RunInputs:
    """Reads the labels and backgrounds, and initializes the network.

    Args:
        options: The run's options.
        label_name: What the task learns from, for the error message.
        count_labels: Returns how many of those a set has.
        log: Receives the label readers' warnings and the sizes of the two sets.

    Returns:
        The inputs.

    Raises:
        InputError: If an option or the labels are invalid, or a set has no labels.
    """
    require_pycocotools()
    training, validation = read_splits(options)
    for dataset in (training, validation):
        if not count_labels(dataset):
            raise InputError(f"{dataset.annotation_path} has no labeled {label_name}")
    backgrounds = list_background_images(options.backgrounds)
    start = initialize_network(options, training.skeleton)
    for warning in dict.fromkeys((*training.warnings, *validation.warnings)):
        log(f"warning: {warning}")
    log(f"training on {training}; validating on {'the same' if validation is training else validation}")
    return RunInputs(training, validation, backgrounds, start)


def build_setup(
    options: TrainingOptions, start: Initialization, planner: Planner, validate: Validate, log: Callable[[str], None]
) -> tuple[TrainingSetup, Schedule]:
    """Assembles the run of an image model.

    Args:
        options: The run's options.
        start: The network, with its final manifest.
        planner: The source of training samples.
        validate: The task's validation.
        log: Receives the defaults that are chosen.

    Returns:
        The setup and the schedule.

    Raises:
        InputError: If the images do not fit the requested cache, or quantization-aware training lacks trained weights.
    """
    network, manifest = start.network, start.network.manifest
    assert manifest.input is not None
    schedule = options.build_schedule(BATCH_SIZE, _choose_learning_rate(start, options))
    log(f"starting from {start.source}, batch size {schedule.batch_size}, learning rate {schedule.learning_rate:g}")
    on_device = _should_cache_on_device(options, planner.images.byte_count, log)
    if on_device:
        schedule = replace(schedule, workers=1)  # one thread plans batches faster than a device trains on them
    if options.quantization_aware or (start.has_backbone and schedule.batch_size < MIN_BATCH_NORM_BATCH_SIZE):
        for layer in network.model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.trainable = False
    if not options.quantization_aware:
        training_model = _expose_intermediate_heatmaps(network.model) if manifest.task == "pose" else None
    elif start.is_complete:
        samples = ImagePipeline(planner, CALIBRATION_SAMPLES, options.seed, augment=False).render_batch()[0]
        training_model, network = prepare_for_int8(network.model, samples), replace(network, quantization_aware=True)
    else:
        raise InputError("quantization_aware requires a trained network of the same joints and size: train one first")
    pipeline = ImagePipeline(
        planner, schedule.batch_size, options.seed, options.augment, on_device, options.cache_gb * 2**30
    )
    preview_pipeline = ImagePipeline(planner, preview.SAMPLE_COUNT, options.seed, options.augment)
    setup = TrainingSetup(
        network,
        pipeline.make_batch,
        get_loss_function(manifest.decoding.kind, manifest.input),
        validate,
        training_model,
        pipeline.build_preprocessor,
        lambda path: preview.write_preview(path, *preview_pipeline.render_batch(), manifest.skeleton),
        is_untrained=not start.has_backbone,
    )
    return setup, schedule


def limit_validation_set(dataset: Dataset, sample_counts: np.ndarray) -> Dataset:
    """Returns a fixed random subset with about `MAX_VALIDATION_SAMPLES`, given the number of samples in each image."""
    order = np.random.default_rng(0).permutation(len(dataset))
    order = order[sample_counts[order] > 0]
    return dataset.subset(order[np.cumsum(sample_counts[order]) - sample_counts[order] < MAX_VALIDATION_SAMPLES])


def build_inputs(image: np.ndarray, crops: Sequence[Crop], spec: ImageInput) -> list[np.ndarray]:
    """Returns each crop of a BGR image as inference would feed it, as a batch of one."""
    return [to_tensor(crop.warp(image), spec) for crop in crops]


def _expose_intermediate_heatmaps(model: keras.Model) -> keras.Model | None:
    outputs = {layer.name: layer.output for layer in model.layers if layer.name.startswith(INTERMEDIATE_PREFIX)}
    return keras.Model(model.input, model.output | outputs) if outputs else None


def _should_cache_on_device(options: TrainingOptions, byte_count: int, log: Callable[[str], None]) -> bool:
    limit, size = get_device_memory_bytes(), f"{byte_count / 2**30:.1f} GB of decoded images"
    if options.cache == "device" and limit and byte_count > limit:
        raise InputError(f"cache=device needs {size}, but the device has {limit / 2**30:.1f} GB; use --cache host")
    if options.cache == "device" or (
        options.cache == "auto" and limit and byte_count <= DEVICE_MEMORY_FRACTION * limit
    ):
        log(f"keeping {size} in device memory")
        return True
    if limit:
        log(f"streaming {size} from the host, with a cache of {options.cache_gb:g} GB")
    return False


def _choose_learning_rate(start: Initialization, options: TrainingOptions) -> float:
    if options.quantization_aware:
        return QUANTIZATION_AWARE_LEARNING_RATE
    assert start.network.architecture is not None
    if not start.has_backbone:
        return BACKBONES[start.network.architecture.backbone].learning_rate
    return FINE_TUNING_LEARNING_RATE if start.is_complete else TRANSFER_LEARNING_RATE

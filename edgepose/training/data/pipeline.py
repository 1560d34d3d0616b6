"""Turns a planner's geometry into network inputs, with the images either on the host or on the device.

The host draws every random parameter and computes the targets. The pixels are then warped by OpenCV in a worker, or
gathered from device memory in the train step. Both paths share the planner and the photometric augmentation.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import keras
import numpy as np
from keras import ops

from edgepose.keypoints.crop import Crop
from edgepose.networks.blocks import Tensor
from edgepose.training.data.device_store import DeviceImageStore, assign_locations
from edgepose.training.data.images import HostImageStore, ImageTable
from edgepose.training.data.photometric import (
    PhotometricConfig,
    apply_photometric_augmentation,
    sample_photometric_parameters,
)
from edgepose.training.data.prefetch import Arrays

# In the last fifth of a run, the strongest augmentations are applied half as often.
FINAL_PHASE_START, FINAL_PHASE_STRENGTH = 0.8, 0.5


class BatchPlan(NamedTuple):
    """The geometry of a batch. Each sample is a G x G grid of tiles, and each tile shows one image."""

    image_indices: np.ndarray  # (B, G, G) rows of the planner's `ImageTable`
    matrices: np.ndarray  # (B, G, G, 2, 3) from input coordinates to original image coordinates
    bounds: np.ndarray  # (B, G, G, 4) xyxy in the original image; pixels outside are black
    targets: Arrays  # as `losses` specifies them


class Planner(Protocol):
    """Selects the samples of a batch and applies the geometric augmentation to their labels."""

    images: ImageTable
    size: tuple[int, int]  # the input's width and height
    photometric: PhotometricConfig

    def plan(self, step: int, count: int, strength: float, rng: np.random.Generator) -> BatchPlan:
        """Plans `count` samples. A `strength` of 0 disables augmentation."""


def build_matrices(
    centers: np.ndarray, scales: np.ndarray, angles: np.ndarray, flips: np.ndarray, size: tuple[int, int]
) -> np.ndarray:
    """Returns the (N, 2, 3) matrices of the `Crop`s with these (N, 2) centers and (N,) parameters."""
    rows: Iterable[tuple] = zip(*(values.tolist() for values in (*centers.T, scales, angles, flips)), strict=True)
    return np.array([Crop(x, y, scale, *size, angle, flip).get_matrix() for x, y, scale, angle, flip in rows])


def transform_to_input(matrices: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Maps (N, K, 2) image coordinates to input coordinates, by inverting (N, 2, 3) similarity transforms."""
    linear = matrices[..., :2]
    return (points - matrices[:, None, :, 2]) @ (linear / np.square(linear[:, :1]).sum(2, keepdims=True))


@dataclass
class ImagePipeline:
    """Makes the batches of an image model.

    Attributes:
        planner: The source of samples.
        batch_size: The number of samples per batch.
        seed: With the step, determines every random choice.
        augment: Whether to augment.
        on_device: Whether the images are kept in device memory.
        cache_bytes: Otherwise, the host memory for decoded images.
    """

    planner: Planner
    batch_size: int
    seed: int = 0
    augment: bool = True
    on_device: bool = False
    cache_bytes: float = 0

    def __post_init__(self) -> None:
        images = self.planner.images
        self._scales = images.stored_sizes / images.sizes
        self._locations = assign_locations(images) if self.on_device else None
        self._host_store = HostImageStore(images, 0 if self.on_device else self.cache_bytes)

    def make_batch(self, step: int, progress: float = 0.0) -> tuple[Arrays, Arrays]:
        """Returns the preprocessor's inputs and the targets for a step, at a run's `progress` in 0..1."""
        planner, rng = self.planner, np.random.default_rng([self.seed, step])
        strength = self.augment * (FINAL_PHASE_STRENGTH if progress > FINAL_PHASE_START else 1.0)
        plan = planner.plan(step, self.batch_size, strength, rng)
        scales = self._scales[plan.image_indices]
        matrices, bounds = plan.matrices * scales[..., None], plan.bounds * np.tile(scales, 2)
        inputs = {"matrices": matrices.astype(np.float32), "bounds": bounds.astype(np.float32)}
        if self._locations is None:
            inputs["pixels"] = self._host_store.warp(plan.image_indices, matrices, planner.size)
        else:
            inputs["locations"] = self._locations[plan.image_indices]
        if self.augment:
            inputs |= sample_photometric_parameters(planner.photometric, self.batch_size, planner.size, strength, rng)
        return inputs, {name: values.astype(np.float32) for name, values in plan.targets.items()}

    def build_preprocessor(self) -> "Preprocessor":
        """Builds the layer that finishes a batch. With `on_device`, this decodes and uploads every image."""
        return Preprocessor(self.planner.size, DeviceImageStore(self.planner.images) if self.on_device else None)

    def render_batch(self, step: int = 0) -> tuple[np.ndarray, Arrays]:
        """Returns the RGB uint8 images that the network receives at a step, and their targets."""
        inputs, targets = self.make_batch(step)
        images = self.build_preprocessor()({name: ops.convert_to_tensor(values) for name, values in inputs.items()})
        return ops.convert_to_numpy(images).round().astype(np.uint8), targets


class Preprocessor(keras.layers.Layer):
    """Converts the inputs from `ImagePipeline.make_batch` to (B, height, width, 3) float32 RGB in 0..255."""

    def __init__(self, size: tuple[int, int], store: DeviceImageStore | None) -> None:
        super().__init__(dtype="float32")  # bfloat16 cannot represent pixel coordinates
        self.size, self.store, self.built = size, store, True

    def call(self, inputs: dict[str, Tensor]) -> Tensor:
        (width, height), tile_count = self.size, inputs["matrices"].shape[1]
        # The axes are the sample, the tile's row, the row in the tile, the tile's column and the column in the tile.
        columns = (np.arange(width, dtype=np.float32) + 0.5).reshape(1, 1, 1, tile_count, -1)
        rows = (np.arange(height, dtype=np.float32) + 0.5).reshape(1, tile_count, -1, 1, 1)
        matrices, bounds = inputs["matrices"][:, :, None, :, None], inputs["bounds"][:, :, None, :, None]
        x, y = (
            matrices[..., axis, 0] * columns + (matrices[..., axis, 1] * rows + matrices[..., axis, 2])
            for axis in (0, 1)
        )
        if self.store is None:
            images = inputs["pixels"]
        else:
            images = ops.reshape(self.store(inputs["locations"][:, :, None, :, None], x, y), (-1, height, width, 3))
        images = ops.transpose(images, (0, 3, 1, 2))
        if "color_maps" in inputs:
            images = apply_photometric_augmentation(images, inputs)
        # The border is masked last, because it is pure black at inference.
        left, top, right, bottom = ops.unstack(bounds, axis=-1)
        is_inside = ops.reshape((x >= left) & (x <= right) & (y >= top) & (y <= bottom), (-1, 1, height, width))
        return ops.transpose(ops.cast(images, "float32") * ops.cast(is_inside, "float32"), (0, 2, 3, 1))

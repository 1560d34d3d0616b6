"""Keeps every decoded image in device memory, and crops there."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import keras
import numpy as np
from keras import ops

from edgepose.networks.blocks import Tensor
from edgepose.training.data.images import ImageTable

MAX_SHARD_PIXELS = 2**31 - 1  # indices are int32


def get_device_memory_bytes() -> int | None:
    """Returns the memory that JAX may use on one accelerator, or None on a CPU or another backend."""
    if keras.backend.backend() != "jax":
        return None
    import jax  # Keras has no query for device memory

    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def assign_locations(images: ImageTable) -> np.ndarray:
    """Packs the images into shards, in order.

    Args:
        images: The images to store.

    Returns:
        (N, 4) int32: each image's shard, the offset of its first pixel in that shard, its width and its height.
    """
    locations, shard, offset = [], 0, 0
    for width, height in images.stored_sizes.tolist():
        if offset and offset + width * height > MAX_SHARD_PIXELS:
            shard, offset = shard + 1, 0
        locations.append((shard, offset, width, height))
        offset += width * height
    return np.array(locations, np.int32)


class DeviceImageStore(keras.layers.Layer):
    """Decodes all images into non-trainable (pixel count, 3) variables. `keras.distribution` replicates them."""

    def __init__(self, images: ImageTable) -> None:
        super().__init__(dtype="float32")
        locations, self.shards = assign_locations(images), []
        for shard in range(locations[-1, 0] + 1):
            pixels = _decode_shard(images, locations, shard)
            self.shards.append(keras.Variable(pixels, dtype="uint8", trainable=False))
        self.built = True

    def call(self, locations: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Samples images bilinearly, repeating their edge pixels beyond the border.

        Args:
            locations: Rows of `assign_locations`. Without its last axis, it must broadcast to `x`.
            x: Horizontal coordinates in the stored images, where pixel i covers [i, i + 1).
            y: Vertical coordinates of the same shape.

        Returns:
            RGB in 0..255, with the shape of `x` and a channel axis.
        """
        shard_indices, offsets, widths, heights = ops.unstack(locations, axis=-1)
        pixels = 0.0
        for (row, row_weight), (column, column_weight) in product(_get_taps(y, heights), _get_taps(x, widths)):
            indices, values = offsets + row * widths + column, None
            for shard_index, shard in enumerate(self.shards):
                is_here = shard_indices == shard_index
                gathered = ops.take(shard, ops.where(is_here, indices, 0), axis=0)
                values = gathered if values is None else ops.where(is_here[..., None], gathered, values)
            pixels += ops.cast(values, "float32") * (row_weight * column_weight)[..., None]
        return pixels


def _get_taps(coordinates: Tensor, lengths: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Returns the two nearest pixel indices along one axis, each with its interpolation weight."""
    first = ops.floor(coordinates - 0.5)
    fraction, index = coordinates - 0.5 - first, ops.cast(first, "int32")
    taps = (index, 1 - fraction), (index + 1, fraction)
    return [(ops.minimum(ops.maximum(tap, 0), lengths - 1), weight) for tap, weight in taps]


def _decode_shard(images: ImageTable, locations: np.ndarray, shard: int) -> np.ndarray:
    indices = np.flatnonzero(locations[:, 0] == shard)
    pixels = np.empty((images.stored_sizes[indices].prod(1).sum(), 3), np.uint8)

    def decode(index: int) -> None:
        image, offset = images.decode(index).reshape(-1, 3), int(locations[index, 1])
        pixels[offset : offset + len(image)] = image

    with ThreadPoolExecutor() as pool:  # OpenCV releases the GIL while it decodes
        list(pool.map(decode, indices.tolist()))
    return pixels

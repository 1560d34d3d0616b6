"""Photometric augmentation. numpy draws its random parameters, and `keras.ops` applies them in the train step."""

import math
from dataclasses import dataclass

import numpy as np
from keras import ops

from edgepose.networks.blocks import Tensor
from edgepose.training.data.prefetch import Arrays

_LUMA = np.array([0.299, 0.587, 0.114])
_CONTRAST_PIVOT = 112
_BLUR_FRACTION = 0.055  # the longest blur, as a fraction of the input's longer side
_MAX_GROUP_SIZE = 8


@dataclass(frozen=True)
class PhotometricConfig:
    """The fraction of samples that each augmentation applies to. Blur, noise and low light are limited to 1/8."""

    color: float = 0.8  # saturation, hue, contrast and brightness
    grayscale: float = 0.06
    channel_swap: float = 0.05  # red and blue
    fog: float = 0.06
    patch: float = 0.4  # an occluding rectangle from another sample
    blur: float = 0.1  # horizontal, vertical or both
    noise: float = 0.04
    low_light: float = 0.05  # with noise


def sample_photometric_parameters(
    config: PhotometricConfig, count: int, size: tuple[int, int], strength: float, rng: np.random.Generator
) -> Arrays:
    """Draws the parameters of `apply_photometric_augmentation` for a batch.

    Args:
        config: The probabilities.
        count: The batch size.
        size: The input's (width, height).
        strength: Scales the probabilities of fog, patches, blur, noise and low light.
        rng: The source of randomness.

    Returns:
        Arrays whose first axis is the batch.
    """
    # Blur and noise are expensive, so only the first sample of each group is eligible for them.
    group_size = math.gcd(count, _MAX_GROUP_SIZE)
    probabilities = np.array([config.blur, config.noise, config.low_light]) * strength * group_size
    is_blurred, is_noisy, is_dark = (rng.random((count, 3)) < probabilities).T & (np.arange(count) % group_size == 0)

    radius = max(round(_BLUR_FRACTION * max(size) / 2), 1)
    blurred_axes = np.array([[1, 0], [0, 1], [0.6, 0.6]])[rng.integers(3, size=count)]
    blur_radii = rng.uniform(0.25, 1, (count, 1)) * radius * blurred_axes * is_blurred[:, None]
    kernels = (blur_radii[..., None] + 1 - np.abs(np.arange(-radius, radius + 1))).clip(0, 1)

    patch_sides = rng.uniform(0.1, 0.4, (count, 2)) * size * (rng.random((count, 1)) < config.patch * strength)
    patch_starts = rng.random((count, 2)) * (size - patch_sides)
    parameters = {
        "color_maps": _sample_color_maps(config, is_dark, strength, rng),
        "patches": np.hstack([patch_starts, patch_starts + patch_sides]),
        "blur_kernels": kernels / kernels.sum(2, keepdims=True),
        "noise_sigmas": rng.uniform(3, 8, count) * (is_noisy | is_dark),
    }
    noise_rows = rng.integers(size[1], size=(count, size[1]), dtype=np.int32)
    return {name: values.astype(np.float32) for name, values in parameters.items()} | {"noise_rows": noise_rows}


def _sample_color_maps(
    config: PhotometricConfig, is_dark: np.ndarray, strength: float, rng: np.random.Generator
) -> np.ndarray:
    """Returns (N, 3, 4) affine maps of RGB."""
    count = len(is_dark)
    probabilities = config.color, config.grayscale, config.channel_swap, config.fog * strength
    is_changed, is_gray, is_swapped, is_foggy = (rng.random((count, 4)) < probabilities).T
    saturation = rng.uniform(0.5, 1.4, (count, 1, 1))
    mixes = saturation * np.eye(3) + (1 - saturation) * _LUMA + rng.normal(0, 0.03, (count, 3, 3))
    contrast, gain = np.exp(rng.uniform(-0.35, 0.25, (2, count, 1, 1)))
    maps = np.concatenate([mixes * contrast, np.tile(_CONTRAST_PIVOT * (1 - contrast), (3, 1))], 2) * gain
    maps[~is_changed] = np.eye(3, 4)
    maps[is_gray] = (_LUMA @ maps[is_gray])[:, None]
    maps[is_swapped] = maps[is_swapped, ::-1]
    transmission = np.where(is_foggy, rng.uniform(0.2, 0.6, count), 1)[:, None]
    maps *= transmission[..., None]
    maps[..., 3] += (1 - transmission) * rng.uniform(_CONTRAST_PIVOT, 220, (count, 1))
    return maps * np.where(is_dark, rng.uniform(0.15, 0.6, count), 1)[:, None, None]


def apply_photometric_augmentation(images: Tensor, parameters: dict[str, Tensor]) -> Tensor:
    """Applies patches, color changes, blur and noise.

    Args:
        images: (B, 3, height, width) RGB in 0..255. With channels first, every broadcast is along whole rows.
        parameters: The result of `sample_photometric_parameters`.

    Returns:
        The augmented images in float32, with the same shape and range.
    """
    count, _, height, width = images.shape
    left, top, right, bottom = ops.unstack(parameters["patches"][:, None, None, None], axis=-1)
    x, y = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
    in_patch = ((left <= x) & (right > x)) & ((top <= y) & (bottom > y))
    images = ops.cast(ops.where(in_patch, ops.concatenate([images[-1:], images[:-1]]), images), "float32")

    color_maps = parameters["color_maps"]
    images = ops.matmul(color_maps[..., :3], ops.reshape(images, (count, 3, -1))) + color_maps[..., 3:]

    # Grouping by reshape keeps every sample on its own device when the batch is sharded.
    group_size = math.gcd(count, _MAX_GROUP_SIZE)
    groups = ops.reshape(images, (-1, group_size, 3, height, width))
    degraded = _blur(groups[:, 0], parameters["blur_kernels"][::group_size])
    noise = np.random.default_rng(0).standard_normal((3, height, width), np.float32)
    noise = ops.swapaxes(ops.take(noise, parameters["noise_rows"][::group_size], axis=1), 0, 1)
    degraded += parameters["noise_sigmas"][::group_size, None, None, None] * noise
    images = ops.concatenate([degraded[:, None], groups[:, 1:]], 1)
    return ops.clip(ops.reshape(images, (count, 3, height, width)), 0.0, 255.0)


def _blur(images: Tensor, kernels: Tensor) -> Tensor:
    """Convolves each image with its horizontal and vertical (2, taps) kernel, as products with banded matrices."""
    tap_count, bands = kernels.shape[-1], []
    for axis, length in enumerate((images.shape[3], images.shape[2])):
        taps = np.arange(length)[:, None] - np.arange(length) + tap_count // 2
        taps[(taps < 0) | (taps >= tap_count)] = tap_count
        band = ops.take(ops.pad(kernels[:, axis], ((0, 0), (0, 1))), taps.astype(np.int32), axis=1)
        bands.append((band / ops.sum(band, 2, keepdims=True))[:, None])
    return ops.matmul(ops.matmul(bands[1], images), ops.swapaxes(bands[0], 2, 3))

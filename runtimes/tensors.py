"""Tensor helpers that the engines share."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgepose.errors import ModelError

# A scale and a zero point. A scale of 0 means that the tensor holds real values.
Quantization = tuple[float, int]
UNQUANTIZED: Quantization = (0.0, 0)
# An int8 tensor with these parameters holds uint8 pixels, with the top bit inverted.
INT8_PIXELS: Quantization = (1.0, -128)


def resolve_input_shape(path: Path, name: str, sizes: Sequence[object]) -> tuple[int, ...]:
    """Replaces a dynamic batch size with 1.

    Args:
        path: The graph's file, for the error message.
        name: The input's name, for the error message.
        sizes: The declared shape. Anything but a positive integer is a dynamic axis.

    Returns:
        The static shape.

    Raises:
        ModelError: If another axis is dynamic.
    """
    static = [size if isinstance(size, int) and size > 0 else None for size in sizes]
    if None in static[1:]:
        raise ModelError(f"the input {name!r} of {path} has no fixed size; fix it with `edgepose convert`")
    return tuple(size or 1 for size in static)


def write_tensor(values: np.ndarray, tensor: np.ndarray, quantization: Quantization) -> None:
    """Quantizes real `values` into an engine's input buffer `tensor`."""
    scale, zero_point = quantization
    if quantization == INT8_PIXELS and values.dtype == np.uint8:
        np.bitwise_xor(values, np.uint8(128), out=tensor.view(np.uint8))
    elif not scale or (values.dtype == tensor.dtype and quantization == (1, 0)):
        tensor[...] = values
    else:
        limits = np.iinfo(tensor.dtype)
        tensor[...] = np.rint(values * np.float32(1 / scale) + zero_point).clip(limits.min, limits.max)


def read_tensor(tensor: np.ndarray, quantization: Quantization) -> np.ndarray:
    """Returns a dequantized float32 copy of an engine's output buffer `tensor`."""
    values, (scale, zero_point) = tensor.astype(np.float32), quantization
    if scale and tensor.dtype.kind != "f":
        values -= zero_point
        values *= scale
    return values

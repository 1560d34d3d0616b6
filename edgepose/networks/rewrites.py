"""Equivalents of operators that XNNPACK does not support or that quantize badly."""

from typing import Any

import numpy as np
from keras import layers, ops

from edgepose.networks.blocks import Tensor


class ChannelSelect(layers.Layer):
    """Applies a two-group channel shuffle, selects one `half` (0 or 1) of the channels, or does both in that order.

    It is a 1x1 convolution of zeros and ones, so its output has its own int8 range. A split operator shares its
    range with the following concatenation, which clips one branch to the range of the other.
    """

    def __init__(self, shuffle: bool, half: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.shuffle, self.half = shuffle, half

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], shape[-1] if self.half is None else shape[-1] // 2)

    def call(self, x: Tensor) -> Tensor:
        count = x.shape[-1]
        order = np.arange(count).reshape(2, -1).T.ravel() if self.shuffle else np.arange(count)
        order = order if self.half is None else np.split(order, 2)[self.half]
        return ops.conv(x, ops.cast(np.eye(count, dtype=np.float32)[None, None, :, order], x.dtype))


class AveragePool(layers.Layer):
    """Averages each `factor` x `factor` window, as a depthwise convolution."""

    def __init__(self, factor: int, **options: Any) -> None:
        super().__init__(**options)
        self.factor = factor

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[0], shape[1] // self.factor, shape[2] // self.factor, shape[3]

    def call(self, x: Tensor) -> Tensor:
        kernel = np.full((self.factor, self.factor, x.shape[-1], 1), self.factor**-2, np.float32)
        return ops.depthwise_conv(x, ops.cast(kernel, x.dtype), self.factor)


class NearestUpsample(layers.Layer):
    """Repeats each cell `factor` (a power of 2) times along both axes, by concatenations and a reshape."""

    def __init__(self, factor: int, **options: Any) -> None:
        super().__init__(**options)
        self.factor = factor

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[0], shape[1] * self.factor, shape[2] * self.factor, shape[3]

    def call(self, x: Tensor) -> Tensor:
        shape = (-1, *self.compute_output_shape(x.shape)[1:])
        for axis in (3, 2):
            for _ in range(self.factor.bit_length() - 1):
                x = ops.concatenate([x, x], axis)
        return ops.reshape(x, shape)

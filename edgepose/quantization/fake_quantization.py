"""Fake quantization for quantization-aware training.

The fake-quantized model shares its weights with the original, so the checkpoint is an ordinary float graph.
"""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from edgepose.networks.blocks import Tensor
from edgepose.quantization.channels import WEIGHT_LEVELS
from edgepose.quantization.equalization import BATCH_SIZE, equalize_model
from edgepose.quantization.folding import GraphNode, fold_batch_norm, list_nodes, rebuild_model

ACTIVATION_LEVELS = 255
_CONVOLUTIONS = (layers.Conv2D, layers.DepthwiseConv2D)


def _round_straight_through(values: Tensor, step: Tensor) -> Tensor:
    """Rounds to multiples of `step`, with a straight-through gradient estimator."""
    return values + ops.stop_gradient(ops.round(values / step) * step - values)


class FakeQuantizedConvolution(layers.Layer):
    """A convolution whose kernel is rounded per output channel, so a following batch norm only rescales the grid."""

    def __init__(self, inner: layers.Layer) -> None:
        super().__init__(name=f"{inner.name}_rounded")
        self.inner, self.built = inner, True

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.inner.compute_output_shape(shape)

    def call(self, x: Tensor) -> Tensor:
        inner, depthwise = self.inner, isinstance(self.inner, layers.DepthwiseConv2D)
        peak = ops.max(ops.abs(inner.kernel), (0, 1) if depthwise else (0, 1, 2), keepdims=True)
        kernel = _round_straight_through(inner.kernel, ops.maximum(peak, 1e-12) / WEIGHT_LEVELS)
        x = (ops.depthwise_conv if depthwise else ops.conv)(x, kernel, inner.strides, inner.padding)
        return inner.activation(x + inner.bias if inner.use_bias else x)


class FakeQuantizedActivation(layers.Layer):
    """Rounds to 256 levels over a range. It does not clip, because the converter calibrates the range again."""

    def __init__(self, value_range: float) -> None:
        super().__init__()
        self.step = self.add_weight((), keras.initializers.Constant(value_range / ACTIVATION_LEVELS), trainable=False)
        self.built = True

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape

    def call(self, x: Tensor) -> Tensor:
        return _round_straight_through(x, self.step)


def prepare_for_int8(model: keras.Model, samples: np.ndarray) -> keras.Model:
    """Equalizes a model in place and wraps it in fake quantization.

    Args:
        model: A functional model whose batch norms are frozen.
        samples: Calibration inputs. Their count must be a multiple of 16.

    Returns:
        A model that shares the weights of `model` and rounds kernels and activations as int8 does.
    """
    _equalize_unfolded(model, samples)
    ranges = _measure_ranges(model, samples)

    def quantize_node(node: GraphNode, inputs: list[Any]) -> Any:
        layer = node.operation
        result = node.call(inputs, FakeQuantizedConvolution(layer) if isinstance(layer, _CONVOLUTIONS) else None)
        return FakeQuantizedActivation(ranges[layer.name])(result) if layer.name in ranges else result

    return rebuild_model(model, quantize_node)


def _equalize_unfolded(model: keras.Model, samples: np.ndarray) -> None:
    """Equalizes a folded copy and applies its gains to `model`. The batch norms' moving statistics stay valid."""
    folded = fold_batch_norm(model)
    convolutions = [layer for layer in model.layers if isinstance(layer, _CONVOLUTIONS)]
    biases = [folded.get_layer(layer.name).get_weights()[1] for layer in convolutions]
    equalize_model(folded, samples)
    norms = {layer.name: layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)}
    for layer, original_bias in zip(convolutions, biases, strict=True):
        kernel, bias = folded.get_layer(layer.name).get_weights()
        if (norm := norms.get(f"{layer.name}_bn")) is None:
            layer.set_weights([kernel, bias])
            continue
        gamma, _, mean, variance = norm.get_weights()
        gamma = np.where(gamma == 0, 1, gamma) * np.divide(
            bias, original_bias, np.ones_like(bias), where=original_bias != 0
        )
        scale = gamma / np.sqrt(variance + norm.epsilon)
        layer.kernel.assign((kernel.reshape(-1, len(bias)) / scale).reshape(kernel.shape))
        own_bias = layer.bias.numpy() if layer.use_bias else 0
        norm.set_weights([gamma, bias + (mean - own_bias) * scale, mean, variance])


def _measure_ranges(model: keras.Model, samples: np.ndarray) -> dict[str, float]:
    """Returns, by layer name, the range of each tensor that is not inside a fused convolution, norm and ReLU."""
    nodes = list_nodes(model)
    fused = {
        id(node.inputs[0]) for node in nodes if isinstance(node.operation, layers.BatchNormalization | layers.ReLU)
    }
    stored = {node.operation.name: node.outputs[0] for node in nodes if id(node.outputs[0]) not in fused}
    extrema = {name: ops.stack([ops.min(tensor), ops.max(tensor)]) for name, tensor in stored.items()}
    probe = keras.Model(model.input, extrema)
    parts = [probe.predict_on_batch(part.astype(np.float32)) for part in np.split(samples, len(samples) // BATCH_SIZE)]
    return {
        name: max(float(np.ptp([0.0, *(value for part in parts for value in part[name])])), 1e-6) for name in stored
    }

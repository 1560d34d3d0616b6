"""Folding and equalising leave a network's result as it was."""

import numpy as np
import pytest

pytest.importorskip("keras")
import keras
from keras import layers, ops

from edgepose.networks.rewrites import ChannelSelect
from edgepose.quantization import channels, equalization
from edgepose.quantization.folding import fold_batch_norm

SAMPLES = np.random.default_rng(0).uniform(-1, 1, (16, 8, 8, 3)).astype(np.float32)


def apply_with_batch_norm(layer, x, **options):
    return layers.BatchNormalization(**options)(layer(x))


def build_model(middle):
    """`middle` lies between a layer whose channels differ a hundredfold in size, and a head."""
    keras.utils.set_random_seed(0)
    image = keras.Input(SAMPLES.shape[1:])
    x = apply_with_batch_norm(layers.Conv2D(8, 3, padding="same", use_bias=False, name="first"), image, name="first_bn")
    model = keras.Model(image, {"maps": layers.Conv2D(4, 1, name="head")(middle(x))})
    random = np.random.default_rng(0)
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.set_weights([random.uniform(0.5, 1.5, item.shape) for item in layer.weights])
    norm, sizes = model.get_layer("first_bn"), np.geomspace(0.05, 5, 8)
    norm.set_weights([sizes, sizes / 2, np.full(8, 0.1), np.full(8, 0.5)])
    return model


def apply_shared_layer(x):
    layer = layers.Conv2D(8, 1)
    return layer(apply_with_batch_norm(layer, x))


def add_unnormalized_branch(x):
    y = layers.Conv2D(8, 1)(x)
    return y + layers.BatchNormalization()(y)


def apply_gate(x):
    return x * layers.Conv2D(8, 1, activation="sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(x))


def split_and_shuffle(x):
    kept, worked = ops.split(x, 2, -1)
    return ChannelSelect(shuffle=True)(
        layers.Concatenate()([kept, apply_with_batch_norm(layers.DepthwiseConv2D(1), worked)])
    )


# Each with whether the first layer's channels can be rescaled through it.
MIDDLES = {
    "relu6": (lambda x: layers.ReLU(6.0)(x), True),
    "prelu": (lambda x: layers.PReLU(keras.initializers.Constant(0.2), shared_axes=[1, 2])(x), True),
    "residual": (lambda x: x + apply_with_batch_norm(layers.Conv2D(8, 1), ops.relu(x), scale=False), True),
    "resized": (lambda x: layers.UpSampling2D(interpolation="bilinear")(layers.MaxPooling2D()(x)), True),
    "apply_gate": (apply_gate, True),
    "split and shuffled": (split_and_shuffle, True),
    "shared twice": (apply_shared_layer, True),
    "read before its norm": (add_unnormalized_branch, True),
    "nested": (lambda x: keras.Sequential([layers.Dense(8), layers.BatchNormalization(center=False)])(x), True),
    "transposed": (lambda x: apply_with_batch_norm(layers.Conv2DTranspose(6, 2, 2), x), False),
    "separable": (lambda x: apply_with_batch_norm(layers.SeparableConv2D(6, 3), x), False),
    "multiplied": (lambda x: apply_with_batch_norm(layers.DepthwiseConv2D(3, depth_multiplier=2), x), False),
    "silu": (ops.silu, False),
    "offset": (lambda x: x + 1, False),
    "squared": (lambda x: x * x, False),
}


@pytest.mark.parametrize("name", MIDDLES)
def test_folding_and_equalization_preserve_outputs(name):
    middle, scalable = MIDDLES[name]
    model = build_model(middle)
    expected, folded = np.asarray(model(SAMPLES)["maps"]), fold_batch_norm(model)
    norms = [item for item in folded.layers if isinstance(item, layers.BatchNormalization)]
    assert len(norms) == (name == "read before its norm")
    before = folded.get_layer("first").bias.numpy()
    equalization.equalize_model(folded, SAMPLES)
    np.testing.assert_allclose(folded(SAMPLES)["maps"], expected, atol=1e-4 * np.abs(expected).max())
    np.testing.assert_array_equal(model(SAMPLES)["maps"], expected)
    gain = folded.get_layer("first").bias.numpy()[0] / before[0]
    assert gain > 2 if scalable else gain == 1


def test_round_weights_uses_int8_grid_and_preserves_output_means():
    model = fold_batch_norm(build_model(ops.relu))
    graph, stats = equalization.build_channel_graph(model), equalization.collect_stats(model, SAMPLES)
    expected, head = np.asarray(model(SAMPLES)["maps"]), graph.convolutions["head"]
    channels.round_weights([head], stats)
    equalization.set_weights(model, graph)
    levels = head.kernel / np.abs(head.kernel).max((0, 1)) * 127
    np.testing.assert_allclose(levels, np.rint(levels), atol=1e-3)
    error = np.asarray(model(SAMPLES)["maps"]) - expected
    assert np.abs(error.mean((0, 1, 2))).max() < 0.01 * error.std()

"""Operators that leave XNNPACK are rewritten into ones that give the same result and stay."""

import numpy as np
import pytest

from edgepose.converters.targets import tflite
from edgepose.converters.targets.job import ExportJob
from edgepose.runtimes.engines import open_runtime

pytest.importorskip("tensorflow")
import keras
from keras import layers, ops

from edgepose.converters.graph import xnnpack
from edgepose.converters.graph.flatbuffer import Flatbuffer
from edgepose.converters.sources.keras_source import KerasSource

SAMPLES = np.random.default_rng(0).normal(0, 2, (16, 8, 12, 3)).astype(np.float32)


def split_and_join(x):
    kept, processed = ops.split(x, 2, -1)
    return layers.Concatenate()([kept, layers.Conv2D(3, 1, activation="relu")(processed)])


BLOCKS = {
    "prelu": lambda x: layers.PReLU(keras.initializers.Constant([[[0.2, -0.3, 0, 1, 1.4, 0.5]]]), shared_axes=[1, 2])(
        x
    ),
    "transposed convolution": layers.Conv2DTranspose(6, 4, 2, padding="same", activation="relu"),
    "doubling": lambda x: (lambda y: y + y)(layers.Reshape((12, 8, 6))(x)),
    "hard swish": ops.hard_silu,
    "average pool": lambda x: layers.AveragePooling2D((2, 3))(x),
    "nearest": lambda x: layers.UpSampling2D((4, 3))(x),
    "uneven split": lambda x: layers.Concatenate()(ops.split(x, [2], -1)[::-1]),
    "split and join": split_and_join,
}


def run_samples(path):
    runtime = open_runtime("litert", path)
    return np.concatenate([runtime.run({"image": sample[None]})["maps"] for sample in SAMPLES])


@pytest.mark.parametrize("name", BLOCKS)
def test_rewritten_block_is_equivalent_and_delegated(name, tmp_path):
    keras.utils.set_random_seed(0)
    image = keras.Input(SAMPLES.shape[1:], name="image")
    model = keras.Model(image, {"maps": layers.Conv2D(4, 1)(BLOCKS[name](layers.Conv2D(6, 1)(image)))})
    source, expected = KerasSource(tmp_path, model), np.asarray(model(SAMPLES)["maps"])

    graph = Flatbuffer(source.to_tflite())
    xnnpack.rewrite_operators(graph, int8=True)
    (tmp_path / "rewritten.tflite").write_bytes(bytes(graph))
    np.testing.assert_allclose(run_samples(tmp_path / "rewritten.tflite"), expected, atol=1e-4)

    file = tmp_path / tflite.export_model(ExportJob(source, "int8", SAMPLES, tmp_path)).file
    assert not tflite.count_slow_operators(file, "int8")
    assert (run_samples(file) - expected).std() < 0.05 * expected.std()


def test_undelegated_operator_is_counted(tmp_path):
    image = keras.Input(SAMPLES.shape[1:], name="image")
    model = keras.Model(image, {"maps": layers.Conv2D(4, 1)(ops.cumsum(layers.Conv2D(64, 1)(image), 1))})
    for precision in ("fp32", "fp16"):
        file = tflite.export_model(ExportJob(KerasSource(tmp_path, model), precision, SAMPLES, tmp_path)).file
        assert tflite.count_slow_operators(tmp_path / file, precision) == {"CUMSUM": 1}

import zipfile

import cv2
import numpy as np
import pytest

from edgepose.errors import ModelError
from edgepose.model_store.directory import find_model
from edgepose.runtimes.engines import open_runtime
from tests.support import PORTRAIT, require_hands_wheel, require_shared_file

pytest.importorskip("ncnn")


def assert_matches_litert(path, create_input, tolerance):
    runtime, reference = open_runtime("ncnn", path), open_runtime("litert", path)
    assert (runtime.inputs, runtime.outputs) == (reference.inputs, reference.outputs)
    inputs = {name: create_input(shape).astype(np.float32) for name, shape in reference.inputs.items()}
    actual = runtime.run(inputs)
    for name, expected in reference.run(inputs).items():
        assert np.linalg.norm(actual[name] - expected) <= tolerance * np.linalg.norm(expected), name


def load_portrait(shape):
    return cv2.resize(cv2.imread(str(PORTRAIT)), shape[2:0:-1])[None, ..., ::-1]


def test_dense_graph_matches_litert():
    assert_matches_litert(find_model("lifter").path / "model_fp16.tflite", np.random.default_rng(0).random, 1e-2)


@pytest.mark.parametrize("name", ["palm_detection/palm_detection_lite", "hand_landmark/hand_landmark_lite"])
def test_float_convolutional_graph_matches_litert(name, tmp_path):
    with zipfile.ZipFile(require_hands_wheel()) as wheel:
        path = wheel.extract(f"mediapipe/modules/{name}.tflite", tmp_path)
    assert_matches_litert(path, lambda shape: load_portrait(shape) / 255, 1e-2)


def test_uint8_graph_with_implied_activations_matches_litert():
    path = require_shared_file("peers/posenet_075_353_481_quant.tflite")
    assert_matches_litert(path, lambda shape: load_portrait(shape) / 128 - 1, 0.3)


@pytest.mark.parametrize("padding", ["same", "valid"])
def test_transposed_convolution_matches_litert(padding, tmp_path):
    keras = pytest.importorskip("keras")
    from edgepose.converters.sources.keras_source import KerasSource

    image = keras.Input((6, 5, 3), name="image")
    layer = keras.layers.Conv2DTranspose(8, (4, 3), 2, padding=padding, activation="relu", bias_initializer="uniform")
    (tmp_path / "a.tflite").write_bytes(KerasSource(tmp_path, keras.Model(image, {"maps": layer(image)})).to_tflite())
    assert_matches_litert(tmp_path / "a.tflite", np.random.default_rng(0).random, 1e-2)


def test_unsupported_operator_is_named():
    with pytest.raises(ModelError, match=r"movenet.*GATHER_ND"):
        open_runtime("ncnn", require_shared_file("peers/movenet_lightning_int8.tflite"))


def test_truncated_weights_are_rejected(tmp_path):
    from edgepose.runtimes.ncnn.translation import translate_tflite

    model = translate_tflite((find_model("tiny").path / "model_int8.tflite").read_bytes())
    (tmp_path / "a.param").write_text(model.param)
    (tmp_path / "a.bin").write_bytes(model.weights[:5000])
    with pytest.raises(ModelError, match=r"\.bin file is invalid"):
        open_runtime("ncnn", tmp_path / "a.param")

"""Loading of Keras, ONNX and TFLite files."""

import json
import shutil
import zipfile

import pytest

from edgepose.converters.sources.metadata import read_tflite_license
from edgepose.errors import ConversionError, ModelError
from edgepose.model_store.directory import SHIPPED_MODELS_DIRECTORY, ModelDirectory
from tests.converters.tiny import onnx, run_conversion, write_keras_model, write_onnx_model


def convert_to_manifest(model, out, **options):
    run_conversion(model, "onnx", out, "fp32", **options)
    return ModelDirectory.read(out).manifest


def test_size_resolves_dynamic_onnx_input(tmp_path, out):
    model = write_onnx_model(tmp_path / "open.onnx", shape=("n", 3, "h", "w"))
    with pytest.raises(ModelError, match=r"dynamic input shape.*--size"):
        convert_to_manifest(model, out)
    assert convert_to_manifest(model, out, description={"input": {"width": 32, "height": 40}}).input.height == 40
    with pytest.raises(ModelError, match="fixed batch of 8"):
        convert_to_manifest(write_onnx_model(model, shape=(8, 3, 64, 48)), out)
    with pytest.raises(ModelError, match="not a color image"):
        convert_to_manifest(write_onnx_model(model, shape=(1, 1, 64, 48)), out)


def test_size_resolves_dynamic_keras_input(tmp_path, out):
    pytest.importorskip("tf2onnx")
    model = write_keras_model(tmp_path / "open.keras", (None, None))
    assert convert_to_manifest(model, out, description={"input": {"width": 32, "height": 40}}).decoding.layout == "NHWC"


def test_unsupported_operator_is_named(model, out):
    graph = onnx.load(model)
    graph.graph.node[2].op_type, graph.graph.node[2].domain = "DeformRelu", "mmdeploy"
    onnx.save(graph, model)
    with pytest.raises(ConversionError, match="unsupported operator DeformRelu"):
        convert_to_manifest(model, out)


def test_external_weights_load_only_from_model_directory(model, tmp_path, out):
    inner = tmp_path / "inner" / "tiny.onnx"
    inner.parent.mkdir()
    onnx.save(onnx.load(model), inner, save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert convert_to_manifest(inner, out).artifacts[0].companions == {}
    (inner.parent / "weights.bin").rename(tmp_path / "weights.bin")
    with pytest.raises(ModelError, match=r"weights\.bin: No such file"):
        convert_to_manifest(inner, out)
    graph = onnx.load(inner, load_external_data=False)
    for tensor in graph.graph.initializer:
        tensor.external_data[0].value = "../weights.bin"
    inner.write_bytes(graph.SerializeToString())
    with pytest.raises(ModelError, match="outside its own directory"):
        convert_to_manifest(inner, out)


def test_keras_file_with_code_is_rejected(tmp_path, out):
    keras = pytest.importorskip("keras")
    pytest.importorskip("tf2onnx")
    image = keras.Input((8, 8, 3))
    keras.Model(image, keras.layers.Lambda(lambda x: x * 2)(image)).save(tmp_path / "lambda.keras")
    with pytest.raises(ModelError, match=r"Lambda object.*would run its code"):
        convert_to_manifest(tmp_path / "lambda.keras", out)
    with zipfile.ZipFile(tmp_path / "custom.keras", "w") as archive:
        archive.writestr("config.json", json.dumps({"module": "my_layers", "class_name": "Mine", "config": {}}))
        archive.writestr("model.weights.h5", b"")
    with pytest.raises(ModelError, match="Mine object"):
        convert_to_manifest(tmp_path / "custom.keras", out)


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".keras", ".xml", ".pt", ".h5"])
@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_unparsable_file_is_named(suffix, content, tmp_path, out):
    if suffix == ".keras":
        pytest.importorskip("tf2onnx")
    (file := tmp_path / f"model{suffix}").write_bytes(content)
    with pytest.raises(ModelError, match=r"cannot (read|parse|convert) .*model\.\w+: "):
        convert_to_manifest(file, out)


def test_tflite_license_is_read_from_appended_archive(tmp_path):
    path = shutil.copyfile(SHIPPED_MODELS_DIRECTORY / "detector" / "model_int8.tflite", tmp_path / "model.tflite")
    assert read_tflite_license(path) == ""
    with zipfile.ZipFile(path, "a") as archive:  # as Ultralytics does
        archive.writestr("metadata.json", json.dumps({"task": "pose", "license": "AGPL-3.0"}))
    assert read_tflite_license(path) == "AGPL-3.0"

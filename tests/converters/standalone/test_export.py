"""`convert --standalone`, and the Python example that uses its files."""

import json
import subprocess
import sys
import zipfile
from dataclasses import replace

import cv2
import numpy as np
import pytest

import edgepose
from edgepose.converters.conversion import Request, convert
from edgepose.converters.standalone.verification import verify_standalone
from edgepose.errors import ConversionError, InputError
from edgepose.model_store.directory import ModelDirectory
from edgepose.runtimes.engines import open_runtime
from tests.converters import tiny
from tests.support import PORTRAIT, ROOT, require_hands_wheel

pytest.importorskip("tensorflow")
EXAMPLE = ROOT / "examples" / "python" / "track.py"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("standalone")
    for name in ("small", "detector"):
        assert convert(Request(name, "tflite", directory / name, standalone=True)).standalone_error_px < 0.01
    return directory


def test_tflite_file_has_static_documented_tensors(directory):
    from ai_edge_litert.interpreter import Interpreter

    manifest = ModelDirectory.read(directory / "small").manifest
    interpreter = Interpreter(str(directory / "small" / manifest.artifacts[0].standalone))
    tensors = [*interpreter.get_input_details(), *interpreter.get_output_details()]
    assert [(tensor["name"], tensor["dtype"], tensor["shape_signature"].tolist()) for tensor in tensors] == [
        ("image", np.uint8, [1, manifest.input.height, manifest.input.width, 3]),
        ("keypoints", np.float32, [1, 17, 3]),
        ("next_box", np.float32, [1, 4]),
    ]
    assert not [details for details in interpreter._get_ops_details() if details["op_name"].startswith("Flex")]


def test_metadata_parses_with_the_official_schema(directory):
    from ai_edge_litert.schema_py_generated import ModelT

    schema, path = {}, directory / "small" / "standalone_int8.tflite"
    exec(
        zipfile.ZipFile(require_hands_wheel()).read("mediapipe/tasks/metadata/metadata_schema_py_generated.py"), schema
    )
    model = ModelT.InitFromPackedBuf(path.read_bytes())
    [entry] = [entry for entry in model.metadata if entry.name == b"TFLITE_METADATA"]
    content = model.buffers[entry.buffer].data.tobytes()
    assert schema["ModelMetadata"].ModelMetadataBufferHasIdentifier(content, 0)
    metadata = schema["ModelMetadataT"].InitFromPackedBuf(content)
    [image], [keypoints, next_box] = (
        getattr(metadata.subgraphMetadata[0], f"{side}TensorMetadata") for side in ("input", "output")
    )
    assert metadata.license.startswith(b"Apache-2.0")
    assert image.content.contentProperties.colorSpace == schema["ColorSpaceType"].RGB
    assert (image.processUnits[0].options.mean.tolist(), image.processUnits[0].options.std.tolist()) == ([0], [1])
    assert next_box.content.contentProperties.type == schema["BoundingBoxType"].BOUNDARIES
    joints = zipfile.ZipFile(path).read(keypoints.associatedFiles[0].name.decode()).decode().split()
    assert (len(joints), joints[0], joints[-1]) == (17, "nose", "right_ankle")


def test_python_example_agrees_with_the_tracker(directory):
    clip = ROOT / "edgepose" / "samples" / "squats.mp4"
    models = [directory / name / "standalone_int8.tflite" for name in ("small", "detector")]
    result = subprocess.run([sys.executable, EXAMPLE, *models, clip], capture_output=True, text=True, check=True)
    actual = np.array([json.loads(line) for line in result.stdout.splitlines()])
    expected = np.array([result.poses.keypoints[0] for result in edgepose.track(clip) if len(result.poses)])
    distances = np.linalg.norm(actual[-len(expected) :, :, :2] - expected, axis=2)
    assert np.median(distances) < 0.015 * np.ptp(expected[..., 1])
    assert len(EXAMPLE.read_text(encoding="utf-8").splitlines()) < 40


def test_verification_rejects_a_graph_that_differs_from_the_decoder(directory):
    manifest = ModelDirectory.read(directory / "small").manifest
    standalone = open_runtime("litert", directory / "small" / "standalone_int8.tflite")
    network = open_runtime("litert", directory / "small" / "model_int8.tflite")
    crop = cv2.resize(cv2.imread(str(PORTRAIT)), (manifest.input.width, manifest.input.height))
    with pytest.raises(ConversionError, match="differs from the Python decoder"):
        verify_standalone(standalone, network, replace(manifest, input=replace(manifest.input, color="BGR")), [crop])


@pytest.mark.parametrize(("target", "precision"), [("onnx", "fp32"), ("tflite", "fp16"), ("tflite", "int8")])
def test_foreign_model_gets_its_preprocessing(tmp_path, photos, target, precision):
    model = (
        tiny.write_onnx_model(tmp_path / "a.onnx") if target == "onnx" else tiny.write_keras_model(tmp_path / "a.keras")
    )
    description = {"input": {"color": "BGR", "mean": [1, 2, 3], "std": [1, 1, 1]}}
    request = Request(model, target, tmp_path / "out", precision, photos, description=description, min_agreement=0.5)
    assert convert(replace(request, standalone=True)).standalone_error_px < 0.1
    assert (tmp_path / "out" / f"standalone_{precision}.{target}").is_file()


def test_unsupported_target_is_rejected(tmp_path):
    with pytest.raises(InputError, match="--standalone needs --to tflite or onnx, got openvino"):
        convert(Request("small", "openvino", tmp_path / "out", standalone=True))
    assert not (tmp_path / "out").exists()

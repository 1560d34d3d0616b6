"""One set of checks for every engine. TensorRT runs on a mock of the GPU."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edgepose.errors import InputError, ModelError
from edgepose.keypoints.crop import to_tensor
from edgepose.keypoints.decoders import DECODERS
from edgepose.model_store.directory import find_model
from edgepose.model_store.reference import load_reference_pixels
from edgepose.runtimes.engines import ENGINES, open_runtime
from tests.runtimes import graphs

SMALL = find_model("small")
SPEC, DECODING = SMALL.manifest.input, SMALL.manifest.decoding
IMAGE = to_tensor(load_reference_pixels(SPEC), SPEC)
ONNX_READERS = ["openvino", "onnxruntime", "tensorrt"]


@pytest.fixture(params=ENGINES)
def engine(request):
    if request.param == "tensorrt":
        request.getfixturevalue("gpu")
    elif not ENGINES[request.param].is_installed:
        pytest.skip(f"needs {request.param}")
    return request.param


def get_shipped_path(engine):
    return SMALL.path / SMALL.list_artifacts(ENGINES[engine])[0].file


def assert_outputs_equal(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name])


def test_runtime_protocol_with_shipped_model(engine, tmp_path, capfd):
    directory = shutil.copytree(SMALL.path, tmp_path / "mod\u00e8le \u59ff\u52e2")
    runtime = open_runtime(engine, directory / get_shipped_path(engine).name, threads=2)
    assert (runtime.name, runtime.inputs) == (engine, {"image": IMAGE.shape})

    outputs = runtime.run({"image": IMAGE})
    assert {name: values.shape for name, values in outputs.items()} == runtime.outputs
    assert all(values.dtype == np.float32 and values.flags.writeable for values in outputs.values())

    copies = {name: values.copy() for name, values in outputs.items()}
    runtime.run({"image": np.zeros_like(IMAGE)})
    assert_outputs_equal(outputs, copies)
    assert_outputs_equal(runtime.run({"image": IMAGE.astype(np.float32)}), copies)
    assert_outputs_equal(runtime.run({"image": np.asfortranarray(IMAGE)}), copies)
    with ThreadPoolExecutor(1) as pool:
        assert_outputs_equal(pool.submit(runtime.run, {"image": IMAGE}).result(), copies)
    runtime.close()
    runtime.close()
    assert_outputs_equal(outputs, copies)
    assert capfd.readouterr().out == ""

    actual = DECODERS[DECODING.kind](outputs, DECODING, SPEC)
    expected = DECODERS[DECODING.kind](SMALL.load("litert").runtime.run({"image": IMAGE}), DECODING, SPEC)
    is_confident = expected.scores > 0.7
    assert is_confident.sum() >= 5
    assert np.median(np.linalg.norm(actual.points - expected.points, axis=1)[is_confident]) < 2


def test_concurrent_calls_match_sequential_calls(engine):
    runtime = open_runtime(engine, get_shipped_path(engine))
    inputs = [{"image": np.roll(IMAGE, 9 * shift, axis=2)} for shift in range(4)]
    expected = [runtime.run(tensors) for tensors in inputs]
    with ThreadPoolExecutor(4) as executor:
        for index, outputs in enumerate(executor.map(runtime.run, inputs * 4)):
            assert_outputs_equal(outputs, expected[index % 4])


@pytest.mark.parametrize("content", [b"", b"not a model" * 20])
def test_corrupt_file_raises_one_line_error_with_path(engine, tmp_path, content):
    path = tmp_path / f"broken{get_shipped_path(engine).suffix}"
    path.write_bytes(content)
    with pytest.raises(ModelError, match="broken") as error_info:
        open_runtime(engine, path)
    assert "\n" not in str(error_info.value)


def test_unknown_device_raises_without_fallback(engine):
    with pytest.raises(InputError, match=r"(?i)abacus"):
        open_runtime(f"{engine}:abacus", get_shipped_path(engine))


@pytest.mark.parametrize("engine", ONNX_READERS, indirect=True)
def test_fp32_is_computed_in_fp32(engine, tmp_path):
    runtime = open_runtime(engine, graphs.write_onnx(tmp_path / "tiny.onnx"))
    image = np.random.default_rng(1).uniform(0, 255, graphs.SHAPE).astype(np.float32)
    outputs = runtime.run({"image": image})
    assert runtime.compute_precision is None
    for name, expected in graphs.compute_expected(image).items():
        np.testing.assert_allclose(outputs[name], expected, atol=1e-3)  # bf16 is off by about 1


@pytest.mark.parametrize("engine", ONNX_READERS, indirect=True)
def test_errors_name_dynamic_input_and_unknown_operator(engine, tmp_path):
    with pytest.raises(ModelError, match=r"'image'.*no fixed size"):
        open_runtime(engine, graphs.write_onnx(tmp_path / "open.onnx", (1, 3, "height", "width")))
    with pytest.raises(ModelError, match="Levitate"):
        open_runtime(engine, graphs.write_onnx(tmp_path / "odd.onnx", pooling="Levitate"))


@pytest.mark.parametrize("engine", ["openvino", "onnxruntime"], indirect=True)
def test_dynamic_batch_size_becomes_one(engine, tmp_path):
    runtime = open_runtime(engine, graphs.write_onnx(tmp_path / "batch.onnx", ("batch", 3, 8, 8)))
    assert (runtime.inputs, runtime.outputs["mixed"]) == ({"image": graphs.SHAPE}, (1, 4, 8, 8))

import numpy as np
import pytest

from edgepose.model_store.directory import find_model
from edgepose.runtimes.engines import open_runtime
from edgepose.runtimes.openvino import get_compile_options
from tests.runtimes import graphs

openvino = pytest.importorskip("openvino")


@pytest.mark.parametrize(("half", "compute_precision", "tolerance"), [(False, None, 1e-3), (True, "fp32", 0.5)])
def test_ir_reports_compute_precision(tmp_path, half, compute_precision, tolerance):
    runtime = open_runtime("openvino", graphs.write_ir(tmp_path / "tiny.xml", half))
    image = np.full(graphs.SHAPE, 201, np.uint8)
    assert (runtime.device, runtime.compute_precision) == ("cpu", compute_precision)
    np.testing.assert_allclose(
        runtime.run({"image": image})["mixed"], graphs.compute_expected(image)["mixed"], atol=tolerance
    )


def test_tflite_file_keeps_tensor_names_and_scales():
    path = next(find_model("small").path.glob("*.tflite"))
    spec = find_model("small").manifest.input
    image = {"image": np.random.default_rng(0).integers(0, 256, (1, spec.height, spec.width, 3), np.uint8)}
    actual, expected = (open_runtime(engine, path).run(image) for engine in ("openvino", "litert"))
    assert actual.keys() == expected.keys()
    assert all(
        np.linalg.norm(actual[name] - expected[name]) < 0.3 * np.linalg.norm(expected[name]) for name in expected
    )


def test_accelerator_options_set_precision():
    hint = openvino.properties.hint.inference_precision()
    assert get_compile_options("GPU", "fp32", 1)[hint] == "f32"
    assert get_compile_options("GPU.1", "fp16", 1)[hint] == "f16"
    assert get_compile_options("NPU", "int8", 1) == {}


def test_cached_graph_follows_the_file_and_survives_corruption(tmp_path, home):
    def assert_runs(shape):
        runtime, image = open_runtime("openvino", graphs.write_onnx(tmp_path / "a.onnx", shape)), np.ones(shape, "f")
        actual = runtime.run({"image": image})["mixed"]
        np.testing.assert_allclose(actual, graphs.compute_expected(image)["mixed"], atol=1e-3)

    for shape in (graphs.SHAPE, (1, 3, 4, 4), graphs.SHAPE):
        assert_runs(shape)
    blobs = list((home / "cache" / "openvino").glob("*.blob"))
    assert len(blobs) == 2
    for blob in blobs:
        content = blob.read_bytes()
        blob.unlink()
        blob.write_bytes(content[: len(content) // 2])
    assert_runs(graphs.SHAPE)


def test_unwritable_cache_is_skipped(tmp_path, home):
    (home / "cache").write_text("")
    assert open_runtime("openvino", graphs.write_onnx(tmp_path / "a.onnx")).inputs == {"image": graphs.SHAPE}

import numpy as np
import pytest

from edgepose.keypoints.crop import to_tensor
from edgepose.model_store.directory import find_model
from edgepose.model_store.reference import load_reference_pixels
from edgepose.runtimes import litert
from edgepose.runtimes.engines import open_runtime
from tests.support import require_shared_file

patches = pytest.importorskip("edgepose.runtimes.tflite_patches")


@pytest.mark.parametrize("name", ["small", "detector"])
@pytest.mark.parametrize("allow_float", [False, True])
def test_patched_graph_matches_the_file(name, allow_float, monkeypatch):
    model = find_model(name)
    path, spec = model.path / "model_int8.tflite", model.manifest.input
    inputs = {"image": to_tensor(load_reference_pixels(spec), spec)}
    monkeypatch.setattr(litert, "lacks_vnni", lambda: True)
    runtime = open_runtime("litert", path, allow_float=allow_float)
    assert runtime.compute_precision == ("fp32" if allow_float else None)
    assert patches.bypass_input_rescaling(path.read_bytes())

    monkeypatch.setattr(patches, "bypass_input_rescaling", lambda content: None)
    actual, expected = runtime.run(inputs), open_runtime("litert", path).run(inputs)
    for output in expected:
        assert np.linalg.norm(actual[output] - expected[output]) < 0.15 * np.linalg.norm(expected[output])


def test_int8_stays_int8_with_vnni(monkeypatch):
    monkeypatch.setattr(litert, "lacks_vnni", lambda: False)
    assert find_model("small").load("litert").precision == "int8"


@pytest.mark.parametrize("name", [None, "movenet_lightning_int8", "posenet_075_353_481_quant", "yolo11n_pose_int8"])
def test_other_graphs_are_not_patched(name):
    path = require_shared_file(f"peers/{name}.tflite") if name else find_model("lifter").path / "model_fp16.tflite"
    content = path.read_bytes()
    assert (patches.bypass_input_rescaling(content), patches.dequantize_graph(content)) == (None, None)

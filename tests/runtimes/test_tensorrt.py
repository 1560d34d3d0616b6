import gc
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

from edgepose.errors import DependencyError, ModelError
from edgepose.files import compute_sha256
from edgepose.keypoints.skeleton import COCO
from edgepose.keypoints.specs import Decoding, ImageInput
from edgepose.model_store.directory import ModelDirectory
from edgepose.model_store.manifest import Artifact, Manifest
from edgepose.model_store.reference import write_reference
from edgepose.runtimes.engines import open_runtime
from tests.runtimes import graphs


@pytest.fixture
def tiny(tmp_path):
    return graphs.write_onnx(tmp_path / "tiny.onnx")


def test_engine_is_cached_by_graph_version_and_gpu(gpu, tiny, home):
    def open_and_count_builds():
        open_runtime("tensorrt", tiny).close()
        return gpu.build_count

    assert [open_and_count_builds(), open_and_count_builds()] == [1, 1]
    gpu.tensorrt.__version__ = "11.0.0"
    assert open_and_count_builds() == 2
    gpu.name = b"Thor"
    assert open_and_count_builds() == 3
    graphs.write_onnx(tiny, (1, 3, 4, 4))
    assert open_and_count_builds() == 4
    for plan in home.rglob("*.plan"):
        content = bytearray(plan.read_bytes())
        content[100] ^= 1
        plan.write_bytes(content)
    assert [open_and_count_builds(), open_and_count_builds()] == [5, 5]


def test_unwritable_cache_only_warns(gpu, tiny, home, caplog):
    (home / "cache").write_text("")
    assert open_runtime("tensorrt", tiny).run({"image": np.ones(graphs.SHAPE, np.uint8)})["total"].any()
    assert "built again next time" in caplog.text


def test_buffers_are_reused_and_freed(gpu, tiny):
    runtime = open_runtime("tensorrt:0", tiny)
    blocks = set(gpu.memory)
    for _ in range(3):
        runtime.run({"image": np.ones(graphs.SHAPE, np.uint8)})
    assert (set(gpu.memory), len(blocks), len(gpu.streams)) == (blocks, 6, 1)
    del runtime
    gc.collect()
    assert (gpu.memory, gpu.streams, gpu.context_count) == ({}, [], 0)


def test_load_verifies_engine_against_reference(gpu, tiny, tmp_path):
    path = tmp_path / "model"
    path.mkdir()
    shutil.copy(tiny, path)
    artifacts = (Artifact("tensorrt", "fp32", tiny.name, compute_sha256(tiny)),)
    manifest = Manifest("tiny", "hand", Decoding("none"), ImageInput(8, 8, "NCHW"), COCO, artifacts=artifacts)
    directory = ModelDirectory(
        path, replace(manifest, reference=write_reference(path, manifest, graphs.compute_expected))
    )
    assert str(directory.load("tensorrt")).startswith("tiny fp32 on tensorrt (gpu)")
    gpu.is_faulty = True
    with pytest.raises(ModelError, match="wrong result on tensorrt"):
        directory.load("tensorrt")


def test_errors_name_missing_dependency(gpu, tiny, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", gpu.real)
    with pytest.raises(DependencyError, match="no NVIDIA GPU"):
        open_runtime("tensorrt", tiny)
    gpu.tensorrt.__version__ = "8.6.2"
    with pytest.raises(DependencyError, match="too old"):
        open_runtime("tensorrt", tiny)
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with pytest.raises(DependencyError, match="JetPack"):
        open_runtime("tensorrt", tiny)

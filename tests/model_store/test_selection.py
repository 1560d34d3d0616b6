from dataclasses import replace

import pytest

from edgepose.hardware import detect_instruction_set
from edgepose.model_store.directory import find_model
from edgepose.model_store.manifest import Artifact
from edgepose.model_store.selection import list_selections
from edgepose.runtimes.engines import ENGINES, HEADROOM_METADATA_KEY, Engine
from edgepose.settings import RuntimeSettings

AVX2, VNNI = "fma avx2", "avx2 avx512f avx512_vnni"


@pytest.fixture
def select_runtime(tmp_path, monkeypatch):
    """Returns a function that gives the runtime that `auto` selects on a simulated machine."""
    artifacts = (Artifact("tflite", "int8", "a.tflite", ""), Artifact("onnx", "int8", "a.onnx", ""))
    manifest = replace(find_model("small").manifest, artifacts=artifacts)
    (tmp_path / "proc").mkdir()
    monkeypatch.setenv("EDGEPOSE_SYSROOT", str(tmp_path))

    def select(flags, installed=ENGINES, board="x86-64", metadata=HEADROOM_METADATA_KEY, saved=None):
        (tmp_path / "proc/cpuinfo").write_text(f"flags : {flags}\n")
        (tmp_path / "a.onnx").write_text(metadata)
        monkeypatch.setenv("EDGEPOSE_BOARD", board)
        monkeypatch.setattr(Engine, "is_installed", property(lambda engine: engine.name in installed))
        return list_selections(tmp_path, manifest, "auto", None, RuntimeSettings(runtime=saved))[0].runtime

    return select


@pytest.mark.parametrize(
    ("flags", "instruction_set", "expected"),
    [
        (AVX2, "AVX2", "onnxruntime"),
        (VNNI, "AVX-512 VNNI", "litert"),
        ("avx2 avx_vnni", "AVX-VNNI", "litert"),
        ("fp asimd", "NEON", "litert"),
        ("fp asimd asimddp", "NEON dot product", "litert"),
    ],
)
def test_auto_follows_the_instruction_set(select_runtime, flags, instruction_set, expected):
    assert (select_runtime(flags), detect_instruction_set()) == (expected, instruction_set)


def test_auto_skips_runtimes_that_are_missing_or_would_saturate(select_runtime):
    assert select_runtime(AVX2, installed=["litert", "openvino"]) == "openvino"
    assert select_runtime(AVX2, installed=["litert"]) == "litert"
    assert select_runtime(AVX2, metadata="") == "litert"


def test_saved_settings_and_a_specific_board_take_precedence(select_runtime):
    assert select_runtime(AVX2, saved="litert") == "litert"
    assert select_runtime(AVX2, board="rpi5") == "litert"

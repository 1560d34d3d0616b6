"""NVIDIA's TensorRT-RTX, which has TensorRT's parser and builder and needs no GPU to build."""

import pytest

from edgepose.runtimes.tensorrt import build_plan


def import_rtx():
    pytest.importorskip("tensorrt_rtx_libs")
    return pytest.importorskip("tensorrt_rtx_bindings")


def set_target_gpu(config):
    config.num_compute_capabilities = 1
    config.set_compute_capability(import_rtx().ComputeCapability.SM86, 0)


def build_without_gpu(path):
    return build_plan(import_rtx(), path, set_target_gpu)

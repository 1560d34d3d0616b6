"""A graph with a closed-form result: `mixed` is a 1x1 convolution of the image, and `total` its mean."""

import numpy as np
import pytest

SHAPE = (1, 3, 8, 8)
KERNEL = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def compute_expected(image):
    mixed = np.einsum("oc,nchw->nohw", KERNEL.astype(float), image)
    return {"mixed": mixed, "total": mixed.mean((2, 3), keepdims=True)}


def write_onnx(path, shape=SHAPE, pooling="GlobalAveragePool"):
    onnx = pytest.importorskip("onnx")
    helper, real = onnx.helper, onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        [helper.make_node("Conv", ["image", "kernel"], ["mixed"]), helper.make_node(pooling, ["mixed"], ["total"])],
        "tiny",
        [helper.make_tensor_value_info("image", real, shape)],
        [helper.make_tensor_value_info(name, real, None) for name in ("total", "mixed")],
        [onnx.numpy_helper.from_array(KERNEL[..., None, None], "kernel")],
    )
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def write_ir(path, half=False):
    openvino = pytest.importorskip("openvino")
    openvino.save_model(openvino.Core().read_model(write_onnx(path.with_suffix(".onnx"))), path, compress_to_fp16=half)
    return path

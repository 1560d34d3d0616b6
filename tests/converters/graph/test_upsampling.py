from pathlib import Path

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")


@pytest.mark.parametrize(("shape", "is_fused"), [((1, 8, 12, 3), True), ((1, 12, 8, 3), False)])
def test_concatenated_upsampling_becomes_an_equivalent_resize(shape, is_fused):
    from edgepose.converters.graph.onnx_graph import load_runtime, normalize_graph

    helper, real = onnx.helper, onnx.TensorProto.FLOAT
    nodes = [
        helper.make_node("Concat", ["x", "x"], ["doubled"], axis=1),
        helper.make_node("Concat", ["doubled", "doubled"], ["deep"], axis=1),
        helper.make_node("Concat", ["deep", "deep"], ["wide"], axis=3),
        helper.make_node("Transpose", ["wide"], ["channels_last"], perm=[0, 2, 3, 1]),
        helper.make_node("Reshape", ["channels_last", "shape"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "upsampling",
        [helper.make_tensor_value_info("x", real, (1, 3, 4, 3))],
        [helper.make_tensor_value_info("y", real, shape)],
        [onnx.numpy_helper.from_array(np.array(shape, np.int64), "shape")],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    inputs = {"x": np.arange(36, dtype=np.float32).reshape(1, 3, 4, 3)}
    expected = load_runtime(model).run(inputs)["y"]
    normalized = normalize_graph(model, Path("upsampling.onnx"))
    assert ("Resize" in [node.op_type for node in normalized.graph.node]) == is_fused
    np.testing.assert_array_equal(load_runtime(normalized).run(inputs)["y"], expected)

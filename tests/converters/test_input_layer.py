import numpy as np
import pytest

from edgepose.runtimes.engines import has_int8_headroom, open_runtime

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

SHAPE = (1, 4, 8, 8)
KERNEL = np.array([[127, -127, 64, 64], [-28, -100, 3, 50]], np.int8)


def build_model(offset, weights=KERNEL):
    """Builds Q/DQ int8 for a 1x1 convolution of `image / 127.5 + offset`."""
    nodes, constants = [], {}

    def add_node(op_type, *inputs, **attributes):
        names = [value if isinstance(value, str) else f"c{len(nodes)}_{index}" for index, value in enumerate(inputs)]
        constants.update({name: value for name, value in zip(names, inputs, strict=True) if name is not value})
        nodes.append(onnx.helper.make_node(op_type, names, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def requantize(tensor, scale, zero_point):
        parameters = np.float32(scale), np.uint8(zero_point)
        return add_node("DequantizeLinear", add_node("QuantizeLinear", tensor, *parameters), *parameters)

    def add_scalar(value):
        return add_node("DequantizeLinear", np.int8(np.sign(value)), np.float32(abs(value)), np.int8(0))

    tensor = requantize(add_node("Mul", requantize("image", 1, 0), add_scalar(1 / 127.5)), 1 / 127.5, 0)
    tensor = requantize(add_node("Add", tensor, add_scalar(offset)), 1 / 127.5, 128)
    scales = np.full(2, 1 / 127, np.float32)
    kernel = add_node("DequantizeLinear", weights[..., None, None], scales, np.zeros(2, np.int8), axis=0)
    output = requantize(add_node("Conv", tensor, kernel), 1 / 25, 128)
    graph = onnx.helper.make_graph(
        nodes,
        "stem",
        [onnx.helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, SHAPE)],
        [onnx.helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, (1, 2, 8, 8))],
        [onnx.numpy_helper.from_array(np.array(value), name) for name, value in constants.items()],
    )
    return onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 17)])


@pytest.mark.parametrize(("offset", "is_bypassed"), [(-1.0, True), (-1.1, False)])
def test_optimized_input_layer_preserves_results_for_bright_pixels(tmp_path, offset, is_bypassed):
    from edgepose.converters.graph.input_layer import bypass_input_rescaling
    from edgepose.converters.graph.saturation import mark_headroom

    model, path = build_model(offset), tmp_path / "stem.onnx"
    bypass_input_rescaling(model.graph)
    mark_headroom(model)
    onnx.checker.check_model(model)
    onnx.save(model, path)
    assert ("Mul" not in [node.op_type for node in model.graph.node]) == is_bypassed
    assert has_int8_headroom(path)

    image = np.random.default_rng(0).integers(200, 256, SHAPE, np.uint8)
    [actual] = open_runtime("onnxruntime", path).run({"image": image}).values()
    np.testing.assert_allclose(actual, np.einsum("oc,nchw->nohw", KERNEL / 127, image / 127.5 + offset), atol=0.06)


def test_graph_that_can_saturate_is_not_marked():
    from edgepose.converters.graph.saturation import mark_headroom

    model = build_model(-1.0, np.array([[0, 0, 0, 0], [0, 0, -65, -64]], np.int8))
    mark_headroom(model)
    assert not model.metadata_props

"""Each translated ONNX operator gives ONNX Runtime's result on LiteRT."""

import numpy as np
import pytest

from edgepose.runtimes.engines import open_runtime
from tests.converters.tiny import onnx

pytest.importorskip("tensorflow")

from edgepose.converters.graph.onnx_graph import load_runtime, normalize_graph
from edgepose.converters.graph.onnx_to_tflite import translate_model

RNG = np.random.default_rng(0)
# ONNX text for the operators from `x`, a (1, 4, 8, 12) feature map, to `y`; and the shapes of their weights.
BLOCKS = {
    "strided conv": ("y = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w)", {"w": (5, 4, 3, 3)}),
    "depthwise conv": ("y = Conv <group = 4, dilations = [2, 2], pads = [2, 2, 2, 2]> (x, w)", {"w": (8, 1, 3, 3)}),
    "grouped conv": ("y = Conv <group = 2> (x, w)", {"w": (6, 2, 3, 3)}),
    "deconv": ("y = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1], group = 2> (x, w)", {"w": (4, 3, 4, 4)}),
    "cropped deconv": (
        "y = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 1]> (x, w, b)",
        {"w": (4, 3, 3, 3), "b": (3,)},
    ),
    "pools": (
        "a = Relu (x) b = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (a)"
        " y = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (b)",
        {},
    ),
    "relu of a shared tensor": ("a = Relu (x) y = Sub (a, x)", {}),
    "excitation": (
        "a = GlobalAveragePool (x) b = HardSigmoid (a) c = Mul (x, b) y = PRelu (c, w)",
        {"w": (4, 1, 1)},
    ),
    "shuffle": (
        "a, b = Split <axis = 1> (x) c = Concat <axis = 1> (b, a) s = Constant <value_ints = [1, 2, 2, 8, 12]> ()"
        " d = Reshape (c, s) e = Transpose <perm = [0, 2, 1, 3, 4]> (d) t = Shape (x) y = Reshape (e, t)",
        {},
    ),
    "resize": (
        "s = Constant <value_floats = [1.0, 1.0, 2.0, 2.0]> ()"
        ' a = Resize <mode = "linear"> (x, , s) y = Resize (a, , s)',
        {},
    ),
    "slice and pad": (
        "s = Constant <value_ints = [1]> () e = Constant <value_ints = [-2]> () k = Constant <value_ints = [2]> ()"
        " a = Slice (x, s, e, k, k) p = Constant <value_ints = [0, 1, 0, 2, 0, 0, 1, 0]> () y = Pad (a, p)",
        {},
    ),
    "channels-last softmax": ("a = Transpose <perm = [0, 2, 3, 1]> (x) y = Softmax <axis = 1> (a)", {}),
    "dense head": ("a = Flatten (x) y = Gemm <transB = 1> (a, w, b)", {"w": (7, 384), "b": (7,)}),
    "attention": ("a = Transpose <perm = [0, 1, 3, 2]> (x) b = MatMul (x, a) y = ArgMax <axis = 2> (b)", {}),
}


def build_model(text, weight_shapes, tmp_path):
    output_type = "int64" if "ArgMax" in text else "float"
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> block (float[1, 3, 8, 12] image) => ({output_type}[] y)'
        f" {{ x = Conv (image, stem) {text} }}"
    )
    for name, shape in {"stem": (4, 3, 1, 1), **weight_shapes}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(RNG.normal(size=shape).astype(np.float32), name))
    return normalize_graph(model, tmp_path)


@pytest.mark.parametrize(("text", "weight_shapes"), BLOCKS.values(), ids=BLOCKS)
def test_translated_block_matches_onnx_runtime(text, weight_shapes, tmp_path):
    model, inputs = build_model(text, weight_shapes, tmp_path), {"image": RNG.normal(size=(1, 3, 8, 12)).astype("f4")}
    (tmp_path / "block.tflite").write_bytes(translate_model(model))
    actual = open_runtime("litert", tmp_path / "block.tflite").run(inputs)["y"]
    np.testing.assert_allclose(actual, load_runtime(model).run(inputs)["y"], atol=1e-4, strict=True)


def test_pool_that_zero_padding_would_change_is_not_translated(tmp_path):
    model = build_model("y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (x)", {}, tmp_path)
    with pytest.raises(NotImplementedError, match=r"MaxPool.*padding"):
        translate_model(model)

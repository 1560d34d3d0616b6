"""OpenVINO IR as a source."""

import numpy as np
import pytest

from edgepose.converters.sources.loading import inspect_source
from edgepose.errors import ConversionError, ModelError
from edgepose.model_store.directory import ModelDirectory
from tests.converters.tiny import run_conversion

openvino = pytest.importorskip("openvino")
ops = pytest.importorskip("openvino.opset13")

from edgepose.converters.graph.onnx_graph import load_runtime  # noqa: E402

RNG = np.random.default_rng(0)


def create_weights(*shape):
    return RNG.normal(0, 0.3, shape).astype(np.float32)


BLOCKS = {
    "same padding": lambda x: ops.group_convolution(
        x, create_weights(2, 2, 2, 3, 3), [2, 2], [], [], [1, 1], "same_upper"
    ),
    "transposed": lambda x: ops.convolution_backprop_data(x, create_weights(4, 2, 4, 4), [2, 2], None, [1, 1], [1, 1]),
    "pools": lambda x: ops.avg_pool(
        ops.max_pool(x, [1, 1], [1, 1], [1, 1], [1, 1], [3, 3]).output(0), [2, 2], [1, 1], [1, 1], [3, 3], True
    ),
    "activations": lambda x: ops.hsigmoid(ops.swish(ops.hswish(ops.prelu(ops.clamp(x, -1, 6), create_weights(4))))),
    "shuffle": lambda x: ops.shuffle_channels(ops.concat(ops.variadic_split(x, 1, [1, 3]).outputs()[::-1], 1), 1, 2),
    "strided slice": lambda x: ops.strided_slice(
        x, [0, -1, 1, 0], [0, 0, 6, 0], [1, 1, 2, -1], [1, 0, 0, 1], [1, 0, 0, 1], [0] * 4, [0, 1, 0, 0], [0] * 4
    ),
    "resize by computed shape": lambda x: ops.interpolate(
        x, ops.multiply(ops.gather(ops.shape_of(x), [2, 3], 0), np.int64(2)), "linear_onnx", "sizes", axes=[2, 3]
    ),
    "dense head": lambda x: ops.softmax(
        ops.matmul(
            ops.reduce_mean(ops.pad(x, [0, 0, 1, 2], [0, 0, 0, 1], "constant"), [2, 3]),
            create_weights(5, 4),
            False,
            True,
        ),
        1,
    ),
}


def save_block(block, path):
    image = ops.parameter([-1, 3, 8, 12], np.float32, name="image")
    features = ops.convolution(image, create_weights(4, 3, 1, 1), [1, 1], [0, 0], [0, 0], [1, 1])
    openvino.save_model(openvino.Model([block(features)], [image]), path)
    return path


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_translation_to_onnx_matches_openvino(block, tmp_path):
    source, _ = inspect_source(save_block(block, tmp_path / "block.xml")).load({}, "test")
    tensor = 5 * create_weights(1, 3, 8, 12)
    [(name, expected)] = source.run(tensor).items()
    np.testing.assert_allclose(load_runtime(source.to_onnx()).run({"image": tensor})[name], expected, atol=1e-4)


def test_untranslatable_operator_is_named(tmp_path):
    source, _ = inspect_source(save_block(ops.atanh, tmp_path / "block.xml")).load({}, "test")
    with pytest.raises(ConversionError, match=r"Atanh operator.*--to openvino"):
        source.to_onnx()


def test_ir_is_imported_unchanged_and_converts_to_int8(model, photos, tmp_path, out):
    network = openvino.convert_model(model)
    network.set_rt_info("MIT", ["model_info", "license"])
    openvino.save_model(network, tmp_path / "tiny.xml")
    assert run_conversion(tmp_path / "tiny.xml", "openvino", out).precision == "fp16"
    assert run_conversion(tmp_path / "tiny.xml", "onnx", out, "int8", photos).comparison.drift.mean < 1
    directory = ModelDirectory.read(out)
    assert [directory.verify_artifact(artifact).name for artifact in directory.manifest.artifacts] == [
        "model_fp16.xml",
        "model_int8.onnx",
    ]
    assert directory.manifest.license == "MIT"


def test_missing_weights_or_other_xml_is_named(tmp_path):
    path = save_block(ops.relu, tmp_path / "block.xml")
    path.write_text("<annotations/>")
    with pytest.raises(ModelError, match=r"cannot parse the OpenVINO model .*block\.xml"):
        inspect_source(path)
    path.with_suffix(".bin").unlink()
    with pytest.raises(ModelError, match=r"block\.bin: No such file"):
        inspect_source(path)

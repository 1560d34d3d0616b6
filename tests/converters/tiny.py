"""A tiny network with stable outputs: its four joints are the centers of four color regions."""

import cv2
import numpy as np
import pytest

from edgepose.converters.conversion import Request, convert
from edgepose.runtimes.engines import silence_telemetry
from tests.support import PORTRAIT

silence_telemetry()
onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

WIDTH, HEIGHT, JOINTS = 48, 64, 4
# Orange, white, skin and bright red, from RGB in 0..1.
COLORS = np.array([[2, 0, -2], [1, 1, 1], [1.5, 1, -1], [3, -1, -1]], np.float32)
THRESHOLDS = np.array([-0.5, -1.9, -1.0, -0.9], np.float32)
BLUR = np.outer(*[cv2.getGaussianKernel(9, 2.5)] * 2).astype(np.float32)
CELLS = (np.stack(np.meshgrid(np.arange(WIDTH // 2), np.arange(HEIGHT // 2)), 2).reshape(-1, 2) + 0.5) * 2


def write_onnx_model(path, head="heatmap", shape=("batch", 3, HEIGHT, WIDTH), quiet=1.0, between=None, gain=1 / 255):
    """As PyTorch writes it: NCHW, a dynamic batch, an old opset, a batch norm.

    `quiet` scales one channel down in its producer and up in its consumer; `between` is an operator between the two.
    """
    constants, nodes = {}, []

    def add_node(kind, *inputs, name=None, **options):
        name = name or f"{kind.lower()}{len(nodes)}"
        names = [value if isinstance(value, str) else f"{name}.{index}" for index, value in enumerate(inputs)]
        constants.update({key: value for key, value in zip(names, inputs, strict=True) if not isinstance(value, str)})
        nodes.append(onnx.helper.make_node(kind, names, [name], name, **options))
        return name

    def to_float32(values):
        return np.asarray(values, np.float32)

    levels, ones = to_float32([quiet, 1, 1, 1]), np.ones(JOINTS, np.float32)
    x = add_node(
        "Conv", "input", to_float32(COLORS[..., None, None] * np.full((2, 2), gain / 4)), name="color", strides=[2, 2]
    )
    x = add_node("Relu", add_node("BatchNormalization", x, levels, THRESHOLDS * levels, 0 * ones, ones))
    x = add_node(between, x, name="between") if between else x
    x = add_node("Conv", x, BLUR / levels[:, None, None, None], name="blur", group=JOINTS, pads=[4] * 4)
    x = add_node("Conv", x, to_float32(np.eye(JOINTS) * 2)[..., None, None], name="maps")
    outputs = [x]
    if head == "simcc":
        outputs = [
            add_node("ReduceMax", x, name=name, axes=[axis], keepdims=0) for name, axis in (("down", 3), ("along", 2))
        ]
    elif head in ("xy", "yx"):
        mass = add_node(
            "Softmax",
            add_node("Reshape", add_node("Mul", x, to_float32(10)), np.array([-1, JOINTS, len(CELLS)])),
            axis=2,
        )
        outputs = [add_node("MatMul", mass, to_float32(CELLS if head == "xy" else (CELLS / (WIDTH, HEIGHT))[:, ::-1]))]
    describe = onnx.helper.make_tensor_value_info
    graph = onnx.helper.make_graph(
        nodes,
        "tiny",
        [describe("input", onnx.TensorProto.FLOAT, shape)],
        [describe(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [onnx.numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 11)], ir_version=6)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


def write_keras_model(path, size=(HEIGHT, WIDTH), quiet=1.0, between=None):
    """The same heatmaps, with a nested model as a backbone."""
    keras = pytest.importorskip("keras")
    layers = keras.layers
    color, norm = layers.Conv2D(JOINTS, 2, 2, use_bias=False), layers.BatchNormalization(epsilon=1e-5)
    blur, maps = layers.DepthwiseConv2D(9, padding="same", use_bias=False), layers.Conv2D(JOINTS, 1, name="maps")
    backbone = keras.Sequential(
        [keras.Input((*size, 3)), layers.Normalization(mean=0, variance=255**2), color, norm, layers.ReLU()]
    )
    image = keras.Input((*size, 3))
    features = layers.Activation(between.lower())(backbone(image)) if between else backbone(image)
    model, levels = keras.Model(image, maps(blur(features))), np.array([quiet, 1, 1, 1])
    color.kernel.assign(COLORS.T * np.full((2, 2, 1, 1), 1 / 4))
    norm.gamma.assign(levels)
    norm.beta.assign(THRESHOLDS * levels)
    blur.kernel.assign(BLUR[..., None, None] * (1 / levels[:, None]))
    maps.kernel.assign(2 * np.eye(JOINTS)[None, None])
    model.save(path)
    return path


def write_portraits(directory, count=12):
    directory.mkdir()
    photo = cv2.imread(str(PORTRAIT))
    for index in range(count):
        cv2.imwrite(str(directory / f"{index}.jpg"), cv2.resize(photo[:, 4 * index :], None, fx=0.5, fy=0.5))
    return directory


def run_conversion(model, target, out, precision=None, calibration=None, **options):
    if precision == "int8" and getattr(model, "suffix", ""):
        # The tiny network's peaks are broad, so another processor's rounding may move a few of them.
        options.setdefault("min_agreement", 0.9)
    return convert(Request(model, target, out, precision, calibration, **options))

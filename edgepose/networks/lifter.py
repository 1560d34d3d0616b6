"""The lifter network: a gated residual MLP from a window of 2D joints to 3D joints."""

import keras
from keras import layers, ops

from edgepose.keypoints.skeleton import COCO
from edgepose.keypoints.specs import Decoding
from edgepose.model_store.manifest import Manifest
from edgepose.networks.blocks import Tensor
from edgepose.spatial.window import FEATURE_COUNT, FEATURE_SIZES, SPREAD_GAIN

MANIFEST = Manifest("lifter", "lifter", Decoding("lifter"), skeleton=COCO)
WIDTH, HIDDEN, BLOCKS = 192, 144, 5
# The typical distance of a standing body's joints from their center.
_TYPICAL_SPREAD_M = 0.45


def _build_block(x: Tensor, name: str) -> Tensor:
    # The product expresses geometry with few weights, such as a depth that is a length times a sine.
    gate = layers.Dense(HIDDEN, activation="silu", name=f"{name}_gate")(x)
    value = layers.Dense(HIDDEN, activation="tanh", name=f"{name}_value")(x)
    return x + layers.Dense(WIDTH, kernel_initializer="zeros", name=f"{name}_out")(gate * value)


def build_model(manifest: Manifest = MANIFEST) -> keras.Model:
    """Builds a randomly initialized lifter.

    It predicts each joint's depth and a small correction to its ray, so the result projects onto the input.

    Args:
        manifest: Supplies the model's name.

    Returns:
        A model from "window" (batch, FEATURES) to "joints" (batch, 17, 3), in meters in the virtual camera's frame.
    """
    joint_count = len(COCO)
    window = keras.Input((FEATURE_COUNT,), name="window")
    x = layers.Dense(WIDTH, name="embed")(window)
    for index in range(BLOCKS):
        x = _build_block(x, f"block{index}")

    def build_output(name: str, size: int, gain: float) -> Tensor:
        return gain * layers.Dense(size, kernel_initializer="zeros", name=name)(x)

    points = window[:, : FEATURE_SIZES["points"]] + build_output("correction", 2 * joint_count, 0.1)
    spread = window[:, -2:-1] / SPREAD_GAIN
    z = _TYPICAL_SPREAD_M * ops.exp(build_output("scale", 1, 0.05)) / spread + build_output("depth", joint_count, 0.1)
    xy_scale = spread * z
    joints = ops.stack([points[:, :joint_count] * xy_scale, points[:, joint_count:] * xy_scale, z], axis=2)
    return keras.Model(window, {"joints": joints}, name=manifest.name)

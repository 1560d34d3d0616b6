"""Stacked hourglass (Newell, Yang and Deng, 2016), to features at stride 4.

Every stack but the last predicts heatmaps that feed the next stack, and that training supervises.
"""

from keras import layers

from edgepose.networks.blocks import Tensor, apply_batch_norm, conv_block
from edgepose.networks.heads import INTERMEDIATE_PREFIX, build_output_maps
from edgepose.networks.rewrites import NearestUpsample

WIDTH = 256
DEPTH = 4  # the number of times that an hourglass halves the resolution


def build_hourglass_2(x: Tensor, joint_count: int) -> Tensor:
    """Builds two stacked hourglasses."""
    return _build_stacks(x, joint_count, 2)


def build_hourglass_8(x: Tensor, joint_count: int) -> Tensor:
    """Builds eight stacked hourglasses."""
    return _build_stacks(x, joint_count, 8)


def _build_stacks(x: Tensor, joint_count: int, stack_count: int) -> Tensor:
    x = _build_residual(conv_block(x, "stem", 64, 7, 2, "relu", use_bias=True), "stem_0", WIDTH // 2)
    x = _build_residual(_build_residual(layers.MaxPooling2D(name="stem_pool")(x), "stem_1"), "stem_2")
    for stack in range(stack_count):
        name = f"stack{stack}"
        features = _build_residual(_build_hourglass(x, name, DEPTH), f"{name}_out")
        features = conv_block(features, f"{name}_features", WIDTH, activation="relu", use_bias=True)
        if stack < stack_count - 1:
            (heatmaps,) = build_output_maps(features, **{f"{INTERMEDIATE_PREFIX}{stack}": joint_count}).values()
            from_features = layers.Conv2D(WIDTH, 1, name=f"{name}_from_features")(features)
            from_heatmaps = layers.Conv2D(WIDTH, 1, name=f"{name}_from_heatmaps")(heatmaps)
            x = layers.Add(name=f"{name}_add")([x, from_features, from_heatmaps])
    return features


def _build_hourglass(x: Tensor, name: str, depth: int) -> Tensor:
    prefix = f"{name}_level{depth}"
    y = _build_residual(layers.MaxPooling2D(name=f"{prefix}_pool")(x), f"{prefix}_down")
    y = _build_hourglass(y, name, depth - 1) if depth > 1 else _build_residual(y, f"{prefix}_center")
    y = NearestUpsample(2, name=f"{prefix}_upsample")(_build_residual(y, f"{prefix}_up"))
    return layers.Add(name=f"{prefix}_add")([_build_residual(x, f"{prefix}_skip"), y])


def _build_residual(x: Tensor, name: str, width: int = WIDTH) -> Tensor:
    """Builds a pre-activation bottleneck block."""
    y = apply_batch_norm(x, f"{name}_in", "relu")
    y = conv_block(y, f"{name}_conv1", width // 2, activation="relu", use_bias=True)
    y = conv_block(y, f"{name}_conv2", width // 2, 3, activation="relu", use_bias=True)
    y = layers.Conv2D(width, 1, name=f"{name}_conv3")(y)
    shortcut = x if x.shape[-1] == width else layers.Conv2D(width, 1, name=f"{name}_shortcut")(x)
    return layers.Add(name=f"{name}_add")([shortcut, y])

"""MobileNet backbones with a skip-concatenation decoder. Each maps pixels in -1..1 to features at stride 8."""

import re
from collections.abc import Container, Sequence

from keras import layers

from edgepose.networks.blocks import Activation, Tensor, conv_block, inverted_residual, upsample

# For each stage, its blocks: width, expansion, kernel, stride, pre_kernel
V4_SMALL = {
    2: [(96, 3, 5, 2, 5), *[(96, 2, 3, 1, 0)] * 4, (96, 4, 0, 1, 3)],
    3: [(128, 6, 3, 2, 3), (128, 4, 5, 1, 5), (128, 4, 5, 1, 0), (128, 3, 5, 1, 0), *[(128, 4, 3, 1, 0)] * 2],
}
# For each stage: expansion, width, repeats, stride
V2 = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
LPNET = [(1, 64, 1, 2), (6, 48, 2, 2), (6, 48, 3, 2), (6, 64, 4, 2), (6, 96, 3, 2), (6, 160, 3, 1), (6, 320, 1, 1)]

# For each of timm's block types: layer name suffix -> timm's convolution and batch norm. The last entry identifies it.
_TIMM_BLOCKS: tuple[dict[str | None, tuple[str, str]], ...] = (
    {
        "pre": ("dw_start.conv", "dw_start.bn"),
        "expand": ("pw_exp.conv", "pw_exp.bn"),
        "depthwise": ("dw_mid.conv", "dw_mid.bn"),
        "project": ("pw_proj.conv", "pw_proj.bn"),
    },
    {"expand": ("conv_pw", "bn1"), "depthwise": ("conv_dw", "bn2"), "project": ("conv_pwl", "bn3")},
    {"depthwise": ("conv_dw", "bn1"), "project": ("conv_pw", "bn2")},
    {None: ("conv", "bn1")},
)


def build_mobilenet_v4_small(x: Tensor) -> Tensor:
    """Builds MobileNetV4-conv-small (Qin et al., 2024) and a decoder to 64 channels."""
    x = conv_block(conv_block(conv_block(x, "stem", 32, 3, 2), "b0_0", 32, 3, 2), "b0_1", 32)
    x = conv_block(conv_block(x, "b1_0", 96, 3, 2), "b1_1", 64)
    features = [x]
    for stage, blocks in V4_SMALL.items():
        for index, block in enumerate(blocks):
            x = inverted_residual(x, f"b{stage}_{index}", *block)
        features.append(x)
    return _build_decoder(features, width=128, depth=2)


def build_mobilenet_v2(x: Tensor) -> Tensor:
    """Builds MobileNetV2 (Sandler et al., 2018) and a decoder to 80 channels."""
    stages = _build_stages(conv_block(x, "stem", 32, 3, 2), V2, "relu6")
    return _build_decoder([stages[2], stages[4], conv_block(stages[6], "reduce32", 160)], width=160, depth=3)


def build_lpnet(x: Tensor) -> Tensor:
    """Builds MobileHumanPose (Choi, Choi and Kim, 2021) in its default configuration, which reaches stride 64."""
    stages = _build_stages(conv_block(x, "stem", 48, 3, 2, "prelu"), LPNET, "prelu")
    x = conv_block(stages[-1], "widen", 2048, activation="prelu")
    for step, skip in enumerate((stages[4], stages[3], stages[2])):
        name = f"up{step}"
        x = _merge_skip(x, skip, f"{name}_squeeze", skip.shape[-1], "prelu")
        x = upsample(conv_block(x, name, 256, 3, activation="prelu"), name)
    return x


def get_timm_names(layer_name: str, keys: Container[str]) -> tuple[str, str] | None:
    """Returns timm's names of a convolution and its batch norm, or None if the layer has no pretrained weights."""
    if layer_name == "stem":
        return "conv_stem", "bn1"
    if not (match := re.fullmatch(r"b(\d+)_(\d+)(?:_(pre|expand|depthwise|project))?", layer_name)):
        return None
    block = f"blocks.{match[1]}.{match[2]}"
    names = next(names for names in _TIMM_BLOCKS if f"{block}.{list(names.values())[-1][0]}.weight" in keys)
    convolution, norm = names[match[3]]
    return f"{block}.{convolution}", f"{block}.{norm}"


def _build_stages(x: Tensor, table: Sequence[tuple[int, int, int, int]], activation: Activation) -> list[Tensor]:
    stages = []
    for stage, (expansion, width, repeats, stride) in enumerate(table):
        for index in range(repeats):
            x = inverted_residual(
                x, f"b{stage}_{index}", width, expansion, 3, 1 if index else stride, activation=activation
            )
        stages.append(x)
    return stages


def _merge_skip(x: Tensor, skip: Tensor, name: str, width: int, activation: Activation = "relu6") -> Tensor:
    return conv_block(layers.Concatenate(name=f"{name}_join")([x, skip]), name, width, activation=activation)


def _build_decoder(features: Sequence[Tensor], width: int, depth: int) -> Tensor:
    stride8, stride16, stride32 = features
    x = _merge_skip(upsample(stride32, "merge16"), stride16, "merge16", width)
    for index in range(depth):
        x = inverted_residual(x, f"d16_{index}", width, 3, 5)
    x = _merge_skip(upsample(conv_block(x, "reduce16", width // 2), "merge8"), stride8, "merge8", width // 2)
    for index in range(depth - 1):
        x = conv_block(x, f"d8_{index}", width // 2, 3)
    return x

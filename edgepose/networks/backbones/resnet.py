"""SimpleBaseline (Xiao, Wu and Wei, 2018): a ResNet and three transposed convolutions, to features at stride 4."""

import re
from collections.abc import Callable, Container, Sequence

from keras import layers

from edgepose.networks.blocks import Activation, Tensor, apply_batch_norm, conv_block

DECODER_WIDTH = 256


def build_simplebaseline_18(x: Tensor) -> Tensor:
    """Builds SimpleBaseline on ResNet-18."""
    return _build_simplebaseline(x, (2, 2, 2, 2), build_basic_block)


def build_simplebaseline_50(x: Tensor) -> Tensor:
    """Builds SimpleBaseline on ResNet-50."""
    return _build_simplebaseline(x, (3, 4, 6, 3), build_bottleneck_block)


def build_basic_block(x: Tensor, name: str, width: int, stride: int = 1) -> Tensor:
    """Builds a residual block of two 3x3 convolutions, with `width` output channels."""
    y = _conv(x, f"{name}_conv1", width, 3, stride)
    return _add_shortcut(x, _conv(y, f"{name}_conv2", width, 3, activation=None), name, stride)


def build_bottleneck_block(x: Tensor, name: str, width: int, stride: int = 1) -> Tensor:
    """Builds a residual block of 1x1, 3x3 and 1x1 convolutions, with `4 * width` output channels."""
    y = _conv(_conv(x, f"{name}_conv1", width), f"{name}_conv2", width, 3, stride)
    return _add_shortcut(x, _conv(y, f"{name}_conv3", 4 * width, activation=None), name, stride)


def get_timm_names(layer_name: str, keys: Container[str]) -> tuple[str, str] | None:
    """Returns timm's names of a convolution and its batch norm, or None if the layer has no pretrained weights."""
    if layer_name == "stem":
        return "conv1", "bn1"
    if not (match := re.fullmatch(r"b(\d)_(\d+)_(?:conv(\d)|shortcut)", layer_name)):
        return None
    block = f"layer{match[1]}.{match[2]}"
    if match[3]:
        return f"{block}.conv{match[3]}", f"{block}.bn{match[3]}"
    return f"{block}.downsample.0", f"{block}.downsample.1"


def _build_simplebaseline(
    x: Tensor, block_counts: Sequence[int], build_block: Callable[[Tensor, str, int, int], Tensor]
) -> Tensor:
    # Zero padding is neutral for a max pool after a ReLU.
    x = layers.ZeroPadding2D(1, name="stem_pool_pad")(_conv(x, "stem", 64, 7, 2))
    x = layers.MaxPooling2D(3, 2, name="stem_pool")(x)
    for stage, block_count in enumerate(block_counts, 1):
        for index in range(block_count):
            x = build_block(x, f"b{stage}_{index}", 32 * 2**stage, 2 if stage > 1 and not index else 1)
    for index in range(3):
        x = layers.Conv2DTranspose(DECODER_WIDTH, 4, 2, padding="same", use_bias=False, name=f"up{index}")(x)
        x = apply_batch_norm(x, f"up{index}", "relu")
    return x


def _conv(
    x: Tensor, name: str, width: int, kernel: int = 1, stride: int = 1, activation: Activation = "relu"
) -> Tensor:
    """Pads symmetrically, as PyTorch does. At stride 2, "same" padding would shift a block against its shortcut."""
    if stride == 1 or kernel == 1:
        return conv_block(x, name, width, kernel, stride, activation)
    x = layers.ZeroPadding2D(kernel // 2, name=f"{name}_pad")(x)
    return conv_block(x, name, width, kernel, stride, activation, padding="valid")


def _add_shortcut(x: Tensor, residual: Tensor, name: str, stride: int) -> Tensor:
    if x.shape != residual.shape:
        x = _conv(x, f"{name}_shortcut", residual.shape[-1], 1, stride, None)
    return layers.ReLU(name=f"{name}_act")(layers.Add(name=f"{name}_add")([x, residual]))

"""Lite-HRNet (Yu et al., 2021): parallel branches at strides 4 to 32, to features at stride 4."""

from collections.abc import Callable, Sequence

from keras import layers

from edgepose.networks.backbones.hrnet import fuse_branches
from edgepose.networks.blocks import Activation, Tensor, conv_block, upsample
from edgepose.networks.rewrites import AveragePool, ChannelSelect, NearestUpsample

WIDTHS = (40, 80, 160, 320)
# Transforms left half of each branch's channels; the right half passes through.
Block = Callable[[list[Tensor], str], list[Tensor]]


def build_lite_hrnet_18(x: Tensor) -> Tensor:
    """Builds Lite-HRNet-18."""
    return _build_lite_hrnet(x, (2, 4, 2), _build_channel_weighting_block)


def build_lite_hrnet_30(x: Tensor) -> Tensor:
    """Builds Lite-HRNet-30."""
    return _build_lite_hrnet(x, (3, 8, 3), _build_channel_weighting_block)


def build_wider_naive_18(x: Tensor) -> Tensor:
    """Builds Wider Naive Lite-HRNet-18, which has ShuffleNetV2 units in place of the gates."""
    return _build_lite_hrnet(x, (2, 4, 2), _build_shuffle_unit)


def _build_lite_hrnet(x: Tensor, module_counts: Sequence[int], block: Block) -> Tensor:
    stem = _build_stem(x)
    branches = [_separable_conv(stem, "enter0", WIDTHS[0])]
    for stage, count in enumerate(module_counts, 1):
        branches.append(_separable_conv(branches[-1] if stage > 1 else stem, f"enter{stage}", WIDTHS[stage], stride=2))
        for module in range(count):
            branches = _build_module(branches, f"s{stage}_{module}", block)
    x = _separable_conv(branches[-1], "head3", WIDTHS[2])
    for level in (2, 1, 0):
        name = f"head{level}"
        x = _separable_conv(
            layers.Add(name=f"{name}_add")([upsample(x, name), branches[level]]), name, WIDTHS[max(level - 1, 0)]
        )
    return x


def _build_channel_weighting_block(halves: list[Tensor], name: str) -> list[Tensor]:
    """Builds conditional channel weighting: cross-resolution and spatial gates in place of 1x1 convolutions."""
    factors = [2**level for level in reversed(range(len(halves)))]
    pooled = [
        AveragePool(factor, name=f"{name}_pool{factor}")(x) for x, factor in zip(halves[:-1], factors, strict=False)
    ]
    summary = layers.Concatenate(name=f"{name}_summary")([*pooled, halves[-1]])
    summary = conv_block(summary, f"{name}_reduce", summary.shape[-1] // 8, activation="relu")
    weighted = []
    for level, (x, factor) in enumerate(zip(halves, factors, strict=True)):
        prefix, width = f"{name}_{level}", x.shape[-1]
        # One convolution per branch equals the paper's single convolution followed by an uneven split.
        gate = conv_block(summary, f"{prefix}_gate", width, activation="sigmoid")
        gate = NearestUpsample(factor, name=f"{prefix}_gate_up")(gate) if factor > 1 else gate
        x = conv_block(
            layers.Multiply(name=f"{prefix}_gated")([x, gate]), f"{prefix}_depthwise", None, 3, activation=None
        )
        gate = layers.GlobalAveragePooling2D(keepdims=True, name=f"{prefix}_mean")(x)
        gate = layers.Conv2D(width // 4, 1, activation="relu", name=f"{prefix}_squeeze")(gate)
        gate = layers.Conv2D(width, 1, activation="sigmoid", name=f"{prefix}_excite")(gate)
        weighted.append(layers.Multiply(name=f"{prefix}_excited")([x, gate]))
    return weighted


def _build_shuffle_unit(halves: list[Tensor], name: str) -> list[Tensor]:
    """Builds the ShuffleNetV2 unit of the Naive variants."""
    return [
        _separable_conv(
            conv_block(x, f"{name}_{level}_in", x.shape[-1], activation="relu"), f"{name}_{level}", x.shape[-1]
        )
        for level, x in enumerate(halves)
    ]


def _separable_conv(x: Tensor, name: str, width: int, stride: int = 1, activation: Activation = "relu") -> Tensor:
    return conv_block(
        conv_block(x, f"{name}_depthwise", None, 3, stride, None), f"{name}_pointwise", width, activation=activation
    )


def _split_channels(x: Tensor, name: str, shuffle: bool) -> list[Tensor]:
    return [ChannelSelect(shuffle, half, name=f"{name}_half{half}")(x) for half in (0, 1)]


def _build_stem(x: Tensor) -> Tensor:
    left, right = _split_channels(conv_block(x, "stem", 32, 3, 2, "relu"), "stem", shuffle=False)
    left = _separable_conv(left, "stem_0", 16, stride=2)
    right = _separable_conv(conv_block(right, "stem_1_expand", 32, activation="relu"), "stem_1", 16, stride=2)
    return ChannelSelect(shuffle=True, name="stem_shuffle")(layers.Concatenate(name="stem_join")([left, right]))


def _build_module(branches: list[Tensor], name: str, block: Block) -> list[Tensor]:
    for index in range(2):
        prefix = f"{name}_block{index}"
        # The shuffle that ends the first block is fused with the split that begins the second.
        pairs = [_split_channels(x, f"{prefix}_{level}", shuffle=index > 0) for level, x in enumerate(branches)]
        transformed = block([pair[1] for pair in pairs], prefix)
        branches = [
            layers.Concatenate(name=f"{prefix}_{level}_join")([pair[0], transformed[level]])
            for level, pair in enumerate(pairs)
        ]
    branches = [ChannelSelect(shuffle=True, name=f"{name}_shuffle{level}")(x) for level, x in enumerate(branches)]
    return fuse_branches(branches, name, _downsample)


def _downsample(x: Tensor, name: str, width: int, activation: Activation) -> Tensor:
    return _separable_conv(x, name, width, 2, activation)

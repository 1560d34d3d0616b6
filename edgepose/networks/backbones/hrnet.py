"""HRNet (Sun et al., 2019): parallel residual branches at strides 4 to 32, to features at stride 4."""

from collections.abc import Callable

from keras import layers

from edgepose.networks.backbones.resnet import build_basic_block, build_bottleneck_block
from edgepose.networks.blocks import Activation, Tensor, conv_block
from edgepose.networks.rewrites import NearestUpsample

WIDTHS = (32, 64, 128, 256)
MODULE_COUNTS = (1, 4, 3)  # for the stages with 2, 3 and 4 branches
BLOCKS_PER_BRANCH = 4
Downsample = Callable[[Tensor, str, int, Activation], Tensor]  # (input, name, width, activation) -> half resolution


def build_hrnet_w32(x: Tensor) -> Tensor:
    """Builds HRNet-W32."""
    stem = _downsample(_downsample(x, "stem", 64), "stem_1", 64)
    for index in range(BLOCKS_PER_BRANCH):
        stem = build_bottleneck_block(stem, f"s0_{index}", 64)
    branches = [conv_block(stem, "enter0", WIDTHS[0], 3, activation="relu")]
    for stage, module_count in enumerate(MODULE_COUNTS, 1):
        branches.append(_downsample(branches[-1] if stage > 1 else stem, f"enter{stage}", WIDTHS[stage]))
        for module in range(module_count):
            name = f"s{stage}_{module}"
            for index in range(BLOCKS_PER_BRANCH):
                branches = [
                    build_basic_block(branch, f"{name}_block{index}_{level}", WIDTHS[level])
                    for level, branch in enumerate(branches)
                ]
            # The last module's lower-resolution outputs are unused, so they are not part of the model.
            branches = fuse_branches(branches, name, _downsample)
    return branches[0]


def fuse_branches(branches: list[Tensor], name: str, downsample: Downsample) -> list[Tensor]:
    """Adds every branch to every other, after converting its resolution and width.

    Args:
        branches: Feature maps, each with half the resolution of the previous one.
        name: The prefix of the layer names.
        downsample: Builds the layers that halve the resolution.

    Returns:
        Maps of the same shapes.
    """

    def resample(source: int, target: int) -> Tensor:
        x, prefix, width = branches[source], f"{name}_fuse{source}{target}", branches[target].shape[-1]
        if source > target:
            x = conv_block(x, prefix, width, activation=None)
            return NearestUpsample(2 ** (source - target), name=f"{prefix}_up")(x)
        for level in range(source + 1, target):
            x = downsample(x, f"{prefix}_{level}", x.shape[-1], "relu")
        return downsample(x, f"{prefix}_{target}", width, None) if source < target else x

    levels, fused = range(len(branches)), []
    for target in levels:
        total = layers.Add(name=f"{name}_fuse{target}_add")([resample(source, target) for source in levels])
        fused.append(layers.ReLU(name=f"{name}_fuse{target}_act")(total))
    return fused


def _downsample(x: Tensor, name: str, width: int, activation: Activation = "relu") -> Tensor:
    return conv_block(x, name, width, 3, 2, activation)

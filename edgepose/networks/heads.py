"""Output layers. Decoding stays on the host, because argmax and softmax over a map are inaccurate in int8.

Every builder takes the feature map, the joint count K and the input's (width, height), and returns named outputs.
"""

from keras import initializers, layers

from edgepose.networks.blocks import Tensor

SIMCC_WIDTH = 256
# The layers whose output channels are grouped by joint, in skeleton order.
PER_JOINT_LAYERS = ("heatmaps", "offsets", "scores", "depths", "volumes", "simcc_maps")
INTERMEDIATE_PREFIX = "intermediate_heatmaps"  # of the layers in a backbone that training supervises as heatmaps
Outputs = dict[str, Tensor]


def build_output_maps(x: Tensor, bias: float = 0.0, **channel_counts: int) -> Outputs:
    """Returns a 1x1 convolution of `x` for each name in `channel_counts`, with the initial `bias`."""
    # Small initial weights give flat heatmaps, which keeps the first gradients from disturbing a pretrained backbone.
    options = {
        "kernel_initializer": initializers.RandomNormal(stddev=0.01),
        "bias_initializer": initializers.Constant(bias),
    }
    return {name: layers.Conv2D(count, 1, name=name, **options)(x) for name, count in channel_counts.items()}


def build_heatmap_offsets_head(x: Tensor, joint_count: int, size: tuple[int, int]) -> Outputs:
    """Returns maps of heatmap logits (K channels), offsets in cells (2K) and score logits (K)."""
    return build_output_maps(x, heatmaps=joint_count, offsets=2 * joint_count, scores=joint_count)


def build_heatmap_head(x: Tensor, joint_count: int, size: tuple[int, int]) -> Outputs:
    """Returns a map of heatmap logits (K channels)."""
    return build_output_maps(x, heatmaps=joint_count)


def build_simcc_head(x: Tensor, joint_count: int, size: tuple[int, int]) -> Outputs:
    """Returns logits over the input's columns (K, width) and rows (K, height), and score logits (K, 1)."""
    x = layers.Conv2D(joint_count, 1, name="simcc_maps")(x)
    x = layers.Reshape((joint_count, 1, -1), name="simcc_flat")(layers.Permute((3, 1, 2), name="simcc_by_joint")(x))
    x = layers.Conv2D(SIMCC_WIDTH, 1, activation="relu", name="simcc_hidden")(x)
    return {
        name: layers.Reshape((joint_count, bins), name=name)(layers.Conv2D(bins, 1, name=f"{name}_bins")(x))
        for name, bins in {"simcc_x": size[0], "simcc_y": size[1], "scores": 1}.items()
    }


def build_integral_head(x: Tensor, joint_count: int, size: tuple[int, int]) -> Outputs:
    """Returns maps of heatmap logits, depths and score logits (K channels each)."""
    return build_output_maps(x, heatmaps=joint_count, depths=joint_count, scores=joint_count)


def build_volume_head(x: Tensor, joint_count: int, size: tuple[int, int]) -> Outputs:
    """Returns a map with one depth bin per map row for each joint (K x rows channels)."""
    return build_output_maps(x, volumes=joint_count * x.shape[1])


def build_center_boxes_head(x: Tensor, joint_count: int, size: tuple[int, int]) -> Outputs:
    """Returns maps of box score logits (1 channel) and log distances to the box edges (4)."""
    return build_output_maps(x, bias=-4.0, centers=1) | build_output_maps(x, distances=4)

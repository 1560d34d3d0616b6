"""The tables of backbones, heads and presets. Functions are named as "module:function", so Keras is not imported."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ImagenetWeights:
    """Pretrained weights in one of timm's repositories on the Hugging Face Hub."""

    repository: str
    name_mapper: str  # (layer name, timm's keys) -> timm's names of that convolution and its batch norm, or None


@dataclass(frozen=True)
class Backbone:
    """A feature extractor."""

    builder: str  # (pixels in -1..1) -> features
    stride: int = 32  # the largest stride, which must divide the input's width and height
    imagenet: ImagenetWeights | None = None
    learning_rate: float = 4e-3  # the default peak, from ImageNet weights or from scratch
    predicts_heatmaps: bool = False  # if so, the builder also takes the joint count


@dataclass(frozen=True)
class Head:
    """The output layers of a network."""

    builder: str  # (features, joint count, input size) -> named outputs
    decoding: str  # the `Decoding.kind` that reads the outputs
    task: Literal["pose", "detector"] = "pose"


@dataclass(frozen=True)
class Architecture:
    """A key of `BACKBONES` and a key of `HEADS`, as `checkpoint.json` stores them."""

    backbone: str
    head: str


@dataclass(frozen=True)
class Preset:
    """A named architecture and input size."""

    architecture: Architecture
    size: tuple[int, int]  # input width and height
    parent: str | None = None  # the shipped model that initializes a preset with no installed weights


_MOBILENETS = "edgepose.networks.backbones.mobilenets"
_LITE_HRNET = "edgepose.networks.backbones.litehrnet"
_RESNET = "edgepose.networks.backbones.resnet"
_HOURGLASS = "edgepose.networks.backbones.hourglass"

BACKBONES = {
    "mobilenet_v4_small": Backbone(
        f"{_MOBILENETS}:build_mobilenet_v4_small",
        imagenet=ImagenetWeights("timm/mobilenetv4_conv_small.e2400_r224_in1k", f"{_MOBILENETS}:get_timm_names"),
    ),
    "mobilenet_v2": Backbone(
        f"{_MOBILENETS}:build_mobilenet_v2",
        imagenet=ImagenetWeights("timm/mobilenetv2_100.ra_in1k", f"{_MOBILENETS}:get_timm_names"),
    ),
    "lpnet": Backbone(f"{_MOBILENETS}:build_lpnet", stride=64),
    "lite_hrnet_18": Backbone(f"{_LITE_HRNET}:build_lite_hrnet_18"),
    "lite_hrnet_30": Backbone(f"{_LITE_HRNET}:build_lite_hrnet_30"),
    "wider_naive_18": Backbone(f"{_LITE_HRNET}:build_wider_naive_18"),
    "simplebaseline_18": Backbone(
        f"{_RESNET}:build_simplebaseline_18",
        imagenet=ImagenetWeights("timm/resnet18.a1_in1k", f"{_RESNET}:get_timm_names"),
        learning_rate=1e-3,
    ),
    "simplebaseline_50": Backbone(
        f"{_RESNET}:build_simplebaseline_50",
        imagenet=ImagenetWeights("timm/resnet50.a1_in1k", f"{_RESNET}:get_timm_names"),
        learning_rate=1e-3,
    ),
    "hourglass_2": Backbone(f"{_HOURGLASS}:build_hourglass_2", stride=64, learning_rate=1e-3, predicts_heatmaps=True),
    "hourglass_8": Backbone(f"{_HOURGLASS}:build_hourglass_8", stride=64, learning_rate=1e-3, predicts_heatmaps=True),
    "hrnet_w32": Backbone("edgepose.networks.backbones.hrnet:build_hrnet_w32", learning_rate=1e-3),
}

HEADS = {
    "heatmap_offsets": Head("edgepose.networks.heads:build_heatmap_offsets_head", "heatmap_offsets"),
    "heatmap": Head("edgepose.networks.heads:build_heatmap_head", "heatmap_logits"),
    "simcc": Head("edgepose.networks.heads:build_simcc_head", "simcc"),
    "integral": Head("edgepose.networks.heads:build_integral_head", "integral"),
    "volume": Head("edgepose.networks.heads:build_volume_head", "volume"),
    "center_boxes": Head("edgepose.networks.heads:build_center_boxes_head", "center_boxes", task="detector"),
}

PRESETS = {
    "tiny": Preset(Architecture("mobilenet_v4_small", "heatmap_offsets"), (128, 128), parent="small"),
    "small": Preset(Architecture("mobilenet_v4_small", "heatmap_offsets"), (192, 192)),
    "base": Preset(Architecture("mobilenet_v2", "heatmap_offsets"), (256, 256)),
    "detector": Preset(Architecture("mobilenet_v4_small", "center_boxes"), (256, 256)),
    "mobilehumanpose": Preset(Architecture("lpnet", "volume"), (256, 256)),
    "mobilehumanpose-int8": Preset(Architecture("mobilenet_v2", "integral"), (256, 256), parent="base"),
    "lite-hrnet-18": Preset(Architecture("lite_hrnet_18", "heatmap"), (192, 256)),
    "lite-hrnet-30": Preset(Architecture("lite_hrnet_30", "heatmap"), (192, 256)),
    "wider-naive-18": Preset(Architecture("wider_naive_18", "heatmap"), (192, 256)),
    "simplebaseline-18": Preset(Architecture("simplebaseline_18", "heatmap"), (192, 256)),
    "simplebaseline-50": Preset(Architecture("simplebaseline_50", "heatmap"), (192, 256)),
    "hourglass-2": Preset(Architecture("hourglass_2", "heatmap"), (256, 256)),
    "hourglass-8": Preset(Architecture("hourglass_8", "heatmap"), (256, 256)),
    "hrnet-w32": Preset(Architecture("hrnet_w32", "heatmap"), (192, 256)),
}

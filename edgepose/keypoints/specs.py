"""Descriptions of a network's input and outputs. Their fields are the `input` and `decoding` keys of `model.json`."""

from dataclasses import dataclass, field
from typing import Literal

Layout = Literal["NHWC", "NCHW"]
Alignment = Literal["center", "corner", "align_corners"]
MAX_INPUT_SIDE_PX = 4096


@dataclass(frozen=True)
class ImageInput:
    """An image input. The network takes (pixel - mean) / std, with pixels in 0..255, in a batch of one."""

    width: int
    height: int
    layout: Layout = "NHWC"
    color: Literal["RGB", "BGR"] = "RGB"
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    std: tuple[float, float, float] = (1.0, 1.0, 1.0)
    box_margin: float = 1.25  # ratio of the crop size to the box size

    def __post_init__(self) -> None:
        smallest, longest_side = min(self.width, self.height, self.box_margin, *self.std), max(self.width, self.height)
        if smallest <= 0 or longest_side > MAX_INPUT_SIDE_PX:
            raise ValueError(f"width and height must be from 1 to {MAX_INPUT_SIDE_PX}, and std and box_margin above 0")


@dataclass(frozen=True)
class ScoreCalibration:
    """Maps each decoded score s to sigmoid(scale * logit(s) + bias), so that the same thresholds suit every model."""

    scale: float
    biases: tuple[float, ...]  # one for each joint; one in all for a detector

    def __post_init__(self) -> None:
        if self.scale <= 0 or not self.biases:
            raise ValueError(f"scale must be above 0 and biases not empty, got {self.scale} and {list(self.biases)}")


@dataclass(frozen=True)
class Decoding:
    """Selects and configures the decoder of a network's outputs. `kind` is a key of `decoders.DECODERS`."""

    kind: str
    outputs: dict[str, str] = field(default_factory=dict)  # role -> tensor name, where the two differ
    layout: Layout = "NHWC"  # of feature maps
    order: Literal["xy", "yx"] = "xy"  # of regressed coordinates
    units: Literal["pixels", "unit"] = "pixels"  # of regressed coordinates: input pixels, or 0..1
    depth_m: float | None = None  # depth range of a volume; None if depth was not trained
    score_calibration: ScoreCalibration | None = None
    alignment: Alignment | None = None  # of a heatmap's cells with the input's pixels; None is "center"
    limbs: tuple[tuple[int, int], ...] | None = None  # the joints of each affinity field; None is OpenPose's 19

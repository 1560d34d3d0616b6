"""Decoders from network outputs to joints or boxes in input pixels. Training and every runtime share them.

To add a decoder, define its `Decoder` record in a module of this package, and list it in `DECODERS`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgepose.keypoints.decoders import (
    affinity_fields,
    center_boxes,
    coordinates,
    heatmap,
    integral,
    posenet,
    simcc,
    yolo,
)
from edgepose.keypoints.decoders.base import (
    MIN_COUNTED_SCORE,
    DecodedPeople,
    DecodedPose,
    Decoder,
    calibrate_scores,
    compute_logits,
    compute_pose_confidence,
    get_output,
    sigmoid,
)
from edgepose.keypoints.decoders.center_boxes import DISTANCE_UNIT_PX, decode_boxes
from edgepose.keypoints.specs import Decoding, ImageInput
from edgepose.runtimes.protocol import Tensors

# Where several kinds fit a network's outputs equally well, `convert` takes the first.
DECODERS: dict[str, Decoder[Any]] = {
    decoder.kind: decoder
    for decoder in (
        heatmap.HEATMAP_OFFSETS,
        center_boxes.CENTER_BOXES,
        yolo.YOLO_POSE,
        yolo.YOLO_POSE_NMS_FREE,
        posenet.POSENET,
        affinity_fields.AFFINITY_FIELDS,
        simcc.SIMCC,
        integral.VOLUME,
        coordinates.COORDINATES,
        heatmap.HEATMAP,
        heatmap.HEATMAP_LOGITS,
        integral.INTEGRAL,
    )
}
POSE_DECODERS: dict[str, Decoder[DecodedPose]] = {
    kind: decoder for kind, decoder in DECODERS.items() if decoder.result == "pose"
}
WHOLE_FRAME_DECODERS: dict[str, Decoder[DecodedPeople]] = {
    kind: decoder for kind, decoder in DECODERS.items() if decoder.result == "people"
}


def decode_main_pose(
    outputs: Tensors, decoding: Decoding, spec: ImageInput, box: Sequence[float] | np.ndarray | None = None
) -> DecodedPose:
    """Decodes one person from the outputs of a top-down or a whole-frame network.

    Args:
        outputs: The network's outputs by tensor name.
        decoding: The network's output description.
        spec: The network's input description.
        box: Selects among a whole-frame network's people, in xyxy input pixels. Defaults to the whole input.

    Returns:
        The pose, in input pixels. Its scores are zero if a whole-frame network found nobody in `box`.
    """
    result = DECODERS[decoding.kind](outputs, decoding, spec)
    if isinstance(result, DecodedPeople):
        return result.find_pose((0, 0, spec.width, spec.height) if box is None else box)
    return result


__all__ = [
    "DECODERS",
    "DISTANCE_UNIT_PX",
    "MIN_COUNTED_SCORE",
    "POSE_DECODERS",
    "WHOLE_FRAME_DECODERS",
    "DecodedPeople",
    "DecodedPose",
    "Decoder",
    "calibrate_scores",
    "compute_logits",
    "compute_pose_confidence",
    "decode_boxes",
    "decode_main_pose",
    "get_output",
    "sigmoid",
]

"""TFLite Model Metadata, which Android Studio, MediaPipe and Netron read.

The numbers are field indices and enum values of TFLite's `metadata_schema.fbs`. The libraries that generate code for
that schema either have no wheel for current Python or bring all of MediaPipe.
"""

import io
import zipfile
from typing import Any

import flatbuffers
import numpy as np

from edgepose.model_store.manifest import Manifest

METADATA_NAME = "TFLITE_METADATA"
JOINT_NAMES_FILE = "joints.txt"
# A table maps a field index to a string, an enum byte, an array, a table or a list of either strings or tables.
Table = dict[int, Any]
_FEATURE, _IMAGE, _BOUNDING_BOX = 1, 2, 3  # ContentProperties
_NORMALIZATION = _RGB = _BOUNDARIES = 1  # ProcessUnitOptions, ColorSpaceType, BoundingBoxType
_TENSOR_AXIS_LABELS = 2  # AssociatedFileType
_BOX_CONTENT: Table = {0: _BOUNDING_BOX, 1: {0: np.arange(4, dtype=np.uint32), 1: _BOUNDARIES}}
_INPUT: Table = {
    0: "image",
    1: "An RGB crop with values in 0..255. The graph applies the network's own normalization.",
    3: {0: _IMAGE, 1: {0: _RGB}},
    4: [{0: _NORMALIZATION, 1: {0: np.zeros(1, np.float32), 1: np.ones(1, np.float32)}}],
    5: {0: np.full(1, 255, np.float32), 1: np.zeros(1, np.float32)},
}
_OUTPUTS: dict[str, Table] = {
    "keypoints": {
        1: "For each joint: x and y in 0..1 of the crop, and the score.",
        3: {0: _FEATURE, 1: {}},
        6: [{0: JOINT_NAMES_FILE, 1: "The joint names, in order.", 2: _TENSOR_AXIS_LABELS}],
    },
    "next_box": {1: "The crop to take from the next frame, in 0..1 of this crop.", 3: _BOX_CONTENT},
    "boxes": {1: "Person boxes in 0..1 of the input, by descending score.", 3: _BOX_CONTENT},
    "scores": {1: "The score of each box, in 0..1.", 3: {0: _FEATURE, 1: {}}},
}


def build_metadata(manifest: Manifest, output_names: list[str]) -> bytes:
    """Serializes the `ModelMetadata` of a standalone file.

    Args:
        manifest: The source of the name, the origin and the license.
        output_names: The graph's outputs, in order.

    Returns:
        The content of the `TFLITE_METADATA` buffer.
    """
    subgraph = {2: [_INPUT], 3: [{0: name, **_OUTPUTS[name]} for name in output_names]}
    builder = flatbuffers.Builder()
    root = _write_value(builder, {0: manifest.name, 1: manifest.origin, 3: [subgraph], 5: manifest.license, 7: "1.0.0"})
    builder.Finish(root, b"M001")
    return bytes(builder.Output())


def append_joint_names(model: bytes, manifest: Manifest) -> bytes:
    """Returns `model` followed by the ZIP archive of its associated file; a detector has none."""
    if manifest.skeleton is None:
        return model
    buffer = io.BytesIO(model)
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr(zipfile.ZipInfo(JOINT_NAMES_FILE), "".join(f"{name}\n" for name in manifest.skeleton.joints))
    return buffer.getvalue()


def _write_value(builder: flatbuffers.Builder, value: Any) -> int:
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [_write_value(builder, item) for item in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    children = {index: _write_value(builder, field) for index, field in value.items() if not isinstance(field, int)}
    builder.StartObject(max(value, default=-1) + 1)
    for index, field in value.items():
        if index in children:
            builder.PrependUOffsetTRelativeSlot(index, children[index], 0)
        else:
            builder.PrependUint8Slot(index, field, 0)
    return builder.EndObject()

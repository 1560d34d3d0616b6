"""Decoder for networks that regress one person's coordinates directly."""

from dataclasses import replace
from typing import Any

import numpy as np

from edgepose.keypoints.decoders.base import DecodedPose, Decoder, get_optional_output
from edgepose.keypoints.decoders.graph import (
    Roles,
    Tensor,
)
from edgepose.keypoints.specs import Decoding, ImageInput
from edgepose.runtimes.protocol import Tensors

_MAX_UNIT_MEDIAN = 1.5  # coordinates with a smaller median magnitude are in 0..1


def decode_coordinates(outputs: Tensors, decoding: Decoding, spec: ImageInput) -> DecodedPose:
    """Decodes one row for each joint: two coordinates, then a score in 0..1 unless a separate output holds it."""
    table = outputs[decoding.outputs.get("keypoints", "keypoints")]
    table = table.reshape(-1, table.shape[-1] if table.shape[-1] in (2, 3) else 2)
    points = table[:, [0, 1] if decoding.order == "xy" else [1, 0]]
    if (scores := get_optional_output(outputs, decoding, "scores")) is None:
        scores = table[:, 2] if table.shape[1] == 3 else np.ones(len(table))
    scale = (spec.width, spec.height) if decoding.units == "unit" else (1.0, 1.0)
    return DecodedPose(points * scale, scores.reshape(len(points)).clip(0, 1))


def _build_coordinates_graph(tf: Any, roles: Roles, decoding: Decoding, spec: ImageInput) -> tuple[Tensor, Tensor]:
    column_count = 3 if roles["keypoints"].shape[-1] == 3 else 2
    first, second, *scores = tf.unstack(tf.reshape(roles["keypoints"], (-1, column_count)), axis=1)
    points = tf.stack([first, second] if decoding.order == "xy" else [second, first], 1)
    if decoding.units == "pixels":
        points /= np.array([spec.width, spec.height], np.float32)
    scores = tf.reshape(roles.get("scores", scores[0] if scores else tf.ones_like(first)), (-1,))
    return points, tf.clip_by_value(scores, 0, 1)


def _propose_coordinates(outputs: Tensors, spec: ImageInput) -> list[Decoding]:
    tables = [name for name, values in outputs.items() if values.shape[-1] in (2, 3)]
    tables = [name for name in tables if outputs[name].ndim > 1 and np.prod(outputs[name].shape[:-2]) == 1]
    tables = tables or [name for name, values in outputs.items() if len(outputs) == 1 and values.ndim == 2]
    tables = ["keypoints"] if "keypoints" in outputs else tables
    if len(tables) != 1:
        return []
    table = outputs[tables[0]]
    scores = [name for name, values in outputs.items() if name != tables[0] and values.size == table.shape[-2]]
    names = {"keypoints": tables[0]} | ({"scores": scores[0]} if len(scores) == 1 else {})
    decoding = Decoding(
        "coordinates",
        {role: name for role, name in names.items() if role != name},
        units="unit" if np.median(np.abs(table)) < _MAX_UNIT_MEDIAN else "pixels",
    )
    return [decoding, replace(decoding, order="yx")]


COORDINATES = Decoder(
    "coordinates", "pose", ("keypoints",), decode_coordinates, _propose_coordinates, _build_coordinates_graph
)

"""The float graphs that go before and after a converted network, as TensorFlow functions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from edgepose.keypoints.decoders import DECODERS, MIN_COUNTED_SCORE
from edgepose.keypoints.decoders.base import SCORE_EPSILON
from edgepose.keypoints.decoders.graph import Tensor
from edgepose.keypoints.specs import ImageInput
from edgepose.model_store.manifest import Manifest
from edgepose.pose.candidate import BODY_PADDING, MAX_EXTENT_FACTOR, MIN_EXTENT_PX

INPUT_NAME = "image"
_UNBOUNDED = 1e4  # beyond any coordinate, and within the float16 range of GPU delegates


def build_preprocessing(spec: ImageInput, dtype: np.dtype) -> Any:
    """Builds the function from a uint8 RGB crop to the network's input.

    Args:
        spec: The network's input description.
        dtype: The type of the result.

    Returns:
        A `tf.function` with one input and one output.
    """

    def preprocess(image: Tensor) -> dict[str, Tensor]:
        values = tf.cast(image, tf.float32)
        if spec.color == "BGR":
            values = tf.concat(tf.split(values, 3, 3)[::-1], 3)
        if (spec.mean, spec.std) != ((0, 0, 0), (1, 1, 1)):
            values = (values - np.array(spec.mean, np.float32)) / np.array(spec.std, np.float32)
        return {"tensor": tf.cast(tf.transpose(values, (0, 3, 1, 2)) if spec.layout == "NCHW" else values, dtype)}

    signature = [tf.TensorSpec((1, spec.height, spec.width, 3), tf.uint8, INPUT_NAME)]
    return tf.function(preprocess, input_signature=signature, autograph=False)


def build_postprocessing(manifest: Manifest, shapes: Mapping[str, tuple[int, ...]]) -> Any:
    """Builds the function from the network's outputs to the standalone outputs.

    Args:
        manifest: The model's description.
        shapes: The shape of each network output, by name.

    Returns:
        A `tf.function` whose inputs are `output_0`, `output_1` and so on, in the order of `shapes`.
    """
    spec, decoding = manifest.input, manifest.decoding
    build_graph = DECODERS[decoding.kind].build_graph
    assert spec is not None and build_graph is not None

    def postprocess(*outputs: Tensor) -> dict[str, Tensor]:
        tensors = {
            name: tf.transpose(tensor[0], (1, 2, 0)) if decoding.layout == "NCHW" and tensor.ndim == 4 else tensor[0]
            for name, tensor in zip(shapes, outputs, strict=True)
        }
        roles = tensors | {role: tensors[name] for role, name in decoding.outputs.items()}
        coordinates, scores = build_graph(tf, roles, decoding, spec)
        if calibration := decoding.score_calibration:
            scores = tf.clip_by_value(scores, SCORE_EPSILON, 1 - SCORE_EPSILON)
            logits = tf.math.log(scores / (1 - scores))
            scores = tf.sigmoid(calibration.scale * logits + np.array(calibration.biases, np.float32))
        if manifest.task == "detector":
            return {"boxes": coordinates[None], "scores": scores[None]}
        keypoints = tf.concat([coordinates, scores[:, None]], 1)
        return {"keypoints": keypoints[None], "next_box": _compute_next_box(coordinates, scores, spec)[None]}

    signature = [tf.TensorSpec(shape, tf.float32, f"output_{index}") for index, shape in enumerate(shapes.values())]
    return tf.function(postprocess, input_signature=signature, autograph=False)


def _compute_next_box(points: Tensor, scores: Tensor, spec: ImageInput) -> Tensor:
    """Returns the crop around the body box that `pose.candidate` derives from the joints, in 0..1 of this crop."""
    size = np.array([spec.width, spec.height], np.float32)
    is_counted = tf.cast(scores > MIN_COUNTED_SCORE, tf.float32)
    is_counted = tf.maximum(is_counted, tf.cast(tf.reduce_sum(is_counted, keepdims=True) < 1.5, tf.float32))
    pixels, penalty = points * size, (1 - is_counted[:, None]) * _UNBOUNDED
    low, high = tf.reduce_min(pixels + penalty, 0), tf.reduce_max(pixels - penalty, 0)
    factor = tf.minimum(points.shape[0] / tf.reduce_sum(is_counted, keepdims=True), MAX_EXTENT_FACTOR)
    extent = tf.maximum(tf.reduce_max(high - low, keepdims=True), MIN_EXTENT_PX) * factor
    low, high = (
        (low - np.array(BODY_PADDING[:2], np.float32) * extent) / size,
        (high + np.array(BODY_PADDING[2:], np.float32) * extent) / size,
    )
    center, half_side = (low + high) / 2, tf.reduce_max(high - low, keepdims=True) * (spec.box_margin / 2)
    return tf.concat([center - half_side, center + half_side], 0)

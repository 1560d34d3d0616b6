"""SimCC decoder: each coordinate is a classification over bins."""

from typing import Any

import numpy as np

from edgepose.keypoints.decoders.base import (
    NEIGHBOR_OFFSETS,
    DecodedPose,
    Decoder,
    build_decoding,
    get_optional_output,
    get_output,
    propose_by_name,
    sigmoid,
)
from edgepose.keypoints.decoders.graph import (
    Roles,
    Tensor,
    find_peak_indices,
    gather_flat,
)
from edgepose.keypoints.specs import Decoding, ImageInput
from edgepose.runtimes.protocol import Tensors

_ROLES = ("simcc_x", "simcc_y")


def decode_simcc(outputs: Tensors, decoding: Decoding, spec: ImageInput) -> DecodedPose:
    """Decodes each joint's peak bin on each axis. Without score logits, the score is the lower of the two peaks."""
    (x, x_peaks), (y, y_peaks) = (_find_peak_bin(get_output(outputs, decoding, role)) for role in _ROLES)
    logits = get_optional_output(outputs, decoding, "scores")
    scores = np.minimum(x_peaks, y_peaks).clip(0, 1) if logits is None else sigmoid(logits.ravel())
    return DecodedPose(np.stack([x * spec.width, y * spec.height], 1), scores)


def _find_peak_bin(bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's peak position in 0..1, from a parabola through three bins, and its peak value."""
    joint_count, bin_count = bins.shape
    index = bins.argmax(1)
    before, peak, after = bins[np.arange(joint_count), (index + NEIGHBOR_OFFSETS[:, None]).clip(0, bin_count - 1)]
    return (index + 0.5 + (after - before) / (2 * (2 * peak - before - after) + 1e-9)) / bin_count, peak


def _build_simcc_graph(tf: Any, roles: Roles, decoding: Decoding, spec: ImageInput) -> tuple[Tensor, Tensor]:
    positions, peak_values = [], []
    for bins in (roles["simcc_x"], roles["simcc_y"]):
        joint_count, bin_count = bins.shape
        peaks, starts = find_peak_indices(tf, bins), np.arange(joint_count, dtype=np.int32)[:, None] * bin_count
        neighbors = (np.arange(bin_count)[:, None] + np.arange(-1, 2)).clip(0, bin_count - 1).astype(np.int32)
        before, peak, after = tf.unstack(gather_flat(tf, bins, tf.gather(neighbors, peaks) + starts), axis=1)
        step = (after - before) / (2 * (2 * peak - before - after) + 1e-9)
        positions.append((tf.cast(peaks, tf.float32) + 0.5 + step) / bin_count)
        peak_values.append(peak)
    if "scores" in roles:
        return tf.stack(positions, 1), tf.sigmoid(tf.reshape(roles["scores"], (-1,)))
    return tf.stack(positions, 1), tf.clip_by_value(tf.minimum(*peak_values), 0, 1)


def _propose_simcc(outputs: Tensors, spec: ImageInput) -> list[Decoding]:
    if named := propose_by_name("simcc", _ROLES, outputs, spec):
        return named
    names = [name for name, values in outputs.items() if values.ndim == 3 and values.shape[2] > 3]
    if len(names) != 2:
        return []
    x, y = sorted(names, key=lambda name: name.lower().endswith("y"))
    swapped_aspect = outputs[y].shape[2] / outputs[x].shape[2]
    if spec.width != spec.height and abs(swapped_aspect - spec.width / spec.height) < 0.01:
        x, y = y, x
    return [build_decoding("simcc", {"simcc_x": x, "simcc_y": y}, outputs, spec)]


SIMCC = Decoder("simcc", "pose", _ROLES, decode_simcc, _propose_simcc, _build_simcc_graph)

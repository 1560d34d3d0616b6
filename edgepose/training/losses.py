"""One loss for each kind of decoding.

The targets of a pose batch are "points" (B, K, 2) in input pixels; "weights" (B, K), 0 for an absent joint;
"tolerances" (B, K), the error in pixels at which keypoint similarity is exp(-1/2); and "depths" in meters with
"depth_weights" (B, K). A detector's are "boxes" (B, M, 4) and "labels" (B, M): 1 for a subject, -1 for an ignored
region, 0 for padding. Internally, a map has shape (B, cells, K) and a per-joint value (B, 1, K).

Every `*_loss` function in `_LOSSES` takes the outputs, the targets and the input specification, and returns a scalar.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import ops

from edgepose.keypoints.decoders import DISTANCE_UNIT_PX
from edgepose.keypoints.specs import ImageInput
from edgepose.networks.blocks import Tensor
from edgepose.networks.heads import INTERMEDIATE_PREFIX

NamedTensors = dict[str, Tensor]
SIGMA_FRACTION = 0.028  # of the input's longer side
MIN_SIGMA_CELLS = 0.6
DEPTH_SPAN_M = 2.0
DEPTH_WEIGHT = 5.0  # per meter
CENTER_FRACTION, CENTER_PX = 0.15, (6.0, 20.0)  # the radius of a box's positive cells


class _GridTargets(NamedTuple):
    """The pose targets, and the centers of a map's cells with shape (1, cells, 1)."""

    x: Tensor
    y: Tensor
    weights: Tensor
    tolerances: Tensor
    cell_x: np.ndarray
    cell_y: np.ndarray
    stride: float
    sigma: float

    @classmethod
    def from_targets(cls, grid: tuple[int, int], targets: NamedTensors, spec: ImageInput) -> "_GridTargets":
        rows, columns = grid
        stride = spec.width / columns
        sigma = max(SIGMA_FRACTION * max(spec.width, spec.height), MIN_SIGMA_CELLS * stride)
        values = (*ops.unstack(targets["points"], axis=-1), targets["weights"], targets["tolerances"])
        x, y, weights, tolerances = (value[:, None] for value in values)
        return cls(x, y, weights, tolerances, *_get_cell_centers(rows, columns, stride), stride, sigma)

    def compute_squared_error(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.square(self.x - x) + ops.square(self.y - y)

    def compute_error_cells(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.sqrt(self.compute_squared_error(x, y) / self.stride**2 + 1e-4)

    def compute_similarity(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.exp(-0.5 * self.compute_squared_error(x, y) / ops.square(self.tolerances))

    def build_gaussian(self) -> Tensor:
        return ops.softmax(self.compute_squared_error(self.cell_x, self.cell_y) * (-0.5 / self.sigma**2), 1)

    def compute_expectation(self, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        return _sum_cells(probabilities * self.cell_x), _sum_cells(probabilities * self.cell_y)

    def compute_score_loss(self, logits: Tensor, similarity: Tensor) -> Tensor:
        """Returns the binary cross-entropy of score logits against the keypoint similarity of their positions."""
        return ops.softplus(logits) - logits * ops.stop_gradient(self.weights * similarity)


def _get_cell_centers(rows: int, columns: int, stride: float) -> tuple[np.ndarray, np.ndarray]:
    y, x = ((np.indices((rows, columns)).reshape(2, 1, -1, 1) + 0.5) * stride).astype(np.float32)
    return x, y


def _flatten_cells(maps: Tensor) -> Tensor:
    return ops.reshape(maps, (-1, maps.shape[1] * maps.shape[2], maps.shape[3]))


def _sum_cells(values: Tensor) -> Tensor:
    return ops.sum(values, 1, keepdims=True)


def _cross_entropy(target: Tensor, logits: Tensor) -> Tensor:
    return -_sum_cells(target * ops.log_softmax(logits, 1))


def _sharpened_softmax(logits: Tensor) -> Tensor:
    """Returns a distribution over the best cell and its near ties, any of which may be the argmax in int8."""
    return ops.stop_gradient(ops.softmax(3 * logits, 1))


def _depth_loss(depths_m: Tensor, targets: NamedTensors) -> Tensor:
    return DEPTH_WEIGHT * ops.mean(targets["depth_weights"] * ops.abs(depths_m[:, 0] - targets["depths"]))


def _range_loss(outputs: NamedTensors) -> Tensor:
    """Penalizes output magnitudes. Unsupervised values would drift and widen the int8 range of their tensor."""
    coefficients = {name: 1e-3 if name in ("offsets", "depths", "distances") else 1e-4 for name in outputs}
    return sum(coefficients[name] * ops.mean(ops.square(values)) for name, values in outputs.items())


def heatmap_offsets_loss(outputs: NamedTensors, targets: NamedTensors, spec: ImageInput) -> Tensor:
    """Cross-entropy against a Gaussian, offset error, expected keypoint similarity and score loss."""
    grid_targets = _GridTargets.from_targets(outputs["heatmaps"].shape[1:3], targets, spec)
    logits, offsets, gaussian = (
        _flatten_cells(outputs["heatmaps"]),
        _flatten_cells(outputs["offsets"]) * grid_targets.stride,
        grid_targets.build_gaussian(),
    )
    offset_x, offset_y = ops.unstack(ops.reshape(offsets, (-1, *logits.shape[1:], 2)), axis=-1)
    x, y = offset_x + grid_targets.cell_x, offset_y + grid_targets.cell_y
    similarity = grid_targets.compute_similarity(x, y)
    # The last term is the OKS itself, which is stricter for eyes than for hips and saturates on wrong labels.
    location_loss = (
        _cross_entropy(gaussian, logits)
        + 1.5 * _sum_cells(gaussian * grid_targets.compute_error_cells(x, y))
        + 3.0 * (1 - _sum_cells(ops.softmax(logits, 1) * similarity))
    )
    score_loss = _sum_cells(
        _sharpened_softmax(logits) * grid_targets.compute_score_loss(_flatten_cells(outputs["scores"]), similarity)
    )
    return ops.mean(grid_targets.weights * location_loss + score_loss)


def heatmap_logits_loss(outputs: NamedTensors, targets: NamedTensors, spec: ImageInput) -> Tensor:
    """Cross-entropy against a Gaussian. Softmax is shift-invariant, so the peak's height can encode the score."""
    grid_targets, logits = (
        _GridTargets.from_targets(outputs["heatmaps"].shape[1:3], targets, spec),
        _flatten_cells(outputs["heatmaps"]),
    )
    similarity_loss = 1 - _sum_cells(
        ops.softmax(logits, 1) * grid_targets.compute_similarity(grid_targets.cell_x, grid_targets.cell_y)
    )
    # The value of the maximum, with the gradient of logsumexp, which preserves the shape of the peak.
    level = ops.logsumexp(logits, 1, keepdims=True)
    peak = level + ops.stop_gradient(ops.max(logits, 1, keepdims=True) - level)
    score_loss = grid_targets.compute_score_loss(
        peak, grid_targets.compute_similarity(*grid_targets.compute_expectation(_sharpened_softmax(logits)))
    )
    return ops.mean(
        grid_targets.weights * (_cross_entropy(grid_targets.build_gaussian(), logits) + similarity_loss) + score_loss
    )


def simcc_loss(outputs: NamedTensors, targets: NamedTensors, spec: ImageInput) -> Tensor:
    """Cross-entropy against a Gaussian along each axis, and score loss."""
    grid_targets = _GridTargets.from_targets((1, spec.width), targets, spec)
    location_loss, predicted = 0.0, []
    for name, expected in (("simcc_x", grid_targets.x), ("simcc_y", grid_targets.y)):
        logits = ops.swapaxes(outputs[name], 1, 2)
        bins = _get_cell_centers(1, logits.shape[1], 1.0)[0]
        location_loss += _cross_entropy(
            ops.softmax(ops.square(expected - bins) * (-0.5 / grid_targets.sigma**2), 1), logits
        )
        predicted.append(_sum_cells(_sharpened_softmax(logits) * bins))
    score_loss = grid_targets.compute_score_loss(
        ops.swapaxes(outputs["scores"], 1, 2), grid_targets.compute_similarity(*predicted)
    )
    return ops.mean(grid_targets.weights * location_loss + score_loss)


def _soft_argmax_loss(logits: Tensor, grid_targets: _GridTargets) -> tuple[Tensor, Tensor]:
    """Returns the loss and the keypoint similarity. A Gaussian term constrains the map, which speeds up training."""
    x, y = grid_targets.compute_expectation(ops.softmax(logits, 1))
    similarity = grid_targets.compute_similarity(x, y)
    location_loss = (
        _cross_entropy(grid_targets.build_gaussian(), logits)
        + 0.5 * grid_targets.compute_error_cells(x, y)
        + 4.0 * (1 - similarity)
    )
    return ops.mean(grid_targets.weights * location_loss), similarity


def integral_loss(outputs: NamedTensors, targets: NamedTensors, spec: ImageInput) -> Tensor:
    """Soft-argmax loss, score loss and absolute depth error."""
    grid_targets, logits = (
        _GridTargets.from_targets(outputs["heatmaps"].shape[1:3], targets, spec),
        _flatten_cells(outputs["heatmaps"]),
    )
    location_loss, similarity = _soft_argmax_loss(logits, grid_targets)
    probabilities = ops.stop_gradient(ops.softmax(logits, 1))
    score_loss = ops.mean(
        grid_targets.compute_score_loss(_sum_cells(probabilities * _flatten_cells(outputs["scores"])), similarity)
    )
    return (
        location_loss
        + score_loss
        + _depth_loss(_sum_cells(probabilities * _flatten_cells(outputs["depths"])) * DEPTH_SPAN_M, targets)
    )


def volume_loss(outputs: NamedTensors, targets: NamedTensors, spec: ImageInput) -> Tensor:
    """Soft-argmax loss on the volume's spatial marginal, and absolute depth error."""
    _, bins, columns, channels = outputs["volumes"].shape
    grid_targets = _GridTargets.from_targets((bins, columns), targets, spec)
    volumes = ops.reshape(outputs["volumes"], (-1, bins * columns, channels // bins, bins))
    logits = ops.logsumexp(volumes, -1)
    # The score is the probability mass near the mean, so the target of an absent joint is a uniform map.
    absence_loss = ops.mean(
        ops.cast(grid_targets.weights <= 0, "float32") * _cross_entropy(1 / (bins * columns), logits)
    )
    depths_m = ((np.arange(bins, dtype=np.float32) + 0.5) / bins - 0.5) * DEPTH_SPAN_M
    predicted_m = ops.sum(ops.softmax(ops.logsumexp(volumes, 1, keepdims=True), -1) * depths_m, -1)
    return _soft_argmax_loss(logits, grid_targets)[0] + 0.2 * absence_loss + _depth_loss(predicted_m, targets)


def center_boxes_loss(outputs: NamedTensors, targets: NamedTensors, spec: ImageInput) -> Tensor:
    """GIoU loss for the cells near a box's center, and quality focal loss against the IoU that they reach."""
    _, rows, columns, _ = outputs["centers"].shape
    x, y = _get_cell_centers(rows, columns, spec.width / columns)
    left, top, right, bottom = ops.unstack(targets["boxes"][:, None], axis=-1)
    labels, edges = targets["labels"][:, None], (-left + x, -top + y, right - x, bottom - y)
    near = labels > 0
    for before, after in (edges[::2], edges[1::2]):
        near = near & (ops.abs(after - before) / 2 < ops.clip(CENTER_FRACTION * (before + after), *CENTER_PX))
    # A cell near several centers is assigned to the smallest box.
    smallest = ops.argmin(ops.where(near, (right - left) * (bottom - top), np.inf), 2)
    assignment = ops.one_hot(smallest, labels.shape[2]) * ops.cast(near, "float32")
    cell_weights = ops.sum(assignment / ops.sqrt(_sum_cells(assignment) + 1), 2)  # keeps large boxes from dominating
    expected = ops.maximum(ops.stack([ops.sum(assignment * edge, 2) for edge in edges], -1), 0.5)
    predicted = ops.exp(ops.minimum(_flatten_cells(outputs["distances"]), 4.0)) * DISTANCE_UNIT_PX
    intersection, hull = (
        _compute_area(ops.minimum(predicted, expected)),
        _compute_area(ops.maximum(predicted, expected)),
    )
    union = _compute_area(predicted) + _compute_area(expected) - intersection
    quality = ops.stop_gradient(intersection / union) * ops.cast(cell_weights > 0, "float32")
    logits = _flatten_cells(outputs["centers"])[..., 0]
    focal = (ops.softplus(logits) - logits * quality) * ops.square(ops.sigmoid(logits) - quality)
    ignored = ops.any((labels < 0) & (ops.minimum(ops.minimum(*edges[:2]), ops.minimum(*edges[2:])) > 0), 2)
    focal = ops.sum(ops.where(ignored & (cell_weights <= 0), 0.0, focal)) / (ops.sum(assignment) + 1)
    return 4.0 * focal + 2.0 * ops.sum(cell_weights * (2 - intersection / union - union / hull)) / (
        ops.sum(cell_weights) + 1
    )


def _compute_area(distances: Tensor) -> Tensor:
    return (distances[..., 0] + distances[..., 2]) * (distances[..., 1] + distances[..., 3])


_LOSSES = {
    "heatmap_offsets": heatmap_offsets_loss,
    "heatmap_logits": heatmap_logits_loss,
    "simcc": simcc_loss,
    "integral": integral_loss,
    "volume": volume_loss,
    "center_boxes": center_boxes_loss,
}


def get_loss_function(decoding: str, spec: ImageInput) -> Callable[[NamedTensors, NamedTensors], Tensor]:
    """Returns the loss for a kind of decoding.

    Args:
        decoding: A `Decoding.kind` that a head produces.
        spec: The network's input.

    Returns:
        A function from the outputs and the targets to a scalar. A backbone's intermediate heatmaps are averaged in.
    """

    def compute_loss(outputs: NamedTensors, targets: NamedTensors) -> Tensor:
        loss = _LOSSES[decoding](outputs, targets, spec) + _range_loss(outputs)
        intermediate = [maps for name, maps in outputs.items() if name.startswith(INTERMEDIATE_PREFIX)]
        for maps in intermediate:
            loss += heatmap_logits_loss({"heatmaps": maps}, targets, spec)
        return loss / (1 + len(intermediate))

    return compute_loss

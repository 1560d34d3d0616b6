"""The decoder record, its result types, and the tensor helpers that decoders share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

import cv2
import numpy as np

from edgepose.keypoints.boxes import compute_iou, get_center
from edgepose.keypoints.decoders.graph import GraphBuilder
from edgepose.keypoints.specs import Alignment, Decoding, ImageInput, Layout, ScoreCalibration
from edgepose.runtimes.protocol import Tensors

MIN_COUNTED_SCORE = 0.2
SCORE_EPSILON = 1e-4  # keeps the logit of a score finite
MIN_PERSON_SCORE = 0.1  # a whole-frame decoder returns nobody below this
ALIGNMENTS: tuple[Alignment | None, ...] = (None, "corner", "align_corners")
NEIGHBOR_OFFSETS = np.arange(-1, 2)
Result = TypeVar("Result")


class DecodedPose(NamedTuple):
    """The joints of one person."""

    points: np.ndarray  # (K, 2) input pixels
    scores: np.ndarray  # (K,) in 0..1
    depth_m: np.ndarray | None = None  # (K,) along the camera's axis, from any fixed plane


class DecodedPeople(NamedTuple):
    """Every person that a whole-frame network found, by descending score."""

    points: np.ndarray  # (N, K, 2) input pixels
    scores: np.ndarray  # (N, K) in 0..1
    boxes: np.ndarray  # (N, 4) xyxy input pixels
    box_scores: np.ndarray  # (N,) in 0..1

    @classmethod
    def from_joints(cls, points: np.ndarray, scores: np.ndarray, box_scores: np.ndarray) -> "DecodedPeople":
        """Creates the result of a bottom-up network. Each box encloses a person's confident joints, with a margin."""
        is_confident = (scores >= np.minimum(scores.max(1, keepdims=True), MIN_COUNTED_SCORE))[..., None]
        low, high = np.where(is_confident, points, np.inf).min(1), np.where(is_confident, points, -np.inf).max(1)
        margin = 0.1 * np.maximum((high - low).max(1, keepdims=True), 10)
        return cls(points, scores, np.hstack([low - margin, high + margin]), box_scores)

    def find_pose(self, box: Sequence[float] | np.ndarray, min_iou: float = 0.0) -> DecodedPose:
        """Returns the person that best matches an xyxy box, or a pose of zero scores at its center.

        Args:
            box: The region, in the units of `boxes`.
            min_iou: A person must overlap `box` by more than this.
        """
        region = (float(box[0]), float(box[1]), float(box[2]), float(box[3]))
        overlaps = np.array([compute_iou(region, candidate) for candidate in self.boxes.tolist()])
        if not (overlaps > min_iou).any():
            joint_count = self.points.shape[1]
            return DecodedPose(np.tile(get_center(region), (joint_count, 1)), np.zeros(joint_count))
        # The score breaks near ties between a person and a weaker duplicate, but never outweighs an exact box.
        preferences = np.where(overlaps > 0.999, 2.0, (overlaps > min_iou) * overlaps * np.sqrt(self.box_scores))
        best = int(preferences.argmax())
        return DecodedPose(self.points[best], self.scores[best])


@dataclass(frozen=True)
class Decoder(Generic[Result]):
    """One value of `decoding.kind`. Calling the record calls `decode`, and calibrates a pose's scores.

    Attributes:
        kind: The name stored in `model.json`.
        result: "pose" for the joints of one crop, "people" for a whole-frame network, or "boxes" for a detector.
        roles: The outputs that `decode` requires.
        decode: Converts the outputs to a result in input pixels.
        propose: Given the outputs of an undescribed network, yields each `Decoding` of this kind that fits them.
        build_graph: The graph form of `decode` (see `graph`), without which a model has no standalone file.
        is_automatic: Whether `convert` considers this kind when the user names none.
    """

    kind: str
    result: Literal["pose", "people", "boxes"]
    roles: tuple[str, ...]
    decode: Callable[[Tensors, Decoding, ImageInput], Result]
    propose: Callable[[Tensors, ImageInput], Iterable[Decoding]]
    build_graph: GraphBuilder | None = None
    is_automatic: bool = True

    def __call__(self, outputs: Tensors, decoding: Decoding, spec: ImageInput) -> Result:
        result = self.decode(outputs, decoding, spec)
        if decoding.score_calibration and isinstance(result, DecodedPose):
            return result._replace(scores=calibrate_scores(result.scores, decoding.score_calibration))
        return result


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Returns the logistic function of `logits`, computed without overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def compute_logits(scores: np.ndarray) -> np.ndarray:
    """Returns the inverse of `sigmoid`, after clipping `scores` to within `SCORE_EPSILON` of 0 and 1."""
    scores = scores.clip(SCORE_EPSILON, 1 - SCORE_EPSILON)
    return np.log(scores / (1 - scores))


def calibrate_scores(scores: np.ndarray, calibration: ScoreCalibration) -> np.ndarray:
    """Applies a model's score calibration.

    Args:
        scores: Decoded scores in 0..1, with the joints along the last axis.
        calibration: The scale and biases.

    Returns:
        Scores of the same shape.

    Raises:
        ValueError: If the number of biases is neither 1 nor the number of joints.
    """
    return sigmoid(calibration.scale * compute_logits(scores) + np.array(calibration.biases, np.float32))


def compute_pose_confidence(scores: np.ndarray) -> float:
    """Averages the joint scores above `MIN_COUNTED_SCORE`, so that a partial view is not penalized.

    Args:
        scores: (K,) joint scores.

    Returns:
        The mean, or 0 if no score is above the threshold.
    """
    counted = [score for score in scores.tolist() if score > MIN_COUNTED_SCORE]
    return sum(counted) / len(counted) if counted else 0.0


def get_output(outputs: Tensors, decoding: Decoding, role: str) -> np.ndarray:
    """Looks up the output tensor that has a role.

    Args:
        outputs: The network's outputs by tensor name.
        decoding: Maps roles to tensor names, and gives the layout.
        role: The role, such as "heatmaps".

    Returns:
        The tensor without its batch axis. A feature map is (rows, columns, channels).

    Raises:
        KeyError: If no output has the role.
    """
    values = outputs[decoding.outputs.get(role, role)][0]
    return values.transpose(1, 2, 0) if decoding.layout == "NCHW" and values.ndim == 3 else values


def get_optional_output(outputs: Tensors, decoding: Decoding, role: str) -> np.ndarray | None:
    """Returns the result of `get_output`, or None if the model has no output with this role."""
    return get_output(outputs, decoding, role) if role in decoding.outputs or role in outputs else None


def get_cell_transform(decoding: Decoding, spec: ImageInput, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (2,) scale and shift that map a heatmap's (column, row) index to input pixels."""
    size, cell_counts = np.array([spec.width, spec.height]), np.array([columns, rows])
    if decoding.alignment == "align_corners":
        return (size - 1) / np.maximum(cell_counts - 1, 1), np.full(2, 0.5)
    stride = size / cell_counts
    return stride, np.full(2, 0.5) if decoding.alignment == "corner" else stride / 2


def find_peaks(maps: np.ndarray, min_value: float, max_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Finds the cells that are the maximum of their 3x3 neighborhood.

    Args:
        maps: (rows, columns, channels) values.
        min_value: A peak must be above this.
        max_count: Only this many of the highest peaks are returned.

    Returns:
        The row, column and channel indices of the peaks, by descending value.
    """
    maps = np.ascontiguousarray(maps, np.float32)
    is_peak = (maps > min_value) & (maps >= cv2.dilate(maps, None).reshape(maps.shape))
    # Quantized maps have plateaus, of which only the first cell counts.
    is_peak[1:] &= maps[1:] != maps[:-1]
    is_peak[:, 1:] &= maps[:, 1:] != maps[:, :-1]
    indices = np.flatnonzero(is_peak)
    indices = indices[np.argsort(-maps.take(indices), kind="stable")[:max_count]]
    rows, columns, channels = np.unravel_index(indices, maps.shape)
    return rows, columns, channels


def infer_map_layout(shape: tuple[int, ...], spec: ImageInput) -> Layout:
    """Returns the layout under which a 4D `shape` has the input's aspect ratio; on a tie, the input's layout."""
    sizes: dict[Layout, tuple[int, ...]] = {"NHWC": shape[1:3], "NCHW": shape[2:4]}
    errors = {layout: abs(rows / columns * spec.width / spec.height - 1) for layout, (rows, columns) in sizes.items()}
    return min(errors, key=lambda layout: (round(errors[layout], 3), layout != spec.layout))


def build_decoding(kind: str, names: dict[str, str], outputs: Tensors, spec: ImageInput) -> Decoding:
    """Returns a `Decoding` for the role-to-tensor mapping `names`, with the layout of its first tensor."""
    shape = outputs[next(iter(names.values()))].shape
    layout = infer_map_layout(shape, spec) if len(shape) == 4 else "NHWC"
    return Decoding(kind, {role: name for role, name in names.items() if role != name}, layout)


def propose_by_name(kind: str, roles: tuple[str, ...], outputs: Tensors, spec: ImageInput) -> list[Decoding]:
    """Returns one `Decoding` if every role is the name of an output, and none otherwise."""
    if not all(role in outputs for role in roles):
        return []
    return [build_decoding(kind, {role: role for role in roles}, outputs, spec)]


def _is_feature_map(values: np.ndarray) -> bool:
    return values.ndim == 4 and sorted(values.shape)[2] >= 4


def propose_single_map(kind: str, role: str, outputs: Tensors, spec: ImageInput) -> list[Decoding]:
    """Returns one `Decoding` for the output named `role`, or else one for each 4D output, the last stage first."""
    names = [role] if role in outputs else [name for name, values in outputs.items() if _is_feature_map(values)]
    return [build_decoding(kind, {role: name}, outputs, spec) for name in reversed(names)]

"""Comparison of a converted model's results with its source model's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgepose.converters.verification.stability import Run, decode_batch, find_stable_joints
from edgepose.keypoints.boxes import compute_iou, get_size
from edgepose.keypoints.crop import to_tensor
from edgepose.keypoints.decoders import decode_boxes
from edgepose.keypoints.poses import MIN_VISIBLE_SCORE
from edgepose.model_store.manifest import Manifest, Precision
from edgepose.runtimes.protocol import Tensors

# A model finds no person if its stable joints are fewer than these fractions of all and of its confident joints.
MIN_STABLE_FRACTION, MIN_STABLE_FRACTION_OF_CONFIDENT = 0.15, 0.5
MIN_COMPARED_FRACTION = 0.05  # replaces both for a weak model whose accuracy was measured
BODY_AREA_FRACTION = 0.32  # a person's area over the square of their box's longer side, as is typical of COCO
MIN_CONFIDENT_BOX_SCORE = 0.5
MAX_COMPARED_BOX_COUNT = 20  # for each image
BOX_TOLERANCE_FRACTION, MIN_BOX_TOLERANCE_PX = 0.05, 2.0  # of a box edge; the fraction is of the longer side
LIFTER_TOLERANCE_M = 0.05


@dataclass(frozen=True)
class Limits:
    """The thresholds of the check."""

    agreement: float  # minimum
    score_drift: float  # maximum
    output_error: float  # maximum; applies only if the source model finds nothing stable


LIMITS: dict[Precision, Limits] = {
    "int8": Limits(0.97, 0.05, 0.3),
    "fp16": Limits(0.995, 0.01, 0.03),
    "fp32": Limits(0.999, 0.002, 0.005),
}
# A reused int8 file passed `LIMITS` on real data when it was calibrated, and its SHA-256 is verified. Crops of one
# portrait are too small a sample to overrule that, so these limits detect only a broken copy or translation.
REUSED_LIMITS = Limits(0.8, 0.2, 0.6)


@dataclass(frozen=True)
class Drift:
    """The distance between the two models' joints or box edges."""

    mean: float
    p95: float
    unit: str  # "px" of the network's input, or "mm"


@dataclass(frozen=True)
class Comparison:
    """The measured differences. All except `steady` are None if either model returned NaN or infinity."""

    steady: bool  # whether the source model found enough stable results for `agreement` to be meaningful
    agreement: float | None = None  # mean keypoint similarity, or its equivalent for boxes
    drift: Drift | None = None
    score_drift: float | None = None
    output_error: float | None = None  # the worst output's RMS error over its standard deviation

    def find_failure(self, limits: Limits) -> str | None:
        """Returns a message for the first limit that is exceeded, or None."""
        if self.agreement is None or self.score_drift is None or self.output_error is None:
            return "its outputs hold NaN or infinity"
        if not self.steady:
            if self.output_error > limits.output_error:
                return f"its output error is {self.output_error:.1%}, and the limit is {limits.output_error:.1%}"
            return None
        if self.agreement < limits.agreement:
            return f"its agreement with the float model is {self.agreement:.3f}, and the limit is {limits.agreement}"
        if self.score_drift > limits.score_drift:
            return f"its scores drift by {self.score_drift:.3f}, and the limit is {limits.score_drift}"
        return None


class _Differences(NamedTuple):
    """One entry for each joint or box that was compared."""

    similarities: np.ndarray
    distances: np.ndarray
    score_changes: np.ndarray
    is_steady: bool
    unit: str = "px"


class Baseline:
    """The source model's results on the check's samples, computed once for any number of comparisons.

    Args:
        manifest: The model's task, input and decoding.
        run: Runs the source model.
        samples: BGR crops, or a lifter's feature rows.
        finds_people: Whether the model is known to find people, so that it needs fewer stable joints.
    """

    def __init__(self, manifest: Manifest, run: Run, samples: Sequence[np.ndarray], finds_people: bool = False) -> None:
        self._manifest, self._samples, self._finds_people = manifest, samples, finds_people
        self._outputs = self._run_samples(run)
        if manifest.task == "pose" and manifest.input and _is_finite(self._outputs):
            self._poses = decode_batch(self._outputs, manifest.decoding, manifest.input)
            self._is_stable = find_stable_joints(manifest.input, manifest.decoding, run, samples, self._poses)

    def compare_model(self, run: Run) -> Comparison:
        """Runs a converted model on the samples, and measures its differences from the source model."""
        return self.compare_outputs(self._run_samples(run))

    def compare_outputs(self, outputs: list[Tensors]) -> Comparison:
        """Measures the differences of `outputs`, which has an entry for each sample, from the source model's."""
        if not (_is_finite(self._outputs) and _is_finite(outputs)):
            return Comparison(steady=False)
        compare = {"pose": self._compare_joints, "detector": self._compare_boxes, "lifter": self._compare_3d_joints}
        differences = compare[self._manifest.task](outputs)
        output_error, is_constant = self._measure_output_error(outputs)
        drift = differences.distances.mean(), np.percentile(differences.distances, 95)
        return Comparison(
            differences.is_steady and not is_constant,
            round(float(differences.similarities.mean()), 5),
            Drift(round(float(drift[0]), 5), round(float(drift[1]), 5), differences.unit),
            round(float(differences.score_changes.mean()), 5),
            round(output_error, 5),
        )

    def _run_samples(self, run: Run) -> list[Tensors]:
        spec = self._manifest.input
        return [run(to_tensor(sample, spec) if spec else sample[None]) for sample in self._samples]

    def _measure_output_error(self, outputs: list[Tensors]) -> tuple[float, bool]:
        """Returns the worst output's relative RMS error, and whether every expected output is nearly constant."""
        errors, is_constant = [], True
        for name in self._outputs[0]:
            expected, actual = (np.array([tensors[name] for tensors in side]) for side in (self._outputs, outputs))
            # An output that hardly varies, such as an untrained one, is measured against its magnitude instead.
            spread, floor = expected.std(dtype=np.float64), max(0.05 * np.abs(expected).mean(dtype=np.float64), 1e-3)
            errors.append(np.sqrt(np.square(actual - expected, dtype=np.float64).mean()) / max(spread, floor))
            is_constant = is_constant and bool(spread < floor)
        return float(max(errors)), is_constant

    def _compare_joints(self, outputs: list[Tensors]) -> _Differences:
        spec, skeleton, expected = self._manifest.input, self._manifest.skeleton, self._poses
        assert spec is not None and skeleton is not None
        actual = decode_batch(outputs, self._manifest.decoding, spec, expected.boxes)
        distances = np.linalg.norm(actual.points - expected.points, axis=2)
        areas = BODY_AREA_FRACTION * (expected.boxes[:, 2:] - expected.boxes[:, :2]).max(1, keepdims=True) ** 2
        similarities = np.exp(-np.square(distances) / (2 * areas * np.square(2 * np.array(skeleton.sigmas))))
        confident_fraction = (expected.scores >= MIN_VISIBLE_SCORE).mean()
        required_fraction = max(MIN_STABLE_FRACTION, MIN_STABLE_FRACTION_OF_CONFIDENT * confident_fraction)
        is_steady = bool(self._is_stable.mean() >= (MIN_COMPARED_FRACTION if self._finds_people else required_fraction))
        counted = self._is_stable | (not is_steady)
        score_changes = np.abs(actual.scores - expected.scores)
        return _Differences(similarities[counted], distances[counted], score_changes[counted], is_steady)

    def _compare_boxes(self, outputs: list[Tensors]) -> _Differences:
        """Pairs each confident box of either model with the other model's best-overlapping candidate."""
        spec, decoding = self._manifest.input, self._manifest.decoding
        assert spec is not None
        rows = []
        for first, second in (*zip(self._outputs, outputs, strict=True), *zip(outputs, self._outputs, strict=True)):
            confident = list(zip(*decode_boxes(first, decoding, spec, MIN_CONFIDENT_BOX_SCORE), strict=True))
            candidates = list(zip(*decode_boxes(second, decoding, spec, max_iou=1.0), strict=True))
            for box, score in confident[:MAX_COMPARED_BOX_COUNT]:
                match, match_score = max(candidates or [(0 * box, 0.0)], key=lambda pair: compute_iou(box, pair[0]))
                rows.append((get_size(box), np.abs(match - box).mean(), abs(match_score - score)))
        sizes, distances, score_changes = np.array(rows or [(1.0, 0.0, 0.0)]).T
        tolerances = np.maximum(BOX_TOLERANCE_FRACTION * sizes, MIN_BOX_TOLERANCE_PX)
        similarities = np.exp(-np.square(distances / tolerances) / 2)
        return _Differences(similarities, distances, score_changes, len(rows) >= len(outputs) / 2)

    def _compare_3d_joints(self, outputs: list[Tensors]) -> _Differences:
        """Centers each pose first, because the distance to the camera is far less certain than the shape."""
        expected, actual = (
            np.concatenate([tensors["joints"] for tensors in side]) for side in (self._outputs, outputs)
        )
        changes = actual - expected
        distances_m = np.linalg.norm(changes - changes.mean(1, keepdims=True), axis=2).ravel()
        similarities = np.exp(-np.square(distances_m / LIFTER_TOLERANCE_M) / 2)
        return _Differences(similarities, 1000 * distances_m, np.zeros(1), True, "mm")


def _is_finite(outputs: list[Tensors]) -> bool:
    return all(np.isfinite(values).all() for tensors in outputs for values in tensors.values())

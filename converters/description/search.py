"""Selection among candidate descriptions of a model, by measurement on probes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgepose.converters.calibration.samples import scale_count
from edgepose.converters.description.probes import Probe, ProbeSet
from edgepose.converters.verification.stability import Run, find_stable_joints
from edgepose.datasets.joints import match_joints
from edgepose.keypoints.crop import Crop, to_tensor
from edgepose.keypoints.decoders import decode_main_pose
from edgepose.keypoints.skeleton import Skeleton
from edgepose.keypoints.specs import Decoding, ImageInput

# After each of these probe counts, the inputs that are significantly worse than the best are dropped.
ROUND_ENDS = (4, 8, 16, 32, 64)
ELIMINATION_Z_SCORE = 2.5
MIN_SCORED_PROBE_COUNT = 16
# BGR and an unusual box margin are rarer, so they must win by this many standard errors.
BGR_Z_SCORE, MARGIN_Z_SCORE = 1.0, 2.0
STABILITY_PROBE_COUNT = 8
MIN_STABILITY_GAIN = 0.05  # over an earlier, more common candidate


@dataclass(eq=False)
class Candidate:
    """A description of a model, and its score on each probe so far."""

    spec: ImageInput
    decoding: Decoding
    skeleton: Skeleton
    scores: list[float] = field(default_factory=list)

    @property
    def score(self) -> float:
        """An estimate of keypoint AP, in 0..1."""
        return float(np.mean(self.scores)) if self.scores else 0.0


def select_by_accuracy(candidates: Sequence[Candidate], run: Run, probe_set: ProbeSet) -> Candidate:
    """Races the candidates on a growing number of probes.

    Args:
        candidates: Descriptions whose skeletons share joints with the probes'. Their scores are filled in.
        run: Runs the model on one input tensor.
        probe_set: The people to score on.

    Returns:
        The most accurate candidate.
    """
    remaining = list(candidates)
    probe_count = scale_count(len(probe_set.probes), remaining[0].spec)
    for end in (*ROUND_ENDS, probe_count):
        _score_candidates(remaining, run, probe_set, min(end, probe_count))
        best = max(remaining, key=lambda candidate: candidate.score)
        # The floor keeps a few probes that happen to agree from deciding a small difference.
        floor = 0.5 / len(best.scores)
        inputs = {other.spec for other in remaining if not _is_better(best, other, ELIMINATION_Z_SCORE, floor)}
        # Other decodings of a surviving input cost no further inference, so only the hopeless ones are dropped.
        remaining = [other for other in remaining if other.spec in inputs and other.score >= best.score / 2 - floor]
        if (len(remaining) == 1 or not best.score) and end >= MIN_SCORED_PROBE_COUNT:
            break
    best_rgb = max(
        (other for other in remaining if other.spec.color == "RGB"), key=lambda other: other.score, default=best
    )
    return best if _is_better(best, best_rgb, BGR_Z_SCORE) else best_rgb


def select_box_margin(candidate: Candidate, margins: Sequence[float], run: Run, probe_set: ProbeSet) -> Candidate:
    """Returns `candidate` with the most accurate of `margins`, if that is significantly better than its own."""
    others = [
        replace(candidate, spec=replace(candidate.spec, box_margin=margin), scores=[])
        for margin in margins
        if margin != candidate.spec.box_margin
    ]
    _score_candidates([candidate, *others], run, probe_set, len(probe_set.probes))
    best = max(others, key=lambda other: other.score)
    return best if _is_better(best, candidate, MARGIN_Z_SCORE) else candidate


def select_by_stability(candidates: Sequence[Candidate], run: Run, probes: Sequence[Probe]) -> Candidate:
    """Returns the candidate whose joints best follow a shift of the image, for a model that matches no reference."""
    best, best_stability = candidates[0], -1.0
    for candidate in candidates:
        spec = candidate.spec
        crops = [Crop.from_box(probe.box, spec).warp(probe.image) for probe in probes[:STABILITY_PROBE_COUNT]]
        stability = float(find_stable_joints(spec, candidate.decoding, run, crops).mean())
        if stability > best_stability + MIN_STABILITY_GAIN:
            best, best_stability = candidate, stability
    return best


def _is_better(first: Candidate, second: Candidate, z_score: float, floor: float = 0.0) -> bool:
    """A paired test on the probes that both candidates were scored on."""
    differences = np.subtract(first.scores, second.scores)
    return bool(differences.mean() > z_score * differences.std() / np.sqrt(len(differences)) + floor)


def _score_candidates(candidates: Sequence[Candidate], run: Run, probe_set: ProbeSet, end: int) -> None:
    """Extends each candidate's scores to the first `end` probes. Candidates with one input share the inference."""
    for spec in dict.fromkeys(candidate.spec for candidate in candidates):
        group = [candidate for candidate in candidates if candidate.spec == spec]
        joint_pairs = [match_joints(probe_set.skeleton, candidate.skeleton) for candidate in group]
        for probe in probe_set.probes[len(group[0].scores) : end]:
            crop = Crop.from_box(probe.box, spec)
            outputs = run(to_tensor(crop.warp(probe.image), spec))
            box = crop.from_image(probe.box.reshape(2, 2)).ravel()
            for candidate, (reference_joints, joints) in zip(group, joint_pairs, strict=True):
                points = crop.to_image(decode_main_pose(outputs, candidate.decoding, spec, box).points[joints])
                sigmas = np.take(probe_set.skeleton.sigmas, reference_joints)
                candidate.scores.append(_score_pose(points, probe.points[reference_joints], sigmas, probe.area))


def _score_pose(points: np.ndarray, expected: np.ndarray, sigmas: np.ndarray, area: float) -> float:
    """Returns the fraction of AP's OKS thresholds, 0.5 to 0.95, that a pose passes, interpolated linearly."""
    is_known = ~np.isnan(expected[:, 0])
    similarity = np.exp(-np.square(points - expected).sum(1) / (2 * area * np.square(2 * sigmas)))
    oks = np.nan_to_num(similarity[is_known]).sum() / max(is_known.sum(), 1)
    return float(np.clip((oks - 0.475) / 0.5, 0, 1))

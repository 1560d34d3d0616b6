"""Matches tracks to candidates by position and appearance."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from edgepose.keypoints import boxes
from edgepose.keypoints.boxes import Box
from edgepose.pose.candidate import PoseCandidate
from edgepose.tracking.config import TrackerConfig
from edgepose.tracking.identity.appearance import AppearanceDescriptor
from edgepose.tracking.motion import MotionState
from edgepose.tracking.track import Track


class _MotionModel(NamedTuple):
    motion: MotionState
    predicted_box: Box
    distance_scale: float  # grows with the time since the last observation
    bonus: float  # subtracted from the cost of the track's own candidate


def associate_candidates(
    tracks: Sequence[Track],
    appearances: Mapping[PoseCandidate, AppearanceDescriptor],
    propagated: Mapping[Track, PoseCandidate],
    image_size: tuple[int, int],
    time_s: float,
    config: TrackerConfig,
) -> dict[PoseCandidate, Track]:
    """Matches greedily, in ascending cost order.

    A track keeps the candidate from its own crop unless another match is cheaper. When two people separate after an
    occlusion, the shared crop may have left with either, so their earlier trajectories decide. Any other match must
    be confirmed by appearance.

    Args:
        tracks: All tracks.
        appearances: The frame's candidates, with their appearance.
        propagated: The candidate from each active track's own crop.
        image_size: The frame's width and height.
        time_s: The frame's timestamp.
        config: The thresholds.

    Returns:
        The track of each matched candidate.
    """
    has_new_candidates = len(appearances) > len(propagated)
    models = {track: _select_motion_model(track, has_new_candidates, time_s, config) for track in tracks}

    def compute_cost(track: Track, candidate: PoseCandidate, min_similarity: float) -> float:
        motion, predicted, scale, _ = models[track]
        distance = min(
            boxes.compute_distance(predicted, candidate.box),
            boxes.compute_distance(motion.box, candidate.box) + config.stationary_penalty,
        )
        if distance > scale * config.max_cost:
            return math.inf
        similarity = track.compute_similarity(appearances[candidate])
        if similarity < min_similarity:
            return math.inf
        return distance / scale + max(config.neutral_cost - similarity * config.cost_per_similarity, 0.0)

    pairs = [
        (min(compute_cost(track, candidate, -math.inf) - models[track].bonus, config.max_cost), track, candidate)
        for track, candidate in propagated.items()
    ]
    # No other pair has a negative cost, so these are final, which keeps a settled crowd linear in its size.
    matches = {candidate: track for cost, track, candidate in pairs if cost < 0}
    candidates = [candidate for candidate in appearances if candidate not in matches]
    occluded = find_occluded(list(appearances), 0.0) if candidates else set()
    for track in tracks:
        if propagated.get(track) not in matches:
            min_similarity = track.get_min_similarity(image_size, time_s)
            penalty = config.unconfirmed_penalty * (track.id is None)
            for candidate in candidates:
                tolerance = config.occlusion_tolerance * (candidate in occluded)
                pairs.append((compute_cost(track, candidate, min_similarity - tolerance) + penalty, track, candidate))
    for cost, track, candidate in sorted(pairs, key=lambda pair: pair[0]):
        if cost <= config.max_cost and candidate not in matches and track not in matches.values():
            matches[candidate] = track
    return matches


def _select_motion_model(track: Track, has_new_candidates: bool, time_s: float, config: TrackerConfig) -> _MotionModel:
    motion, bonus, saved = track.motion, config.continuity_bonus, track.pre_occlusion_motion
    if saved and has_new_candidates and time_s - saved.time_s < config.max_coast_s:
        motion, bonus = saved, config.occlusion_continuity_bonus
    scale = (1 if track.is_active else config.lost_distance_scale) * (1 + time_s - motion.time_s)
    return _MotionModel(motion, motion.extrapolate(motion.box, time_s, config.max_coast_s), scale, bonus)


def find_occluded(candidates: Sequence[PoseCandidate], min_fraction: float) -> set[PoseCandidate]:
    """Returns the candidates of whose box another covers over `min_fraction`. Either may be in front."""
    occluded: set[PoseCandidate] = set()
    for first, second in boxes.find_overlapping_pairs([candidate.box for candidate in candidates]):
        pair = candidates[first], candidates[second]
        shared = boxes.compute_intersection(pair[0].box, pair[1].box)
        occluded.update(candidate for candidate in pair if shared > min_fraction * boxes.get_area(candidate.box))
    return occluded

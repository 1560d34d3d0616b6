"""Verifies that each track's crop still contains the same person."""

from edgepose.keypoints import boxes
from edgepose.keypoints.image import Image
from edgepose.pose.candidate import PoseCandidate, compute_pose_similarity
from edgepose.tracking.config import TrackerConfig
from edgepose.tracking.detection.scene import SceneChange, get_min_similarity
from edgepose.tracking.identity.appearance import AppearanceExtractor
from edgepose.tracking.identity.association import find_occluded
from edgepose.tracking.track import Track


class ContinuityVerifier:
    """Removes entries from `propagated`, the mapping from each active track to the candidate in its own crop."""

    def __init__(self, extract_appearance: AppearanceExtractor, config: TrackerConfig) -> None:
        self._extract_appearance, self._config = extract_appearance, config

    def remove_duplicates(self, frame: Image, propagated: dict[Track, PoseCandidate]) -> None:
        """Keeps the better match where two crops have converged on one person, as happens in a crossing."""
        tracks = list(propagated)
        for first, second in boxes.find_overlapping_pairs([candidate.box for candidate in propagated.values()]):
            pair = tracks[first], tracks[second]
            if (
                pair[0] in propagated
                and pair[1] in propagated
                and propagated[pair[1]].is_duplicate_of(propagated[pair[0]])
            ):
                winner, loser = sorted(pair, key=lambda track: -self._score_match(frame, track, propagated[track]))
                winner.save_pre_occlusion_state()
                del propagated[loser]

    def remove_impostors(self, frame: Image, propagated: dict[Track, PoseCandidate], change: SceneChange) -> None:
        """Removes candidates that are another person. Only a discontinuity is checked: a person may turn around."""
        config = self._config
        suspects = [
            (track, candidate)
            for track, candidate in propagated.items()
            if change is not SceneChange.GRADUAL
            or boxes.compute_distance(candidate.box, track.candidate.box) > config.jump_distance
        ]
        is_cut = change is SceneChange.CUT
        occluded = (
            find_occluded(list(propagated.values()), config.occluded_fraction) if suspects and not is_cut else set()
        )
        for track, candidate in suspects:
            if candidate not in occluded and not self._is_same_person(frame, track, candidate, change):
                del propagated[track]

    def _is_same_person(self, frame: Image, track: Track, candidate: PoseCandidate, change: SceneChange) -> bool:
        config, is_cut = self._config, change is SceneChange.CUT
        if is_cut and _compute_continuity(track, candidate) < config.min_continuity_across_cut:
            return False
        similarity = track.compute_similarity(self._extract_appearance(frame, candidate.pose), include_last=True)
        if similarity >= get_min_similarity(change, config):
            return True
        return _compute_continuity(track, candidate, config.static_sigma_fraction) >= config.min_static_continuity

    def _score_match(self, frame: Image, track: Track, candidate: PoseCandidate) -> float:
        """A crop can drift to a neighbor over several frames, so appearance counts as well as the last pose."""
        similarity = track.compute_similarity(self._extract_appearance(frame, candidate.pose))
        continuity = _compute_continuity(track, candidate)
        return continuity + similarity * self._config.cost_per_similarity + (track.id is not None)


def _compute_continuity(track: Track, candidate: PoseCandidate, sigma_fraction: float = 1.0) -> float:
    """Returns the similarity of a candidate's pose to the track's last one, in 0..1."""
    size_px = sigma_fraction * boxes.get_size(candidate.box)
    return compute_pose_similarity(candidate.pose, track.candidate.pose, size_px)

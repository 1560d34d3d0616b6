"""Turns one frame's detections into support for existing tracks and into new candidates."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from edgepose.keypoints import boxes
from edgepose.keypoints.boxes import Box
from edgepose.keypoints.decoders import compute_pose_confidence
from edgepose.pose.candidate import PoseCandidate
from edgepose.pose.estimator import PoseEstimator
from edgepose.pose.inference import ImageInference
from edgepose.pose.search import MAX_DETECTIONS
from edgepose.tracking.config import TrackerConfig
from edgepose.tracking.selection import TrackFilter, compute_prominence
from edgepose.tracking.state import TrackEvent, TrackState
from edgepose.tracking.track import Track


@dataclass(frozen=True)
class CandidateCollector:
    """In each method, `detections` maps boxes to scores, in descending score order."""

    estimator: PoseEstimator
    track_filter: TrackFilter
    config: TrackerConfig

    def check_support(
        self,
        propagated: dict[Track, PoseCandidate],
        detections: dict[Box, float],
        unscanned: Collection[Track],
        image_size: tuple[int, int],
        time_s: float,
    ) -> None:
        """Removes each track's own box from `detections`, and unsupported tracks from `propagated`."""
        config, search = self.config, self.estimator.search
        for track, candidate in list(propagated.items()):
            overlaps = [(iou, box) for box in detections if (iou := boxes.compute_iou(candidate.box, box))]
            iou, box = max(overlaps, default=(0.0, candidate.box))
            is_supported = iou > config.supporting_box_iou
            candidate.box_score = detections[box] if is_supported else 0.0
            # A low score can come from a bad crop or rotation, which a new estimate in the detected box corrects.
            if iou > config.same_box_iou and candidate.top_k_score >= config.activation_score:
                del detections[box]
            if track in unscanned:  # A tile sees only fragments of a large person.
                for _, other in overlaps:
                    if boxes.compute_intersection(candidate.box, other) > config.fragment_overlap * boxes.get_area(
                        other
                    ):
                        detections.pop(other, None)
            if not is_supported and track in unscanned:
                continue
            if track.state is TrackState.TENTATIVE:
                is_present = search.compute_presence(candidate, image_size) >= config.min_tentative_presence
                is_kept = is_present or search.is_clearly_inverted(candidate)
            else:
                is_kept = track.check_support(candidate, is_supported)
            if not is_kept:
                track.apply_event(TrackEvent.MISS, time_s)
                del propagated[track]

    def find_new_candidates(
        self,
        inference: ImageInference,
        known: Sequence[PoseCandidate],
        detections: dict[Box, float],
        tracks: Sequence[Track],
        is_unsettled: bool,
        time_s: float,
    ) -> list[PoseCandidate]:
        """Estimates the remaining detections, and retries the crops of recently lost tracks.

        Args:
            inference: The frame.
            known: The active tracks' candidates. One that is estimated again is updated in place.
            detections: The boxes that belong to no track.
            tracks: All tracks.
            is_unsettled: Whether a track's person may be in any box. If not, and no slot is free, only boxes that
                could preempt a slot are estimated.
            time_s: The frame's timestamp.

        Returns:
            One candidate for each further person.
        """
        config, track_filter, search = self.config, self.track_filter, self.estimator.search
        size = inference.image.shape[1], inference.image.shape[0]
        is_full = len(known) >= track_filter.max_people and not is_unsettled
        min_prominence = min(compute_prominence(candidate.box, size) for candidate in known) if is_full else 0.0
        crops = [
            box
            for box in list(detections)[:MAX_DETECTIONS]
            if compute_prominence(box, size) >= min_prominence
            and track_filter.accepts_box(box, size, config.filter_tolerance)
        ]
        candidates = search.estimate_detections(inference, crops, [detections[box] for box in crops])
        # The detector misses some people whom the pose network can still track.
        lost = [track for track in tracks if track.is_lost_within(config.retry_s, time_s) and track.lost_s < time_s]
        crops, angles = [track.predict_crop(time_s) for track in lost], [track.candidate.angle for track in lost]
        retries = search.estimate_tracks(inference, crops, angles, may_rotate=True)
        candidates += [replace(retry, box_score=0.0) for retry in retries]
        new_candidates: list[PoseCandidate] = []
        for candidate in candidates:
            is_plausible = candidate.top_k_score >= config.activation_score or self.can_activate(candidate, size)
            if not is_plausible or not track_filter.accepts_box(candidate.box, size):
                continue
            duplicate = next((other for other in (*known, *new_candidates) if candidate.is_duplicate_of(other)), None)
            if duplicate is None:
                new_candidates.append(candidate)
            else:
                duplicate.merge_duplicate(candidate)
        return new_candidates

    def can_activate(self, candidate: PoseCandidate, image_size: tuple[int, int]) -> bool:
        """Returns whether a candidate scores enough to start a track."""
        return (
            self.estimator.search.compute_presence(candidate, image_size) >= self.config.activation_presence
            and candidate.top_k_score >= self.config.min_tracking_score
            and compute_pose_confidence(candidate.pose.scores) >= (self.estimator.min_confidence or 0.0)
        )

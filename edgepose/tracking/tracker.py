"""Multi-person tracking: each pose is estimated in a crop from the previous one, and the detector runs on demand."""

import math
from numbers import Real

from edgepose.errors import InputError
from edgepose.keypoints.boxes import Box
from edgepose.keypoints.image import Image, check_image
from edgepose.keypoints.poses import MAX_PEOPLE, Poses
from edgepose.pose.candidate import PoseCandidate, build_poses, suppress_duplicates
from edgepose.pose.estimator import PoseEstimator
from edgepose.pose.inference import ImageInference
from edgepose.pose.tiling import merge_detections
from edgepose.tracking.config import TrackerConfig
from edgepose.tracking.detection.candidates import CandidateCollector
from edgepose.tracking.detection.scene import SceneChange, get_min_similarity
from edgepose.tracking.detection.schedule import DetectionScheduler
from edgepose.tracking.identity.appearance import AppearanceDescriptor, AppearanceExtractor
from edgepose.tracking.identity.association import associate_candidates, find_occluded
from edgepose.tracking.identity.registry import IdentityRegistry
from edgepose.tracking.identity.verification import ContinuityVerifier
from edgepose.tracking.selection import TrackFilter, compute_prominence
from edgepose.tracking.sides import find_side_groups
from edgepose.tracking.slots import SlotAllocator
from edgepose.tracking.state import TrackEvent, TrackState
from edgepose.tracking.track import Track


class PoseTracker:
    """Gives each person in a video a stable id and smoothed joints.

    Args:
        estimator: The networks. Defaults to `PoseEstimator()`.
        max_people: Tracks only this many, the most prominent.
        zone: Left, top, right and bottom, in fractions of the frame. A person's center must be inside.
        min_size: The minimum longer side of a person's box, as a fraction of the frame's height.
        smooth: Whether to apply a One Euro filter to the joints.
        config: The thresholds.

    Raises:
        InputError: If `max_people`, `zone` or `min_size` is out of range.
    """

    def __init__(
        self,
        estimator: PoseEstimator | None = None,
        max_people: int | None = None,
        zone: Box | None = None,
        min_size: float = 0.0,
        smooth: bool = True,
        config: TrackerConfig | None = None,
    ) -> None:
        self.track_filter = TrackFilter(MAX_PEOPLE if max_people is None else max_people, zone, min_size)
        self.estimator, self.smooth = estimator or PoseEstimator(), smooth
        self.config = (config or TrackerConfig()).lower_thresholds(self.estimator.min_confidence)
        self._extract_appearance = AppearanceExtractor(self.estimator.skeleton)
        self._verifier = ContinuityVerifier(self._extract_appearance, self.config)
        self._collector = CandidateCollector(self.estimator, self.track_filter, self.config)
        self._identities = IdentityRegistry(self.config)
        self._side_groups = find_side_groups(self.estimator.skeleton)
        self.reset()

    def reset(self) -> None:
        """Discards all tracks and stored appearances. Their ids are not reused."""
        self._tracks: list[Track] = []
        self._slots = SlotAllocator(self.track_filter.max_people, self.config)
        self._scheduler = DetectionScheduler(self.estimator.search, self.track_filter, self.config)
        self._identities.clear()
        self._image_size = (0, 0)
        self._time_s = self._rotation_checked_s = -math.inf

    def photo(self, image: Image) -> Poses:
        """Estimates the poses in a still image, with the tracker's limits and without changing its state.

        Args:
            image: A BGR uint8 array of shape (height, width, 3).

        Returns:
            The people in descending order of prominence, with ids from 1.

        Raises:
            InputError: If `image` is invalid.
        """
        image = check_image(image)
        size = image.shape[1], image.shape[0]
        candidates = self.estimator.find_candidates(image)
        candidates = [candidate for candidate in candidates if self.track_filter.accepts_box(candidate.box, size)]
        candidates.sort(key=lambda candidate: -compute_prominence(candidate.box, size) * candidate.top_k_score)
        del candidates[self.track_filter.max_people :]
        return build_poses(candidates, self.estimator.skeleton, size, range(1, len(candidates) + 1))

    def update(self, frame: Image, time_s: float) -> Poses:
        """Processes the next frame.

        Args:
            frame: A BGR uint8 array of shape (height, width, 3).
            time_s: The frame's timestamp. One earlier than the previous frame's resets the tracker.

        Returns:
            The confirmed people, in ascending id order.

        Raises:
            InputError: If `frame` or `time_s` is invalid.
        """
        frame = check_image(frame)
        if not isinstance(time_s, float | Real) or not math.isfinite(time_s):
            raise InputError(f"time_s must be a finite number of seconds, got {time_s!r}")
        if time_s < self._time_s:
            self.reset()
        elapsed_s, self._time_s = time_s - self._time_s, float(time_s)
        self._image_size = frame.shape[1], frame.shape[0]
        inference = self.estimator.bind_image(frame)
        change = self._scheduler.begin_frame(inference)
        propagated, is_forced = self._propagate_tracks(inference, change)
        tracked = [candidate.box for candidate in propagated.values()]
        regions = self._scheduler.plan_regions(
            inference, self._tracks, tracked, self._slots.challengers, is_forced, self._time_s
        )
        appearances = {}
        if regions:
            appearances = self._run_detection(inference, regions, propagated)
        else:
            for track, candidate in propagated.items():
                track.observe(candidate, self._time_s, is_continuous=True)
        self._sample_appearances(frame, appearances)
        tracks = self._confirm_tracks(elapsed_s)
        outputs = [track.build_output(self.smooth) for track in tracks]
        poses = build_poses(outputs, self.estimator.skeleton, self._image_size, [track.id or 0 for track in tracks])
        min_confidence = self.estimator.min_confidence
        return poses if min_confidence is None else poses[poses.confidence >= min_confidence]

    def _propagate_tracks(
        self, inference: ImageInference, change: SceneChange
    ) -> tuple[dict[Track, PoseCandidate], bool]:
        """Returns each active track's candidate in this frame, and whether a cut or a loss calls for the detector."""
        now_s, frame = self._time_s, inference.image
        active = [track for track in self._tracks if track.is_active]
        crops, angles = [track.update_crop(now_s) for track in active], [track.candidate.angle for track in active]
        if may_rotate := now_s - self._rotation_checked_s >= self.config.rotation_interval_s:
            self._rotation_checked_s = now_s
        candidates = self.estimator.search.estimate_tracks(inference, crops, angles, may_rotate)
        propagated = {
            track: candidate
            for track, candidate in zip(active, candidates, strict=True)
            if candidate.top_k_score >= track.min_score
            and self.track_filter.accepts_box(candidate.box, self._image_size, self.config.filter_tolerance)
        }
        if len(propagated) > 1:
            self._verifier.remove_duplicates(frame, propagated)
        self._verifier.remove_impostors(frame, propagated, change)
        is_forced = change is SceneChange.CUT
        for track in active:
            if track not in propagated:
                track.apply_event(TrackEvent.MISS, now_s)
                is_forced |= track.state is TrackState.LOST
        if change is not SceneChange.GRADUAL:
            for track in self._tracks:
                track.raise_min_similarity(get_min_similarity(change, self.config))
                if change is SceneChange.CUT and track.state is TrackState.LOST:  # No slot is held in a new shot.
                    track.apply_event(TrackEvent.RELEASE, now_s)
        return propagated, is_forced

    def _run_detection(
        self, inference: ImageInference, regions: list[Box], propagated: dict[Track, PoseCandidate]
    ) -> dict[PoseCandidate, AppearanceDescriptor]:
        """Runs the detector, associates candidates with tracks, assigns slots, and returns the appearances."""
        config, frame, now_s, scheduler = self.config, inference.image, self._time_s, self._scheduler
        self._expire_tracks()
        box_array, scores = merge_detections(regions, inference.detect_boxes(regions), scheduler.frame_box)
        detections = dict(zip(map(tuple, box_array.tolist()), scores.tolist(), strict=True))
        unscanned = {track for track in self._tracks if not scheduler.is_covered(track.candidate.box, regions)}
        self._collector.check_support(propagated, detections, unscanned, self._image_size, now_s)
        appearances = {candidate: self._extract_appearance(frame, candidate.pose) for candidate in propagated.values()}
        is_unsettled = any(track.is_lost_within(config.max_age_s, now_s) for track in self._tracks) or any(
            track.compute_similarity(appearances[candidate]) < config.min_similarity
            for track, candidate in propagated.items()
        )
        known = list(appearances)
        for candidate in self._collector.find_new_candidates(
            inference, known, detections, self._tracks, is_unsettled, now_s
        ):
            appearances[candidate] = self._extract_appearance(frame, candidate.pose)
        is_empty = not propagated and not any(
            self._collector.can_activate(new, self._image_size) for new in appearances
        )
        if is_empty and scheduler.claim_inverted_run(regions, now_s):
            inverted = self.estimator.search.find_inverted(inference)
            appearances = {
                candidate: self._extract_appearance(frame, candidate.pose)
                for candidate in suppress_duplicates([*inverted, *appearances])
                if self.track_filter.accepts_box(candidate.box, self._image_size)
            }
        matches = associate_candidates(self._tracks, appearances, propagated, self._image_size, now_s, config)
        for track in propagated:
            if track not in matches.values():
                track.apply_event(TrackEvent.MISS, now_s)
        observed = []
        for candidate, appearance in appearances.items():
            match = matches.get(candidate)
            is_newcomer = match is None or (match.id is None and not match.is_active)
            if is_newcomer and not self._collector.can_activate(candidate, self._image_size):
                continue
            track = match or Track(candidate, appearance, self._side_groups, now_s, config)
            if match is None:
                self._tracks.append(track)
            track.observe(candidate, self._time_s, is_continuous=propagated.get(track) is candidate)
            track.record_detection(compute_prominence(candidate.box, self._image_size))
            observed.append(track)
        self._slots.assign_slots(self._tracks, observed, unscanned, now_s)
        if scheduler.frame_box in regions:
            scheduler.scene.save_reference(track.candidate.box for track in observed)
        return appearances

    def _expire_tracks(self) -> None:
        for track in self._tracks:
            is_absent = track.state in (TrackState.STANDBY, TrackState.LOST)
            if is_absent and self._time_s - track.motion.time_s >= self.config.max_age_s:
                track.apply_event(TrackEvent.DISCARD if track.id is None else TrackEvent.ARCHIVE, self._time_s)
                if track.state is TrackState.ARCHIVED:
                    self._identities.archive_track(track)
        self._tracks = [track for track in self._tracks if track.state not in (TrackState.ARCHIVED, TrackState.REMOVED)]

    def _sample_appearances(self, frame: Image, known: dict[PoseCandidate, AppearanceDescriptor]) -> None:
        """Updates the appearances that are due, and compares recently confirmed tracks with absent people."""
        now_s = self._time_s
        due = [track for track in self._tracks if track.is_active and track.is_appearance_due(now_s)]
        if not due:
            return
        in_view = [track.candidate for track in self._tracks if track.motion.time_s == now_s]
        occluded = find_occluded(in_view, self.config.occluded_fraction)
        for track in due:
            appearance = known.get(track.candidate) or self._extract_appearance(frame, track.candidate.pose)
            track.update_appearance(appearance, track.candidate in occluded, now_s)
            if track.state is TrackState.CONFIRMED and track.can_be_reidentified(now_s):
                self._restore_identity(track)

    def _restore_identity(self, track: Track) -> None:
        self._identities.restore_identity(track, self._tracks, self._time_s)
        self._tracks = [other for other in self._tracks if other.state is not TrackState.REMOVED]

    def _confirm_tracks(self, elapsed_s: float) -> list[Track]:
        """Advances the tentative tracks, and returns the confirmed ones in id order."""
        for track in self._tracks:
            if track.state is TrackState.STANDBY and track not in self._slots.challengers:
                track.reset_confirmation()
            elif track.state is TrackState.TENTATIVE and track.accumulate_confirmation(elapsed_s):
                self._restore_identity(track)
                track.confirm(track.id or self._identities.issue_id(), self._time_s)
        confirmed = [track for track in self._tracks if track.state is TrackState.CONFIRMED]
        return sorted(confirmed, key=lambda track: track.id or 0)

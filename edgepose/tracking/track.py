"""One tracked person. Only this class's methods change a track."""

import math

from edgepose.keypoints import boxes
from edgepose.keypoints.boxes import Box
from edgepose.pose.candidate import PoseCandidate
from edgepose.tracking.config import TrackerConfig
from edgepose.tracking.identity.appearance import AppearanceDescriptor
from edgepose.tracking.motion import CropStabilizer, MotionState
from edgepose.tracking.sides import SideGroups, SideStabilizer
from edgepose.tracking.smoothing import OneEuroFilter
from edgepose.tracking.state import TRANSITIONS, TrackEvent, TrackState


class Track:
    """A person's life-cycle state, last observation, motion and appearance.

    Attributes:
        id: The reported id; None until the track is first confirmed.
        candidate: The last observation.
        appearance: The mean of the appearance samples.
        last_appearance: The latest sample.
        pre_occlusion_motion: The motion when the track last began to occlude another.
        missed_detection_count: Consecutive detector runs without a supporting box.
        priority: The rank for a slot, from the last detector run that found the person.
        created_s: When the person was first detected.
        activated_s: When the track last got a slot.
        lost_s: When it last entered `LOST`.
    """

    def __init__(
        self,
        candidate: PoseCandidate,
        appearance: AppearanceDescriptor,
        side_groups: SideGroups,
        time_s: float,
        config: TrackerConfig,
    ) -> None:
        self.state = TrackState.STANDBY
        self.id: int | None = None
        self.candidate = candidate
        self.appearance = self.last_appearance = appearance
        self.motion = MotionState(candidate.box, time_s)
        self.pre_occlusion_motion: MotionState | None = None
        self.missed_detection_count = 0
        self.priority = 0.0
        self.created_s = time_s
        self.activated_s = self.lost_s = -math.inf
        self._config, self._side_groups = config, side_groups
        self._sides = SideStabilizer(side_groups, config)
        self._crop = CropStabilizer(candidate.box, config)
        self._smoother: OneEuroFilter | None = None
        self._confirmation_s = self._box_score = 0.0
        self._sample_count, self._sampled_s = 0, -math.inf
        self._min_similarity, self._is_restored = config.min_interior_similarity, False

    @property
    def is_active(self) -> bool:
        """Whether the track has a slot."""
        return self.state is TrackState.CONFIRMED or self.state is TrackState.TENTATIVE

    @property
    def min_score(self) -> float:
        """The `top_k_score` that the candidate from the track's own crop needs to continue it."""
        return self._config.min_tracking_score if self.id is None else self._config.min_confirmed_score

    def is_lost_within(self, duration_s: float, time_s: float) -> bool:
        return self.state is TrackState.LOST and time_s - self.lost_s < duration_s

    def needs_detection(self, time_s: float) -> bool:
        """Returns whether the track's next transition depends on the detector."""
        if self.state is TrackState.CONFIRMED:
            return self.candidate.top_k_score < self._config.high_score
        return self.state is TrackState.TENTATIVE or self.is_lost_within(self._config.max_age_s, time_s)

    def apply_event(self, event: TrackEvent, time_s: float) -> None:
        """Makes a transition of `TRANSITIONS`. Raises KeyError for an event that the state does not allow."""
        self.state = TRANSITIONS[self.state, event]
        if event is TrackEvent.MISS:
            self.missed_detection_count, self.lost_s = 0, time_s
        elif event in (TrackEvent.ACTIVATE, TrackEvent.RESUME):
            self.activated_s = time_s

    def confirm(self, track_id: int, time_s: float) -> None:
        self.id = track_id
        self.apply_event(TrackEvent.CONFIRM, time_s)

    def raise_min_similarity(self, similarity: float) -> None:
        """Makes the next match stricter, after a cut or an abrupt change."""
        self._min_similarity = max(self._min_similarity, similarity)

    def can_be_reidentified(self, time_s: float) -> bool:
        """Returns whether the id is new enough to be replaced by an earlier one."""
        return not self._is_restored and time_s - self.created_s < self._config.reidentification_s

    def adopt_identity(self, other: "Track") -> None:
        """Takes over the id of an absent track, and the body parts that only it has seen."""
        self.id, self._is_restored = other.id, True
        self.appearance = other.appearance.blend(self.appearance, 0.5)

    def compute_similarity(self, appearance: AppearanceDescriptor, include_last: bool = False) -> float:
        """Compares with the mean appearance. For an inactive track, or on request, the last sample may match instead.

        The last sample of an active track is excluded by default because it follows a crop that drifts to a neighbor.
        """
        similarity = self.appearance.compute_similarity(appearance)
        if include_last or not self.is_active:
            return max(similarity, self.last_appearance.compute_similarity(appearance))
        return similarity

    def get_min_similarity(self, image_size: tuple[int, int], time_s: float) -> float:
        """Returns the similarity that a candidate near the last position needs to continue this track."""
        config = self._config
        base = self._min_similarity
        if boxes.is_at_edge(self.candidate.box, image_size):
            base = max(base, config.min_similarity)
        return base + config.min_similarity_per_s * (time_s - self.motion.time_s)

    def is_appearance_due(self, time_s: float) -> bool:
        config = self._config
        is_reliable = self.candidate.top_k_score >= config.activation_score
        return is_reliable and time_s - self._sampled_s >= config.appearance_interval_s

    def update_appearance(self, appearance: AppearanceDescriptor, is_occluded: bool, time_s: float) -> None:
        """Adds a sample. An occluded one contains another person's colors, and stays out of the mean."""
        self.last_appearance, self._sampled_s = appearance, time_s
        if not is_occluded:
            self._sample_count += 1
            rate = max(1 / self._sample_count, self._config.min_appearance_rate)
            self.appearance = self.appearance.blend(appearance, rate)

    def update_crop(self, time_s: float) -> Box:
        """Returns the box in which to estimate the pose at `time_s`."""
        return self._crop.update(self.motion, self.candidate.top_k_score, time_s)

    def predict_crop(self, time_s: float) -> Box:
        """Returns a lost track's last crop box, extrapolated to `time_s`."""
        return self.motion.extrapolate(self._crop.box, time_s, self._config.max_coast_s)

    def observe(self, candidate: PoseCandidate, time_s: float, is_continuous: bool) -> None:
        """Records an observation. One that does not come from the track's own crop resets the filters."""
        config, elapsed_s = self._config, time_s - self.motion.time_s
        if is_continuous:
            self.motion = self.motion.advance(candidate.box, time_s, config.velocity_time_constant_s)
        else:
            self.motion, self._smoother = MotionState(candidate.box, time_s), None
            self._crop, self._sides = CropStabilizer(candidate.box, config), SideStabilizer(self._side_groups, config)
        candidate.pose = self._sides.update(candidate.pose, boxes.get_size(candidate.box), elapsed_s)
        self.candidate, self._min_similarity = candidate, config.min_interior_similarity

    def record_detection(self, prominence: float) -> None:
        """Updates what changes only when the detector runs."""
        config = self._config
        self.priority = prominence * min(self.candidate.top_k_score, config.high_score)
        self._box_score = self.candidate.box_score
        if self.candidate.combined_score >= config.immediate_activation_score:
            self._confirmation_s = math.inf

    def check_support(self, candidate: PoseCandidate, is_detected: bool) -> bool:
        """Records whether a detection overlaps a confirmed track's candidate. Returns False if it should end."""
        config, score = self._config, candidate.top_k_score
        is_supported = is_detected or score >= config.high_score
        self.missed_detection_count = 0 if is_supported else self.missed_detection_count + 1
        is_low = score < config.activation_score
        limit = config.max_missed_detections_low_score if is_low else config.max_missed_detections
        return self.missed_detection_count <= limit

    def accumulate_confirmation(self, elapsed_s: float) -> bool:
        """Credits a tentative track with one frame. Returns whether it has persisted for long enough."""
        config = self._config
        score, low, high = (
            self.candidate.top_k_score,
            config.activation_presence,
            config.immediate_activation_score,
        )
        weight = max(
            (score - config.activation_score) / (1 - config.activation_score),
            (score * self._box_score - low) / max(high - low, 1e-6),
            0.0,
        )
        rate = max(weight**2, config.confirmation_s / config.max_confirmation_s)
        self._confirmation_s += min(elapsed_s, config.confirmation_s) * rate
        return self._confirmation_s >= config.confirmation_s

    def reset_confirmation(self) -> None:
        self._confirmation_s = 0.0

    def save_pre_occlusion_state(self) -> None:
        self.pre_occlusion_motion = self.motion

    def build_output(self, smooth: bool) -> PoseCandidate:
        """Returns the candidate to report. Its confidence does not depend on the detector."""
        pose, box = self.candidate.pose, self.candidate.box
        if smooth:
            if self._smoother is None:
                self._smoother = OneEuroFilter(pose.points, self.motion.time_s)
            pose = pose._replace(points=self._smoother(pose.points, self.motion.time_s, boxes.get_size(box)))
        return PoseCandidate(pose, box, self.candidate.top_k_score)

"""The tracker's thresholds."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class TrackerConfig:
    """Thresholds of `PoseTracker`.

    A score is a `PoseCandidate.top_k_score` unless its name says otherwise. A box distance is
    `boxes.compute_distance`, in box sizes. A similarity is `AppearanceDescriptor.compute_similarity`, in log odds.
    Levels are pixel values, of 255.
    """

    # Activation. Objects can resemble people for a few frames, so a low-scoring candidate has to persist.
    activation_presence: float = 0.25  # `PersonSearch.compute_presence`, to start a track
    min_tentative_presence: float = 0.2  # to stay tentative; lower, for hysteresis
    immediate_activation_score: float = 0.56  # the score times the detector's that confirms a track in its first frame
    activation_score: float = 0.6  # to resume a track without the detector, and to count toward confirmation
    confirmation_s: float = 0.15  # at the top of either score's range; quadratically longer toward the bottom
    max_confirmation_s: float = 1.0  # a tentative track keeps the detector at its highest rate

    # Tracking from the previous pose.
    min_tracking_score: float = 0.4  # lower than activation_score, for hysteresis
    min_confirmed_score: float = 0.3  # the same for a track with an id, whose torso equipment can hide for a moment
    high_score: float = 0.8  # such a pose needs no supporting detection
    min_continuity_across_cut: float = 0.5  # the pose similarity at which a track continues into a new shot
    rotation_interval_s: float = 0.49  # between trials of a rotated crop, each one pose run for a tilted body
    inverted_interval_s: float = 0.99  # between upside-down searches of a view with no track
    filter_tolerance: float = 0.1  # box sizes by which a tracked person may leave `zone`, for hysteresis

    # Support by the detector, which ends tracks that have drifted onto objects.
    same_box_iou: float = 0.55  # the detection is this track's, and is not estimated again
    supporting_box_iou: float = 0.3
    fragment_overlap: float = 0.7  # a tile's box that lies this far inside a tracked person's is a part of it
    max_missed_detections: int = 8  # consecutive detector runs
    max_missed_detections_low_score: int = 2  # the same, under activation_score

    # Lost tracks.
    retry_s: float = 1.0  # the detector runs at its highest rate, and the last crop is retried
    max_age_s: float = 3.0  # the track's position is no longer used

    # Detector intervals, each just under a multiple of common frame periods.
    urgent_interval_s: float = 0.095  # an empty view, or a lost or tentative track
    motion_interval_s: float = 0.39  # motion outside the tracks
    full_interval_s: float = 0.99  # the same, with no slot free
    static_interval_s: float = 1.99

    tiles_per_pose: float = 1 / 45  # while people are tracked, which bounds the tile scan's share of the time

    # Frame differences.
    spike_ratio: float = 3.0  # a frame difference over the recent ones: the scene changed abruptly
    min_spike_levels: float = 0.3  # the mean difference that compression noise stays under
    cut_levels: float = 18.0  # the mean difference at which a spike is a scene cut
    motion_levels: int = 24  # a sample has changed
    min_motion_samples: int = 2

    # Left and right.
    min_side_separation: float = 0.03  # box sizes; closer joints may be crossing, so the network decides
    max_side_interval_s: float = 0.13  # limbs can cross unseen between frames that are further apart
    max_side_override_s: float = 0.6  # longer than a stride, after which the network's labels prevail

    # Motion.
    velocity_time_constant_s: float = 0.25
    max_coast_s: float = 0.6  # how long an occluded person is assumed to keep their velocity
    max_crop_lead_s: float = 0.1  # the same, for the crop
    crop_shrink_s: float = 0.05  # the time constant at which the crop shrinks
    low_score_crop_shrink_s: float = 0.7  # under high_score: joints that drop out must stay inside the crop
    crop_dead_band: float = 0.04  # a box distance; a jittering crop makes the joints jitter

    # Association. A cost is a box distance plus an appearance cost.
    neutral_cost: float = 0.9  # the appearance cost at a similarity of 0
    cost_per_similarity: float = 0.1
    max_cost: float = 1.7
    lost_distance_scale: float = 0.5  # under 1, or a lost id goes to anyone in similar clothes across the room
    stationary_penalty: float = 0.1  # for matching the last box instead of the predicted one
    unconfirmed_penalty: float = 0.5  # tracks that have an id are matched first
    continuity_bonus: float = 0.7  # for the candidate from the track's own crop
    occlusion_continuity_bonus: float = 0.05  # after an occlusion, the crop may have left with either person

    # Appearance.
    appearance_interval_s: float = 0.39  # between samples
    min_appearance_rate: float = 0.08  # the weight of a new sample in the mean, which follows slow changes of light
    occluded_fraction: float = 0.3  # a box that is covered more contains another person's colors
    occlusion_tolerance: float = 4.0  # the similarity by which a candidate that overlaps another may fall short
    jump_distance: float = 0.15  # a box distance between frames, over which the identity is verified
    min_static_continuity: float = 0.8  # of a pose that has not moved: only the light has changed
    static_sigma_fraction: float = 0.25  # of the usual tolerance, for that pose similarity

    # Identity. Of pairs of different people, about 15% exceed a similarity of -1, 5% exceed 0, and 0.5% exceed 3.
    min_similarity: float = -1.5  # to continue an id at the same position, at the frame's edge where people enter
    min_interior_similarity: float = -4.0  # elsewhere, a loss is usually a fall or blur, with misplaced joints
    min_abrupt_similarity: float = 0.0  # after an abrupt change, where position says less
    min_cut_similarity: float = 2.0  # after a scene cut, where it says almost nothing
    min_similarity_per_s: float = 0.8  # added for each second of absence
    recent_return_similarity: float = 2.5  # to restore an id at any position within max_age_s
    return_similarity: float = 3.0  # to restore it later
    return_similarity_per_log_count: float = 1.0  # added for the natural log of the number of absent people
    reidentification_s: float = 2.5  # a person enters partly visible, so a new id can be replaced for this long
    memory_s: float = 600.0  # how long an absent person can get their id back
    max_archived_tracks: int = 100

    # Slots, when there are more people than `max_people`.
    slot_hold_s: float = 0.6  # a lost track's slot stays empty
    slot_reclaim_s: float = 3.0  # a lost track may take its slot back
    preemption_ratio: float = 1.25  # the lead in priority that preempts a slot
    preemption_s: float = 1.0  # how long that lead must last

    def lower_thresholds(self, min_confidence: float | None) -> "TrackerConfig":
        """Returns a copy in which no score threshold rejects a person of `min_confidence`; None changes nothing."""
        if min_confidence is None or min_confidence >= self.activation_score:
            return self
        ratio = min_confidence / self.activation_score
        names = (
            "activation_score",
            "activation_presence",
            "min_tentative_presence",
            "immediate_activation_score",
            "min_tracking_score",
            "min_confirmed_score",
        )
        return replace(self, **{name: ratio * getattr(self, name) for name in names})

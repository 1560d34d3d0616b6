"""The life cycle of a track: its states, and the only transitions between them."""

from enum import Enum, auto


class TrackState(Enum):
    STANDBY = auto()  # has no slot; updated only when the detector runs
    TENTATIVE = auto()  # has a slot and is estimated in every frame, but has no id and is not reported
    CONFIRMED = auto()  # has a slot and an id; estimated and reported in every frame
    LOST = auto()  # was confirmed and is now missing; has priority for a slot
    ARCHIVED = auto()  # has been absent for `max_age_s`; only its id and appearance are of use
    REMOVED = auto()


class TrackEvent(Enum):
    ACTIVATE = auto()  # a track without an id gets a slot
    RESUME = auto()  # a track with an id gets a slot
    CONFIRM = auto()  # a tentative track has persisted, and gets an id
    MISS = auto()  # the person was not found in this frame
    RELEASE = auto()  # the slot, or the claim to one, ends: by preemption or at a scene cut
    ARCHIVE = auto()  # a track with an id was not observed for `max_age_s`
    DISCARD = auto()  # the same without an id; or a newer track has taken over the id


TRANSITIONS: dict[tuple[TrackState, TrackEvent], TrackState] = {
    (TrackState.STANDBY, TrackEvent.ACTIVATE): TrackState.TENTATIVE,
    (TrackState.STANDBY, TrackEvent.RESUME): TrackState.CONFIRMED,
    (TrackState.STANDBY, TrackEvent.ARCHIVE): TrackState.ARCHIVED,
    (TrackState.STANDBY, TrackEvent.DISCARD): TrackState.REMOVED,
    (TrackState.TENTATIVE, TrackEvent.CONFIRM): TrackState.CONFIRMED,
    (TrackState.TENTATIVE, TrackEvent.MISS): TrackState.STANDBY,
    (TrackState.TENTATIVE, TrackEvent.RELEASE): TrackState.STANDBY,
    (TrackState.CONFIRMED, TrackEvent.MISS): TrackState.LOST,
    (TrackState.CONFIRMED, TrackEvent.RELEASE): TrackState.STANDBY,
    (TrackState.LOST, TrackEvent.RESUME): TrackState.CONFIRMED,
    (TrackState.LOST, TrackEvent.RELEASE): TrackState.STANDBY,
    (TrackState.LOST, TrackEvent.ARCHIVE): TrackState.ARCHIVED,
    (TrackState.LOST, TrackEvent.DISCARD): TrackState.REMOVED,
    (TrackState.ARCHIVED, TrackEvent.DISCARD): TrackState.REMOVED,
}

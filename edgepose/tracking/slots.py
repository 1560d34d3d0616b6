"""Allocates the `max_people` slots among the tracks."""

from collections.abc import Collection, Sequence

from edgepose.tracking.config import TrackerConfig
from edgepose.tracking.state import TrackEvent
from edgepose.tracking.track import Track


class SlotAllocator:
    """Gives free slots to the highest priorities. An occupied slot is preempted only by a sustained lead.

    Attributes:
        challengers: When each waiting track began to lead a slot's holder.
    """

    def __init__(self, slot_count: int, config: TrackerConfig) -> None:
        self._slot_count, self._config = slot_count, config
        self.challengers: dict[Track, float] = {}

    def assign_slots(
        self, tracks: Sequence[Track], observed: Sequence[Track], unscanned: Collection[Track], time_s: float
    ) -> None:
        """Activates those of `observed`, the tracks found in this frame, that get a slot.

        The detector did not look at the tracks in `unscanned`, so their challenges continue.
        """
        config = self._config
        waiting = [track for track in observed if not track.is_active]
        self.challengers = {
            track: since_s for track, since_s in self.challengers.items() if track in waiting or track in unscanned
        }
        holders = [
            track
            for track in tracks
            if track.is_active or (track not in waiting and track.is_lost_within(config.slot_hold_s, time_s))
        ]
        waiting.sort(
            key=lambda track: (track.is_lost_within(config.slot_reclaim_s, time_s), track.priority), reverse=True
        )
        for track in waiting:
            if len(holders) >= self._slot_count:
                weakest = min(holders, key=lambda holder: holder.priority)
                if not self._can_preempt(track, weakest, time_s):
                    continue
                weakest.apply_event(TrackEvent.RELEASE, time_s)
                holders.remove(weakest)
            track.apply_event(TrackEvent.ACTIVATE if track.id is None else TrackEvent.RESUME, time_s)
            holders.append(track)
            self.challengers.pop(track, None)

    def _can_preempt(self, challenger: Track, holder: Track, time_s: float) -> bool:
        config = self._config
        if challenger.is_lost_within(config.slot_reclaim_s, time_s) and holder.activated_s >= challenger.lost_s:
            return holder.priority < config.preemption_ratio * challenger.priority
        if challenger.priority < config.preemption_ratio * holder.priority:
            self.challengers.pop(challenger, None)
            return False
        since_s = self.challengers.setdefault(challenger, time_s)
        return holder.id is None or time_s - since_s >= config.preemption_s

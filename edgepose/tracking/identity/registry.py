"""Issues ids, and restores the id of a person who returns."""

import math
from collections import deque
from collections.abc import Iterable

from edgepose.tracking.config import TrackerConfig
from edgepose.tracking.state import TrackEvent, TrackState
from edgepose.tracking.track import Track


class IdentityRegistry:
    """Keeps the most recent archived tracks in memory, to compare new tracks with."""

    def __init__(self, config: TrackerConfig) -> None:
        self._config = config
        self._archive: deque[Track] = deque(maxlen=config.max_archived_tracks)
        self._last_id = 0

    def clear(self) -> None:
        """Discards the archive. Its ids are not issued again."""
        self._archive.clear()

    def archive_track(self, track: Track) -> None:
        self._archive.append(track)

    def issue_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def restore_identity(self, track: Track, tracks: Iterable[Track], time_s: float) -> None:
        """Gives a new track the id of the most similar absent person, if one is similar enough.

        Args:
            track: A track that is being confirmed, or was recently.
            tracks: The tracks that are not archived.
            time_s: The frame's timestamp.
        """
        config = self._config
        absent = [
            other
            for other in (*tracks, *self._archive)
            if other.id is not None
            and not other.is_active
            and other.state is not TrackState.REMOVED
            and 0 < track.created_s - other.motion.time_s < config.memory_s
        ]
        best_margin, best = 0.0, None
        for other in absent:
            if track.created_s - other.motion.time_s < config.max_age_s:
                threshold = config.recent_return_similarity
            else:  # Every further identity is another chance of a false match.
                threshold = config.return_similarity + config.return_similarity_per_log_count * math.log(len(absent))
            margin = max(map(other.compute_similarity, (track.appearance, track.last_appearance))) - threshold
            if margin > best_margin:
                best_margin, best = margin, other
        if best is not None:
            track.adopt_identity(best)
            if best.state is TrackState.ARCHIVED:
                self._archive.remove(best)
            best.apply_event(TrackEvent.DISCARD, time_s)

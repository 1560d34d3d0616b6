"""Maps track ids to counting state and to results.

A track id is one athlete, with one exception. After a cut to another view, the tracker's first few frames of a person
can be too dissimilar to restore their id. The average over a whole repetition of the same exercise is better evidence.
"""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np

from edgepose.apps.fitness.athlete import Athlete
from edgepose.apps.fitness.counting.exercise import Exercise
from edgepose.apps.fitness.counting.person_state import PersonState
from edgepose.keypoints import boxes
from edgepose.keypoints.boxes import Box
from edgepose.keypoints.decoders import DecodedPose
from edgepose.keypoints.poses import Poses
from edgepose.tracking.identity.appearance import AppearanceDescriptor, AppearanceExtractor

DEPARTURE_TIMEOUT_S = 2.5  # after a shorter absence, a repetition in progress can still be completed
STATE_TIMEOUT_S = 4.0  # the counting state is dropped after this absence; the results are kept
MIN_FOREGROUND_FRACTION = 0.45  # of the main athlete's size in the image; a smaller stranger is in the background
APPEARANCE_INTERVAL_S, APPEARANCE_RATE = 0.5, 0.2  # of the samples, and of their moving average
# A new id continues an athlete's set if it appears within this range of times after them, and is this similar.
LINK_GAP_RANGE_S, MIN_LINK_SIMILARITY = (-0.4, 5.0), 1.5


@dataclass(eq=False)
class _Track:
    """What outlives a person's counting state."""

    first_seen_s: float
    last_seen_s: float
    athlete: Athlete | None = None
    size_px: float = 0.0  # of the box at the last repetition
    appearance: AppearanceDescriptor | None = None
    appearance_s: float = -math.inf


class AthleteRegistry:
    """Holds the state of everyone recently in view, and the results of everyone who has exercised.

    Args:
        create_person: Creates the state for a track id that appears at a given time.
    """

    def __init__(self, create_person: Callable[[int, float], PersonState]) -> None:
        self.people: dict[int, PersonState] = {}
        self.visible_people: list[PersonState] = []
        self.athletes: dict[Athlete, _Track] = {}  # each with the track of their last repetition
        self._create_person = create_person
        self._tracks: dict[int, _Track] = {}
        self._extractor: AppearanceExtractor | None = None

    @property
    def main_athlete(self) -> Athlete | None:
        """The athlete who has exercised longest, weighted by their area in the image."""
        return max(self.athletes, key=lambda athlete: athlete.prominence, default=None)

    @property
    def is_occupied(self) -> bool:
        """Whether an athlete, or anyone else in the foreground, is in view."""
        min_size_px = MIN_FOREGROUND_FRACTION * self.athletes[main].size_px if (main := self.main_athlete) else 0.0
        return any(
            self.get_athlete(person) or boxes.get_size(person.box) > min_size_px for person in self.visible_people
        )

    def update(self, track_ids: list[int], person_boxes: list[Box], time_s: float) -> list[PersonState]:
        """Records the people of one frame, and returns their states in the same order."""
        self.visible_people = []
        for track_id, box in zip(track_ids, person_boxes, strict=True):
            if (person := self.people.get(track_id)) is None:
                person = self.people[track_id] = self._create_person(track_id, time_s)
                self._tracks.setdefault(track_id, _Track(time_s, time_s))
            person.box, person.last_seen_s, self._tracks[track_id].last_seen_s = box, time_s, time_s
            self.visible_people.append(person)
        return self.visible_people

    def sample_appearances(self, poses: Poses, image: np.ndarray, time_s: float) -> None:
        """Updates the appearance of the people that `update` has just recorded, every `APPEARANCE_INTERVAL_S`."""
        for row, person in enumerate(self.visible_people):
            track = self._tracks[person.id]
            if time_s - track.appearance_s >= APPEARANCE_INTERVAL_S:
                self._extractor = self._extractor or AppearanceExtractor(poses.skeleton)
                sample = self._extractor(image, DecodedPose(poses.keypoints[row], poses.keypoint_scores[row]))
                track.appearance = track.appearance.blend(sample, APPEARANCE_RATE) if track.appearance else sample
                track.appearance_s = time_s

    def iterate_departed(self, time_s: float) -> Iterator[PersonState]:
        """Yields the people who have left, then drops each whose state has timed out and holds nothing uncounted."""
        for person in list(self.people.values()):
            if time_s - person.last_seen_s > DEPARTURE_TIMEOUT_S:
                yield person
                is_empty = not (person.recognizer.pending or person.periodic_cycles)
                if time_s - person.last_seen_s > STATE_TIMEOUT_S and is_empty:
                    del self.people[person.id]
                    if self._tracks[person.id].athlete is None:
                        del self._tracks[person.id]

    def get_athlete(self, person: PersonState) -> Athlete | None:
        """Returns the person's results, or None if they have not exercised."""
        return self._tracks[person.id].athlete

    def link_to_athlete(self, person: PersonState, exercises: Collection[Exercise]) -> None:
        """Assigns a new id to the similar athlete who was doing one of `exercises` just before it appeared, if any."""
        track = self._tracks[person.id]
        own = track.athlete
        if track.appearance is None or (own and (own.id != person.id or len(own.sets) > 1)):
            return
        exercises = [own.sets[0].exercise] if own else exercises
        min_gap_s, max_gap_s = LINK_GAP_RANGE_S
        similarities = {
            athlete: track.appearance.compute_similarity(last.appearance)
            for athlete, last in self.athletes.items()
            if last.appearance
            and athlete is not own
            and min_gap_s < track.first_seen_s - last.last_seen_s < max_gap_s
            and athlete.sets[-1].exercise in exercises
        }
        if similarities and max(similarities.values()) >= MIN_LINK_SIMILARITY:
            track.athlete = max(similarities, key=similarities.__getitem__)
            if own:  # the average appearance has become similar enough during the person's first set
                track.athlete.merge(own)
                del self.athletes[own]
            track.size_px, self.athletes[track.athlete] = boxes.get_size(person.box), track

    def register_athlete(self, person: PersonState, exercise: Exercise) -> Athlete:
        """Returns the results of a person who is doing `exercise`, creating them if necessary."""
        self.link_to_athlete(person, [exercise])
        track = self._tracks[person.id]
        track.athlete, track.size_px = track.athlete or Athlete(person.id), boxes.get_size(person.box)
        self.athletes[track.athlete] = track
        return track.athlete

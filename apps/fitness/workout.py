"""Turns tracked poses into repetitions, sets and events."""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from edgepose.apps.fitness.athlete import Athlete, ExerciseSet
from edgepose.apps.fitness.athlete_registry import AthleteRegistry
from edgepose.apps.fitness.counting.body import to_coco_lists
from edgepose.apps.fitness.counting.exercise import Exercise, load_exercises
from edgepose.apps.fitness.counting.person_state import PersonState
from edgepose.apps.fitness.counting.recognition import Candidate
from edgepose.apps.fitness.form import FormEvaluator, evaluate_cues
from edgepose.apps.fitness.unrecognized import UnrecognizedLog
from edgepose.errors import InputError
from edgepose.keypoints import boxes
from edgepose.keypoints.poses import Poses
from edgepose.media.frames import Event

VERSION = 1
DEFAULT_REST_S = 8.0
MIN_HOLD_S, MIN_UNSELECTED_HOLD_S = 2.0, 5.0  # the shortest timed hold, with and without the exercise selected
CUE_DURATION_S = 2.5
PARTIAL_PAUSE_PREFIX = "Some exercises are paused"
UNDERSIZED_CUE = "Not counted: use your full range"


class Workout:
    """Counts repetitions and times holds for every person in view.

    Args:
        exercise: The name or TOML file of the exercise to count, or several to recognize among. None recognizes among
            all installed exercises, and "any" counts whatever movement repeats.
        rest_s: The time without a repetition that ends a set.
        source: The source's name, for events and saved files.

    Raises:
        InputError: If an exercise is unknown or invalid, or `rest_s` is not positive.
    """

    def __init__(
        self,
        exercise: str | Path | Iterable[str | Path] | None = None,
        rest_s: float = DEFAULT_REST_S,
        source: str = "",
    ) -> None:
        if not rest_s > 0:
            raise InputError(f"rest_s must be greater than 0, got {rest_s!r}")
        self.exercises = load_exercises([exercise] if isinstance(exercise, str | Path) else exercise or ())
        self.selected = self.exercises[0] if len(self.exercises) == 1 else None
        self.rest_s, self.source, self._form_evaluator = rest_s, source, FormEvaluator()
        self.reset()

    def reset(self) -> None:
        """Discards all people and counts."""
        self.registry = AthleteRegistry(
            lambda track_id, time_s: PersonState(track_id, time_s, self.exercises, self.selected is None)
        )
        self.unrecognized = UnrecognizedLog(self.rest_s)
        self.started = datetime.now().astimezone()
        self.first_seen_s: float | None = None  # the first and last times at which anyone was in view
        self.last_seen_s = self.time_s = -math.inf
        self._paused_s: defaultdict[str, float] = defaultdict(float)
        self._cues: dict[Athlete, tuple[float, tuple[str, ...]]] = {}  # the latest cues, and their time
        self._events: list[Event] = []
        self._image_size: tuple[int, int] | None = None

    @property
    def athletes(self) -> list[Athlete]:
        """Everyone who has exercised, the main athlete first."""
        return sorted(self.registry.athletes, key=lambda athlete: -athlete.prominence)

    @property
    def totals(self) -> dict[str, int]:
        """The main athlete's repetition count for each exercise."""
        defaults = {self.selected.name: 0} if self.selected and not self.selected.timed else {}
        return defaults | (main.totals if (main := self.registry.main_athlete) else {})

    @property
    def held_s(self) -> dict[str, float]:
        """The main athlete's total duration of each timed exercise."""
        defaults = {self.selected.name: 0.0} if self.selected and self.selected.timed else {}
        return defaults | (main.held_s if (main := self.registry.main_athlete) else {})

    @property
    def exercise(self) -> str | None:
        """The name of the main athlete's most frequent exercise."""
        return next(iter(self.totals or self.held_s), None)

    @property
    def paused_s(self) -> dict[str, float]:
        """The duration of each reason for a pause. A partial pause is reported only if nothing was counted."""
        return {
            reason: round(duration_s, 1)
            for reason, duration_s in self._paused_s.items()
            if duration_s >= 1 and not (self.registry.athletes and reason.startswith(PARTIAL_PAUSE_PREFIX))
        }

    def update(self, poses: Poses, time_s: float, image: np.ndarray | None = None) -> list[Event]:
        """Processes the next frame.

        Args:
            poses: The frame's tracked poses.
            time_s: The frame's timestamp.
            image: The frame, BGR uint8. With it, a count survives a cut that changes the athlete's id.

        Returns:
            The "repetition" and "set" events that the frame completes.

        Raises:
            InputError: If the poses have no ids, or `time_s` is not finite or decreases.
            ModelError: If the skeleton lacks a COCO joint.
        """
        if not self.time_s <= time_s < math.inf:
            raise InputError(
                f"time_s must be finite and must not decrease, got {time_s} after {self.time_s}; call reset()"
            )
        elapsed_s, self.time_s, self._image_size = time_s - self.time_s, float(time_s), poses.image_size
        self._update_people(poses, self.time_s)
        if image is not None:
            self.registry.sample_appearances(poses, image, self.time_s)
        if len(self.registry.people) > len(poses):
            for person in self.registry.iterate_departed(time_s):
                person.flush()
        for person in self.registry.people.values():
            if person.recognizer.pending and not person.is_waiting_for_other_side(time_s):
                self._count_confirmed(person, time_s)
            if person.periodic_cycles:
                self._count_periodic(person)
            if person.holds and person.last_seen_s == time_s:
                self._time_holds(person)
        for athlete in self.registry.athletes:
            if athlete.open_set and time_s > self._get_set_deadline_s(athlete.open_set):
                self._close_set(athlete)
        if self.registry.visible_people and (reason := self.get_pause_reason(self.get_displayed_person())):
            self._paused_s[reason] += min(elapsed_s, 1.0)
        return self._pop_events()

    def finish(self) -> list[Event]:
        """Ends the workout: counts the pending repetitions and closes all sets.

        Returns:
            The remaining events. The last is a "workout" event, if anyone exercised.
        """
        for person in self.registry.people.values():
            person.flush()
            self._count_periodic(person)
            while person.recognizer.pending:
                self._count_confirmed(person, math.inf)
        for athlete in self.registry.athletes:
            self._close_set(athlete)
        if main := self.registry.main_athlete:
            details = {"count": sum(main.totals.values()), "sets": len(main.sets), "totals": main.totals}
            self._emit_event("workout", self.exercise or "", main, self.time_s, {**details, "held_s": main.held_s})
        return self._pop_events()

    def to_record(self) -> dict[str, Any]:
        """Returns the workout's JSON object, as docs/fitness.md describes it."""
        return {
            "version": VERSION,
            "source": self.source,
            "started": self.started.isoformat(timespec="seconds"),
            "duration_s": 0.0 if self.first_seen_s is None else round(self.last_seen_s - self.first_seen_s, 2),
            "exercise": self.exercise,
            "totals": self.totals,
            "held_s": self.held_s,
            "unrecognized": [movement.to_record() for movement in self.unrecognized.movements],
            "paused_s": self.paused_s,
            "athletes": [athlete.to_record() for athlete in self.athletes],
        }

    def get_displayed_person(self) -> PersonState:
        """Returns the most prominent athlete in view, or else the largest person. Someone must be in view."""
        people = self.registry.visible_people
        if len(people) == 1:
            return people[0]
        prominence = {person: athlete.prominence for person in people if (athlete := self.registry.get_athlete(person))}
        return max(people, key=lambda person: (prominence.get(person, 0.0), boxes.get_size(person.box)))

    def get_pause_reason(self, person: PersonState) -> str | None:
        """Returns a message if the current exercise, or any exercise while none is known, has a hidden joint."""
        if not person.hidden_joints:
            return None
        athlete = self.registry.get_athlete(person)
        exercise = self.selected or (athlete.open_set.exercise if athlete and athlete.open_set else None)
        required = dict.fromkeys(name for known in ([exercise] if exercise else self.exercises) for name in known.needs)
        missing = [name if name == "nose" else f"{name}s" for name in required if name in person.hidden_joints]
        if not missing:
            return None
        return f"{'Paused' if exercise else PARTIAL_PAUSE_PREFIX}: cannot see your {' or '.join(missing)}"

    def get_cues(self, person: PersonState) -> tuple[str, ...]:
        """Returns the person's latest cues, if they are less than `CUE_DURATION_S` old."""
        athlete = self.registry.get_athlete(person)
        cue_time_s, cues = self._cues.get(athlete, (-math.inf, ())) if athlete else (-math.inf, ())
        if person.last_undersized_s > cue_time_s:
            cue_time_s, cues = person.last_undersized_s, (UNDERSIZED_CUE,)
        return cues if self.time_s - cue_time_s < CUE_DURATION_S else ()

    def _update_people(self, poses: Poses, time_s: float) -> None:
        if not len(poses):
            self.registry.update([], [], time_s)
            return
        if poses.ids is None:
            raise InputError("poses.ids is None; a workout needs the tracked poses of PoseTracker.update")
        if self.first_seen_s is None:
            self.first_seen_s, self.started = time_s, datetime.now().astimezone()
        self.last_seen_s = time_s
        people = self.registry.update(poses.ids.tolist(), poses.boxes.tolist(), time_s)
        for person, person_points, person_scores in zip(people, *to_coco_lists(poses), strict=True):
            person.update(time_s, person_points, person_scores)

    def _count_confirmed(self, person: PersonState, time_s: float) -> None:
        self.registry.link_to_athlete(
            person, [pending.exercise for pending in person.recognizer.pending if pending.is_typical]
        )
        athlete = self.registry.get_athlete(person)
        current = athlete.open_set.exercise if athlete and athlete.open_set and not athlete.open_set.held_s else None
        performed = [exercise for exercise in athlete.counts if not exercise.timed] if athlete else []
        expected = [self.selected] if self.selected else performed
        confirmed = person.recognizer.pop_confirmed(time_s, current, expected)
        if len(confirmed) == 1 and not expected and self.unrecognized.covers(person.id, confirmed[0].cycle.turn_s):
            return  # one repetition of an unknown movement happens to resemble an exercise
        for candidate in confirmed:
            self._count_repetition(person, candidate)

    def _count_periodic(self, person: PersonState) -> None:
        """Counts the repetitions of any movement or, when classifying, logs those outside the person's sets."""
        cycles, person.periodic_cycles = person.periodic_cycles, []
        for cycle in cycles:
            if self.selected:
                self._count_repetition(person, Candidate(self.selected, cycle, False, False))
                continue
            athlete = self.registry.get_athlete(person)
            sets = [known for known in athlete.sets if known.repetitions] if athlete else []
            if not any(cycle.end_s > known.start_s and cycle.start_s < known.end_s for known in sets):
                self.unrecognized.add_repetition(person.id, cycle.start_s, cycle.end_s)

    def _count_repetition(self, person: PersonState, candidate: Candidate) -> None:
        exercise, cycle = candidate.exercise, candidate.cycle
        if exercise.motion:
            person.record_repetition(candidate)
        athlete = self.registry.register_athlete(person, exercise)
        open_set = self._extend_set(athlete, exercise, cycle.start_s, cycle.end_s, cycle.samples[0][1].scale)
        self.unrecognized.discard_overlapping(person.id, open_set.start_s, open_set.end_s)
        repetition = self._form_evaluator.evaluate(candidate, open_set.repetitions, self._image_size)
        open_set.repetitions.append(repetition)
        open_set.cues.update(repetition.cues)
        athlete.counts[exercise] += 1
        self._cues[athlete] = self.time_s, repetition.cues
        counts = {"count": len(open_set.repetitions), "total": athlete.counts[exercise], "set": open_set.number}
        self._emit_event("repetition", exercise.name, athlete, cycle.end_s, {**counts, **repetition.to_record()})

    def _time_holds(self, person: PersonState) -> None:
        for exercise, (start_s, keyframes) in person.holds.items():
            body, athlete = keyframes.whole[-1], self.registry.get_athlete(person)
            if athlete and athlete.sets:
                last_set = athlete.sets[-1]
                # A pause at the top of a push-up is not a plank.
                if body.time_s <= last_set.end_s or (athlete.open_set and last_set.exercise is not exercise):
                    continue
                start_s = max(start_s, last_set.end_s)
            is_continuing = athlete and athlete.open_set and start_s - athlete.open_set.end_s < MIN_HOLD_S
            if is_continuing or body.time_s - start_s >= (MIN_HOLD_S if self.selected else MIN_UNSELECTED_HOLD_S):
                athlete = self.registry.register_athlete(person, exercise)
                cues = evaluate_cues(exercise.cues, keyframes, keyframes if keyframes.view == "side" else None)
                self._extend_set(athlete, exercise, start_s, body.time_s, body.scale).cues.update(cues)
                self._cues[athlete] = self.time_s, cues

    def _extend_set(
        self, athlete: Athlete, exercise: Exercise, start_s: float, end_s: float, scale: float
    ) -> ExerciseSet:
        """Extends the open set over an interval of exercise, or starts a new set for it."""
        open_set = athlete.open_set
        if open_set is None or open_set.exercise is not exercise or start_s > self._get_set_deadline_s(open_set):
            self._close_set(athlete)
            open_set = athlete.start_set(exercise, start_s)
        open_set.end_s = max(open_set.end_s, end_s)
        athlete.prominence += (end_s - start_s) * scale**2
        return open_set

    def _get_set_deadline_s(self, open_set: ExerciseSet) -> float:
        if open_set.exercise.timed:
            return open_set.end_s + MIN_HOLD_S
        last = open_set.repetitions[-1]  # the next one may be as slow, and is detected only when it ends
        duration_s = last.end_s - last.start_s
        return open_set.end_s + max(self.rest_s, duration_s) + duration_s

    def _close_set(self, athlete: Athlete) -> None:
        if closed := athlete.open_set:
            athlete.open_set = None
            self._emit_event("set", closed.exercise.name, athlete, closed.end_s, closed.to_summary())

    def _emit_event(self, kind: str, name: str, athlete: Athlete, time_s: float, details: dict[str, Any]) -> None:
        self._events.append(Event(kind, name, time_s, self.source, athlete.id, details))

    def _pop_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

"""The results of one person: sets of repetitions."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from edgepose.apps.fitness.counting.exercise import Exercise


@dataclass(frozen=True)
class Repetition:
    """One counted repetition."""

    start_s: float
    turn_s: float
    end_s: float
    range: float  # 1 is a nominal full repetition
    angles_deg: tuple[float, float] | None  # of the exercise's joint, at rest and at the turning point
    angles_from: str | None  # "2d" or "3d"
    cues: tuple[str, ...]
    trace: tuple[tuple[float, float], ...]  # a few (time_s, signal value) pairs, for plots

    def to_record(self) -> dict[str, Any]:
        """Returns the repetition's JSON object."""
        rest, turn = (round(angle) for angle in self.angles_deg) if self.angles_deg else (None, None)
        return {
            "start_s": round(self.start_s, 2),
            "end_s": round(self.end_s, 2),
            "duration_s": round(self.end_s - self.start_s, 2),
            "out_s": round(self.turn_s - self.start_s, 2),
            "back_s": round(self.end_s - self.turn_s, 2),
            "range": round(self.range, 2),
            "rest_deg": rest,
            "turn_deg": turn,
            "range_deg": None if rest is None or turn is None else abs(turn - rest),
            "angles_from": self.angles_from,
            "cues": list(self.cues),
        }


@dataclass(eq=False)
class ExerciseSet:
    """Consecutive repetitions of one exercise, or one hold of a timed exercise."""

    exercise: Exercise
    number: int
    start_s: float
    end_s: float
    rest_before_s: float | None
    repetitions: list[Repetition] = field(default_factory=list)
    cues: Counter[str] = field(default_factory=Counter)

    @property
    def held_s(self) -> float:
        """The duration of a hold; 0 for a counted exercise."""
        return self.end_s - self.start_s if self.exercise.timed else 0.0

    def to_summary(self) -> dict[str, Any]:
        """Returns the details of the set's event."""
        return {
            "set": self.number,
            "count": len(self.repetitions),
            "held_s": round(self.held_s, 1) if self.exercise.timed else None,
            "start_s": round(self.start_s, 2),
            "end_s": round(self.end_s, 2),
            "rest_before_s": None if self.rest_before_s is None else round(self.rest_before_s, 1),
            "cues": list(self.cues),
        }

    def to_record(self) -> dict[str, Any]:
        """Returns the set's JSON object, with its repetitions."""
        repetitions = [repetition.to_record() for repetition in self.repetitions]
        return {"exercise": self.exercise.name, **self.to_summary(), "repetitions": repetitions}


@dataclass(eq=False)
class Athlete:
    """A person who has exercised."""

    id: int  # the id of the person's first track
    sets: list[ExerciseSet] = field(default_factory=list)
    open_set: ExerciseSet | None = None  # the last set, until a rest or another exercise ends it
    counts: Counter[Exercise] = field(default_factory=Counter)  # every exercise done; 0 for a timed one
    prominence: float = 0.0  # seconds of exercise, weighted by the person's area in the image

    @property
    def totals(self) -> dict[str, int]:
        """The repetition count of each counted exercise, highest first."""
        return {exercise.name: count for exercise, count in self.counts.most_common() if not exercise.timed}

    @property
    def held_s(self) -> dict[str, float]:
        """The total duration of each timed exercise."""
        return {
            exercise.name: round(sum(hold.held_s for hold in self.sets if hold.exercise is exercise), 1)
            for exercise in self.counts
            if exercise.timed
        }

    def start_set(self, exercise: Exercise, start_s: float) -> ExerciseSet:
        """Appends an empty set, which becomes `open_set`, and returns it."""
        rest_s = max(start_s - self.sets[-1].end_s, 0.0) if self.sets else None
        self.open_set = ExerciseSet(exercise, len(self.sets) + 1, start_s, start_s, rest_s)
        self.sets.append(self.open_set)
        self.counts[exercise] += 0
        return self.open_set

    def merge(self, other: "Athlete") -> None:
        """Takes over the later results of `other`, which has turned out to be the same person."""
        for later in other.sets:
            is_continuation = self.open_set is not None and self.open_set.exercise is later.exercise
            merged = self.sets[-1] if is_continuation else self.start_set(later.exercise, later.start_s)
            merged.end_s = later.end_s
            merged.repetitions += later.repetitions
            merged.cues.update(later.cues)
        self.counts.update(other.counts)
        self.prominence += other.prominence

    def to_record(self) -> dict[str, Any]:
        """Returns the athlete's JSON object."""
        sets = [exercise_set.to_record() for exercise_set in self.sets]
        return {"id": self.id, "totals": self.totals, "held_s": self.held_s, "sets": sets}

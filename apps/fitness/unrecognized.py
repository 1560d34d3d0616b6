"""Records repeated movements that no known exercise accounts for."""

from dataclasses import dataclass, field
from typing import Any

MIN_REPETITION_COUNT = 3  # everyday movements often occur twice in a row


@dataclass(eq=False)
class UnrecognizedMovement:
    """Consecutive repetitions of an unknown movement by one person."""

    id: int
    intervals_s: list[tuple[float, float]] = field(default_factory=list)  # each repetition's start and end

    @property
    def count(self) -> int:
        return len(self.intervals_s)

    def to_record(self) -> dict[str, Any]:
        """Returns the movement's JSON object."""
        start_s, end_s = self.intervals_s[0][0], self.intervals_s[-1][1]
        return {"id": self.id, "count": self.count, "start_s": round(start_s, 2), "end_s": round(end_s, 2)}


class UnrecognizedLog:
    """Groups repetitions into movements. A pause of `rest_s`, plus one repetition's duration, ends a movement."""

    def __init__(self, rest_s: float) -> None:
        self._rest_s = rest_s
        self._movements: list[UnrecognizedMovement] = []
        self._latest: dict[int, UnrecognizedMovement] = {}  # by person id

    @property
    def movements(self) -> list[UnrecognizedMovement]:
        """The movements of at least `MIN_REPETITION_COUNT` repetitions, oldest first."""
        return [movement for movement in self._movements if movement.count >= MIN_REPETITION_COUNT]

    def add_repetition(self, person_id: int, start_s: float, end_s: float) -> None:
        """Appends a repetition to the person's current movement, or starts a new movement."""
        if self._get_current(person_id, start_s) is None:
            self._latest[person_id] = UnrecognizedMovement(person_id)
            self._movements.append(self._latest[person_id])
        self._latest[person_id].intervals_s.append((start_s, end_s))

    def discard_overlapping(self, person_id: int, start_s: float, end_s: float) -> None:
        """Removes the person's repetitions in an interval that has been attributed to a known exercise."""
        if movement := self._latest.get(person_id):
            movement.intervals_s = [
                (start, end) for start, end in movement.intervals_s if end < start_s or start > end_s
            ]

    def covers(self, person_id: int, time_s: float) -> bool:
        """Returns whether a time is within one of the person's reported movements, or within `rest_s` of it."""
        return any(
            movement.intervals_s[0][0] - self._rest_s < time_s < movement.intervals_s[-1][1] + self._rest_s
            for movement in self.movements
            if movement.id == person_id
        )

    def get_current_count(self, person_id: int, time_s: float) -> int:
        """Returns the count of the person's movement in progress, or 0 if it is too short to be reported."""
        movement = self._get_current(person_id, time_s)
        return movement.count if movement and movement.count >= MIN_REPETITION_COUNT else 0

    def _get_current(self, person_id: int, time_s: float) -> UnrecognizedMovement | None:
        movement = self._latest.get(person_id)
        if movement is None or not movement.intervals_s:
            return None
        start_s, end_s = movement.intervals_s[-1]
        return movement if time_s - end_s <= self._rest_s + end_s - start_s else None

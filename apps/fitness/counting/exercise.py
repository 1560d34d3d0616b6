"""Exercise definitions: TOML files of measures, and rules that bound their values."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Literal

from edgepose.apps.fitness.counting.body import JOINTS, Body, View
from edgepose.apps.fitness.counting.measures import BOTH, Measure, parse_measure
from edgepose.errors import InputError
from edgepose.files import get_user_directory, read_toml
from edgepose.records import from_record

VERSION = 1
SHIPPED_DIRECTORY = Path(__file__).parents[1] / "exercises"
MAX_RULE_COUNT = 32


@dataclass(frozen=True, eq=False)
class Keyframes:
    """A few frames of one repetition or hold: at rest, at the turning point, and evenly spaced over all of it."""

    rest: Sequence[Body]
    turn: Sequence[Body]
    whole: Sequence[Body]
    side: int = BOTH

    @cached_property
    def view(self) -> View:
        """The median view of the frames."""
        views = sorted((body.view for body in self.whole), key=("front", "oblique", "side").index)
        return views[len(views) // 2]

    def compute_min_score(self, joints: Iterable[str]) -> float:
        """Returns the lowest median keypoint score of the named joints, at rest or at the turning point."""
        candidates = [JOINTS[name] if self.side == BOTH else (JOINTS[name][self.side],) for name in joints]
        return min(
            median(max(body.scores[index] for index in indices) for body in bodies)
            for bodies in (self.rest, self.turn)
            for indices in candidates
        )

    def evaluate(self, measure: Measure, statistic: str) -> float | None:
        """Computes a statistic of a measure.

        Args:
            measure: The measure.
            statistic: A value of `Rule.at`.

        Returns:
            The value, or None if the measure is visible in less than a third of the frames.
        """
        if statistic == "change":
            before, after = self.evaluate(measure, "rest"), self.evaluate(measure, "turn")
            return None if before is None or after is None else after - before
        bodies = {"rest": self.rest, "turn": self.turn}.get(statistic, self.whole)
        values = sorted(value for body in bodies if (value := measure.evaluate(body)[self.side]) is not None)
        if not values or 3 * len(values) < len(bodies):
            return None
        outlier_count = len(values) // 8
        return values[-1 - outlier_count] - values[outlier_count] if statistic == "range" else median(values)


@dataclass(frozen=True)
class Rule:
    """Bounds on a statistic of a measure. The field names are keys of the exercise file."""

    measure: str
    at: Literal["rest", "turn", "change", "range", "whole"] = "whole"
    min: float | None = None
    max: float | None = None
    views: tuple[Literal["front", "oblique", "side"], ...] = ()

    def __post_init__(self) -> None:
        parse_measure(self.measure)
        if self.min is None and self.max is None:
            raise InputError("a rule needs min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise InputError(f"min must be at most max={self.max:g}, got {self.min:g}")

    def is_satisfied(self, keyframes: Keyframes) -> bool | None:
        """Returns whether the value is within the bounds, or None if the view or the visible joints cannot tell."""
        if self.views and keyframes.view not in self.views:
            return None
        value = keyframes.evaluate(parse_measure(self.measure), self.at)
        if value is None:
            return None
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)


@dataclass(frozen=True)
class Cue(Rule):
    """A rule whose message, `say`, is shown when the rule is violated."""

    say: str = field(kw_only=True)


@dataclass(eq=False)
class Exercise:
    """A counted, timed or periodic exercise. docs/fitness.md describes each field, as a key of the file."""

    needs: tuple[str, ...]
    motion: dict[str, float] = field(default_factory=dict)
    timed: bool = False
    periodic: bool = False
    title: str = ""
    angle: str | None = None
    each_side: bool = False
    least_range: float = 0.3
    fastest_s: float = 0.7
    require: tuple[Rule, ...] = ()
    opening: tuple[Rule, ...] = ()
    typical: tuple[Rule, ...] = ()
    signs: tuple[Rule, ...] = ()
    lookalikes: dict[str, tuple[Rule, ...]] = field(default_factory=dict)
    cues: tuple[Cue, ...] = ()
    path: Path = field(default=Path(), init=False)

    def __post_init__(self) -> None:
        if not self.needs or not set(self.needs) <= JOINTS.keys():
            raise InputError(f"needs must list some of {', '.join(JOINTS)}, got {list(self.needs)}")
        if self.timed + self.periodic + bool(self.motion) != 1:
            raise InputError("an exercise needs exactly one of a motion table, timed = true and periodic = true")
        if self.timed and not self.require:
            raise InputError("require must describe the posture of a timed exercise")
        for key in ("motion", "require", "opening", "typical", "signs", "lookalikes", "cues"):
            if len(getattr(self, key)) > MAX_RULE_COUNT:
                raise InputError(f"{key} may have up to {MAX_RULE_COUNT} entries, got {len(getattr(self, key))}")
        for name, rules in self.lookalikes.items():
            if not 1 <= len(rules) <= MAX_RULE_COUNT:
                raise InputError(f"lookalikes.{name} must have 1 to {MAX_RULE_COUNT} rules, got {len(rules)}")
        for text, amplitude in self.motion.items():
            _validate_measure("motion", text)
            if abs(amplitude) < 0.01:
                raise InputError(f"motion.{text!r} must be its change from rest to the turn, got {amplitude:g}")
        if self.angle is not None:
            _validate_measure("angle", f"angle {self.angle}")
        for key, low, high in (("least_range", 0.05, 1), ("fastest_s", 0.1, 10)):
            if not low <= getattr(self, key) <= high:
                raise InputError(f"{key} must be from {low} to {high}, got {getattr(self, key):g}")

    @cached_property
    def name(self) -> str:
        """The normalized stem of the file name."""
        return normalize_name(self.path.stem)

    def count_violations(self, keyframes: Keyframes, limit: int = 1) -> int:
        """Returns the number of violated `require` rules, stopping at `limit`."""
        return len(list(islice((rule for rule in self.require if rule.is_satisfied(keyframes) is False), limit)))

    def matches(self, keyframes: Keyframes, is_classifying: bool) -> bool:
        """Returns whether the `opening` rules hold and, if `is_classifying`, also the `typical` and `signs` rules."""
        if any(rule.is_satisfied(keyframes) is False for rule in self.opening):
            return False
        if not is_classifying:
            return True
        if any(rule.is_satisfied(keyframes) is False for rule in self.typical):
            return False
        return not self.signs or any(rule.is_satisfied(keyframes) for rule in self.signs)

    def allows_rest_posture(self, body: Body, side: int) -> bool:
        """Returns whether one frame violates none of the `require` rules that apply at rest."""
        keyframes = Keyframes([body], [body], [body], side)
        return all(rule.is_satisfied(keyframes) is not False for rule in self.require if rule.at in ("rest", "whole"))

    def matches_lookalike(self, keyframes: Keyframes) -> bool:
        """Returns whether all rules of any of the `lookalikes` hold."""
        return any(all(rule.is_satisfied(keyframes) for rule in rules) for rules in self.lookalikes.values())


def _validate_measure(key: str, text: str) -> None:
    try:
        parse_measure(text)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def normalize_name(name: str) -> str:
    """Returns the name in lowercase, with underscores for spaces and hyphens."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def read_exercise(path: Path) -> Exercise:
    """Reads an exercise file.

    Args:
        path: The TOML file, whose stem names the exercise.

    Returns:
        The validated exercise.

    Raises:
        InputError: If the file is unreadable or invalid.
    """
    exercise = from_record(Exercise, read_toml(path), path, version=VERSION)
    exercise.path = path
    exercise.title = exercise.title or exercise.name.replace("_", " ").capitalize()
    return exercise


def get_user_exercise_directory() -> Path:
    """Returns the directory of the user's own exercise files. It may not exist."""
    return get_user_directory("config") / "exercises"


def list_exercise_files() -> dict[str, Path]:
    """Returns the installed files by exercise name. A user's file overrides a shipped one of the same name."""
    directories = SHIPPED_DIRECTORY, get_user_exercise_directory()
    paths = (path for directory in directories for path in sorted(directory.glob("*")))
    return {normalize_name(path.stem): path for path in paths if path.suffix.lower() == ".toml" and path.name[0] != "."}


def load_exercises(names: Iterable[str | Path] = ()) -> list[Exercise]:
    """Loads exercises.

    Args:
        names: Names of installed exercises, or paths of TOML files. Empty selects all installed exercises that
            are not periodic.

    Returns:
        The exercises, without duplicate names.

    Raises:
        InputError: If a name is unknown, a file is invalid, or a periodic exercise is combined with another.
    """
    paths = [_resolve_exercise_path(name) for name in names]
    if not paths:
        return [exercise for exercise in map(read_exercise, list_exercise_files().values()) if not exercise.periodic]
    exercises = {exercise.name: exercise for exercise in map(read_exercise, paths)}
    for name, exercise in exercises.items():
        if exercise.periodic and len(exercises) > 1:
            raise InputError(f"exercise {name!r} counts every repeated movement, so it cannot be combined with others")
    return list(exercises.values())


def _resolve_exercise_path(name: str | Path) -> Path:
    if Path(name).suffix.lower() == ".toml":
        return Path(name)
    files = list_exercise_files()
    if normalize_name(str(name)) not in files:
        raise InputError(f"unknown exercise {str(name)!r}; choose from {', '.join(files)}, or name a .toml file")
    return files[normalize_name(str(name))]

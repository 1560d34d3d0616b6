"""Learns an exercise definition from one clip of its repetitions."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path
from statistics import median

from edgepose.apps.fitness.counting.body import BodyNormalizer, to_coco_lists
from edgepose.apps.fitness.counting.cycles import Cycle
from edgepose.apps.fitness.counting.exercise import (
    SHIPPED_DIRECTORY,
    VERSION,
    get_user_exercise_directory,
    list_exercise_files,
    normalize_name,
)
from edgepose.apps.fitness.counting.measures import parse_measure
from edgepose.apps.fitness.counting.periodicity import PeriodicityDetector
from edgepose.apps.fitness.workout import Workout
from edgepose.errors import InputError
from edgepose.files import write_text
from edgepose.keypoints import boxes
from edgepose.keypoints.poses import Poses

MIN_REPETITION_COUNT = 3
MAX_DURATION_S = 300.0
MAX_COUNT_ERROR = 0.2  # of the definition on its own clip, as a fraction; an error of one repetition is always allowed
MIN_MOTION_M = 0.06  # a smaller change of a measure is within the keypoint noise
MIN_JOINT_SCORE = 0.45
# A rule allows a value to differ from the clip's median by a base tolerance plus a fraction of that median.
POSTURE_TOLERANCE_M, CHANGE_TOLERANCE_M, RELATIVE_TOLERANCE = 0.16, 0.09, 0.4

_JOINTS = ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_SEGMENTS = ("shoulder hip", "hip knee", "knee ankle", "shoulder elbow", "elbow wrist")
# Heights do not change as a person turns, so the rules use only them.
_POSTURE_MEASURES = tuple(f"height {segment}" for segment in _SEGMENTS)
_CHANGE_MEASURES = (*_POSTURE_MEASURES, "height shoulder wrist", "level hip", "level ankle", "step knee", "step wrist")
_VERTICAL_MEASURES = (
    *(f"height {upper} {lower}" for upper, lower in combinations(_JOINTS, 2)),
    *(f"{kind} {joint}" for kind in ("level", "step") for joint in _JOINTS),
)
_PLANAR_MEASURES = (
    *(f"distance {upper} {lower}" for upper, lower in combinations(_JOINTS, 2)),
    *(f"gap {joint}" for joint in _JOINTS[1:]),
)
_HORIZONTAL_MEASURES = tuple(f"place {joint}" for joint in _JOINTS)


@dataclass(frozen=True)
class LearnedExercise:
    """The result of `ExerciseLearner.learn`."""

    path: Path  # where `save` writes it
    text: str  # the exercise file, in TOML
    repetition_count: int  # in the clip

    def save(self) -> Path:
        """Installs the exercise, and returns its path. Raises `OutputError` on failure."""
        write_text(self.path, self.text)
        return self.path


class ExerciseLearner:
    """Collects a clip's poses with `add`, then derives an exercise file with `learn`.

    Args:
        name: The exercise's name.

    Raises:
        InputError: If `name` is invalid, or is the name of a shipped exercise.
    """

    def __init__(self, name: str) -> None:
        self.name = normalize_name(name)
        if not re.fullmatch(r"\w{1,40}", self.name):
            raise InputError(f"an exercise's name must be 1 to 40 letters, digits, spaces, _ or -, got {name[:60]!r}")
        if (SHIPPED_DIRECTORY / f"{self.name}.toml").exists():
            raise InputError(f"{self.name} is a built-in exercise; choose another name")
        self.path = list_exercise_files().get(self.name, get_user_exercise_directory() / f"{self.name}.toml")
        self._frames: list[tuple[Poses, float]] = []

    def add(self, poses: Poses, time_s: float) -> None:
        """Adds one frame of tracked poses. Raises `InputError` past `MAX_DURATION_S`, or if the poses have no ids."""
        if self._frames and time_s - self._frames[0][1] > MAX_DURATION_S:
            raise InputError(f"cannot learn {self.name} from more than {MAX_DURATION_S:g} s; use a shorter clip")
        if len(poses) and poses.ids is None:
            raise InputError("poses.ids is None; learning needs the tracked poses of PoseTracker.update")
        self._frames.append((poses, time_s))

    def learn(self) -> LearnedExercise:
        """Finds the repetitions of the most prominent person, and fits a definition that counts them.

        Returns:
            The exercise, not yet saved.

        Raises:
            InputError: If the clip has too few repetitions, or no definition reproduces their count.
        """
        frames, cycles = self._find_demonstration()
        if len(cycles) < MIN_REPETITION_COUNT:
            raise InputError(
                f"cannot learn {self.name}: found {len(cycles)} repetitions, and {MIN_REPETITION_COUNT} are needed; "
                "repeat the movement with the whole body in view"
            )
        examples = _select_aligned(cycles)
        texts = [self._format_definition(examples, motion) for motion in _propose_motions(examples)]
        errors = [abs(self._count_repetitions(text, frames) - len(cycles)) for text in texts]
        if not texts or min(errors) > max(MAX_COUNT_ERROR * len(cycles), 1):
            raise InputError(
                f"cannot learn {self.name}: its {len(cycles)} repetitions are too small or too irregular in this view; "
                "film it from another side, or count it with --exercise any"
            )
        # An error of one is a cut-off repetition, and no reason to prefer a later proposal.
        best_index = min(range(len(texts)), key=lambda index: max(errors[index], 1))
        return LearnedExercise(self.path, texts[best_index], len(cycles))

    def _find_demonstration(self) -> tuple[list[tuple[Poses, float]], list[Cycle]]:
        """Returns the frames and repetitions of the person with the most repetitions, weighted by their area."""
        tracks: defaultdict[int, list[tuple[Poses, float]]] = defaultdict(list)
        for poses, time_s in self._frames:
            for row, track_id in enumerate([] if poses.ids is None else poses.ids.tolist()):
                tracks[track_id].append((poses[[row]], time_s))
        return max(
            ((frames, _detect_cycles(frames)) for frames in tracks.values()),
            key=lambda track: len(track[1]) * median(boxes.get_size(poses.boxes[0]) for poses, _ in track[0]) ** 2,
            default=([], []),
        )

    def _count_repetitions(self, text: str, frames: Sequence[tuple[Poses, float]]) -> int:
        with tempfile.TemporaryDirectory() as directory:
            write_text(path := Path(directory) / f"{self.name}.toml", text)
            workout = Workout(path)
        for poses, time_s in frames:
            workout.update(poses, time_s)
        workout.finish()
        return workout.totals[self.name]

    def _format_definition(self, cycles: Sequence[Cycle], motion: dict[str, float]) -> str:
        needs = [f'"{joint}"' for joint in _JOINTS if joint in parse_measure(next(iter(motion))).joints]
        fastest_s = min(max(median(cycle.duration_s for cycle in cycles) / 2.5, 0.1), 0.8)
        # The loose rules apply to every repetition, and the strict ones tell the exercise from others.
        require = [
            rule for statistic in ("rest", "turn") for rule in _fit_rules(cycles, _POSTURE_MEASURES[:2], statistic, 2.0)
        ]
        typical = [
            rule for statistic in ("rest", "turn") for rule in _fit_rules(cycles, _POSTURE_MEASURES, statistic, 1.0)
        ]
        typical += _fit_rules(cycles, _CHANGE_MEASURES, "change", 1.0)
        lines = [
            f"# Learned from {len(cycles)} repetitions. Widen a rule's bounds if repetitions are missed.",
            f"version = {VERSION}",
            f"needs = [{', '.join(needs)}]",
            "least_range = 0.45",
            f"fastest_s = {fastest_s:.2f}",
            *("", "require = [", *require, "]", "typical = [", *typical, "]", "", "[motion]"),
            *(f'"{text}" = {change:.2f}' for text, change in motion.items()),
        ]
        return "\n".join(lines) + "\n"


def _detect_cycles(frames: Sequence[tuple[Poses, float]]) -> list[Cycle]:
    normalizer, detector, cycles = BodyNormalizer(), PeriodicityDetector(), []
    for poses, time_s in frames:
        (points,), (scores,) = to_coco_lists(poses)
        body = normalizer.update(time_s, points, scores)
        cycles += detector.update(body) if body else []
    return cycles + detector.flush()


def _collect_values(cycles: Sequence[Cycle], text: str, statistic: str) -> list[float]:
    """Returns a statistic of each repetition, sorted. It is empty unless most repetitions show the joints clearly."""
    measure = parse_measure(text)
    clear = (cycle.keyframes for cycle in cycles if cycle.keyframes.compute_min_score(measure.joints) > MIN_JOINT_SCORE)
    values = sorted(value for keyframes in clear if (value := keyframes.evaluate(measure, statistic)) is not None)
    return values if 2 * len(values) > len(cycles) else []


def _select_aligned(cycles: Sequence[Cycle]) -> list[Cycle]:
    """Returns the majority that agrees on which end of the movement is the rest position."""
    changes = (
        [cycle.keyframes.evaluate(parse_measure(text), "change") or 0.0 for cycle in cycles]
        for text in _VERTICAL_MEASURES
    )
    largest = max(changes, key=lambda values: median(map(abs, values)))
    is_rising = median(largest) > 0
    return [cycle for cycle, change in zip(cycles, largest, strict=True) if (change > 0) == is_rising]


def _propose_motions(cycles: Sequence[Cycle]) -> Iterator[dict[str, float]]:
    """Yields `motion` tables of the measures that change most consistently. The view-independent ones come first."""
    for measures, count in product((_VERTICAL_MEASURES, _PLANAR_MEASURES, _HORIZONTAL_MEASURES), (3, 1)):
        ranked = []
        for text in measures:
            if changes := _collect_values(cycles, text, "change"):
                low, high = changes[len(changes) // 4], changes[-1 - len(changes) // 4]
                guaranteed = max(low, -high)  # three quarters of the repetitions change this much
                if guaranteed >= MIN_MOTION_M:
                    ranked.append((guaranteed, text, median(changes)))
        if ranked:
            yield {text: change for _, text, change in sorted(ranked, reverse=True)[:count]}


def _fit_rules(cycles: Sequence[Cycle], measures: Sequence[str], statistic: str, widening: float) -> Iterator[str]:
    """Yields a TOML rule for each visible measure, with the tolerances multiplied by `widening`."""
    for text in measures:
        if values := _collect_values(cycles, text, statistic):
            is_change = statistic == "change"
            tolerance = (
                CHANGE_TOLERANCE_M + RELATIVE_TOLERANCE * abs(median(values)) if is_change else POSTURE_TOLERANCE_M
            )
            low = values[len(values) // 4] - widening * tolerance
            high = values[-1 - len(values) // 4] + widening * tolerance
            yield f'    {{ measure = "{text}", at = "{statistic}", min = {low:.2f}, max = {high:.2f} }},'

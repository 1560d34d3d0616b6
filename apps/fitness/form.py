"""Evaluates the form of a repetition: its joint angles and cues."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from edgepose.apps.fitness.athlete import Repetition
from edgepose.apps.fitness.counting.body import Body
from edgepose.apps.fitness.counting.exercise import Cue, Keyframes
from edgepose.apps.fitness.counting.measures import parse_measure
from edgepose.apps.fitness.counting.recognition import RELIABLE_SCORE, Candidate
from edgepose.keypoints.poses import MIN_VISIBLE_SCORE
from edgepose.spatial.lifter import Lifter

PARTIAL_CUE = "Half repetition: use your full range"
PARTIAL_RANGE_FRACTION = 0.72  # a repetition under this fraction of the set's recent range gets that cue
REFERENCE_COUNT = 5  # the number of earlier repetitions that a new one is compared with
ANGLE_TOLERANCE_DEG = 3.0
LIFTED_FRAME_COUNT, TRACE_POINT_COUNT = 3, 16


class FormEvaluator:
    """Measures angles in 3D. The lifter runs only on each repetition's two endpoints, so its cost is negligible."""

    def __init__(self) -> None:
        self._lifter = Lifter()

    def evaluate(
        self, candidate: Candidate, earlier: Sequence[Repetition], image_size: tuple[int, int] | None
    ) -> Repetition:
        """Builds the record of a counted repetition.

        Args:
            candidate: The confirmed candidate.
            earlier: The set's earlier repetitions.
            image_size: The frame's (width, height), which the lifter needs.

        Returns:
            The repetition, with its angles and cues.
        """
        exercise, cycle = candidate.exercise, candidate.cycle
        lifted = self._lift_keyframes(cycle.keyframes, image_size) if image_size else None
        angle_keyframes = lifted or (cycle.keyframes if cycle.keyframes.view == "side" else None)
        angles = None
        if angle_keyframes and exercise.angle and not candidate.is_unreliable:
            measure = parse_measure(f"angle {exercise.angle}")
            rest, turn = angle_keyframes.evaluate(measure, "rest"), angle_keyframes.evaluate(measure, "turn")
            angles = None if rest is None or turn is None else (rest, turn)
        cues: tuple[str, ...] = ()
        if exercise.motion and not candidate.is_unreliable:
            recent, rules = earlier[-REFERENCE_COUNT:], exercise.cues
            reference_range = median(min(repetition.range, 1.0) for repetition in recent) if recent else 0.0
            is_partial = cycle.range < PARTIAL_RANGE_FRACTION * reference_range
            if angles and _reaches_accepted_angle(angles, earlier):
                # A cue about the range of motion would contradict the reported angles.
                rules = tuple(cue for cue in rules if not (cue.at == "turn" and cue.measure in exercise.motion))
                is_partial = False
            cues = evaluate_cues(rules, cycle.keyframes, angle_keyframes) or (PARTIAL_CUE,) * is_partial
        stride = math.ceil(len(cycle.samples) / TRACE_POINT_COUNT)
        values = {body.time_s: value for value, body in (*cycle.samples[::stride], cycle.samples[-1])}
        trace = tuple(sorted({**values, cycle.turn_s: cycle.range}.items()))
        angles_from = ("3d" if lifted else "2d") if angles else None
        return Repetition(cycle.start_s, cycle.turn_s, cycle.end_s, cycle.range, angles, angles_from, cues, trace)

    def lift_bodies(self, bodies: Sequence[Body], image_size: tuple[int, int]) -> list[Body]:
        """Returns copies with `points_3d`, omitting each body that has a visible joint without a 3D position."""
        scores = np.array([body.scores for body in bodies])
        joints = self._lifter([body.points for body in bodies], scores, image_size)
        is_complete = (np.isfinite(joints).all(-1) | (scores <= MIN_VISIBLE_SCORE)).all(1)
        return [
            replace(bodies[index], points_3d=joints[index].tolist()) for index in np.flatnonzero(is_complete).tolist()
        ]

    def _lift_keyframes(self, keyframes: Keyframes, image_size: tuple[int, int]) -> Keyframes | None:
        rest = self.lift_bodies(keyframes.rest[:LIFTED_FRAME_COUNT], image_size)
        turn = self.lift_bodies(keyframes.turn[-LIFTED_FRAME_COUNT:], image_size)
        return replace(keyframes, rest=rest, turn=turn) if rest and turn else None


def _reaches_accepted_angle(angles_deg: tuple[float, float], earlier: Sequence[Repetition]) -> bool:
    """Returns whether the joint turns at least as far as in an earlier repetition that got no cue."""
    accepted = (repetition.angles_deg for repetition in earlier if repetition.angles_deg and not repetition.cues)
    return any((angles_deg[1] - turn) * math.copysign(1, turn - rest) > -ANGLE_TOLERANCE_DEG for rest, turn in accepted)


def evaluate_cues(cues: Sequence[Cue], keyframes: Keyframes, angle_keyframes: Keyframes | None) -> tuple[str, ...]:
    """Checks cue rules.

    Args:
        cues: The exercise's cues.
        keyframes: The frames for measures other than angles.
        angle_keyframes: The frames for angles, or None if angles are unreliable in this view.

    Returns:
        The distinct messages of the violated rules whose joints have reliable scores.
    """
    messages = []
    for cue in cues:
        measure = parse_measure(cue.measure)
        frames = angle_keyframes if measure.kind == "angle" else keyframes
        if frames and frames.compute_min_score(measure.joints) >= RELIABLE_SCORE and cue.is_satisfied(frames) is False:
            messages.append(cue.say)
    return tuple(dict.fromkeys(messages))

"""`edgepose learn`."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgepose.cli.apps.gesture import HandsRuntime
from edgepose.cli.session import Session, with_session
from edgepose.errors import InputError

if TYPE_CHECKING:
    from edgepose.media.frames import FrameResult
    from edgepose.pipeline.loop import RunSummary

# For a live source: the delay before recording starts, and the default recording time.
COUNTDOWN_S, GESTURE_DURATION_S, EXERCISE_DURATION_S = 3.0, 4.0, 20.0


class _ExampleCollector(nullcontext[None]):
    """A sink that passes each frame from `start_s` on to `add_example`, and shows `prompt` meanwhile."""

    def __init__(self, add_example: Callable[["FrameResult"], None], start_s: float, prompt: str) -> None:
        super().__init__()
        self._add_example, self._start_s, self._prompt = add_example, start_s, prompt

    def write(self, result: "FrameResult") -> None:
        is_recording = result.frame.time_s >= self._start_s
        result.headline = self._prompt if is_recording else "get ready"
        if is_recording:
            self._add_example(result)


@with_session
def learn(
    session: Session,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name of the gesture or exercise.")],
    exercise: Annotated[bool, typer.Option("--exercise", help="Learn an exercise from 3 or more repetitions.")] = False,
    hands: Annotated[bool, typer.Option("--hands", help="Learn a hand sign, not a body pose.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Replace what was learned under this name.")] = False,
    hands_runtime: HandsRuntime = None,
) -> None:
    """Learn a static gesture from a video, a camera or photos; or, with --exercise, an exercise from one clip."""
    if exercise and hands:
        raise InputError("--exercise and --hands cannot be combined: an exercise is learned from the body's keypoints")
    if exercise:
        summary = _learn_exercise(session, name, replace)
    else:
        summary = _learn_gesture(session, name, replace, hands, hands_runtime)
    session.print_summary(summary)


def _learn_exercise(session: Session, name: str, replace: bool) -> "RunSummary":
    from edgepose.apps.fitness import ExerciseLearner

    def add_example(result: "FrameResult") -> None:
        if result.frame.still:
            raise InputError(f"{result.frame.source} is a photo, and --exercise needs a video, a camera or a stream")
        learner.add(result.poses, result.frame.time_s)

    learner = ExerciseLearner(name)
    _require_new(learner.path, replace)
    summary = _record_examples(session, add_example, "repeat the exercise", EXERCISE_DURATION_S)
    learned = learner.learn()
    session.print_line(f"learned {learner.name} from {learned.repetition_count} repetitions: {learned.save()}")
    session.print_line("try it: edgepose fitness SOURCE")
    return summary


def _learn_gesture(session: Session, name: str, replace: bool, hands: bool, hands_runtime: str | None) -> "RunSummary":
    from edgepose.apps.gesture import GestureApp, Learner
    from edgepose.apps.gesture.learned import get_gesture_path
    from edgepose.pose.hands import HandTracker

    def add_example(result: "FrameResult") -> None:
        tracked_hands = app.find_hands(result)
        learner.add(result.poses if tracked_hands is None else tracked_hands)

    learner = Learner(name, "hand" if hands else "body")
    _require_new(get_gesture_path(name), replace)
    app = GestureApp(hands=HandTracker(hands_runtime or session.runtime, session.threads) if hands else None)
    summary = _record_examples(session, add_example, "hold the pose", GESTURE_DURATION_S)
    gesture, match_fraction = learner.learn()
    session.print_line(f"learned {name}, which matches {match_fraction:.0%} of the examples: {gesture.save()}")
    session.print_line(f"try it: edgepose gesture SOURCE{' --hands' * hands}")
    return summary


def _require_new(path: Path, replace: bool) -> None:
    if path.exists() and not replace:
        raise InputError(f"{path.stem} already exists ({path}); add --replace to learn it again")


def _record_examples(
    session: Session, add_example: Callable[["FrameResult"], None], prompt: str, default_duration_s: float
) -> "RunSummary":
    start_s = COUNTDOWN_S if session.frames.live else 0.0
    if session.frames.live:
        duration_s = session.duration_s or default_duration_s
        session.duration_s = start_s + duration_s
        session.print_line(f"recording starts in {start_s:g} s: {prompt} for {duration_s:g} s")
    return session.run([_ExampleCollector(add_example, start_s, prompt)])

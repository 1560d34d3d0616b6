"""The fitness app as a pipeline sink: the displayed text, saving, and a kiosk's idle reset."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

from edgepose.apps.fitness.saving import WorkoutFiles
from edgepose.apps.fitness.workout import Workout
from edgepose.errors import InputError, OutputError
from edgepose.media.frames import Event, FrameResult

DEFAULT_IDLE_S = 30.0
logger = logging.getLogger(__name__)


class FitnessApp:
    """Adds the count, cues and events to each frame's result, and saves the workout on exit.

    On a live source it also saves after every set, and starts a new workout when nobody is in view for `idle_s`.

    Args:
        workout: Receives the poses.
        files: Where to save the workout.
        idle_s: The time with nobody in view that ends a live workout.
        exit_listeners: Called with each event that is emitted on exit, after the last frame.
        get_problems: Returns the reasons why the result is partial. Called on exit.

    Raises:
        InputError: If `idle_s` is not positive.
    """

    def __init__(
        self,
        workout: Workout,
        files: WorkoutFiles | None = None,
        idle_s: float = DEFAULT_IDLE_S,
        exit_listeners: Sequence[Callable[[Event], object]] = (),
        get_problems: Callable[[], Sequence[str]] = list,
    ) -> None:
        if not idle_s > 0:
            raise InputError(f"idle_s must be greater than 0, got {idle_s!r}")
        self.workout, self.files, self.idle_s = workout, files or WorkoutFiles(), idle_s
        self.completed_count = 0  # the workouts that an idle reset has ended
        self._exit_listeners, self._get_problems = exit_listeners, get_problems
        self._is_live, self._last_occupied_s = False, math.inf

    def __enter__(self) -> "FitnessApp":
        self.files.check_writable()
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        # After a failure, a file source keeps its earlier outputs. A live workout cannot be recomputed, so it is saved.
        if kind is not None and not (self._is_live and self.workout.athletes):
            return
        events = self.workout.finish()
        try:
            if self.workout.athletes or not self.completed_count:
                self.files.save(self.workout, self._is_live, [str(error)] if kind else self._get_problems())
        finally:
            for event in events:
                for listener in self._exit_listeners:
                    listener(event)

    def write(self, result: FrameResult) -> None:
        """Updates the workout, and sets the result's events, cues, headline and caption.

        Args:
            result: The next frame's result.

        Raises:
            InputError: If the frame is a photo.
        """
        frame, workout = result.frame, self.workout
        if frame.still:
            raise InputError(f"{frame.source} is a photo, and counting needs a video, a camera or a stream")
        workout.source, self._is_live = frame.source, frame.live
        if frame.live and frame.time_s - self._last_occupied_s > self.idle_s:
            result.events += self._restart_workout()
        events = workout.update(result.poses, frame.time_s, frame.image)
        if frame.live and workout.registry.is_occupied:
            self._last_occupied_s = frame.time_s
        if frame.live and any(event.kind == "set" for event in events):
            self._save_checkpoint()
        result.events += events
        self._set_display_text(result)

    def _restart_workout(self) -> list[Event]:
        events = self.workout.finish()
        if self.workout.athletes:
            self._save_checkpoint()
            self.completed_count += 1
            self.files.start_next_workout()
        self.workout.reset()
        self._last_occupied_s = math.inf
        return events

    def _save_checkpoint(self) -> None:
        try:
            self.files.save(self.workout, live=True)
        except OutputError as error:  # a full disk must not stop the counting; the next save retries
            self.files.failures.append(str(error))
            logger.warning("%s", error)

    def _set_display_text(self, result: FrameResult) -> None:
        workout = self.workout
        person = workout.get_displayed_person() if len(result.poses) else None
        athlete = workout.registry.get_athlete(person) if person else workout.registry.main_athlete
        if person:
            reason = workout.get_pause_reason(person)
            result.cues += [reason] if reason else workout.get_cues(person)
        elif workout.time_s - workout.last_seen_s > 1.0:
            result.cues.append("Step into view")
        likely = person.recognizer.likely_exercise if person and not workout.selected else None
        unrecognized_count = workout.unrecognized.get_current_count(person.id, workout.time_s) if person else 0
        if unrecognized_count and not (athlete and athlete.open_set):
            result.headline, result.caption = str(unrecognized_count), "Unrecognized movement, not in the totals"
        elif likely and not (athlete and athlete.open_set):
            result.headline, result.caption = "1", f"{likely.title}? Once more to confirm"
        elif athlete:
            last_set = athlete.sets[-1]
            exercise, count, total = last_set.exercise, len(last_set.repetitions), athlete.counts[last_set.exercise]
            result.headline = _format_duration(last_set.held_s) if exercise.timed else str(count)
            parts = [exercise.title, f"set {last_set.number}"] + [f"{total} in all"] * (total > count)
            if not athlete.open_set:
                parts.append(f"rest {_format_duration(workout.time_s - last_set.end_s)}")
            result.caption = ", ".join(parts)
        else:
            result.headline = "0:00" if workout.selected and workout.selected.timed else "0"
            result.caption = workout.selected.title if workout.selected else "Start any exercise"


def _format_duration(duration_s: float) -> str:
    return f"{int(duration_s) // 60}:{int(duration_s) % 60:02}"

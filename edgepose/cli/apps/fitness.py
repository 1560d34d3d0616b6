"""`edgepose fitness`."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgepose.cli.events import Bindings, EventOutputs, Events
from edgepose.cli.session import Session, with_session

if TYPE_CHECKING:
    from edgepose.media.frames import Event, FrameResult


class _EventPrinter(nullcontext[None]):
    """A sink that prints each event."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def write(self, result: "FrameResult") -> None:
        for event in result.events:
            self.send(event)

    def send(self, event: "Event") -> None:
        details = event.details
        if event.kind == "repetition":
            angles = f", {details['rest_deg']} to {details['turn_deg']} degrees" * bool(details["angles_from"])
            text = (
                f"{event.name} {details['count']}: {details['out_s']:.1f} s out, {details['back_s']:.1f} s back{angles}"
            )
            text = "  ".join([text, *details["cues"]])
        elif event.kind == "set":
            amount = f"{details['held_s']} s" if details["held_s"] else details["count"]
            text = f"set {details['set']} ended: {event.name} {amount}"
        elif self._session.frames.live:
            text = f"workout ended: {_format_totals(details['totals'], details['held_s'])}"
        else:
            return
        self._session.print_line(f"{event.time_s:7.2f} s  person {event.id}  {text}")


def _format_totals(totals: dict[str, int], held_s: dict[str, float]) -> str:
    parts = [f"{name} {count}" for name, count in totals.items()] + [
        f"{name} {duration_s} s" for name, duration_s in held_s.items()
    ]
    return ", ".join(parts) or "no exercise found"


def run_fitness(
    session: Session,
    exercise: Annotated[
        list[str] | None,
        typer.Option(
            "--exercise",
            metavar="NAME",
            help="squat, push_up, biceps_curl, lunge, jumping_jack, sit_up, pull_up, shoulder_press, plank, a learned "
            "exercise or a .toml file; repeat it to choose among several. any counts whatever movement repeats. "
            "[default: recognize the exercise]",
        ),
    ] = None,
    json: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", help="Save the workout as JSON; - is stdout.")
    ] = None,
    csv: Annotated[Path | None, typer.Option("--csv", metavar="FILE", help="Save a row for each repetition.")] = None,
    html: Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Save a report with plots.")] = None,
    events: Events = None,
    bindings: Bindings = None,
    rest_s: Annotated[float, typer.Option("--rest-s", min=0, help="The rest that ends a set.")] = 8.0,
    idle_s: Annotated[
        float, typer.Option("--idle-s", min=0, help="On a live source, start again when nobody is there for this long.")
    ] = 30.0,
) -> None:
    """Count repetitions, time planks and give form cues."""
    from edgepose.apps.fitness import FitnessApp, Workout, WorkoutFiles
    from edgepose.apps.fitness.counting.exercise import list_exercise_files

    workout, files = Workout(exercise, rest_s), WorkoutFiles(json, csv, html, session.overwrite_policy)
    names = dict.fromkeys([*list_exercise_files(), *(known.name for known in workout.exercises)])
    outputs, printer = EventOutputs(session, events, bindings, {"exercise": names}), _EventPrinter(session)
    exit_listeners = [sink.send for sink in (printer, *outputs.sinks, session.page) if sink is not None]
    app = FitnessApp(workout, files, idle_s, exit_listeners, lambda: session.summary.problems)
    summary = outputs.run([app, printer], [json, csv, html], [known.path for known in workout.exercises])
    summary.problems += dict.fromkeys(files.failures)
    if workout.athletes or not app.completed_count:
        session.print_line(f"total: {_format_totals(workout.totals, workout.held_s)}")
    for other in workout.athletes[1:]:
        session.print_line(f"person {other.id}: {_format_totals(other.totals, other.held_s)}")
    for movement in workout.unrecognized.movements:
        line = "person {id}: unrecognized movement, {count} repetitions from {start_s:.1f} s to {end_s:.1f} s"
        session.print_line(line.format_map(movement.to_record()))
    if workout.unrecognized.movements:
        session.print_line("note: count it with --exercise any, or teach it with edgepose learn NAME SOURCE --exercise")
    for reason, seconds in workout.paused_s.items():
        session.print_line(f"note: {reason} ({seconds:.0f} s)")
    session.print_summary(summary)


fitness = with_session(run_fitness)

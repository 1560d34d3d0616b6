"""Renders a workout as an HTML report."""

from collections.abc import Iterator, Sequence
from statistics import mean

from edgepose.apps.fitness.athlete import Athlete, ExerciseSet
from edgepose.apps.fitness.workout import Workout
from edgepose.reporting.html import (
    Block,
    Glossary,
    Heading,
    LineChart,
    MetricCards,
    Paragraph,
    Series,
    Table,
    render_report,
)

_GLOSSARY = (
    ("Starts at", "The time since the start of the video or camera."),
    ("Rest before", "The time since the end of the previous set."),
    ("Time per repetition", "The mean duration of the set's repetitions, without the pauses between them."),
    ("Time to turn", "From the starting position to the turning point, such as the way down in a squat."),
    ("Time to return", "From the turning point back to the starting position, such as the way up in a squat."),
    ("Range", "The size of the movement. 100% is a typical full repetition; the camera's angle also affects it."),
    ("Angle", "The joint's angle in the starting position and at the turning point. A straight joint is 180°."),
)


def render_workout_report(workout: Workout, problems: Sequence[str] = ()) -> str:
    """Renders the report.

    Args:
        workout: The workout.
        problems: The reasons why the result is partial.

    Returns:
        A self-contained HTML document.
    """
    blocks: list[Block] = [Paragraph(f"Partial result: {problem}", warning=True) for problem in problems]
    athletes = workout.athletes
    if not athletes:
        blocks.append(Paragraph("Nothing was counted."))
    blocks += [Paragraph(f"{reason} ({seconds:.0f} s)", warning=True) for reason, seconds in workout.paused_s.items()]
    blocks += [
        Paragraph(
            "Person {id} repeated an unrecognized movement {count} times, from {start_s:.0f} s to {end_s:.0f} s. "
            "It is not in the totals.".format_map(movement.to_record())
        )
        for movement in workout.unrecognized.movements
    ]
    for athlete in athletes:
        if len(athletes) > 1:
            blocks.append(Heading(f"Person {athlete.id}{', the main athlete' * (athlete is athletes[0])}"))
        blocks += _build_overview(athlete)
        for exercise_set in athlete.sets:
            if exercise_set.repetitions:
                blocks += _build_set_details(exercise_set)
    if athletes:
        blocks += [Heading("Columns"), Glossary(_GLOSSARY)]
    return render_report("Workout", f"{workout.source}, {workout.started:%Y-%m-%d %H:%M}".lstrip(", "), blocks)


def _build_overview(athlete: Athlete) -> Iterator[Block]:
    sets, held_s = athlete.sets, athlete.held_s
    yield MetricCards(
        [
            *(
                (f"{held_s[exercise.name]:.0f} s" if exercise.timed else count, exercise.title)
                for exercise, count in athlete.counts.items()
            ),
            (len(sets), "Set" if len(sets) == 1 else "Sets"),
            (f"{sum(exercise_set.end_s - exercise_set.start_s for exercise_set in sets):.0f} s", "Exercising"),
            (f"{sum(exercise_set.rest_before_s or 0 for exercise_set in sets):.0f} s", "Resting between sets"),
        ]
    )
    columns = ["Set", "Exercise", "Advice", "Repetitions or hold", "Starts at", "Rest before", "Time per repetition"]
    yield Table(columns, [_format_set_row(exercise_set) for exercise_set in sets], label_column_count=3)


def _format_set_row(exercise_set: ExerciseSet) -> tuple[object, ...]:
    durations_s = [repetition.end_s - repetition.start_s for repetition in exercise_set.repetitions]
    return (
        exercise_set.number,
        exercise_set.exercise.title,
        "; ".join(exercise_set.cues) or None,
        f"{exercise_set.held_s:.0f} s" if exercise_set.exercise.timed else len(durations_s),
        f"{exercise_set.start_s:.0f} s",
        None if exercise_set.rest_before_s is None else f"{exercise_set.rest_before_s:.0f} s",
        f"{mean(durations_s):.1f} s" if durations_s else None,
    )


def _build_set_details(exercise_set: ExerciseSet) -> Iterator[Block]:
    exercise, repetitions = exercise_set.exercise, exercise_set.repetitions
    yield Heading(f"Set {exercise_set.number}: {exercise.title}")
    times_s: list[float] = []
    percentages: list[float | None] = []
    for repetition in repetitions:  # a None after each repetition breaks the line
        times_s += [*(time_s for time_s, _ in repetition.trace), repetition.end_s]
        percentages += [*(100 * value for _, value in repetition.trace), None]
    series = [Series("Movement", times_s, percentages)]
    if with_cues := [repetition for repetition in repetitions if repetition.cues]:
        turns_s, peaks = zip(*((repetition.turn_s, 100 * repetition.range) for repetition in with_cues), strict=True)
        series.append(Series("With advice", turns_s, peaks, markers_only=True))
    yield LineChart("Range of each repetition", "Time (s)", "Range (%)", series, from_zero=True)
    angle_column = f"{exercise.angle.split()[1].capitalize()} angle" if exercise.angle else "Angle"
    yield Table(
        ["Repetition", "Advice", "Starts at", "Time to turn", "Time to return", "Range", angle_column],
        [
            (
                number,
                "; ".join(record["cues"]) or None,
                *(f"{record[key]:.1f} s" for key in ("start_s", "out_s", "back_s")),
                f"{record['range']:.0%}",
                None if record["rest_deg"] is None else f"{record['rest_deg']}° to {record['turn_deg']}°",
            )
            for number, record in enumerate((repetition.to_record() for repetition in repetitions), 1)
        ],
        label_column_count=2,
    )

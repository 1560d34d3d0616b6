"""Saves a workout as JSON, CSV or an HTML report."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from edgepose.apps.fitness.report import render_workout_report
from edgepose.apps.fitness.workout import VERSION, Workout
from edgepose.errors import InputError, OutputError
from edgepose.files import OverwritePolicy, atomic_file, wrap_write_errors
from edgepose.media.sinks.lines import format_csv_row
from edgepose.media.sinks.outputs import is_stdout

COLUMNS = (
    "version", "person", "set", "exercise", "repetition", "start_s", "end_s", "duration_s", "out_s", "back_s",
    "range", "rest_deg", "turn_deg", "range_deg", "angles_from", "held_s", "rest_before_s", "cues",
)  # fmt: skip


def _format_json(workout: Workout, problems: Sequence[str]) -> str:
    return json.dumps({**workout.to_record(), "problems": list(problems)}, indent=2, allow_nan=False) + "\n"


def _format_csv(workout: Workout, _problems: Sequence[str]) -> str:
    """Returns one row per repetition and one per hold."""
    lines = [format_csv_row(COLUMNS)]
    for athlete in workout.athletes:
        for set_record in (exercise_set.to_record() for exercise_set in athlete.sets):
            repetitions = [
                {**record, "repetition": number} for number, record in enumerate(set_record["repetitions"], 1)
            ]
            for repetition in repetitions or [{}]:
                row = {"version": VERSION, "person": athlete.id, **set_record, **repetition}
                row["cues"] = "; ".join(row["cues"])
                lines.append(format_csv_row(map(row.get, COLUMNS)))
    return "".join(lines)


_FORMATS: dict[str, Callable[[Workout, Sequence[str]], str]] = {
    "json": _format_json,
    "csv": _format_csv,
    "html": render_workout_report,
}


def save_workout(workout: Workout, path: str | Path) -> None:
    """Writes a workout to one file.

    Args:
        workout: The workout.
        path: The output file. Its suffix, `.json`, `.csv` or `.html`, selects the format.

    Raises:
        InputError: If the suffix is unknown.
        OutputError: If the file cannot be written.
    """
    kind = Path(path).suffix.lower()[1:]
    if kind not in _FORMATS:
        raise InputError(f"cannot write {path}: its name must end in .json, .csv or .html")
    WorkoutFiles(**{kind: path}, policy=None).save(workout)


class WorkoutFiles:
    """The output files of a workout.

    Each file holds the latest workout. A live workout cannot be recomputed, so an earlier file is renamed.

    Args:
        json: The JSON file. Each path may be `-` for standard output.
        csv: The CSV file.
        html: The HTML report.
        policy: Decides whether an existing file may be replaced.
    """

    def __init__(
        self,
        json: str | Path | None = None,
        csv: str | Path | None = None,
        html: str | Path | None = None,
        policy: OverwritePolicy | None = None,
    ) -> None:
        self._policy = policy
        self.paths = {kind: Path(path) for kind, path in zip(_FORMATS, (json, csv, html), strict=True) if path}
        self.failures: list[str] = []  # the errors of intermediate saves
        self._current_paths: set[Path] = set()  # the files that hold the workout in progress

    def check_writable(self) -> None:
        """Raises `OutputError` if a path cannot be written, so that the failure precedes the workout."""
        for path in self.paths.values():
            with suppress(_DryRunAbort):
                if not is_stdout(path):
                    with atomic_file(path):
                        raise _DryRunAbort

    def start_next_workout(self) -> None:
        """Makes the next live save archive the existing files."""
        self._current_paths.clear()

    def save(self, workout: Workout, live: bool = False, problems: Sequence[str] = ()) -> None:
        """Writes every file.

        Args:
            workout: The workout.
            live: Whether to archive files that hold an earlier workout.
            problems: The reasons why the result is partial.

        Raises:
            OutputError: The first failure, after all files have been attempted.
        """
        errors = []
        for kind, path in self.paths.items():
            try:
                self._write_file(path, _FORMATS[kind](workout, problems).encode(errors="replace"), live)
            except OutputError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _write_file(self, path: Path, content: bytes, live: bool) -> None:
        if is_stdout(path):
            with wrap_write_errors(path), open(sys.stdout.fileno(), "wb", closefd=False) as stdout:
                sys.stdout.flush()
                stdout.write(content)
            return
        with atomic_file(path, self._policy) as temporary_path, wrap_write_errors(path):
            temporary_path.write_bytes(content)
            if live and path not in self._current_paths and path.is_file() and path.stat().st_size:
                (self._policy or OverwritePolicy()).archive(path.resolve())
        self._current_paths.add(path)


class _DryRunAbort(Exception):
    """Leaves `atomic_file` without committing the file."""

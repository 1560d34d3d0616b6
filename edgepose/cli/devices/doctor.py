"""`edgepose doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from edgepose.cli.console import print_line, suppress_native_logs
from edgepose.errors import BoardError


def doctor(
    json_file: Annotated[Path | None, typer.Option("--json", help="Write the findings as JSON; - for stdout.")] = None,
) -> None:
    """Check the board, libraries, runtimes, models and cameras, and say how to fix each problem."""
    from edgepose.boards.doctor import VERSION, run_checks
    from edgepose.media.sinks.lines import JsonLinesWriter
    from edgepose.media.sinks.outputs import is_stdout
    from edgepose.records import to_record

    piped, findings = json_file is not None and is_stdout(json_file), []
    with suppress_native_logs():
        for finding in run_checks(
            {"exercises": _list_exercises, "gestures": _list_gestures, "bindings": _list_bindings}
        ):
            findings.append(finding)
            print_line(f"{finding.status:8} {finding.topic:13} {finding.text}", err=piped)
            if finding.fix:
                print_line(f"{'':22} fix: {finding.fix}", err=piped)
    if json_file is not None:
        with JsonLinesWriter(json_file) as out:
            out.write({"version": VERSION, "findings": [to_record(finding) for finding in findings]})
    if problems := [finding.text for finding in findings if finding.status == "problem"]:
        raise BoardError(problems[0] + f" (and {len(problems) - 1} more)" * (len(problems) > 1))


def _list_exercises() -> list[str]:
    from edgepose.apps.fitness.counting.exercise import load_exercises

    return [exercise.name for exercise in load_exercises()]


def _list_gestures() -> list[str]:
    from edgepose.apps.gesture.learned import load_gestures

    return [gesture.name for gesture in load_gestures()]


def _list_bindings() -> list[str]:
    from edgepose.apps.actions.bindings import read_bindings
    from edgepose.files import get_user_directory

    return [
        path.name
        for path in sorted((get_user_directory("config") / "bindings").glob("[!.]*.[tT][oO][mM][lL]"))
        if read_bindings(path)
    ]

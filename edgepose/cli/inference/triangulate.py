"""`edgepose triangulate`."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from edgepose.cli import options, spatial
from edgepose.cli.console import ProgressBar, exit_if_partial, print_line


def triangulate(
    videos: Annotated[list[str], typer.Argument(metavar="VIDEO...", help="Synchronized videos, one for each camera.")],
    calibration: Annotated[Path, typer.Option("--calibration", metavar="FILE", help="Anipose or Pose2Sim TOML.")],
    json: options.KeypointsJson = None,
    csv: options.KeypointsCsv = None,
    trc: spatial.Trc = None,
    person: spatial.Person = None,
    unit: Annotated[
        str | None, typer.Option("--unit", help="The calibration's lengths: m, cm or mm. [default: m or mm, by size]")
    ] = None,
    fps: Annotated[float | None, typer.Option("--fps", help="The frame rate of directories of photos.")] = None,
    smooth: Annotated[bool, typer.Option("--smooth/--no-smooth", help="Filter out the joints' jitter.")] = True,
    model: Annotated[str, typer.Option("--model", help="An installed name or a model directory.")] = "base",
    runtime: options.Runtime = "auto",
    threads: options.Threads = None,
    precision: options.Precision = None,
) -> None:
    """Find people's joints in world coordinates from two or more calibrated cameras."""
    from edgepose.media.sinks.outputs import is_stdout
    from edgepose.pipeline.multiview import Recording, write_recording
    from edgepose.pose.estimator import PoseEstimator

    spatial.validate_person_option(person, trc)
    outputs = [path for path in (json, csv, trc) if path is not None]
    with ExitStack() as stack:
        estimator = PoseEstimator(model, runtime, threads, precision)
        recording = stack.enter_context(Recording(videos, calibration, estimator, unit, fps, smooth))
        bar = stack.enter_context(ProgressBar(recording.sources[0].frame_count)) if sys.stderr.isatty() else None
        report = write_recording(recording, json, csv, trc, person, bar.write if bar else None)

    people = {0: "nobody", 1: "1 person"}.get(report.person_count, f"{report.person_count} people")
    lines = [f"{report.frame_count} frames, {people} in two or more views in {report.frames_with_people} of them"]
    for source, (name, error_px) in zip(recording.sources, report.errors_px.items(), strict=True):
        summary = "nobody matched" if error_px is None else f"median reprojection error {error_px:.1f} px"
        lines.append(f"camera {name} ({source.name}): {summary}")
    written = [report.overwrite_policy.get_written_path(path) for path in outputs if not is_stdout(path)]
    lines.append(f"model: {estimator.model}")
    lines += [f"wrote {path}" for path in written if not (path == trc and report.trc and report.trc.problems)]
    lines += [str(report.trc)] if report.trc and not report.trc.problems else []
    for line in lines if outputs else [*lines, "nothing was saved: add --json, --csv or --trc"]:
        print_line(line, err=any(map(is_stdout, outputs)))
    exit_if_partial(report.problems, *(f"{path} is unchanged" for path in report.overwrite_policy.redirected))

"""Tracks people in synchronized videos from calibrated cameras, and triangulates them in world coordinates."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgepose.errors import InputError, SourceError
from edgepose.files import OverwritePolicy
from edgepose.keypoints.depth import compute_mid_hip
from edgepose.keypoints.skeleton import Skeleton
from edgepose.media.frames import FrameResult, Source
from edgepose.media.limits import DEFAULT_FPS
from edgepose.media.sinks.lines import CsvWriter, JsonLinesWriter
from edgepose.media.sinks.outputs import validate_output_paths
from edgepose.media.sinks.spatial import get_body_cells, get_body_columns, serialize_body
from edgepose.media.sinks.trc import TrcWriter
from edgepose.media.sources import SourceOptions
from edgepose.media.sources.opening import is_live, open_source
from edgepose.pipeline.loop import Pipeline
from edgepose.pose.estimator import PoseEstimator
from edgepose.spatial.calibration import assign_cameras, read_calibration
from edgepose.spatial.rig import Rig, WorldPerson
from edgepose.tracking.tracker import PoseTracker

VERSION = 1
JOINTS_KEY = "keypoints_world"
# Manually stopped recordings may differ in length by this much.
_END_TOLERANCE_S = 0.2
_ERROR_BINS_PX = np.arange(0, 200.05, 0.1)


class MultiviewResult(NamedTuple):
    """The 2D and 3D results at one timestamp."""

    views: list[FrameResult]  # one for each camera
    people: list[WorldPerson]


@dataclass
class TriangulationReport:
    """The totals of one `write_recording` call."""

    overwrite_policy: OverwritePolicy
    frame_count: int = 0
    frames_with_people: int = 0
    person_count: int = 0  # distinct ids
    errors_px: dict[str, float | None] = field(default_factory=dict)  # each camera's median reprojection error
    trc: TrcWriter | None = None
    problems: list[str] = field(default_factory=list)  # why the result is partial


class Recording:
    """Synchronized videos with their calibration. A context manager that can be iterated once.

    Args:
        videos: Two or more video files or directories of photos, one for each camera.
        calibration: An Anipose or Pose2Sim TOML file.
        estimator: The 2D model, shared by all views.
        unit: The calibration's length unit: "m", "cm" or "mm". By default it is inferred from the camera distances.
        fps: A frame rate that replaces the timestamps. Required for directories.
        smooth: Whether each view's keypoints are filtered.

    Raises:
        InputError: If a source is live, the frame rates differ, or the calibration does not match the videos.
        SourceError: If a video cannot be opened.
    """

    def __init__(
        self,
        videos: Sequence[str | Path],
        calibration: str | Path,
        estimator: PoseEstimator,
        unit: str | None = None,
        fps: float | None = None,
        smooth: bool = True,
    ) -> None:
        if len(videos) < 2:
            raise InputError(f"triangulation needs two or more videos, not {len(videos)}")
        if any(map(is_live, videos)):
            raise InputError("triangulation takes synchronized recordings, not live cameras or streams")
        self.rig = Rig(assign_cameras(read_calibration(calibration, unit), [str(video) for video in videos]))
        self.calibration, self.estimator, self._smooth = Path(calibration), estimator, smooth
        self.problems: list[str] = []  # why the result is partial
        with ExitStack() as stack:
            self.sources = [stack.enter_context(open_source(video, SourceOptions(fps=fps))) for video in videos]
            self._validate_sources()
            self._stack = stack.pop_all()
        self.fps = self.sources[0].fps or DEFAULT_FPS

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _validate_sources(self) -> None:
        first = self.sources[0]
        for camera, source in zip(self.rig.cameras, self.sources, strict=True):
            if source.still and len(source.files) > 1:
                raise InputError(f"{source.name} is a directory of photos: give their frame rate with --fps")
            if first.fps and source.fps and abs(source.fps / first.fps - 1) > 0.05:
                raise InputError(
                    f"camera {camera.name!r} ({source.name}) has {source.fps:.4g} frames a second and {first.name} "
                    f"has {first.fps:.4g}; synchronized videos have one rate"
                )

    def _track_source(self, source: Source) -> Iterator[FrameResult]:
        tracker, count = PoseTracker(self.estimator, smooth=self._smooth), 0
        try:
            for count, result in enumerate(Pipeline(source, tracker).iterate_results(), 1):  # noqa: B007
                yield result
        except SourceError:
            if not count or not source.problems:
                raise

    def __iter__(self) -> Iterator[MultiviewResult]:
        """Yields each instant's result. Frames are matched by timestamp, so a dropped frame causes no offset."""
        streams = [self._stack.enter_context(closing(self._track_source(source))) for source in self.sources]  # type: ignore[type-var]
        time_s = 0.0
        while (views := _read_synchronized(streams, 0.51 / self.fps)) is not None:
            time_s = views[0].frame.time_s
            yield MultiviewResult(views, self.rig.update([view.poses for view in views], time_s))
        for source, stream in zip(self.sources, streams, strict=True):
            if any(result.frame.time_s > time_s + _END_TOLERANCE_S for result in stream):
                self.problems.append(f"{source.name} goes on after {time_s:.2f} s, where another video ends")
        self.problems[:0] = [problem for source in self.sources for problem in source.problems]
        self.rig.validate_calibration()


def _read_synchronized(streams: Sequence[Iterator[FrameResult]], tolerance_s: float) -> list[FrameResult] | None:
    try:
        views = [next(stream) for stream in streams]
        while True:
            times = [view.frame.time_s for view in views]
            if max(times) - min(times) <= tolerance_s:
                return views
            earliest = times.index(min(times))
            views[earliest] = next(streams[earliest])
    except StopIteration:
        return None


def _serialize_person(person: WorldPerson, skeleton: Skeleton) -> dict[str, Any]:
    error_px = round(float(np.nanmedian(person.errors_px)), 2)
    body = serialize_body(person.joints, compute_mid_hip(person.joints, skeleton)[0], skeleton, JOINTS_KEY)
    return {"id": person.id, "cameras": list(person.views), "reprojection_px": error_px, **body}


def write_recording(
    recording: Recording,
    json: Path | None = None,
    csv: Path | None = None,
    trc: Path | None = None,
    person: int | None = None,
    on_frame: Callable[[FrameResult], None] | None = None,
) -> TriangulationReport:
    """Triangulates every frame of a recording and writes the results.

    Args:
        recording: The opened recording.
        json: The JSON Lines output, if any.
        csv: The CSV output, if any.
        trc: The TRC output, if any.
        person: The id that the TRC holds. By default, the person seen longest by the most cameras.
        on_frame: Called with the first camera's result for each frame.

    Returns:
        The counts, reprojection errors and problems.

    Raises:
        InputError: If the calibration does not fit the videos. No existing output is replaced.
        OutputError: If an output cannot be written or would replace an input.
    """
    outputs = [path for path in (json, csv, trc) if path is not None]
    validate_output_paths(
        outputs, [recording.calibration, *(file for source in recording.sources for file in source.files)]
    )
    policy = OverwritePolicy(lambda: bool(recording.problems))
    skeleton, rig, report = recording.estimator.skeleton, recording.rig, TriangulationReport(policy)
    histograms = {camera.name: np.zeros(len(_ERROR_BINS_PX), int) for camera in rig.cameras}
    with ExitStack() as stack:
        report.trc = (
            stack.enter_context(TrcWriter(trc, skeleton, recording.fps, rig.up, person, policy)) if trc else None
        )
        lines = stack.enter_context(JsonLinesWriter(json, policy=policy)) if json else None
        rows = stack.enter_context(CsvWriter(csv, policy=policy)) if csv else None
        if rows:
            rows.write(["frame", "time_s", "id", "cameras", "reprojection_px", *get_body_columns(skeleton)])
        for views, people in recording:
            frame, records = views[0].frame, [_serialize_person(subject, skeleton) for subject in people]
            timing = {"frame": frame.index, "time_s": round(frame.time_s, 4)}
            if lines:
                lines.write({"version": VERSION, **timing, "people": records})
            for subject, record in zip(people, records, strict=True):
                if rows:
                    leading_cells = [*timing.values(), subject.id, len(subject.views), record["reprojection_px"]]
                    rows.write([*leading_cells, *get_body_cells(record, skeleton, JOINTS_KEY)])
                if report.trc:
                    report.trc.add_sample(subject.id, frame.time_s, subject.joints, len(subject.views) ** 2)
                for name, errors in zip(subject.views, subject.errors_px, strict=True):
                    np.add.at(histograms[name], _ERROR_BINS_PX[:-1].searchsorted(errors[~np.isnan(errors)]), 1)
                report.person_count = max(report.person_count, subject.id)
            report.frame_count += 1
            report.frames_with_people += bool(people)
            if on_frame:
                on_frame(views[0])
    report.problems = recording.problems + (report.trc.problems if report.trc else [])
    for name, counts in histograms.items():
        median_bin = counts.cumsum().searchsorted(counts.sum() / 2)
        report.errors_px[name] = float(_ERROR_BINS_PX[median_bin]) if counts.any() else None
    return report

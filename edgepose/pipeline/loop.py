"""The main loop, which passes each frame of a source through the tracker and then to each sink in order."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from edgepose.errors import SourceError
from edgepose.media.frames import Frame, FrameResult, Sink, Source
from edgepose.media.sinks.lines import PipeClosedError
from edgepose.media.sources import SourceOptions
from edgepose.media.sources.opening import open_source
from edgepose.pipeline.reader import FrameReader, QueuedFrame
from edgepose.tracking.tracker import PoseTracker

_POLL_INTERVAL_S = 0.1


class FrameTiming(NamedTuple):
    """The duration of each stage for one frame. Reading overlaps the other stages of the previous frames."""

    read_ms: float  # decoding; for a camera, also the wait for the frame
    queue_ms: float  # waiting in the reader's queue
    track_ms: float
    sinks_ms: float


@dataclass
class RunSummary:
    """The totals of one run."""

    frame_count: int = 0
    frames_with_people: int = 0
    max_person_count: int = 0  # in one frame
    dropped_count: int = 0  # frames of a live source that a newer frame replaced in the queue
    elapsed_s: float = 0.0
    problems: list[str] = field(default_factory=list)  # why the result is partial; empty if it is complete

    def add_result(self, result: FrameResult) -> None:
        """Counts one frame and its people."""
        self.frame_count += 1
        self.frames_with_people += len(result.poses) > 0
        self.max_person_count = max(self.max_person_count, len(result.poses))


class Pipeline:
    """Connects a source, a tracker and sinks. It runs once, and closes the source.

    Args:
        source: The opened source.
        tracker: Produces the poses of each frame.
        sinks: Written to in this order, and closed in the same order.
        duration_s: The source time after which to stop. None runs to the end.
    """

    def __init__(
        self, source: Source, tracker: PoseTracker, sinks: Sequence[Sink] = (), duration_s: float | None = None
    ) -> None:
        self.source, self.tracker, self.sinks, self.duration_s = source, tracker, sinks, duration_s
        self.summary = RunSummary()  # final before the sinks are closed
        self._stopping = self._duration_reached = False

    def stop(self) -> None:
        """Requests a clean stop after the current frame. Safe in a signal handler, a sink or another thread."""
        self._stopping = True

    def run(self, on_timing: Callable[[FrameTiming], None] | None = None) -> RunSummary:
        """Processes the source until it ends, `duration_s` passes or `stop` is called.

        Args:
            on_timing: Called after each frame with its stage durations.

        Returns:
            The counts, and the reasons why the result is partial, if any.

        Raises:
            SourceError: If the source fails or yields no frame.
            OutputError: If a sink fails.
        """
        summary = self.summary
        with FrameReader(self.source) as reader, ExitStack() as stack:
            for sink in reversed(self.sinks):
                stack.enter_context(sink)
            started_at, stop_reason = perf_counter(), "interrupted"
            for frame, read_s, queued_at in self._iterate_frames(reader):
                dequeued_at = perf_counter()
                result = self._track_frame(frame)
                tracked_at = perf_counter()
                for sink in self.sinks:
                    try:
                        sink.write(result)
                    except PipeClosedError as error:
                        stop_reason, self._stopping = str(error), True
                summary.add_result(result)
                if on_timing:
                    stages = read_s, dequeued_at - queued_at, tracked_at - dequeued_at, perf_counter() - tracked_at
                    on_timing(FrameTiming(*(1000 * duration_s for duration_s in stages)))
            self._require_frames(summary.frame_count)
            summary.dropped_count, summary.problems = reader.dropped_count, list(self.source.problems)
            is_complete = reader.ended or self._duration_reached or summary.frame_count == self.source.frame_count
            if not is_complete and not self.source.live:
                summary.problems.append(f"{stop_reason} after {summary.frame_count} frames of {self.source.name}")
        summary.elapsed_s = perf_counter() - started_at
        return summary

    def iterate_results(self) -> Iterator[FrameResult]:
        """Yields each frame's result without using the sinks. Raises `SourceError` last if the source had problems."""
        with FrameReader(self.source) as reader:
            for queued in self._iterate_frames(reader):
                yield self._track_frame(queued.frame)
        if self.source.problems:
            raise SourceError(_summarize_problems(self.source.problems))

    def _iterate_frames(self, reader: FrameReader) -> Iterator[QueuedFrame]:
        while not self._stopping and not reader.ended:
            if queued := reader.get_frame(_POLL_INTERVAL_S):
                self._duration_reached = self.duration_s is not None and queued.frame.time_s > self.duration_s
                if self._duration_reached:
                    return
                yield queued

    def _track_frame(self, frame: Frame) -> FrameResult:
        poses = self.tracker.photo(frame.image) if frame.still else self.tracker.update(frame.pixels, frame.time_s)
        return FrameResult(frame, poses)

    def _require_frames(self, frame_count: int) -> None:
        """Raises while the sinks are open, so that an empty result never replaces an existing output."""
        if not frame_count:
            raise SourceError(
                _summarize_problems(self.source.problems or [f"stopped before any frame of {self.source.name}"])
            )


def _summarize_problems(problems: list[str]) -> str:
    return problems[0] + (f" (and {len(problems) - 1} more)" if len(problems) > 1 else "")


def track(
    source: str | int | Path, tracker: PoseTracker | None = None, options: SourceOptions | None = None
) -> Iterator[FrameResult]:
    """Tracks people through a photo, a directory of photos, a video, a camera or a stream.

    Args:
        source: A path, a camera index or name, or a stream URL.
        tracker: The tracker to use. By default, a new `PoseTracker()`.
        options: Rotation, frame rate and camera settings.

    Returns:
        An iterator with one result for each frame. Frames are decoded on a second thread.

    Raises:
        SourceError: At once if the source cannot be opened. After the last valid frame if a video is damaged, a photo
            in a directory is unreadable or a camera is lost.
    """
    tracker = tracker or PoseTracker()
    return Pipeline(open_source(source, options), tracker).iterate_results()

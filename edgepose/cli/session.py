"""The options, setup, summary and exit status shared by the commands that track people in a SOURCE."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgepose.cli import options, serving
from edgepose.cli.console import ProgressBar, exit_if_partial, print_line, stop_on_signals
from edgepose.cli.process import pause_garbage_collection, prepare_array_libraries, resume_garbage_collection
from edgepose.files import OverwritePolicy

if TYPE_CHECKING:
    from edgepose.apps.live.page import LivePage
    from edgepose.media.frames import Sink, Source
    from edgepose.media.sinks.annotated import AnnotatedSink
    from edgepose.media.sources import SourceOptions
    from edgepose.pipeline.loop import RunSummary
    from edgepose.tracking.tracker import PoseTracker


@dataclass
class Session:
    """One run of a command. Each field is a command-line parameter of every command under `with_session`."""

    source: options.Source
    out: Annotated[
        Path | None, typer.Option("--out", metavar="MEDIA", help="Write an annotated photo, directory or video.")
    ] = None
    model: options.Model = None
    runtime: options.Runtime = "auto"
    threads: options.Threads = None
    precision: options.Precision = None
    max_people: options.MaxPeople = None
    zone: options.Zone = None
    min_size: options.MinSize = 0.0
    min_confidence: options.MinConfidence = None
    smooth: Annotated[
        bool, typer.Option("--smooth/--no-smooth", help="Smooth the keypoints with a One Euro filter.")
    ] = True
    rotate: options.Rotate = 0
    mirror: Annotated[
        bool, typer.Option("--mirror", help="Flip the display horizontally; coordinates do not change.")
    ] = False
    size: options.Size = None
    fps: options.Fps = None
    exposure_ms: options.ExposureMs = None
    reconnect_s: options.ReconnectS = 30.0
    duration_s: Annotated[
        float | None, typer.Option("--duration-s", min=0, help="Stop after this many seconds of the source.")
    ] = None
    serve: serving.Serve = False
    host: serving.Host = "127.0.0.1"
    port: serving.Port = 8080
    token_file: serving.TokenFile = None
    allow_origin: serving.AllowOrigin = None
    privacy: serving.Privacy = False
    pace: serving.Pace = True

    cleanup: ExitStack = field(default_factory=ExitStack, init=False)
    outputs: list[Path] = field(default_factory=list, init=False)
    was_interrupted: bool = field(default=False, init=False)
    summary: "RunSummary" = field(init=False)  # from the start of `run`

    def __enter__(self) -> "Session":
        # OpenBLAS's thread pool costs startup time and memory, and no array here is large enough to use it.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        pause_garbage_collection()
        self.cleanup.callback(resume_garbage_collection)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.cleanup.close()
        if page := vars(self).get("page"):
            with closing(page):
                has_result = error is None or isinstance(error, typer.Exit)
                if page.is_serving and has_result and not self.was_interrupted:
                    serving.serve_until_stopped(page)

    @cached_property
    def overwrite_policy(self) -> OverwritePolicy:
        """The policy to give every sink that writes a file, so that no recording or complete result is lost."""
        return OverwritePolicy(lambda: bool(self.summary.problems), self.frames.live)

    @cached_property
    def tracker(self) -> "PoseTracker":
        """The tracker that the options describe. The first access loads the model."""
        from edgepose import PoseEstimator, PoseTracker
        from edgepose.model_store.auto import AUTO_MODEL, select_model

        zone: Any = options.parse_numbers(self.zone, 4, "--zone", "0.2,0,0.8,1")
        model = self.model
        if model == AUTO_MODEL:
            fps = 0 if self.frames.still else self.frames.fps
            model = select_model(fps, self.max_people, self.runtime, self.threads, self.precision)
        estimator = PoseEstimator(model, self.runtime, self.threads, self.precision, self.min_confidence)
        return PoseTracker(estimator, self.max_people, zone, self.min_size, self.smooth)

    @cached_property
    def source_options(self) -> "SourceOptions":
        from edgepose.media.sources import SourceOptions

        size = options.parse_numbers(self.size, 2, "--size", "1280x720")
        pixels = (int(size[0]), int(size[1])) if size else None
        return SourceOptions(self.rotate, pixels, self.fps, self.exposure_ms, self.reconnect_s)

    @cached_property
    def frames(self) -> "Source":
        """The opened source, with its `live`, `still`, `fps` and `name`."""
        from edgepose.media.sources.opening import open_source

        return self.cleanup.enter_context(open_source(self.source, self.source_options))

    @cached_property
    def page(self) -> "LivePage | None":
        if not self.serve:
            return None
        from edgepose.apps.live.access import read_token
        from edgepose.apps.live.page import LivePage

        token, origins = read_token(self.token_file), self.allow_origin or ()
        return LivePage(
            self.host,
            self.port,
            token,
            self.mirror,
            self.privacy,
            origins,
            self.pace,
            on_ready=lambda url: self.print_line(f"live page: {url}"),
            keep_open=serving.is_interactive(),
        )

    def run(
        self, sinks: Sequence["Sink"], outputs: Iterable[Path | None] = (), inputs: Iterable[Path | None] = ()
    ) -> "RunSummary":
        """Runs the pipeline until the source ends or a signal arrives.

        Args:
            sinks: The command's sinks. The annotated output, the live page and the progress bar follow them.
            outputs: The files that `sinks` write. None entries are ignored.
            inputs: The files that the command reads besides the source and the model.

        Returns:
            The run's summary.

        Raises:
            OutputError: If an output names an input or another output.
        """
        from edgepose.media.sinks.outputs import validate_output_paths
        from edgepose.model_store.directory import MANIFEST_FILENAME
        from edgepose.pipeline.loop import Pipeline

        prepare_array_libraries()
        self.outputs = [path for path in (*outputs, self.out) if path is not None]
        model = self.tracker.estimator.model
        input_paths = (
            *inputs,
            self.token_file,
            model.directory.path / MANIFEST_FILENAME,
            model.directory.path / model.artifact.file,
        )
        validate_output_paths(self.outputs, [*self.frames.files, *filter(None, input_paths)])
        annotated = self._create_annotated_sinks(optional=bool(sinks) or self.serve)
        pipeline = Pipeline(
            self.frames, self.tracker, [*sinks, *annotated, *self._create_display_sinks()], self.duration_s
        )
        self.summary = pipeline.summary

        def interrupt() -> None:
            self.was_interrupted = True
            pipeline.stop()

        resume_garbage_collection()
        with stop_on_signals(interrupt):
            pipeline.run()
        for sink in annotated:
            self.summary.problems += sink.problems
            if sink.problems and not self.frames.live:
                self.outputs.remove(sink.path)
        return self.summary

    def _create_annotated_sinks(self, optional: bool) -> list["AnnotatedSink"]:
        if self.out is None:
            return []
        from edgepose.media.sinks.factory import create_annotated_sink

        return [create_annotated_sink(self.out, self.frames, self.mirror, self.overwrite_policy, optional)]

    def _create_display_sinks(self) -> list["Sink"]:
        """Creates the sinks that follow the command's own."""
        sinks: list[Sink] = []
        if self.page is not None:
            sinks.append(self.page)
        if "NOTIFY_SOCKET" in os.environ:
            from edgepose.boards.watchdog import Watchdog

            sinks.append(Watchdog(os.environ["NOTIFY_SOCKET"]))
        if sys.stderr and sys.stderr.isatty() and not (self._writes_to_stdout and os.isatty(1)):
            sinks.append(ProgressBar(self.frames.frame_count))
        return sinks

    @property
    def _writes_to_stdout(self) -> bool:
        from edgepose.media.sinks.outputs import is_stdout

        return any(map(is_stdout, self.outputs))

    def print_line(self, text: object) -> None:
        """Prints to standard output, or to standard error if an output is written to standard output."""
        print_line(text, err=self._writes_to_stdout)

    def print_summary(self, summary: "RunSummary") -> None:
        """Prints `summary`, and exits with status 3 if it has problems."""
        from edgepose.media.sinks.outputs import find_orphaned_files, is_stdout

        files = [path for path in self.outputs if not is_stdout(path)]
        if not (self._writes_to_stdout and summary.problems):
            self.print_line(
                f"{self.frames.name}: {_format_summary(summary, 'photo' if self.frames.still else 'frame')}"
            )
            self.print_line(f"model: {self.tracker.estimator.model}")
            for path in filter(os.path.exists, files):
                self.print_line(f"wrote {self.overwrite_policy.get_written_path(path)}")
                for orphan in find_orphaned_files(path):
                    self.print_line(f"note: {orphan} holds part of another run, which did not finish")
            for path, archived_path in self.overwrite_policy.archived.items():
                self.print_line(f"note: the previous {path.name} is now {archived_path}")
        redirected = self.overwrite_policy.redirected.items()
        exit_if_partial(
            summary.problems, *(f"{path} is unchanged, and this result is {new}" for path, new in redirected)
        )


def _format_summary(summary: "RunSummary", noun: str) -> str:
    people = {0: "nobody", 1: "1 person"}.get(summary.max_person_count, f"{summary.max_person_count} people")
    if summary.frame_count == 1:
        return f"{people} found in {1000 * summary.elapsed_s:.0f} ms"
    rate = summary.frame_count / summary.elapsed_s
    speed = f"{summary.frame_count} {noun}s in {summary.elapsed_s:.1f} s ({rate:.0f} per second)"
    detections = f"{'up to ' * (summary.max_person_count > 1)}{people} in {summary.frames_with_people} of them"
    dropped = f"; {summary.dropped_count} more were dropped to keep up" if summary.dropped_count else ""
    return f"{speed}, {detections if summary.max_person_count else 'nobody found'}{dropped}"


def with_session(command: Callable[..., None]) -> Callable[..., None]:
    """Decorates a command so that it also takes the parameters of `Session`.

    Args:
        command: A function whose first parameter receives the entered `Session`.

    Returns:
        A function with the merged signature, for Typer.
    """
    shared = list(inspect.signature(Session).parameters.values())
    own = list(inspect.signature(command).parameters.values())[1:]
    # A command's own required arguments come before SOURCE.
    ordered = sorted((*own, *shared), key=lambda parameter: parameter.default is not parameter.empty)
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in ordered]

    @wraps(command)
    def wrapper(**arguments: Any) -> None:
        with Session(**{parameter.name: arguments.pop(parameter.name) for parameter in shared}) as session:
            command(session, **arguments)

    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper

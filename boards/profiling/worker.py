"""Times one candidate's frames by stage. Each candidate runs in its own process, which isolates its peak memory."""

import itertools
import json
import os
import sys
from collections.abc import Callable, Generator
from time import perf_counter
from typing import Any

import numpy as np

from edgepose.boards.sensors import read_memory_mb
from edgepose.errors import EdgeposeError, SourceError
from edgepose.hardware import detect_board
from edgepose.keypoints.crop import Crop, to_tensor
from edgepose.media.frames import Frame
from edgepose.media.sources.opening import is_live, open_source
from edgepose.media.sources.photos import read_photo
from edgepose.model_store.directory import find_model
from edgepose.model_store.reference import REFERENCE_PHOTO
from edgepose.pipeline.reader import FrameReader
from edgepose.pose.estimator import PoseEstimator
from edgepose.pose.single_stage import SingleStageNetwork
from edgepose.tracking.tracker import PoseTracker

# Each frame, and the seconds from its capture to its delivery, or None for a frame in memory.
Frames = Generator[tuple[Frame, float | None], None, None]
OSCILLATION_PX = 24
WARM_UP_FRAMES = 20
SETTLE_FRAMES = 5


def generate_sample_frames() -> Frames:
    """Yields the bundled portrait with a vertical oscillation, so that the tracker follows and searches."""
    camera, photo = detect_board().camera, read_photo(REFERENCE_PHOTO)
    center_x, center_y, scale = photo.shape[1] / 2, photo.shape[0] / 2, photo.shape[0] / camera.height
    canvas = Crop(center_x, center_y, scale, camera.width, camera.height + OSCILLATION_PX).warp(photo)
    for index in itertools.count():
        # Whole rows need no copy, which would take untimed energy and empty the processor's caches.
        top = abs(index % (2 * OSCILLATION_PX) - OSCILLATION_PX)
        yield Frame(canvas[top : top + camera.height], index, index / camera.fps, "the sample photo in memory"), None


def read_file_frames(path: str) -> Frames:
    """Yields a file's frames in a loop. Decoding is synchronous, so that each frame's decode time is known."""
    while True:
        with open_source(path) as source:
            start_s, frame = perf_counter(), None
            for frame in source:
                yield frame, perf_counter() - start_s
                start_s = perf_counter()
            if frame is None:
                raise SourceError(next(iter(source.problems), f"{source.name} has no frames"))


def read_live_frames(name: str) -> Frames:
    """Yields the newest frame of a live source. Its capture time excludes the wait for it to exist."""
    with FrameReader(open_source(name)) as reader:
        while not reader.ended:
            if queued := reader.get_frame(0.1):
                yield queued.frame, perf_counter() - queued.queued_at
    raise SourceError(next(iter(reader.source.problems), f"{reader.source.name} ended"))


class FrameBenchmark:
    """Measures one candidate. A round is `begin_round`, any number of `measure` calls, then `end_round`."""

    def load(self, candidate: dict[str, Any], source: str | None, max_people: int | None) -> dict[str, Any]:
        """Loads and warms up a model.

        Args:
            candidate: The fields of a `Candidate`.
            source: A SOURCE, or None for the sample.
            max_people: The limit on tracked people.

        Returns:
            The fields of `Measurement` that do not depend on timed frames, and `source`.
        """
        start_s = perf_counter()
        self._calls: list[tuple[str, float]] = []  # (stage, seconds); appending is thread-safe
        directory = find_model(candidate["model"])
        if directory.manifest.task == "pose":
            self._tracker = PoseTracker(self._instrument_estimator(PoseEstimator(**candidate)), max_people)
            self._model, self._step = self._tracker.estimator.model, self._track_frame
        else:
            self._model = directory.load(candidate["runtime"], candidate["precision"], candidate["threads"])
            self._step = self._run_network_only
        load_ms, model = 1000 * (perf_counter() - start_s), self._model
        self._instrument_method(model.runtime, "run", "network")
        self._source, self._live = source, source is not None and is_live(source)
        self._frames = self._open_frames()
        frame = next(self._frames)[0]
        first_ms = self._time_frame(frame, None)["total"]
        people_counts = self.measure(0.0, WARM_UP_FRAMES)["people"]
        # A model of other subjects finds nobody in the portrait, and only its detector would be timed.
        if given_box := directory.manifest.task == "pose" and source is None and not any(people_counts):
            self._step = self._estimate_in_box
        self.end_round()
        device = "" if model.runtime.device == "cpu" or model.runtime.name == "tensorrt" else f":{model.runtime.device}"
        return {
            "model": model.directory.path.name,
            "runtime": model.runtime.name + device,
            "precision": model.precision,
            "threads": model.threads,
            "file": model.artifact.file,
            "file_precision": model.artifact.precision,
            "ap": model.artifact.accuracy.get("ap"),
            "load_ms": round(load_ms, 1),
            "first_frame_ms": round(first_ms, 2),
            "task": directory.manifest.task,
            "given_box": given_box,
            "source": f"{frame.source}, {frame.size[0]}x{frame.size[1]}",
        }

    def begin_round(self) -> None:
        """Reopens a live source, and refills the CPU caches that other candidates have evicted."""
        if self._live:
            self._frames = self._open_frames()
        self.measure(0.0, WARM_UP_FRAMES if self._live else SETTLE_FRAMES)

    def measure(self, seconds: float, frames: int) -> dict[str, list[float]]:
        """Times frames until both minimums are reached.

        Args:
            seconds: The minimum duration.
            frames: The minimum frame count.

        Returns:
            For each stage, the milliseconds of every frame that ran it; and `people`, the count in each frame.
        """
        samples: dict[str, list[float]] = {}
        deadline_s = perf_counter() + seconds
        while len(samples.get("total", ())) < frames or perf_counter() < deadline_s:
            for name, value in self._time_frame(*next(self._frames)).items():
                samples.setdefault(name, []).append(value)
        return samples

    def end_round(self) -> None:
        """Closes a live source, so that the next candidate can open it."""
        if self._live:
            self._frames.close()

    def read_peak_memory_mb(self) -> float | None:
        """Returns this process's peak resident set size in MiB, or None without /proc."""
        # Not getrusage, whose peak starts from the parent's.
        return read_memory_mb("VmHWM", "/proc/self/status")

    def _open_frames(self) -> Frames:
        if self._source is None:
            return generate_sample_frames()
        return read_live_frames(self._source) if self._live else read_file_frames(self._source)

    def _instrument_method(self, owner: object, method: str, name: str) -> None:
        """Wraps a method with a timer, so that the measured code is the production code."""
        call: Callable[..., Any] = getattr(owner, method)

        def call_timed(*arguments: Any, **options: Any) -> Any:
            start_s = perf_counter()
            result = call(*arguments, **options)
            self._calls.append((name, perf_counter() - start_s))
            return result

        setattr(owner, method, call_timed)

    def _instrument_estimator(self, estimator: PoseEstimator) -> PoseEstimator:
        if estimator.detector is not None:  # the property loads it
            self._instrument_method(estimator.detector, "detect_crops", "detect")
        self._instrument_method(estimator.network, "estimate_poses", "poses")
        self._instrument_method(estimator.network, "run_crop", "run_crop")
        self._instrument_method(estimator.network, "_decode_pose", "decode")
        if isinstance(estimator.network, SingleStageNetwork):
            self._instrument_method(estimator.network, "detect_people", "poses")
            self._instrument_method(estimator.network, "_decode_people", "decode")
        return estimator

    def _track_frame(self, frame: Frame) -> int:
        tracker = self._tracker
        return len(tracker.photo(frame.image) if frame.still else tracker.update(frame.pixels, frame.time_s))

    def _estimate_in_box(self, frame: Frame) -> int:
        return len(self._tracker.estimator(frame.image, boxes=[(0, 0, *frame.image.shape[1::-1])]))

    def _run_network_only(self, frame: Frame) -> int:
        """Runs one forward pass of a detector, hand model or lifter."""
        spec, runtime = self._model.directory.manifest.input, self._model.runtime
        if spec is None:
            runtime.run({name: np.zeros(shape, np.float32) for name, shape in runtime.inputs.items()})
        else:
            runtime.run(
                {next(iter(runtime.inputs)): to_tensor(Crop.letterbox(frame.image, spec).warp(frame.image), spec)}
            )
        return 0

    def _time_frame(self, frame: Frame, capture_s: float | None) -> dict[str, float]:
        self._calls.clear()
        start_s = perf_counter()
        people = self._step(frame)
        total_s = perf_counter() - start_s
        elapsed_s: dict[str, float] = {}
        for name, duration_s in self._calls:
            elapsed_s[name] = elapsed_s.get(name, 0.0) + duration_s
        stages = {"capture": capture_s, "detect": elapsed_s.get("detect"), "total": total_s + (capture_s or 0.0)}
        if self._model.directory.manifest.task != "pose":
            stages |= {"network": elapsed_s["network"], "crop": total_s - elapsed_s["network"]}
        else:
            stages["track"] = total_s - elapsed_s.get("detect", 0.0) - elapsed_s.get("poses", 0.0)
        if "run_crop" in elapsed_s:
            # Several people's crops run on parallel threads, so the summed durations are scaled to the wall time.
            scale = elapsed_s["poses"] / (elapsed_s["run_crop"] + elapsed_s["decode"])
            elapsed_s["crop"] = elapsed_s["run_crop"] - elapsed_s["network"]
            stages |= {name: scale * elapsed_s[name] for name in ("crop", "network", "decode")}
        return {"people": people, **{name: 1000 * value for name, value in stages.items() if value is not None}}


def serve_requests() -> None:
    """Serves RPC requests: each line of stdin is a JSON list of a `FrameBenchmark` method name and its arguments."""
    responses, benchmark = os.fdopen(os.dup(1), "w", buffering=1), FrameBenchmark()
    os.dup2(2, 1)  # keeps a runtime's prints out of the response stream
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            response = {"result": getattr(benchmark, method)(*arguments)}
        except EdgeposeError as error:
            response = {"error": type(error).__name__, "message": str(error)}
        responses.write(json.dumps(response) + "\n")

"""Runs a plan on this board. Candidates run in interleaved rounds, so that heat and load affect all equally."""

import json
import os
import platform
import subprocess
import sys
import time
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from datetime import datetime
from statistics import fmean, median
from typing import Any

from edgepose import errors
from edgepose.boards.profiling.plan import Candidate, Plan, list_candidates
from edgepose.boards.profiling.results import (
    STAGES,
    Budget,
    LatencyStats,
    Measurement,
    ProfileReport,
    TimelineEntry,
    select_within_budget,
)
from edgepose.boards.sensors import SensorReading, Sensors, read_memory_mb, summarize_readings
from edgepose.boards.system import describe_system, read_library_versions
from edgepose.errors import EdgeposeError, ModelError, SourceError
from edgepose.hardware import count_usable_cores, detect_board
from edgepose.media.sources.opening import is_live
from edgepose.settings import RuntimeSettings, save_settings

ROUND_COUNT = 5
MIN_ROUND_FRAME_COUNT = 20
CANDIDATE_DURATION_S, TOTAL_DURATION_S = 2.0, 24.0
# The worker inherits this process's import path, whatever its working directory.
_WORKER_SCRIPT = (
    "import sys; sys.path[:] = sys.argv[1:]; from edgepose.boards.profiling.worker import serve_requests as run; run()"
)

Progress = Callable[[str], None]


class _Worker:
    """A candidate's subprocess, and the samples collected from it."""

    def __init__(self, candidate: Candidate, sensors: Sensors) -> None:
        self.candidate, self._sensors = candidate, sensors
        self.metadata: dict[str, Any] = {}
        self._samples: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._reading_intervals: list[list[SensorReading]] = []
        self._timeline: list[TimelineEntry] = []
        self._busy_s = 0.0
        self._executor = ThreadPoolExecutor(1)
        self._process = subprocess.Popen(
            [sys.executable, "-c", _WORKER_SCRIPT, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env={"OPENBLAS_NUM_THREADS": "1", **os.environ},  # as the commands run
        )

    def close(self) -> None:
        self._process.kill()
        self._executor.shutdown()
        with suppress(OSError, ValueError):
            self._process.communicate()

    def call_method(self, method: str, *arguments: Any) -> Any:
        assert self._process.stdin is not None and self._process.stdout is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps([method, *arguments]) + "\n")
            self._process.stdin.flush()
        line = self._process.stdout.readline()
        if not line.endswith("\n"):
            raise ModelError(f"the worker process crashed or ran out of memory (status {self._process.wait()})")
        response = json.loads(line)
        if "error" in response:
            raise getattr(errors, response["error"], EdgeposeError)(response["message"])
        return response["result"]

    def measure(self, seconds: float, frames: int) -> int:
        """Times frames while polling the sensors, and returns the frame count."""
        readings, start_s = [self._read_idle_sensors()], time.monotonic()
        response = self._executor.submit(lambda: (self.call_method("measure", seconds, frames), time.monotonic()))
        while not wait([response], min(max(seconds / 2.5, 0.05), 1.0)).done:
            readings.append(self._sensors.read())
        samples, end_s = response.result()
        self._reading_intervals.append([*readings, self._read_idle_sensors()])
        self._busy_s += end_s - start_s
        for name, values in samples.items():
            self._samples[name].extend(values)
        total, sensor_summary = (
            LatencyStats.from_samples(samples["total"]),
            summarize_readings(self._reading_intervals[-1:]),
        )
        self._timeline.append(TimelineEntry(round(self._busy_s, 2), total.p50, total.p95, **asdict(sensor_summary)))
        return total.count

    def _read_idle_sensors(self) -> SensorReading:
        """Reads the sensors between rounds, omitting the clock and power, which would be idle values."""
        return replace(self._sensors.read(), clock_mhz=None, power_w=None)

    def run_sustained(self, seconds: float, progress: Progress) -> None:
        self.call_method("begin_round")
        while self._busy_s < seconds:
            progress(f"{self.candidate}: {self._busy_s:.0f} of {seconds:.0f} s")
            self.measure(min(seconds / 20, max(1.0, seconds / 120), 30.0), 1)
        self.call_method("end_round")

    def build_measurement(self, sustained: bool) -> Measurement:
        total, sensor_summary = (
            LatencyStats.from_samples(self._samples["total"]),
            summarize_readings(self._reading_intervals),
        )
        fps, peak_mb = total.count / self._busy_s, self.call_method("read_peak_memory_mb")
        medians, tenth = [entry.p50_ms for entry in self._timeline], max(1, len(self._timeline) // 10)
        return Measurement(
            **{key: value for key, value in self.metadata.items() if key != "source"},
            **asdict(sensor_summary),
            total_ms=total,
            stages_ms={
                name: LatencyStats.from_samples(self._samples[name]) for name in STAGES if name in self._samples
            },
            fps=round(fps, 1),
            people=round(fmean(self._samples["people"]), 2),
            peak_memory_mb=peak_mb and round(peak_mb, 1),
            energy_mj=sensor_summary.power_w and round(1000 * sensor_summary.power_w / fps, 3),
            slowdown=round(median(medians[-tenth:]) / median(medians[:tenth]), 3) if sustained else None,
            timeline=tuple(self._timeline) if sustained else (),
        )


class _ProfileRun:
    """Schedules the candidates of one plan, and collects their results and failures."""

    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._plan, self._progress, self.sensors = plan, progress, Sensors()
        self._pending = list_candidates(plan)
        self._round_duration_s = (
            plan.seconds or min(CANDIDATE_DURATION_S, TOTAL_DURATION_S / len(self._pending))
        ) / ROUND_COUNT
        self.results: dict[Candidate, Measurement] = {}
        self.failures: dict[Candidate, EdgeposeError] = {}
        self.source, self.groups = "", 0

    def run(self) -> None:
        while self._pending:
            with ExitStack() as processes:
                workers = self._start_group(processes)
                self.groups += bool(workers)
                if self._plan.sustained_s:
                    for worker in self._filter_live_workers(workers):
                        with self._record_failure(worker):
                            worker.run_sustained(self._plan.sustained_s, self._progress)
                else:
                    self._run_rounds(workers)
                for worker in self._filter_live_workers(workers):
                    with self._record_failure(worker):
                        self.results[worker.candidate] = worker.build_measurement(bool(self._plan.sustained_s))

    def _filter_live_workers(self, workers: list[_Worker]) -> list[_Worker]:
        return [worker for worker in workers if worker.candidate not in self.failures]

    @contextmanager
    def _record_failure(self, worker: _Worker) -> Iterator[None]:
        """Records a candidate's error and stops its process, so that the others continue."""
        try:
            yield
        except EdgeposeError as error:
            if isinstance(error, SourceError) and not self.results:
                raise
            self.failures[worker.candidate] = error
            worker.close()

    def _start_group(self, processes: ExitStack) -> list[_Worker]:
        """Starts as many pending candidates as fit in memory, since swapping would distort the times."""
        workers: list[_Worker] = []
        largest_mb = 0.0
        while self._pending:
            free_mb = read_memory_mb("MemAvailable")
            if workers and (self._plan.sustained_s or (free_mb is not None and free_mb < 2 * largest_mb)):
                break
            self._progress(f"loading {self._pending[0]}")
            worker = _Worker(self._pending.pop(0), self.sensors)
            processes.callback(worker.close)
            with self._record_failure(worker):
                worker.metadata = worker.call_method(
                    "load", asdict(worker.candidate), self._plan.source, self._plan.max_people
                )
                self.source, largest_mb = (
                    worker.metadata["source"],
                    max(largest_mb, worker.call_method("read_peak_memory_mb") or 0.0),
                )
                workers.append(worker)
        return workers

    def _run_rounds(self, workers: list[_Worker]) -> None:
        from_file = self._plan.source is not None and not is_live(self._plan.source)
        for round_index in range(ROUND_COUNT):
            self._progress(f"round {round_index + 1} of {ROUND_COUNT}")
            seconds, frames = self._round_duration_s, MIN_ROUND_FRAME_COUNT
            for worker in self._filter_live_workers(workers)[:: -1 if round_index % 2 else 1]:
                with self._record_failure(worker):
                    worker.call_method("begin_round")
                    count = worker.measure(seconds, frames)
                    worker.call_method("end_round")
                    if from_file:  # a clip's frames differ in cost, so every candidate gets the same ones
                        seconds, frames = 0.0, count


def _generate_notes(plan: Plan, run: _ProfileRun, load_average: float) -> Iterator[str]:
    results = run.results.values()
    if load_average > 0.75 * count_usable_cores():
        yield f"Other programs were busy (load {load_average:.1f}), which inflates the times. Stop them and retry."
    if causes := sorted({cause for result in results for cause in result.throttling or ()}):
        yield f"The board was throttled ({', '.join(causes)}). `edgepose doctor` says how to fix that."
    if run.groups > 1 and not plan.sustained_s:
        yield f"Memory is short, so the candidates ran in {run.groups} groups, one after another."
    if box_models := sorted({result.model for result in results if result.given_box}):
        yield f"{', '.join(box_models)} found nobody in the sample, and was timed on one given box. Use --source."
    if network_only_models := sorted({result.model for result in results if result.task != "pose"}):
        yield f"For {', '.join(network_only_models)}, a frame is one pass of the network alone."
    elif not any(result.people for result in results):
        yield "Nobody was found in the source, so these are mostly the times of an empty view."


def profile(plan: Plan | None = None, progress: Progress = lambda _: None) -> ProfileReport:
    """Profiles this board and, if the plan has a budget, selects and optionally saves a configuration.

    Args:
        plan: What to measure. The default is every shipped pose model on every installed runtime.
        progress: Called with a status line before each step.

    Returns:
        The report. Candidates that failed are listed in its `failures`.

    Raises:
        EdgeposeError: The plan is invalid, the source cannot be read, or every candidate failed.
    """
    plan, board = plan or Plan(), detect_board()
    started = datetime.now().astimezone().isoformat(timespec="seconds")
    load_average = os.getloadavg()[0] if hasattr(os, "getloadavg") else 0.0
    run = _ProfileRun(plan, progress)
    run.run()
    if not run.results:
        candidate, error = next(iter(run.failures.items()))
        raise type(error)(f"cannot profile {candidate}: {error}")
    results, budget = tuple(run.results.values()), None
    if plan.budget_ms is not None:
        choice = select_within_budget(results, plan.budget_ms)
        if plan.save and choice is not None:
            best = results[choice]
            save_settings(
                RuntimeSettings(list(run.results)[choice].model, best.runtime, best.file_precision, best.threads)
            )
        budget = Budget(plan.budget_ms, choice, plan.save and choice is not None)
    return ProfileReport(
        board.name,
        results,
        board.title,
        platform.node(),
        started,
        run.source,
        describe_system(run.sensors),
        read_library_versions(),
        budget,
        tuple(_generate_notes(plan, run, load_average)),
        tuple(f"{candidate}: {error}" for candidate, error in run.failures.items()),
    )

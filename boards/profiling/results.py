"""The stored form of a profile. None in a sensor field means that the board has no such sensor."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from edgepose.errors import InputError
from edgepose.files import read_json
from edgepose.records import from_record

VERSION = 1
STAGES = ("capture", "detect", "crop", "network", "decode", "track")


@dataclass(frozen=True)
class LatencyStats:
    """Percentiles and the mean of a latency, in milliseconds."""

    p50: float
    p95: float
    p99: float
    mean: float
    count: int  # of the frames that had the stage

    @classmethod
    def from_samples(cls, values: Sequence[float]) -> "LatencyStats":
        """Summarizes a non-empty sequence of latencies."""
        p50, p95, p99 = np.percentile(values, (50, 95, 99)).astype(float).round(3).tolist()
        return cls(p50, p95, p99, round(float(np.mean(values)), 3), len(values))


@dataclass(frozen=True)
class TimelineEntry:
    """One interval of a sustained run."""

    time_s: float
    p50_ms: float
    p95_ms: float
    temperature_c: float | None = None
    clock_mhz: float | None = None
    power_w: float | None = None
    throttling: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Measurement:
    """The result for one candidate. docs/profiling.md describes the fields."""

    model: str
    runtime: str
    precision: str  # what the runtime computed in, which need not be the file's
    threads: int
    total_ms: LatencyStats
    stages_ms: dict[str, LatencyStats]
    fps: float
    people: float  # the mean in a frame
    file: str
    file_precision: str
    load_ms: float
    first_frame_ms: float
    task: str = "pose"
    given_box: bool = False
    ap: float | None = None
    peak_memory_mb: float | None = None
    temperature_c: float | None = None
    clock_mhz: float | None = None
    power_w: float | None = None
    energy_mj: float | None = None  # for each frame
    throttling: tuple[str, ...] | None = None
    slowdown: float | None = None  # a sustained run's last tenth over its first
    timeline: tuple[TimelineEntry, ...] = ()

    def __str__(self) -> str:
        return f"{self.model} {self.precision} on {self.runtime}, {self.threads} thread{'s' * (self.threads > 1)}"


@dataclass(frozen=True)
class Budget:
    """A latency limit, and the result that was selected for it."""

    limit_ms: float
    choice: int | None  # an index of the results; None if nothing fits
    saved: bool = False


@dataclass(frozen=True)
class ProfileReport:
    """The results of one board."""

    board: str
    results: tuple[Measurement, ...]
    title: str
    host: str
    started: str
    source: str
    system: dict[str, str | None] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    budget: Budget | None = None
    notes: tuple[str, ...] = ()  # caveats about the measurement conditions
    failures: tuple[str, ...] = ()  # candidates that could not be measured

    def __post_init__(self) -> None:
        if not self.results:
            raise ValueError("results is empty")
        if self.budget and self.budget.choice not in (None, *range(len(self.results))):
            raise ValueError("budget.choice must be an index of results")

    def to_record(self) -> dict[str, Any]:
        """Returns the report as a versioned JSON object."""
        return {"version": VERSION, **asdict(self)}


def select_within_budget(results: Sequence[Measurement], limit_ms: float) -> int | None:
    """Selects the most accurate result within a latency limit. Results without an AP rank last, by precision.

    Args:
        results: The measurements.
        limit_ms: The limit on the p95 frame latency.

    Returns:
        An index of `results`, or None if none is within the limit.
    """

    def rank_result(index: int) -> tuple[bool, float, float]:
        result = results[index]
        bits = {"int8": 8, "fp32": 32}.get(result.precision, 16)
        return result.ap is not None, bits if result.ap is None else result.ap, -result.total_ms.p95

    return max(
        (index for index, result in enumerate(results) if result.total_ms.p95 <= limit_ms),
        key=rank_result,
        default=None,
    )


def serialize_reports(reports: Sequence[ProfileReport]) -> dict[str, Any]:
    """Returns the JSON object for one report, or one that lists several under `reports`."""
    records = [report.to_record() for report in reports]
    return records[0] if len(records) == 1 else {"version": VERSION, "reports": records}


def read_reports(path: Path) -> list[ProfileReport]:
    """Reads the output of `profile --json`.

    Args:
        path: The file.

    Returns:
        One report for each board.

    Raises:
        InputError: The file is not a valid profile report.
    """
    record = read_json(path)
    records = record.get("reports", [record]) if isinstance(record, dict) else None
    if not (isinstance(records, list) and records and isinstance(records[0], dict) and "results" in records[0]):
        raise InputError(f"{path} is not a profile report: make one with `edgepose profile --json FILE`")
    return [from_record(ProfileReport, entry, path, version=VERSION) for entry in records]

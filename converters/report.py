"""The report of a conversion's check, and the error for a failed one."""

from dataclasses import asdict, dataclass
from typing import Any

from edgepose.converters.verification.check import Comparison, Limits
from edgepose.errors import ConversionError

VERSION = 1
_PRECISION_REMEDIES = {
    "int8": "calibrate on more varied images, fine-tune quantization-aware, or use --precision fp16",
    "fp16": "use --precision fp32",
    "fp32": "choose another target",
}


@dataclass(frozen=True)
class MixedPrecision:
    """The layers that were kept in float because full int8 failed the check, and their cost."""

    float_layers: tuple[str, ...]
    layer_count: int  # of the whole network
    full_int8_agreement: float | None
    full_int8_latency_ms: float | None  # the latencies are None where `ConversionReport.latency_ms` is
    float_latency_ms: float | None


@dataclass(frozen=True)
class ConversionReport:
    """The result of the check. docs/converting.md describes each field."""

    model: str
    description: str  # the input and the decoding, in one line
    target: str
    precision: str
    runtime: str  # that the check ran on
    samples: str  # the origin of the samples
    calibration_samples: int
    check_samples: int
    comparison: Comparison
    limits: Limits
    size_bytes: int
    latency_ms: float | None  # None if the check cannot run on the target's own runtime
    slow_operators: dict[str, int]
    likely_layers: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()  # calibration input that could not be read
    standalone_error_px: float | None = None  # mean distance of the standalone graph from the Python decoder
    license: str = ""
    source_ap: float | None = None  # the source model's estimated AP under the description
    source_ap_reference: str | None = None  # "labels", or the shipped model that stood in for them
    source_failure: str | None = None  # why the source model or its description is unusable at any precision
    mixed_precision: MixedPrecision | None = None

    @property
    def failure(self) -> str | None:
        """Why the check failed, or None if it passed."""
        return self.source_failure or self.comparison.find_failure(self.limits)

    def to_record(self) -> dict[str, Any]:
        """Returns the content of `--json`."""
        record = asdict(self)
        measurements = record.pop("comparison")
        del record["source_failure"]
        return {"version": VERSION, "passed": self.failure is None, "failure": self.failure, **measurements, **record}

    def format_rows(self) -> list[tuple[str, str, str]]:
        """Returns a label, a value and a limit for each row of the printed table."""
        rows = [("model", f"{self.model}: {self.description}", ""), ("license", self.license or "unknown", "")]
        if self.source_ap is not None:
            rows.append(("source model", f"about {100 * self.source_ap:.0f} AP against {self.source_ap_reference}", ""))
        rows += [
            ("target", f"{self.target} {self.precision}, checked on {self.runtime}", ""),
            ("samples", f"{self.check_samples} to check, {self.calibration_samples} to calibrate: {self.samples}", ""),
            *self._format_comparison(),
        ]
        if self.standalone_error_px is not None:
            rows.append(("standalone", f"mean {self.standalone_error_px:.3f} px from the Python decoder", ""))
        latency = "measure it on the board" if self.latency_ms is None else f"{self.latency_ms:.2f} ms here, 1 thread"
        if mixed := self.mixed_precision:
            kept = f"{len(mixed.float_layers)} of {mixed.layer_count} layers"
            rows.append(("kept in float", f"{kept}; full int8 agrees to {mixed.full_int8_agreement or 0:.3f}", ""))
            if mixed.full_int8_latency_ms and mixed.float_latency_ms:
                latency += f" (full int8 {mixed.full_int8_latency_ms:.2f} ms, fp32 {mixed.float_latency_ms:.2f} ms)"
        slow_operators = ", ".join(f"{name} x{count}" for name, count in self.slow_operators.items())
        return [
            *rows,
            ("size", f"{self.size_bytes / 1e6:.2f} MB", ""),
            ("latency", latency, ""),
            ("off the fast path", slow_operators or "nothing", ""),
        ]

    def _format_comparison(self) -> list[tuple[str, str, str]]:
        result, limits, drift = self.comparison, self.limits, self.comparison.drift
        if drift is None:
            return []
        return [
            ("agreement", f"{result.agreement:.4f}", f"at least {limits.agreement}" * result.steady),
            ("drift", f"mean {drift.mean:.2f} {drift.unit}, 95% within {drift.p95:.2f} {drift.unit}", ""),
            ("score drift", f"{result.score_drift:.4f}", f"at most {limits.score_drift}" * result.steady),
            ("output error", f"{result.output_error:.2%}", f"at most {limits.output_error:.1%}" * (not result.steady)),
        ]


class CheckError(ConversionError):
    """The converted model failed its check, and no directory was written.

    Attributes:
        report: The report of the check.
    """

    def __init__(self, report: ConversionReport) -> None:
        layers = f"; likely layers: {', '.join(report.likely_layers)}" if report.likely_layers else ""
        remedy = "" if report.source_failure else f"; {_PRECISION_REMEDIES[report.precision]}"
        subject = f"{report.model} as {report.target} {report.precision}"
        super().__init__(f"{subject} failed its check: {report.failure}{layers}{remedy}")
        self.report = report

"""Verification of exported files: runs them on a real runtime, and builds the report."""

import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from edgepose.converters.calibration.samples import Samples, build_batch
from edgepose.converters.description.inference import Description, format_description
from edgepose.converters.plan import ConversionPlan, Method
from edgepose.converters.report import ConversionReport
from edgepose.converters.targets.job import ExportedFiles
from edgepose.converters.verification.check import LIMITS, REUSED_LIMITS, Baseline, Comparison
from edgepose.converters.verification.stability import Run
from edgepose.runtimes.engines import open_runtime

TIMED_RUN_COUNT = 30
MAX_TIMING_S = 1.5  # for each file, after its first few runs
_NO_STABLE_POSE = (
    "the source model finds no stable pose in the samples, so it is untrained, described wrongly or made for other "
    "subjects; give --calibration images of its subjects, correct the description, or add --allow-untrained"
)


class Verifier:
    """Compares exported files with the source model.

    Args:
        plan: The conversion's target, precision and method.
        description: The model's manifest, and the evidence for it.
        run_source: Runs the source model.
        samples: Supplies the held-out crops.
        min_agreement: Replaces the precision's agreement limit.
        allow_untrained: Whether a source model that finds no stable pose may pass.
    """

    def __init__(
        self,
        plan: ConversionPlan,
        description: Description,
        run_source: Run,
        samples: Samples,
        min_agreement: float | None,
        allow_untrained: bool,
    ) -> None:
        self._plan, self._description, self._samples = plan, description, samples
        self._allow_untrained = allow_untrained
        self._runtime_name = plan.target.check_runtime or plan.target.runtime
        self._baseline = Baseline(description.manifest, run_source, samples.check, description.score is not None)
        limits = REUSED_LIMITS if plan.method is Method.REUSE else LIMITS[plan.precision]
        self.limits = limits if min_agreement is None else replace(limits, agreement=min_agreement)

    def compare_file(self, path: Path) -> Comparison:
        """Runs an exported graph on the held-out samples, and compares its results with the source model's."""
        with closing(open_runtime(self._runtime_name, path)) as runtime:
            [input_name] = runtime.inputs
            return self._baseline.compare_model(lambda tensor: runtime.run({input_name: tensor}))

    def find_source_failure(self, comparison: Comparison) -> str | None:
        """Returns why no conversion of the source model can pass, or None."""
        if self._description.failure:
            return f"{self._description.failure}; correct the description, or omit it"
        is_measured = comparison.agreement is not None
        return _NO_STABLE_POSE if is_measured and not comparison.steady and not self._allow_untrained else None

    def measure_latencies_ms(self, paths: Sequence[Path]) -> list[float | None]:
        """Returns each graph's median latency from interleaved runs; None if the target's runtime needs a device."""
        if self._plan.target.check_runtime:
            return [None] * len(paths)
        tensor = build_batch(self._samples.check[:1], self._description.manifest.input)
        durations_s: list[list[float]] = [[] for _ in paths]
        with ExitStack() as stack:
            runtimes = [stack.enter_context(closing(open_runtime(self._runtime_name, path))) for path in paths]
            for index in range(TIMED_RUN_COUNT):
                for runtime, durations in zip(runtimes, durations_s, strict=True):
                    start_s = time.perf_counter()
                    runtime.run(dict.fromkeys(runtime.inputs, tensor))
                    durations.append(time.perf_counter() - start_s)
                if index >= 4 and sum(durations_s[0]) > MAX_TIMING_S:
                    break
        return [round(1000 * statistics.median(durations), 3) for durations in durations_s]

    def build_report(self, directory: Path, exported: ExportedFiles, comparison: Comparison) -> ConversionReport:
        """Measures the size, latency and slow operators of the files in `directory`, and returns the report."""
        plan, description, path = self._plan, self._description, directory / exported.file
        return ConversionReport(
            model=description.manifest.name,
            description=format_description(description.manifest),
            target=plan.target.name,
            precision=plan.precision,
            runtime=self._runtime_name,
            samples=self._samples.origin,
            calibration_samples=len(self._samples.calibration),
            check_samples=len(self._samples.check),
            comparison=comparison,
            limits=self.limits,
            size_bytes=sum((directory / name).stat().st_size for name in (exported.file, *exported.companions)),
            latency_ms=self.measure_latencies_ms([path])[0],
            slow_operators=dict(plan.target.load_exporter().count_slow_operators(path, plan.precision)),
            problems=tuple(self._samples.problems),
            license=description.manifest.license,
            source_ap=description.score,
            source_ap_reference=description.reference,
            source_failure=self.find_source_failure(comparison),
        )

"""The fallback for a failed int8 conversion: the layers that are most sensitive to rounding stay in float."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from edgepose.converters.calibration.samples import build_batch
from edgepose.converters.calibration.sensitivity import list_layers, measure_segments
from edgepose.converters.report import ConversionReport, MixedPrecision
from edgepose.converters.targets.job import ExportedFiles, ExportJob
from edgepose.converters.targets.registry import Exporter
from edgepose.converters.verification.artifact import Verifier
from edgepose.converters.verification.check import Baseline, Comparison, Limits
from edgepose.model_store.manifest import Manifest

SENSITIVITY_SAMPLE_COUNT = 12
# Each attempt keeps enough segments in float to cut the predicted loss to this fraction of what the limits allow.
LOSS_BUDGETS = (0.6, 0.3, 0.1, 0.02)


def export_mixed_precision(
    exporter: Exporter,
    job: ExportJob,
    manifest: Manifest,
    crops: Sequence[np.ndarray],
    verifier: Verifier,
    full_int8: tuple[ExportedFiles, Comparison],
) -> ConversionReport | None:
    """Exports again with a growing set of float layers, until the check passes.

    Args:
        exporter: The target's module.
        job: The job whose full int8 result failed. Its files are overwritten.
        manifest: The model's description.
        crops: The calibration samples. The check's samples take no part in ranking the layers.
        verifier: The check.
        full_int8: The files and the comparison of the failed result.

    Returns:
        The passing report, or None if no graph with int8 layers passes.
    """
    exported, failed = full_int8
    crops = crops[:: max(len(crops) // SENSITIVITY_SAMPLE_COUNT, 1)][:SENSITIVITY_SAMPLE_COUNT]
    samples = build_batch(crops, manifest.input)
    graph = exporter.probe_graph(job, samples)
    baseline = Baseline(manifest, lambda tensor: graph.run_perturbed(tensor[0], {}), crops, finds_people=True)
    segments = measure_segments(
        graph, samples, lambda outputs: _compute_loss(baseline.compare_outputs(outputs), verifier.limits)
    )
    losses, layers = np.array([segment.loss for segment in segments]), list_layers(graph)
    if not losses.sum() > 0:
        return None
    # The losses of the segments roughly add up; scaled to the measured total, they predict the loss that remains.
    remaining_losses = _compute_loss(failed, verifier.limits) * (1 - losses.cumsum() / losses.sum())

    path = job.directory / exported.file
    with TemporaryDirectory(prefix="edgepose-") as name:
        for filename in (exported.file, *exported.companions):
            Path(name, filename).write_bytes((job.directory / filename).read_bytes())
        for count in sorted({int((remaining_losses > budget).sum()) + 1 for budget in LOSS_BUDGETS}):
            float_tensors = frozenset().union(*(segment.float_tensors for segment in segments[:count]))
            float_layers = tuple(layer for layer in layers if layer in float_tensors)
            if len(float_layers) == len(layers):
                break
            exporter.export_model(replace(job, float_tensors=float_tensors))
            comparison = verifier.compare_file(path)
            if comparison.find_failure(verifier.limits) is None:
                float_file = exporter.export_model(replace(job, precision="fp32", directory=Path(name))).file
                latency_ms, *others_ms = verifier.measure_latencies_ms(
                    [path, Path(name, exported.file), Path(name, float_file)]
                )
                details = MixedPrecision(float_layers, len(layers), failed.agreement, *others_ms)
                report = verifier.build_report(job.directory, exported, comparison)
                return replace(report, latency_ms=latency_ms, mixed_precision=details)
    return None


def _compute_loss(comparison: Comparison, limits: Limits) -> float:
    """Returns the error as a multiple of what the limits allow, in terms that add up over independent noise."""
    if comparison.agreement is None or comparison.score_drift is None:
        return 0.0
    disagreement = (1 - comparison.agreement) / max(1 - limits.agreement, 1e-6)
    return max(disagreement, (comparison.score_drift / limits.score_drift) ** 2)

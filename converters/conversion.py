"""Conversion of a model to a verified model directory."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from edgepose.converters.calibration.images import CalibrationInput
from edgepose.converters.calibration.samples import Samples, build_batch, collect_samples, generate_builtin_samples
from edgepose.converters.description.inference import Description, describe_model
from edgepose.converters.description.probes import collect_probes
from edgepose.converters.description.records import Record, inherit_description, merge_records, read_description
from edgepose.converters.destination import (
    install_artifact,
    read_existing_manifest,
    validate_destination,
)
from edgepose.converters.graph import onnx2tf
from edgepose.converters.mixed_precision import export_mixed_precision
from edgepose.converters.plan import ConversionPlan, Method, plan_conversion
from edgepose.converters.report import CheckError, ConversionReport
from edgepose.converters.sources.loading import WEIGHTS_FILENAME
from edgepose.converters.sources.source import ModelSource
from edgepose.converters.standalone.export import validate_standalone, write_standalone
from edgepose.converters.targets.job import ExportedFiles, ExportJob
from edgepose.converters.verification.artifact import Verifier
from edgepose.errors import ConversionError, EdgeposeError, InputError, summarize_error
from edgepose.files import compute_sha256, wrap_write_errors
from edgepose.model_store.directory import (
    DETECTOR_SUBDIRECTORY,
    MANIFEST_FILENAME,
    ModelDirectory,
    find_model,
    list_installed_models,
)
from edgepose.model_store.manifest import Artifact, Manifest
from edgepose.model_store.reference import write_reference
from edgepose.runtimes.engines import find_engine

Progress = Callable[[str, float], None]  # receives the stage's name and the completed fraction of the conversion


@dataclass(frozen=True)
class Request:
    """The arguments of a conversion.

    Attributes:
        model: An installed model's name, a checkpoint directory or a model file.
        target: A key of `targets.registry.TARGETS`, or None for the board's.
        out: The model directory to create or extend.
        precision: Defaults to int8; for a lifter to fp16; and without calibration data to a file's own precision.
        calibration: A directory of photos, a video or a label file.
        images: The directory of the label file's photos.
        manifest: A JSON file with any keys of `model.json`.
        description: The same keys, which override the file's.
        min_agreement: Replaces the check's agreement limit.
        install_onnx2tf: Consent to download onnx2tf, if the conversion needs it.
        board: The board that supplies the default target and precision. Without a target, defaults to this machine.
        standalone: Also write one file from a uint8 crop to keypoints or boxes, for a phone or a browser.
        allow_untrained: Whether a model file that finds no stable pose may pass the check.
        category: The category or class of `calibration` to read, if its labels have several.
    """

    model: str | Path
    target: str | None
    out: Path
    precision: str | None = None
    calibration: Path | None = None
    images: Path | None = None
    manifest: Path | None = None
    description: Record = field(default_factory=dict)
    min_agreement: float | None = None
    install_onnx2tf: bool = False
    board: str | None = None
    standalone: bool = False
    allow_untrained: bool = False
    category: str | None = None

    def get_calibration_input(self) -> CalibrationInput | None:
        """Returns `calibration` with its options, or None if it is not set."""
        return CalibrationInput(self.calibration, self.images, self.category) if self.calibration else None


def convert(request: Request, progress: Progress = lambda stage, fraction: None) -> ConversionReport:
    """Converts a model, verifies the result against the original, and only then writes `request.out`.

    Args:
        request: What to convert.
        progress: Called at each stage.

    Returns:
        The report of the check.

    Raises:
        CheckError: If the result fails the check. It holds the report, and `request.out` is unchanged.
        EdgeposeError: If the request is invalid, or the model cannot be read or converted.
    """
    plan = plan_conversion(request)
    validate_destination(request.out, plan.source_info.path)

    progress("loading the model", 0.0)
    source, description = _load_model(request, plan, progress)
    manifest = description.manifest
    if request.standalone:
        validate_standalone(plan.target, manifest)
    detector = _find_custom_detector(manifest, plan)
    samples = _load_samples(request, manifest, plan, lambda fraction: progress("cropping", 0.2 + 0.15 * fraction))
    batch = build_batch(samples.calibration if plan.needs_calibration else samples.check, manifest.input)

    with TemporaryDirectory(prefix="edgepose-") as name, _wrap_library_errors(plan):
        job = ExportJob(source, plan.precision, batch, Path(name))
        if plan.needs_calibration:
            progress("equalizing channels", 0.35)
            source.prepare_for_int8(batch)
        progress(f"exporting {plan.target.name} {plan.precision}", 0.5)
        exported = _write_files(plan, job)
        progress("checking", 0.8)
        # A checkpoint's description is certain, so a briefly trained one may be converted to measure its speed.
        allow_untrained = request.allow_untrained or plan.source_info.is_checkpoint
        verifier = Verifier(plan, description, source.run, samples, request.min_agreement, allow_untrained)
        comparison = verifier.compare_file(job.directory / exported.file)
        report = verifier.build_report(job.directory, exported, comparison)
        is_recoverable = plan.needs_calibration and plan.target.has_mixed_precision and comparison.steady
        if report.failure and is_recoverable and not report.source_failure:
            progress("keeping the sensitive layers in float", 0.85)
            exporter, full_int8 = plan.target.load_exporter(), (exported, comparison)
            report = export_mixed_precision(exporter, job, manifest, samples.calibration, verifier, full_int8) or report
        if report.failure:
            progress("finding the cause", 0.9)
            is_precision_fault = (
                plan.precision != "fp32" and plan.method is not Method.COPY and not report.source_failure
            )
            layers = source.find_likely_layers(batch, plan.precision) if is_precision_fault else []
            raise CheckError(replace(report, likely_layers=tuple(layers)))

        progress("writing the model directory", 0.95)
        artifact = _describe_artifact(plan, job.directory, exported, report)
        if request.standalone:
            network_path = job.directory / exported.file
            filename, error_px = write_standalone(plan.target, network_path, plan.precision, manifest, samples.check)
            artifact, report = replace(artifact, standalone=filename), replace(report, standalone_error_px=error_px)
        reference = write_reference(job.directory, manifest, source.run, None if manifest.input else batch[:1])
        manifest = replace(manifest, artifacts=(artifact,), reference=reference)
        if detector:
            _stage_detector(detector, job.directory / DETECTOR_SUBDIRECTORY, request, plan)
            manifest = replace(manifest, detector=DETECTOR_SUBDIRECTORY)
        install_artifact(ModelDirectory(job.directory, manifest), request.out)
    progress("done", 1.0)
    return report


def _load_model(request: Request, plan: ConversionPlan, progress: Progress) -> tuple[ModelSource, Description]:
    source_info, given_by = plan.source_info, request.manifest or "the options"
    given = merge_records(read_description(request.manifest) if request.manifest else {}, request.description)
    source_sha256, existing = source_info.compute_sha256(), read_existing_manifest(request.out)
    if existing and existing.source_sha256 == source_sha256:
        existing = replace(existing, detector=_locate_existing_detector(existing, request.out, source_info.path.parent))
        given = inherit_description(existing, given, source_info.is_checkpoint)
    source, manifest = source_info.load(given, given_by)
    may_need_install = (
        plan.method is Method.EXPORT and plan.target.graph_format == "tflite" and not onnx2tf.is_installed()
    )
    if may_need_install and (reason := source.find_onnx2tf_reason()):
        if not request.install_onnx2tf:
            raise onnx2tf.ConsentError(source.path, reason)
        progress("installing onnx2tf", 0.05)
        onnx2tf.install_packages()
    if manifest:
        description = Description(manifest)
    else:
        progress("measuring the input and decoding", 0.1)
        description = describe_model(source, given, given_by, lambda: collect_probes(request.get_calibration_input()))
    return source, replace(description, manifest=replace(description.manifest, source_sha256=source_sha256))


def _load_samples(
    request: Request, manifest: Manifest, plan: ConversionPlan, report_progress: Callable[[float], None]
) -> Samples:
    if (data := request.get_calibration_input()) is None or manifest.input is None:
        return generate_builtin_samples(manifest)
    return collect_samples(data, manifest, plan.needs_calibration, report_progress)


def _locate_existing_detector(existing: Manifest, output_directory: Path, source_directory: Path) -> str | None:
    """Returns the detector of an earlier conversion: its checkpoint if the source has that, for the new target."""
    if existing.detector is None or existing.detector in list_installed_models():
        return existing.detector
    converted, weights_path = (
        output_directory / existing.detector,
        source_directory / existing.detector / WEIGHTS_FILENAME,
    )
    manifest = read_existing_manifest(converted)
    is_same = manifest and weights_path.is_file() and manifest.source_sha256 == compute_sha256(weights_path)
    return str((weights_path.parent if is_same else converted).resolve())


def _find_custom_detector(manifest: Manifest, plan: ConversionPlan) -> Path | None:
    """Returns the detector to copy into the output, unless it is installed. Either kind must run on the target."""
    if manifest.detector is None:
        return None
    base_directory = None if Path(manifest.detector).exists() else plan.source_info.path.parent
    path = (base_directory or Path()) / manifest.detector
    is_unconverted = (path / WEIGHTS_FILENAME).is_file() and not (path / MANIFEST_FILENAME).is_file()
    if is_unconverted and manifest.detector not in list_installed_models():
        return path
    detector = find_model(manifest.detector, "detector", base_directory)
    if not detector.list_artifacts(find_engine(plan.target.runtime)):
        raise InputError(
            f"the detector {manifest.detector} has no file for {plan.target.name}; convert it to that target first"
        )
    return None if manifest.detector in list_installed_models() else detector.path


def _stage_detector(detector: Path, destination: Path, request: Request, plan: ConversionPlan) -> None:
    """Copies a detector's model directory, or converts its checkpoint as the pose model was converted."""
    if (detector / MANIFEST_FILENAME).is_file():
        shutil.copytree(detector, destination)
        return
    if (existing := request.out / DETECTOR_SUBDIRECTORY).is_dir():  # keeps its files for other targets
        shutil.copytree(existing, destination, ignore=shutil.ignore_patterns(WEIGHTS_FILENAME))
    arguments = detector, plan.target.name, destination, plan.precision, request.calibration, request.images
    convert(Request(*arguments, min_agreement=request.min_agreement, category=request.category))


def _write_files(plan: ConversionPlan, job: ExportJob) -> ExportedFiles:
    source_info = plan.source_info
    if plan.method is Method.COPY:
        path, *companions = job.source.copy_files(job.directory / f"model_{plan.precision}{source_info.format.suffix}")
        return ExportedFiles(path.name, tuple(companion.name for companion in companions))
    exporter = plan.target.load_exporter()
    if plan.reused_artifact and source_info.model_directory:
        return exporter.import_int8(source_info.model_directory.verify_artifact(plan.reused_artifact), job.directory)
    return exporter.export_model(job)


def _describe_artifact(
    plan: ConversionPlan, directory: Path, exported: ExportedFiles, report: ConversionReport
) -> Artifact:
    accuracy = {"agreement": report.comparison.agreement or 0.0}
    if plan.reused_artifact and plan.reused_artifact.format == plan.target.name:
        accuracy |= plan.reused_artifact.accuracy  # the same graph, measured on real data
    companions = {name: compute_sha256(directory / name) for name in exported.companions}
    sha256 = compute_sha256(directory / exported.file)
    return Artifact(plan.target.name, plan.precision, exported.file, sha256, companions, accuracy)


@contextmanager
def _wrap_library_errors(plan: ConversionPlan) -> Iterator[None]:
    try:
        with wrap_write_errors(Path("the temporary directory")):
            yield
    except EdgeposeError:
        raise
    except Exception as error:  # each converter library has its own exception types
        lines = [line.strip(" -") for line in str(error).splitlines() if "No conversion rule" in line]
        reason = lines[0] if lines else summarize_error(error)[:300]
        raise ConversionError(
            f"cannot convert {plan.source_info.path} to {plan.target.name}: {reason}; try another precision or target"
        ) from error

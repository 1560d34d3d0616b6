"""The ncnn target: the TFLite target's graph, translated."""

from collections import Counter
from pathlib import Path

from edgepose.converters.targets import tflite
from edgepose.converters.targets.job import ExportedFiles, ExportJob
from edgepose.runtimes.ncnn.translation import translate_tflite


def export_model(job: ExportJob) -> ExportedFiles:
    """Writes `ncnn_PRECISION.param` and its `.bin`."""
    return _write_translation(job.directory / tflite.export_model(job).file, job.precision, job.directory)


def import_int8(path: Path, directory: Path) -> ExportedFiles:
    """Writes the translation of an int8 TFLite file into `directory`."""
    return _write_translation(path, "int8", directory)


def count_slow_operators(path: Path, precision: str) -> Counter[str]:
    """Returns no operators: ncnn has no slower fallback path."""
    return Counter()


def _write_translation(tflite_path: Path, precision: str, directory: Path) -> ExportedFiles:
    model, stem = translate_tflite(tflite_path.read_bytes()), f"ncnn_{precision}"
    (directory / f"{stem}.param").write_text(model.param, encoding="utf-8")
    (directory / f"{stem}.bin").write_bytes(model.weights)
    return ExportedFiles(f"{stem}.param", (f"{stem}.bin",))

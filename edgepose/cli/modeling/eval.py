"""`edgepose eval`."""

import sys
from collections.abc import Iterable, Sequence
from enum import Enum
from itertools import filterfalse
from pathlib import Path
from typing import Annotated, Any

import typer

from edgepose.cli import options, spatial
from edgepose.cli.console import print_line, suppress_native_logs
from edgepose.datasets.formats.table import FORMAT_TITLES
from edgepose.errors import InputError, OutputError
from edgepose.reporting.terminal import format_table

_BOXES = {"truth": "in the labelled boxes", "detector": "on whole photos"}
_TITLES = {"oks": "OKS", "pck": "PCK@0.1", "pckh": "PCKh@0.5", "pdj": "PDJ@0.2", "auc": "AUC"}


class Boxes(str, Enum):
    truth = "truth"
    detector = "detector"


def _make_file_option(name: str, text: str) -> Any:
    return typer.Option(name, metavar="FILE", help=text, show_default=False)


def eval(
    annotations: Annotated[Path, _make_file_option("--annotations", f"The labels: {FORMAT_TITLES}.")],
    images: Annotated[
        Path | None, typer.Option("--images", metavar="DIR", help="The photos. [default: beside the labels]")
    ] = None,
    category: options.Category = None,
    boxes: Annotated[Boxes, typer.Option("--boxes", help="Where the people's boxes come from.")] = Boxes.truth,
    model: options.Model = None,
    runtime: options.Runtime = "auto",
    threads: options.Threads = None,
    precision: options.Precision = None,
    results: Annotated[
        Path | None, _make_file_option("--results", "Score COCO results or `run --json` output instead.")
    ] = None,
    robustness: Annotated[
        bool, typer.Option("--robustness", help="Also measure the loss under low light, blur and occlusion.")
    ] = False,
    worst: Annotated[
        Path | None, _make_file_option("--worst", "Write a contact sheet of the worst cases (.jpg or .png).")
    ] = None,
    json: Annotated[Path | None, _make_file_option("--json", "Write the metrics as JSON; - is stdout.")] = None,
    save_results: Annotated[
        Path | None, _make_file_option("--save-results", "Write the poses as COCO results; - is stdout.")
    ] = None,
    fps: Annotated[float, typer.Option("--fps", help="For MOTA and IDF1: the frame rate of labelled videos.")] = 30.0,
    three_d: Annotated[
        bool, typer.Option("--3d", help="Require 3D metrics. [default: given if the labels have keypoints_3d]")
    ] = False,
    fov: spatial.Fov = None,
    height_m: spatial.HeightM = None,
    lifter: spatial.LifterModel = None,
) -> None:
    """Measure a model's accuracy, or that of a results file, against labels."""
    from edgepose.datasets.read import read_dataset
    from edgepose.evaluation import report
    from edgepose.evaluation.contact_sheet import write_contact_sheet
    from edgepose.evaluation.results import read_results, write_results
    from edgepose.files import write_json
    from edgepose.media.sinks.lines import JsonLinesWriter
    from edgepose.media.sinks.outputs import is_stdout, validate_output_paths
    from edgepose.media.sources.photos import WRITABLE_SUFFIXES
    from edgepose.model_store.directory import find_model
    from edgepose.pose.estimator import PoseEstimator
    from edgepose.spatial.lifter import Lifter

    if results and (model or robustness):
        raise InputError("--results scores a file, so it goes with neither --model nor --robustness")
    if worst and worst.suffix.lower() not in WRITABLE_SUFFIXES:
        raise OutputError(f"cannot write {worst}: the image file name must end in {', '.join(WRITABLE_SUFFIXES)}")
    directory = find_model(model) if model else None
    detector = directory if directory and directory.manifest.task == "detector" else None
    if detector and (worst or save_results):
        raise InputError(f"--worst and --save-results need a pose model, and {model} is a detector")
    outputs = [path for path in (json, worst, save_results) if path]
    with suppress_native_logs():
        dataset = read_dataset(
            annotations, images, "val", check_images=not results or worst is not None, category=category
        )
        for warning in dataset.warnings:
            print_line(f"warning: {warning}", err=True)
        validate_output_paths(
            outputs, [annotations, results or annotations, *map(dataset.get_image_path, range(len(dataset)))]
        )
        has_3d_labels = dataset.people.points_m is not None
        if three_d and not has_3d_labels:
            raise InputError(f"--3d needs labels with keypoints_3d, and {annotations} has none")
        if detector:
            loaded = detector.load(runtime, precision, threads)
            subject, record = str(loaded), report.evaluate_detector(loaded, dataset, robustness, _show_progress)
        elif results:
            evaluation = report.score_predictions(dataset, read_results(results, dataset))
            subject, record = str(results), evaluation.record
        else:
            estimator = PoseEstimator(model, runtime, threads, precision)
            lifting = Lifter(lifter or "lifter", fov_deg=fov, height_m=height_m) if has_3d_labels else None
            evaluation = report.evaluate(estimator, dataset, boxes.value, robustness, _show_progress, lifting, fps)
            subject, record = f"{estimator.model}, {_BOXES[boxes.value]}", evaluation.record
        if three_d and "mpjpe_mm" not in record:
            raise InputError(f"--3d needs poses with keypoints_3d, and {results or model} gives none")
        uses_stdout = any(map(is_stdout, outputs))
        for line in (subject, *_format_report(record)):
            print_line(line, err=uses_stdout)
        if json and is_stdout(json):
            with JsonLinesWriter(json) as stdout:
                stdout.write(record)
        elif json:
            write_json(json, record)
        if save_results:
            write_results(save_results, dataset, evaluation)
        if worst:
            write_contact_sheet(worst, evaluation)
        for path in filterfalse(is_stdout, outputs):
            print_line(f"wrote {path}", err=uses_stdout)


def _show_progress(image_indices: Sequence[int]) -> Iterable[int]:
    if not sys.stderr.isatty():
        return image_indices
    from rich.console import Console
    from rich.progress import track

    return track(image_indices, "evaluating", console=Console(stderr=True), transient=True)


def _format_percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.1f}"


def _format_report(record: dict[str, Any]) -> Iterable[str]:
    def format_metrics(**titles: str) -> str:
        return "   ".join(f"{title} {_format_percent(record[key])}" for key, title in titles.items())

    missed = f", of whom {record['missed']} were missed" if record.get("missed") else ""
    yield f"{record['annotations']}: {record['photos']} photos, {record['people']} people{missed}"
    if record.get("joints_not_scored"):
        yield f"not scored, as the model lacks them: {', '.join(record['joints_not_scored'])}"
    yield ""
    yield format_metrics(ap="AP", ap50="AP50", ap75="AP75", ap_medium="medium", ap_large="large", ar="AR")
    if "mota" in record:
        counts = {"id switches": "id_switches", "false positives": "track_false_positives", "misses": "track_misses"}
        yield "   ".join(
            [format_metrics(mota="MOTA", idf1="IDF1"), *(f"{title} {record[key]}" for title, key in counts.items())]
        )
    if "mpjpe_mm" in record:
        lengths = {"MPJPE": "mpjpe_mm", "PA-MPJPE": "pa_mpjpe_mm", "N-MPJPE": "n_mpjpe_mm"}
        yield "   ".join(f"{title} {record[key]:.1f} mm" for title, key in lengths.items() if record[key] is not None)
        yield format_metrics(pck_3d="3DPCK", pck_3d_absolute="absolute", auc_3d="3D AUC", coverage_3d="joints with 3D")
    if "joints" in record:
        yield format_metrics(**_TITLES, pcp="PCP")
        yield ""
        rows = [
            [name, row["labelled"], *(_format_percent(row[key]) for key in _TITLES)]
            for name, row in record["joints"].items()
        ]
        yield from format_table(["joint", "labelled", *_TITLES.values()], rows)
        if record["head_size"] not in (None, "head box"):
            yield f"PCKh takes a head's size from {record['head_size']}, as the labels have no head boxes."
    if "conditions" in record:
        yield ""
        rows = [
            [name, _format_percent(row["ap"]), _format_percent(row["loss"])]
            for name, row in record["conditions"].items()
        ]
        yield from format_table(["condition", "AP", "loss"], rows)

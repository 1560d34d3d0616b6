"""Accuracy and frame time of public models, imported with no options, beside the shipped ones.

python -m benchmarks.imported_models            # converts into build/imported on first use
python -m benchmarks.imported_models --no-ap    # times only
"""

import argparse
import statistics
import time
from pathlib import Path

from benchmarks.environment import ROOT, pin_to_one_core, print_table, require_data
from edgepose import PoseEstimator
from edgepose.converters.conversion import Request, convert
from edgepose.datasets.read import read_dataset
from edgepose.evaluation.report import evaluate

TIMED_PHOTO_COUNT = 30
SHIPPED_MODELS = ("small", "base")
# Name -> the file in peers/, the target, and the precision unless it is the file's.
IMPORTS = {
    "yolo11n-pose": ("yolo11n_pose_int8.tflite", "tflite", None),
    "posenet": ("posenet_075_353_481_quant.tflite", "tflite", None),
    "movenet": ("movenet_lightning_int8.tflite", "tflite", None),
    "hourglass": ("pefm_hourglass.tflite", "tflite", None),
    "simplepose": ("ultralight_simplepose.onnx", "openvino", "fp32"),
    "tinypose": ("tinypose_256_192.onnx", "onnx", "fp32"),
    "tinypose-mixed": ("tinypose_256_192.onnx", "onnx", "int8"),
    "tinypose-int8": ("tinypose_256_192.xml", "openvino", "int8"),
}


def load_estimators(directory: Path) -> dict[str, PoseEstimator]:
    """Converts each public model that `directory` lacks, and loads every model on one thread."""
    estimators = {name: PoseEstimator(name, "litert", threads=1) for name in SHIPPED_MODELS}
    for name, (filename, target, precision) in IMPORTS.items():
        if not (directory / name).is_dir():
            calibration = require_data("data/train/keypoints.json") if precision == "int8" else None
            convert(Request(require_data(f"peers/{filename}"), target, directory / name, precision, calibration))
        estimators[name] = PoseEstimator(directory / name, target, threads=1)
    return estimators


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--directory", type=Path, default=ROOT / "build" / "imported")
    parser.add_argument("--no-ap", action="store_true")
    options = parser.parse_args()
    dataset, estimators = read_dataset(require_data("data/val/single.json")), load_estimators(options.directory)
    durations_s: dict[str, list[float]] = {name: [] for name in estimators}
    with pin_to_one_core():
        for index in range(TIMED_PHOTO_COUNT):
            image, boxes = dataset.image(index), dataset.people.of(index).boxes
            for name, estimator in estimators.items():
                start_s = time.process_time()
                estimator(image, boxes)
                durations_s[name].append(time.process_time() - start_s)
    rows = []
    for name, estimator in estimators.items():
        reports = (
            [] if options.no_ap else [evaluate(estimator, dataset, boxes=boxes) for boxes in ("truth", "detector")]
        )
        aps = [f"{100 * report.record['ap']:.1f}" for report in reports] or ["", ""]
        median_s, small_s = (statistics.median(durations_s[key]) for key in (name, "small"))
        rows.append((estimator.model, *aps, f"{1000 * median_s:.1f}", f"{median_s / small_s:.1f}"))
    print_table("Imported models", ("Model", "AP, true boxes", "AP, whole photos", "ms", "Time over small"), rows)


if __name__ == "__main__":
    main()

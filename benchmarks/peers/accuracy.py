"""`python -m benchmarks.peers.accuracy [NAME...]`: keypoint AP on the validation photos, and jitter."""

import sys
from collections.abc import Sequence

import cv2
import numpy as np

from benchmarks.environment import print_table, require_data
from benchmarks.peers.contenders import PEERS, get_title
from benchmarks.peers.results import list_clip_paths, save_result, select_names
from benchmarks.peers.worker import run_job
from edgepose.datasets.read import read_dataset
from edgepose.evaluation.average_precision import compute_keypoint_ap


def measure_ap(name: str, labels: str, has_true_boxes: bool) -> float:
    """Returns AP from 0 to 100 on `data/val/LABELS.json`."""
    dataset = read_dataset(require_data(f"data/val/{labels}.json"), require_data("data/val/images"))
    image_indices = dataset.people.image_indices if has_true_boxes else np.arange(len(dataset))
    boxes = dataset.people.boxes.tolist() if has_true_boxes else [None] * len(image_indices)
    results = run_job(name, "photos", paths=[dataset.get_image_path(index) for index in image_indices], boxes=boxes)
    rows, poses, confidence = map(np.array, zip(*results, strict=True))
    return 100 * compute_keypoint_ap(dataset, image_indices[rows], poses[..., :2], confidence)["ap"]


def measure_row(name: str) -> list[str]:
    takes_box = name not in PEERS or PEERS[name].takes_box
    figures = {
        "true_box_ap": measure_ap(name, "single", True) if takes_box else None,
        "whole_photo_ap": measure_ap(name, "single", False),
        "several_people_ap": measure_ap(name, "multi", False),
    }
    save_result("accuracy", name, figures)
    jitter = run_job(name, "jitter", clips=list_clip_paths())
    return [get_title(name), *("" if ap is None else f"{ap:.1f}" for ap in figures.values()), f"{jitter:.3%}"]


def report_accuracy(names: Sequence[str] = ()) -> None:
    cv2.setNumThreads(1)
    columns = ["", "AP, true box", "AP, whole photo", "AP, several people", "Jitter"]
    print_table("Accuracy", columns, map(measure_row, select_names(names)))


if __name__ == "__main__":
    report_accuracy(sys.argv[1:])

"""A contact sheet of the people with the lowest OKS."""

from pathlib import Path

import cv2
import numpy as np

from edgepose.evaluation import metrics
from edgepose.evaluation.report import EvaluationReport
from edgepose.files import write_bytes
from edgepose.keypoints.crop import Crop
from edgepose.keypoints.drawing import draw_label, draw_skeletons
from edgepose.keypoints.poses import Poses
from edgepose.keypoints.specs import ImageInput
from edgepose.media.codecs.images import encode_photo

TILE = ImageInput(256, 256)
COLUMNS = 3
COUNT = 12
GAP_PX = 8
_MAX_NAME_LENGTH = 28


def find_worst_people(evaluation: EvaluationReport, count: int = COUNT) -> list[tuple[int, float]]:
    """Return up to `count` `(person row, OKS)` pairs, lowest OKS first. Ties go to those with more labeled joints."""
    dataset, people = evaluation.dataset, evaluation.dataset.people
    errors = metrics.compute_joint_errors(people, metrics.get_matched_keypoints(dataset, evaluation.predictions))
    oks = metrics.compute_nanmean(metrics.compute_similarity(errors, people.areas, dataset.skeleton), 1)
    order = np.lexsort((-(people.visibility > 0).sum(1), oks.round(2)))
    missed = np.isinf(errors).any(1)[order]
    # Missed people all score 0, and would otherwise leave no room for wrong poses.
    order = order[~missed | (missed.cumsum() <= max(count // 3, count - int((~missed).sum())))][:count]
    return [(int(row), float(oks[row])) for row in order if not np.isnan(oks[row])]


def write_contact_sheet(path: Path, evaluation: EvaluationReport) -> None:
    """Write an image to `path` that shows each of the worst people twice: labels and prediction."""
    predicted = metrics.get_matched_keypoints(evaluation.dataset, evaluation.predictions)
    tiles = [_draw_comparison(evaluation, row, predicted[row], oks) for row, oks in find_worst_people(evaluation)]
    columns = min(COLUMNS, len(tiles))
    tiles += [np.full_like(tiles[0], 255)] * (-len(tiles) % columns)
    sheet = np.vstack([np.hstack(tiles[start : start + columns]) for start in range(0, len(tiles), columns)])
    write_bytes(path, encode_photo(sheet, path))


def _draw_comparison(evaluation: EvaluationReport, row: int, predicted: np.ndarray, oks: float) -> np.ndarray:
    dataset, people = evaluation.dataset, evaluation.dataset.people
    image_index, crop = int(people.image_indices[row]), Crop.from_box(people.boxes[row], TILE)
    pixels, labeled = crop.warp(dataset.image(image_index)), people.visibility[row] > 0

    def draw_tile(points: np.ndarray, title: str) -> np.ndarray:
        canvas, shown = pixels.copy(), labeled & ~np.isnan(points).any(1)
        crop_points, box = crop.from_image(np.nan_to_num(points)), np.array([[0, 0, TILE.width, TILE.height]])
        draw_skeletons(canvas, Poses(crop_points[None], shown[None] * 1.0, box, np.ones(1), dataset.skeleton))
        draw_label(canvas, title, 0, 0, 0.45)
        return canvas

    truth = draw_tile(people.keypoints[row], f"label {people.ids[row]}")
    draw_label(
        truth,
        Path(dataset.file_names[image_index]).name[-_MAX_NAME_LENGTH:].encode("ascii", "replace").decode(),
        0,
        999,
        0.4,
    )
    prediction = draw_tile(predicted, "missed" if np.isnan(predicted).all() else f"predicted, OKS {oks:.2f}")
    gap = (GAP_PX // 2,) * 4
    return cv2.copyMakeBorder(np.hstack([truth, prediction]), *gap, cv2.BORDER_CONSTANT, value=(255, 255, 255))

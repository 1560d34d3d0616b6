from pkgutil import resolve_name

import pytest

from edgepose.datasets.formats.source import LabelSource
from edgepose.datasets.formats.table import LABEL_FORMATS
from edgepose.datasets.read import has_labels, read_dataset
from tests.datasets.samples import write_photos
from tests.support import ROOT, require_shared_file

# Real exports: the path, the format, and the counts of images, people and joints.
EXPORTS = [
    ("labelme", "labelme", 1, 1, 17),
    ("deeplabcut_reaching/config.yaml", "deeplabcut", 4, 4, 5),
    ("deeplabcut_reaching/labeled-data/reachingvideo1/CollectedData_scorer.csv", "deeplabcut", 4, 4, 5),
    ("cvat_coco_skier/annotations/person_keypoints_Train.json", "coco", 6, 6, 15),
    ("roboflow_coco_yoga/test/fixed.json", "coco", 15, 15, 13),
    ("roboflow_yolo_badminton/data.yaml", "yolo", 14, 28, 17),
    ("roboflow_yolo_yoga/data.yaml", "yolo", 16, 15, 13),
    ("yolo_flip_idx/data.yaml", "yolo", 1, 1, 5),
    ("yolo_unlabelled_range/data.yaml", "yolo", 1, 1, 5),
    ("mmpose/coco/test_coco_wholebody.json", "wholebody", 4, 12, 133),
    ("mmpose/halpe/test_halpe.json", "halpe", 4, 12, 136),
    ("mmpose/h36m/h36m_coco.json", "human36m", 4, 4, 17),
    ("mmpose/posetrack18/annotations/test_posetrack18_val.json", "posetrack", 3, 14, 17),
]


@pytest.mark.parametrize("label_format", LABEL_FORMATS.values(), ids=list(LABEL_FORMATS))
def test_format_has_a_reader_and_documentation(label_format):
    assert callable(resolve_name(label_format.reader))
    assert label_format.title.split()[0] in (ROOT / "docs/datasets.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(("name", "format_name", "image_count", "person_count", "joint_count"), EXPORTS)
def test_real_export_loads(name, format_name, image_count, person_count, joint_count):
    pytest.importorskip("yaml")
    path = require_shared_file(f"data/exports/{name}")
    assert next(key for key, row in LABEL_FORMATS.items() if row.matches(LabelSource(path))) == format_name
    dataset = read_dataset(path, path.parent.parent / "coco" if format_name == "halpe" else None)
    assert (len(dataset), len(dataset.people), len(dataset.skeleton)) == (image_count, person_count, joint_count)
    assert ("left_knee" in dataset.skeleton.joints) == (joint_count >= 15)


def test_has_labels_distinguishes_datasets_from_bare_images(tmp_path):
    write_photos(tmp_path)
    assert not has_labels(tmp_path) and not has_labels(tmp_path / "clip.mp4")
    (tmp_path / "labeled-data").mkdir()
    assert has_labels(tmp_path) and has_labels(tmp_path / "CollectedData_me.csv")

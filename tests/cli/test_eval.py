import json
import re
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest

from edgepose import PoseEstimator
from edgepose.datasets.read import read_dataset
from edgepose.errors import InputError
from edgepose.evaluation.report import evaluate
from edgepose.evaluation.results import read_results, write_results
from edgepose.keypoints.skeleton import COCO, Skeleton
from edgepose.media.sources.photos import read_photo
from tests.evaluation.people import make_dataset
from tests.support import PORTRAIT, ROOT, assert_refused, require_shared_file, run_cli

pytest.importorskip("pycocotools")


@pytest.fixture
def labels(tmp_path):
    """The portrait, labelled by `base`."""
    (tmp_path / "images").mkdir()
    shutil.copy(PORTRAIT, tmp_path / "images")
    pose = PoseEstimator("base")(read_photo(PORTRAIT))[0]
    joints = np.column_stack([pose.keypoints[0], 2 * (pose.keypoint_scores[0] > 0.6)])
    left, top, right, bottom = pose.boxes[0].tolist()
    person = {"id": 5, "image_id": 3, "bbox": [left, top, right - left, bottom - top], "keypoints": joints.tolist()}
    record = {"images": [{"id": 3, "file_name": PORTRAIT.name}], "annotations": [person | {"category_id": 2}]}
    (tmp_path / "labels.json").write_text(json.dumps(record | {"categories": [{"id": 2, "keypoints": COCO.joints}]}))
    return tmp_path / "labels.json"


def rename_joints(labels, names):
    labels.write_text(re.sub(r'"(\w+)"', lambda word: f'"{names.get(word[1], word[1])}"', labels.read_text()))
    return read_dataset(labels)


def test_documented_commands(labels, tmp_path, monkeypatch):
    guide = (ROOT / "docs" / "evaluation.md").read_text()
    for command in re.findall(r"^edgepose (.*)", guide, re.M):
        result = run_cli(*shlex.split(command, comments=True), cwd=tmp_path)
        assert result.returncode == 0, result.stderr
    record = json.loads((tmp_path / "report.json").read_text())
    assert (record["version"], record["model"], record["people"], record["boxes"]) == (1, "small", 1, "detector")
    assert 0.6 < record["ap"] <= 1 and list(record["joints"]) == list(COCO.joints)
    assert all(row["loss"] == record["ap"] - row["ap"] for row in record["conditions"].values())
    assert all(f"`{key}`" in guide for key in [*record, *record["conditions"]])
    assert read_photo(tmp_path / "worst.jpg").shape == (264, 520, 3)
    for results in ("results.json", "poses.jsonl"):
        result = run_cli("eval", "--annotations", labels, "--results", tmp_path / results, "--json", "-")
        assert json.loads(result.stdout)["oks"] == pytest.approx(record["oks"], abs=0.01)
        assert "left_wrist" in result.stderr
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", guide, re.S)[1], {})


def test_a_model_is_scored_on_the_joints_it_shares_with_the_labels(labels):
    swapped = {"left_eye": "head_top", "right_eye": "neck", "left_shoulder": "L Shoulder"}
    record = evaluate(PoseEstimator(), rename_joints(labels, swapped)).record
    assert (record["joints_not_scored"], record["head_size"]) == (["head_top", "neck"], "head to neck")
    assert record["joints"]["L Shoulder"]["pck"] == 1 and len(record["joints"]) == 15


def test_saved_results_have_every_joint_of_the_labels(labels, tmp_path):
    dataset = rename_joints(labels, {"left_eye": "head_top"})
    evaluation = evaluate(PoseEstimator(), dataset)
    write_results(tmp_path / "results.json", dataset, evaluation)
    (saved,) = read_results(tmp_path / "results.json", dataset).keypoints
    np.testing.assert_allclose(saved, np.insert(evaluation.predictions.keypoints[0], 1, 0, axis=0), atol=1e-3)


@pytest.mark.parametrize("prefix", ["", "new-point-"], ids=["cvat", "roboflow"])
def test_numbered_joints_score_as_named_ones_do(labels, prefix):
    estimator = PoseEstimator()
    named = evaluate(estimator, read_dataset(labels)).record
    numbered = rename_joints(labels, {joint: f"{prefix}{index}" for index, joint in enumerate(COCO.joints)})
    assert evaluate(estimator, numbered).record == named


@pytest.mark.parametrize(
    "names",
    [
        [{"image_id": 11}, {"image_id": 10}],
        [{"image_id": "b.png"}, {"image_id": "0011.jpg"}],
        [{"image_id": "b"}, {"image_id": 11}],
        [{"image_id": 10, "file_name": "b.png"}, {"image_id": 11, "file_name": "0011.jpg"}],
    ],
    ids=["ids", "alphapose", "ultralytics", "file_name"],
)
def test_results_image_id_schemes(tmp_path, names):
    dataset = replace(make_dataset(Skeleton(("tip",)), [[(5, 5)]] * 2), file_names=("val/0011.jpg", "val/b.png"))
    (tmp_path / "results.json").write_text(json.dumps([name | {"keypoints": [1, 2, 1], "score": 1} for name in names]))
    assert read_results(tmp_path / "results.json", dataset).image_indices.tolist() == [1, 0]


def test_duplicate_base_names_are_rejected(tmp_path):
    dataset = replace(make_dataset(Skeleton(("tip",)), [[(5, 5)]] * 2), file_names=("day1/a.jpg", "day2/a.jpg"))
    for text, words in (('{"source": "a.jpg"}', "share names"), ('[{"image_id": "a.jpg"}]', "not in labels.json")):
        (tmp_path / "results.json").write_text(text)
        with pytest.raises(InputError, match=words):
            read_results(tmp_path / "results.json", dataset)


def test_labels_without_shared_joints_are_rejected(labels):
    with pytest.raises(InputError, match="share no joint"):
        evaluate(PoseEstimator(), rename_joints(labels, {joint: f"{joint}_fin" for joint in COCO.joints}))


def test_errors_are_one_line_and_preserve_outputs(labels):
    kept = labels.read_bytes()
    assert_refused(run_cli("eval", "--annotations", labels, "--json", labels), "replace the input")
    assert_refused(run_cli("eval", "--annotations", labels, "--worst", "sheet.pdf"), "sheet.pdf")
    photo = labels.parent / "images" / PORTRAIT.name
    photo.write_bytes(photo.read_bytes()[:5000])
    assert_refused(run_cli("eval", "--annotations", labels), PORTRAIT.name, "truncated")
    assert labels.read_bytes() == kept


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        ("[1]", "neither COCO results"),
        ('[{"keypoints": [1, 2, 1]}]', "the key 'image_id' is missing"),
        ('[{"image_id": 99, "keypoints": [1, 2, 1], "score": 1}]', r"not in labels.json: result 1 \(image 99\)"),
        ('[{"image_id": 10, "keypoints": [1, 2], "score": 1}]', "3 numbers, got 2"),
        ('[{"image_id": 10, "keypoints": [NaN, 2, 1], "score": 1}]', "NaN"),
        ('[{"image_id": 10, "keypoints": [1, 2, 1]}]', "score is missing"),
        ('[{"image_id": 10, "keypoints": [1, 2, 1], "score": "high"}]', "score must be one number"),
        ('{"source": "clip.mp4", "people": []}', "not in labels.json: line 1"),
    ],
)
def test_invalid_results_are_rejected(tmp_path, text, words):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(InputError, match=words):
        read_results(tmp_path / "results.json", make_dataset(Skeleton(("tip",)), [[(5, 5)]]))


def test_ap_equals_pycocotools_reading_the_same_files(tmp_path):
    from pycocotools.coco import COCO as Labels
    from pycocotools.cocoeval import COCOeval

    whole, path, results = require_shared_file("data/val/multi.json"), tmp_path / "part.json", tmp_path / "results.json"
    part = json.loads(whole.read_text())
    part["images"] = part["images"][:50]
    kept = {image["id"] for image in part["images"]}
    part["annotations"] = [entry for entry in part["annotations"] if entry["image_id"] in kept]
    path.write_text(json.dumps(part))
    labels = "--annotations", path, "--images", whole.parent / "images"
    result = run_cli("eval", *labels, "--boxes", "detector", "--save-results", results, "--json", "-")
    record, truth = json.loads(result.stdout), Labels(path)
    theirs = COCOeval(truth, truth.loadRes(str(results)), "keypoints")
    theirs.evaluate()
    theirs.accumulate()
    theirs.summarize()
    ours = [record[name] for name in ("ap", "ap50", "ap75", "ap_medium", "ap_large", "ar")]
    assert ours == pytest.approx(theirs.stats[:6], abs=1e-4) and record["ap"] > 0.25


def test_results_can_go_to_standard_output(labels, tmp_path):
    result = run_cli("eval", "--annotations", labels, "--save-results", "-", "--json", "a.json", cwd=tmp_path)
    assert [(entry["image_id"], entry["category_id"]) for entry in json.loads(result.stdout)] == [(3, 2)]
    assert result.stderr.endswith("wrote a.json\n")

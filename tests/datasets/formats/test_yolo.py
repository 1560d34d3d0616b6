import numpy as np
import pytest

from edgepose.datasets.coco import write_coco
from edgepose.datasets.read import read_dataset
from edgepose.datasets.synthetic.exercises import synthesize_exercise
from edgepose.datasets.validation import LabelError
from edgepose.keypoints.skeleton import COCO, Skeleton
from edgepose.records import from_record, to_record
from tests.datasets.samples import HEIGHT, NAMES, PEOPLE, WIDTH, assert_sample, write_photos

pytest.importorskip("yaml")
SKELETON = "kpt_shape: [3, 3]\nflip_idx: [0, 2, 1]\nnames: [cat]\n"


def write_yolo_dataset(root, settings, images="images/train", labels="labels/train", **text):
    write_photos(root / images)
    (root / labels).mkdir(parents=True, exist_ok=True)
    lines = {}
    for name, (x, y, width, height), joints in PEOPLE:
        box = np.array([x + width / 2, y + height / 2, width, height]) / ([WIDTH, HEIGHT] * 2)
        values = [0, *box, *np.array(joints) / ([WIDTH, HEIGHT, 1] * 3)]
        lines[name] = lines.get(name, "") + " ".join(map(str, values)) + " \n\n"
    for name, content in lines.items():
        (root / labels / name).with_suffix(".txt").write_text(content, **text)
    (root / labels / "classes.txt").write_text("cat\n")
    (root / "data.yaml").write_text(settings, **text)
    return root / "data.yaml"


def test_yaml_root_and_label_directory_are_equivalent(tmp_path):
    file = write_yolo_dataset(tmp_path, SKELETON + "path: /content/elsewhere\ntrain: images/train\nval: images/val\n")
    write_photos(tmp_path / "images/val", ["held_out.jpg"])
    for annotations in (file, tmp_path, tmp_path / "labels/train"):
        assert_sample(read_dataset(annotations))
        assert_sample(read_dataset(annotations, tmp_path / "images/train"))
    assert_sample(read_dataset(file, tmp_path / "images"))
    (tmp_path / "labels/val").mkdir()
    (tmp_path / "labels/val/held_out.txt").write_text("0 .5 .5 .2 .2" + " .5 .5 2" * 3)
    assert read_dataset(file, split="val").file_names == ("held_out.jpg",)


@pytest.mark.parametrize(
    ("settings", "directory"),
    [
        ("path: cats\ntrain: images", "cats"),
        ("path: cats\ntrain: images", "datasets/cats"),
        ("path: ../datasets/cats\ntrain: images", "datasets/cats"),
        ("train: train", "train"),
        ("train: /content/cats/train", "train"),
    ],
)
def test_split_path_resolution(tmp_path, settings, directory):
    write_photos(tmp_path / "images", ["of_another_set.jpg"])
    assert_sample(
        read_dataset(write_yolo_dataset(tmp_path, SKELETON + settings, f"{directory}/images", f"{directory}/labels"))
    )
    assert_sample(read_dataset(tmp_path / directory))


def test_directory_without_labels_names_the_expected_file(tmp_path):
    write_photos(tmp_path)
    with pytest.raises(LabelError, match=r"no YOLO-pose labels .*a\.txt; .*\.json"):
        read_dataset(tmp_path)


def test_sigmas_are_read(tmp_path):
    file = write_yolo_dataset(tmp_path, SKELETON + "train: images/train\nkpt_oks_sigmas: [0.03, 0.1, 0.1]")
    assert read_dataset(file).skeleton.sigmas == (0.03, 0.1, 0.1)


def test_roboflow_export(tmp_path):
    settings = SKELETON + "train: ../train/images\nval: ../valid/images\n"
    assert_sample(read_dataset(write_yolo_dataset(tmp_path, settings, "train/images", "train/labels")))


def test_cvat_export(tmp_path):
    file = write_yolo_dataset(tmp_path, SKELETON + "path: .\nTrain: Train.txt\n")
    (tmp_path / "Train.txt").write_text("".join(f"data/images/train/{name}\n" for name in NAMES))
    assert_sample(read_dataset(file, split="val"))


def test_windows_paths_bom_and_crlf(tmp_path):
    settings = SKELETON + "train: C:\\Users\\me\\cats\\images\\train\nkpt_names: {0: [head, left paw, right paw]}\n"
    dataset = read_dataset(write_yolo_dataset(tmp_path, settings, encoding="utf-8-sig", newline="\r\n"))
    assert_sample(dataset)
    assert dataset.skeleton.joints == ("head", "left paw", "right paw")


def test_missing_yaml_defaults_to_coco_joints(tmp_path):
    write_photos(tmp_path / "images", ["a.jpg"])
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/a.txt").write_text("0 .5 .5 .5 .5" + " .5 .4 0.9" * 16 + " .5 .4 0.1")
    dataset = read_dataset(tmp_path / "labels")
    assert dataset.skeleton == COCO
    assert dataset.people.weights[0].tolist() == [1] * 16 + [0]


def test_xy_keypoints_and_box_only_class(tmp_path):
    file = write_yolo_dataset(tmp_path, "kpt_shape: [2, 2]\ntrain: images/train")
    (tmp_path / "labels/train/a.txt").write_text("0 .5 .5 .5 .5 .5 .4 0 0\n0 .1 .1 .1 .1 0 0 0 0")
    (tmp_path / "labels/train/b.txt").write_text("1 .5 .5 .5 .5 0 0 0 0")
    dataset = read_dataset(file)
    assert (dataset.people.visibility.tolist(), dataset.regions.image_indices.tolist()) == ([[2, 0]], [0])


def test_errors_are_reported_by_file_and_line(tmp_path):
    file = write_yolo_dataset(tmp_path, SKELETON + "train: images/train")
    good = " .5 .5 2" * 3
    (tmp_path / "labels/train/a.txt").write_text(f"0 .5 .5 .2 .2\n0 nan .5 .2 .2{good}\n0 50 50 20 20{good}")
    with pytest.raises(LabelError) as caught:
        read_dataset(file)
    for words in ("14 numbers, got 5: a.txt line 1", "infinite: a.txt line 2", "0 to 1: a.txt line 3"):
        assert words in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("train: images/train", "kpt_shape"),
        ("kpt_shape: [3, 3]\nflip_idx: [1, 2, 0]", "flip_idx"),
        ("kpt_shape: [3, 3]\nkpt_names: [a]", "kpt_names"),
        ("kpt_shape: [2, 3]\nkpt_names: {0: [head, paw], 1: [fin, tail]}", "several skeletons"),
        ("kpt_shape: [3, 3]\nkpt_oks_sigmas: [0.1]", "kpt_oks_sigmas must be 3 numbers"),
        ("kpt_shape: [3, 3]\ntrain: elsewhere", "cannot find its train images"),
        ("a: [\n", "not valid YAML"),
        ("a: !!python/name:os.getcwd", "not valid YAML"),
        ("", "not a YOLO-pose dataset"),
    ],
)
def test_invalid_yaml_is_rejected(tmp_path, settings, words):
    with pytest.raises(LabelError, match=rf"data.yaml.*{words}"):
        read_dataset(write_yolo_dataset(tmp_path, settings))


def test_uppercase_label_suffix(tmp_path):
    file = write_yolo_dataset(tmp_path, SKELETON + "train: images/train\n")
    (tmp_path / "labels/train/a.txt").rename(tmp_path / "labels/train/a.TXT")
    assert_sample(read_dataset(file))


def test_flip_idx_overrides_names_and_survives_storage(tmp_path):
    settings = "kpt_shape: [3, 3]\nflip_idx: [0, 2, 1]\nkpt_names: [head, paw_a, paw_b]\ntrain: images/train"
    assert_sample(dataset := read_dataset(write_yolo_dataset(tmp_path, settings)))
    assert dataset.skeleton.joints == ("head", "paw_a", "paw_b")
    write_coco(tmp_path / "copy.json", dataset)
    assert_sample(read_dataset(tmp_path / "copy.json", dataset.image_directory))
    assert from_record(Skeleton, to_record(dataset.skeleton), "model.json").flip_indices == (0, 2, 1)


def test_identity_flip_idx_defers_to_names(tmp_path):
    settings = "kpt_shape: [3, 3]\nflip_idx: [0, 1, 2]\nkpt_names: [head, left_paw, right_paw]\ntrain: images/train"
    assert_sample(read_dataset(write_yolo_dataset(tmp_path, settings)))


def test_coordinates_of_unlabeled_keypoints_are_ignored(tmp_path):
    file = write_yolo_dataset(tmp_path, SKELETON + "train: images/train")
    (tmp_path / "labels/train/b.txt").write_text("0 .5 .5 .6 .6 .5 .3 2 35 42 0 nan nan 0")
    assert read_dataset(file).people.keypoints[2].tolist() == [[100, 30], [0, 0], [0, 0]]


def test_orphan_label_file_is_reported_and_skipped(tmp_path):
    file = write_yolo_dataset(tmp_path, SKELETON + "train: images/train")
    (tmp_path / "labels/train/orphan.txt").write_text("0 .5 .5 .2 .2" + " .5 .5 2" * 3)
    assert_sample(dataset := read_dataset(file))
    assert len(dataset.warnings) == 1 and dataset.warnings[0].endswith("image is missing: orphan.txt")


@pytest.mark.parametrize("split", ["train", "val"])
def test_only_existing_split_substitutes_with_a_warning(tmp_path, split):
    settings = SKELETON + "train: ../train/images\nval: ../valid/images\ntest: ../test/images"
    assert_sample(
        dataset := read_dataset(write_yolo_dataset(tmp_path, settings, "test/images", "test/labels"), split=split)
    )
    assert "using the test split" in dataset.warnings[0]


def test_missing_train_split_is_not_replaced_by_one_of_several(tmp_path):
    write_photos(tmp_path / "valid/images")
    settings = SKELETON + "train: ../train/images\nval: ../valid/images\ntest: ../test/images"
    with pytest.raises(LabelError, match="cannot find its train images"):
        read_dataset(write_yolo_dataset(tmp_path, settings, "test/images", "test/labels"))


def test_category_selects_a_class(tmp_path):
    settings = "kpt_shape: [3, 3]\nnames: [cat, fish]\ntrain: images/train\n"
    file = write_yolo_dataset(tmp_path, settings + "kpt_names: {0: [head, l_paw, r_paw], 1: [mouth, fin, tail]}")
    (tmp_path / "labels/train/nobody.txt").write_text("1 .5 .5 .2 .2" + " .5 .5 2" * 3)
    assert_sample(read_dataset(file, category="cat"))
    fish = read_dataset(file, category="fish")
    assert (fish.skeleton.joints, len(fish.people)) == (("mouth", "fin", "tail"), 1)
    file.write_text(settings)
    assert [len(read_dataset(file, category=name).people) for name in (None, "cat")] == [4, 3]


@pytest.mark.parametrize(("order", "is_coco"), [(slice(None), True), (slice(None, None, -1), False)])
def test_seventeen_numbered_joints_are_named_only_in_coco_order(tmp_path, order, is_coco):
    file = write_yolo_dataset(tmp_path, f"kpt_shape: [17, 2]\nflip_idx: {list(range(17))}\ntrain: images/train")
    points = 0.5 + (synthesize_exercise("squat", np.zeros(1))[0, order, :2] - (0, 0.9)) * (0.25, -0.5)
    for name in ("a.txt", "b.txt"):
        (tmp_path / "labels/train" / name).write_text("0 .5 .5 .5 1 " + " ".join(map(str, points.ravel())))
    assert (read_dataset(file).skeleton.joints == COCO.joints) == is_coco


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)), "100,000 values"),
        (
            "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(9)),
            "100,000 values",
        ),
        ("train: &a [*a]", "100,000 values"),
        ("train: " + "[" * 50 + "]" * 50, "32 levels"),
        ("# " + "x" * 2**20, "1 MB"),
    ],
    ids=["aliases", "merges", "cycle", "depth", "size"],
)
def test_yaml_beyond_a_limit_is_rejected(tmp_path, text, limit):
    with pytest.raises(LabelError, match=rf"data.yaml.*limit of {limit}"):
        read_dataset(write_yolo_dataset(tmp_path, SKELETON + text))


def test_ordinary_yaml_aliases_are_accepted(tmp_path):
    assert_sample(read_dataset(write_yolo_dataset(tmp_path, SKELETON + "train: &split images/train\nval: *split")))

import re

import pytest

from edgepose.datasets.read import read_dataset
from edgepose.datasets.validation import LabelError
from tests.datasets.samples import write_photos

SINGLE_ANIMAL = """scorer,me,me,me,me
bodyparts,tail,tail,snout,snout
coords,x,y,x,y
labeled-data/day1/a.jpg,10.5,20.25,30.125,40.0
labeled-data/day1/b.jpg,,,50.5,60.5
labeled-data/day1/nobody.jpg,,,,
"""
MULTI_ANIMAL = """scorer,,,me,me,me,me,me,me
individuals,,,mouse1,mouse1,mouse2,mouse2,single,single
bodyparts,,,snout,snout,snout,snout,feeder,feeder
coords,,,x,y,x,y,x,y
labeled-data,day1,a.jpg,10,20,30,40,5,5
labeled-data,day1,b.jpg,,,50,60,5,5
"""


def write_table(project, text, video="day1"):
    write_photos(project / "labeled-data" / video)
    path = project / "labeled-data" / video / "CollectedData_me.csv"
    path.write_bytes(text.replace("day1", video).encode())
    return path


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";")),
        lambda text: re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', text),
        lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
        lambda text: text.replace(",", "\t").replace("/", "\\"),
        lambda text: "Mouse study,,,,\n\n" + text.replace("\n", ",,\n") + ",,,,\n",
        lambda text: text.replace("tail,tail,snout,snout", "tail,,snout,").replace(",,,50", ",NaN,NaN,50"),
    ],
    ids=["plain", "bom-crlf", "semicolons", "decimal-comma", "quoted", "tabs", "padded", "merged-header"],
)
def test_csv_as_spreadsheets_save_it(tmp_path, resave):
    dataset = read_dataset(write_table(tmp_path, resave(SINGLE_ANIMAL)))
    assert dataset.skeleton.joints == ("tail", "snout")
    assert dataset.file_names == ("labeled-data/day1/a.jpg", "labeled-data/day1/b.jpg")
    assert dataset.people.keypoints.tolist() == [[[10.5, 20.25], [30.125, 40]], [[0, 0], [50.5, 60.5]]]
    assert dataset.people.visibility.tolist() == [[2, 2], [0, 2]]


def test_project_merges_videos_and_uses_its_config(tmp_path):
    pytest.importorskip("yaml")
    for video in ("day1", "day2"):
        write_table(tmp_path, SINGLE_ANIMAL, video)
    config = "scorer: me\nbodyparts: [snout, tail]\nskeleton: [[snout, tail], [bodypart1, objectA]]"
    (tmp_path / "config.yaml").write_text(config)
    for path in (tmp_path, tmp_path / "config.yaml", tmp_path / "labeled-data"):
        dataset = read_dataset(path)
        assert (len(dataset), dataset.skeleton.joints, dataset.skeleton.limbs) == (4, ("snout", "tail"), ((0, 1),))
        assert dataset.people.keypoints[0, 0].tolist() == [30.125, 40]
    assert len(read_dataset(tmp_path / "labeled-data/day2")) == 2


def test_multi_animal_table(tmp_path):
    dataset = read_dataset(write_table(tmp_path, MULTI_ANIMAL))
    assert (dataset.skeleton.joints, dataset.people.image_indices.tolist()) == (("snout",), [0, 0, 1])
    assert dataset.people.keypoints[:, 0].tolist() == [[10, 20], [30, 40], [50, 60]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("coords", "axis", "header rows"),
        ("10.5", "10.525.173", r"not a plain number.*CollectedData_me.csv line 4"),
        ("10.5", '"1,050"', "not a plain number"),
        ("10.5", "", "only one of x and y"),
        ("x,y,x,y", "x,y,x,z", "needs an x and a y"),
        ("b.jpg", "a.jpg", "repeated"),
        ("b.jpg", "c.jpg", "missing"),
    ],
)
def test_invalid_table_is_rejected(tmp_path, old, new, message):
    with pytest.raises(LabelError, match=message):
        read_dataset(write_table(tmp_path, SINGLE_ANIMAL.replace(old, new)))


def test_thousands_separator_is_not_read_as_a_decimal_comma(tmp_path):
    with pytest.raises(LabelError, match="thousands separators"):
        read_dataset(write_table(tmp_path, MULTI_ANIMAL.replace(",10,", ',"1,050",')))

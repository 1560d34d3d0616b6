import json

import numpy as np
import pytest

from edgepose.datasets.read import read_dataset
from edgepose.datasets.validation import LabelError
from tests.datasets.samples import write_photos

savemat = pytest.importorskip("scipy.io").savemat


def make_struct_array(*rows):
    """A MATLAB array of structs."""
    return np.array([tuple(row.values()) for row in rows], [(name, object) for name in rows[0]])


def test_mpii_matlab_file(tmp_path):
    def person(*points):
        joints = [{"id": joint, "x": x, "y": y, "is_visible": flag} for joint, x, y, flag in points]
        return {
            "x1": 10,
            "y1": 10,
            "x2": 40,
            "y2": 50,
            "annopoints": {"point": make_struct_array(*joints)} if joints else [],
        }

    first = make_struct_array(person((9, 21, 11, []), (0, 31, 91, "0"), (15, 61, 51, 1)), person())
    photos = [("a.jpg", first), ("b.jpg", make_struct_array(person((6, 51, 51, 0)))), ("withheld.jpg", [])]
    photos.append(("040348287.jpg", first))  # not in MPII's archive
    annolist = make_struct_array(*({"image": {"name": name}, "annorect": people} for name, people in photos))
    savemat(tmp_path / "mpii.mat", {"RELEASE": {"annolist": annolist}})
    write_photos(tmp_path / "images")
    dataset = read_dataset(tmp_path / "mpii.mat")
    people, joint = dataset.people, dataset.skeleton.index
    assert dataset.file_names == ("a.jpg", "b.jpg")
    assert people.keypoints[0, joint("left_wrist")].tolist() == [60.5, 50.5]
    assert [people.visibility[0, joint(name)] for name in ("head_top", "right_ankle", "neck")] == [2, 1, 0]
    assert people.head_sizes.tolist() == [30, 30]


def test_mpii_as_json(tmp_path):
    entry = {"image": "a.jpg", "joints": [[-1, -1]] + [[21, 31]] * 15, "joints_vis": [0] + [1] * 15, "scale": 1}
    write_photos(tmp_path)
    (tmp_path / "valid.json").write_text(json.dumps([entry, entry]))
    dataset = read_dataset(tmp_path / "valid.json")
    assert str(dataset) == "2 people in 1 photo"
    assert dataset.people.keypoints[0, :2].tolist() == [[0, 0], [20.5, 30.5]]
    (tmp_path / "valid.json").write_text(json.dumps([entry, entry | {"joints": [[1, 2]]}]))
    with pytest.raises(LabelError, match=r"32 numbers, got 2: entry 2 \(a.jpg\)"):
        read_dataset(tmp_path / "valid.json")


@pytest.mark.parametrize(("axes", "flagged", "others"), [((2, 1, 0), 1, 2), ((1, 2, 0), 2, 0)], ids=["lsp", "extended"])
def test_lsp_and_lsp_extended_visibility_flags(tmp_path, axes, flagged, others):
    people = np.zeros((2, 14, 3))
    people[..., 0], people[..., 1], people[:, 0, 2] = np.arange(14) + 11, [[21], [41]], 1
    savemat(tmp_path / "joints.mat", {"joints": people.transpose(axes)})
    write_photos(tmp_path / "images", ["im0001.jpg", "im0002.jpg"])
    dataset = read_dataset(tmp_path / "joints.mat")
    assert dataset.people.visibility[1].tolist() == [flagged] + [others] * 13
    assert dataset.people.keypoints[1, dataset.skeleton.index("right_ankle")].tolist() == [10.5, 40.5]
    (tmp_path / "images/im0001.jpg").unlink()
    with pytest.raises(LabelError, match=r"missing.*im0001.jpg"):
        read_dataset(tmp_path / "joints.mat")


def test_other_matlab_files_are_refused(tmp_path):
    savemat(tmp_path / "other.mat", {"values": [1, 2]})
    (tmp_path / "text.mat").write_text("hello")
    for name, words in (("other.mat", "neither MPII"), ("text.mat", "as a MATLAB file"), ("no.mat", "No such file")):
        with pytest.raises(LabelError, match=words):
            read_dataset(tmp_path / name)

import numpy as np
import pytest

from edgepose.keypoints.skeleton import COCO
from edgepose.media.sinks.trc import TrcWriter, get_y_up_rotation
from tests.spatial.scenes import read_trc

JOINTS = np.tile([1.0, 2.0, 3.0], (17, 1))


@pytest.mark.parametrize("up", [*np.eye(3), *-np.eye(3)])
def test_y_up_rotation_preserves_handedness(up):
    assert (get_y_up_rotation(up) @ up).tolist() == [0, 1, 0]
    assert np.linalg.det(get_y_up_rotation(up)) == pytest.approx(1)


def test_trc_holds_main_person_with_nan_gaps(tmp_path):
    with TrcWriter(tmp_path / "a\tb.trc", COCO, 10, up=(0, 0, 1)) as file:
        for frame in (2, 3, 6):
            file.add_sample(4, frame / 10, -JOINTS, weight=1)
            file.add_sample(5, frame / 10, np.where(np.arange(17)[:, None] == 1, np.nan, JOINTS), weight=2)
    header, names, table = read_trc(file.path)
    assert file.path.read_text().startswith("PathFileType\t4\t(X/Y/Z)\ta_b.trc\n")
    assert [header[key] for key in ("DataRate", "NumFrames", "NumMarkers", "Units")] == ["10", "5", "17", "m"]
    assert (names[0], names[5], names[16]) == ("Nose", "LShoulder", "RAnkle")
    np.testing.assert_array_equal(table[0, :8], [1, 0.2, 2, 3, 1, np.nan, np.nan, np.nan])
    assert table[:, 1].tolist() == [0.2, 0.3, 0.4, 0.5, 0.6]
    assert np.isnan(table[:, 2]).tolist() == [False, False, True, True, False]
    assert "person 5 in 5 frames; for another (4)" in str(file)


def test_existing_trc_survives_exception_and_absent_person(tmp_path):
    path = tmp_path / "walk.trc"
    path.write_text("earlier")
    with TrcWriter(path, COCO, 10, person=2) as file:
        file.add_sample(1, 0, JOINTS)
    assert "person 2 was not seen" in file.problems[0]
    with pytest.raises(KeyError), TrcWriter(path, COCO, 10) as file:
        file.add_sample(1, 0, JOINTS)
        raise KeyError
    assert [item.read_text() for item in tmp_path.iterdir()] == ["earlier"]

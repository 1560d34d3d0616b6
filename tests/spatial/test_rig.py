from dataclasses import replace

import numpy as np
import pytest

from benchmarks import multiview
from edgepose import Camera, Lifter
from edgepose.errors import InputError
from edgepose.spatial.rig import Rig
from tests.spatial.scenes import compute_mpjpe_mm, motion, project_poses
from tests.support import require_shared_file

EYES = ((4, 1.8, 3), (-4, 2.4, 2), (-2, 1.2, -5), (4, 2.8, -3))
CAMERAS = [
    replace(Camera.from_look_at(eye, (0, 1, 0), (1280, 720), 70), name=name)
    for eye, name in zip(EYES, "abcd", strict=True)
]
BODIES, TIMES_S = motion("lunge", fps=10)


def views(people, cameras=CAMERAS):
    return [project_poses(camera, people) for camera in cameras]


@pytest.mark.parametrize("lens", [{}, {"distortions": np.array([-0.25, 0.08, 0.001, 0.002, 0])}, {"fisheye": True}])
def test_exact_views_give_the_exact_body(lens):
    cameras, body = [replace(camera, **lens) for camera in CAMERAS[:2]], BODIES[8] + (1.2, 0, -0.5)
    (person,) = Rig(cameras).update(views([body], cameras), 0)
    np.testing.assert_allclose(person.joints, body, atol=1e-3)
    assert person.errors_px.max() < 0.1


@pytest.mark.parametrize("count", [3, 4])
def test_outlier_view_is_rejected(count):
    seen = views([BODIES[8]])[:count]
    seen[1].keypoints[0, 9] += (30, -70)
    (person,) = Rig(CAMERAS[:count]).update(seen, 0)
    np.testing.assert_allclose(person.joints, BODIES[8], atol=1e-3)
    assert person.errors_px[1, 9] > 70


def test_low_score_view_has_less_weight():
    errors = []
    for score in (0.95, 0.4):
        seen = views([BODIES[8]])
        seen[0].keypoints[0, 9] += 8
        seen[0].keypoint_scores[0, 9] = score
        errors.append(np.linalg.norm(Rig(CAMERAS).update(seen, 0)[0].joints[9] - BODIES[8, 9]))
    assert errors[1] < errors[0] / 5


def test_a_joint_without_two_views_that_agree_is_unknown():
    seen = views([BODIES[8]])[:2]
    seen[0].keypoint_scores[0, 15] = 0.1
    seen[1].keypoints[0, 9, 1] -= 90
    (person,) = Rig(CAMERAS[:2]).update(seen, 0)
    assert np.flatnonzero(np.isnan(person.joints[:, 0])).tolist() == [9, 15]


@pytest.mark.parametrize("seed", range(4))
def test_a_crowd_is_matched_and_keeps_its_ids(seed):
    rng, rig, ids = np.random.default_rng(seed), Rig(CAMERAS), set()
    places = np.array([(-1.5, 0, 0), (0, 0, 1), (1.3, 0, -0.4), (0, 0, -1.4), (1.5, 0, 1.5)]) + rng.normal(
        0, 0.1, (5, 3)
    )
    for body, time_s in zip(BODIES, TIMES_S, strict=True):
        people = body + places[:, None]  # all alike, and each camera misses one
        seen = [
            project_poses(camera, rng.permutation(np.delete(people, index, 0)), None, 1.5, rng)
            for index, camera in enumerate(CAMERAS)
        ]
        actual = rig.update(seen, time_s)
        assert len(actual) == 5
        for person in actual:
            errors = [compute_mpjpe_mm(person.joints, item) for item in people]
            assert min(errors) < 25
            ids.add((person.id, np.argmin(errors)))
    assert len(ids) == 5
    rig.validate_calibration()


def test_single_view_person_is_omitted():
    seen = views([BODIES[0]])
    seen[0] = project_poses(CAMERAS[0], [BODIES[9] + (2, 0, 0), BODIES[0]])
    (person,) = Rig(CAMERAS).update(seen, 0)
    assert person.views == {"a": 1, "b": 0, "c": 0, "d": 0}
    assert Rig(CAMERAS).update(views([]), 0) == []


def test_validation_names_a_moved_camera():
    rig, moved = Rig(CAMERAS), Camera.from_look_at(EYES[2], (0.3, 1.5, 0), (1280, 720), 70)
    for body, time_s in zip(BODIES, TIMES_S, strict=True):
        rig.update(views([body], [*CAMERAS[:2], moved, CAMERAS[3]]), time_s)
    with pytest.raises(InputError, match="does not fit camera 'c':"):
        rig.validate_calibration()


def test_validation_tolerates_a_brief_unmatched_person():
    rig = Rig(CAMERAS)
    for index, body in enumerate(BODIES):
        passing = [body + np.array([1, 1, 2])] if index < 4 else []
        assert len(rig.update([*views([body])[:3], project_poses(CAMERAS[3], passing)], TIMES_S[index])) == 1
    rig.validate_calibration()


def test_a_wrong_unit_is_named():
    rig = Rig([replace(camera, translation=camera.translation / 10) for camera in CAMERAS])
    rig.update(views([BODIES[0]]), 0)
    with pytest.raises(InputError, match=r"0\.1\d+ m tall; give its unit"):
        rig.validate_calibration()


def test_rig_requires_two_distinct_positions():
    with pytest.raises(InputError, match="two or more"):
        Rig(CAMERAS[:1])
    with pytest.raises(InputError, match="'a' and 'e' have the same position"):
        Rig([*CAMERAS, replace(CAMERAS[0], name="e")])


def test_four_real_cameras():
    take = multiview.record(require_shared_file("data/multiview"))
    assert len(take.joints) == 100
    assert np.nanmedian(take.errors_px) < 15
    assert take.limb_variation() < 0.05
    # The bystander stands metres away, so one view of them would tear the subject's path.
    assert np.linalg.norm(np.diff(take.joints[:, 11:13].mean(1), axis=0), axis=1).max() < 0.1
    assert np.mean([take.pa_mpjpe_mm(take.lifted(camera, Lifter())) for camera in range(4)]) < 75
    assert Rig(take.cameras).up.tolist() == [0, 0, 1]

    swapped = Rig(take.cameras)
    for index, time_s in enumerate(take.times_s):
        swapped.update([replace(take.views[camera][index], image_size=None) for camera in (1, 0, 2, 3)], time_s)
    with pytest.raises(InputError, match=r"does not fit camera.*'cam01'"):
        swapped.validate_calibration()

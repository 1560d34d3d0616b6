"""The real networks, on scenes composited from the bundled portrait."""

import cv2
import numpy as np
import pytest

import edgepose
from edgepose.errors import InputError
from tests.support import require_shared_file
from tests.tracking.scenes import BLUE, FPS, ORANGE, STRANGER, render_scene, run_tracker


def get_ids_left_to_right(poses):
    return poses.ids[poses.keypoints[:, 0, 0].argsort()].tolist()


def test_update_keeps_one_id_with_few_detector_runs(estimator, detector_runs):
    results = run_tracker(edgepose.PoseTracker(estimator), (render_scene((ORANGE, x, 300)) for x in range(200, 600, 5)))
    assert all(poses.ids.tolist() == [1] for poses in results)
    assert len(detector_runs) < len(results) / 5
    assert results[-1].keypoints[0, 0, 0] - results[0].keypoints[0, 0, 0] == pytest.approx(395, abs=8)


@pytest.mark.parametrize("other", [BLUE, ORANGE], ids=["other clothes", "the same clothes"])
def test_ids_survive_a_crossing(estimator, other):
    frames = (render_scene((ORANGE, x, 270), (other, 800 - x, 300)) for x in range(130, 680, 10))
    results = run_tracker(edgepose.PoseTracker(estimator), frames)
    assert get_ids_left_to_right(results[-1]) == get_ids_left_to_right(results[0])[::-1]
    assert max(map(len, results)) == 2


@pytest.mark.parametrize(("absent_s", "x", "expected_id"), [(1, 200, 1), (1, 650, 1), (60, 650, 1), (700, 200, 2)])
def test_returning_person_gets_id_back_within_memory(estimator, absent_s, x, expected_id):
    tracker = edgepose.PoseTracker(estimator)
    assert tracker.update(render_scene((ORANGE, 200, 300)), 0).ids.tolist() == [1]
    assert not tracker.update(render_scene(), 0.1)
    assert tracker.update(render_scene((ORANGE, x, 320)), absent_s).ids.tolist() == [expected_id]


@pytest.mark.parametrize("empty_frame_count", [0, 3])
def test_people_who_take_turns_on_one_spot_keep_their_own_ids(estimator, empty_frame_count):
    frames = []
    for image in (ORANGE, STRANGER, ORANGE):
        frames += [render_scene()] * empty_frame_count + [render_scene((image, 400, 300))] * 3
    results = run_tracker(edgepose.PoseTracker(estimator), frames, fps=5)
    assert [poses.ids.tolist() for poses in results if poses] == [[1]] * 3 + [[2]] * 3 + [[1]] * 3


def test_sudden_change_of_light_keeps_id(estimator):
    frame = render_scene((ORANGE, 400, 300))
    results = run_tracker(edgepose.PoseTracker(estimator), [frame] * 2 + [frame // 3] * 3)
    assert [poses.ids.tolist() for poses in results] == [[1]] * 5


def test_reset_discards_stored_appearances(estimator):
    tracker, frame = edgepose.PoseTracker(estimator), render_scene((ORANGE, 400, 300))
    tracker.update(frame, 0)
    tracker.update(render_scene(), 5)
    tracker.reset()
    assert tracker.update(frame, 6).ids.tolist() == [2]


def test_min_confidence_filters_tracks():
    frame = render_scene((ORANGE, 400, 300))
    for min_confidence, expected_count in [(0.4, 1), (0.7, 1), (1.0, 0)]:
        tracker = edgepose.PoseTracker(edgepose.PoseEstimator("small", "litert", min_confidence=min_confidence))
        assert len(run_tracker(tracker, [frame] * 2)[-1]) == expected_count


def test_update_recovers_in_first_frame_after_cut(estimator):
    frames = [render_scene((ORANGE, 150, 300))] * 5 + [render_scene((STRANGER, 650, 200), wall=60)]
    last = run_tracker(edgepose.PoseTracker(estimator, max_people=1), frames)[-1]
    assert last.ids.tolist() == [2]
    assert last.keypoints[0, 0, 0] > 600


def test_frame_size_change_is_a_cut(estimator):
    frame = render_scene((ORANGE, 600, 300))
    before, after = run_tracker(edgepose.PoseTracker(estimator), [frame, cv2.resize(frame, None, fx=0.5, fy=0.5)])
    np.testing.assert_allclose(after.keypoints[0, 0] * 2, before.keypoints[0, 0], atol=8)


@pytest.mark.parametrize(("visit_s", "height", "takes_over"), [(0.8, 340, False), (3, 340, True), (3, 210, False)])
def test_slot_is_preempted_only_by_sustained_lead(estimator, visit_s, height, takes_over):
    poster = (ORANGE, 200, 200)
    frames = [render_scene(poster)] * 10 + [render_scene(poster, (BLUE, 600, height))] * round(visit_s * FPS)
    results = run_tracker(edgepose.PoseTracker(estimator, max_people=1), frames)
    assert all(len(poses) == 1 for poses in results)
    assert (results[-1].keypoints[0, 0, 0] > 400) == takes_over
    assert results[-1].ids.tolist() == [2 if takes_over else 1]


def test_lost_track_reclaims_slot(estimator):
    both = [render_scene((ORANGE, 250, 300), (BLUE, 650, 260))] * 10
    results = run_tracker(
        edgepose.PoseTracker(estimator, max_people=1), both + [render_scene((BLUE, 650, 260))] * 30 + both
    )
    assert results[-1].ids.tolist() == [1]
    assert results[-1].keypoints[0, 0, 0] < 400


@pytest.mark.parametrize("limit", [{"zone": (0.5, 0, 1, 1)}, {"min_size": 0.7}, {"max_people": 1}])
def test_track_filter_applies_to_video_and_photos(estimator, limit):
    frame, tracker = render_scene((ORANGE, 200, 180), (BLUE, 600, 330)), edgepose.PoseTracker(estimator, **limit)
    for poses in (tracker.photo(frame), *run_tracker(tracker, [frame] * 3)):
        assert len(poses) == 1
        assert poses.keypoints[0, 0, 0] > 400


def test_smoothing_reduces_jitter(estimator):
    random, frame = np.random.default_rng(0), render_scene((ORANGE, 400, 300))
    frames = [cv2.add(frame, random.integers(0, 20, frame.shape, np.uint8)) for _ in range(30)]
    runs = (run_tracker(edgepose.PoseTracker(estimator, smooth=smooth), frames) for smooth in (True, False))
    smoothed, raw = (np.abs(np.diff([poses.keypoints[0, :7] for poses in run], axis=0)).mean() for run in runs)
    assert smoothed < 0.6 * raw


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 12))])
def test_random_sequences_preserve_invariants(estimator, seed):
    random, slot_count = np.random.default_rng(seed), seed % 3 + 1
    tracker, time_s, xs = edgepose.PoseTracker(estimator, slot_count), 0.0, np.array([150.0, 400, 650])
    for _ in range(40):
        xs += random.normal(0, 25, 3)
        time_s += random.choice([0, 0.03, 0.2, 4, -1], p=[0.05, 0.6, 0.25, 0.05, 0.05])
        people = [(image, x, 250) for image, x in zip((ORANGE, BLUE, ORANGE), xs, strict=True)]
        poses = tracker.update(render_scene(*(person for person in people if random.random() < 0.85)), time_s)
        assert len(set(poses.ids.tolist())) == len(poses) <= slot_count
        assert np.isfinite(poses.keypoints).all()
        assert ((poses.confidence > 0) & (poses.confidence <= 1) & (poses.ids > 0)).all()


@pytest.mark.parametrize(
    "options", [{"max_people": 0}, {"max_people": 1.5}, {"zone": (0, 0, 640, 480)}, {"zone": 3}, {"min_size": 80}]
)
def test_invalid_options_raise_input_error(estimator, options):
    with pytest.raises(InputError, match=next(iter(options))):
        edgepose.PoseTracker(estimator, **options)


@pytest.mark.parametrize("time_s", [None, float("nan"), "1"])
def test_invalid_time_raises_input_error(estimator, time_s):
    with pytest.raises(InputError, match="time_s"):
        edgepose.PoseTracker(estimator).update(render_scene(), time_s)


def track_clip_ids(estimator, name):
    results = edgepose.track(require_shared_file(f"data/scenes/{name}.mp4"), edgepose.PoseTracker(estimator))
    return [result.poses.ids.tolist() for result in results]


def test_treadmill_keeps_one_id_between_cuts(estimator):
    ids = track_clip_ids(estimator, "treadmill")
    for start, end in [(0, 105), (105, 218), (218, 327), (327, 438), (438, len(ids))]:
        assert len(ids[start]) == 1
        assert all(frame_ids == ids[start] for frame_ids in ids[start:end])


@pytest.mark.slow
def test_bottles_give_no_false_positives(estimator):
    assert np.mean([bool(frame_ids) for frame_ids in track_clip_ids(estimator, "bottles")]) < 0.01


def test_each_visitor_gets_one_id_and_empty_room_none(estimator):
    ids = track_clip_ids(estimator, "one_by_one")
    # Model-labelled frames, at 10 a second: where each visitor's hips come into view, and where the room is empty.
    for visitor, arrival in enumerate([68, 234, 509, 752, 930, 1244], 1):
        assert ids[arrival + 5] == [visitor]
    assert {track_id for frame_ids in ids for track_id in frame_ids} == set(range(1, 7))
    assert not any(ids[:55] + ids[202:222] + ids[452:498] + ids[702:740] + ids[872:915] + ids[1205:1230] + ids[1365:])

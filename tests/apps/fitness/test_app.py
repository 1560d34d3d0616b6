import csv
import json

import numpy as np
import pytest

from edgepose.apps.fitness import FitnessApp, Workout, WorkoutFiles, save_workout
from edgepose.errors import InputError, OutputError
from edgepose.media.frames import Frame, FrameResult
from tests.apps.fitness.bodies import LEGS, iterate_frames, make_deadlifts, make_motion, project_joints, run_workout

FPS = 10
IMAGE = np.zeros((1, 1, 3), np.uint8)


def make_squats(depths):
    return project_joints(make_motion("squat", depths, fps=FPS))


def iterate_results(app, *people, live=True, length=0):
    for index, (poses, time_s) in enumerate(iterate_frames(*people, fps=FPS, length=length)):
        result = FrameResult(Frame(IMAGE, index, time_s, "camera 0", live=live), poses)
        app.write(result)
        yield result


def read_totals(path):
    return json.loads(path.read_text())["totals"]


def test_headline_and_caption_follow_workout():
    with FitnessApp(Workout()) as app:
        shown = [(result.headline, result.caption) for result in iterate_results(app, make_squats([1, 1, *[0] * 5, 1]))]
    changes = list(dict.fromkeys(shown))
    assert changes[:3] == [("0", "Start any exercise"), ("1", "Squat? Once more to confirm"), ("2", "Squat, set 1")]
    assert changes[3][1].startswith("Squat, set 1, rest 0:")
    assert changes[-1] == ("1", "Squat, set 2, 3 in all")


def test_unrecognized_movement_is_shown_and_reported(tmp_path):
    with FitnessApp(Workout(), WorkoutFiles(html=tmp_path / "report.html")) as app:
        *_, result = iterate_results(app, project_joints(make_deadlifts(4, fps=FPS), 60))
    assert (result.headline, result.caption) == ("4", "Unrecognized movement, not in the totals")
    assert "unrecognized movement 4 times" in (tmp_path / "report.html").read_text()


def test_cues_show_pause_reason():
    keypoints = make_squats(2)
    keypoints[20:, LEGS, 2] = 0
    with FitnessApp(Workout("squat")) as app:
        cues = [tuple(result.cues) for result in iterate_results(app, keypoints, length=80)]
    assert list(dict.fromkeys(cues)) == [(), ("Paused: cannot see your knees",), ("Step into view",)]


def test_live_workout_is_saved_after_each_set(tmp_path):
    path = tmp_path / "workout.json"
    with FitnessApp(Workout("squat"), WorkoutFiles(path)) as app:
        saved = [
            read_totals(path) for result in iterate_results(app, make_squats([1, 1, *[0] * 6, 1])) if path.exists()
        ]
    assert (saved[0], read_totals(path)) == ({"squat": 2}, {"squat": 3})
    assert list(tmp_path.iterdir()) == [path]


def test_idle_reset_archives_each_workout(tmp_path):
    path = tmp_path / "workout.json"
    path.write_text('{"totals": {"squat": 9}}')
    visitors = (1, 0, make_squats(3)), (2, 150, make_squats([0])), (3, 300, make_squats(2))
    with FitnessApp(Workout(), WorkoutFiles(path), idle_s=5) as app:
        shown = list(iterate_results(app, *visitors, length=450))
    ended = [event.details["totals"] for result in shown for event in result.events if event.kind == "workout"]
    assert ended == [{"squat": 3}, {"squat": 2}]
    assert [shown[index].headline for index in (75, 301, -1)] == ["3", "0", "0"]
    assert sorted(read_totals(path)["squat"] for path in tmp_path.iterdir()) == [2, 3, 9]
    assert read_totals(path) == {"squat": 2}


@pytest.mark.parametrize(("zoom", "total"), [(0.3, 2), (0.9, 3)])
def test_background_person_does_not_prevent_idle_reset(zoom, total):
    waiting = make_squats([0] * 6) * (zoom, zoom, 1) + (600, 0, 0)
    with FitnessApp(Workout(), idle_s=5) as app:
        list(iterate_results(app, (1, 0, make_squats(3)), (2, 60, waiting), (3, 170, make_squats(2))))
    assert app.workout.totals == {"squat": total}


def test_file_source_has_no_idle_reset():
    with FitnessApp(Workout(), idle_s=5) as app:
        list(iterate_results(app, (1, 0, make_squats(3)), (1, 300, make_squats(2)), live=False))
    assert app.workout.totals == {"squat": 5}


@pytest.mark.parametrize(("live", "saved"), [(True, 2), (False, 9)])
def test_failure_saves_only_live_workout(tmp_path, live, saved):
    path = tmp_path / "workout.json"
    path.write_text('{"totals": {"squat": 9}}')
    with pytest.raises(OutputError), FitnessApp(Workout(), WorkoutFiles(path)) as app:
        list(iterate_results(app, make_squats(2), live=live))
        raise OutputError("the video's disk is full")
    assert read_totals(path) == {"squat": saved}
    assert ("disk is full" in path.read_text()) == live


def test_full_disk_stops_neither_the_counting_nor_the_other_files(tmp_path):
    files, late = WorkoutFiles("/dev/full", tmp_path / "workout.csv"), []
    with (
        pytest.raises(OutputError, match="No space"),
        FitnessApp(Workout(), files, exit_listeners=[late.append]) as app,
    ):
        list(iterate_results(app, make_squats([1, 1, *[0] * 6, 1])))
    assert len(files.failures) == 1
    assert len((tmp_path / "workout.csv").read_text().splitlines()) == 4
    assert [event.kind for event in late] == ["set", "workout"]


def test_unwritable_path_raises_on_enter(tmp_path):
    with pytest.raises(OutputError, match="directory"):
        FitnessApp(Workout(), WorkoutFiles(html=tmp_path)).__enter__()


def test_formats_agree_and_escape_user_text(tmp_path):
    mine = tmp_path / "=dip.toml"
    mine.write_text("""
        title = "<b>Dip</b>"
        needs = ["hip"]
        motion = { "level hip" = -0.4 }
        cues = [{ say = "=1+1", measure = "height shoulder hip", min = 9 }]
    """)
    workout = run_workout(make_squats(2), exercise=mine, fps=FPS)
    for suffix in ("json", "csv", "HTML"):
        save_workout(workout, tmp_path / f"workout.{suffix}")
    (done,) = json.loads((tmp_path / "workout.json").read_text())["athletes"][0]["sets"]
    rows = list(csv.DictReader((tmp_path / "workout.csv").read_text().splitlines()))
    assert [float(row["end_s"]) for row in rows] == [repetition["end_s"] for repetition in done["repetitions"]]
    assert [(row["exercise"], row["cues"]) for row in rows] == [("'=dip", "'=1+1")] * 2
    page = (tmp_path / "workout.HTML").read_text()
    assert page.count('data-column="Time to turn"') == 2 and "<dt>Time to turn" in page
    assert "&lt;b&gt;Dip" in page and "<b>Dip" not in page and "http" not in page.replace("http-equiv", "")
    with pytest.raises(InputError, match=r"\.json, \.csv or \.html"):
        save_workout(workout, tmp_path / "workout.txt")


@pytest.mark.parametrize(("name", "rows", "words"), [("plank", 2, "Plank"), ("squat", 1, "Nothing was counted")])
def test_hold_and_an_empty_workout_can_be_saved(tmp_path, name, rows, words):
    workout = run_workout(project_joints(make_motion("plank", 2, fps=FPS), 90), exercise=name, fps=FPS)
    WorkoutFiles(*(tmp_path / kind for kind in ("json", "csv", "html"))).save(workout)
    assert json.loads((tmp_path / "json").read_text())["exercise"] == name
    assert len((tmp_path / "csv").read_text().splitlines()) == rows
    assert words in (tmp_path / "html").read_text()

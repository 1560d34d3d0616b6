import json
import shutil

import cv2

from edgepose.pose.hands.importing import add_hand_models
from tests.support import PORTRAIT, assert_refused, require_hands_wheel, require_shared_file, run_cli


def test_photos_give_events_and_run_their_bindings(tmp_path):
    add_hand_models(require_hands_wheel())
    (photos := tmp_path / "photos").mkdir()
    for name in ("1.jpg", "2.jpg"):
        shutil.copy(require_shared_file("data/gestures/palm/palm_00010.jpg"), photos / name)
    (tmp_path / "on.toml").write_text(
        'timeout_s = 60\n[[on]]\ngesture = "open_palm"\ncommand = ["touch", "{source}.{side}"]\n'
        '[[on]]\ngesture = "open_palm"\ncommand = ["echo", "not JSON"]\n'
    )
    result = run_cli("gesture", photos, "--hands", "--json", "-", "--bindings", tmp_path / "on.toml")
    assert result.returncode == 0, result.stderr
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(record["gesture"], record["side"], record["id"]) for record in records] == [
        ("open_palm", "right", None)
    ] * 2
    assert {"version", "time_s", "source"} <= records[0].keys()
    assert sorted(path.name for path in photos.glob("*.right")) == ["1.jpg.right", "2.jpg.right"]

    (tmp_path / "on.toml").write_text('[[on]]\ncommand = ["false"]\n')
    result = run_cli("gesture", photos / "1.jpg", "--hands", "--bindings", tmp_path / "on.toml")
    assert result.returncode == 3
    assert "1 of the actions" in result.stderr


def test_learned_pose_is_recognized(tmp_path):
    photo = cv2.imread(str(require_shared_file("data/val/images/000000434548.webp")))
    for size in (300, 340, 380, 420):
        cv2.imwrite(str(tmp_path / f"{size}.png"), cv2.resize(photo, None, fx=size / 340, fy=size / 340))
    result = run_cli("learn", "flex", tmp_path)
    assert result.returncode == 0, result.stderr
    assert_refused(run_cli("learn", "flex", tmp_path), "--replace")
    assert "  flex  person 1" in run_cli("gesture", tmp_path / "340.png").stdout


def test_invalid_arguments_give_one_line_errors(tmp_path):
    assert_refused(run_cli("gesture", PORTRAIT, "--hands"), "edgepose models add hands")
    assert_refused(run_cli("learn", "shrug", PORTRAIT), "cannot learn shrug", "3 are needed")
    (tmp_path / "on.toml").write_text('[[on]]\ngesture = "waving"\ncommand = ["true"]\n')
    assert_refused(
        run_cli("gesture", PORTRAIT, "--bindings", tmp_path / "on.toml"), "on.toml", "on[0].gesture", "wave,"
    )

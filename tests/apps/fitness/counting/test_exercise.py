import re

import numpy as np
import pytest

from edgepose.apps.fitness.counting.exercise import SHIPPED_DIRECTORY, load_exercises, read_exercise
from edgepose.errors import InputError
from tests.apps.fitness.bodies import COUNTED, make_motion, make_phases, project_joints, run_workout
from tests.support import ROOT

GOOD = 'needs = ["hip"]\nmotion = { "level hip" = -0.4 }\n'


def test_load_exercises_returns_shipped_exercises():
    assert {exercise.name for exercise in load_exercises()} == {*COUNTED, "plank"}


@pytest.mark.parametrize("typed", ["push_up", "push-up", "Push Up", SHIPPED_DIRECTORY / "push_up.toml"])
def test_exercise_name_is_normalized(typed):
    assert [exercise.name for exercise in load_exercises([typed])] == ["push_up"]


def test_documented_exercise_is_recognized_with_bom_and_crlf(home):
    text = re.search(r"```toml\n(.*?)```", (ROOT / "docs" / "fitness.md").read_text(), re.DOTALL)[1]
    directory = home / "config" / "exercises"
    directory.mkdir(parents=True)
    (directory / "Lateral raise.TOML").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (directory / "._Lateral raise.TOML").write_bytes(b"\0\5\x16\7")
    joints, spread = make_motion("squat", [0] * 3), np.radians(8 + 82 * make_phases(3))
    for side, sign in enumerate((1, -1)):
        along = np.stack([sign * np.sin(spread), -np.cos(spread), 0 * spread], 1)[:, None]
        joints[:, [7 + side, 9 + side]] = joints[:, [5 + side]] + along * [[0.3], [0.56]]
    assert run_workout(project_joints(joints)).totals == {"lateral_raise": 3}


@pytest.mark.parametrize(("text", "words"), [
    ("", "needs is missing"),
    ("needs = [", "not valid TOML"),
    (GOOD + "colour = 1", "'colour'; allowed: needs, motion"),
    (GOOD + "version = 2", "version is 2"),
    (GOOD + "timed = true", "exactly one of a motion table"),
    (GOOD + "lookalikes = { bow = [] }", "lookalikes.bow must have 1 to 32 rules"),
    (GOOD + "least_range = 0", "least_range must be from 0.05 to 1"),
    (GOOD + 'angle = "knee"', "angle: .* 3 different joints"),
    (GOOD.replace('["hip"]', '["toe"]'), "needs must list some of nose, ear"),
    (GOOD.replace("-0.4", "0"), "motion.'level hip' must be its change"),
    (GOOD.replace("-0.4", '"deep"'), "motion.level hip must be a number"),
    (GOOD.replace("level", "depth"), "motion: .* one of height, distance"),
    (GOOD + 'require = [{ measure = "height hip toe", min = 0 }]', r"require\[0\]: .* joints .* nose, ear"),
    (GOOD + 'require = [{ measure = "level hip" }]', r"require\[0\]: .* min, max or both"),
    (GOOD + 'require = [{ measure = "level hip", min = 2, max = 1 }]', "min must be at most max"),
    (GOOD + 'signs = [{ measure = "level hip", min = 0, at = "top" }]', r"signs\[0\].at must be one of change, range"),
    (GOOD + 'cues = [{ measure = "level hip", min = 0 }]', r"cues\[0\].say is missing"),
    (GOOD + "signs = [" + '{ measure = "level hip", min = 0 },' * 33 + "]", "signs may have up to 32"),
    ('needs = ["hip"]\ntimed = true', "require must describe"),
])  # fmt: skip
def test_invalid_file_error_names_path_key_and_allowed_values(tmp_path, text, words):
    path = tmp_path / "mine.toml"
    path.write_text(text)
    with pytest.raises(InputError, match=f"mine.toml: .*{words}"):
        read_exercise(path)

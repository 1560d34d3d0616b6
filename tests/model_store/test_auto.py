import pytest

import edgepose
from edgepose.errors import ModelError
from edgepose.model_store import auto
from edgepose.model_store.directory import find_model
from tests.support import PORTRAIT, run_cli


def get_ap(name):
    return max(artifact.accuracy["ap"] for artifact in find_model(name).manifest.artifacts)


@pytest.fixture
def slow_board(monkeypatch):
    """Simulates a board on which tiny takes 4 ms, small 10 ms, and every other model 30 ms."""
    times_s = {"tiny": 0.004, "small": 0.010}
    monkeypatch.setattr(auto, "_measure_run_s", lambda model, _: times_s.get(model.directory.manifest.name, 0.030))


@pytest.mark.parametrize(
    ("fps", "max_people", "expected"), [(30, None, "small"), (120, 1, "tiny"), (30, 3, "tiny"), (1000, 1, "tiny")]
)
def test_selects_most_accurate_model_within_the_frame_interval(slow_board, fps, max_people, expected):
    assert auto.select_model(fps, max_people, "litert", threads=1, precision="int8") == expected


def test_estimator_uses_the_board_cameras_frame_rate(slow_board):
    assert edgepose.PoseEstimator("auto", "litert", precision="int8").model.directory.manifest.name == "small"


def test_photo_gets_a_model_more_accurate_than_the_default():
    name = run_cli("run", PORTRAIT, "--model", "auto").stdout.partition("model: ")[2].split()[0]
    assert get_ap(name) > get_ap("small")


def test_unavailable_precision_is_reported():
    with pytest.raises(ModelError, match="no fp16 file"):
        auto.select_model(30, precision="fp16")

import pytest

from edgepose.boards.deployment.deploy import Deployment, collect_user_files
from edgepose.boards.service import ServiceCommand
from edgepose.errors import InputError, ModelError
from edgepose.files import get_user_directory
from tests.boards.trees import write_tree

GESTURE = "data/gestures/salute.json"


def test_collect_user_files_skips_machine_specific_files(tmp_path, copy_model):
    write_tree(get_user_directory("data"), {"gestures/salute.json": "{}", "workouts/monday.json": "{}"})
    write_tree(get_user_directory("config"), {"boards/kiosk.toml": "", "bindings/password.txt": "", "setup.json": "{}"})
    (copy_model(tmp_path / "mine") / "notes.txt").touch()
    files, record = collect_user_files(
        Deployment(service=ServiceCommand(("run", "camera", f"--model={tmp_path / 'mine'}")))
    )
    assert {path for path in files if "models/mine" not in path} == {GESTURE, "config/boards/kiosk.toml"}
    assert "data/models/mine/notes.txt" not in files
    assert record.service == ("run", "camera", "--model", "mine")


def test_collect_user_files_rejects_conflicting_or_damaged_models(tmp_path, copy_model):
    with pytest.raises(InputError, match="name of a shipped model"):
        collect_user_files(Deployment(models=(copy_model(tmp_path / "small"),)))
    with pytest.raises(InputError, match="rename one"):
        collect_user_files(Deployment(models=(copy_model(tmp_path / "a/mine"), copy_model(tmp_path / "b/mine"))))
    next((tmp_path / "a/mine").glob("*.tflite")).write_bytes(b"cut")
    with pytest.raises(ModelError, match="damaged"):
        collect_user_files(Deployment(models=(tmp_path / "a/mine",)))

import json
from pathlib import Path

import pytest

from edgepose.errors import InputError
from edgepose.training.options import OPTIONS_FILE, TrainingOptions, resolve_options
from tests.support import assert_refused, run_cli


def test_command_line_overrides_config_with_bom_and_crlf(tmp_path):
    file = tmp_path / "run.toml"
    text = 'model = "small"\r\nout = "runs/a"\r\nbatch-size = 8\r\nsteps = 5\r\nseed = 1\r\nsize = [192, 256]\r\n'
    file.write_bytes(text.encode("utf-8-sig"))
    options = resolve_options({"minutes": 2.0, "seed": 3, "batch_size": None}, file)
    assert options == TrainingOptions("small", tmp_path / "runs/a", minutes=2.0, batch_size=8, size=(192, 256), seed=3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("epochs = 3", "unknown key 'epochs'"),
        ("steps = 0", "steps must be between 1"),
        ("steps = 5\nminutes = 5", "mutually exclusive"),
        ("learning_rate = nan", "learning_rate must be a number"),
        ("images = 3", "images must be a path"),
        ("size = [9000, 9000]", "size must be between"),
    ],
)
def test_invalid_value_error_names_file_and_key(tmp_path, line, message):
    (tmp_path / "run.toml").write_text(line)
    with pytest.raises(InputError, match=f"run.toml.*{message}"):
        resolve_options({"model": "small", "out": tmp_path / "out"}, tmp_path / "run.toml")


def test_resume_restores_options_and_rejects_changes(tmp_path):
    (tmp_path / OPTIONS_FILE).write_text(
        json.dumps(TrainingOptions("small", tmp_path, Path("a.json"), steps=9, seed=4).to_dict())
    )
    options = resolve_options({"out": tmp_path, "minutes": 1.0}, resume=True)
    assert (options.seed, options.steps, options.annotations) == (4, None, Path("a.json").resolve())
    with pytest.raises(InputError, match="seed=5: the run has seed=4"):
        resolve_options({"out": tmp_path, "seed": 5}, resume=True)


def test_recorded_command_omits_directories():
    options = TrainingOptions(
        "small", Path("/home/ada/run"), Path("/home/ada/my labels.json"), size=(96, 64), augment=False
    )
    assert (
        options.format_command()
        == "edgepose train small --annotations 'my labels.json' --size 96x64 --no-augment --out run"
    )


@pytest.mark.parametrize(
    ("name", "message"), [(OPTIONS_FILE, "--resume or --overwrite"), ("thesis.txt", "other files")]
)
def test_non_empty_output_directory_is_not_modified(tmp_path, name, message):
    (tmp_path / name).write_text("mine")
    assert_refused(run_cli("train", "small", "--annotations", "a.json", "--out", tmp_path), message)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("budget", "count"), [({"steps": 20}, 1), ({}, 10), ({"minutes": 2.5}, 3), ({"minutes": 60}, 10)]
)
def test_validation_count_scales_with_budget(budget, count):
    assert TrainingOptions("small", Path("run"), **budget).build_schedule(16, 1e-3).validations == count


def test_recorded_command_distinguishes_paths_with_the_same_name():
    root = Path("/home/ada/gym")
    paths = [root / split / name for split in ("train", "val") for name in ("labels.json", "images")]
    names = "annotations", "images", "val_annotations", "val_images"
    assert TrainingOptions("small", root / "run", **dict(zip(names, paths, strict=True))).format_command() == (
        "edgepose train small --annotations train/labels.json --images train/images "
        "--val-annotations val/labels.json --val-images val/images --out run"
    )

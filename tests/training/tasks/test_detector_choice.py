import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("keras")

from edgepose.datasets.read import read_dataset
from edgepose.errors import ModelError
from edgepose.model_store.directory import SHIPPED_MODELS_DIRECTORY
from edgepose.training.options import TrainingOptions
from edgepose.training.tasks.detector_choice import choose_detector, restore_detector_choice
from tests.support import PORTRAIT
from tests.training.figures import write_figures

OPTIONS = TrainingOptions("small", Path("run"), minutes=6, size=(64, 64))


@pytest.fixture
def dataset(tmp_path):
    return read_dataset(write_figures(tmp_path, count=2))


def test_people_keep_the_shipped_detector(dataset):
    dataset = replace(dataset, file_names=(str(PORTRAIT),) * 2, image_sizes=np.full((2, 2), 512))
    dataset.people.boxes[:] = 20, 15, 365, 510
    assert choose_detector(OPTIONS, dataset, "detector", pytest.fail) == ("detector", None)


def test_single_large_subject_uses_the_whole_image(dataset):
    messages = []
    assert choose_detector(OPTIONS, dataset, "detector", messages.append) == (None, None)
    assert messages[0].startswith("0% of the labeled subjects")


@pytest.mark.parametrize("cause", ["small subjects", "two subjects"])
def test_other_subjects_get_their_own_detector(dataset, cause):
    if cause == "small subjects":
        dataset.people.boxes[:] = 50, 14, 78, 42
    else:
        dataset.people.image_indices[:] = 0
    name, options = choose_detector(OPTIONS, dataset, "detector", print)
    assert (options.model, options.out, options.minutes, options.size) == ("detector", Path("run", name), 2, None)


def test_previous_run_passes_on_its_detector(dataset, tmp_path):
    shutil.copy(SHIPPED_MODELS_DIRECTORY / "small/checkpoint.json", tmp_path)
    options = replace(OPTIONS, model=str(tmp_path))
    assert choose_detector(options, dataset, "own_detector", pytest.fail) == (str(tmp_path / "own_detector"), None)
    assert choose_detector(options, dataset, None, pytest.fail) == (None, None)


@pytest.mark.parametrize(("stored", "expected"), [("detector", "detector"), (None, "none"), ("own_detector", "train")])
def test_resumed_run_keeps_its_choice(tmp_path, stored, expected):
    record = json.loads((SHIPPED_MODELS_DIRECTORY / "small/checkpoint.json").read_text())
    record["manifest"]["detector"] = stored
    (tmp_path / "checkpoint.json").write_text(json.dumps(record))
    options = replace(OPTIONS, out=tmp_path)
    assert restore_detector_choice(options).detector is None  # the checkpoint of a run that was overwritten
    (tmp_path / "state.npz").touch()
    assert restore_detector_choice(options).detector == expected


def test_explicit_detector_is_validated_and_not_probed(dataset):
    assert choose_detector(replace(OPTIONS, detector="detector"), dataset, None, pytest.fail) == ("detector", None)
    with pytest.raises(ModelError, match="a pose model"):
        choose_detector(replace(OPTIONS, detector="small"), dataset, None, pytest.fail)

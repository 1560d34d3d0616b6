import gc
import json
import os
import shutil
import signal
import subprocess
import sys
import weakref
from dataclasses import replace
from importlib.util import find_spec
from threading import Event

import numpy as np
import pytest

pytest.importorskip("keras")

import keras

from edgepose.errors import SourceError, TrainingError
from edgepose.networks.checkpoint import WEIGHTS_FILE, read_arrays
from edgepose.training.loop import ValidationResult, fit
from edgepose.training.optimizer import orthogonalize
from edgepose.training.run_directory import CURVES_FILE, HISTORY_FILE, STATE_FILE, RunDirectory
from tests.support import ROOT
from tests.training.toy import SCHEDULE, build_toy_setup, make_batch


def run_toy(directory, devices=1, fatal_step=10**6, **environment):
    command = [sys.executable, "-m", "tests.training.toy", str(directory), str(devices), str(fatal_step)]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, check=False)


def assert_same_weights(one, other, atol=0.0):
    for key, values in read_arrays(one / WEIGHTS_FILE).items():
        np.testing.assert_allclose(read_arrays(other / WEIGHTS_FILE)[key], values, rtol=0, atol=atol, err_msg=key)


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted_run")
    return directory, fit(build_toy_setup(), SCHEDULE, RunDirectory(directory))


def test_fit_improves_score_and_writes_history(uninterrupted_run):
    directory, history = uninterrupted_run
    assert [entry.step for entry in history.points if entry.validation] == [0, 15, 30, 45, 60]
    assert history.best.score > history.points[0].score / 4
    assert json.loads((directory / HISTORY_FILE).read_text())["version"] == 1
    assert (directory / CURVES_FILE).read_text().count("<svg") >= 2


def test_resume_after_sigkill_is_bit_exact(uninterrupted_run, tmp_path):
    assert run_toy(tmp_path, fatal_step=20).returncode == -signal.SIGKILL
    steps = []
    fit(build_toy_setup(), SCHEDULE, RunDirectory(tmp_path), lambda entry: steps.append(entry.step))
    assert steps[0] > 15
    assert_same_weights(uninterrupted_run[0], tmp_path)


def test_version_1_state_resumes(uninterrupted_run, tmp_path):
    """The file is `toy`'s state at step 30. Another layout of the state needs a migration, and not a new file."""
    shutil.copy(ROOT / "tests/training/toy_state_v1.npz", tmp_path / STATE_FILE)
    steps = []
    history = fit(build_toy_setup(), SCHEDULE, RunDirectory(tmp_path), lambda entry: steps.append(entry.step))
    assert steps[0] == 31
    assert history.last.score == pytest.approx(uninterrupted_run[1].last.score, abs=0.05)


def test_stop_event_saves_current_step(uninterrupted_run, tmp_path):
    stop = Event()
    stopped = fit(build_toy_setup(), SCHEDULE, RunDirectory(tmp_path), lambda entry: entry.step and stop.set(), stop)
    assert stopped.last.step == 1
    fit(build_toy_setup(), SCHEDULE, RunDirectory(tmp_path))
    assert_same_weights(uninterrupted_run[0], tmp_path)


@pytest.mark.parametrize(
    ("keep", "start", "is_untrained", "step"),
    [("best", 0.1, False, 15), ("best", 1.0, False, 0), ("best", 1.0, True, 15), ("last", 1.0, False, 60)],
)
def test_checkpoint_selection(tmp_path, keep, start, is_untrained, step):
    setup, scores, seen = build_toy_setup(), iter([start, 0.9, 0.5, 0.4, 0.3]), {}
    setup = replace(
        setup, validate=lambda predict: ValidationResult({"score": next(scores)}), is_untrained=is_untrained
    )

    def record_kernel(entry):
        seen[entry.step] = setup.network.model.get_layer("out").kernel.numpy()

    assert fit(setup, replace(SCHEDULE, keep=keep), RunDirectory(tmp_path), record_kernel).best_step == step
    np.testing.assert_array_equal(read_arrays(tmp_path / WEIGHTS_FILE)["out/kernel"], seen[step])


@pytest.mark.parametrize("target_factor", [np.nan, 1e6])
def test_divergence_raises_and_preserves_finite_weights(tmp_path, target_factor):
    def make_scaled_batch(step, progress):
        inputs, targets = make_batch(step)
        return inputs, {"out": targets["out"] * np.float32(target_factor if step >= 35 else 1)}

    with pytest.raises(TrainingError, match=r"diverged.*keeps the weights of step 30"):
        fit(replace(build_toy_setup(), make_batch=make_scaled_batch), SCHEDULE, RunDirectory(tmp_path))
    for file in (WEIGHTS_FILE, STATE_FILE):
        assert all(np.isfinite(values).all() for values in read_arrays(tmp_path / file).values())


def test_batch_error_propagates(tmp_path):
    def make_failing_batch(step, progress):
        if step == 6:
            raise SourceError("cannot read 7.jpg: the file is truncated")
        return make_batch(step)

    with pytest.raises(SourceError, match=r"^cannot read 7\.jpg"):
        fit(replace(build_toy_setup(), make_batch=make_failing_batch), SCHEDULE, RunDirectory(tmp_path))


def test_fit_does_not_leak_batches(tmp_path):
    batch_references = []

    def make_tracked_batch(step, progress):
        inputs, targets = make_batch(step)
        batch_references.append(weakref.ref(inputs))
        return inputs, targets

    fit(replace(build_toy_setup(), make_batch=make_tracked_batch), SCHEDULE, RunDirectory(tmp_path))
    gc.collect()
    assert len(batch_references) >= SCHEDULE.steps
    assert not [item for item in batch_references if item() is not None]


def test_time_budget_completes_the_schedule(tmp_path):
    history = fit(build_toy_setup(), replace(SCHEDULE, steps=None, seconds=2.0), RunDirectory(tmp_path))
    progress = [entry.progress for entry in history.points]
    assert progress == sorted(progress)
    assert progress[-1] == 1
    assert history.last.validation


def test_orthogonalize_normalizes_singular_values():
    for shape in [(2, 8, 20), (2, 20, 8)]:
        matrices = keras.ops.convert_to_tensor(np.random.default_rng(0).normal(0, 1e-4, shape), "float32")
        values = np.linalg.svd(np.asarray(orthogonalize(matrices)), compute_uv=False)
        assert 0.6 < values.min() < values.max() < 1.25


@pytest.mark.skipif(find_spec("jax") is None, reason="needs JAX")
def test_two_jax_devices_match_one_tensorflow_device(uninterrupted_run, tmp_path):
    result = run_toy(tmp_path, devices=2, KERAS_BACKEND="jax", XLA_FLAGS="--xla_force_host_platform_device_count=2")
    assert result.stdout.split() == ["2"], result.stderr
    points = json.loads((tmp_path / HISTORY_FILE).read_text())["points"]
    assert points[-1]["step"] == 60
    assert points[-1]["validation"]["score"] == pytest.approx(uninterrupted_run[1].last.score, abs=0.1)

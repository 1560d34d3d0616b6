import numpy as np
import pytest

from edgepose import Lifter
from edgepose.datasets.mocap import read_mocap
from edgepose.datasets.synthetic.synthesizer import generate_sample_inputs
from edgepose.errors import InputError
from tests.spatial.scenes import motion

pytest.importorskip("keras")

from edgepose.networks.checkpoint import load_network
from edgepose.training import job
from edgepose.training.options import TrainingOptions

JOINTS = (1000 * np.concatenate([motion(name)[0] for name in ("squat", "lunge", "push_up")])).astype(np.int16)


def write_mocap(directory, **changes):
    np.savez(directory / "mocap.npz", **{"joints": JOINTS, "start": [0, 60, 120, 180], **changes})
    return directory / "mocap.npz"


def test_training_from_scratch_learns_depth(tmp_path):
    options = TrainingOptions(
        "lifter",
        tmp_path / "run",
        mocap=write_mocap(tmp_path),
        start="scratch",
        steps=120,
        batch_size=128,
        validations=1,
    )
    history = job.train(options)
    assert history.last.validation["mpjpe_mm"] < 0.7 * history.points[0].validation["mpjpe_mm"]
    assert load_network(tmp_path / "run").manifest.task == "lifter"


def test_shipped_artifact_matches_shipped_checkpoint():
    inputs, runtime = generate_sample_inputs(8), Lifter().model.runtime
    predicted = np.concatenate([runtime.run({"window": row[None]})["joints"] for row in inputs])
    np.testing.assert_allclose(
        predicted, load_network("lifter").model.predict_on_batch(inputs)["joints"], rtol=2e-3, atol=2e-3
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"joints": JOINTS / 1000}, "millimeters"),
        ({"joints": JOINTS[:, :16]}, r"\(N, 17, 3\)"),
        ({"start": [0, 200]}, "start must rise"),
        ({"joints": np.array([{}])}, "cannot read"),
    ],
)
def test_read_mocap_rejects_invalid_file(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        read_mocap(write_mocap(tmp_path, **changes))


@pytest.mark.parametrize(
    ("given", "message"), [({"mocap": None}, "requires --mocap"), ({"head": "simcc"}, "head does not apply")]
)
def test_invalid_options_create_no_directory(tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        job.train(TrainingOptions("lifter", tmp_path / "run", **{"mocap": write_mocap(tmp_path), **given}))
    assert not (tmp_path / "run").exists()

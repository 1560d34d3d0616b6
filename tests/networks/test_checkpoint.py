import json
import zipfile

import numpy as np
import pytest

pytest.importorskip("keras")


from edgepose.errors import ModelError
from edgepose.networks.checkpoint import (
    CHECKPOINT_FILE,
    WEIGHTS_FILE,
    get_named_weights,
    load_network,
    read_arrays,
    save_network,
    write_arrays,
)
from edgepose.networks.presets import build_network


@pytest.fixture(scope="module")
def network():
    return build_network("small", size=(64, 64))


@pytest.mark.parametrize("half", [False, True])
def test_checkpoint_round_trip(network, tmp_path, half):
    save_network(network, tmp_path, half)
    loaded = load_network(tmp_path)
    assert (loaded.manifest, loaded.architecture) == (network.manifest, network.architecture)
    for key, weight in get_named_weights(loaded.model).items():
        np.testing.assert_allclose(weight.numpy(), get_named_weights(network.model)[key].numpy(), atol=1e-3 * half)


def _edit_record(directory, **changes):
    (directory / CHECKPOINT_FILE).write_text(
        json.dumps(json.loads((directory / CHECKPOINT_FILE).read_text()) | changes)
    )


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda directory: (directory / WEIGHTS_FILE).write_bytes((directory / WEIGHTS_FILE).read_bytes()[:9999]),
            "cannot read",
        ),
        (lambda directory: np.savez(directory / WEIGHTS_FILE, code=np.array([print], object)), "cannot read"),
        (lambda directory: (directory / CHECKPOINT_FILE).unlink(), "no Keras weights"),
        (lambda directory: _edit_record(directory, version=2), "upgrade"),
        (
            lambda directory: _edit_record(directory, design={"backbone": "mobilenet_v2", "head": "simcc"}),
            "does not match",
        ),
    ],
)
def test_load_network_rejects_corrupt_checkpoint(network, tmp_path, corrupt, message):
    save_network(network, tmp_path)
    corrupt(tmp_path)
    with pytest.raises(ModelError, match=message):
        load_network(tmp_path)


def test_write_arrays_stores_only_its_arrays_on_numpy_1(tmp_path, monkeypatch):
    savez = np.savez

    def savez_1(file, **arrays):
        """numpy 1.x has no `allow_pickle` parameter, and stores every keyword argument."""
        savez(file, **{f"_{name}": values for name, values in arrays.items()})

    monkeypatch.setattr(np, "savez", savez_1)
    write_arrays(tmp_path / "a.npz", {"kernel": np.ones(2)})
    assert list(read_arrays(tmp_path / "a.npz")) == ["_kernel"]


def test_read_arrays_ignores_the_stray_array_of_release_0_1_0(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for name in ("0", "allow_pickle"):
            with archive.open(f"{name}.npy", "w") as file:
                np.save(file, np.array(False))
    assert list(read_arrays(tmp_path / "a.npz")) == ["0"]

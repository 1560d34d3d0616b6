import shutil
from dataclasses import replace

import pytest

from edgepose.model_store.directory import ModelDirectory, find_model
from tests.boards.trees import TREES, write_tree


@pytest.fixture
def fake_board(tmp_path, monkeypatch):
    """Returns a function that makes this process detect a board, given its name and any extra system files."""

    def simulate_board(name=None, files=None):
        root = tmp_path / "root"
        for key, value in write_tree(root, {**TREES.get(name, {}), **(files or {})}).items():
            monkeypatch.setenv(key, value)
        monkeypatch.delenv("EDGEPOSE_BOARD", raising=False)
        return root

    return simulate_board


@pytest.fixture(scope="session")
def copy_model():
    """Returns a function that copies a shipped model's TFLite artifact to a path, with optional manifest changes."""

    def copy(path, name="small", ap=None, **changes):
        source = find_model(name)
        artifact = next(entry for entry in source.manifest.artifacts if entry.format == "tflite")
        reference = source.manifest.reference
        path.mkdir(parents=True)
        for file in (artifact.file, *((reference.input, reference.result) if reference else ())):
            shutil.copy(source.path / file, path)
        artifacts = (replace(artifact, accuracy={} if ap is None else {"ap": ap}),)
        ModelDirectory(path, replace(source.manifest, name=path.name, artifacts=artifacts, **changes)).save()
        return path

    return copy

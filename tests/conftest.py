import os

import pytest

# The suite runs one process for each core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Gives each test its own user directories."""
    directory = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("EDGEPOSE_HOME", str(directory))
    return directory

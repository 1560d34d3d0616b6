import pytest

from edgepose.runtimes.engines import silence_telemetry
from tests.runtimes.gpu import Gpu

silence_telemetry()


@pytest.fixture
def gpu(monkeypatch):
    pytest.importorskip("onnxruntime")
    return Gpu(monkeypatch)

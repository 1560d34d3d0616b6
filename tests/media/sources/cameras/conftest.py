import pytest

from edgepose.media.sources.cameras import live


@pytest.fixture(autouse=True)
def fast_reconnection(monkeypatch):
    monkeypatch.setenv("EDGEPOSE_BOARD", "x86-64")  # 1280x720 at 30
    monkeypatch.setattr(live, "RETRY_INTERVAL_S", 0.01)

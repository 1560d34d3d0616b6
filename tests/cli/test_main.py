import pytest

from tests.support import run_cli

URL = "rtsp://admin:secret@127.0.0.1/live/secret/1.ts"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([URL], "rtsp://127.0.0.1"),
        (["run", "clip.mp4", URL], "rtsp://127.0.0.1"),
        (["run", "clip.mp4", f"--source={URL}"], "--source"),
        (["run", "gst:rtspsrc", "user-pw=secret"], "user-pw=..."),
    ],
)
def test_usage_error_redacts_secrets(arguments, expected):
    completed = run_cli(*arguments)
    assert completed.returncode == 2 and expected in completed.stderr
    assert "secret" not in completed.stdout + completed.stderr

import pytest

from edgepose.media.urls import redact_url


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://admin:SECRET@cam:554/Streaming/Channels/101", "rtsp://cam:554"),
        ("rtsp://admin:SE@CRET@[::1]/live", "rtsp://[::1]"),
        ("rtsp://admin:12/SECRET@cam/live", "rtsp://..."),
        ("http://cam?user=a&pwd=SECRET", "http://cam"),
        ("rtsp://cam/user=admin_password=SECRET_channel=1.sdp", "rtsp://cam"),
        ("http://cam:8080/live/admin/SECRET/1.ts", "http://cam:8080"),
    ],
)
def test_redact_url_keeps_only_scheme_host_and_port(url, expected):
    assert redact_url(url) == expected

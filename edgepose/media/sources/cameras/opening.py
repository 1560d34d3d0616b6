"""Opens a camera or a stream by name."""

from functools import partial

from edgepose.hardware import detect_board
from edgepose.media.sources import SourceOptions
from edgepose.media.sources.cameras import gstreamer
from edgepose.media.sources.cameras.live import LiveSource
from edgepose.media.sources.cameras.modes import CaptureRequest
from edgepose.media.sources.cameras.picamera import PiCameraConnection
from edgepose.media.sources.cameras.usb import UsbCameraConnection, resolve_stable_device
from edgepose.media.sources.opening import resolve_source
from edgepose.media.urls import redact_url


def open_camera(text: str, options: SourceOptions) -> LiveSource:
    """Opens a live source.

    Args:
        text: A device index or path, `picamera[:N]`, `csi[:N]`, `gst:PIPELINE`, a URL, or `camera` for the board's own.
        options: The camera settings. The board file supplies the default size and rate.

    Returns:
        The source, with its first frame read.

    Raises:
        SourceError: If the camera cannot be opened.
        DependencyError: If picamera2 or GStreamer is required and missing.
    """
    defaults = detect_board().camera
    request = CaptureRequest(
        options.size or (defaults.width, defaults.height),
        options.size is not None,
        options.fps or defaults.fps,
        options.exposure_ms,
    )
    text = str(resolve_source(defaults.source)) if text.lower() == "camera" else text
    kind, _, rest = text.partition(":")
    live = partial(LiveSource, reconnect_s=options.reconnect_s)
    if kind.lower() == "gst":
        name = f"gst:{gstreamer.get_first_element(rest)}"  # the rest may hold a password
        return live(name, name, partial(gstreamer.open_pipeline, rest, request))
    if rest.startswith("//"):
        from edgepose.media.sources.cameras.stream import StreamConnection

        return live(redact_url(text), f"the stream {redact_url(text)}", partial(StreamConnection, text))
    if kind.lower() in ("picamera", "csi"):
        connect = PiCameraConnection if kind.lower() == "picamera" else gstreamer.open_csi
        return live(text, f"the camera {text}", partial(connect, int(rest or 0), request))
    return live(text, f"camera {text}", partial(UsbCameraConnection, resolve_stable_device(text), request))

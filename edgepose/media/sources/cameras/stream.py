"""Network streams."""

import time
from collections import deque

import av

from edgepose.errors import SourceError, summarize_error
from edgepose.media.codecs.decoder import VideoDecoder
from edgepose.media.sources.cameras.live import OPEN_TIMEOUT_S, READ_TIMEOUT_S, Capture
from edgepose.media.urls import add_password, redact_url

SCHEMES = ("rtsp", "rtsps", "rtmp", "http", "https", "tcp", "udp")
_RTSP_OPTIONS = {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}  # UDP loses packets of large frames
_ERROR_MESSAGES = {
    av.HTTPUnauthorizedError: "the user name or password was refused",
    av.HTTPForbiddenError: "access was refused",
    av.HTTPNotFoundError: "the server has no stream at that path",
    av.ExitError: "timed out waiting for video",
    av.InvalidDataError: "the server sent no video; check the path, the user name and the password",
}


class StreamConnection:
    """One connection to a stream, or to a video file on an HTTP server.

    Args:
        url: The address. No error message includes its login, path or query.

    Raises:
        SourceError: If the URL is unsupported or the connection fails.
    """

    def __init__(self, url: str) -> None:
        scheme = url.partition(":")[0].lower()
        if scheme not in SCHEMES or not url.isprintable():
            raise SourceError(f"a stream's URL must be plain text that starts with one of {', '.join(SCHEMES)}")
        options = _get_options(scheme)
        try:
            self._decoder = VideoDecoder(add_password(url), redact_url(url), options, (OPEN_TIMEOUT_S, READ_TIMEOUT_S))
        except av.FFmpegError as error:
            message = _describe_error(error)
        else:
            self.fps = self._decoder.fps
            self.frame_count = self._decoder.frame_count if scheme.startswith("http") else None
            self._packets, self._timeout_s = self._decoder.iterate_packets(), OPEN_TIMEOUT_S
            self._captures: deque[Capture] = deque()
            return
        raise SourceError(message)  # outside the handler, so that no exception that holds the URL is chained

    def read(self) -> Capture | None:
        deadline = time.monotonic() + self._timeout_s
        while not self._captures:
            try:
                self._captures.extend(next(self._packets))
            except StopIteration:
                self._validate_end()
                return None
            except av.FFmpegError as error:
                raise SourceError(_describe_error(error)) from None
            if not self._captures and time.monotonic() > deadline:
                raise SourceError("its packets hold no decodable frames")
        self._timeout_s = READ_TIMEOUT_S
        image, time_s = self._captures.popleft()
        return image, time_s if self._decoder.has_clock else None

    def _validate_end(self) -> None:
        """Raises `SourceError` unless the input is a video file that was read completely."""
        if self.frame_count is None:
            raise SourceError("its frames stopped")
        if self._decoder.integrity.finish() or self._decoder.integrity.damaged_at_s is not None:
            raise SourceError("the video is truncated or damaged")

    def close(self) -> None:
        self._decoder.close()


def _get_options(scheme: str) -> dict[str, str]:
    options = dict(_RTSP_OPTIONS) if scheme.startswith("rtsp") else {}
    if scheme in ("https", "rtsps"):
        import ssl

        options["tls_verify"] = "1"  # the default differs between FFmpeg versions
        if ca_file := ssl.get_default_verify_paths().cafile:  # PyAV's wheel looks only in Red Hat's location
            options["ca_file"] = ca_file
    return options


def _describe_error(error: av.FFmpegError) -> str:
    if type(error) is av.error.OSError and error.errno == 5:  # FFmpeg's EIO covers name resolution and TLS
        return "the connection failed; check the host name, the port and any TLS certificate"
    return _ERROR_MESSAGES.get(type(error)) or summarize_error(error)

"""The live page as a sink. Its server runs on its own thread, so no client can block inference."""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterable

from aiohttp import web

from edgepose.apps.live.access import AccessPolicy
from edgepose.apps.live.messages import MessageBuffer
from edgepose.apps.live.server import EventServer
from edgepose.errors import OutputError, summarize_error
from edgepose.media.frames import Event, FrameResult

PHOTO_DURATION_S = 1.0
MAX_PAUSE_S = 1.0

# aiohttp logs a malformed request with its text, which may hold the token.
_SILENT_LOGGER = logging.Logger(__name__, logging.CRITICAL)


class LivePage:
    """Serves the page from `__enter__`, which raises `OutputError` if the port is unavailable, to `__exit__`.

    Args:
        host: The listening address. Any but loopback requires `token`.
        port: The port. 0 selects a free one.
        token: The secret that clients must present.
        mirror: Whether the page flips the view horizontally.
        privacy: Whether to withhold images from every client.
        origins: Other origins whose pages may read the stream.
        pace: Whether a file plays in real time, and each photo for a second. A camera is never delayed.
        on_ready: Called with `url` once the server is listening.
        keep_open: Whether the final result is served after `__exit__`, until `close` is called.

    Raises:
        InputError: `token` or an origin is invalid, or `host` requires a token.
    """

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 8080,
        token: str | None = None,
        mirror: bool = False,
        privacy: bool = False,
        origins: Iterable[str] = (),
        pace: bool = True,
        on_ready: Callable[[str], None] | None = None,
        keep_open: bool = False,
    ) -> None:
        self._buffer = MessageBuffer(mirror, privacy)
        self._server = EventServer(
            self._buffer, AccessPolicy(host, token, tuple(origin.rstrip("/").lower() for origin in origins))
        )
        self._keep_open = keep_open
        self._thread: threading.Thread | None = None
        self._host, self._port, self._pace, self._on_ready = host, port, pace, on_ready
        self._last_frame_times_s: tuple[float, float] | None = None  # its timestamp, and when it was due

    @property
    def url(self) -> str:
        """The page's address, without the token."""
        host = socket.gethostname() if self._host in ("", "0.0.0.0", "::") else self._host
        return f"http://{f'[{host}]' if ':' in host else host}:{self._port}/"

    def __enter__(self) -> "LivePage":
        try:
            family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
            listener = socket.create_server((self._host, self._port), family=family)
        except (OSError, OverflowError) as error:
            reason = summarize_error(error).partition(" (")[0]
            raise OutputError(f"cannot serve on {self._host}:{self._port}: {reason}; try another --port") from error
        self._port = listener.getsockname()[1]
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(listener)], name="page", daemon=True)
        self._thread.start()
        if self._on_ready:
            self._on_ready(self.url)
        return self

    def __exit__(self, *_: object) -> None:
        self._server.has_source_ended = True
        if not self._keep_open:
            self.close()

    @property
    def is_serving(self) -> bool:
        """Whether the server has been started and not yet closed."""
        return self._thread is not None

    def close(self) -> None:
        """Ends every stream and stops the server. It does nothing if the server is not running."""
        if self._thread is not None:
            self._server.has_source_ended = True
            self._server.is_stopping = True
            self._thread.join(timeout=5)
            self._thread = None

    async def _serve(self, listener: socket.socket) -> None:
        runner = web.AppRunner(self._server.app, access_log=None, logger=_SILENT_LOGGER, shutdown_timeout=0.5)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        while not self._server.is_stopping:
            await asyncio.sleep(0.05)
        await runner.cleanup()

    def send(self, event: Event) -> None:
        """Publishes an event that belongs to no frame, such as the end of a workout."""
        self._buffer.add_event(event)

    def write(self, result: FrameResult) -> None:
        """Publishes a frame's result and its events. With `pace`, it first waits until the frame is due."""
        frame = result.frame
        if self._pace and not frame.live and not frame.still:
            now_s = time.monotonic()
            due_s = (
                now_s
                if self._last_frame_times_s is None
                else self._last_frame_times_s[1] + min(frame.time_s - self._last_frame_times_s[0], MAX_PAUSE_S)
            )
            self._last_frame_times_s = frame.time_s, max(due_s, now_s - MAX_PAUSE_S)
            time.sleep(max(due_s - now_s, 0))
        self._buffer.add_result(result)
        if self._pace and frame.still:
            time.sleep(PHOTO_DURATION_S)

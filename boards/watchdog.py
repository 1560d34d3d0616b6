"""Notifies the systemd watchdog of each frame, so that an app that hangs or loses its camera is restarted."""

import math
import socket
from contextlib import suppress
from time import monotonic
from typing import Any

from edgepose.media.frames import FrameResult

NOTIFY_INTERVAL_S = 0.5


class Watchdog:
    """A sink that sends the sd_notify messages READY and WATCHDOG while frames arrive.

    Args:
        address: The value of `$NOTIFY_SOCKET`.
    """

    def __init__(self, address: str) -> None:
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._last_notified_s = -math.inf

    def __enter__(self) -> "Watchdog":
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        return self

    def __exit__(self, *_: Any) -> None:
        self._socket.close()

    def write(self, result: FrameResult) -> None:
        """Notifies systemd, at most once every `NOTIFY_INTERVAL_S`."""
        now_s = monotonic()
        if now_s - self._last_notified_s >= NOTIFY_INTERVAL_S:
            with suppress(OSError):  # the next frame tries again
                self._socket.sendto(b"READY=1\nWATCHDOG=1", self._address)
                self._last_notified_s = now_s

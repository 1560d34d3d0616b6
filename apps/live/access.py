"""Access control for the live page: the Host, Origin and token checks."""

import hmac
import ipaddress
import os
import re
import socket
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from edgepose.errors import InputError
from edgepose.files import read_text

TOKEN_VARIABLE = "EDGEPOSE_TOKEN"
MIN_TOKEN_LENGTH = 12


def read_token(file: Path | None = None) -> str | None:
    """Reads the access token.

    Args:
        file: A file that holds it. If None, `$EDGEPOSE_TOKEN` is used.

    Returns:
        The token, or None if there is no file and the variable is empty.

    Raises:
        InputError: `file` cannot be read.
    """
    return read_text(file).strip() if file else os.environ.get(TOKEN_VARIABLE, "").strip() or None


def _parse_ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _parse_ip_address(name)
    return address.is_loopback if address else name == "localhost"


@dataclass(frozen=True)
class AccessPolicy:
    """Decides which requests are served. Construction raises `InputError` for an unsafe or invalid combination.

    Attributes:
        host: The listening address. Any but loopback requires a token.
        token: The shared secret.
        origins: Other origins whose pages may read the stream.
    """

    host: str = "127.0.0.1"
    token: str | None = field(default=None, repr=False)
    origins: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.token is None and not _is_loopback(self.host):
            raise InputError(
                f"serving on {self.host or 'every address'} opens the camera to the network, so it needs a token: "
                f"put a secret in {TOKEN_VARIABLE} or in a file given as --token-file"
            )
        if self.token is not None and not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", self.token):
            raise InputError(f"the token must be at least {MIN_TOKEN_LENGTH} ASCII characters, without spaces")
        for origin in self.origins:
            if not re.fullmatch(r"https?://[a-z0-9.:\[\]-]+", origin):
                raise InputError(f"origin must be a scheme and a host, such as http://localhost:3000, got {origin!r}")

    @cached_property
    def _allowed_host_names(self) -> set[str | None]:
        hostname = socket.gethostname().lower()
        machine_names = (
            () if _is_loopback(self.host) else (hostname, f"{hostname.split('.')[0]}.local", self.host.lower())
        )
        return {*machine_names, *(urlsplit(origin).hostname for origin in self.origins)}

    def is_host_allowed(self, header: str) -> bool:
        """Returns whether a Host header names this machine. Rejecting other names prevents DNS rebinding."""
        match = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?", header.lower())
        if not match:
            return False
        name = match[1] or match[2]
        return (
            _is_loopback(name)
            or name in self._allowed_host_names
            or (not _is_loopback(self.host) and bool(_parse_ip_address(name)))
        )

    def is_origin_allowed(self, origin: str | None, host: str) -> bool:
        """Returns whether an Origin header is absent, is the page's own at `host`, or is in `origins`."""
        return origin is None or origin == f"http://{host}" or origin in self.origins

    def is_token_valid(self, offered: str) -> bool:
        """Returns whether `offered` is the token, in constant time. Without a token, anything is valid."""
        return self.token is None or (offered.isascii() and hmac.compare_digest(offered, self.token))

"""Keeps the secrets in a stream's URL out of messages and outputs."""

import os
import re
from urllib.parse import quote

PASSWORD_VARIABLE = "EDGEPOSE_STREAM_PASSWORD"
_URL = re.compile(r"(?P<scheme>[^:]*)://(?:(?P<login>[^/?#]*)@)?(?P<host>[^/?#]*)(?P<rest>.*)", re.S)


def redact_url(url: str) -> str:
    """Reduces a URL to its scheme, host and port. The login, path and query can each hold a secret.

    Args:
        url: Any text with "://" in it.

    Returns:
        Such as "rtsp://camera:554", or "rtsp://..." if the host cannot be told from a password.
    """
    parts = _URL.fullmatch(url)
    if parts is None:
        return "..."
    # An unescaped / or ? in a password ends the authority early, which leaves part of the login in `host`.
    is_host = "@" not in parts["rest"] and re.fullmatch(r"([\w.-]*|\[[\w:.%]*\])(:\d+)?", parts["host"])
    return f"{parts['scheme']}://{parts['host'] if is_host else '...'}"


def add_password(url: str) -> str:
    """Returns `url`, with the password from `$EDGEPOSE_STREAM_PASSWORD` if it has a user name and no password."""
    parts, password = _URL.fullmatch(url), os.environ.get(PASSWORD_VARIABLE)
    assert parts is not None
    login = parts["login"]
    if login and password and ":" not in login:
        login += ":" + quote(password, safe="")
    return f"{parts['scheme'].lower()}://{login + '@' if login else ''}{parts['host']}{parts['rest']}"

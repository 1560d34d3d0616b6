"""The command-line options of the live page, and its lifetime after the source ends."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgepose.cli.console import print_line, stop_on_signals

if TYPE_CHECKING:
    from edgepose.apps.live.page import LivePage

Serve = Annotated[bool, typer.Option("--serve", help="Show the results on a live web page.")]
Host = Annotated[str, typer.Option("--host", help="The page's address. 0.0.0.0 opens it to the network, with a token.")]
Port = Annotated[int, typer.Option("--port", min=0, max=65535, help="The page's port; 0 takes a free one.")]
TokenFile = Annotated[
    Path | None, typer.Option("--token-file", help="A file with the page's token, in place of $EDGEPOSE_TOKEN.")
]
AllowOrigin = Annotated[
    list[str] | None, typer.Option("--allow-origin", help="Another site whose pages may read the stream. Repeatable.")
]
Privacy = Annotated[bool, typer.Option("--privacy", help="Serve skeletons only, never pictures.")]
Pace = Annotated[bool, typer.Option("--pace/--no-pace", help="With --serve, play a file at its own speed.")]


def is_interactive() -> bool:
    """Returns whether standard input and output are a terminal, where a user can stop the command."""
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stdout))


def serve_until_stopped(page: "LivePage") -> None:
    """Blocks until SIGINT, SIGTERM or SIGHUP, so that `page` keeps serving the final result."""
    signals: list[None] = []
    with stop_on_signals(lambda: signals.append(None)):
        print_line(f"the result stays at {page.url} until you press Ctrl-C")
        while not signals:
            time.sleep(0.1)

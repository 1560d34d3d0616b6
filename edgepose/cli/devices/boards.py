"""`edgepose boards`."""

import re

from edgepose.cli.console import print_line
from edgepose.reporting.terminal import format_table


def boards() -> None:
    """List the known boards and their defaults, and mark this one."""
    from edgepose.hardware import detect_board, get_user_board_directory, load_boards

    current_board = detect_board()
    rows = [
        [
            f"{'*' if board == current_board else ' '} {board.name}",
            *(board.title, board.runtime, board.precision, board.threads),
            _redact_source(board.camera.source)
            + f", {board.camera.width}x{board.camera.height} at {board.camera.fps:g} fps",
        ]
        for board in {**load_boards(), current_board.name: current_board}.values()
    ]
    for line in format_table(
        ["  name", "board", "runtime", "precision", "threads", "camera"], rows, label_column_count=6
    ):
        print_line(line)
    print_line("")
    print_line(f"* This machine: {current_board.title}. {current_board.advice}".strip())
    print_line(f"Your own board files go in {get_user_board_directory()}")


def _redact_source(source: str | int) -> str:
    """Keeps only the scheme of a URL and the first element of a pipeline. The rest may hold a password."""
    return re.sub(r"(://|\s).*", r"\1...", str(source), flags=re.S)

"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from edgepose.errors import InputError
from edgepose.runtimes.engines import ENGINES

Model = Annotated[
    str | None,
    typer.Option(
        "--model",
        help="An installed name, a model directory, or auto to fit the frame rate. [default: small]",
        show_default=False,
    ),
]
Runtime = Annotated[
    str,
    typer.Option("--runtime", help=f"auto, {', '.join(ENGINES)}; a device may follow, as in openvino:npu."),
]
Category = Annotated[
    str | None, typer.Option("--category", metavar="NAME", help="The category or class, if the labels have several.")
]
Threads = Annotated[int | None, typer.Option("--threads", min=1, help="CPU threads for the networks.")]
Precision = Annotated[
    str | None, typer.Option("--precision", help="int8, fp16 or fp32, where the model directory has several.")
]

Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="A photo, a directory of photos, a video, a camera index or path, camera, picamera, csi or a stream URL.",
    ),
]
KeypointsJson = Annotated[
    Path | None, typer.Option("--json", metavar="FILE", help="Write a line of JSON for every frame; - is stdout.")
]
KeypointsCsv = Annotated[
    Path | None, typer.Option("--csv", metavar="FILE", help="Write a row for each person in each frame.")
]
MaxPeople = Annotated[int | None, typer.Option("--max-people", min=1, help="Track only the most prominent people.")]
Zone = Annotated[
    str | None,
    typer.Option(
        "--zone", metavar="L,T,R,B", help="Only people centered in this box, in fractions of the frame (0 to 1)."
    ),
]
MinSize = Annotated[
    float, typer.Option("--min-size", min=0, max=1, help="Only people this large, as a fraction of the frame's height.")
]
MinConfidence = Annotated[
    float | None, typer.Option("--min-confidence", min=0, max=1, help="Report only people with this confidence.")
]
Rotate = Annotated[int, typer.Option("--rotate", metavar="DEGREES", help="Rotate the input clockwise: 90, 180 or 270.")]
Size = Annotated[str | None, typer.Option("--size", metavar="WxH", help="A camera's frame size, such as 1280x720.")]
Fps = Annotated[
    float | None, typer.Option("--fps", help="A camera's frame rate. Also times a video, or a directory as one clip.")
]
ExposureMs = Annotated[
    float | None, typer.Option("--exposure-ms", help="A camera's exposure time; short ones blur less. [default: auto]")
]
ReconnectS = Annotated[
    float, typer.Option("--reconnect-s", min=0, help="How long to retry a lost camera or stream; inf retries forever.")
]


def parse_numbers(text: str | None, count: int, option: str, example: str) -> tuple[float, ...] | None:
    """Parses an option value that holds several numbers, such as `1280x720`.

    Args:
        text: The value, or None if the option was omitted.
        count: How many numbers it must hold.
        option: The option's name, for the error message.
        example: A valid value, for the error message.

    Returns:
        The numbers, or None if `text` is None.

    Raises:
        InputError: If `text` is not `count` numbers.
    """
    if text is None:
        return None
    parts = re.split(r"\s*[,x]\s*|\s+", text.strip().lower())
    if len(parts) != count or not all(re.fullmatch(r"-?(\d{1,9}\.?\d*|\.\d+)", part) for part in parts):
        raise InputError(f"{option} takes {count} numbers, such as {example}, not {text!r}")
    return tuple(map(float, parts))

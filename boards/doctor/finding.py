"""One line of the `doctor` report."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """The result of one check.

    Attributes:
        status: A `problem` breaks edgepose or a camera, a `warning` costs speed or a feature, and `absent` is optional
            hardware or software that is not there.
        topic: The area that was checked.
        text: What was found.
        fix: A command or instruction that resolves it.
    """

    status: Literal["ok", "absent", "warning", "problem"]
    topic: str
    text: str
    fix: str | None = None

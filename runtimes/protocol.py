"""The interface that an engine's module implements."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

Tensors = Mapping[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]


class LoadOptions(NamedTuple):
    """The second argument of an engine's `load`."""

    threads: int
    device: str | None  # the suffix of the runtime's name, as the user typed it
    allow_float: bool  # whether an int8 graph may be computed in fp32 where that is faster


class Runtime(Protocol):
    """One loaded graph with fixed shapes.

    An engine's own class may assume valid inputs and one thread at a time. `open_runtime` wraps it in a `RuntimePool`,
    which guarantees both.

    Attributes:
        name: The engine's name.
        inputs: The shape of each input, by name.
        outputs: The shape of each output, by name.
        device: "cpu", or the accelerator's name.
        compute_precision: The precision of the arithmetic where it differs from the file's, else None.
    """

    name: str
    inputs: Shapes
    outputs: Shapes
    device: str
    compute_precision: str | None

    def run(self, inputs: Tensors) -> dict[str, np.ndarray]:
        """Runs the graph.

        Args:
            inputs: Real values as uint8 or float32. The engine quantizes them if the graph requires it.

        Returns:
            Real values as float32, in arrays that the caller owns.
        """
        ...

    def close(self) -> None:
        """Releases the graph's memory. A second call does nothing."""
        ...

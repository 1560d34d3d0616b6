"""The argument and the result of an exporter."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from edgepose.converters.sources.source import ModelSource
from edgepose.model_store.manifest import Precision

Value = TypeVar("Value")


@dataclass(frozen=True)
class ExportJob:
    """What an exporter converts, and where it writes.

    Attributes:
        source: The float model.
        precision: The precision to write.
        samples: A batch of network inputs, on which int8 is calibrated.
        directory: An existing directory for the files.
        float_tensors: In int8, the operators that produce these tensors stay in float.
        cache: Intermediate results, which the jobs derived from this one share.
    """

    source: ModelSource
    precision: Precision
    samples: np.ndarray
    directory: Path
    float_tensors: frozenset[str] = frozenset()
    cache: dict[str, Any] = field(default_factory=dict)

    def memoize(self, key: str, compute: Callable[[], Value]) -> Value:
        """Returns the result of `compute`, which is called once for each `key`."""
        if key not in self.cache:
            self.cache[key] = compute()
        return self.cache[key]


@dataclass(frozen=True)
class ExportedFiles:
    """The names of the files that an exporter wrote: the graph, and any others that it needs."""

    file: str
    companions: tuple[str, ...] = ()

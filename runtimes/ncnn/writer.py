"""Writer of ncnn's file pair: the `.param` text that lists the layers, and the `.bin` that holds their weights."""

import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

PARAM_MAGIC = "7767517"
# A kernel starts with a tag of its element type.
WEIGHT_TAGS = {"fp32": bytes(4), "fp16": struct.pack("<I", 0x01306B47), "int8": struct.pack("<I", 0x000D4B38)}
_DTYPES = {"fp32": "<f4", "fp16": "<f2", "int8": "i1"}
_ARRAY_KEY_BASE = -23300
# A layer's parameters, by the ids in ncnn's docs/developer-guide/operators.md.
Parameters = Mapping[int, float | Sequence[float]]


class _Layer(NamedTuple):
    kind: str
    inputs: Sequence[str]
    output: str
    parameters: Parameters


class NcnnWriter:
    """Collects layers in execution order, and their weights in the same order."""

    def __init__(self) -> None:
        self._layers: list[_Layer] = []
        self._chunks: list[bytes] = []

    def add_layer(
        self, kind: str, inputs: Sequence[str], parameters: Parameters | None = None, output: str | None = None
    ) -> str:
        """Appends a layer, and returns the name of its output blob."""
        self._layers.append(_Layer(kind, inputs, output or f"blob{len(self._layers)}", parameters or {}))
        return self._layers[-1].output

    def add_weights(self, values: np.ndarray, precision: str | None = None) -> None:
        """Appends a tagged kernel of the given precision or, without one, an untagged float32 vector."""
        content = values.astype(_DTYPES[precision or "fp32"]).tobytes()
        self._chunks += [WEIGHT_TAGS[precision] if precision else b"", content, bytes(-len(content) % 4)]

    def serialize(self) -> tuple[str, bytes]:
        """Returns the contents of the `.param` and the `.bin`."""
        reader_counts = Counter(name for layer in self._layers for name in layer.inputs)
        copies: dict[str, list[str]] = {}
        lines, blob_count = [], len(self._layers)
        for index, (kind, inputs, output, parameters) in enumerate(self._layers):
            names = [copies[name].pop() if name in copies else name for name in inputs]
            fields = [kind, f"layer{index}", len(names), 1, *names, output, *map(_format_parameter, parameters.items())]
            lines.append(" ".join(map(str, fields)))
            if (count := reader_counts[output]) > 1:  # a blob can have only one reader
                copies[output] = [f"blob{index}_{copy}" for copy in range(count)]
                lines.append(f"Split split{index} 1 {count} {output} {' '.join(copies[output])}")
                blob_count += count
        return "\n".join([PARAM_MAGIC, f"{len(lines)} {blob_count}", *lines, ""]), b"".join(self._chunks)


def _format_parameter(item: tuple[int, float | Sequence[float]]) -> str:
    """ncnn infers a number's type from its text, so a float always has an exponent."""
    key, value = item
    numbers = [len(value), *value] if isinstance(value, Sequence) else [value]
    text = ",".join(f"{number:.7e}" if isinstance(number, float) else str(int(number)) for number in numbers)
    return f"{_ARRAY_KEY_BASE - key if isinstance(value, Sequence) else key}={text}"

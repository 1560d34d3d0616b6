"""Reading of a model's license from its metadata."""

import json
import zipfile
from collections.abc import Iterable
from pathlib import Path

MAX_LICENSE_LENGTH = 300
_LICENSE_KEYS = ("license", "licence", "model_license")
_MAX_METADATA_BYTES = 2**20
_TFLITE_LICENSE_SLOT = 14  # the vtable offset of `ModelMetadata.license`, the sixth field of the TFLite metadata schema


def find_license(entries: Iterable[tuple[object, object]]) -> str:
    """Returns the license among (key, value) metadata entries as one printable line, or "" if there is none."""
    values = [value for key, value in entries if str(key).lower() in _LICENSE_KEYS and isinstance(value, str)]
    words = "".join(character if character.isprintable() else " " for character in values[0]).split() if values else []
    return " ".join(words)[:MAX_LICENSE_LENGTH]


def read_tflite_license(path: Path) -> str:
    """Returns the license in a TFLite file's standard metadata or in Ultralytics' appended archive, or ""."""
    try:
        return _read_flatbuffer_license(path.read_bytes()) or _read_archived_license(path)
    except Exception:  # damaged metadata does not stop a model from running, and the parsers raise many types
        return ""


def _read_flatbuffer_license(content: bytes) -> str:
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model = schema.Model.GetRootAs(content)
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() == b"TFLITE_METADATA":
            data = model.Buffers(entry.Buffer()).DataAsNumpy().tobytes()
            table = flatbuffers.Table(data, int.from_bytes(data[:4], "little"))
            if offset := table.Offset(_TFLITE_LICENSE_SLOT):
                return find_license([("license", table.String(table.Pos + offset).decode())])
    return ""


def _read_archived_license(path: Path) -> str:
    if not zipfile.is_zipfile(path):
        return ""
    with zipfile.ZipFile(path) as archive, archive.open("metadata.json") as file:
        return find_license(json.loads(file.read(_MAX_METADATA_BYTES)).items())

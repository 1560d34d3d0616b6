"""Partial manifests: the keys of `model.json` that the user supplies."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgepose.errors import InputError
from edgepose.files import read_json
from edgepose.model_store.manifest import Manifest
from edgepose.records import to_record

Record = dict[str, Any]  # some of the keys of `model.json`
# The keys that describe a model, in contrast to those that list a directory's files.
_DESCRIPTIVE_KEYS = ("name", "origin", "license", "detector", "skeleton")
TRAINED_KEYS = ("task", "input", "decoding")
_GENERATED_KEYS = ("artifacts", "reference", "source_sha256")


def merge_records(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> Record:
    """Returns `base` with `overrides` applied recursively."""
    nested = [key for key, value in overrides.items() if isinstance(value, dict) and isinstance(base.get(key), dict)]
    return {**base, **overrides, **{key: merge_records(base[key], overrides[key]) for key in nested}}


def read_description(path: Path) -> Record:
    """Reads a partial manifest, or another directory's `model.json`.

    Raises:
        InputError: If the file is not a JSON object, or its `input` or `decoding` is not.
    """
    record = read_json(path)
    if not isinstance(record, dict) or not all(isinstance(record.get(key, {}), dict) for key in ("input", "decoding")):
        raise InputError(f"{path} must be a JSON object with keys of model.json, its input and decoding objects too")
    return {key: value for key, value in record.items() if key not in _GENERATED_KEYS}


def inherit_description(existing: Manifest, given: Record, is_checkpoint: bool) -> Record:
    """Completes the user's keys from the manifest of an earlier conversion of the same weights.

    Args:
        existing: The manifest in the output directory.
        given: The keys that the user gave now, which take precedence.
        is_checkpoint: Whether the source defines its own input and decoding.

    Returns:
        The combined keys.
    """
    record = to_record(existing)
    inherited: Record = {key: record.get(key) for key in _DESCRIPTIVE_KEYS}
    if not is_checkpoint:
        inherited["input"] = record["input"]
        if given.get("input", {}).keys() & {"mean", "std"}:  # the two are one setting
            del inherited["input"]["mean"], inherited["input"]["std"]
        if given.get("decoding", {}).get("kind") in (None, existing.decoding.kind):
            inherited["decoding"] = {"alignment": existing.decoding.alignment} | record["decoding"]
        else:  # another decoder may need another skeleton and detector
            del inherited["skeleton"]
            inherited = {key: value for key, value in inherited.items() if value is not None}
    if "skeleton" in given:  # its limbs and sigmas belong to its joints
        inherited.pop("skeleton", None)
    return merge_records(inherited, given)

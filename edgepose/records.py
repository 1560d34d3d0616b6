"""Converts parsed JSON and TOML to dataclasses and back. An error names the file, the key and the allowed values."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect as schema

from edgepose.errors import EdgeposeError, InputError

T = TypeVar("T")

# msgspec's type names, in the terms of TOML and JSON.
_TYPE_NAMES = {
    "str": "a string",
    "int": "an integer",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}
_get_schema: Callable[[Any], schema.Type] = cache(schema.type_info)


def from_record(
    kind: type[T], record: Any, origin: object, error: type[EdgeposeError] = InputError, version: int | None = None
) -> T:
    """Validates a parsed file and builds a dataclass from it.

    Args:
        kind: The dataclass. Its fields may be `Path`, or any type that msgspec supports.
        record: The parsed JSON or TOML. Unknown keys and non-finite numbers are rejected, and `Literal` strings are
            matched without regard to case.
        origin: The file name that starts each error message.
        error: The exception class to raise.
        version: The newest format version that the caller reads. If given, the record's "version" key, which
            defaults to 1, is checked and removed.

    Returns:
        An instance of `kind`.

    Raises:
        EdgeposeError: As `error`, if validation fails or a `__post_init__` raises `ValueError`.
    """
    if version is not None and isinstance(record, Mapping):
        record = dict(record)
        stored_version = record.pop("version", 1)
        if type(stored_version) not in (int, float) or stored_version < 1:
            raise error(f"{origin}: version must be a number, such as 1, not {stored_version!r:.60}")
        if stored_version not in range(1, version + 1):
            raise error(
                f"{origin}: version is {stored_version!r}, and this edgepose reads up to {version}; upgrade edgepose"
            )
    try:
        return msgspec.convert(_normalize(_get_schema(kind), record, ""), kind, dec_hook=lambda cls, value: cls(value))
    except msgspec.ValidationError as cause:
        raise error(f"{origin}: {_format_validation_error(cause)}") from None
    except ValueError as cause:
        raise error(f"{origin}: {cause}") from None


def to_record(value: Any, version: int | None = None) -> dict[str, Any]:
    """Converts a dataclass to a JSON-serializable dict.

    Args:
        value: The dataclass instance. Fields that are None are omitted.
        version: If given, stored under "version" as the first key.

    Returns:
        The nested dict.
    """
    record = asdict(value, dict_factory=lambda pairs: {key: item for key, item in pairs if item is not None})
    return record if version is None else {"version": version, **record}


def _normalize(expected: schema.Type, value: Any, key: str) -> Any:
    """Applies the rules that msgspec has no option for on dataclasses. Other mismatches are left for it to report."""
    match expected, value:
        case schema.UnionType(types=(member, schema.NoneType())), _ if value is not None:
            return _normalize(member, value, key)
        case schema.DataclassType(), Mapping():
            prefix, types = f"{key}." if key else "", {field.name: field.type for field in expected.fields}
            allowed = [field.name for field in fields(expected.cls) if field.init]
            for name in value:
                if name not in allowed:
                    raise ValueError(f"unknown key {prefix + str(name)!r}; allowed: {', '.join(allowed)}")
            return {name: _normalize(types[name], item, prefix + name) for name, item in value.items()}
        case schema.DictType(), Mapping():
            return {name: _normalize(expected.value_type, item, f"{key}.{name}") for name, item in value.items()}
        case schema.CollectionType(), list() | tuple():
            return [_normalize(expected.item_type, item, f"{key}[{index}]") for index, item in enumerate(value)]
        case schema.TupleType(item_types=types), list() | tuple() if len(types) == len(value):
            return [_normalize(types[index], item, f"{key}[{index}]") for index, item in enumerate(value)]
        case schema.LiteralType(values=choices), _ if value not in choices:
            for choice in choices:
                if isinstance(value, str) and value.lower() == str(choice).lower():  # "LiteRT", "rgb"
                    return choice
            raise ValueError(f"{key} must be one of {', '.join(map(str, choices))}, not {value!r:.60}")
        case schema.IntType(), float():  # programs that have one number type write 2.0
            if not value.is_integer():
                raise ValueError(f"{key} must be an integer, not {value}")
            return int(value)
        case schema.FloatType(), _ if type(value) not in (int, float) or not abs(value) < math.inf:
            raise ValueError(f"{key} must be a number, not {value!r:.60}")
        case schema.CustomType(cls=cls), _ if cls is Path and not isinstance(value, str | Path):
            raise ValueError(f"{key} must be a path, not {value!r:.60}")
    return value


def _format_validation_error(error: msgspec.ValidationError) -> str:
    """Rewrites "Expected `int`, got `str` - at `$.a.b`" as "a.b must be an integer, not a string"."""
    message, _, location = str(error).partition(" - at `")
    key = location.removesuffix("`").removeprefix("$").removeprefix(".")
    if missing := re.fullmatch(r"Object missing required field `(.*)`", message):
        return f"the key {key}{'.' if key else ''}{missing[1]} is missing"
    if mismatch := re.fullmatch(r"Expected `([\w |]+)`(?: of length (\d+))?(?:, got `?(\w+)`?)?", message):
        names = [_TYPE_NAMES.get(name, name) for name in mismatch[1].split(" | ") if name != "null"]
        length = f" of {mismatch[2]}" if mismatch[2] else ""
        received = f", not {_TYPE_NAMES.get(mismatch[3], mismatch[3])}" if mismatch[3] else ""
        return f"{key or 'the content'} must be {' or '.join(names)}{length}{received}"
    return f"{key}: {message}" if key else message

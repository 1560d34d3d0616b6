import re
from dataclasses import dataclass
from typing import Literal

import pytest

from edgepose.errors import InputError
from edgepose.keypoints.specs import ImageInput
from edgepose.records import from_record, to_record


@dataclass(frozen=True)
class Part:
    side: Literal["left", "right"]
    span: tuple[float, float] = (0.0, 1.0)


@dataclass(frozen=True)
class Body:
    parts: tuple[Part, ...]
    count: int | None = None


def test_record_round_trip():
    body = Body((Part("left", (2.0, 3.5)),))
    assert from_record(Body, to_record(body, version=1), "a.json", version=1) == body


def test_literal_is_case_insensitive():
    assert from_record(Part, {"side": "Left"}, "a.toml") == Part("left")
    assert from_record(ImageInput, {"width": 1, "height": 1, "color": "bgr"}, "a.json").color == "BGR"


def test_integer_may_have_a_decimal_point():
    assert repr(from_record(Body, {"parts": [], "count": 2.0}, "a.json").count) == "2"


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ([], "the content must be a table"),
        ({}, "the key parts is missing"),
        ({"parts": [], "cuont": 1}, "unknown key 'cuont'; allowed: parts, count"),
        ({"parts": [], "count": True}, "count must be an integer, not true or false"),
        ({"parts": [], "count": 2.5}, "count must be an integer, not 2.5"),
        ({"parts": [{"side": "up"}]}, "parts[0].side must be one of left, right"),
        ({"parts": [{"side": "left", "span": [1]}]}, "parts[0].span must be a list of 2"),
        ({"parts": [{"side": "left", "span": [1, float("nan")]}]}, "parts[0].span[1] must be a number"),
        ({"parts": [], "version": 2}, "version is 2"),
        ({"parts": [], "version": "1"}, "version must be a number"),
    ],
)
def test_validation_error_names_file_key_and_allowed_values(record, message):
    with pytest.raises(InputError, match=re.escape(f"a.json: {message}")):
        from_record(Body, record, "a.json", version=1)

"""Buffers the newest result and the recent events, and encodes them as server-sent events."""

import base64
import json
import secrets
import time
from collections import deque
from typing import Any

import cv2

from edgepose.keypoints.drawing import SIDE_COLORS, get_limb_side
from edgepose.keypoints.poses import MIN_VISIBLE_SCORE
from edgepose.keypoints.skeleton import Skeleton
from edgepose.media.frames import Event, FrameResult
from edgepose.media.sinks.keypoints import serialize_frame, serialize_people

VERSION = 1
MAX_EVENT_COUNT = 256
MAX_JPEG_SIDE_PX = 960
JPEG_QUALITY = 75


def encode_message(kind: str, record: dict[str, Any] | None = None, message_id: str = "") -> bytes:
    """Encodes one server-sent event.

    Args:
        kind: The event name.
        record: The JSON data. A version is added if it has none.
        message_id: The id that a client sends back as `Last-Event-ID`, if any.

    Returns:
        The message, with its terminating blank line.
    """
    id_line = f"id: {message_id}\n" if message_id else ""
    data = json.dumps({"version": VERSION, **(record or {})}, separators=(",", ":"))
    return f"{id_line}event: {kind}\ndata: {data}\n\n".encode()


class MessageBuffer:
    """The state of one run, shared between the inference thread and the server thread.

    The `add_` methods run on the inference thread and only store references. The `encode_` methods run on the server's.

    Args:
        mirror: Whether clients should flip the view horizontally.
        privacy: Whether images are withheld from every client.
    """

    def __init__(self, mirror: bool, privacy: bool) -> None:
        self._mirror, self._privacy = mirror, privacy
        self._run_id = secrets.token_hex(4)
        self._events: deque[tuple[int, Event]] = deque(maxlen=MAX_EVENT_COUNT)
        self._frame_times_s: deque[float] = deque(maxlen=30)
        self._encoded_frames: tuple[FrameResult | None, dict[bool, bytes]] = None, {}
        self._event_count = 0
        self.result: FrameResult | None = None

    @property
    def frame_age_s(self) -> float:
        """The time since the newest frame arrived, or 0 before the first."""
        return time.monotonic() - self._frame_times_s[-1] if self._frame_times_s else 0.0

    def add_result(self, result: FrameResult) -> None:
        """Replaces the newest result, and appends its events."""
        self._frame_times_s.append(time.monotonic())
        self.result = result
        for event in result.events:
            self.add_event(event)

    def add_event(self, event: Event) -> None:
        """Appends an event, and evicts the oldest beyond `MAX_EVENT_COUNT`."""
        self._events.append((self._event_count + 1, event))
        self._event_count += 1

    def get_cursor(self, last_id: str) -> int:
        """Finds where a client's event stream starts.

        Args:
            last_id: The last message id that the client received, or "" for a client that wants only new events.

        Returns:
            The number of events to skip. It is 0 for an id that is not from this run.
        """
        run_id, _, number = last_id.partition("-")
        if run_id == self._run_id and number.isdecimal() and len(number) < 20:
            return int(number)
        return 0 if last_id else self._event_count

    def encode_events(self, cursor: int) -> tuple[bytes, int]:
        """Returns the messages of the events after `cursor`, and the new cursor."""
        events = [(number, event) for number, event in self._events.copy() if number > cursor]
        messages = (encode_message(e.kind, e.to_record(), f"{self._run_id}-{number}") for number, e in events)
        return b"".join(messages), events[-1][0] if events else cursor

    def encode_run(self) -> bytes:
        """Returns the message that opens every stream, by which a client detects a restart."""
        return encode_message("run", {"id": self._run_id})

    def encode_hello(self, result: FrameResult, cursor: int) -> bytes:
        """Returns the message with the display settings and the skeletons of `result`."""
        record = {
            "mirror": self._mirror,
            "privacy": self._privacy,
            "visible": MIN_VISIBLE_SCORE,
            "skeleton": _serialize_skeleton(result.poses.skeleton),
            "hand_skeleton": _serialize_skeleton(result.hands.skeleton) if result.hands else None,
        }
        return encode_message("hello", record, f"{self._run_id}-{cursor}")

    def encode_frame(self, result: FrameResult, with_image: bool) -> bytes:
        """Returns the message of a frame. It is encoded once for all clients."""
        with_image = with_image and not self._privacy
        if self._encoded_frames[0] is not result:
            self._encoded_frames = result, {}
        messages = self._encoded_frames[1]
        if with_image not in messages:
            image = {"jpeg": _encode_jpeg(result)} if with_image else {}
            messages[with_image] = encode_message("frame", self._serialize_result(result) | image)
        return messages[with_image]

    def _serialize_result(self, result: FrameResult) -> dict[str, Any]:
        times_s = self._frame_times_s.copy()
        span_s = times_s[-1] - times_s[0] if times_s else 0
        return {
            **serialize_frame(result),
            "hands": serialize_people(result.hands) if result.hands else [],
            "headline": result.headline,
            "caption": result.caption,
            "cues": result.cues,
            "pointer": result.pointer and [round(float(value), 4) for value in result.pointer],
            "fps": round((len(times_s) - 1) / span_s, 1) if span_s else None,
        }


def _serialize_skeleton(skeleton: Skeleton) -> dict[str, Any]:
    colors = [bytes(SIDE_COLORS[get_limb_side(skeleton.sides, limb)][::-1]).hex() for limb in skeleton.limbs]
    return {"joints": skeleton.joints, "limbs": skeleton.limbs, "colors": [f"#{color}" for color in colors]}


def _encode_jpeg(result: FrameResult) -> str:
    image = result.frame.image
    if (scale := MAX_JPEG_SIDE_PX / max(image.shape)) < 1:
        image = cv2.resize(image, [max(1, round(side * scale)) for side in image.shape[1::-1]])
    return base64.b64encode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]).decode()

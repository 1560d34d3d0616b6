"""A script that plays a GStreamer pipeline: a JSON list on standard input. Its argument is GStreamer's library.

`gst-launch-1.0` takes a pipeline only as process arguments, where every user of the machine can read a password. This
calls the same parser and reports errors in the same form. It imports only the standard library.
"""

import ctypes
import json
import os
import signal
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

_STATE_NULL, _STATE_PAUSED, _STATE_PLAYING = 1, 3, 4  # GstState
_EOS, _ERROR, _CLOCK_LOST, _LATENCY = 1 << 0, 1 << 1, 1 << 10, 1 << 19  # GstMessageType
_POLL_INTERVAL_NS = 50_000_000  # Python handles a signal only between two calls


class _GError(ctypes.Structure):
    _fields_ = (("domain", c_uint), ("code", c_int), ("message", c_char_p))


class _GstMiniObject(ctypes.Structure):
    _fields_ = (
        ("type", c_size_t),
        ("counts_and_flags", c_uint * 3),
        ("functions", c_void_p * 3),
        ("private_count", c_uint),
        ("private_data", c_void_p),
    )


class _GstMessage(ctypes.Structure):
    _fields_ = (("mini_object", _GstMiniObject), ("type", c_uint))


def _load_library(name: str) -> ctypes.CDLL:
    gst = ctypes.CDLL(name)
    gst.gst_parse_launchv.restype = gst.gst_element_get_bus.restype = c_void_p
    gst.gst_bus_timed_pop_filtered.restype = POINTER(_GstMessage)
    return gst


def _run_pipeline(gst: ctypes.CDLL, arguments: list[str]) -> str | None:
    """Plays a pipeline until it ends or fails. Returns the error message, or None at the end of the stream."""
    gst.gst_init(None, None)
    error = POINTER(_GError)()
    argv = (c_char_p * (len(arguments) + 1))(*map(os.fsencode, arguments))
    pipeline = c_void_p(gst.gst_parse_launchv(argv, byref(error)))
    if error:
        return f"erroneous pipeline: {os.fsdecode(error.contents.message)}"
    bus = c_void_p(gst.gst_element_get_bus(pipeline))
    try:
        is_started = gst.gst_element_set_state(pipeline, _STATE_PLAYING)
        while True:
            message = gst.gst_bus_timed_pop_filtered(
                bus, c_uint64(_POLL_INTERVAL_NS), _EOS | _ERROR | _CLOCK_LOST | _LATENCY
            )
            if not message:
                if is_started:
                    continue
                return "ERROR: from element pipeline: the pipeline does not start"
            if message.contents.type == _EOS:
                return None
            if message.contents.type == _ERROR:
                gst.gst_message_parse_error(message, byref(error), None)
                return f"ERROR: from element pipeline: {os.fsdecode(error.contents.message)}"
            if message.contents.type == _LATENCY:
                gst.gst_bin_recalculate_latency(pipeline)
            else:  # passing through PAUSED selects a new clock
                gst.gst_element_set_state(pipeline, _STATE_PAUSED)
                gst.gst_element_set_state(pipeline, _STATE_PLAYING)
            gst.gst_mini_object_unref(message)
    except KeyboardInterrupt:
        return None
    finally:
        gst.gst_element_set_state(pipeline, _STATE_NULL)  # releases the camera


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
    sys.exit(_run_pipeline(_load_library(sys.argv[1]), json.load(sys.stdin)))

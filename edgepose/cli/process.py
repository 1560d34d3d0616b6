"""Process-wide settings of the command line. The library itself changes none of them."""

import gc
import os
import signal
import sys
import warnings

_M_ARENA_MAX = -8  # the `mallopt` parameter, from glibc's malloc.h


def configure_process() -> None:
    """Sets up signals, logging and memory, before the libraries that read these settings are imported."""
    pause_garbage_collection()
    # Unwinding removes half-written files and ends child processes, which the default action would leave behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if not os.environ.get("EDGEPOSE_DEBUG"):  # these warnings repeat our errors, or concern metadata
        os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
        os.environ.setdefault("LIBCAMERA_LOG_LEVELS", "*:FATAL")
        warnings.filterwarnings("ignore", module=r"PIL\.")
    if sys.platform == "linux":
        _limit_malloc_arenas()


def _limit_malloc_arenas() -> None:
    """Under `ulimit -v`, stops glibc from reserving 64 MB of the address space for each thread."""
    import resource

    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        import ctypes

        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(_M_ARENA_MAX, 1)


def prepare_array_libraries() -> None:
    """Configures OpenCV and OpenBLAS for the pipeline. Call it before any output is opened."""
    import cv2
    import numpy as np

    cv2.setNumThreads(1)  # the reader, the networks and the writer already share the cores
    # OpenBLAS maps a buffer on first use, and exits without unwinding if it cannot.
    np.linalg.inv(np.eye(2))


def pause_garbage_collection() -> None:
    """Disables the cycle collector for a phase of imports, which create many objects and no garbage."""
    gc.disable()


def resume_garbage_collection() -> None:
    """Enables the cycle collector, and exempts the objects that exist now from its later passes."""
    gc.freeze()
    gc.enable()

"""One GPU, one stream and pinned buffers, through NVIDIA's bindings of the CUDA driver."""

import ctypes
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from edgepose.errors import DependencyError, ModelError, import_optional, summarize_error

_NAME_BYTES = 256


class Buffer(NamedTuple):
    host: np.ndarray  # a view of page-locked memory, valid until the stream is closed
    host_address: int
    device_address: int


class Stream:
    """A CUDA stream and the buffers allocated for it. Work is queued in order, and is complete after `synchronize`.

    Args:
        ordinal: The GPU's index.

    Raises:
        DependencyError: If the CUDA bindings, the driver or the GPU is missing.
    """

    def __init__(self, ordinal: int) -> None:
        self._driver = driver = import_optional("cuda.bindings.driver", "tensorrt")
        try:
            self._call("cuInit", 0)
            device = self._call("cuDeviceGet", ordinal)
        except (RuntimeError, ModelError) as error:  # the bindings raise where there is no driver at all
            raise DependencyError(f"TensorRT finds no NVIDIA GPU number {ordinal}: {summarize_error(error)}") from error
        attribute = driver.CUdevice_attribute
        major = self._call("cuDeviceGetAttribute", attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
        minor = self._call("cuDeviceGetAttribute", attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
        name = self._call("cuDeviceGetName", _NAME_BYTES, device).partition(b"\0")[0].decode()
        self.gpu_name = f"{name} sm{major}{minor}"
        with ExitStack() as stack:
            # TensorRT works in the primary context, so the buffers must live there too.
            self._context = self._call("cuDevicePrimaryCtxRetain", device)
            stack.callback(driver.cuDevicePrimaryCtxRelease, device)
            self.activate()
            self._stream = self._call("cuStreamCreate", int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
            stack.callback(driver.cuStreamDestroy, self._stream)
            self._cleanup = stack.pop_all()
        self.handle = int(self._stream)

    def _call(self, function: str, *arguments: Any) -> Any:
        """Every driver call returns its status, and then its result if it has one."""
        status, *results = getattr(self._driver, function)(*arguments)
        if status != self._driver.CUresult.CUDA_SUCCESS:
            raise ModelError(f"the GPU failed in {function}: {status.name}")
        return results[0] if results else None

    def activate(self) -> None:
        """CUDA keeps a current context for each thread."""
        self._call("cuCtxSetCurrent", self._context)

    def allocate_buffer(self, shape: tuple[int, ...], dtype: np.dtype) -> Buffer:
        size = int(np.prod(shape)) * dtype.itemsize
        host = self._call("cuMemAllocHost", size)
        self._cleanup.callback(self._driver.cuMemFreeHost, host)
        device = self._call("cuMemAlloc", size)
        self._cleanup.callback(self._driver.cuMemFree, device)
        view = np.frombuffer(memoryview((ctypes.c_byte * size).from_address(int(host))), dtype).reshape(shape)
        return Buffer(view, int(host), int(device))

    def upload(self, buffer: Buffer) -> None:
        self._call("cuMemcpyHtoDAsync", buffer.device_address, buffer.host_address, buffer.host.nbytes, self._stream)

    def download(self, buffer: Buffer) -> None:
        self._call("cuMemcpyDtoHAsync", buffer.host_address, buffer.device_address, buffer.host.nbytes, self._stream)

    def synchronize(self) -> None:
        self._call("cuStreamSynchronize", self._stream)

    def close(self) -> None:
        self._driver.cuCtxSetCurrent(self._context)
        self._cleanup.close()

"""A mock of an NVIDIA GPU, under the real CUDA bindings and the real TensorRT-RTX parser and builder.

Device memory is ordinary memory, queued work waits until the stream is synchronized, and ONNX Runtime computes.
"""

import ctypes
import sys
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest

from edgepose.runtimes.engines import open_runtime
from tests.runtimes.rtx import import_rtx, set_target_gpu

SEPARATOR = b"<built from>"


class Gpu:
    def __init__(self, monkeypatch):
        self.real, self.trt = pytest.importorskip("cuda.bindings.driver"), import_rtx()
        with suppress(RuntimeError):
            self.real.cuDriverGetVersion()
            pytest.skip("this machine has a real NVIDIA driver")
        self.name, self.build_count, self.is_faulty, self.context_count = b"Orin", 0, False, 0
        self.memory, self.queue, self.streams, self.checked = {}, [], [], set()
        driver = {name: getattr(self.real, name) for name in ("CUresult", "CUdevice_attribute", "CUstream_flags")}
        driver |= {
            name: self._wrap_with_argument_check(name, call) for name, call in self._create_driver_calls().items()
        }
        monkeypatch.setitem(sys.modules, "cuda.bindings.driver", SimpleNamespace(**driver))
        mocks = {"Builder": self._builder, "OnnxParser": self._parser, "Runtime": self._runtime}
        self.tensorrt = type(sys)("tensorrt")
        vars(self.tensorrt).update({**vars(self.trt), **mocks, "__version__": "10.3.0"})
        monkeypatch.setitem(sys.modules, "tensorrt", self.tensorrt)

    def _wrap_with_argument_check(self, name, call):
        def checked(*arguments):
            if name not in self.checked:
                self.checked.add(name)
                with suppress(RuntimeError):  # the real binding checks its arguments before it looks for the driver
                    getattr(self.real, name)(*arguments)
            result = call(*arguments)
            return (self.real.CUresult.CUDA_SUCCESS, *([] if result is None else [result]))

        return checked

    def _create_driver_calls(self):
        def allocate(size):
            block = ctypes.create_string_buffer(size)
            self.memory[ctypes.addressof(block)] = block
            return ctypes.addressof(block)

        def free(address):
            del self.memory[int(address)]

        def copy(target, source, size, stream):
            assert size == len(self.memory[target]) == len(self.memory[source]) and int(stream) in self.streams
            self.queue.append(lambda: ctypes.memmove(target, source, size))

        def synchronize(stream):
            while self.queue:
                self.queue.pop(0)()

        def create_stream(flags):
            self.streams.append(max(self.streams, default=0) + 16)
            return self.real.CUstream(self.streams[-1])

        def count_context(step):
            self.context_count += step

        return {
            "cuInit": lambda flags: None,
            "cuDeviceGet": self.real.CUdevice,
            "cuDeviceGetAttribute": lambda attribute, device: 8,
            "cuDeviceGetName": lambda length, device: self.name.ljust(length, b"\0"),
            "cuDevicePrimaryCtxRetain": lambda device: count_context(1) or self.real.CUcontext(1),
            "cuDevicePrimaryCtxRelease": lambda device: count_context(-1),
            "cuCtxSetCurrent": lambda context: None,
            "cuStreamCreate": create_stream,
            "cuStreamDestroy": lambda stream: self.streams.remove(int(stream)),
            "cuStreamSynchronize": synchronize,
            "cuMemAllocHost": allocate,
            "cuMemAlloc": lambda size: self.real.CUdeviceptr(allocate(size)),
            "cuMemFreeHost": free,
            "cuMemFree": free,
            "cuMemcpyHtoDAsync": copy,
            "cuMemcpyDtoHAsync": copy,
        }

    def _builder(self, logger):
        real = self.trt.Builder(logger)

        def build(network, config):
            self.build_count += 1
            set_target_gpu(config)
            return bytes(real.build_serialized_network(network, config)) + SEPARATOR + self.parsed.encode()

        return SimpleNamespace(
            create_network=real.create_network,
            create_builder_config=real.create_builder_config,
            build_serialized_network=build,
        )

    def _parser(self, network, logger):
        gpu = self

        class Parser(self.trt.OnnxParser):
            def parse(self, model, path):
                gpu.parsed = path
                return super().parse(model, path)

        return Parser(network, logger)

    def _create_mock(self, kind, **members):
        assert all(hasattr(kind, name) for name in members)
        return SimpleNamespace(**members)

    def _runtime(self, logger):
        return self._create_mock(self.trt.Runtime, deserialize_cuda_engine=self._engine)

    def _engine(self, plan):
        reference_runtime = open_runtime("onnxruntime", plan.rpartition(SEPARATOR)[2].decode())
        shapes, addresses, mode = reference_runtime.inputs | reference_runtime.outputs, {}, self.trt.TensorIOMode

        def get_device_array(name):
            return np.frombuffer(self.memory[addresses[name]], np.float32).reshape(shapes[name])

        def compute():
            for name, values in reference_runtime.run(
                {name: get_device_array(name) for name in reference_runtime.inputs}
            ).items():
                get_device_array(name)[...] = 0 if self.is_faulty else values

        context = self._create_mock(
            self.trt.IExecutionContext,
            set_tensor_address=lambda name, address: addresses.update({name: address}) or type(address) is int,
            execute_async_v3=lambda handle: self.queue.append(compute) or handle in self.streams,
        )
        return self._create_mock(
            self.trt.ICudaEngine,
            num_io_tensors=len(shapes),
            get_tensor_name=list(shapes).__getitem__,
            get_tensor_shape=lambda name: self.trt.Dims(shapes[name]),
            get_tensor_dtype=lambda name: self.trt.DataType.FLOAT,
            get_tensor_mode=lambda name: mode.INPUT if name in reference_runtime.inputs else mode.OUTPUT,
            create_execution_context=lambda: context,
        )

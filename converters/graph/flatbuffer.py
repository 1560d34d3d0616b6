"""A TFLite file as an editable graph."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

from edgepose.converters.calibration.ranges import Node, Role
from edgepose.files import quiet_stderr
from edgepose.runtimes.litert import import_interpreter_module
from edgepose.runtimes.protocol import Tensors

_OPERATOR_TYPES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TENSOR_TYPES = {name: getattr(schema.TensorType, name.upper()) for name in ("float32", "float16", "int32", "int64")}
# Higher operator codes do not fit the schema's original one-byte field.
_MAX_DEPRECATED_CODE = schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"), "convolution"),
    **dict.fromkeys(("FULLY_CONNECTED", "BATCH_MATMUL"), "dense"),
    **dict.fromkeys(("SOFTMAX", "LOG_SOFTMAX", "EXP", "ARG_MAX", "SQRT", "RSQRT", "L2_NORMALIZATION"), "normalizer"),
}
# Smaller constants, such as an input's mean, would lose precision and save no space in float16.
_MIN_FP16_ELEMENT_COUNT = 65


class Flatbuffer:
    """The first subgraph of a TFLite model. Tensors are indices, and operators are the schema's objects.

    Args:
        content: The TFLite file, or None for an empty graph. `bytes(flatbuffer)` serializes it again.
    """

    def __init__(self, content: bytes | None = None) -> None:
        if content is None:
            self.model, subgraph = schema.ModelT(), schema.SubGraphT()
            subgraph.name, subgraph.tensors, subgraph.operators = b"main", [], []
            self.model.version, self.model.subgraphs, self.model.operatorCodes = 3, [subgraph], []
            self.model.buffers = [schema.BufferT()]  # buffer 0 is the empty one of every computed tensor
        else:
            self.model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
        self.graph = self.model.subgraphs[0]
        for operator in self.graph.operators:
            operator.inputs, operator.outputs = list(operator.inputs), list(operator.outputs)

    def __bytes__(self) -> bytes:
        return flatbuffer_utils.convert_object_to_bytearray(self.model)

    def get_operator_type(self, operator: Any) -> str:
        """Returns the builtin name of an operator, such as "CONV_2D"."""
        code = self.model.operatorCodes[operator.opcodeIndex]
        return _OPERATOR_TYPES[max(code.builtinCode, code.deprecatedBuiltinCode)]

    def get_name(self, tensor: int) -> str:
        return self.graph.tensors[tensor].name.decode()

    def get_shape(self, tensor: int) -> tuple[int, ...]:
        shape = self.graph.tensors[tensor].shape
        return () if shape is None else tuple(map(int, shape))

    def is_float(self, tensor: int) -> bool:
        return tensor >= 0 and self.graph.tensors[tensor].type == schema.TensorType.FLOAT32

    def get_constant(self, tensor: int) -> np.ndarray | None:
        """Returns the values of a constant, or None for a computed tensor."""
        record = self.graph.tensors[tensor]
        data = self.model.buffers[record.buffer].data
        dtype = next((name for name, code in _TENSOR_TYPES.items() if code == record.type), None)
        if data is None or not len(data) or dtype is None:
            return None
        return np.frombuffer(bytes(data), dtype).reshape(self.get_shape(tensor))

    def filter_activations(self, tensors: Sequence[int]) -> list[int]:
        """Returns the computed float tensors among `tensors`."""
        return [tensor for tensor in tensors if self.is_float(tensor) and self.get_constant(tensor) is None]

    def list_nodes(self) -> list[Node]:
        """Returns the operators as format-independent nodes, in the same order."""
        return [
            Node(_ROLES.get(self.get_operator_type(operator), "other"), operator.inputs, operator.outputs)
            for operator in self.graph.operators
        ]

    def create_observer(self, samples: np.ndarray) -> Callable[[], Iterator[dict[int, np.ndarray]]]:
        """Returns a function that yields, for each of `samples`, the input and every computed float tensor."""
        with warnings.catch_warnings(), quiet_stderr():
            warnings.simplefilter("ignore")  # LiteRT warns that preserving every tensor uses memory
            options = {"model_content": bytes(self), "experimental_preserve_all_tensors": True}
            interpreter = import_interpreter_module().Interpreter(**options)
            interpreter.allocate_tensors()
        [image] = self.graph.inputs
        computed = (tensor for operator in self.graph.operators for tensor in operator.outputs)
        tensors = self.filter_activations([image, *computed])

        def observe() -> Iterator[dict[int, np.ndarray]]:
            for sample in samples:
                interpreter.tensor(image)()[...] = sample
                interpreter.invoke()
                yield {tensor: interpreter.get_tensor(tensor) for tensor in tensors}

        return observe

    def create_noise_injector(
        self, tensors: Sequence[int]
    ) -> Callable[[np.ndarray, Mapping[int, np.ndarray]], Tensors]:
        """Returns a function that runs one sample, adding the given noise to any of `tensors` as they are read."""
        probe, [image] = Flatbuffer(bytes(self)), self.graph.inputs
        noise_inputs, noisy = (
            {tensor: probe.add_tensor(self.get_shape(tensor)) for tensor in tensors} for _ in range(2)
        )

        def create_additions(outputs: Sequence[int]) -> list[Any]:
            selected = [tensor for tensor in outputs if tensor in noisy]
            return [probe.create_operator("ADD", [x, noise_inputs[x]], noisy[x], "AddOptions") for x in selected]

        operators = create_additions([image])
        for operator in probe.graph.operators:
            operator.inputs = [noisy.get(tensor, tensor) for tensor in operator.inputs]
            operators += [operator, *create_additions(operator.outputs)]
        signatures = self.model.signatureDefs
        named_outputs = (
            [(entry.name.decode(), entry.tensorIndex) for entry in signatures[0].outputs] if signatures else []
        )
        named_outputs = named_outputs or [(self.get_name(tensor), tensor) for tensor in self.graph.outputs]
        outputs = {name: noisy.get(tensor, tensor) for name, tensor in named_outputs}
        probe.graph.operators = operators
        probe.set_signature({str(tensor): tensor for tensor in (image, *noise_inputs.values())}, outputs)
        with quiet_stderr():
            interpreter = import_interpreter_module().Interpreter(model_content=bytes(probe), num_threads=1)
            interpreter.allocate_tensors()

        def run_perturbed(sample: np.ndarray, noise: Mapping[int, np.ndarray]) -> Tensors:
            interpreter.tensor(image)()[...] = sample
            for tensor, noise_input in noise_inputs.items():
                interpreter.tensor(noise_input)()[...] = noise.get(tensor, 0)
            interpreter.invoke()
            return {name: interpreter.get_tensor(tensor).astype(np.float32) for name, tensor in outputs.items()}

        return run_perturbed

    def add_tensor(self, shape: Sequence[int]) -> int:
        """Adds a float32 tensor, and returns its index."""
        tensor = schema.TensorT()
        tensor.name, tensor.shape, tensor.hasRank = f"added_{len(self.graph.tensors)}".encode(), list(shape), True
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add_constant(self, values: np.ndarray) -> int:
        """Adds a constant tensor, and returns its index."""
        index, buffer = self.add_tensor(values.shape), schema.BufferT()
        buffer.data = np.frombuffer(values.tobytes(), np.uint8)
        self.model.buffers.append(buffer)
        tensor = self.graph.tensors[index]
        tensor.buffer, tensor.type = len(self.model.buffers) - 1, _TENSOR_TYPES[values.dtype.name]
        return index

    def create_operator(
        self, kind: str, inputs: Sequence[int], output: int, options: str | None = None, version: int = 1, **fields: Any
    ) -> Any:
        """Creates an operator, which the caller inserts into `graph.operators`.

        Args:
            kind: The builtin name, such as "ADD".
            inputs: The input tensors.
            output: The output tensor.
            options: The name of the operator's options table in the schema, such as "AddOptions".
            version: The operator's version.
            **fields: Values for the options table.

        Returns:
            The schema's operator object.
        """
        code = schema.OperatorCodeT()
        code.builtinCode, code.version = getattr(schema.BuiltinOperator, kind), version
        code.deprecatedBuiltinCode = min(code.builtinCode, _MAX_DEPRECATED_CODE)
        codes = self.model.operatorCodes
        if not any(vars(known) == vars(code) for known in codes):
            codes.append(code)
        operator = schema.OperatorT()
        operator.opcodeIndex = next(index for index, known in enumerate(codes) if vars(known) == vars(code))
        operator.inputs, operator.outputs = list(inputs), [output]
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operator.builtinOptions = getattr(schema, f"{options}T")()
            vars(operator.builtinOptions).update(fields)
        return operator

    def transpose_input(self, tensor: int, axes: Sequence[int]) -> int:
        """Returns a new input tensor whose transpose by `axes` feeds `tensor`."""
        if list(axes) == sorted(axes):
            return tensor
        new_input = self.add_tensor(np.take(self.get_shape(tensor), np.argsort(axes)).tolist())
        self.graph.operators.insert(0, self._create_transpose(new_input, tensor, axes))
        return new_input

    def transpose_output(self, tensor: int, axes: Sequence[int]) -> int:
        """Returns a new tensor that holds the transpose of `tensor` by `axes`."""
        if list(axes) == sorted(axes):
            return tensor
        new_output = self.add_tensor(np.take(self.get_shape(tensor), axes).tolist())
        self.graph.operators.append(self._create_transpose(tensor, new_output, axes))
        return new_output

    def _create_transpose(self, source: int, target: int, axes: Sequence[int]) -> Any:
        tensors = self.graph.tensors
        # The newly added tensor still has type 0, float32.
        tensors[source].type = tensors[target].type = max(tensors[source].type, tensors[target].type)
        return self.create_operator("TRANSPOSE", [source, self.add_constant(np.array(axes, np.int32))], target)

    def set_signature(self, inputs: dict[str, int], outputs: dict[str, int]) -> None:
        """Sets the graph's input and output tensors, and their names in the default signature."""

        def create_entry(name: str, tensor: int) -> Any:
            entry = schema.TensorMapT()
            entry.name, entry.tensorIndex = name.encode(), tensor
            return entry

        signature = schema.SignatureDefT()
        signature.signatureKey = b"serving_default"
        signature.inputs = [create_entry(name, tensor) for name, tensor in inputs.items()]
        signature.outputs = [create_entry(name, tensor) for name, tensor in outputs.items()]
        self.graph.inputs, self.graph.outputs = list(inputs.values()), list(outputs.values())
        self.model.signatureDefs = [signature]

    def set_range(self, tensor: int, low: float, high: float) -> None:
        """Records the calibrated range from which the quantizer derives the tensor's scale."""
        parameters = self.graph.tensors[tensor].quantization = schema.QuantizationParametersT()
        parameters.min, parameters.max = [low], [high]

    def convert_weights_to_fp16(self) -> None:
        """Stores the weights as float16. LiteRT converts them to float32 once, when it loads the file."""
        inputs = {tensor for operator in self.graph.operators for tensor in operator.inputs if self.is_float(tensor)}
        dequantizers = []
        for index, values in [(tensor, self.get_constant(tensor)) for tensor in sorted(inputs)]:
            if values is not None and values.size >= _MIN_FP16_ELEMENT_COUNT:
                tensor = self.graph.tensors[index]
                self.model.buffers[tensor.buffer], tensor.buffer = schema.BufferT(), 0
                stored = self.add_constant(values.astype(np.float16))
                dequantizers.append(self.create_operator("DEQUANTIZE", [stored], index, version=3))
        self.graph.operators = [*dequantizers, *self.graph.operators]

    def convert_weights_to_fp32(self) -> None:
        """Replaces each DEQUANTIZE of a float16 constant with a float32 constant."""
        operators = []
        constants: dict[int, int] = {}
        for operator in self.graph.operators:
            operator.inputs = [constants.get(tensor, tensor) for tensor in operator.inputs]
            values = self.get_constant(operator.inputs[0]) if self.get_operator_type(operator) == "DEQUANTIZE" else None
            if values is None:
                operators.append(operator)
            else:
                constants[operator.outputs[0]] = self.add_constant(values.astype(np.float32))
                self.model.buffers[self.graph.tensors[operator.inputs[0]].buffer] = schema.BufferT()
        self.graph.operators = operators

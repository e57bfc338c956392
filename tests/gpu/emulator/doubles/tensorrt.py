"""A test double for TensorRT, on onnxruntime and a real or emulated driver. TENSORRT_DOUBLE selects the version.

It offers only names that the real version has (test_bindings.py checks that), reports failure as the real one does,
and enforces the documented rules that the product could break. It does not test what TensorRT's parser accepts.
"""

import ctypes
import json
import os
import weakref
from enum import IntEnum

import numpy as np
import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

__version__ = os.environ.get("TENSORRT_DOUBLE", "10.3.0")
_MAJOR_VERSION = int(__version__.split(".")[0])
_HOST_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_NUMPY_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}
_failing_calls = set()  # names of calls in which a test injects a failure
_violations = []  # of rules that cannot be reported by a return value
_builds = []

DataType = IntEnum("DataType", ["FLOAT", "HALF", "UINT8"])
TensorIOMode = IntEnum("TensorIOMode", ["INPUT", "OUTPUT"])
MemoryPoolType = IntEnum("MemoryPoolType", ["WORKSPACE"])
BuilderFlag = IntEnum("BuilderFlag", ["TF32", "FP16", "INT8"] if _MAJOR_VERSION < 11 else ["TF32"])
NetworkDefinitionCreationFlag = IntEnum(
    "NetworkDefinitionCreationFlag", ["EXPLICIT_BATCH"] if _MAJOR_VERSION < 11 else ["STRONGLY_TYPED"], start=0
)


def _load_driver():
    return ctypes.CDLL("libcuda.so.1")


def _check_context(operation):
    context = ctypes.c_void_p()
    _load_driver().cuCtxGetCurrent(ctypes.byref(context))
    if not context:
        _violations.append(f"{operation} without a current context")


def _get_shape(value_info):
    return tuple(dimension.dim_value or -1 for dimension in value_info.type.tensor_type.shape.dim)


def init_libnvinfer_plugins(logger, namespace):
    return True


class Logger:
    ERROR = 1

    def __init__(self, min_severity):
        pass


class ITensor:
    name = shape = None


class INetworkDefinition:
    def get_input(self, index):
        tensor = ITensor()
        tensor.name = self._model.graph.input[index].name
        tensor.shape = _get_shape(self._model.graph.input[index])
        return tensor


class OnnxParser:
    num_errors = 0

    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        self._network._model = parsed = onnx.load_from_string(model)
        onnx.checker.check_model(parsed)
        self._errors = []
        if "parse" in _failing_calls:
            self._errors.append("injected failure")
        if not self._network._has_explicit_batch:
            self._errors.append("no explicit batch")
        self._errors += [
            f"No importer for {node.op_type}" for node in parsed.graph.node if "Integer" in node.op_type or node.domain
        ]
        self.num_errors = len(self._errors)
        return not self._errors

    def get_error(self, index):
        return self._errors[index]


class IOptimizationProfile:
    def set_shape(self, input, min, opt, max):
        assert (np.diff([min, opt, max], axis=0) >= 0).all()
        self._shapes = [min, opt, max]


class ITimingCache:
    def serialize(self):
        return memoryview(b"timings" + self._content)


class IBuilderConfig:
    def __init__(self):
        self._flags = set()
        self._profile = None
        self._cache = None

    def set_memory_pool_limit(self, pool, pool_size):
        pass

    def set_flag(self, flag):
        self._flags.add(flag.name)

    def add_optimization_profile(self, profile):
        self._profile = profile._shapes
        return 0

    def create_timing_cache(self, serialized_timing_cache):
        cache = ITimingCache()
        cache._content = bytes(serialized_timing_cache)
        return cache

    def set_timing_cache(self, cache, ignore_mismatch):
        self._cache = weakref.ref(cache)
        return cache._content[:7] in (b"", b"timings")


class Builder:
    def __init__(self, logger):
        _check_context("Builder")

    def create_network(self, flags):
        network = INetworkDefinition()
        network._has_explicit_batch = _MAJOR_VERSION >= 10 or flags & 1
        return network

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        model = network._model
        quantised = any(node.op_type == "QuantizeLinear" for node in model.graph.node)
        _builds.append({"model": model, "flags": config._flags, "timings": config._cache()._content})
        lacks_profile = -1 in network.get_input(0).shape and not config._profile
        if (
            lacks_profile
            or "build" in _failing_calls
            or (quantised and _MAJOR_VERSION < 11 and "INT8" not in config._flags)
        ):
            return None
        return memoryview(json.dumps([__version__, config._profile]).encode() + b"\n" + model.SerializeToString())


class Runtime:
    def __init__(self, logger):
        _check_context("Runtime")

    def deserialize_cuda_engine(self, serialized_engine):
        header, _, model = bytes(serialized_engine).partition(b"\n")
        if not header.startswith(f'["{__version__}"'.encode()):
            return None
        engine = ICudaEngine()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        engine._session = onnxruntime.InferenceSession(model, options)
        engine._profile = json.loads(header)[1]
        engine._tensors = {
            tensor.name: tensor for tensor in (*engine._session.get_outputs(), *engine._session.get_inputs())
        }
        engine._input = engine._session.get_inputs()[0]
        engine._runtime = weakref.ref(self)
        engine.num_io_tensors = len(engine._tensors)
        return engine


class ICudaEngine:
    num_io_tensors = 0

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name == self._input.name else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        types = {"tensor(float16)": DataType.HALF, "tensor(uint8)": DataType.UINT8}
        return types.get(self._tensors[name].type, DataType.FLOAT)

    def get_tensor_shape(self, name):
        return tuple(size if isinstance(size, int) else -1 for size in self._tensors[name].shape)

    def get_tensor_profile_shape(self, name, profile_index):
        return self._profile

    def create_execution_context(self):
        if "create_execution_context" in _failing_calls:
            return None
        context = IExecutionContext()
        context._engine = weakref.ref(self)
        context._addresses = {}
        context._revision = 0  # incremented by every change that invalidates enqueued work
        context._shapes = {}
        context._callbacks = []
        context._host_buffers = {}
        return context

    def __del__(self):
        _check_context("destroying an engine")
        if self._runtime() is None:
            _violations.append("an engine outlived its runtime")


class IExecutionContext:
    def set_input_shape(self, name, shape):
        engine = self._engine()
        min_shape, _, max_shape = engine._profile or [engine.get_tensor_shape(name)] * 3
        if not (np.less_equal(min_shape, shape).all() and np.less_equal(shape, max_shape).all()):
            return False
        self._shape = tuple(shape)
        self._revision += 1
        return True

    def get_tensor_shape(self, name):
        engine = self._engine()
        if self._shape not in self._shapes:
            outputs = engine._session.run(
                None, {engine._input.name: np.zeros(self._shape, _NUMPY_TYPES[engine._input.type])}
            )
            self._shapes[self._shape] = dict(zip(engine._tensors, (output.shape for output in outputs), strict=False))
        return self._shapes[self._shape][name]

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        self._revision += 1
        return type(memory) is int and memory % 256 == 0 and "set_tensor_address" not in _failing_calls

    def execute_async_v3(self, stream_handle):
        engine = self._engine()
        stream = ctypes.c_void_p(stream_handle)
        revision = self._revision
        self_reference = weakref.ref(self)
        if "execute" in _failing_calls or self._addresses.keys() != engine._tensors.keys():
            return False
        # As DLA layers and embedded NMS do: an engine that waits on its stream cannot be captured.
        if "capture" in _failing_calls and _load_driver().cuStreamSynchronize(stream):
            return False
        if "silent_capture" in _failing_calls and revision == getattr(self, "_state_to_fail", None):
            self._state_to_fail = -1
            return False
        self._state_to_fail = getattr(self, "_state_to_fail", revision)
        self._callbacks.append(_HOST_FUNCTION(lambda _: self_reference()._run_inference(revision)))
        statuses = []
        # All buffers are allocated before the first copy is enqueued. The input comes first, then the outputs.
        for name, array in [(name, self._get_host_buffer(name)) for name in reversed(engine._tensors)]:
            host, device = ctypes.c_void_p(array.ctypes.data), ctypes.c_void_p(self._addresses[name])
            target, source = (host, device) if name == engine._input.name else (device, host)
            statuses.append(_load_driver().cuMemcpyAsync(target, source, ctypes.c_size_t(array.nbytes), stream))
            if name == engine._input.name:
                statuses.append(_load_driver().cuLaunchHostFunc(stream, self._callbacks[-1], None))
        return not any(statuses)

    def _get_host_buffer(self, name):
        """Return pinned memory for `name` at the current input shape: host functions cannot access device memory."""
        engine = self._engine()
        key = (name, self._shape)
        if key not in self._host_buffers:
            shape = self._shape if name == engine._input.name else self.get_tensor_shape(name)
            dtype = np.dtype(_NUMPY_TYPES[engine._tensors[name].type])
            address = ctypes.c_void_p()
            size_bytes = int(np.prod(shape)) * dtype.itemsize
            assert _load_driver().cuMemHostAlloc(ctypes.byref(address), ctypes.c_size_t(size_bytes), 0) == 0
            self._host_buffers[key] = np.ndarray(shape, dtype, (ctypes.c_char * size_bytes).from_address(address.value))
        return self._host_buffers[key]

    def _run_inference(self, revision):
        engine = self._engine()
        if revision != self._revision:
            _violations.append("work was run after its context had changed")
            return
        outputs = engine._session.run(None, {engine._input.name: self._get_host_buffer(engine._input.name)})
        for name, output in zip(engine._tensors, outputs, strict=False):
            self._get_host_buffer(name)[:] = output

    def __del__(self):
        _check_context("destroying an execution context")
        for array in self._host_buffers.values():
            _load_driver().cuMemFreeHost(ctypes.c_void_p(array.ctypes.data))
        if self._engine() is None:
            _violations.append("an execution context outlived its engine")

"""These tests run unchanged on a real GPU and on the emulator. Start them with `make test-gpu`."""

import ctypes
import gc
import sys

import pytest

from edge.inference.backends.tensorrt.device import Gpu

IS_EMULATED = hasattr(ctypes.CDLL("libcuda.so.1"), "emulator_get_counter")


def pytest_report_header():
    return "GPU: the emulator, under AddressSanitizer" if IS_EMULATED else f"GPU: {Gpu().name}"


@pytest.fixture(scope="session")
def session_gpu():
    gpu = Gpu()
    yield gpu
    gpu.close()


@pytest.fixture
def gpu(session_gpu):
    with session_gpu.activate_context():
        yield session_gpu
        gc.collect()


@pytest.fixture
def get_driver_counter():
    """Return a function that reads a counter of the emulated driver by name."""
    if not IS_EMULATED:
        pytest.skip("only the emulator counts calls")
    return lambda name: ctypes.CDLL("libcuda.so.1").emulator_get_counter(name.encode())


@pytest.fixture
def tensorrt(tmp_path, monkeypatch):
    module = pytest.importorskip("tensorrt")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield module
    gc.collect()
    if "_violations" in vars(module):
        violations = list(module._violations)
        module._violations.clear()
        module._failing_calls.clear()
        assert violations == []


@pytest.fixture
def tensorrt_double(tensorrt):
    if "_failing_calls" not in vars(tensorrt):
        pytest.skip("only the test double supports failure injection")
    return sys.modules["tensorrt"]

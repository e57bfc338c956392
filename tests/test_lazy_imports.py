"""Start-up cost: large libraries are imported only by the code that uses them."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("module", "deferred_modules"),
    [
        ("edge.tools.cli.main", {"numpy", "pydantic"}),
        ("edge.config.load", {"numba", "onnxruntime"}),
        ("edge.tools.operation.off_command", {"cv2", "numba"}),
        ("edge.pipeline.recordings", {"matplotlib", "onnx"}),
    ],
)
def test_large_libraries_are_imported_on_first_use(module, deferred_modules):
    command = [sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"]
    loaded_modules = set(subprocess.check_output(command, text=True).split())
    assert module in loaded_modules
    assert not deferred_modules & loaded_modules

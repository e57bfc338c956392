"""Importing and using edge.sources must leave an application's process-wide settings unchanged."""

import subprocess
import sys

import cv2
import numpy as np

# Runs in a new interpreter, since this one has already imported the package.
SCRIPT = """
import importlib, logging, os, pkgutil, signal, sys, warnings
from pathlib import Path

import cv2, pydantic, simplejpeg, yaml
from PIL import Image


def get_global_state():
    return {
        "environment": dict(os.environ),
        "warning filters": list(warnings.filters),
        "Pillow pixel limit": Image.MAX_IMAGE_PIXELS,
        "OpenCV threads": cv2.getNumThreads(),
        "root logger": (logging.root.level, list(logging.root.handlers)),
        "signal handlers": [signal.getsignal(number) for number in signal.valid_signals()],
    }


before = get_global_state()
import edge.sources

for module in pkgutil.walk_packages(edge.sources.__path__, "edge.sources."):
    importlib.import_module(module.name)
assert "av" not in sys.modules, "PyAV must be imported on first use"
assert edge.sources.image_files.read_image(Path(sys.argv[1])).shape == (48, 64, 3)
assert len(list(edge.sources.video.VideoReader(Path(sys.argv[1])).read_frames())) == 1
changed = [name for name, value in get_global_state().items() if value != before[name]]
assert not changed, changed
"""


def test_importing_and_reading_change_no_global_state(tmp_path):
    path = tmp_path / "a.jpg"  # FFmpeg reads it as a video of one frame
    cv2.imwrite(str(path), np.zeros((48, 64, 3), np.uint8))
    result = subprocess.run([sys.executable, "-c", SCRIPT, path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

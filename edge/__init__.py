"""Edge Grader: a produce grader made of a camera, a motor and valves.

`Grader` grades images, videos and a caller's own frames, and `run_line` runs a whole line. Names are imported on first
use, so that importing this package loads neither NumPy nor OpenCV.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from edge.core.errors import InputError
from edge.preprocessing.modes import MODES

_MODULES_BY_NAME = {
    "Feature": "edge.measurement.features",
    "FeatureContext": "edge.measurement.features",
    "FeatureExtractor": "edge.measurement.features",
    "Grader": "edge.pipeline.grader",
    "Item": "edge.core.item",
    "Observation": "edge.core.observation",
    "reconstruct": "edge.preprocessing.reconstruction",
    "register_extractor": "edge.measurement.registry",
    "run_line": "edge.runtime.api",
    "unregister_extractor": "edge.measurement.registry",
}
__all__ = [
    "MODES",
    "Feature",
    "FeatureContext",
    "FeatureExtractor",
    "Grader",
    "InputError",
    "Item",
    "Observation",
    "reconstruct",
    "register_extractor",
    "run_line",
    "unregister_extractor",
]

if TYPE_CHECKING:
    from edge.core.item import Item
    from edge.core.observation import Observation
    from edge.measurement.features import Feature, FeatureContext, FeatureExtractor
    from edge.measurement.registry import register_extractor, unregister_extractor
    from edge.pipeline.grader import Grader
    from edge.preprocessing.reconstruction import reconstruct
    from edge.runtime.api import run_line
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_MODULES_BY_NAME[name]), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

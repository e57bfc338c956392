"""The only module of the golden tests that imports undocumented names. Update it when those move.

The dict keys below are the golden files' names: keep them, and change only the attribute on the right.
"""

import json
from pathlib import Path
from unittest.mock import patch

import typer
from typer.testing import CliRunner

import edge
from edge.config.model import ModelConfig
from edge.control.sort_job import Outcome
from edge.inference.backends.tensorrt.engine_file import EngineFile
from edge.inference.spec import read_model_spec
from edge.tools.cli.main import app
from edge.tools.common.output import print_json
from edge.tools.profiling.results import load_result
from support import panel_server


def invoke_command(arguments):
    """Run `edge` with `arguments` in this process, and return the test runner's result."""
    with patch.object(print_json, "printed", False):  # it prints once per process
        return CliRunner().invoke(app, arguments, catch_exceptions=False)


def get_commands():
    """Return the commands by name."""
    return typer.main.get_command(app).commands


def get_outcomes():
    return [outcome.value for outcome in Outcome]


def list_runtime_sources():
    """Return the Python files of the runtime. The simulator is excluded: it repeats the names that it checks."""
    root = Path(edge.__file__).parent
    return [path for path in sorted(root.rglob("*.py")) if path.relative_to(root).parts[0] != "sim"]


def serve_panel(config_path):
    """Return a context manager for a stopped, simulated line with its panel on a loopback port.

    Its value has `port`, `journal_path` and `estop`, a mutable list of (start_s, end_s) intervals.
    A hanger line's second channel is always full.
    """
    return panel_server.serve_panel(config_path, time_scale=20)


def read_model_metadata(metadata, output_shape):
    spec = read_model_spec(metadata, (1, 3, "height", "width"), output_shape, ModelConfig())
    return {
        "names": spec.class_names,
        "imgsz": spec.trained_side_px,
        "stride": spec.stride_px,
        "channels": spec.channels,
        "rebuild": spec.reconstruction_order,
        "channel_order": spec.channel_order,
        "layout": spec.layout.name,
        "padding": spec.padding,
        "least_score": spec.min_score,
        "item_px": spec.item_size_range_px,
        "largest_label_px": spec.max_label_px,
    }


def read_engine_file(path):
    engine = EngineFile.read(path)
    return {
        "metadata": engine.metadata,
        "edge_build": engine.build_info.model_dump(by_alias=True),
        "model_config": engine.get_preprocessing_settings(),
        "plan": bytes(engine.plan).decode(),
    }


def read_benchmark_result(path):
    """Return the result as `edge bench --save` would write it again."""
    return json.loads(load_result(path).model_dump_json(by_alias=True))

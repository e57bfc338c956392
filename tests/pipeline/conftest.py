import json

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from edge.sources.video import VideoReader
from edge.tools.cli.main import app
from edge.tools.common.output import print_json
from support.footage import SyntheticClip


@pytest.fixture(scope="package")
def clip_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "clip.mp4"
    SyntheticClip(np.full(110, 14.0), travel="left", diameter_range_px=(30, 70)).write(path)
    return path


@pytest.fixture(scope="package")
def photo_path(clip_path):
    path = clip_path.with_name("photo.png")
    cv2.imwrite(str(path), next(VideoReader(clip_path).read_frames({60})).get_bgr())
    return path


@pytest.fixture
def run_command(monkeypatch):
    """Return a function that runs `edge ARGUMENTS --json` in this process, and returns the parsed output."""

    def run(*arguments):
        monkeypatch.setattr(print_json, "printed", False)
        result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    thread_count = cv2.getNumThreads()
    yield run
    cv2.setNumThreads(thread_count)

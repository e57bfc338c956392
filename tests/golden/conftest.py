import json
import time

import cv2
import pytest

from golden import internals, synthetic


@pytest.fixture(autouse=True)
def working_directory(tmp_path):
    """Run in a temporary directory that holds the synthetic configs and model, with UTC as the time zone."""
    for name, text in synthetic.CONFIGS.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    synthetic.write_disc_model(tmp_path / "discs.onnx")
    thread_count = cv2.getNumThreads()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        patch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield tmp_path
    time.tzset()
    cv2.setNumThreads(thread_count)


@pytest.fixture
def run_json():
    """Return a function that runs `edge COMMAND_LINE --json` in this process and parses its output."""

    def run_command(command_line, exit_codes=(0,)):
        result = internals.invoke_command([*command_line.split(), "--json"])
        assert result.exit_code in exit_codes, result.output
        return json.loads(result.stdout)

    return run_command

"""Every numeric option rejects non-finite, negative and huge values with exit code 2."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from edge.config.bundled import get_bundled_configs
from support.cli_parameters import invoke_cli, list_parameters
from support.footage import SyntheticClip
from support.journals import open_journal_with_lots

INVALID_VALUES = {int: ["-1", str(2**63), str(10**400)], float: ["nan", "inf", "-inf", "-1", "1e300"]}
# Each is valid without the option under test, or fails with a message that does not name it.
BASE_ARGUMENTS = {
    "grade": "belt.mp4",
    "detect": "photo.png",
    "run": "sim-belt",
    "growth": "line.sqlite",
    "archive": "line.sqlite old.sqlite",
    "calibrate": "camera line.yaml --square-mm 25 --board-mm 3",
    "split": "data out",
    "train": "data",
    "study": "data",
}
NUMERIC_OPTIONS = [
    (command, name, numeric_type)
    for command, name, types, _ in list_parameters()
    for numeric_type in types & INVALID_VALUES.keys()
]


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    SyntheticClip(np.full(12, 9.0)).write(directory / "belt.mp4")
    cv2.imwrite(str(directory / "photo.png"), np.zeros((64, 64), np.uint8))
    open_journal_with_lots(directory / "line.sqlite", 2, 2).close(1)
    (directory / "line.yaml").write_text(get_bundled_configs()["sim-belt"].read_text())
    return directory


@pytest.fixture(autouse=True)
def enter_input_directory(input_directory, monkeypatch):
    monkeypatch.chdir(input_directory)


@pytest.mark.parametrize(("command", "name", "numeric_type"), NUMERIC_OPTIONS)
def test_invalid_number_is_rejected_by_name(command, name, numeric_type):
    flag = f"--{name.replace('_', '-')}"
    for value in INVALID_VALUES[numeric_type]:
        result = invoke_cli(f"{command} {BASE_ARGUMENTS.get(command, '')} {flag}={value}")
        assert result.exit_code == 2, (value, result.output)
        assert flag in result.output or name in result.output, (value, result.output)
        assert "No such option" not in result.output


@pytest.mark.parametrize("value", ["-1", str(2**63), "9" * 5000, "\u00b2"], ids=lambda value: value[:20])
def test_report_rejects_an_out_of_range_lot_number(value):
    assert invoke_cli(f"report line.sqlite --lot={value}").exit_code == 2


def test_archive_accepts_the_largest_keep_count():
    result = invoke_cli(f"archive line.sqlite old.sqlite --keep {2**63 - 1}")
    assert (result.exit_code, Path("old.sqlite").exists()) == (0, False)

"""Interpreter selection by scripts/create-venv, with shell scripts in place of interpreters."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PINNED = (ROOT / ".python-version").read_text().strip()
TOO_NEW = f"3.{int(PINNED[2:]) + 1}"


def write_interpreter(path, version, has_ensurepip=True):
    """Write an interpreter that reports `version`, and whose `-m venv` records it."""
    setup = f"import sys; sys.version_info = (3, {version[2:]}); sys.modules['ensurepip'] = {has_ensurepip} or None"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f'#!/bin/sh\n[ "$1" = -c ] && exec "{sys.executable}" -S -c "{setup}; $2"\n'
        f'mkdir -p "$3" && echo {version} > "$3/pyvenv.cfg"\n'
    )
    path.chmod(0o755)


@pytest.fixture
def create_venv(tmp_path):
    (tmp_path / "bin").mkdir()
    for program in ("cat", "dirname", "mkdir", "rm"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))

    def run():
        environment = {"PATH": f"{tmp_path / 'bin'}:{tmp_path / 'system'}"}
        command = [ROOT / "scripts" / "create-venv", tmp_path / "venv"]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("interpreters", "expected"),
    [
        ({"bin/python3": TOO_NEW, f"bin/python{PINNED}": PINNED, "bin/python3.12": "3.12"}, PINNED),
        ({"bin/python3": "3.10", "bin/python3.12": "3.12"}, "3.10"),
        ({"bin/python3": TOO_NEW, "bin/python3.12": "3.12", "bin/python3.10": "3.10"}, "3.12"),
        ({"bin/python3": TOO_NEW, "system/python3": "3.11"}, "3.11"),
    ],
)
def test_the_pinned_version_is_preferred_to_a_supported_one(tmp_path, create_venv, interpreters, expected):
    for name, version in interpreters.items():
        write_interpreter(tmp_path / name, version)
    assert create_venv().returncode == 0
    assert (tmp_path / "venv" / "pyvenv.cfg").read_text().strip() == expected


@pytest.mark.parametrize(
    ("version", "has_ensurepip", "expected"),
    [(TOO_NEW, True, f"install Python {PINNED}"), ("3.9", True, "install Python"), ("3.10", False, "python3-venv")],
)
def test_without_a_usable_python_one_line_says_what_to_install(tmp_path, create_venv, version, has_ensurepip, expected):
    write_interpreter(tmp_path / "bin" / "python3", version, has_ensurepip)
    result = create_venv()
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert expected in result.stderr


@pytest.mark.parametrize(("existing", "expected"), [(TOO_NEW, PINNED), ("3.11", "3.11")])
def test_only_an_unsupported_environment_is_replaced(tmp_path, create_venv, existing, expected):
    write_interpreter(tmp_path / "bin" / "python3", PINNED)
    for name in ("python", "pip"):
        write_interpreter(tmp_path / "venv" / "bin" / name, existing)
    (tmp_path / "venv" / "pyvenv.cfg").write_text(existing)
    assert create_venv().returncode == 0
    assert (tmp_path / "venv" / "pyvenv.cfg").read_text().strip() == expected

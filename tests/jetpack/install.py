"""Follows the installation steps of docs/jetson.md on a replica of JetPack 6's Python. Run it with Python 3.10.

Usage: install.py WORK_DIRECTORY. The environment is left in WORK_DIRECTORY/clone/.venv.

As on Ubuntu 22.04, the replica has setuptools 59.6 among its system packages and seeds environments with pip 22.0.2.
`sudo` does nothing, and pycuda is compiled against the CUDA toolkit and the emulator's libcuda.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests" / "gpu"))

import run as gpu_emulator  # noqa: E402

UBUNTU_PACKAGES = ("pip==22.0.2", "setuptools==59.6.0")


def write_script(path, text):
    path.write_text(f"#!/bin/sh\nset -e\n{text}\n")
    path.chmod(0o755)


def create_system_python(prefix):
    """Create a Python prefix that shares this standard library and has its own site-packages."""
    library_directory = prefix / "lib" / "python3.10"
    (library_directory / "site-packages").mkdir(parents=True)
    for entry in Path(sysconfig.get_path("stdlib")).iterdir():
        if entry.name != "site-packages":
            (library_directory / entry.name).symlink_to(entry)
    (prefix / "include").symlink_to(Path(sysconfig.get_path("include")).parent)
    (prefix / "bin").mkdir()
    python = shutil.copy(Path(sys.executable).resolve(), prefix / "bin" / "python3.10")
    pip_install = [sys.executable, "-m", "pip", "install", "--quiet"]
    subprocess.run([*pip_install, "--target", library_directory / "site-packages", *UBUNTU_PACKAGES], check=True)
    write_script(prefix / "bin" / "sudo", "")
    write_script(
        prefix / "bin" / "python3",
        f'"{python}" "$@"\n'
        "for directory; do :; done\n"
        f'[ "$2" != venv ] || "$directory/bin/python" -m pip install --quiet {" ".join(UBUNTU_PACKAGES)}',
    )


def copy_working_tree(destination):
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, destination / name)


def configure_pycuda_build(home_directory):
    home_directory.mkdir()
    gpu_emulator.build_driver(home_directory)
    (home_directory / ".aksetup-defaults.py").write_text(
        f"CUDADRV_LIB_DIR = [{str(home_directory)!r}]\nCUDA_ENABLE_CURAND = False\nCXXFLAGS = ['-O0', '-g0']\n"
    )


def main(work_directory):
    if sys.version_info[:2] != (3, 10):
        sys.exit(f"JetPack 6 has Python 3.10, but this is {sys.version.split()[0]}. Set PYTHON_3_10.")
    shutil.rmtree(work_directory, ignore_errors=True)
    create_system_python(work_directory / "system")
    copy_working_tree(work_directory / "clone")
    configure_pycuda_build(work_directory / "home")
    environment = os.environ | {
        "PATH": f"{work_directory / 'system' / 'bin'}:{os.environ['PATH']}",
        "HOME": str(work_directory / "home"),
        "XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME", str(Path.home() / ".config")),  # pip's configuration
        "PIP_QUIET": "1",
    }

    def run_steps(steps, **options):
        return subprocess.run(["bash", "-ec", steps], cwd=work_directory / "clone", env=environment, **options)

    # The replica must have the fault that the steps avoid.
    without_upgrade = "python3 -m venv --system-site-packages ../old-pip && ../old-pip/bin/pip install --no-deps ."
    result = run_steps(without_upgrade, capture_output=True, text=True)
    if result.returncode == 0 or "setuptools 59.6.0 is too old" not in result.stderr:
        sys.exit(f"Expected pip 22.0.2 to be refused with advice, but got:\n{result.stdout}{result.stderr}")

    manual = (ROOT / "docs" / "jetson.md").read_text()
    documented_steps = re.search(r"Install\n\n```sh\n(.*?)```", manual, re.DOTALL)[1]
    run_steps(f"{documented_steps}\ncd .. && edge --version && edge simulate --seconds 2", check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())

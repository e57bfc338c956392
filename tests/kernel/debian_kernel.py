"""Unpack Debian's kernel without installing it, and build gpio-sim (which Debian omits) and pwm_sim for it."""

import fcntl
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

MODULES = ("virtio_pci", "9pnet_virtio", "9p", "overlay", "gpio-sim", "pwm_sim", "vivid")
SOURCES = ("drivers/gpio/gpio-sim.c", "drivers/gpio/gpiolib.h", "kernel/irq/irq_sim.c")


def run_command(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def prepare_kernel(cache):
    """Return a directory with `vmlinuz`, and `modules/` numbered in load order. Build it unless it is cached."""
    cache.mkdir(parents=True, exist_ok=True)
    directory = cache / "-".join(MODULES)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not directory.exists():
            with tempfile.TemporaryDirectory(dir=cache) as work_directory:
                build_kernel(Path(work_directory)).rename(directory)
    return directory


def build_kernel(work_directory):
    match = re.search(r"linux-image-((\d+\.\d+)\S*)-amd64", run_command("apt-cache", "depends", "linux-image-amd64"))
    if not match:
        raise SystemExit("apt knows no linux-image-amd64. These tests need Debian 12 on x86-64, after apt-get update.")
    version, series = match.groups()
    release, root = f"{version}-amd64", work_directory / "root"
    print(f"Fetching Linux {release} and building gpio-sim, once.", flush=True)
    headers = [f"linux-headers-{release}", f"linux-headers-{version}-common", f"linux-kbuild-{series}"]
    run_command("apt-get", "download", f"linux-image-{release}", f"linux-source-{series}", *headers, cwd=work_directory)
    for package in work_directory.glob("*.deb"):
        run_command("dpkg-deb", "--extract", package, root)
    build_gpio_sim(root, version, series)
    run_command("depmod", "--basedir", root, release)

    output_directory = work_directory / "ready"
    (output_directory / "modules").mkdir(parents=True)
    shutil.copy(root / f"boot/vmlinuz-{release}", output_directory / "vmlinuz")
    dependencies = run_command(
        "modprobe", "--dirname", root, "--set-version", release, "--show-depends", "--all", *MODULES
    )
    for index, module in enumerate(dict.fromkeys(re.findall(r"^insmod (\S+)", dependencies, re.MULTILINE))):
        shutil.copy(module, output_directory / "modules" / f"{index:02}-{Path(module).name}")
    return output_directory


def build_gpio_sim(root, version, series):
    sources, directory = root / "usr/src", root / f"lib/modules/{version}-amd64/extra"
    directory.mkdir()
    members = [f"linux-source-{series}/{name}" for name in SOURCES]
    archive = sources / f"linux-source-{series}.tar.xz"
    run_command("tar", "-xf", archive, "--use-compress-program=xz -T0", "--strip-components=3", *members, cwd=directory)
    # irq_sim is designed to be built in, and calls a function that is not exported to modules.
    irq_sim = re.sub(r"handle_simple_irq\(.*\);", "generic_handle_irq(irqnum);", (directory / "irq_sim.c").read_text())
    (directory / "irq_sim.c").write_text(f'#include <linux/module.h>\n{irq_sim}\nMODULE_LICENSE("GPL");\n')
    (directory / "Kbuild").write_text("obj-m := irq_sim.o gpio-sim.o pwm_sim.o\n")
    shutil.copy(Path(__file__).with_name("pwm_sim.c"), directory)
    headers = sources / f"linux-headers-{version}-amd64"
    (headers / "Makefile").write_text(f"include {sources}/linux-headers-{version}-common/Makefile\n")
    run_command("make", "--jobs=2", "-C", headers, f"M={directory}", "modules")

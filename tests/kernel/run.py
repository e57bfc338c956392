"""Run this directory's tests on a real Linux kernel under QEMU, with this Python. Arguments go to pytest.

The guest has no network, and sees the host's files read-only; what it writes stays in its memory. The kernel is kept
in build/kernel, or in the directory that EDGE_KERNEL_CACHE names.
"""

import compileall
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from debian_kernel import prepare_kernel

TEST_DIRECTORY = Path(__file__).resolve().parent
ROOT = TEST_DIRECTORY.parents[1]
PROGRAMS = ("qemu-system-x86_64", "busybox", "cpio", "depmod", "gcc", "make", "xz")
PACKAGES = "qemu-system-x86 busybox-static cpio kmod gcc make xz-utils libelf1"
NUMBA_TARGET = {"NUMBA_CPU_NAME": "generic"}  # so that the host and the guest share compiled code
TIMEOUT_S = 900
INIT = """#!/busybox sh
/busybox mkdir /bin /host /memory /new
/busybox --install -s /bin
for module in /modules/*; do
    case $module in *-vivid.ko) cp $module /vivid.ko ;; *) insmod $module ;; esac
done
share="-t 9p -o trans=virtio,version=9p2000.L,msize=512000"
mount $share,ro,cache=loose host /host
mount -t tmpfs memory /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/host,upperdir=/memory/upper,workdir=/memory/work root /new
mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t configfs configfs /new/sys/kernel/config
mount -t devtmpfs dev /new/dev
mount -t tmpfs run /new/run
mkdir /new/dev/shm /new/run/lock /new/run/result /new/run/cache
mount $share result /new/run/result
mount $share cache /new/run/cache
cp /vivid.ko /new/run
chroot /new /bin/sh /run/result/command
poweroff -f
"""


def write_initramfs(kernel, work_directory):
    tree = work_directory / "initramfs"
    shutil.copytree(kernel / "modules", tree / "modules")
    shutil.copy(shutil.which("busybox"), tree)
    (tree / "init").write_text(INIT)
    (tree / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
    archive = ["cpio", "--quiet", "--create", "--format=newc", "--file", work_directory / "initrd"]
    subprocess.run(archive, input=names, text=True, cwd=tree, check=True)


def create_guest_command(arguments):
    if not any(Path(argument.split("::")[0]).exists() for argument in arguments):
        arguments = [str(TEST_DIRECTORY), *arguments]
    environment = {
        "EDGE_KERNEL_TESTS": "1",
        "PATH": os.environ["PATH"],
        "HOME": "/run",
        "LANG": "C.UTF-8",
        "TERM": "dumb",
        "COLUMNS": "120",
        "NUMBA_CACHE_DIR": "/run/cache",  # persists between runs, since compiling in the guest takes minutes
        **NUMBA_TARGET,
        "OPENBLAS_NUM_THREADS": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # imports are about 15 times slower under emulation
    }
    settings = [f"{name}={value}" for name, value in environment.items()]
    pytest = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", f"--confcutdir={TEST_DIRECTORY}", *arguments]
    command = shlex.join(["env", *settings, *pytest])
    return f"cd {shlex.quote(str(Path.cwd()))} && {command} < /dev/null\necho $? > /run/result/status\n"


def compile_kernels(guest_cache):
    """Fill the guest's Numba cache on the host, which is about 15 times faster."""
    environment = {**os.environ, **NUMBA_TARGET, "NUMBA_CACHE_DIR": str(guest_cache)}
    command = [sys.executable, "-m", "edge.tools", "simulate", "--seconds", "0.3"]
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)


def boot_guest(kernel, work_directory, guest_cache):
    def create_share_arguments(tag, path, *options):
        path = str(path).replace(",", ",,")
        return "-virtfs", ",".join([f"local,path={path},mount_tag={tag},security_model=none", *options])

    command = [
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", "2048", "-smp", "1", "-no-reboot"),
        *("-nodefaults", "-display", "none", "-serial", "stdio", "-kernel", kernel / "vmlinuz"),
        *("-initrd", work_directory / "initrd", "-append", "console=ttyS0 quiet loglevel=3 panic=-1 mitigations=off"),
        *create_share_arguments("host", "/", "readonly=on", "multidevs=remap"),
        *create_share_arguments("result", work_directory),
        *create_share_arguments("cache", guest_cache),
    ]
    try:
        subprocess.run(command, stdin=subprocess.DEVNULL, timeout=TIMEOUT_S)
    except subprocess.TimeoutExpired:
        sys.exit(f"The virtual machine was still running after {TIMEOUT_S} s.")


def main(arguments):
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        sys.exit(f"The kernel tests need {', '.join(missing)}. On Debian 12: apt-get install {PACKAGES}")
    cache = Path(os.environ.get("EDGE_KERNEL_CACHE", ROOT / "build" / "kernel")).resolve()
    kernel = prepare_kernel(cache)
    (cache / "guest").mkdir(exist_ok=True)
    for package in ("edge", "tools"):
        compileall.compile_dir(ROOT / package, quiet=1)
    compile_kernels(cache / "guest")
    with tempfile.TemporaryDirectory() as name:
        work_directory = Path(name)
        write_initramfs(kernel, work_directory)
        (work_directory / "command").write_text(create_guest_command(arguments))
        boot_guest(kernel, work_directory, cache / "guest")
        if not (work_directory / "status").exists():
            sys.exit("The virtual machine stopped before pytest had finished.")
        return int((work_directory / "status").read_text())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

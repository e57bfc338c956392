"""Run the GPU tests: on the real driver if there is one, otherwise on the emulator. Arguments go to pytest.

Without a GPU it needs g++ and the CUDA toolkit, and builds the real pycuda against an emulated libcuda, once.
"""

import ctypes
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

TEST_DIRECTORY = Path(__file__).resolve().parent
EMULATOR_DIRECTORY = TEST_DIRECTORY / "emulator"
BUILD_DIRECTORY = TEST_DIRECTORY.parents[1] / "build" / "gpu"
CUDA_HOME = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
PYCUDA_REQUIREMENT = "pycuda==2026.1"
ASAN_OPTIONS = "detect_leaks=0:alloc_dealloc_mismatch=0:malloc_context_size=2"


def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def build_driver(output_directory):
    """Compile the emulated libcuda. Functions that it does not implement return CUDA_ERROR_NOT_SUPPORTED."""
    header = subprocess.check_output(["gcc", "-E", CUDA_HOME / "include/cuda.h"], text=True)
    names = sorted(
        set(re.findall(r"CUresult\s+(cu\w+)\s*\(", header))
        | {"cuProfilerInitialize", "cuProfilerStart", "cuProfilerStop"}
    )
    (output_directory / "stubs.c").write_text(
        "".join(f"__attribute__((weak)) int {name}() {{ return 801; }}\n" for name in names)
    )
    options = [
        "-O1",
        "-shared",
        "-fPIC",
        f"-I{CUDA_HOME}/include",
        "-Wl,-soname,libcuda.so.1",
        "-o",
        output_directory / "libcuda.so.1",
    ]
    subprocess.run(
        ["g++", *options, EMULATOR_DIRECTORY / "driver.cpp", "-x", "c", output_directory / "stubs.c"], check=True
    )
    shutil.copy(output_directory / "libcuda.so.1", output_directory / "libcuda.so")


def build_pycuda(site_directory):
    settings = {
        "CUDA_ROOT": str(CUDA_HOME),
        "CUDADRV_LIB_DIR": [str(BUILD_DIRECTORY)],
        "CUDA_ENABLE_CURAND": False,
        "CXXFLAGS": ["-O0", "-g0"],
    }
    siteconf = "".join(f"{key} = {value!r}\n" for key, value in settings.items())
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "download", "--no-deps", "--dest", BUILD_DIRECTORY, PYCUDA_REQUIREMENT], check=True)
    source = next(BUILD_DIRECTORY.glob("pycuda-*.tar.gz"))
    shutil.unpack_archive(source, BUILD_DIRECTORY)
    source_directory = BUILD_DIRECTORY / source.name.removesuffix(".tar.gz")
    (source_directory / "siteconf.py").write_text(siteconf)
    subprocess.run(
        [
            *pip,
            "install",
            "--target",
            site_directory,
            "--no-deps",
            source_directory,
            "pytools",
            "platformdirs",
            "siphash24",
        ],
        check=True,
    )


def prepare_emulator():
    """Build the emulator and pycuda, and return the environment variables that select them."""
    site_directory = BUILD_DIRECTORY / f"site-{sys.implementation.cache_tag}"
    (BUILD_DIRECTORY / "cache").mkdir(parents=True, exist_ok=True)
    build_driver(BUILD_DIRECTORY)
    if not (site_directory / "pycuda").exists():
        build_pycuda(site_directory)
    preloaded_libraries = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    return {
        "LD_LIBRARY_PATH": str(BUILD_DIRECTORY),
        "LD_PRELOAD": " ".join(preloaded_libraries),
        "ASAN_OPTIONS": f"{ASAN_OPTIONS}:log_path={BUILD_DIRECTORY}/asan",
        "PATH": f"{EMULATOR_DIRECTORY}:{os.environ['PATH']}",
        "PYCUDA_CACHE_DIR": str(BUILD_DIRECTORY / "cache"),
        "PYTHONPATH": f"{site_directory}:{EMULATOR_DIRECTORY / 'doubles'}",
    }


if __name__ == "__main__":
    environment = dict(os.environ)
    if has_gpu():
        if not importlib.util.find_spec("pycuda"):
            sys.exit("This machine has a GPU. Install pycuda to test on it: see docs/jetson.md.")
        if not importlib.util.find_spec("tensorrt"):
            print("TensorRT is not installed: using its test double.", flush=True)
            environment["PYTHONPATH"] = os.pathsep.join(
                filter(None, [environment.get("PYTHONPATH"), str(EMULATOR_DIRECTORY / "doubles")])
            )
    elif (CUDA_HOME / "include/cuda.h").exists():
        environment.update(prepare_emulator())
    else:
        sys.exit(f"The GPU tests need a GPU, or the CUDA toolkit in {CUDA_HOME} (set CUDA_HOME) to emulate one.")
    arguments = (
        sys.argv[1:]
        if any(Path(argument.split("::")[0]).exists() for argument in sys.argv[1:])
        else [TEST_DIRECTORY, *sys.argv[1:]]
    )
    status = subprocess.run([sys.executable, "-m", "pytest", "-o", "addopts=", *arguments], env=environment).returncode
    for report in BUILD_DIRECTORY.glob("asan.*"):
        if "ERROR" in (text := report.read_text()):
            print(text[:4000])
        report.unlink()
    sys.exit(status)

"""Check the TensorRT test double, name by name, against NVIDIA's real Python bindings.

The bindings are proprietary, so they are fetched and never committed. They import against stub libraries, which is
enough to read every class, enum and signature. The product can use only what the double offers, so this covers it too.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

BUILD_DIRECTORY = Path(__file__).resolve().parents[2] / "build" / "gpu"
WHEELS = {
    "8.6.1": "tensorrt-bindings==8.6.1",
    "10.3.0": "tensorrt-cu12-bindings==10.3.0",
    "11.4.0": "tensorrt-cu12-bindings==11.4.0.106",
}
ENV_WITHOUT_ASAN = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
DESCRIBE_DOUBLE_SCRIPT = """
import enum, inspect, json, tensorrt
def get_parameters(value):
    if inspect.isfunction(value):
        return [name for name in inspect.signature(value).parameters if name != "self"]
names = {}
for name, value in vars(tensorrt).items():
    if name[0] != "_" and getattr(value, "__module__", "") == "tensorrt":
        names[name] = get_parameters(value)
        members = value.__members__ if isinstance(value, enum.EnumMeta) else vars(value)
        for member in members:
            if member[0] != "_" or (member == "__init__" and get_parameters(members[member])):
                names[f"{name}.{member}"] = get_parameters(members[member])
print(json.dumps(names))
"""
DESCRIBE_BINDINGS_SCRIPT = """
import json, operator, sys, tensorrt_bindings
def get_docstring(name):
    try:
        return str(operator.attrgetter(name)(tensorrt_bindings).__doc__)
    except AttributeError:
        return None
print(json.dumps({name: get_docstring(name) for name in json.load(sys.stdin)}))
"""


def install_bindings(version):
    """Install the bindings of `version` with stub libraries, once, and return their directory."""
    directory = BUILD_DIRECTORY / f"tensorrt-{version}-{sys.implementation.cache_tag}"
    if not (directory / "ready").exists():
        shutil.rmtree(directory, ignore_errors=True)
        subprocess.run(
            [sys.executable, "-m", "pip", "-q", "install", "--no-deps", "--target", directory, WHEELS[version]],
            check=True,
            env=ENV_WITHOUT_ASAN,
        )
        library = next(directory.glob("tensorrt_bindings/*.so"))
        undefined = subprocess.check_output(["nm", "-D", "-u", library], text=True, env=ENV_WITHOUT_ASAN)
        symbols = [
            name
            for name in re.findall(r" U (\w+)", undefined)
            if re.search("(?i)infer|onnx|parser|plugin|^get|^create|^cuda", name)
        ]
        stub = "".join(
            f"long {name}() {{ return 0; }}\n" for name in symbols if not name.startswith(("Py", "_Py", "getenv"))
        )
        for name in re.findall(
            r"\[(lib(?:nv|cu)\S+)\]",
            subprocess.check_output(["readelf", "-d", library], text=True, env=ENV_WITHOUT_ASAN),
        ):
            subprocess.run(
                ["gcc", "-w", "-shared", "-fPIC", "-xc", "-", "-o", directory / name],
                input=stub,
                text=True,
                check=True,
                env=ENV_WITHOUT_ASAN,
            )
        (directory / "ready").touch()
    return directory


@pytest.mark.skipif(
    platform.machine() != "x86_64" or sys.version_info >= (3, 12), reason="8.6 has wheels for x86-64, up to Python 3.11"
)
@pytest.mark.parametrize("version", WHEELS)
def test_double_matches_the_names_and_signatures_of_the_bindings(version):
    doubles_directory = str(Path(__file__).parent / "emulator/doubles")
    double_api = subprocess.check_output(
        [sys.executable, "-c", DESCRIBE_DOUBLE_SCRIPT],
        env={**ENV_WITHOUT_ASAN, "TENSORRT_DOUBLE": version, "PYTHONPATH": doubles_directory},
    )
    directory = str(install_bindings(version))
    real_api = subprocess.check_output(
        [sys.executable, "-c", DESCRIBE_BINDINGS_SCRIPT],
        input=double_api,
        env={**ENV_WITHOUT_ASAN, "PYTHONPATH": directory, "LD_LIBRARY_PATH": directory},
    )
    double_api, real_api = json.loads(double_api), json.loads(real_api)
    assert len(double_api) > 50
    assert [name for name in double_api if real_api[name] is None] == []
    for name, parameters in double_api.items():
        if parameters is not None:
            assert any(
                accepts_parameters(line, parameters)
                for line in re.findall(r"^(?:\d+\. )?\w+\((.*)\) ->", real_api[name], re.M)
            ), (name, real_api[name])


def accepts_parameters(signature, parameter_names):
    """Return whether a pybind11 `signature` starts with `parameter_names` and requires no others."""
    parameters = [part for part in re.split(r", (?=\w+: )", signature) if part and not part.startswith("self:")]
    names = [part.partition(":")[0] for part in parameters]
    return names[: len(parameter_names)] == parameter_names and all(
        " = " in part for part in parameters[len(parameter_names) :]
    )

"""Read and write engine files in Ultralytics' format: a 4-byte length, a JSON header, then TensorRT's plan."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from edge.core.errors import InputError

BUILD_KEY = "edge_build"
BUILD_FORMAT = 1


class EngineBuildInfo(BaseModel):
    """The TensorRT version and GPU that an engine requires, and the arguments that rebuild it."""

    format: int = BUILD_FORMAT
    tensorrt: str
    gpu: str
    capability: str
    source: str
    precision: str
    flags: list[str] = []


@dataclass(frozen=True)
class EngineFile:
    path: Path
    metadata: dict[str, str]  # in the form of ONNX metadata
    build_info: EngineBuildInfo | None  # None if another tool built the engine
    plan: memoryview

    @classmethod
    def read(cls, path: Path) -> "EngineFile":
        """Read an engine file, with or without a header."""
        content = memoryview(path.read_bytes())
        header_length = int.from_bytes(content[:4], "little")
        try:
            header = json.loads(bytes(content[4 : 4 + header_length])) if header_length < len(content) - 4 else None
        except (ValueError, RecursionError):
            header = None
        if not isinstance(header, dict):  # a bare plan, as trtexec writes it
            return cls(path, {}, None, content)
        try:
            build_info = EngineBuildInfo.model_validate(header.pop(BUILD_KEY)) if BUILD_KEY in header else None
        except ValidationError as error:
            raise InputError(f"{path} has a damaged header. Build it again with `edge build`.") from error
        if build_info and build_info.format > BUILD_FORMAT:
            raise InputError(f"{path} was built by a newer release. Upgrade edge-grader.")
        metadata = {key: value if isinstance(value, str) else repr(value) for key, value in header.items()}
        return cls(path, metadata, build_info, content[4 + header_length :])

    def find_source(self) -> Path | None:
        """Return the source ONNX file: in the engine's directory, else at its path at build time, else None."""
        source = Path(self.build_info.source) if self.build_info else self.path.with_suffix(".onnx")
        return next((path for path in (self.path.with_name(source.name), source) if path.is_file()), None)

    def get_preprocessing_settings(self) -> dict[str, str]:
        """Return the source model's input and output settings, as keys of a config's `model` section."""
        settings = json.loads(self.metadata.get("edge", "{}"))
        return {key: settings[key] for key in ("channels", "rebuild", "channel_order", "layout") if key in settings}

    @property
    def rebuild_command(self) -> str:
        """The shell command that builds this engine on this machine."""
        if self.build_info is None:
            source = self.path.with_suffix(".onnx")
            return shlex.join(["edge", "build", str(source), "--output", str(self.path), "--overwrite"])
        build_info = self.build_info
        return shlex.join(
            [
                "edge",
                "build",
                str(self.find_source() or build_info.source),
                "--precision",
                build_info.precision,
                *build_info.flags,
                "--output",
                str(self.path),
            ]
        )


def serialize_engine(metadata: dict[str, str], build_info: EngineBuildInfo, plan: Any) -> bytes:
    """Return the content of an engine file."""
    header = json.dumps({**metadata, BUILD_KEY: build_info.model_dump()}).encode()
    return len(header).to_bytes(4, "little") + header + bytes(plan)

"""Store each step's result in the calibration file, and reference that file from the config."""

import json
import os
from pathlib import Path
from typing import Any

import yaml

from edge.config.bundled import get_bundled_configs
from edge.config.calibration import Calibration
from edge.config.lens_file import is_lens_file
from edge.config.load import load_calibration
from edge.config.schema import Config
from edge.config.yaml_source import YamlSource
from edge.core.errors import InputError
from edge.core.file_reading import decode_text
from edge.core.file_writing import write_atomically

from ...common.overwrite import check_targets

HEADING = "# Written by `edge calibrate`. While a config names this file, these values take the place of its own.\n"


class CalibrationStore:
    """The calibration file of one config.

    The constructor raises InputError if a result could not be stored or applied, so that no measurement is wasted.
    """

    def __init__(self, config_path: Path, config: Config) -> None:
        if config_path.resolve() in {path.resolve() for path in get_bundled_configs().values()}:
            raise InputError(f"{config_path.stem} is a bundled config. Copy it with `edge init`, and calibrate that.")
        self._config_path = config_path
        self._is_referenced = config.calibration is not None
        self.path = config.calibration or config_path.with_name(f"{config_path.stem}.calibration.yaml")
        check_targets([self.path], [config_path])
        if self._is_referenced and self.path.exists() and is_lens_file(self.path):
            raise InputError(
                f"{self.path} is an OpenCV or ROS lens file, which cannot hold the results. Remove the config's "
                f"`calibration:` line, and run: edge calibrate camera {config_path} --lens {self.path} --on-belt PHOTO"
            )
        output_paths = [self.path]
        if not self._is_referenced:
            if self.path.exists():
                raise InputError(
                    f"{self.path} exists, but {config_path} does not name it. "
                    f"Add `{self._reference_line}`, or delete the file."
                )
            self._append_reference_line()  # raises if the line cannot be appended
            output_paths.append(config_path)
        for path in output_paths:
            if not all(os.access(entry, os.W_OK) for entry in (path.resolve().parent, path) if entry.exists()):
                raise InputError(f"Cannot write {path}. Check its permissions and those of its directory.")

    def read(self) -> Calibration:
        return load_calibration(self.path) if self.path.exists() else Calibration()

    def update(self, **sections: Any) -> None:
        """Replace the given sections of the calibration file, and keep the others."""
        values = self.read().model_copy(update=sections).model_dump(mode="json", exclude_none=True)
        text = yaml.safe_dump(values, sort_keys=False, default_flow_style=None, width=120)
        # Write the config first: after an interruption it then fails to load, instead of running uncalibrated.
        if not self._is_referenced:
            _write_durably(self._config_path, self._append_reference_line())
            self._is_referenced = True
        _write_durably(self.path, (HEADING + text).encode())

    @property
    def _reference_line(self) -> str:
        name = self.path.name
        return f"calibration: {name if name.replace('-', '').replace('.', '').isalnum() else json.dumps(name)}"

    def _append_reference_line(self) -> bytes:
        """Return the config's unchanged bytes followed by the `calibration:` line."""
        content = self._config_path.read_bytes()
        newline = b"\r\n" if b"\r\n" in content else b"\n"
        separator = newline if content.endswith(b"\n") else 2 * newline
        updated_content = content + separator + self._reference_line.encode() + newline
        try:
            source = YamlSource.parse("", decode_text(updated_content, ""))
            if not source.problems and source.values.get("calibration") == self.path.name:
                return updated_content
        except InputError:
            pass
        raise InputError(
            f"{self._config_path} cannot be added to as it is written. Put `{self._reference_line}` in it yourself."
        )


def _write_durably(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # a board often loses power without a shutdown

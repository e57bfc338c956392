"""Reads the lens calibrations that OpenCV and ROS write."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np
from pydantic import ValidationError

from edge.config.camera import CameraConfig, LensConfig
from edge.config.yaml_source import ConfigProblem, YamlSource
from edge.core.arrays import FloatArray
from edge.core.errors import InputError
from edge.core.file_reading import MB, read_text

MAX_CONVERSION_ERROR_PX = 0.5
# Keys are compared in lower case and without underscores.
_MATRIX_KEYS = ("cameramatrix", "k", "mtx")
_DISTORTION_KEYS = ("distortioncoefficients", "distcoeffs", "distcoeff", "dist", "d")
_MATRIX_PATTERN = re.compile(r'(?im)(?:^|[<{,])[ \t]{0,40}"?(?:camera_?matrix|k|mtx)"?(?::| type_id)')


@dataclass(frozen=True)
class LensFile:
    path: Path
    matrix: FloatArray
    distortion: FloatArray
    is_fisheye: bool
    size_px: tuple[int, int] | None  # None if the file does not state it

    def create_lens_config(self, size_px: tuple[int, int]) -> LensConfig:
        """Return the lens for images of `size_px`. Raises InputError if the file is not valid for them."""
        (focal_px, _, x_px), (_, focal_y_px, y_px), _ = self.matrix.tolist()
        size = f"{size_px[0]}x{size_px[1]}"
        if self.size_px not in (None, size_px):
            raise InputError(
                f"{self.path} was calibrated at {'x'.join(map(str, self.size_px or ()))}, but the images are {size}. "
                "Use that resolution, or calibrate again."
            )
        if not self.size_px and np.abs(np.divide((x_px, y_px), size_px) - 0.5).max() > 0.1:
            raise InputError(
                f"{self.path} states no image size, and its principal point ({x_px:.0f}, {y_px:.0f}) is far from the "
                f"centre of a {size} image. Use the resolution that it was calibrated at, or add image_width and "
                "image_height to it."
            )
        needs_conversion = self.is_fisheye or self.distortion[5:].any()
        distortion = self._fit_polynomial_model(size_px) if needs_conversion else self.distortion[:5]
        try:
            return LensConfig(
                focal_px=focal_px, aspect=focal_y_px / focal_px, centre_px=(x_px, y_px), distortion=distortion.tolist()
            )
        except ValidationError as error:
            raise InputError(f"{self.path} has implausible focal lengths: {focal_px:g} and {focal_y_px:g}.") from error

    def _fit_polynomial_model(self, size_px: tuple[int, int]) -> FloatArray:
        """Return the k1, k2, p1, p2 and k3 that best reproduce a rational, thin-prism or fisheye model."""
        points_px: Any = np.stack(np.meshgrid(*(np.linspace(0, side_px, 25) for side_px in size_px)), 2).reshape(
            -1, 1, 2
        )
        undistort = cv2.fisheye.undistortPoints if self.is_fisheye else cv2.undistortPoints
        rays = np.insert(undistort(points_px, self.matrix, self.distortion).reshape(-1, 2), 2, 1, axis=1)
        if not self.is_fisheye:  # the inversion is approximate, so project again for exact pairs
            points_px = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), self.matrix, self.distortion)[0]
        pinhole_px, jacobian = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), self.matrix, np.zeros(5))
        design, offsets_px = jacobian[:, -5:], (points_px - pinhole_px).ravel()  # linear in the coefficients
        coefficients = np.linalg.lstsq(design, offsets_px, rcond=None)[0]
        if not (error_px := np.abs(design @ coefficients - offsets_px).max()) <= MAX_CONVERSION_ERROR_PX:
            raise InputError(
                f"{self.path} has a {'fisheye' if self.is_fisheye else 'rational'} lens model, which five distortion "
                f"coefficients match only to {error_px:.1f} px. Run `edge calibrate camera` with a smaller camera.zone."
            )
        return np.asarray(coefficients)


def is_lens_file(path: Path) -> bool:
    return bool(_MATRIX_PATTERN.search(read_text(path, MB)))


def read_lens_file(path: Path) -> LensFile:
    """Read OpenCV's YAML, XML or JSON, ROS's camera YAML, or a printed CameraInfo message."""
    values = {str(key).lower().replace("_", ""): value for key, value in _parse_document(path).items()}
    matrix = _read_numbers(path, values, _MATRIX_KEYS, "camera_matrix", (9,)).reshape(3, 3)
    if matrix[2].tolist() != [0, 0, 1] or min(matrix[0, 0], matrix[1, 1]) <= 0:
        raise InputError(f"{path}: camera_matrix must be [fx, 0, cx, 0, fy, cy, 0, 0, 1] with a positive fx and fy.")
    model_name = str(values.get("distortionmodel", "")).lower()
    is_fisheye = model_name in ("equidistant", "fisheye") or str(values.get("fisheyemodel")) == "1"
    counts = (4,) if is_fisheye else (4, 5, 8, 12, 14)
    distortion = _read_numbers(path, values, _DISTORTION_KEYS, "distortion_coefficients", counts)
    sides = [str(values.get(f"image{key}", values.get(key))) for key in ("width", "height")]
    size_px = (int(sides[0]), int(sides[1])) if all(re.fullmatch(r"\d{2,5}", side) for side in sides) else None
    return LensFile(path, matrix, distortion, is_fisheye, size_px)


def apply_lens_file(sections: dict[str, Any], lens_file: LensFile) -> list[ConfigProblem]:
    """Set the lens of the `camera` section in place, or return what the config must add."""
    camera: CameraConfig | None = sections.get("camera")
    if camera is None:
        return []
    size_px = (camera.width_px, camera.height_px) if camera.width_px and camera.height_px else lens_file.size_px
    missing = [] if camera.height_mm else ["camera.height_mm (the distance from the lens to the belt)"]
    missing += [] if size_px else ["camera.width_px and camera.height_px (the image size that it was calibrated at)"]
    if missing or not size_px:
        name = lens_file.path.name
        reason = f"{name} is an OpenCV or ROS file, which gives only the lens. Sizes also need {' and '.join(missing)}."
        return [ConfigProblem(("calibration",), f"{reason} Add them to the config.")]
    lens = lens_file.create_lens_config(size_px)
    sections["camera"] = camera.model_copy(update={"width_px": size_px[0], "height_px": size_px[1], "lens": lens})
    return []


def _parse_document(path: Path) -> Mapping[str, Any]:
    text = read_text(path, MB)
    if not text.lstrip().startswith("<"):
        # OpenCV's directive is not valid YAML, and a printed ROS message ends with a document separator.
        return YamlSource.parse(str(path), re.sub(r"(?m)^%YAML.*|^---|!!opencv-[\w-]+", "", text)).values
    try:
        return {node.tag: node.findtext("data", node.text or "").strip() for node in ElementTree.fromstring(text)}
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML: {error}.") from None


def _read_numbers(
    path: Path, values: Mapping[str, Any], keys: tuple[str, ...], name: str, counts: tuple[int, ...]
) -> FloatArray:
    """Return the numbers under the first of `keys`: a list, a matrix node or XML text."""
    value = next((values[key] for key in keys if key in values), None)
    value = value.get("data") if isinstance(value, dict) else value
    try:
        numbers = np.array(value.split() if isinstance(value, str) else value, float).ravel()
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if len(numbers) not in counts or not np.isfinite(numbers).all():
        raise InputError(f"{path} needs a {name} of {' or '.join(map(str, counts))} numbers.")
    return numbers

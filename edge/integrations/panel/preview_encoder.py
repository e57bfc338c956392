"""Encodes each preview once for all viewers, with its image and outlines in one body so that they stay in sync."""

import json
from base64 import b64encode
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from time import thread_time

import cv2
import numpy as np
import simplejpeg

from edge.config.schema import BeltMachine, Machine
from edge.core.arrays import FloatArray, ImageArray
from edge.core.buffers import BufferPool
from edge.core.errors import InputError, MachineFault
from edge.core.frame import Frame
from edge.integrations.panel.api import Json
from edge.integrations.panel.preview import Preview, PreviewSource
from edge.measurement.ellipse import Ellipses, sample_unit_circle
from edge.preprocessing.modes import ChannelMode
from edge.preprocessing.reconstruction import reconstruct_into

MAX_SIDE_PX = 1280
JPEG_QUALITY = 75
_CIRCLE = sample_unit_circle(24)
_SQUARE = _CIRCLE / np.abs(_CIRCLE).max(axis=1, keepdims=True)
_THIRD_PLANE_TITLES = {"gggau": "Gaussian", "gglog": "Laplacian", "ggcanny": "Canny", "gggabor": "Gabor"}


def get_plane_titles(mode: ChannelMode) -> dict[str, str]:
    """Return the title of each selectable view: the camera image, the model's input, and each input plane."""
    titles = {"camera": "Camera"}
    if mode == "rgb":
        return titles | {"0": "Red", "1": "Green", "2": "Blue"}
    titles |= {"0": "Gray"} if mode == "ggg" else {"rebuilt": "Rebuilt", "0": "Gray", "1": "Gradient"}
    return titles | ({"2": _THIRD_PLANE_TITLES[mode]} if mode in _THIRD_PLANE_TITLES else {})


class PreviewEncoder:
    def __init__(self, previews: PreviewSource, config: Machine, mode: ChannelMode) -> None:
        self._previews = previews
        self._mode = mode
        self._camera = config.camera
        self._camera_model = config.camera.camera_model
        self.titles_by_plane = get_plane_titles(mode)
        self._guides = {"zone": list(config.camera.roi), "lanes": self._project_lane_borders(config)}
        self._buffer_pool = BufferPool()
        self._executor = ThreadPoolExecutor(1, "panel-view")  # so that no command waits for an encoding
        self._encodings_by_plane: dict[str, tuple[int, Future[bytes | None]]] = {}
        self.encoded_count = 0
        # Compiling a filter holds the GIL for seconds, so trigger it before the line starts.
        self._render_plane(Frame.from_image(np.zeros((64, 64, 3), np.uint8)), "0")

    def encode_preview(self, plane: str, after: str | None) -> Future[bytes | None] | None:
        """Return a future of the `/api/view` body, or None if there is no preview other than number `after`."""
        if plane not in self.titles_by_plane:
            raise InputError(f"Unknown plane {plane!r}. Use one of: {', '.join(self.titles_by_plane)}.")
        preview = self._previews.get_preview()
        latest = self._encodings_by_plane.get(plane)
        if preview and not (latest and (latest[0] == preview.number or not latest[1].done())):
            latest = self._encodings_by_plane[plane] = (
                preview.number,
                self._executor.submit(self._encode_body, preview, plane),
            )
        return latest[1] if latest and str(latest[0]) != after else None

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _encode_body(self, preview: Preview, plane: str) -> bytes | None:
        started_s = thread_time()
        try:
            pixels = self._render_plane(replace(preview.frame, buffer_pool=self._buffer_pool), plane)
        except MachineFault:  # a corrupt frame, which the line counts separately
            return None
        if (scale := MAX_SIDE_PX / max(pixels.shape)) < 1:
            pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_LINEAR)
        colour_format = ("GRAY", "Gray") if pixels.ndim == 2 else ("BGR", "420")
        jpeg = simplejpeg.encode_jpeg(
            np.ascontiguousarray(np.atleast_3d(pixels)), JPEG_QUALITY, *colour_format, fastdct=True
        )
        fields = {
            "number": preview.number,
            "taken_s": preview.frame.exposed_at_s,
            "size_px": [self._camera.width_px, self._camera.height_px],
            **self._guides,
        }
        # One call of the JSON encoder holds the GIL throughout, for milliseconds with all outlines and the image.
        items = b",".join(_encode_json(item) for item in self._serialise_annotations(preview))
        body = b'%s,"items":[%s],"jpeg":"%s"}' % (_encode_json(fields)[:-1], items, b64encode(jpeg))
        self.encoded_count += 1
        self._previews.record_cost(thread_time() - started_s)
        return body

    def _render_plane(self, frame: Frame, plane: str) -> ImageArray:
        if plane == "camera":
            return frame.get_bgr()
        source = frame.get_bgr() if self._mode == "rgb" else frame.get_luma()
        planes = self._buffer_pool.get_array("planes", (3, *source.shape[:2]))
        reconstruct_into(planes, source, self._mode, self._buffer_pool)
        return cv2.merge(list(planes[::-1])) if plane == "rebuilt" else np.asarray(planes[int(plane)])

    def _serialise_annotations(self, preview: Preview) -> list[Json]:
        """Return the outlines inside the ROI, shifted by the belt's travel since they were measured."""
        if not (annotations := preview.annotations):
            return []
        ellipses = Ellipses(
            np.array([annotation.centre_px for annotation in annotations]),
            np.array([annotation.shape_px for annotation in annotations]),
        )
        is_box = np.array([annotation.is_box for annotation in annotations])[:, None, None]
        points_px = ellipses.centres[:, None] + np.where(
            is_box, ellipses.compute_radial_vectors(_SQUARE), ellipses.compute_radial_vectors(_CIRCLE)
        )
        if any(annotation.travel_mm for annotation in annotations):
            points_mm = self._camera_model.project_to_belt_plane(points_px)
            points_mm[..., 0] += [[annotation.travel_mm] for annotation in annotations]
            points_px = self._camera_model.project_to_image(points_mm)
        centres_px = points_px.mean(axis=1)
        roi = self._camera.roi
        is_in_roi = ((centres_px >= roi[:2]) & (centres_px <= roi[2:])).all(axis=1)
        return [
            {
                "outline": outline,
                "grade": annotation.grade,
                "diameter_mm": annotation.diameter_mm and round(annotation.diameter_mm, 1),
                "value": annotation.value and round(annotation.value, 3),
                "cap": annotation.cap_number,
                "pick": annotation.pick_number,
            }
            for annotation, outline, is_visible in zip(
                annotations, _flatten_polylines(points_px), is_in_roi, strict=True
            )
            if is_visible
        ]

    def _project_lane_borders(self, config: Machine) -> list[list[float]]:
        if not isinstance(config, BeltMachine):
            return []
        belt = config.belt
        along_mm = np.linspace(*self._camera_model.compute_span_mm(self._camera.roi), 9)
        across_mm = belt.offset_mm + (np.arange(belt.lanes + 1) - belt.lanes / 2) * belt.lane_width_mm
        return _flatten_polylines(
            self._camera_model.project_to_image(np.stack(np.meshgrid(along_mm, across_mm), axis=2))
        )


def _encode_json(value: Json) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _flatten_polylines(polylines_px: FloatArray) -> list[list[float]]:
    """Return each polyline as [x, y, x, y, ...], rounded to 0.1 px."""
    coordinates: list[list[float]] = polylines_px.astype(float).round(1).reshape(len(polylines_px), -1).tolist()
    return coordinates

"""Driver for GigE Vision cameras, through Aravis. It contacts only the configured address, and never broadcasts."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache, partial
from importlib import import_module
from math import isclose, log10
from threading import Event
from time import time_ns
from typing import Any, NamedTuple

import cv2
import numpy as np

from edge.config.camera import LineCameraConfig
from edge.config.camera_source import SourceConfig
from edge.core.arrays import ImageArray
from edge.core.errors import InputError
from edge.core.frame import PixelFormat
from edge.sources.drivers.base import FRAME_RATE_TOLERANCE, CapturedBuffer
from edge.sources.drivers.network import NetworkCamera
from edge.sources.drivers.timestamps import TimestampReference
from edge.sources.duplicate_frames import compute_fingerprint
from edge.sources.stream_error import StreamError

CONTROL_PORT = 3956
BUFFER_COUNT = 8
POP_TIMEOUT_US = 100_000
SILENCE_TIMEOUT_S = 2.0
MAX_BUFFER_AGE_S = 1.0  # an older arrival time means that the wall clock has been set
LIST_CONTROLS_REMEDY = "`arv-tool-0.8 features` lists the controls and their valid values."


class WireFormat(NamedTuple):
    pixel_format: PixelFormat
    bytes_per_pixel: int
    conversion_code: int | None = None


# By GenICam's names, in order of preference. OpenCV names a Bayer pattern from its second row and column.
WIRE_FORMATS = {
    "BayerRG8": WireFormat("BGR", 1, cv2.COLOR_BayerBG2BGR),
    "BayerBG8": WireFormat("BGR", 1, cv2.COLOR_BayerRG2BGR),
    "BayerGR8": WireFormat("BGR", 1, cv2.COLOR_BayerGB2BGR),
    "BayerGB8": WireFormat("BGR", 1, cv2.COLOR_BayerGR2BGR),
    **dict.fromkeys(("BGR8", "BGR8Packed"), WireFormat("BGR", 3)),
    **dict.fromkeys(("RGB8", "RGB8Packed"), WireFormat("BGR", 3, cv2.COLOR_RGB2BGR)),
    **dict.fromkeys(("YUV422_8", "YUV422_YUYV_Packed"), WireFormat("YUYV", 2)),
    "Mono8": WireFormat("GREY", 1),
}


@cache
def load_aravis() -> tuple[Any, Any, Any]:
    """Return the GLib, Gio and Aravis modules."""
    try:
        import_module("gi").require_version("Aravis", "0.8")
        glib, gio, aravis = (import_module(f"gi.repository.{name}") for name in ("GLib", "Gio", "Aravis"))
    except (ImportError, ValueError) as error:
        raise InputError(
            f"Aravis cannot be loaded ({error}). Install python3-gi and gir1.2-aravis-0.8 with apt, "
            "and make the venv with --system-site-packages."
        ) from None
    return glib, gio, aravis


class GigECamera(NetworkCamera):
    transfer_method = "GigE Vision"

    def __init__(self, config: LineCameraConfig, source: SourceConfig, cleanup: ExitStack) -> None:
        super().__init__(source.device or "", config, source)
        self._glib, self._gio, self._aravis = load_aravis()
        self._fingerprint = 0
        self._start_receiving(cleanup)

    def _stream_frames(self) -> None:
        is_control_lost = Event()
        try:
            with self._control_camera(is_control_lost) as camera:
                wire_format = self._configure_camera(camera)
                stream = camera.create_stream(None, None)
                for _ in range(BUFFER_COUNT):
                    stream.push_buffer(self._aravis.Buffer.new_allocate(camera.get_payload()))
                camera.start_acquisition()
                self._receive_buffers(stream, wire_format, is_control_lost)
                camera.stop_acquisition()
        except (self._glib.Error, OSError) as error:
            raise StreamError(getattr(error, "message", None) or str(error)) from None

    @contextmanager
    def _control_camera(self, is_control_lost: Event) -> Iterator[Any]:
        """Take exclusive control of the camera, and release it on exit."""
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route_probe:
            route_probe.connect((self.name, CONTROL_PORT))  # sends nothing; selects the local interface
            addresses = route_probe.getsockname()[0], self.name
        device = self._aravis.GvDevice.new(*map(self._gio.InetAddress.new_from_string, addresses))
        if not device.is_controller():
            raise StreamError("another program controls it", "Close that program, and wait a few seconds.")
        device.connect("control-lost", lambda _device: is_control_lost.set())
        # A packet socket needs CAP_NET_RAW, so the driver would behave differently as root.
        device.set_stream_options(self._aravis.GvStreamOption.PACKET_SOCKET_DISABLED)
        try:
            yield self._aravis.Camera.new_with_device(device)
        finally:
            with suppress(self._glib.Error):
                device.leave_control()

    def _configure_camera(self, camera: Any) -> WireFormat:
        """Apply the config and read it back. Raise InputError for what the camera rejects."""
        config, source = self._config, self._source
        offered_names = camera.dup_available_pixel_formats_as_strings()
        names = [
            name
            for name, wire_format in WIRE_FORMATS.items()
            if name in offered_names and source.pixel_format in (None, wire_format.pixel_format)
        ]
        if not names:
            raise self._create_unsupported_error(
                f"capture {source.pixel_format or 'any supported format'}", f"It offers {', '.join(offered_names)}."
            )
        self.pixel_format = WIRE_FORMATS[names[0]].pixel_format
        controls = self._merge_controls(
            {"PixelFormat": names[0], "Width": config.width_px, "Height": config.height_px}, source.controls
        )
        try:
            with suppress(self._glib.Error):  # a killed process leaves it acquiring, which locks the format
                camera.stop_acquisition()
            camera.set_acquisition_mode(self._aravis.AcquisitionMode.CONTINUOUS)
            self._set_region(camera)  # first, since it limits OffsetX and OffsetY
            if config.trigger is None:
                camera.clear_triggers()
            for name, value in controls.items():
                self._set_feature(camera.get_device(), name, value)
            self._set_exposure(camera)
            if config.trigger is None:
                camera.set_frame_rate(config.fps)
                if not isclose(fps := camera.get_frame_rate(), config.fps, rel_tol=FRAME_RATE_TOLERANCE):
                    raise self._create_unsupported_error(
                        f"capture {self._mode_description}", f"The nearest fps is {fps:.4g}."
                    )
        except self._glib.Error as error:
            if error.matches(self._aravis.device_error_quark(), self._aravis.DeviceError.TIMEOUT):
                raise
            raise self._create_unsupported_error(
                f"capture {self._mode_description} with these settings ({error.message})", LIST_CONTROLS_REMEDY
            ) from None
        return WIRE_FORMATS[names[0]]

    def _set_region(self, camera: Any) -> None:
        camera.set_region(0, 0, -1, -1)  # only the offsets, which limit the size
        max_width_px, max_height_px = camera.get_width_bounds()[1], camera.get_height_bounds()[1]
        if self._config.width_px > max_width_px or self._config.height_px > max_height_px:
            raise self._create_unsupported_error(
                f"capture {self._mode_description}", f"It offers up to {max_width_px}x{max_height_px}."
            )
        camera.set_region(0, 0, self._config.width_px, self._config.height_px)

    def _set_exposure(self, camera: Any) -> None:
        if self._source.lock_exposure:
            if camera.is_exposure_auto_available():
                camera.set_exposure_time_auto(self._aravis.Auto.OFF)
            camera.set_exposure_time(1000 * self._config.exposure_ms)
            self._check_exposure(camera.get_exposure_time() / 1000)
        if self._source.gain is not None:
            if camera.is_gain_auto_available():
                camera.set_gain_auto(self._aravis.Auto.OFF)
            self._set_feature(camera.get_device(), "Gain", 20 * log10(self._source.gain))  # in decibels

    def _set_feature(self, device: Any, name: str, value: Any) -> None:
        """Set a GenICam feature and read it back, since cameras clamp or round a value without an error."""
        node = device.get_feature(name)
        if not isinstance(node, self._aravis.GcFeatureNode) or isinstance(value, tuple):
            raise self._create_unsupported_error(f"set {name} to {value}", LIST_CONTROLS_REMEDY)
        text = str(value).lower() if isinstance(value, bool) else str(value)
        node.set_value_from_string(text)
        actual = node.get_value_as_string()
        is_accepted = actual == text
        with suppress(TypeError, ValueError):
            tolerance = 0.02 if isinstance(node, self._aravis.GcFloatNode) else 0
            is_accepted = isclose(float(actual), float(text), rel_tol=tolerance, abs_tol=tolerance)
        if not is_accepted:
            raise self._create_unsupported_error(f"set {name} to {text}, and keeps {actual}", LIST_CONTROLS_REMEDY)

    def _receive_buffers(self, stream: Any, wire_format: WireFormat, is_control_lost: Event) -> None:
        last_buffer_s = self._get_time_s()
        while not self._is_closing.is_set():
            if buffer := stream.timeout_pop_buffer(POP_TIMEOUT_US):
                last_buffer_s = self._get_time_s()
                self._handle_buffer(buffer, wire_format)
                stream.push_buffer(buffer)
            elif is_control_lost.is_set() or (
                self._config.trigger is None
                and self._get_time_s() - last_buffer_s > SILENCE_TIMEOUT_S + 3 * self._period_s
            ):
                raise StreamError("it has stopped sending", "Check its cable and power, and the firewall.")

    def _handle_buffer(self, buffer: Any, wire_format: WireFormat) -> None:
        shape = (self._config.height_px, self._config.width_px, wire_format.bytes_per_pixel)
        data = buffer.get_data() if buffer.get_status() == self._aravis.BufferStatus.SUCCESS else b""  # a copy
        if len(data) < (byte_count := shape[0] * shape[1] * shape[2]):
            self._last_error = StreamError("its frames are incomplete", "Check the network's speed and MTU.")
            return
        # Aravis reads the wall clock when a frame's first packet arrives.
        age_s = (time_ns() - buffer.get_system_timestamp()) / 1e9
        timestamp_s = buffer.get_timestamp() / 1e9
        self._clock_offset.add_sample(timestamp_s, self._get_time_s() - (age_s if 0 < age_s < MAX_BUFFER_AGE_S else 0))
        pixels = np.frombuffer(data, np.uint8, byte_count).reshape(shape if shape[2] > 1 else shape[:2])
        self._fingerprint = compute_fingerprint(pixels)
        self._deliver_buffer(
            CapturedBuffer(
                map_pixels=partial(self._convert_pixels, pixels, wire_format.conversion_code),
                release_buffer=lambda: None,
                timestamp_s=timestamp_s,
                timestamp_reference=TimestampReference.READOUT_START,
            )
        )

    def _compute_fingerprint(self, capture: CapturedBuffer) -> int:
        return self._fingerprint  # of the unconverted pixels, so that skipped frames are not converted

    def _convert_pixels(self, pixels: ImageArray, conversion_code: int | None) -> nullcontext[ImageArray]:
        if conversion_code is None:
            return nullcontext(pixels)
        converted = self._buffer_pool.get_array("converted", (*pixels.shape[:2], 3))
        return nullcontext(cv2.cvtColor(pixels, conversion_code, dst=converted))

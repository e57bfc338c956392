"""Driver for Raspberry Pi cameras through picamera2. A frame is a view of the ISP's output buffer."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from difflib import get_close_matches
from functools import partial
from importlib import import_module
from math import isclose
from pathlib import Path
from typing import Any

from edge.config.camera import LineCameraConfig
from edge.config.camera_source import SourceConfig
from edge.core.arrays import ImageArray
from edge.core.errors import InputError, MachineFault
from edge.core.frame import create_strided_view
from edge.sources.drivers.base import FRAME_RATE_TOLERANCE, CameraDriver, CapturedBuffer
from edge.sources.drivers.timestamps import TimestampReference

# libcamera names RGB formats in reverse byte order. GREY is the first plane of YUV420.
FORMATS = {"NV12": "NV12", "YUYV": "YUYV", "BGR": "RGB888", "GREY": "YUV420"}
BUFFER_COUNT = 6
STILL_BUFFER_COUNT = 4
STILL_THRESHOLD_PIXELS = 4_000_000
SYS_MODULE_DIRECTORY = Path("/sys/module")


class PiCamera(CameraDriver):
    transfer_method = "picamera2 MappedArray"

    def __init__(self, config: LineCameraConfig, source: SourceConfig, cleanup: ExitStack) -> None:
        camera_index = int(source.device or 0)
        super().__init__(f"number {camera_index}", config, source)
        try:
            libcamera = import_module("libcamera")
            picamera2 = import_module("picamera2")
        except (ImportError, ValueError) as error:  # ValueError indicates an incompatible NumPy version
            raise InputError(
                f"picamera2 cannot be loaded ({error}). Install python3-picamera2 with apt, "
                "make the venv with --system-site-packages, and in it run: pip install '.[pi]'"
            ) from None
        self._mapped_array = picamera2.MappedArray
        self.pixel_format = source.pixel_format or "NV12"
        if camera_index >= (camera_count := len(picamera2.Picamera2.global_camera_info())):
            raise MachineFault(
                f"Cannot open the camera {self.name}: libcamera finds {camera_count}. Check the ribbon cable with the "
                "power off, that this user is in the video group, and what `rpicam-hello --list-cameras` says."
            )
        try:
            camera = picamera2.Picamera2(camera_index)
        except RuntimeError as error:
            raise MachineFault(
                f"Cannot open the camera {self.name} ({error.__cause__ or error}). "
                "Stop any other program that is using it."
            ) from None
        cleanup.callback(camera.close)
        cleanup.callback(self._release_pending_frame)  # after the last frame, and before its buffer is freed
        cleanup.callback(camera.stop)
        self._check_trigger_mode(camera.camera_properties.get("Model", ""))
        try:
            self._configure(camera, libcamera)
            camera.set_controls(self._create_controls(camera.camera_controls))
            camera.post_callback = self._on_request
            camera.start()
        except (RuntimeError, OSError) as error:
            remedy = "Check its controls, and the modes that `rpicam-hello --list-cameras` lists."
            raise self._create_unsupported_error(
                f"start with {self._mode_description} in {self.pixel_format} ({error})", remedy
            ) from None

    def _check_trigger_mode(self, sensor: str) -> None:
        """Raise InputError unless the IMX296's trigger mode matches `camera.trigger`.

        In the wrong mode the sensor ignores the trigger and the strobe, or waits indefinitely for a trigger.
        """
        parameter_path = SYS_MODULE_DIRECTORY / sensor / "parameters/trigger_mode"
        required_mode = int(self._config.trigger is not None)
        if sensor == "imx296" and parameter_path.exists() and int(parameter_path.read_text()) != required_mode:
            operation = "follow camera.trigger" if required_mode else "run without camera.trigger"
            remedy = (
                f"As root, write {required_mode} to {parameter_path}. "
                f"To persist it, add {sensor}.trigger_mode={required_mode} to cmdline.txt."
            )
            raise self._create_unsupported_error(f"{operation} in its current trigger_mode", remedy)

    def _configure(self, camera: Any, libcamera: Any) -> None:
        """Configure the stream, and raise InputError if libcamera adjusted its size or format."""
        size_px = (self._config.width_px, self._config.height_px)
        requested = {"size": size_px, "format": FORMATS[self.pixel_format]}
        camera.configure(
            camera.create_video_configuration(
                main=dict(requested),
                colour_space=libcamera.ColorSpace.Sycc(),  # Rec. 601 at full range, so that luma needs no copy
                buffer_count=STILL_BUFFER_COUNT if size_px[0] * size_px[1] > STILL_THRESHOLD_PIXELS else BUFFER_COUNT,
                display=None,
                encode=None,
                queue=False,  # the base class holds the newest frame
            )
        )
        actual = camera.camera_configuration()
        main = actual["main"]
        colour_space = actual["colour_space"]
        sensor_px = (actual["raw"] or main)["size"]  # the ISP would upscale a smaller sensor image
        largest_px = tuple(map(min, main["size"], sensor_px))
        if (largest_px, main["format"]) != (size_px, requested["format"]):
            remedy = "The nearest supported mode is {}x{} in {}.".format(*largest_px, main["format"])
            raise self._create_unsupported_error(f"capture {self._mode_description} in {self.pixel_format}", remedy)
        self._stride_bytes = main["stride"]
        is_full_range = colour_space is not None and colour_space.range == libcamera.ColorSpace.Range.Full
        self.limited_range = self.pixel_format != "BGR" and not is_full_range

    def _create_controls(self, limits: dict[str, tuple[Any, Any, Any]]) -> dict[str, Any]:
        """Return the validated controls for the frame rate, exposure, gain and `camera.source.controls`."""
        config, source = self._config, self._source
        if "FrameDurationLimits" not in limits:
            raise self._create_unsupported_error(
                "set its frame rate through libcamera", "For a USB camera, use driver: v4l2."
            )
        min_period_us, max_period_us, _ = limits["FrameDurationLimits"]
        period_us = min(max(round(1e6 / config.fps), min_period_us), max_period_us)
        if not isclose(1e6 / period_us, config.fps, rel_tol=FRAME_RATE_TOLERANCE):
            raise self._create_unsupported_error(
                f"capture {self._mode_description}", f"At that size the nearest fps is {1e6 / period_us:.4g}."
            )
        derived_controls: dict[str, Any] = {"FrameDurationLimits": (period_us, period_us)}
        if source.lock_exposure:
            min_exposure_us, max_exposure_us, _ = limits["ExposureTime"]
            derived_controls["ExposureTime"] = exposure_us = min(
                max(round(1000 * config.exposure_ms), min_exposure_us), max_exposure_us
            )
            self._check_exposure(exposure_us / 1000)
        if source.gain is not None:
            derived_controls["AnalogueGain"] = source.gain
        canonical_names = {name.lower(): name for name in limits}
        user_controls = {canonical_names.get(name.lower(), name): value for name, value in source.controls.items()}
        return {
            name: self._validate_control(name, value, limits)
            for name, value in self._merge_controls(derived_controls, user_controls).items()
        }

    def _validate_control(self, name: str, value: Any, limits: dict[str, tuple[Any, Any, Any]]) -> Any:
        """Validate `value` and convert it to the control's type. libcamera would silently clamp it."""
        if name not in limits:
            suggestions = get_close_matches(name, limits, 1)
            remedy = f"Did you mean {suggestions[0]}?" if suggestions else f"It has: {', '.join(sorted(limits))}."
            raise self._create_unsupported_error(f"set {name}, which is not one of its controls", remedy)
        minimum, maximum, _ = limits[name]
        parts = value if isinstance(value, tuple) else (value,)
        if not all(isinstance(part, int | float) for part in parts):
            raise self._create_unsupported_error(
                f"set {name} to {value}", "Give a number, true or false, or a list of numbers."
            )
        if not isinstance(minimum, int | float):
            return value
        value_type = type(minimum)
        if not all(minimum <= part <= maximum and value_type(part) == part for part in parts):
            number_description = "number" if value_type is float else "whole number"
            raise self._create_unsupported_error(
                f"set {name} to {value}", f"Give a {number_description} from {minimum:g} to {maximum:g}."
            )
        return tuple(map(value_type, parts)) if isinstance(value, tuple) else value_type(value)

    def _on_request(self, request: Any) -> None:
        """Receive a request on picamera2's thread. An exception would end that thread, which stopping needs."""
        try:
            metadata = request.get_metadata()
            timestamp_ns = metadata.get("SensorTimestamp")
            exposure_us = metadata.get("ExposureTime")
            request.acquire()
            # libcamera's sequence numbers count ISP output, so they do not show frames that the sensor dropped.
            capture = CapturedBuffer(
                map_pixels=partial(self._map_pixels, request),
                release_buffer=partial(self._release_request, request),
                timestamp_s=timestamp_ns / 1e9 if timestamp_ns else None,
                timestamp_reference=TimestampReference.READOUT_START,
                exposure_s=exposure_us / 1e6 if exposure_us and not self._config.trigger else None,
            )
            self._receive_buffer(capture)
        except Exception as error:
            self._failure = self._create_fault(error)

    def _release_request(self, request: Any) -> None:
        try:
            request.release()
        except (RuntimeError, OSError) as error:
            self._failure = self._create_fault(error)

    def _create_fault(self, error: Exception) -> MachineFault:
        return MachineFault(f"The camera {self.name} has failed ({error}). Check its ribbon cable, with the power off.")

    @contextmanager
    def _map_pixels(self, request: Any) -> Iterator[ImageArray]:
        with self._mapped_array(request, "main", reshape=False, write=False) as mapped:
            size_px = (self._config.width_px, self._config.height_px)
            yield create_strided_view(mapped.array, self.pixel_format, *size_px, self._stride_bytes)

    def _poll_driver(self) -> None:
        """Do nothing: picamera2's thread delivers the frames."""

"""Driver for a Jetson's CSI camera, or any live GStreamer pipeline. A frame is a view of the appsink's buffer."""

import re
import warnings
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial
from importlib import import_module
from typing import Any
from weakref import finalize

import numpy as np

from edge.config.camera import LineCameraConfig
from edge.config.camera_source import SourceConfig
from edge.config.stream_url import redact_urls_in_text
from edge.core.arrays import ImageArray
from edge.core.errors import InputError, MachineFault
from edge.core.frame import compute_min_buffer_bytes, create_strided_view
from edge.sources.drivers.base import CameraDriver, CapturedBuffer
from edge.sources.drivers.timestamps import TimestampReference

FORMATS = {"NV12": "NV12", "YUYV": "YUY2", "BGR": "BGR", "GREY": "GRAY8"}
LIMITED_RANGE = 2  # GST_VIDEO_COLOR_RANGE_16_235, whose Python name starts with a digit
ARGUS_MEMORY = "video/x-raw(memory:NVMM)"
# By default an appsink queues without limit, synchronises to the clock, and retains the last sample.
APPSINK = "appsink name=edge_sink max-buffers=1 drop=true sync=false enable-last-sample=false emit-signals=true"
LIST_CONTROLS_REMEDY = "`gst-inspect-1.0 nvarguscamerasrc` lists the controls and their valid values."
# nvarguscamerasrc only prints a line for a range that it rejects, and keeps the previous one. Limits from L4T 32.6.1.
ARGUS_RANGE_REMEDIES = {
    "exposuretimerange": "Use an exposure_ms within its limits, typically 0.034 to 358.",
    "gainrange": "Use a gain within its limits, typically 1 to 16.",
    "ispdigitalgainrange": "Give a minimum and a maximum within its limits, typically 1 to 256.",
}
_VIDEO_DECODER = re.compile(r"\b(rtspsrc|\w*decodebin3?|\w*h26[45]\w*)\b")
INSTALL_REMEDY = (
    "Install python3-gi, python3-gst-1.0 and gir1.2-gst-plugins-base-1.0 with apt, "
    "and make the venv with --system-site-packages."
)


@cache
def load_gstreamer() -> tuple[Any, Any, Any]:
    """Initialise GStreamer and return the GLib, Gst and GstVideo modules."""
    try:
        import_module("gi").require_versions({"Gst": "1.0", "GstVideo": "1.0"})
        glib = import_module("gi.repository.GLib")
        gst = import_module("gi.repository.Gst")
    except (ImportError, ValueError) as error:
        raise InputError(f"GStreamer cannot be loaded ({error}). {INSTALL_REMEDY}") from None
    gst.init(None)
    probe = gst.Buffer.new_allocate(None, 1, None)
    _, mapped = probe.map(gst.MapFlags.READ)
    is_view = isinstance(mapped.data, memoryview)
    probe.unmap(mapped)
    if not is_view:
        raise InputError(f"GStreamer's Python overrides are missing, so every frame would be copied. {INSTALL_REMEDY}")
    return glib, gst, import_module("gi.repository.GstVideo")


class GStreamerCamera(CameraDriver):
    transfer_method = "GStreamer appsink"

    def __init__(self, config: LineCameraConfig, source: SourceConfig, cleanup: ExitStack) -> None:
        super().__init__("pipeline" if source.pipeline else f"number {int(source.device or 0)}", config, source)
        self._glib, self._gst, self._video = load_gstreamer()
        gst = self._gst
        self.pixel_format = source.pixel_format or "NV12"
        self.limited_range = False
        self.info = replace(self.info, is_compressed=bool(_VIDEO_DECODER.search(source.pipeline or "")))
        self._remedy = (
            "Try camera.source.pipeline with gst-launch-1.0, and check the camera's cable."
            if source.pipeline
            else "Check its ribbon cable and that nothing else is using it, then: sudo systemctl restart nvargus-daemon"
        )
        self._pipeline = pipeline = self._create_pipeline()
        pipeline.use_clock(gst.SystemClock.obtain())  # monotonic; a source could otherwise provide its own clock
        self._bus = pipeline.get_bus()
        sink = pipeline.get_by_name("edge_sink")
        cleanup.callback(self._release_pending_frame)
        cleanup.callback(sink.disconnect, sink.connect("new-sample", self._on_sample))
        cleanup.callback(pipeline.set_state, gst.State.NULL)  # otherwise Argus does not release the camera
        state_change = pipeline.set_state(gst.State.PAUSED)
        if state_change == gst.StateChangeReturn.NO_PREROLL:
            state_change = pipeline.set_state(gst.State.PLAYING)
        elif state_change != gst.StateChangeReturn.FAILURE:
            raise self._create_unsupported_error(
                "run a line, as its source is not live", "For a recording, use `edge grade`."
            )
        if state_change == gst.StateChangeReturn.FAILURE:
            self._poll_driver()
            raise MachineFault(f"The camera {self.name} does not start. {self._remedy}")

    def _create_pipeline(self) -> Any:
        """Create the pipeline: the source, a caps filter for the configured mode, and the appsink."""
        config = self._config
        rate = Fraction(self._config.fps).limit_denominator(1001)
        rates = ",".join(f"{option.numerator}/{option.denominator}" for option in (rate, rate * Fraction(1000, 1001)))
        size = f"width={config.width_px},height={config.height_px}"
        source_description = self._source.pipeline or (
            "nvarguscamerasrc name=edge_source ! "
            f"{ARGUS_MEMORY},format=NV12,{size},framerate={rate.numerator}/{rate.denominator} ! nvvidconv"
        )
        caps = f"video/x-raw,format={FORMATS[self.pixel_format]},{size},framerate=(fraction){{{rates}}}"
        try:
            description = f"{source_description.strip().rstrip('!')} ! capsfilter caps={caps} ! {APPSINK}"
            pipeline = self._gst.parse_launch_full(description, None, self._gst.ParseFlags.FATAL_ERRORS)
        except self._glib.Error as error:
            remedy = (
                f"Check camera.source.pipeline, and that it can end in {self._mode_description} in {self.pixel_format}."
                if self._source.pipeline
                else "That needs a Jetson with nvidia-l4t-gstreamer. Elsewhere, give camera.source.pipeline."
            )
            raise self._create_unsupported_error(f"be set up ({redact_urls_in_text(error.message)})", remedy) from None
        if not self._source.pipeline:
            for name, value in self._get_argus_properties().items():
                self._set_property(pipeline.get_by_name("edge_source"), name, value)
        return pipeline

    def _set_property(self, element: Any, name: str, value: Any) -> None:
        """Set a property, or raise InputError. GObject only warns about an invalid value, and keeps the default."""
        if (spec := element.find_property(name)) is None:
            raise self._create_unsupported_error(f"set {name}, which is not one of its controls", LIST_CONTROLS_REMEDY)
        if spec.value_type.name == "gchararray":
            value = " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
        is_accepted = spec.value_type.name != "gboolean" or value in (True, False)
        with warnings.catch_warnings(record=True) as caught_warnings:
            warnings.simplefilter("always")
            try:
                element.set_property(name, value)
            except (TypeError, ValueError, OverflowError):
                is_accepted = False
        if not is_accepted or any(spec.name in str(warning.message) for warning in caught_warnings):
            raise self._create_unsupported_error(f"set {name} to {value}", LIST_CONTROLS_REMEDY)
        if name in ARGUS_RANGE_REMEDIES and element.get_property(name) != value:
            raise self._create_unsupported_error(f"set {name} to {value}", ARGUS_RANGE_REMEDIES[name])

    def _get_argus_properties(self) -> dict[str, Any]:
        """Return nvarguscamerasrc's properties. A setting is locked by limiting its automatic range to one value."""
        source = self._source
        derived_controls: dict[str, Any] = {"sensor-id": int(source.device or 0)}
        if source.lock_exposure:
            derived_controls["exposuretimerange"] = (round(self._config.exposure_ms * 1e6),) * 2
        if source.gain is not None:
            derived_controls |= {"gainrange": (source.gain,) * 2, "ispdigitalgainrange": (1, 1)}
        user_controls = {name.lower().replace("_", "-"): value for name, value in source.controls.items()}
        return self._merge_controls(derived_controls, user_controls)

    def _poll_driver(self) -> None:
        message_types = self._gst.MessageType
        message = self._bus.pop_filtered(
            message_types.ERROR | message_types.EOS
        )  # also discards other messages, which would accumulate
        if message is None or self._failure:
            return
        error, details = message.parse_error() if message.type == message_types.ERROR else (None, None)
        if "not-negotiated" in (details or "") and not self.received_frames:
            remedy = "Configure a supported mode, or convert to this one in camera.source.pipeline."
            self._failure = self._create_unsupported_error(
                f"capture {self._mode_description} in {self.pixel_format}", remedy
            )
        else:
            cause = f"{message.src.get_name()}: {error.message.rstrip('.')}" if error else "its stream has ended"
            cause = redact_urls_in_text(cause)
            self._failure = MachineFault(f"The camera {self.name} has stopped ({cause}). {self._remedy}")
        raise self._failure

    def _on_sample(self, sink: Any) -> Any:
        """Receive a sample on GStreamer's thread, which sees every frame however long an inference cycle takes."""
        try:
            if sample := sink.emit("pull-sample"):
                self._receive_buffer(self._create_captured_buffer(sample))
        except (InputError, MachineFault) as error:
            self._failure = error
        return self._gst.FlowReturn.OK

    def _create_captured_buffer(self, sample: Any) -> CapturedBuffer:
        """Describe a sample's memory layout and timestamp."""
        gst = self._gst
        buffer = sample.get_buffer()
        info = self._video.VideoInfo.new_from_caps(sample.get_caps())
        self.limited_range = info.colorimetry.range == LIMITED_RANGE
        layout = self._video.buffer_get_video_meta(buffer) or info  # a source with custom padding attaches a video meta
        start_offset, stride_bytes = layout.offset[0], layout.stride[0]
        expected_chroma_layout = (start_offset + stride_bytes * info.height, stride_bytes)
        if self.pixel_format == "NV12" and (layout.offset[1], layout.stride[1]) != expected_chroma_layout:
            raise self._create_unsupported_error(
                "capture NV12 with contiguous luma and chroma planes", "Use pixel_format: YUYV or GREY."
            )
        shape = (self.pixel_format, info.width, info.height, stride_bytes)
        running_ns = sample.get_segment().to_running_time(gst.Format.TIME, buffer.pts)
        return CapturedBuffer(
            map_pixels=partial(self._map_pixels, buffer, start_offset, shape),
            release_buffer=lambda: None,  # the buffer returns to its pool when its last reference is dropped
            timestamp_s=None
            if running_ns == gst.CLOCK_TIME_NONE
            else (self._pipeline.get_base_time() + running_ns) / 1e9,
            timestamp_reference=TimestampReference.READOUT_END,
            is_complete=buffer.get_size() >= start_offset + compute_min_buffer_bytes(*shape)
            and not buffer.has_flags(gst.BufferFlags.CORRUPTED),
        )

    def _map_pixels(self, buffer: Any, start_offset: int, shape: Any) -> nullcontext[ImageArray]:
        is_mapped, mapped = buffer.map(self._gst.MapFlags.READ)
        if not is_mapped:
            raise MachineFault(f"A frame from the camera {self.name} cannot be read. {self._remedy}")
        memory = np.frombuffer(memoryview(mapped.data), np.uint8)
        finalize(memory, buffer.unmap, mapped)  # after the last view is dropped, so that none points at freed memory
        return nullcontext(create_strided_view(memory[start_offset:], *shape))

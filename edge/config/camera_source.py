"""The `camera.source` section: the camera driver and its settings."""

import re
from collections.abc import Iterator
from ipaddress import IPv4Address
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_serializer

from edge.config.fields import CaseInsensitive, ConfigSection, Name, NonNegative
from edge.config.stream_url import is_url, parse_stream_url, redact_url
from edge.config.yaml_source import ConfigProblem
from edge.core.errors import InputError
from edge.core.frame import PixelFormat

_PIXEL_FORMAT_ALIASES = {"MJPG": "MJPEG", "GRAY": "GREY", "GRAY8": "GREY", "YUY2": "YUYV", "BGR3": "BGR"}


def _normalize_pixel_format(value: Any) -> Any:
    return _PIXEL_FORMAT_ALIASES.get(value.upper(), value.upper()) if isinstance(value, str) else value


def _parse_control_value(value: Any) -> Any:
    """Infer a control value's type from its text, because only the camera knows the declared type."""
    if isinstance(value, list | tuple):
        return tuple(map(_parse_control_value, value))
    if not isinstance(value, str | int | float):
        raise ValueError("a control takes a number, true or false, a word, or a list of those")
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d{1,19}(\.\d{1,19})?", value):
        return float(value) if "." in value else int(value)
    return {"true": True, "false": False}.get(str(value).lower(), value)


class SourceConfig(ConfigSection):
    driver: Annotated[Literal["v4l2", "picamera2", "gstreamer", "rtsp", "gige"], CaseInsensitive]
    """The capture API."""
    device: Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")] | None = None
    """The camera's index. For `v4l2` it may also be a path; one in `/dev/v4l/by-id` survives replugging. For `gige`
    it is the IPv4 address. Default: required for `v4l2` and `gige`, otherwise 0."""
    url: str | None = Field(None, repr=False)  # no constraints, because their error messages quote the value
    """For `rtsp`: the stream's URL. Only its host is ever shown or stored."""
    pipeline: Annotated[str, Field(max_length=4000, pattern=r"^[^\x00]*$")] | None = None
    """A [custom pipeline](cameras.md#your-own-pipeline), for `gstreamer`. Default: a Jetson's CSI camera."""
    pixel_format: Annotated[PixelFormat, BeforeValidator(_normalize_pixel_format)] | None = None
    """The capture format. `MJPEG` needs `v4l2`. Default: [chosen by the driver](cameras.md)."""
    memory: Annotated[Literal["auto", "mmap"], CaseInsensitive] = "auto"
    """For `v4l2`: `mmap` keeps the camera's buffers out of GPU memory."""
    lock_exposure: bool = True
    """Fix the exposure at `camera.exposure_ms`. With `false` the camera keeps its own setting."""
    gain: NonNegative | None = None
    """A fixed gain: a factor from 1, or for `v4l2` an integer in the camera's units. Default: the camera's own."""
    delay_ms: Annotated[float, Field(ge=-500, le=2000)] = 0
    """How much later than [assumed](cameras.md#exposure-times) the driver timestamps a frame. `rtsp` requires it: it is
    the camera's [latency](cameras.md#latency)."""
    controls: Annotated[
        dict[Name, Annotated[Any, BeforeValidator(_parse_control_value)]], Field(max_length=100, default_factory=dict)
    ]
    """Other camera settings, by the driver's names, applied in order."""

    @field_serializer("pipeline", when_used="json-unless-none")
    def _redact_pipeline(self, _pipeline: str) -> str:
        """Omit the pipeline from JSON: it may contain a camera password, and journals are shared."""
        return "(not stored)"

    @field_serializer("url", when_used="json-unless-none")
    def _redact_url(self, url: str) -> str:
        return redact_url(url)


def _create_problem(key: str, message: str) -> ConfigProblem:
    return ConfigProblem(("camera", "source", key), message)


def find_source_problems(source: SourceConfig) -> Iterator[ConfigProblem]:
    """Yield a problem for each key that the selected driver needs or does not support."""
    if source.driver == "rtsp":
        yield from _find_rtsp_problems(source)
        return
    if source.url:
        yield _create_problem("url", "needs driver: rtsp. Change the driver, or remove it.")
    if source.device and is_url(source.device):
        yield _create_problem("device", "is a URL. Use driver: rtsp, and write it under url.")
    elif source.driver == "v4l2":
        if not source.device:
            yield ConfigProblem(("camera", "source"), "names no device. Add one, such as device: /dev/video0.")
        if source.gain is not None and source.gain % 1:
            yield _create_problem("gain", "is in the camera's own steps under v4l2. Write a whole number.")
    else:
        if source.driver == "gige":
            if not _is_unicast_address(source.device or ""):
                yield _create_problem("device", "must be the camera's IPv4 address. `arv-tool-0.8` lists the cameras.")
            if source.pixel_format == "NV12":
                yield _create_problem("pixel_format", "cannot be NV12 under gige. Use BGR, YUYV or GREY.")
        elif source.device and not re.fullmatch(r"[0-9]{1,2}", source.device):
            yield _create_problem("device", f"is the camera's number under {source.driver}. Write 0 for the first.")
        if source.pixel_format == "MJPEG":
            yield _create_problem("pixel_format", "can be MJPEG only under v4l2. Remove it to get the default.")
        if source.memory != "auto":
            yield _create_problem("memory", "applies to v4l2 only. Remove it.")
        if source.gain is not None and source.gain < 1:
            yield _create_problem("gain", f"is a factor under {source.driver}. Write 1 or more.")
    if source.pipeline and source.driver != "gstreamer":
        yield _create_problem("pipeline", "needs driver: gstreamer. Change the driver, or remove it.")
    elif source.pipeline:
        if re.search(r"!\s*appsink\b", source.pipeline):
            yield _create_problem(
                "pipeline", "gets its last caps and its appsink from this config. End it before `! appsink`."
            )
        if source.lock_exposure:
            yield _create_problem(
                "pipeline", "must lock the exposure itself. Do that in it, and add lock_exposure: false."
            )
        for key in ("device", "gain", "controls"):
            if getattr(source, key):
                yield _create_problem(key, "cannot reach into a custom pipeline. Set it there, and remove it here.")
    elif source.driver == "gstreamer" and source.pixel_format == "BGR":
        yield _create_problem(
            "pixel_format", "cannot be BGR, which a Jetson's converter does not output. Remove it to get NV12."
        )


def _find_rtsp_problems(source: SourceConfig) -> Iterator[ConfigProblem]:
    try:
        if not source.url:
            yield _create_problem("url", "is missing. Add one, such as url: rtsp://USER:PASSWORD@HOST/PATH.")
        elif not parse_stream_url(source.url).scheme.startswith("rtsp"):
            yield _create_problem("url", "must be RTSP: HTTP streams have no timestamps to time a valve by.")
    except InputError as error:
        yield _create_problem("url", str(error))
    if source.delay_ms <= 0:
        yield _create_problem(
            "delay_ms",
            "must be the camera's latency, which RTSP does not report and by which every valve would be late. "
            "Measure it as docs/cameras.md shows.",
        )
    if source.lock_exposure:
        yield _create_problem(
            "lock_exposure", "cannot work over RTSP. Fix the exposure in the camera, and add lock_exposure: false."
        )
    for key in ("device", "pipeline", "pixel_format", "memory", "gain", "controls"):
        if getattr(source, key) not in (None, "auto", {}):
            yield _create_problem(key, "does not apply to rtsp. Remove it, and use url and the camera's own settings.")


def _is_unicast_address(text: str) -> bool:
    try:
        address = IPv4Address(text)
    except ValueError:
        return False
    return not (address.is_multicast or address.is_unspecified or address.is_reserved)

"""The `camera` section: the image format, and the mapping from pixels to the belt."""

from collections.abc import Iterator
from math import floor
from typing import Annotated, TypeVar

from pydantic import Field

from edge.config.camera_source import SourceConfig, find_source_problems
from edge.config.fields import (
    CaseInsensitive,
    ConfigSection,
    HeaderPin,
    NonNegative,
    Positive,
    RejectDecimalCommas,
    SidePx,
)
from edge.config.yaml_source import ConfigProblem
from edge.core.roi import Roi
from edge.measurement.camera_model import CameraModel, TravelDirection

Degrees = Annotated[float, Field(ge=-45, le=45)]
NO_SCALE_PROBLEM = ConfigProblem(
    ("camera",), "has no scale. Run `edge calibrate camera`, or add px_per_mm, or lens and height_mm."
)


class LensConfig(ConfigSection):
    focal_px: Positive
    """The horizontal focal length, fx."""
    aspect: Annotated[float, Field(ge=0.5, le=2)] = 1
    """fy divided by fx."""
    centre_px: tuple[float, float] | None = None
    """The principal point, as x and y. Default: the image centre."""
    distortion: Annotated[tuple[float, ...], Field(max_length=5), RejectDecimalCommas] = ()
    """The coefficients k1, k2, p1, p2 and k3."""


class RoiConfig(ConfigSection):
    left_px: Annotated[int, Field(ge=0)] = 0
    """The left edge."""
    top_px: Annotated[int, Field(ge=0)] = 0
    """The top edge."""
    right_px: SidePx | None = None
    """The right edge. Default: the image width."""
    bottom_px: SidePx | None = None
    """The bottom edge. Default: the image height."""

    def to_roi(self, width_px: int, height_px: int) -> Roi:
        return Roi(self.left_px, self.top_px, self.right_px or width_px, self.bottom_px or height_px)


class TriggerConfig(ConfigSection):
    pin: HeaderPin
    """A hardware PWM pin that pulses at `fps`, for `exposure_ms` each time."""
    active_low: bool = False
    """The pulses are low."""
    strobe_pin: HeaderPin | None = None
    """High while there is no fault, to [arm a strobe](bring-up.md#wiring)."""


class CameraConfig(ConfigSection):
    width_px: SidePx | None = None
    """The image width. Required on a machine and with `lens`. Images of another size are then rejected."""
    height_px: SidePx | None = None
    """The image height. Required on a machine and with `lens`."""
    fps: Annotated[float, Field(ge=1, le=1000)] = 30
    """The frame rate."""
    exposure_ms: Positive = 2
    """The exposure time."""
    readout_ms: NonNegative = 0
    """The time from the first row's exposure to the last row's; 0 for a global shutter."""
    travel: Annotated[TravelDirection, CaseInsensitive] = "right"
    """The direction in which items move in the image. For a video it is measured from the frames."""
    px_per_mm: Annotated[float, Field(ge=0.01, le=1000)] | None = None
    """The scale at the item's height, used without correction. Set either this, or `height_mm` and `lens`."""
    height_mm: Positive | None = None
    """The perpendicular distance from the lens to the belt."""
    lens: LensConfig | None = None
    """The intrinsics, in OpenCV's convention."""
    tilt_deg: tuple[Degrees, Degrees] = (0, 0)
    """The angles right of and below the image centre at which the point directly under the lens appears. Requires
    `lens`."""
    turn_deg: Degrees = 0
    """The angle of the belt's motion in the image, clockwise from `travel`."""
    zone: RoiConfig = RoiConfig()
    """The region of interest that the network receives. Default: the whole image."""
    source: SourceConfig | None = None
    """The [camera driver and its settings](cameras.md)."""
    trigger: TriggerConfig | None = None
    """The output for an externally triggered camera."""

    @property
    def has_scale(self) -> bool:
        return self.px_per_mm is not None or self.lens is not None

    @property
    def latency_s(self) -> float:
        """The stated delay of a frame, in addition to that of a local camera."""
        return max(self.source.delay_ms, 0) / 1000 if self.source else 0.0

    def create_camera_model(self, width_px: int, height_px: int) -> CameraModel:
        """Return the camera model for images of this size. Without a scale, it has 1 px per mm."""
        image_centre_px = (width_px / 2, height_px / 2)
        row_time_s = self.readout_ms / 1000 / height_px
        if self.lens is None or self.height_mm is None:
            return CameraModel(
                image_centre_px, self.px_per_mm or 1.0, self.travel, row_time_s=row_time_s, turn_deg=self.turn_deg
            )
        # OpenCV puts pixel centres at integer coordinates; this project puts them at half-integers.
        centre_px = (
            (self.lens.centre_px[0] + 0.5, self.lens.centre_px[1] + 0.5) if self.lens.centre_px else image_centre_px
        )
        return CameraModel(
            centre_px=centre_px,
            px_per_mm=self.lens.focal_px / self.height_mm,
            travel=self.travel,
            height_mm=self.height_mm,
            distortion=self.lens.distortion,
            row_time_s=row_time_s,
            aspect=self.lens.aspect,
            tilt_deg=self.tilt_deg,
            turn_deg=self.turn_deg,
        )

    def copy_without_scale(self: "AnyCamera") -> "AnyCamera":
        return self.model_copy(update={"px_per_mm": None, "height_mm": None, "lens": None, "tilt_deg": (0, 0)})


AnyCamera = TypeVar("AnyCamera", bound=CameraConfig)


class LineCameraConfig(CameraConfig):
    width_px: SidePx
    """The image width. Images of another size are rejected."""
    height_px: SidePx
    """The image height."""

    @property
    def camera_model(self) -> CameraModel:
        return self.create_camera_model(self.width_px, self.height_px)

    @property
    def roi(self) -> Roi:
        return self.zone.to_roi(self.width_px, self.height_px)


def find_camera_problems(camera: CameraConfig) -> Iterator[ConfigProblem]:
    """Yield the inconsistencies between the keys of `camera`."""
    if camera.source:
        yield from find_source_problems(camera.source)
    if camera.px_per_mm is not None and (camera.lens or camera.height_mm):
        yield ConfigProblem(("camera", "px_per_mm"), "is a second scale. Keep either this, or lens and height_mm.")
    elif (camera.lens is None) != (camera.height_mm is None):
        yield ConfigProblem(
            ("camera", "lens" if camera.lens else "height_mm"), "needs both lens and height_mm. Add the other."
        )
    elif isinstance(camera, LineCameraConfig) and not camera.has_scale:
        yield NO_SCALE_PROBLEM
    elif any(camera.tilt_deg) and camera.lens is None:
        yield ConfigProblem(("camera", "tilt_deg"), "needs lens and height_mm. Add them, or remove it.")
    for key in ("exposure_ms", "readout_ms"):
        if getattr(camera, key) > 1000 / camera.fps:
            yield ConfigProblem(
                ("camera", key), f"is longer than a frame. Use at most {floor(1000 / camera.fps)}, or lower fps."
            )
    if not (camera.width_px and camera.height_px):
        if camera.lens:
            yield ConfigProblem(("camera", "lens"), "is valid for one resolution only. Add width_px and height_px.")
        return
    roi = camera.zone.to_roi(camera.width_px, camera.height_px)
    if roi.right > camera.width_px or roi.bottom > camera.height_px or min(roi.width_px, roi.height_px) < 32:
        size = f"{camera.width_px}x{camera.height_px}"
        yield ConfigProblem(("camera", "zone"), f"must lie inside the {size} image and be at least 32 px per side.")
        return
    if camera.create_camera_model(camera.width_px, camera.height_px).has_distortion_foldover(roi):
        yield ConfigProblem(
            ("camera", "lens", "distortion"),
            "is not invertible at the zone's corners. Calibrate again, or shrink the zone.",
        )

"""The `belt` section."""

from math import floor
from typing import Annotated

from pydantic import Field

from edge.config.fields import (
    ConfigSection,
    HeaderPin,
    Positive,
)


class StepperConfig(ConfigSection):
    step_pin: HeaderPin
    """The driver's step input. The pin needs [hardware PWM](bring-up.md#the-board)."""
    direction_pin: HeaderPin | None = None
    """The driver's direction input."""
    enable_pin: HeaderPin | None = None
    """The driver's enable input, switched on 0.2 s before the first step."""
    steps_per_mm: Positive
    """Steps per millimetre of belt travel; at least 1."""
    most_steps_per_s: Positive = 200_000
    """The driver's maximum step rate."""
    reverse: bool = False
    """Hold `direction_pin` high."""
    enable_active_low: bool = True
    """The driver is enabled while `enable_pin` is low."""


class MotorConfig(ConfigSection):
    pwm_pin: HeaderPin
    """The speed reference: a DC motor driver's PWM input, or a VFD's analogue input through a converter. The pin needs
    [hardware PWM](bring-up.md#the-board)."""
    max_speed_mm_s: Positive
    """The belt's speed at 100% duty. `edge selftest --move` measures it."""
    pwm_hz: Annotated[float, Field(ge=200, le=50_000)] = 2000
    """The frequency that the driver or the converter expects."""
    response_ms: Annotated[float, Field(ge=10, le=2000)] = 150
    """The time in which the belt makes 63% of a small change of the reference."""
    enable_pin: HeaderPin | None = None
    """The driver's enable input, or the VFD's run input. It is on only while the belt is driven."""
    direction_pin: HeaderPin | None = None
    """The driver's direction input."""
    reverse: bool = False
    """Hold `direction_pin` high."""
    pwm_active_low: bool = False
    """The reference is zero while `pwm_pin` is high."""
    enable_active_low: bool = False
    """The driver is enabled while `enable_pin` is low."""


class EncoderConfig(ConfigSection):
    pin: HeaderPin
    """One encoder channel. It cannot distinguish backward from forward motion."""
    counts_per_mm: Annotated[float, Field(ge=0.2, le=1000)]
    """Whole pulses per millimetre of travel. The rate must not exceed 5,000 pulses per second."""
    most_slip_pct: Annotated[float, Field(ge=1, le=50)] = 10
    """The maximum difference between the encoder's and the stepper's travel."""


class DriveConfig(ConfigSection):
    speed_mm_s: Annotated[float, Field(ge=1, le=20_000)]
    """The speed setpoint. With an external drive, the speed that the drive runs at."""
    ramp_mm_s2: Annotated[float, Field(ge=1, le=1e5)] = 500
    """The acceleration and deceleration. With an external drive, that drive's own."""
    decision_ms: Positive = 100
    """The exposure-to-decision latency assumed when checking the distance to the outlets. `edge selftest` and `edge
    bench` measure it."""
    stepper: StepperConfig | None = None
    """The stepper driver that moves the belt."""
    motor: MotorConfig | None = None
    """A [DC motor or VFD](drives.md#dc-motor-or-vfd) with a PWM speed reference, instead of `stepper`. It needs an
    encoder."""
    encoder: EncoderConfig | None = None
    """A belt encoder. If present, it is the only source of positions."""
    permit_pin: HeaderPin | None = None
    """The run permit of a conveyor with its own drive and an encoder, instead of `stepper`. Such a conveyor cannot be
    slowed, only stopped for a second or more."""
    permit_active_low: bool = False
    """The drive may run while `permit_pin` is low."""

    @property
    def has_speed_control(self) -> bool:
        return bool(self.stepper or self.motor)


class BeltConfig(DriveConfig):
    lanes: Annotated[int, Field(ge=1, le=26)] = 1
    """The number of lanes. Lane 1 is at the top of the image, or at the left."""
    lane_width_mm: Positive
    """The width of each lane."""
    offset_mm: float = 0
    """The offset of the lanes' centre from the camera axis, toward the last lane."""
    width_mm: Positive | None = None
    """The distance between the fixed side rails, if the camera sees both and the lanes are centred between them. It
    lets the line [tell a camera at the wrong height from a wrong step length](line.md#the-camera-as-an-odometer).
    `edge calibrate belt` measures it."""
    camera_odometry: bool = True
    """[Check the belt's travel and the camera's pose](line.md#the-camera-as-an-odometer) in each inference cycle."""

    def convert_to_lanes(self, across_mm: float) -> float:
        """Return `across_mm` in lane widths from the outer edge of the first lane."""
        return (across_mm - self.offset_mm) / self.lane_width_mm + self.lanes / 2

    def get_lane_index(self, across_mm: float) -> int | None:
        """Return the 0-based index of the lane at `across_mm`, or None outside the lanes."""
        index = floor(self.convert_to_lanes(across_mm))
        return index if 0 <= index < self.lanes else None

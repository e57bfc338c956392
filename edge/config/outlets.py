"""The sections that describe gates, hangers and their coils."""

from math import inf
from typing import Annotated

from pydantic import Field

from edge.config.fields import (
    ConfigSection,
    HeaderPin,
    Name,
    NonNegative,
    Positive,
    ScalarAsList,
)

FLAP_TEST_HOLD_MS = 200
FLAP_STROKE_MARGIN = 1.2  # on the stated travel times, which vary with load and supply


class CoilConfig(ConfigSection):
    longest_on_ms: Annotated[float, Field(gt=0, le=60_000)] = 1000
    """The maximum on-time. The coil is then switched off, whatever the belt does."""
    most_duty: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The maximum fraction of any `duty_window_s` for which the coil is on."""
    duty_window_s: Annotated[float, Field(ge=1, le=600)] = 60
    """The sliding window over which `most_duty` applies."""
    active_low: bool = False
    """The coil is on while its pin is low."""


class EjectorConfig(CoilConfig):
    opening_ms: NonNegative = 15
    """The delay from the pin's edge until the jet starts."""
    closing_ms: NonNegative = 15
    """The delay from the pin's edge until the jet stops."""
    pulse_ms: Positive = 20
    """The duration of the jet for one item."""
    footprint_mm: Positive = 20
    """The length of belt that the jet covers."""
    clearance_mm: NonNegative = 1.5
    """The margin between the footprint and any neighbouring item, for jitter and measurement error."""

    @property
    def aim_tolerance_mm(self) -> float:
        """The maximum offset between the jet's centre and an item's centre."""
        return self.footprint_mm / 2 - self.clearance_mm

    @property
    def on_ms(self) -> float:
        """The coil's on-time for one pulse."""
        return self.pulse_ms + self.opening_ms - self.closing_ms


class FlapTiming(EjectorConfig):
    """A flap's resolved timing: `opening_ms` and `closing_ms` are its strokes, and `footprint_mm` is its length."""

    @property
    def on_ms(self) -> float:
        """The on-time of a test stroke."""
        return min(self.opening_ms + FLAP_TEST_HOLD_MS, self.longest_on_ms)


class FlapConfig(ConfigSection):
    travel_ms: Annotated[float, Field(gt=0, le=10_000)]
    """The time from the command until the flap is fully across its lane."""
    return_ms: Annotated[float, Field(gt=0, le=10_000)] | None = None
    """The time from the command until it is back at rest. Default: `travel_ms`."""
    length_mm: Positive
    """The length of belt that the flap sweeps. `distance_mm` is the middle of it."""


class ServoConfig(FlapConfig):
    rest_us: Annotated[float, Field(ge=400, le=2600)] = 1000
    """The pulse width at which the lane is clear. It is also sent during a fault and after an exit."""
    divert_us: Annotated[float, Field(ge=400, le=2600)] = 2000
    """The pulse width at which the flap is across the lane."""
    pwm_hz: Annotated[float, Field(ge=40, le=333)] = 50
    """The pulse rate. One period is added to each stroke."""


class CylinderConfig(CoilConfig):
    stroke_ms: NonNegative = 50
    """The delay from the pin's edge until the rod meets the item. The coil is energised this much early."""
    hold_ms: Positive = 20
    """How long the coil stays on after the stroke."""
    return_ms: NonNegative = 50
    """The retraction time. The rod must be back before the next hanger, and before it fires again."""
    window_mm: Positive = 30
    """The length of travel over which the rod would hit an item."""

    @property
    def on_ms(self) -> float:
        return self.stroke_ms + self.hold_ms


class ChannelConfig(ConfigSection):
    grade: Name
    """The grade that the channel takes. A grade may have several channels, or be `end_of_belt`."""
    hangers: Annotated[int, Field(ge=1, le=1000)]
    """The channel's position, in hangers downstream of the one on the camera axis."""
    offset_mm: float = 0
    """A distance added to that position; at most half a pitch either way."""
    pin: HeaderPin | None = None
    """The output to the cylinder's valve: a header pin, or a line of an [expander](#expanders). Without it, [a PLC
    ejects](integration.md#ejecting-with-a-plc)."""
    full_pin: HeaderPin | None = None
    """The input from a sensor that reports the channel full."""


class HangersConfig(ConfigSection):
    pitch_mm: Annotated[float, Field(ge=5, le=5000)]
    """The distance between consecutive hangers."""
    swing_mm: Positive = 20
    """An item further than this from its hanger, along the belt, is not pushed."""
    sensor_pin: HeaderPin
    """The input from the photo sensor that counts the hangers."""
    sensor_active_low: bool = True
    """`sensor_pin` is low while a hanger blocks the sensor."""
    sensor_to_camera_mm: Annotated[float, Field(ge=0, le=5000)] = 0
    """A hanger's travel from its pulse to the camera axis. Half a pitch or more gives the most observations."""
    debounce_ms: Annotated[float, Field(ge=0.1, le=100)] = 3
    """A pulse must be stable for this long. Its timestamp is that of its first edge."""
    full_active_low: bool = True
    """A channel's `full_pin` is low while its sensor is blocked."""
    full_after_ms: NonNegative = 200
    """A channel is full once its sensor has been blocked for this long, so a falling item does not count."""

    def get_channel_distance_mm(self, channel: ChannelConfig) -> float:
        """Return the distance from the camera axis to `channel`."""
        return channel.hangers * self.pitch_mm + channel.offset_mm


class GateConfig(ConfigSection):
    grade: Name
    """The grade that the gate ejects."""
    distance_mm: Positive
    """The distance downstream of the camera axis."""
    pins: Annotated[tuple[HeaderPin, ...], ScalarAsList] = ()
    """The valve, solenoid or servo outputs, one per lane: header pins, or lines of an [expander](#expanders). Without
    them, [a PLC ejects](integration.md#ejecting-with-a-plc)."""
    flap: FlapConfig | None = None
    """A [flap](drives.md#flaps) moved by a solenoid or a cylinder, instead of a jet."""
    servo: ServoConfig | None = None
    """A flap moved by an RC servo. Its pins need [hardware PWM](bring-up.md#the-board)."""
    opening_ms: NonNegative | None = None
    """This gate's jet delay. Default: that of `ejector`."""
    closing_ms: NonNegative | None = None
    """This gate's closing delay. Default: that of `ejector`."""
    pulse_ms: Positive | None = None
    """This gate's jet duration. Default: that of `ejector`."""
    footprint_mm: Positive | None = None
    """The length of belt that this gate's jet covers. Default: that of `ejector`."""
    clearance_mm: NonNegative | None = None
    """This gate's margin from neighbouring items. Default: that of `ejector`."""
    longest_on_ms: Annotated[float, Field(gt=0, le=60_000)] | None = None
    """The maximum on-time of this gate's coils. Default: that of `ejector`."""
    most_duty: Annotated[float, Field(gt=0, le=1)] | None = None
    """The maximum duty cycle of this gate's coils. Default: that of `ejector`."""
    active_low: bool | None = None
    """This gate's coils are on while their pins are low. Default: that of `ejector`."""

    @property
    def diverter(self) -> FlapConfig | None:
        return self.servo or self.flap

    def resolve_timing(self, ejector: EjectorConfig, latency_ms: float = 0) -> EjectorConfig:
        """Return `ejector` with this gate's own values, and with the output's `latency_ms` added to both delays."""
        values = {key: value if (own := getattr(self, key, None)) is None else own for key, value in ejector}
        if flap := self.diverter:
            values |= {
                "opening_ms": flap.travel_ms,
                "closing_ms": flap.return_ms or flap.travel_ms,
                "footprint_mm": flap.length_mm,
            }
        if self.servo:  # it has no coil to overheat, and reads a new pulse width up to one period late
            values |= {"longest_on_ms": inf, "most_duty": 1, "active_low": False}
            latency_ms += 1000 / self.servo.pwm_hz
        values["opening_ms"] += latency_ms
        values["closing_ms"] += latency_ms
        return (FlapTiming if flap else EjectorConfig).model_construct(**values)

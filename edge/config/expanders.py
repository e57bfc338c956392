"""The `expanders` section: I2C GPIO expanders whose lines drive valves."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from edge.config.fields import CaseInsensitive, ConfigSection

ExpanderChip = Literal["mcp23008", "mcp23017", "pca9554", "pca9555", "pcf8574", "pcf8575"]
SIXTEEN_LINE_CHIPS = ("mcp23017", "pca9555", "pcf8575")
MIN_EXPANDER_PIN = 100


def _parse_hexadecimal(value: Any) -> Any:
    with suppress(TypeError, ValueError):
        return int(value, 0)
    return value


def _validate_address(address: int) -> int:
    if not (0x20 <= address <= 0x27 or 0x38 <= address <= 0x3F):
        raise ValueError("these chips answer at 0x20 to 0x27, or 0x38 to 0x3f. Write 0x before i2cdetect's digits")
    return address


class ExpanderConfig(ConfigSection):
    chip: Annotated[ExpanderChip, CaseInsensitive]
    """The part. Its [kernel driver](bring-up.md#i2c-expanders) must be loaded."""
    bus: Annotated[int, Field(ge=0, le=255)] = 1
    """The N of `/dev/i2c-N`."""
    address: Annotated[int, BeforeValidator(_parse_hexadecimal), AfterValidator(_validate_address)] = 0x20
    """The I2C address, as in `0x20`."""
    first_pin: Annotated[int, Field(ge=MIN_EXPANDER_PIN, le=10_000)] = MIN_EXPANDER_PIN
    """The pin number of its line 0 in `gates` or `channels`. The other lines follow in order."""
    latency_ms: Annotated[float, Field(gt=0, le=20)] = 1
    """The duration of one write. Its valves are switched this much early. `edge selftest` measures it."""

    @property
    def pins(self) -> range:
        return range(self.first_pin, self.first_pin + (16 if self.chip in SIXTEEN_LINE_CHIPS else 8))

    @property
    def device_name(self) -> str:
        """The kernel's name for the I2C device."""
        return f"{self.bus}-{self.address:04x}"


Expanders = tuple[ExpanderConfig, ...]


def find_expander(expanders: Expanders, pin: int) -> ExpanderConfig | None:
    return next((expander for expander in expanders if pin in expander.pins), None)


def get_latency_ms(expanders: Expanders, pins: Iterable[int]) -> float:
    """Return the longest write latency among `pins`, which is 0 for header pins."""
    return max((expander.latency_ms for pin in pins if (expander := find_expander(expanders, pin))), default=0)

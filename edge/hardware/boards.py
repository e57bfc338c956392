"""The GPIO line and PWM channel of each position of the 40-pin header, per board.

The Jetsons' line numbers and PWM addresses are those that NVIDIA publishes in Jetson.GPIO, for its developer kits.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

BoardName = Literal["pi4", "pi5", "orin-nano", "orin-nx", "agx-orin"]


class GpioLine(NamedTuple):
    chip_label: str  # stable across kernel updates, unlike the gpiochip number
    offset: int


class PwmChannel(NamedTuple):
    device: str  # stable across kernel updates, unlike the pwmchip number
    number: int


@dataclass(frozen=True)
class Board:
    title: str
    lines: dict[int, GpioLine]
    pwm_channels: dict[int, PwmChannel]
    pwm_remedy: str
    pin_remedy: str  # shown when writes to a pin succeed but have no effect
    is_tegra: bool = False
    supports_pull_bias: bool = True
    pulled_up_pins: tuple[int, ...] = ()  # on-board pull-ups, stronger than a driver's pull-down
    output_only_pins: tuple[int, ...] = ()


def _map_lines(chip_label: str, offsets: dict[int, int]) -> dict[int, GpioLine]:
    return {pin: GpioLine(chip_label, offset) for pin, offset in offsets.items()}


# fmt: off
# Positions 27 and 28 belong to the board's own I2C bus.
_PI_OFFSETS = {
    3: 2, 5: 3, 7: 4, 8: 14, 10: 15, 11: 17, 12: 18, 13: 27, 15: 22, 16: 23, 18: 24, 19: 10, 21: 9, 22: 25, 23: 11,
    24: 8, 26: 7, 29: 5, 31: 6, 32: 12, 33: 13, 35: 19, 36: 16, 37: 26, 38: 20, 40: 21,
}
_ORIN_COMMON_OFFSETS = {
    11: 112, 12: 50, 15: 85, 19: 135, 21: 134, 23: 133, 24: 136, 26: 137, 35: 53, 36: 113, 38: 52, 40: 51,
}
_ORIN_NANO_OFFSETS = {
    7: 144, 13: 122, 16: 126, 18: 125, 22: 123, 29: 105, 31: 106, 32: 41, 33: 43, 37: 124,
}
# fmt: on
HEADER_PINS = tuple(_PI_OFFSETS)
_PINMUX_REMEDY = (
    "On JetPack 6 a pin does nothing until its pinmux is set: make it a GPIO with a device tree overlay, and reboot."
)
_JETSON_PWM_REMEDY = "Switch this pin to PWM with sudo /opt/nvidia/jetson-io/jetson-io.py, and reboot."


def _create_pi_board(title: str, chip_label: str, pwm_device: str, channels: dict[int, int]) -> Board:
    return Board(
        title,
        _map_lines(chip_label, _PI_OFFSETS),
        {pin: PwmChannel(pwm_device, number) for pin, number in channels.items()},
        pwm_remedy="Give this pin to PWM in /boot/firmware/config.txt, as docs/bring-up.md shows, and reboot.",
        pin_remedy="Check that SPI, I2C, the serial port or an overlay in config.txt has not taken the pin.",
        pulled_up_pins=(3, 5),
    )


def _create_orin_board(
    title: str, lines: dict[int, GpioLine], pwm_addresses: dict[int, str], output_only: tuple[int, ...] = ()
) -> Board:
    return Board(
        title,
        dict(sorted((_map_lines("tegra234-gpio", _ORIN_COMMON_OFFSETS) | lines).items())),
        {pin: PwmChannel(f"{address}.pwm", 0) for pin, address in pwm_addresses.items()},
        _JETSON_PWM_REMEDY,
        _PINMUX_REMEDY,
        is_tegra=True,
        supports_pull_bias=False,
        output_only_pins=output_only,
    )


_NANO_AND_NX_PINS = (_map_lines("tegra234-gpio", _ORIN_NANO_OFFSETS), {15: "3280000", 32: "32e0000", 33: "32c0000"})
BOARDS: dict[str, Board] = {
    "pi4": _create_pi_board("Raspberry Pi 4", "pinctrl-bcm2711", "fe20c000.pwm", {12: 0, 32: 0, 33: 1, 35: 1}),
    "pi5": _create_pi_board("Raspberry Pi 5", "pinctrl-rp1", "1f00098000.pwm", {32: 0, 33: 1, 12: 2, 35: 3}),
    "orin-nano": _create_orin_board("Jetson Orin Nano", *_NANO_AND_NX_PINS),
    "orin-nx": _create_orin_board("Jetson Orin NX", *_NANO_AND_NX_PINS),
    "agx-orin": _create_orin_board(
        "Jetson AGX Orin",
        _map_lines("tegra234-gpio", {7: 106, 13: 108, 18: 43, 22: 96})
        | _map_lines("tegra234-gpio-aon", {16: 9, 29: 1, 31: 0, 32: 8, 33: 2, 37: 3}),
        {13: "32f0000", 15: "3280000", 18: "32c0000"},
        output_only=(11,),
    ),
}

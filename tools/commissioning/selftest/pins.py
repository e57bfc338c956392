"""Check the GPIO header. Only the loopback check switches an output on."""

from collections.abc import Iterator
from functools import partial
from math import ceil

from edge.config.expanders import ExpanderConfig
from edge.config.schema import Machine, MovingMachine
from edge.config.wiring import list_wires
from edge.core.errors import InputError
from edge.hardware.boards import BOARDS, HEADER_PINS
from edge.hardware.jetpack import JetsonRelease
from edge.hardware.pins import Pins, claim_pins
from edge.hardware.wire import Wire
from edge.runtime.components import Hardware

from .check_result import CheckResult, create_check_result, create_skipped_result, run_check
from .pwm import check_pwm

SETTLE_S = 0.002
MAX_LATENCY_RATIO = 1.25  # measured / configured
LOOPBACK_HZ = 500
LOOPBACK_DURATION_S = 0.2
# By config key: the name of the inactive state, the name of the active state, and the remedy if it is active.
_INPUT_DIAGNOSTICS = {
    "estop_pin": ("closed", "open", "Release it. Its normally closed contact must join the pin to ground."),
    "stop_pin": ("closed", "open", "Release it. Its normally closed contact must join the pin to ground."),
    "start_pin": (
        "released",
        "pressed",
        "Release it. It needs a normally open contact to ground, and on a Jetson a pull-up resistor.",
    ),
    "full_pin": ("clear", "blocked", "Empty the channel, or correct hangers.full_active_low."),
}


def check_release(release: JetsonRelease) -> Iterator[CheckResult]:
    """Check whether this JetPack release keeps driving an output after its line is released."""
    release.check_output_retention()
    if release.retains_outputs:
        yield CheckResult("JetPack", "pass", f"{release} keeps driving a released output whose pinmux is GPIO")
    else:
        yield create_skipped_result(
            "JetPack", f"it is not known whether released outputs float on {release}; give --loopback"
        )


def check_pins(config: Machine, hardware: Hardware) -> Iterator[CheckResult]:
    """Check each pin of the config separately, so that every faulty pin is reported."""
    gpio_wires = [wire for wire in list_wires(dict(config)) if wire.role != "pwm" and not wire.expander_line]
    results = [
        result for wire in gpio_wires for result in run_check(f"pin {wire.pin}", partial(_check_pin, wire, hardware))
    ]
    if gpio_wires and not any(result.check.startswith("pin ") for result in results):
        yield CheckResult("pins", "pass", f"all {len(gpio_wires)} can be claimed, and the outputs are off")
    yield from results
    if config.requires_manual_start and config.safety.estop_pin is None:
        yield create_skipped_result("the emergency stop", "the config has no safety.estop_pin")
    for wire in list_wires(dict(config)):
        if wire.role == "pwm":
            yield from run_check(f"PWM, pin {wire.pin}", partial(check_pwm, config, wire, hardware))
    for expander in config.expanders if isinstance(config, MovingMachine) else ():
        yield from run_check(f"expander {expander.device_name}", partial(_check_expander, config, expander, hardware))


def _check_expander(config: Machine, expander: ExpanderConfig, hardware: Hardware) -> Iterator[CheckResult]:
    """Claim the expander's outputs, read them back as off, and compare a transfer's duration with `latency_ms`."""
    check = f"expander {expander.device_name}"
    wires = [wire for wire in list_wires(dict(config)) if wire.pin in expander.pins]
    with claim_pins(wires, hardware.pin_factory) as pins:
        write_s = pins.expanders[expander.device_name].measure_write_s() if wires else None
    if write_s is None:
        yield create_skipped_result(check, "it is simulated" if wires else "no output uses it")
        return
    yield create_check_result(
        check,
        1000 * write_s <= MAX_LATENCY_RATIO * expander.latency_ms,
        f"its {len(wires)} outputs read back as off, and a transfer takes {1000 * write_s:.2f} ms",
        f"Set its latency_ms to {ceil(10_000 * write_s) / 10:g}, or raise the I2C bus's clock to 400 kHz.",
    )


def _check_pin(wire: Wire, hardware: Hardware) -> Iterator[CheckResult]:
    """Claim `wire`, and check that a button or sensor input is inactive. Other pins yield no result."""
    with claim_pins([wire], hardware.pin_factory) as pins:
        if wire.key[-1] in _INPUT_DIAGNOSTICS:
            hardware.clock.sleep(SETTLE_S)
            inactive_state, active_state, remedy = _INPUT_DIAGNOSTICS[str(wire.key[-1])]
            is_active = bool(pins.inputs[wire.pin].is_active)
            state = active_state if is_active else inactive_state
            yield create_check_result(wire.purpose, not is_active, f"pin {wire.pin} reads as {state}", remedy)


def parse_loopback_wires(config: Machine, text: str) -> tuple[Wire, Wire]:
    """Return the wires that `text` names as OUT:IN. An output of the config keeps its role and polarity."""
    header_pins = BOARDS[config.board].lines if config.board else HEADER_PINS
    pin_numbers = [int(part) if part.strip().isdecimal() and len(part) < 9 else 0 for part in text.split(":")]
    if len(set(pin_numbers)) != 2 or len(pin_numbers) != 2 or not set(pin_numbers) <= set(header_pins):
        raise InputError(f"--loopback {text} does not name two GPIO pins. Write their header positions, as in 11:37.")
    wires_by_pin = {wire.pin: wire for wire in list_wires(dict(config))}
    output_wire, input_wire = (wires_by_pin.get(pin) for pin in pin_numbers)
    for wire, should_be_output in ((output_wire, True), (input_wire, False)):
        if wire and wire.is_output != should_be_output:
            raise InputError(f"--loopback {text} would use {wire.purpose} in the wrong direction. Use a free pin.")
    if output_wire and (output_wire.servo_pulses or output_wire.key[1:] == ("motor", "pwm_pin")):
        raise InputError(f"--loopback {text} would move {output_wire.purpose}. Test it with --fire or --move instead.")
    return output_wire or Wire(pin_numbers[0], "output", False, "the jumper"), Wire(
        pin_numbers[1], "edges", False, "the jumper"
    )


def check_loopback(config: Machine, output_wire: Wire, input_wire: Wire, hardware: Hardware) -> Iterator[CheckResult]:
    """Check that `input_wire` follows `output_wire`: its levels, or its frequency if it is a PWM output."""
    check = f"loopback {output_wire.pin}:{input_wire.pin}"
    clock = hardware.clock
    remedy = "Check the jumper."
    if board := BOARDS.get(config.board or ""):
        remedy += f" {board.pwm_remedy if output_wire.role == 'pwm' else board.pin_remedy}"
    with claim_pins([output_wire, input_wire], hardware.pin_factory) as pins:
        if output_wire.role == "pwm":
            expected_hz = pins.pwm_outputs[output_wire.pin].set_frequency_hz(LOOPBACK_HZ)
            clock.sleep(LOOPBACK_DURATION_S)
            rise_times_s = [edge.time_s for edge in pins.edge_sources[input_wire.pin].read_edges() if edge.is_rising]
            rate_hz = (len(rise_times_s) - 1) / (rise_times_s[-1] - rise_times_s[0]) if len(rise_times_s) > 2 else 0
            if rate_hz:
                remedy = "The board's PWM clock is inaccurate, so steps would be miscounted. Fit an encoder."
            detail = f"measured {rate_hz:.1f} Hz, expected {expected_hz:.1f} Hz"
            yield create_check_result(check, abs(rate_hz / expected_hz - 1) < 0.01, detail, remedy)
            return
        does_follow = _probe_levels(pins, output_wire, input_wire, hardware, release=False)
        checks_release = does_follow and getattr(hardware.pin_factory, "jetson_release", None) is not None
        does_retain = checks_release and _probe_levels(pins, output_wire, input_wire, hardware, release=True)
    yield create_check_result(
        check,
        does_follow,
        f"pin {input_wire.pin} {'follows' if does_follow else 'does not follow'} pin {output_wire.pin}",
        remedy,
    )
    if checks_release:
        detail = f"pin {output_wire.pin} {'keeps' if does_retain else 'loses'} its level when its line is released"
        remedy = "It would float after every exit. Set its pinmux to GPIO in the boot configuration, and reboot."
        yield create_check_result(f"release {output_wire.pin}:{input_wire.pin}", does_retain, detail, remedy)


def _probe_levels(pins: Pins, output_wire: Wire, input_wire: Wire, hardware: Hardware, *, release: bool) -> bool:
    """Return whether the input reads both output levels. With `release`, read after releasing the output's line."""
    matches = []
    for is_on in (False, True, False):
        (pins.outputs[output_wire.pin].on if is_on else pins.outputs[output_wire.pin].off)()
        if release:
            hardware.pin_factory.pin(f"BOARD{output_wire.pin}").release_line()  # the next write requests it again
        hardware.clock.sleep(SETTLE_S)
        matches.append(pins.inputs[input_wire.pin].is_active == (is_on != output_wire.active_low))
    return all(matches)

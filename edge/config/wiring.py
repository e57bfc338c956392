"""The list of a config's pins, which is the single source for validating, claiming, switching off and testing them."""

from collections.abc import Iterator, Mapping
from typing import Any

from edge.config.expanders import MIN_EXPANDER_PIN, Expanders, find_expander
from edge.config.yaml_source import ConfigProblem, KeyPath
from edge.hardware.boards import BOARDS, HEADER_PINS, Board
from edge.hardware.wire import ExpanderLine, PinRole, ServoPulses, Wire

PinAssignment = tuple[int | None, PinRole, bool, str, KeyPath]
WIRED_SECTIONS = (
    "board",
    "belt",
    "camera",
    "safety",
    "ejector",
    "gates",
    "hangers",
    "cylinder",
    "channels",
    "shelf",
    "expanders",
)
PI_I2C_PINS = (3, 5)  # of bus 1
MIN_TEGRA_PWM_HZ = 200  # from JetPack 6.2.2
NO_BOARD_PROBLEM = ConfigProblem(
    ("board",), f"is needed to reach real pins. Add one of: {', '.join(BOARDS)}; or use `edge simulate`."
)


def list_wires(sections: Mapping[str, Any]) -> list[Wire]:
    """Return the wires of `sections`, which is `dict(config)` or its valid subset."""
    assignments = (
        assignment
        for list_pins in (
            _list_belt_pins,
            _list_camera_pins,
            _list_safety_pins,
            _list_gate_pins,
            _list_hanger_pins,
            _list_shelf_pins,
        )
        for assignment in list_pins(sections)
    )
    wires = [Wire(pin, *fields) for pin, *fields in assignments if pin is not None]  # type: ignore[arg-type]
    return [_describe_coil(wire, sections) if wire.role == "coil" else wire for wire in wires]


def _describe_coil(wire: Wire, sections: Mapping[str, Any]) -> Wire:
    """Return `wire` with its servo pulses or its expander line, if it has either."""
    if wire.key[0] == "gates" and (servo := sections["gates"][wire.key[1]].servo):
        return wire._replace(active_low=False, servo_pulses=ServoPulses(servo.pwm_hz, servo.rest_us, servo.divert_us))
    if expander := find_expander(sections.get("expanders", ()), wire.pin):
        return wire._replace(expander_line=ExpanderLine(expander.device_name, wire.pin - expander.first_pin))
    return wire


def _list_belt_pins(sections: Mapping[str, Any]) -> Iterator[PinAssignment]:
    if not (belt := sections.get("belt")):
        return
    if stepper := belt.stepper:
        roles: list[tuple[str, PinRole, bool]] = [
            ("step_pin", "pwm", False),
            ("direction_pin", "output", stepper.reverse),  # always inactive, so polarity sets the level
            ("enable_pin", "output", stepper.enable_active_low),
        ]
        for key, role, active_low in roles:
            yield getattr(stepper, key), role, active_low, f"the stepper's {key}", ("belt", "stepper", key)
    if motor := belt.motor:
        roles = [
            ("pwm_pin", "pwm", motor.pwm_active_low),
            ("direction_pin", "output", motor.reverse),
            ("enable_pin", "output", motor.enable_active_low),
        ]
        for key, role, active_low in roles:
            yield getattr(motor, key), role, active_low, f"the motor's {key}", ("belt", "motor", key)
    yield belt.permit_pin, "output", belt.permit_active_low, "the conveyor's permit", ("belt", "permit_pin")
    if belt.encoder:
        yield belt.encoder.pin, "edges", False, "the encoder", ("belt", "encoder", "pin")


def _list_camera_pins(sections: Mapping[str, Any]) -> Iterator[PinAssignment]:
    if (camera := sections.get("camera")) and (trigger := camera.trigger):
        yield trigger.pin, "pwm", trigger.active_low, "the camera's trigger", ("camera", "trigger", "pin")
        yield trigger.strobe_pin, "output", False, "the strobe", ("camera", "trigger", "strobe_pin")


def _list_safety_pins(sections: Mapping[str, Any]) -> Iterator[PinAssignment]:
    if safety := sections.get("safety"):
        # Both stop inputs are normally closed to ground, so an open wire also stops the machine.
        yield safety.estop_pin, "input", False, "the emergency stop", ("safety", "estop_pin")
        yield safety.stop_pin, "input", False, "the stop button", ("safety", "stop_pin")
        yield safety.start_pin, "input", True, "the start button", ("safety", "start_pin")
        yield safety.heartbeat_pin, "output", False, "the heartbeat", ("safety", "heartbeat_pin")


def _list_gate_pins(sections: Mapping[str, Any]) -> Iterator[PinAssignment]:
    active_low = "ejector" in sections and sections["ejector"].active_low
    for index, gate in enumerate(sections.get("gates", ())):
        for lane_index, pin in enumerate(gate.pins):
            yield (
                pin,
                "coil",
                active_low if gate.active_low is None else gate.active_low,
                f"gate {gate.grade}, lane {lane_index + 1}",
                ("gates", index, "pins", lane_index),
            )


def _list_hanger_pins(sections: Mapping[str, Any]) -> Iterator[PinAssignment]:
    if hangers := sections.get("hangers"):
        yield hangers.sensor_pin, "edges", hangers.sensor_active_low, "the hanger sensor", ("hangers", "sensor_pin")
    active_low = "cylinder" in sections and sections["cylinder"].active_low
    for index, channel in enumerate(sections.get("channels", ())):
        name = f"channel {index + 1} ({channel.grade})"
        full_active_low = not hangers or hangers.full_active_low
        yield channel.pin, "coil", active_low, f"the cylinder of {name}", ("channels", index, "pin")
        yield channel.full_pin, "input", full_active_low, f"the full sensor of {name}", ("channels", index, "full_pin")


def _list_shelf_pins(sections: Mapping[str, Any]) -> Iterator[PinAssignment]:
    for key, purpose in (("lamp", "the lamp"), ("ready", "the ready signal")):
        if output := getattr(sections.get("shelf"), key, None):
            yield output.pin, "output", output.active_low, purpose, ("shelf", key, "pin")


def find_wiring_problems(sections: Mapping[str, Any]) -> Iterator[ConfigProblem]:
    """Yield a problem for each pin that is not a GPIO, is used twice, or is unsuitable for its role."""
    wires = list_wires(sections)
    board = BOARDS.get(sections.get("board") or "")
    header_pins = board.lines.keys() if board else HEADER_PINS
    expanders = sections.get("expanders", ())
    yield from _check_expanders(expanders, wires, sections)
    uses_pi_bus = board and not board.is_tegra and any(expander.bus == 1 for expander in expanders)
    owners = dict.fromkeys(PI_I2C_PINS if uses_pi_bus else (), "the expanders' I2C bus")
    free_pins = [str(pin) for pin in header_pins if pin not in {*owners, *(wire.pin for wire in wires)}]
    remedy = (
        f"Free header pins: {', '.join(free_pins)}."
        if free_pins
        else "The header has no free pin; use fewer lanes or gates, or add `expanders`."
    )
    for index, wire in enumerate(wires):
        if not wire.expander_line and find_expander(expanders, wire.pin):
            yield ConfigProblem(
                wire.key, f"pin {wire.pin} is on an expander, which drives only valves and solenoids. {remedy}"
            )
        elif wire.pin >= MIN_EXPANDER_PIN and not wire.expander_line and wire.role == "coil":
            ranges = ", ".join(f"{expander.pins[0]} to {expander.pins[-1]}" for expander in expanders) or "none"
            if "expanders" in sections:  # otherwise that section's own problem explains it
                yield ConfigProblem(
                    wire.key, f"pin {wire.pin} is not a GPIO of the header or of `expanders` ({ranges}). {remedy}"
                )
        elif wire.pin not in header_pins and not wire.expander_line:
            board_suffix = f" on a {board.title}" if board else ""
            yield ConfigProblem(
                wire.key,
                f"header pin {wire.pin} is not a GPIO{board_suffix}; pins go by position, not by BCM number. {remedy}",
            )
        elif wire.pin in owners:
            yield ConfigProblem(wire.key, f"pin {wire.pin} is already used by {owners[wire.pin]}. {remedy}")
        elif board and not wire.expander_line and (message := _find_pin_conflict(board, wire, wires[:index], remedy)):
            yield ConfigProblem(wire.key, message)
        owners.setdefault(wire.pin, wire.purpose)


def _check_expanders(expanders: Expanders, wires: list[Wire], sections: Mapping[str, Any]) -> Iterator[ConfigProblem]:
    """Check that the expanders are distinct, and that their outputs fail off."""
    for index, expander in enumerate(expanders):
        earlier = expanders[:index]
        if any(other.device_name == expander.device_name for other in earlier):
            yield ConfigProblem(
                ("expanders", index, "address"), f"is used twice on bus {expander.bus}. Give each chip its own address."
            )
        if any(set(other.pins) & set(expander.pins) for other in earlier):
            yield ConfigProblem(
                ("expanders", index, "first_pin"),
                f"overlaps another expander's pins. Use {max(other.pins.stop for other in earlier)}.",
            )
        active_high = next((wire for wire in wires if wire.pin in expander.pins and not wire.active_low), None)
        if expander.chip.startswith("pcf") and active_high and active_high.expander_line:
            yield ConfigProblem(
                active_high.key,
                f"a {expander.chip} starts with its lines high, so {active_high.purpose} would be on at power-up. Use "
                "an active-low driver, and set active_low: true.",
            )
    safety = sections.get("safety")
    if sections.get("board") and safety and not safety.heartbeat_pin and any(wire.expander_line for wire in wires):
        yield ConfigProblem(
            ("expanders",),
            "keep a valve on if their bus fails. Add safety.heartbeat_pin, with a relay that cuts the valves' power.",
        )


def _find_pin_conflict(board: Board, wire: Wire, earlier_wires: list[Wire], remedy: str) -> str | None:
    """Return why `wire` cannot use its pin on `board`, or None if it can."""
    if board.is_tegra and wire.servo_pulses and wire.servo_pulses.frequency_hz < MIN_TEGRA_PWM_HZ:
        return (
            f"a {board.title} has no PWM under {MIN_TEGRA_PWM_HZ} Hz. Use a digital servo, and set servo.pwm_hz: 300."
        )
    if wire.uses_pwm:
        wires_by_channel = {board.pwm_channels.get(other.pin): other for other in earlier_wires if other.uses_pwm}
        choices = ", ".join(
            str(pin) for pin, channel in sorted(board.pwm_channels.items()) if channel not in wires_by_channel
        )
        if wire.pin not in board.pwm_channels:
            return f"needs hardware PWM, which pin {wire.pin} of a {board.title} lacks. Use one of: {choices}."
        if other := wires_by_channel.get(board.pwm_channels[wire.pin]):
            return f"pin {wire.pin} shares its PWM channel with {other.purpose}. Use one of: {choices}."
    if wire.is_output and not wire.active_low and wire.pin in board.pulled_up_pins:
        return f"the board pulls pin {wire.pin} up, so {wire.purpose} would be on whenever it boots. {remedy}"
    if not wire.is_output and wire.pin in board.output_only_pins:
        return f"pin {wire.pin} of a {board.title} cannot be an input. {remedy}"
    return None

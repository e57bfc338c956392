"""Checks that move the belt or fire the valves. Each runs only with its own flag."""

from collections.abc import Callable, Iterator

import numpy as np

from edge.config.conveyor import MotorConfig
from edge.config.schema import BeltMachine, MovingMachine
from edge.config.wiring import list_wires
from edge.runtime.components import Hardware
from edge.runtime.jog import open_jog_controller
from edge.tracking.visual_odometry import VisualOdometry

from .check_result import CheckResult, create_check_result, create_skipped_result

TRAVEL_MM = 100.0
SPEED_MM_S = 60.0
TRAVEL_TOLERANCE = 0.25  # the tracked texture may be produce, which is nearer and so appears faster
PAUSE_S = 1.0
POLL_S = 0.02
MOTOR_SAMPLE_COUNT = 75
MAX_SPEED_ERROR = 0.03
MAX_SPEED_RIPPLE = 0.1
MAX_GAIN_ERROR = 0.2


def check_travel(config: MovingMachine, hardware: Hardware) -> Iterator[CheckResult]:
    """Move the belt, and compare the odometer's travel with the image motion and with the commanded steps."""
    camera = config.camera
    belt = config.belt
    roi = camera.roi
    camera_model = camera.camera_model
    timeout_s = 2 * TRAVEL_MM / min(SPEED_MM_S, belt.speed_mm_s)
    visual_odometry = VisualOdometry(roi.width_px, roi.height_px)
    with open_jog_controller(config, hardware) as jog_controller:
        jog_controller.wait(PAUSE_S)  # the heartbeat has only just powered the motor driver
        jog_controller.set_speed(SPEED_MM_S)
        first_frame = frame = jog_controller.capture_still()
        offset_px = visual_odometry.measure_offset_px(roi.crop_image(first_frame.get_luma()))
        odometer_mm = 0.0
        while odometer_mm < TRAVEL_MM and frame.exposed_at_s - first_frame.exposed_at_s < timeout_s:
            frame = jog_controller.capture_still()
            offset_px = visual_odometry.measure_offset_px(roi.crop_image(frame.get_luma()))
            start_mm = jog_controller.get_position_mm(first_frame.exposed_at_s)
            odometer_mm = jog_controller.get_position_mm(frame.exposed_at_s) - start_mm
        commanded_start_mm = jog_controller.get_commanded_position_mm(first_frame.exposed_at_s)
        commanded_mm = jog_controller.get_commanded_position_mm(frame.exposed_at_s) - commanded_start_mm
        jog_controller.set_speed(0)
    observed_mm = float(camera_model.to_belt_axes(offset_px)[0]) / camera_model.px_per_mm
    if observed_mm < -TRAVEL_TOLERANCE * odometer_mm:
        drive = "motor" if belt.motor else "stepper"
        remedy = f"The belt runs backward in the image. Change belt.{drive}.reverse, or camera.travel."
    elif observed_mm < TRAVEL_TOLERANCE * odometer_mm:
        remedy = "Put produce on the belt to track. Check camera.travel, the motor's power and its enable pin."
    else:
        remedy = "Run `edge calibrate`."
    detail = f"the camera measured {observed_mm:.0f} mm, and the odometer {odometer_mm:.0f} mm"
    yield create_check_result(
        "belt travel", abs(observed_mm - odometer_mm) < TRAVEL_TOLERANCE * odometer_mm, detail, remedy
    )
    if belt.stepper and belt.encoder:
        is_within_tolerance = abs(odometer_mm - commanded_mm) <= belt.encoder.most_slip_pct / 200 * commanded_mm
        detail = f"it counted {odometer_mm:.0f} mm for {commanded_mm:.0f} mm of steps"
        yield create_check_result(
            "encoder",
            is_within_tolerance,
            detail,
            "Check its wheel and the belt's tension, then run `edge calibrate belt`.",
        )


def check_motor(config: MovingMachine, motor: MotorConfig, hardware: Hardware) -> Iterator[CheckResult]:
    """Run the belt at its full speed, and check the speed's regulation and `max_speed_mm_s`."""
    setpoint_mm_s = config.belt.speed_mm_s
    samples = []
    with open_jog_controller(config, hardware, use_camera=False) as jog_controller:
        jog_controller.wait(PAUSE_S)
        jog_controller.set_speed(setpoint_mm_s)
        jog_controller.wait(PAUSE_S)
        for _ in range(MOTOR_SAMPLE_COUNT):
            jog_controller.wait(POLL_S)
            samples.append((jog_controller.get_speed_mm_s(jog_controller.clock()), jog_controller.motor_duty))
        jog_controller.set_speed(0)
    speed_mm_s, duty = np.mean(samples, axis=0)
    ripple = np.std(samples, axis=0)[0] / setpoint_mm_s
    max_speed_mm_s = speed_mm_s / max(duty, 0.01)
    detail = (
        f"{speed_mm_s:.0f} mm/s for a setpoint of {setpoint_mm_s:g}, with {ripple:.1%} ripple, at {duty:.0%} duty; "
        f"100% would give about {max_speed_mm_s:.0f} mm/s"
    )
    remedies = {
        f"Set belt.motor.max_speed_mm_s to {max_speed_mm_s:.0f}.": abs(max_speed_mm_s / motor.max_speed_mm_s - 1)
        > MAX_GAIN_ERROR,
        "Raise belt.motor.response_ms, and shorten a VFD's own ramps.": ripple > MAX_SPEED_RIPPLE,
        "Check the belt's load and the drive's supply.": abs(speed_mm_s / setpoint_mm_s - 1) > MAX_SPEED_ERROR,
    }
    remedy = next((remedy for remedy, is_needed in remedies.items() if is_needed), "")
    yield create_check_result("motor", not remedy, detail, remedy)


def pulse_all_valves(
    config: MovingMachine, hardware: Hardware, announce: Callable[[str], None]
) -> Iterator[CheckResult]:
    """Fire each valve once. The result is "not checked", because only the operator can verify the wiring."""
    coils = [wire for wire in list_wires(dict(config)) if wire.role == "coil"]
    with open_jog_controller(config, hardware, use_camera=False) as jog_controller:
        for wire in coils:
            announce(f"Firing {wire.purpose}, on pin {wire.pin}.")
            jog_controller.wait(PAUSE_S)
            jog_controller.pulse_coil(wire.pin)
        jog_controller.wait(POLL_S)  # for an expander's read-back of the last pulse
    advice = "verify that each was the valve announced"
    if isinstance(config, BeltMachine) and any(gate.diverter for gate in config.gates):
        advice += ", and that each flap crossed its lane and returned"
    yield create_skipped_result("valves", f"{len(coils)} were fired in turn; {advice}")

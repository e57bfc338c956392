"""Cross-key validation of the conveyor's drive."""

from collections.abc import Iterator
from math import ceil, floor

from edge.config.conveyor import DriveConfig, MotorConfig, StepperConfig
from edge.config.yaml_source import ConfigProblem

MIN_STEPS_PER_MM = 1
MAX_PULSES_PER_S = 5000  # each edge is an interrupt, and the kernel merges those that come too fast
MIN_FEEDBACK_PULSES_PER_S = 100  # two per period of the speed controller
MIN_MOTOR_DUTY = 0.15  # below it, friction makes the speed erratic
MAX_MOTOR_DUTY = 0.85  # the remainder is the speed controller's reserve
Problems = Iterator[ConfigProblem]


def find_drive_problems(belt: DriveConfig) -> Problems:
    encoder = belt.encoder
    if encoder and (rate_hz := belt.speed_mm_s * encoder.counts_per_mm) > MAX_PULSES_PER_S:
        yield ConfigProblem(
            ("belt", "encoder", "counts_per_mm"),
            f"makes {rate_hz:.0f} pulses a second, and over {MAX_PULSES_PER_S} some would be lost. "
            f"Use an encoder or wheel that gives at most {floor(10 * MAX_PULSES_PER_S / belt.speed_mm_s) / 10:g}.",
        )
    if belt.stepper and belt.motor:
        yield ConfigProblem(("belt", "motor"), "is an alternative to belt.stepper. Remove one of them.")
    elif belt.stepper:
        yield from _check_stepper(belt, belt.stepper)
    elif belt.motor:
        yield from _check_motor(belt, belt.motor)
    elif encoder is None or belt.permit_pin is None:
        yield ConfigProblem(
            ("belt",),
            "has nothing to move it. Add a stepper; a motor and an encoder; or, if it has its own drive, an encoder "
            "and a permit_pin.",
        )


def _check_stepper(belt: DriveConfig, stepper: StepperConfig) -> Problems:
    if belt.permit_pin is not None:
        yield ConfigProblem(("belt", "permit_pin"), "is for a conveyor with its own drive. Remove it, or the stepper.")
    if stepper.steps_per_mm < MIN_STEPS_PER_MM:
        yield ConfigProblem(
            ("belt", "stepper", "steps_per_mm"), "is under 1, too coarse to aim by. Check that it is not mm per step."
        )
    if (rate_hz := belt.speed_mm_s * stepper.steps_per_mm) > stepper.most_steps_per_s:
        yield ConfigProblem(
            ("belt", "speed_mm_s"),
            f"needs {rate_hz:.0f} steps a second, but the driver takes {stepper.most_steps_per_s:.0f}. "
            f"Slow the belt to {floor(stepper.most_steps_per_s / stepper.steps_per_mm)} mm/s or use larger steps.",
        )


def _check_motor(belt: DriveConfig, motor: MotorConfig) -> Problems:
    if belt.permit_pin is not None:
        yield ConfigProblem(
            ("belt", "permit_pin"), "is for a conveyor that sets its own speed. Write it as belt.motor.enable_pin."
        )
    duty = belt.speed_mm_s / motor.max_speed_mm_s
    if duty > MAX_MOTOR_DUTY:
        yield ConfigProblem(
            ("belt", "speed_mm_s"),
            f"is {duty:.0%} of belt.motor.max_speed_mm_s, which leaves no reserve for the load. Slow the belt to "
            f"{floor(MAX_MOTOR_DUTY * motor.max_speed_mm_s)} mm/s, or gear the motor for "
            f"{ceil(belt.speed_mm_s / MAX_MOTOR_DUTY)} mm/s.",
        )
    elif duty < MIN_MOTOR_DUTY:
        yield ConfigProblem(
            ("belt", "speed_mm_s"),
            f"is {duty:.0%} of belt.motor.max_speed_mm_s, too little to run steadily. Use at least "
            f"{ceil(MIN_MOTOR_DUTY * motor.max_speed_mm_s)} mm/s, or gear the motor down to "
            f"{floor(belt.speed_mm_s / MIN_MOTOR_DUTY)} mm/s.",
        )
    min_counts_per_mm = max(ceil(10 * MIN_FEEDBACK_PULSES_PER_S / belt.speed_mm_s) / 10, 0.2)
    if belt.encoder is None:
        yield ConfigProblem(
            ("belt", "motor"),
            f"needs belt.encoder, which measures its speed. Add one with a counts_per_mm of {min_counts_per_mm:g} or "
            "more.",
        )
    elif belt.speed_mm_s * belt.encoder.counts_per_mm < MIN_FEEDBACK_PULSES_PER_S:
        yield ConfigProblem(
            ("belt", "encoder", "counts_per_mm"),
            f"is too coarse to control a motor's speed. Use one that gives {min_counts_per_mm:g} or more.",
        )

"""The components and constructors that all machine types share."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from edge.config.schema import BeltMachine, Machine, MovingMachine
from edge.config.timing_budget import resolve_gate_timings
from edge.config.wiring import list_wires
from edge.control.coil import Coil
from edge.control.control_loop import ControlLoop
from edge.control.conveyor import Conveyor
from edge.control.interlock import Interlock
from edge.control.signals import CameraTrigger, ExpanderMonitor, Heartbeat
from edge.control.state import ControlComponent
from edge.core.clock import Clock, Scheduler
from edge.core.detections import Detector
from edge.core.timing import StageTimer, StageTimers
from edge.grading.recipe import Recipe
from edge.hardware.pins import Pins
from edge.journal.writer import Journal
from edge.sources.monitor import CameraFactory, CameraMonitor


@dataclass(frozen=True)
class Hardware:
    """The camera, pins and clocks. The caller selects real or mock hardware; nothing is detected automatically."""

    open_camera: CameraFactory
    pin_factory: Any  # a gpiozero pin factory
    clock: Scheduler
    wall_clock: Clock = time.time  # Unix seconds, which may jump
    # Only `factory.open_hardware` clears this, so any other hardware is isolated from real data by default.
    is_simulated: bool = True


@dataclass(frozen=True)
class MachineComponents:
    """The resources that `factory.open_line` opens for a machine, and closes afterwards."""

    pins: Pins
    camera: CameraMonitor
    detector: Detector
    recipe: Recipe
    journal: Journal
    clock: Scheduler
    stages: StageTimers
    wall_clock: Clock
    resources: ExitStack  # for whatever an assembler opens; unwound when the line closes or fails to start


def create_coils(config: MovingMachine, pins: Pins) -> dict[int, Coil]:
    """Return a coil for each valve, flap and cylinder output, with its own gate's ratings."""
    ratings_by_pin = {wire.pin: config.coil for wire in list_wires(dict(config)) if wire.role == "coil"}
    if isinstance(config, BeltMachine):
        timings = resolve_gate_timings(config.ejector, config.gates, config.expanders)
        ratings_by_pin = {pin: timing for gate, timing in zip(config.gates, timings, strict=True) for pin in gate.pins}
    return {pin: Coil(pins.outputs[pin], ratings) for pin, ratings in ratings_by_pin.items()}


def create_control_loop(
    config: Machine,
    pins: Pins,
    log_event: Callable[..., None],
    timer: StageTimer,
    conveyor: Conveyor | None,
    coils: dict[int, Coil],
    machine_components: Sequence[ControlComponent] = (),
) -> ControlLoop:
    components = list(machine_components)
    if pins.expanders:
        components.insert(0, ExpanderMonitor(pins))
    if config.safety.heartbeat_pin:
        components.append(Heartbeat(pins.outputs[config.safety.heartbeat_pin]))
    if config.camera.trigger:
        components.append(CameraTrigger(config.camera, pins))
    return ControlLoop(
        config.safety, pins, Interlock(config.safety, pins, log_event), conveyor, coils, components, timer
    )

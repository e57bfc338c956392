"""Assembles the belt and hanger lines, which differ in their inference trigger, tracker and sorter."""

from collections.abc import Sequence

import numpy as np

from edge.config import timing_budget
from edge.config.expanders import get_latency_ms
from edge.config.recipes import list_line_features
from edge.config.schema import BeltMachine, HangerMachine, MovingMachine
from edge.control.belt_monitor import BeltMonitor
from edge.control.belt_sorter import BeltSorter
from edge.control.carrier_counter import CarrierCounter
from edge.control.carrier_sorter import CarrierSorter
from edge.control.coil import Coil
from edge.control.conveyor import Conveyor
from edge.control.governor import SpeedGovernor
from edge.control.sorter import Sorter
from edge.control.state import ControlComponent
from edge.pipeline.factory import create_pipeline
from edge.runtime.components import MachineComponents, create_coils, create_control_loop
from edge.runtime.line import Line
from edge.runtime.vision_loop import VisionLoop
from edge.tracking.carriers import CarrierTracker
from edge.tracking.confirmation import ConfirmationThresholds
from edge.tracking.track import ObjectTracker
from edge.tracking.triggers import DistanceTrigger, InferenceTrigger


def create_belt_line(config: BeltMachine, components: MachineComponents) -> Line:
    conveyor = Conveyor(config.belt, components.pins, components.clock())
    coils = create_coils(config, components.pins)
    journal = components.journal
    monitor = None
    if config.belt.camera_odometry:
        monitor = BeltMonitor(
            config.camera,
            config.belt,
            conveyor.odometer,
            min(
                (gate.resolve_timing(config.ejector).aim_tolerance_mm for gate in config.gates),
                default=config.ejector.aim_tolerance_mm,
            ),
            components.clock,
            journal.log_event,
        )
    sorter = BeltSorter(config, coils, conveyor.odometer, journal.record_sort_job, monitor.audit if monitor else None)
    trigger = DistanceTrigger(timing_budget.compute_visible_travel_mm(config.camera, config.items), config.items.looks)
    return _create_line(config, components, conveyor, coils, sorter, trigger, belt_monitor=monitor)


def create_hanger_line(config: HangerMachine, components: MachineComponents) -> Line:
    if latency_ms := get_latency_ms(config.expanders, (channel.pin or 0 for channel in config.channels)):
        cylinder = config.cylinder
        delays_ms = {"stroke_ms": cylinder.stroke_ms + latency_ms, "return_ms": cylinder.return_ms + latency_ms}
        config = config.model_copy(update={"cylinder": cylinder.model_copy(update=delays_ms)})
    hangers = config.hangers
    pins = components.pins
    journal = components.journal
    conveyor = Conveyor(config.belt, pins, components.clock())
    coils = create_coils(config, pins)
    counter = CarrierCounter(hangers, pins.edge_sources[hangers.sensor_pin], conveyor.odometer, journal.log_event)
    sorter = CarrierSorter(
        config, coils, pins.inputs, counter, conveyor.odometer, journal.record_sort_job, journal.log_event
    )
    window_mm = timing_budget.compute_carrier_window_mm(config.camera, config.items, hangers)
    tracker = CarrierTracker(
        counter.counted_carriers,
        hangers.pitch_mm,
        timing_budget.compute_centred_visible_travel_mm(config.camera, config.items),
        np.linspace(*window_mm, config.items.looks, endpoint=False).tolist(),
        ConfirmationThresholds.from_min_score(components.detector.min_score),
    )
    return _create_line(config, components, conveyor, coils, sorter, tracker, tracker, [counter])


def _create_line(
    config: MovingMachine,
    components: MachineComponents,
    conveyor: Conveyor,
    coils: dict[int, Coil],
    sorter: Sorter,
    trigger: InferenceTrigger,
    tracker: ObjectTracker | None = None,
    sensors: Sequence[ControlComponent] = (),
    belt_monitor: BeltMonitor | None = None,
) -> Line:
    journal = components.journal
    stages = components.stages
    control_loop = create_control_loop(
        config, components.pins, journal.log_event, stages.scheduling, conveyor, coils, [*sensors, sorter]
    )
    size_px = (config.camera.width_px, config.camera.height_px)
    pipeline = create_pipeline(
        config,
        components.detector,
        size_px,
        recipe=components.recipe,
        stages=stages,
        trigger=trigger,
        tracker=tracker,
        feature_names=list_line_features(config),
    )
    vision = VisionLoop(
        camera=components.camera,
        trigger=trigger,
        pipeline=pipeline,
        conveyor=conveyor,
        governor=SpeedGovernor(
            timing_budget.compute_timing_budget(config), config.belt.speed_mm_s, conveyor, journal.log_event
        ),
        sorter=sorter,
        control_loop=control_loop,
        journal=journal,
        clock=components.clock,
        stages=stages,
        belt_monitor=belt_monitor,
    )
    return Line(vision, control_loop, journal, components.clock, sorter.outcome_counts, conveyor)

"""Assembles the shelf monitor: periodic images, a lamp, and a pin that signals caps ready for picking."""

from edge.config.schema import ShelfMachine
from edge.control.timed_output import TimedOutput
from edge.pipeline.factory import create_pipeline
from edge.runtime.components import MachineComponents, create_control_loop
from edge.runtime.line import Line
from edge.shelf.monitor import ShelfMonitor


def create_shelf_line(config: ShelfMachine, components: MachineComponents) -> Line:
    pins = components.pins
    journal = components.journal
    lamp, ready = (
        TimedOutput(pins.outputs[output.pin] if output else None) for output in (config.shelf.lamp, config.shelf.ready)
    )
    control_loop = create_control_loop(
        config, pins, journal.log_event, components.stages.scheduling, None, {}, [lamp, ready]
    )
    size_px = (config.camera.width_px, config.camera.height_px)
    pipeline = create_pipeline(
        config,
        components.detector,
        size_px,
        is_still=True,
        recipe=components.recipe,
        stages=components.stages,
        feature_names=components.recipe.feature_names,
    )
    monitor = ShelfMonitor(
        config,
        pipeline,
        camera=components.camera,
        journal=journal,
        control_loop=control_loop,
        lamp=lamp,
        ready=ready,
        clock=components.clock,
        wall_clock=components.wall_clock,
        resources=components.resources,
    )
    return Line(monitor, control_loop, journal, components.clock, monitor.outcome_counts)

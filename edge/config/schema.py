"""The config schema.

The docstring under each key is its entry in docs/config.md; run scripts/generate_reference.py after a change. A final
"Default: ..." sentence describes a default that is computed elsewhere.
"""

from abc import abstractmethod
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from edge.config.blobs import BlobsConfig
from edge.config.bundled import is_bundled_model
from edge.config.camera import CameraConfig, LineCameraConfig
from edge.config.classifier import ClassifierConfig
from edge.config.collect import CollectConfig
from edge.config.colours import ColourRanges
from edge.config.conveyor import BeltConfig, DriveConfig
from edge.config.expanders import Expanders
from edge.config.fields import (
    CaseInsensitive,
    ConfigSection,
    HeaderPin,
    Name,
    Names,
)
from edge.config.grades import NY_T_1790, FallbackConfig, GradeRule, RecipeConfig
from edge.config.items import ItemsConfig
from edge.config.modbus import ModbusConfig
from edge.config.model import ModelConfig
from edge.config.mqtt import MqttConfig
from edge.config.outlets import ChannelConfig, CylinderConfig, EjectorConfig, GateConfig, HangersConfig
from edge.config.panel import PanelConfig
from edge.config.shelf import ShelfConfig, ShelfSimulationConfig
from edge.config.simulation import SimulationConfig
from edge.config.weight import WeightConfig
from edge.hardware.boards import BoardName


class SafetyConfig(ConfigSection):
    estop_pin: HeaderPin | None = None
    """The emergency stop, which raises a fault. A normally closed contact to ground, so an open wire also triggers
    it."""
    start_pin: HeaderPin | None = None
    """A normally open button to ground. It resets a fault, or starts the line."""
    stop_pin: HeaderPin | None = None
    """The ordinary stop button. A normally closed contact to ground, so an open wire also triggers it."""
    heartbeat_pin: HeaderPin | None = None
    """A 50 Hz output, toggled by the control thread while there is no fault."""
    watchdog_ms: Annotated[float, Field(ge=100, le=10_000)] = 1000
    """A longer stall of the control thread is a fault."""


def get_default_grades(model: ModelConfig) -> tuple[GradeRule, ...]:
    """Return the rules for a config without `grades`: mushroom limits for the bundled model, and otherwise none."""
    return NY_T_1790 if is_bundled_model(model.path) else ()


class Config(ConfigSection):
    """The sections needed to grade photos and recordings."""

    model: ModelConfig = ModelConfig()
    """The [detector](#model)."""
    blobs: BlobsConfig = BlobsConfig()
    """The [limits of blob analysis](#blobs), for `model.path: blobs`."""
    grades: Annotated[tuple[GradeRule, ...], Field(max_length=200)] = Field(
        default_factory=lambda sections: get_default_grades(sections["model"])
    )
    """The [grade rules](#grades). Default: NY/T 1790 for the bundled model, otherwise none."""
    fallback: FallbackConfig | None = None
    """The [grade of uncertain items](#fallback)."""
    camera: CameraConfig = CameraConfig()
    """The [camera](#camera)."""
    items: ItemsConfig = ItemsConfig()
    """The [expected items](#items)."""
    colours: ColourRanges = ()
    """Named [colour ranges](#colours), for grading by the share of the surface."""
    weight: WeightConfig | None = None
    """The [weight model](#weight), which gives the feature `weight_g`."""
    classifier: ClassifierConfig | None = None
    """The [classifier](#classifier) that labels each item."""
    calibration: Path | None = None
    """A [calibration file](cameras.md#the-calibration-file), whose measured values override the config's."""


class Machine(Config):
    """The sections common to all machines."""

    machine: str
    """The machine type."""
    camera: LineCameraConfig
    """The [camera](#camera)."""
    board: Annotated[BoardName | None, CaseInsensitive] = None
    """The computer. Required to drive real pins."""
    journal: Path | None = None
    """The [journal](journal.md) that `edge run` writes. Default: `NAME.sqlite` beside the config."""
    collect: CollectConfig | None = None
    """[Frame collection](#collect) for training."""
    safety: SafetyConfig = SafetyConfig()
    """The [buttons, heartbeat and watchdog](#safety)."""
    panel: PanelConfig = PanelConfig()
    """The [panel's address and token](#panel)."""
    modbus: ModbusConfig | None = None
    """The [Modbus TCP server](#modbus) for a PLC."""
    mqtt: MqttConfig | None = None
    """The [MQTT broker](#mqtt) to publish to."""
    recipes: Annotated[tuple[RecipeConfig, ...], Field(max_length=50)] = ()
    """[Alternative sets of grades](#recipes) that the operator can select."""
    requires_manual_start: ClassVar[bool] = True  # with moving parts, only an operator may start it
    resumes_lot: ClassVar[bool] = False  # whether its items persist across a restart

    @property
    def uses_camera(self) -> bool:
        return True

    @property
    def output_directories(self) -> list[Path]:
        """The directories that the machine writes to, apart from its journal."""
        return [self.collect.folder] if self.collect else []


class MovingMachine(Machine):
    belt: DriveConfig
    """The [conveyor](#belt)."""
    expanders: Annotated[Expanders, Field(max_length=16)] = ()
    """[I2C GPIO expanders](#expanders) for more valve outputs."""
    end_of_belt: Name | None = None
    """A grade without an outlet, which leaves at the end of the belt. Unsorted items are mixed in with it."""
    record_features: Names = ()
    """[Features](features.md) to measure and journal, besides those that the rules test."""
    simulation: SimulationConfig = SimulationConfig()
    """The [simulated scene](#simulation)."""

    @property
    @abstractmethod
    def coil(self) -> "EjectorConfig | CylinderConfig": ...


class BeltMachine(MovingMachine):
    machine: Annotated[Literal["belt"], CaseInsensitive]
    """The machine type."""
    belt: BeltConfig
    """The [conveyor](#belt)."""
    ejector: EjectorConfig = EjectorConfig()
    """The [valves' timing and limits](#ejector)."""
    gates: Annotated[tuple[GateConfig, ...], Field(max_length=26)]
    """The [outlets](#gates), one per grade."""

    @property
    def coil(self) -> EjectorConfig:
        return self.ejector


class HangerMachine(MovingMachine):
    machine: Annotated[Literal["hanger"], CaseInsensitive]
    """The machine type."""
    hangers: HangersConfig
    """The [hangers and their sensors](#hangers)."""
    cylinder: CylinderConfig = CylinderConfig()
    """The [cylinders' timing and limits](#cylinder)."""
    channels: Annotated[tuple[ChannelConfig, ...], Field(min_length=1, max_length=26)]
    """The [outlets](#channels)."""

    @property
    def coil(self) -> CylinderConfig:
        return self.cylinder


class ShelfSafetyConfig(SafetyConfig):
    watchdog_ms: Annotated[float, Field(ge=100, le=600_000)] = 120_000
    """A longer stall of the control thread is a fault. The default is long because a late lamp is harmless."""


class ShelfMachine(Machine):
    machine: Annotated[Literal["shelf"], CaseInsensitive]
    """The machine type."""
    shelf: ShelfConfig
    """The [capture schedule and harvest criteria](#shelf)."""
    safety: ShelfSafetyConfig = ShelfSafetyConfig()
    """The [buttons, heartbeat and watchdog](#safety)."""
    simulation: ShelfSimulationConfig = ShelfSimulationConfig()
    """The [simulated scene](#simulation)."""
    requires_manual_start: ClassVar[bool] = False
    resumes_lot: ClassVar[bool] = True

    @property
    def uses_camera(self) -> bool:
        return self.shelf.photos is None

    @property
    def output_directories(self) -> list[Path]:
        return [*super().output_directories, self.shelf.output]


MACHINE_TYPES: dict[str, type[Machine]] = {"belt": BeltMachine, "hanger": HangerMachine, "shelf": ShelfMachine}

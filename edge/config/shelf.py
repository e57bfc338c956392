"""The `shelf` section, and the `simulation` section of a shelf."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from edge.config.fields import CaseInsensitive, ConfigSection, HeaderPin, Names, Positive

ShelfSceneName = Literal["standard", "hard"]


class LampConfig(ConfigSection):
    pin: HeaderPin
    """The lamp's output."""
    active_low: bool = False
    """The lamp is on while `pin` is low."""


class ReadyConfig(ConfigSection):
    pin: HeaderPin
    """The signal's output."""
    active_low: bool = False
    """The signal is on while `pin` is low."""
    least_caps: Annotated[int, Field(ge=1, le=100_000)] = 1
    """The minimum number of ready caps."""


class ShelfConfig(ConfigSection):
    every_min: Annotated[float, Field(ge=0.05, le=1440)] = 30
    """The interval between images, in minutes. An unusable image is retaken within 10 minutes."""
    settle_s: Annotated[float, Field(ge=0, le=60)] = 2
    """The delay from switching the lamp on to the capture. The camera is open only for this time."""
    harvest_mm: Positive | None = None
    """The diameter from which a cap is ready. Set this, `harvest_grades` or both."""
    harvest_grades: Names = ()
    """The grades with which a cap can be ready. Default: any."""
    photos: Path | None = None
    """A [directory of photos](shelf.md#photo-directories) to read instead of a camera."""
    output: Path = Path("shelf-output")
    """The directory for the [pick list](shelf.md#the-pick-list). Default: `NAME-output`."""
    lamp: LampConfig | None = None
    """A lamp that is switched on for each capture. It switches off by timeout if no image arrives."""
    ready: ReadyConfig | None = None
    """An output that is on while the pick list is not stale and has `least_caps` ready caps."""

    @property
    def interval_s(self) -> float:
        return 60 * self.every_min


class ShelfSimulationConfig(ConfigSection):
    lux: Annotated[float, Field(ge=10, le=1e6)] = 300
    """The illuminance. Less light means more noise."""
    caps_per_m2: Annotated[float, Field(ge=10, le=1000)] = 500
    """The density of caps on the bed."""
    scene: Annotated[ShelfSceneName, CaseInsensitive] = "standard"
    """`hard` has [white mycelium, tilting caps, cut stems and changing light](shelf.md#the-simulated-bed)."""

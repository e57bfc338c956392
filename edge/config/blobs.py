"""The `blobs` section."""

from collections.abc import Sequence
from math import inf
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from edge.config.fields import ConfigSection
from edge.core.errors import InputError


def _validate_range(limits: tuple[float, float]) -> tuple[float, float]:
    if limits[0] >= limits[1]:
        raise ValueError(f"the minimum {limits[0]:g} is not below the maximum {limits[1]:g}. Write [minimum, maximum]")
    return limits


Area = Annotated[float, Field(gt=0, le=1e9)]
Range = Annotated[tuple[float, float], AfterValidator(_validate_range)]


class BlobsConfig(ConfigSection):
    min_area_px: Area | None = None
    """A blob with a smaller area, in square pixels, is not an item. Default: automatic."""
    max_area_px: Area | None = None
    """A blob with a larger area, in square pixels, is not an item."""
    min_area_mm2: Area | None = None
    """As `min_area_px`, in square millimetres. It needs a scale."""
    max_area_mm2: Area | None = None
    """As `max_area_px`, in square millimetres. It needs a scale."""
    lab_l: Range | None = None
    """The `[minimum, maximum]` of an item's mean L*, from 0 (black) to 100 (white)."""
    lab_a: Range | None = None
    """The `[minimum, maximum]` of an item's mean a*, which is negative for green and positive for red."""
    lab_b: Range | None = None
    """The `[minimum, maximum]` of an item's mean b*, which is negative for blue and positive for yellow."""

    @model_validator(mode="after")
    def _validate_areas(self) -> "BlobsConfig":
        for unit in ("px", "mm2"):
            minimum, maximum = getattr(self, f"min_area_{unit}"), getattr(self, f"max_area_{unit}")
            if minimum and maximum and minimum >= maximum:
                raise ValueError(f"min_area_{unit} ({minimum:g}) must be below max_area_{unit} ({maximum:g})")
        return self

    @property
    def has_colour_limits(self) -> bool:
        return any((self.lab_l, self.lab_a, self.lab_b))

    def accepts_colour(self, lab: Sequence[float]) -> bool:
        ranges = (self.lab_l, self.lab_a, self.lab_b)
        return all(not limits or limits[0] <= value <= limits[1] for limits, value in zip(ranges, lab, strict=True))

    def compute_area_range_px(self, px_per_mm: float | None) -> tuple[float, float]:
        """Return the minimum and maximum area. Raises InputError for a limit in mm² without `px_per_mm`."""
        if px_per_mm is None and (self.min_area_mm2 or self.max_area_mm2):
            raise InputError(
                "blobs.min_area_mm2 and blobs.max_area_mm2 need a scale. Give --px-per-mm, or use the _px keys."
            )
        px_per_mm2 = (px_per_mm or 1) ** 2
        return (
            max(self.min_area_px or 0, (self.min_area_mm2 or 0) * px_per_mm2),
            min(self.max_area_px or inf, (self.max_area_mm2 or inf) * px_per_mm2),
        )

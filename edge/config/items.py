"""The `items` section."""

from typing import Annotated

from pydantic import Field

from edge.config.fields import (
    ConfigSection,
    Positive,
)


class ItemsConfig(ConfigSection):
    smallest_mm: Positive = 18
    """The smallest diameter expected on a line. With `largest_mm`, it sets the network's scale and the spacing of
    observations."""
    ignore_smaller: bool = False
    """Omit items whose diameter is under `smallest_mm`, such as pins and debris. It needs a camera scale."""
    largest_mm: Positive = 60
    """The largest diameter expected on a line."""
    height_ratio: Annotated[float, Field(ge=0, le=3)] = 0.5
    """The height of the item's widest section above the belt, divided by its diameter. For an elongated item, this
    and `thickness_ratio` refer to its breadth."""
    thickness_ratio: Annotated[float, Field(ge=0, le=1)] = 0.6
    """Thickness divided by diameter: 0 for a coin, 1 for a ball."""
    looks: Annotated[int, Field(ge=2, le=20)] = 3
    """The number of observations of each item while it is fully in view."""

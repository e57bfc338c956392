"""The `simulation` section of a belt or a hanger line."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from edge.config.fields import (
    CaseInsensitive,
    ConfigSection,
    NonNegative,
    ScalarAsList,
)

ItemMotionPart = Literal["slipping", "rolling", "sticking", "removal", "straddling"]
HardScenePart = Literal[ItemMotionPart, "outlines", "holes", "seams", "bolts", "flicker", "knock", "blur"]
SceneName = Literal["standard", "hard", HardScenePart, "plain_belt"]


class SimulationConfig(ConfigSection):
    lux: Annotated[float, Field(ge=10, le=1e6)] = 300
    """The illuminance. Less light means more noise."""
    layout: Annotated[Literal["lanes", "scattered"], CaseInsensitive] = "lanes"
    """With `scattered`, items lie anywhere on the belt and may touch."""
    belt_reflectance: Annotated[float, Field(ge=0.01, le=0.9)] = 0.08
    """From black (0.01) to white (0.9)."""
    look_ms: NonNegative = 15
    """The duration of one inference cycle on the virtual clock."""
    scene: Annotated[tuple[Annotated[SceneName, CaseInsensitive], ...], ScalarAsList] = ("standard",)
    """`standard`, `hard`, or a list of the [hard scene's parts](simulator.md#the-hard-scene)."""
    produce: Annotated[Literal["mushrooms", "potatoes"], CaseInsensitive] = "mushrooms"
    """The generated items. Their largest diameters are from `items.smallest_mm` to `items.largest_mm`."""
    density_g_cm3: Annotated[float, Field(gt=0, le=25)] | None = None
    """The items' true density, for rules on `weight_g`. Default: `weight.density_g_cm3`."""

    @property
    def scene_parts(self) -> frozenset[str]:
        """The differences from the standard scene."""
        return frozenset([*self.scene, *(get_args(HardScenePart) if "hard" in self.scene else ())]) - {
            "standard",
            "hard",
        }

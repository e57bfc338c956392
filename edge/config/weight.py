"""The `weight` section, and its measured form in a calibration file."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from edge.config.fields import ConfigSection, NonNegative
from edge.config.yaml_source import ConfigProblem

DENSITY_RANGE_G_CM3 = (0.02, 20)
EXPONENT_RANGE = (0.6, 1.2)


class WeightConfig(ConfigSection):
    density_g_cm3: Annotated[float, Field(ge=DENSITY_RANGE_G_CM3[0], le=DENSITY_RANGE_G_CM3[1])]
    """The weight per cubic centimetre of estimated volume. [`edge calibrate weight`](grading.md#weight) measures it."""
    exponent: Annotated[float, Field(ge=EXPONENT_RANGE[0], le=EXPONENT_RANGE[1])] = 1
    """The power of the volume: `weight_g = density_g_cm3 * (volume_mm3 / 1000) ^ exponent`."""


class WeightCalibration(ConfigSection):
    model: WeightConfig
    item_count: Annotated[int, Field(ge=1)]
    error_pct: NonNegative  # the mean absolute error in leave-one-out cross-validation
    stated_model: WeightConfig | None = None


def apply_weight_calibration(sections: dict[str, Any], measurement: WeightCalibration) -> Iterator[ConfigProblem]:
    """Replace the `weight` section in place. Yield a problem if it has been edited since it was calibrated."""
    if sections["weight"] not in (None, measurement.stated_model, measurement.model):
        yield ConfigProblem(
            ("weight",),
            f"has been changed since it was calibrated as {measurement.model.density_g_cm3:g} g/cm3. Run "
            "`edge calibrate weight` again, or remove this section to keep the calibration.",
        )
    sections["weight"] = measurement.model

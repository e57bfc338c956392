"""The part of a config that applies to images and videos, with overrides from flags or arguments."""

from pathlib import Path
from typing import Any

from edge.config.camera import CameraConfig, LineCameraConfig
from edge.config.load import changed, get_inspection_config, load_config
from edge.config.schema import Config, MovingMachine
from edge.core.parallel import WORKER_COUNT


class LineInspectionConfig(Config):
    """The inspection sections of a machine's config. Its camera and item sizes set the network's input scale."""

    camera: LineCameraConfig


class ConveyorInspectionConfig(LineInspectionConfig):
    """The inspection sections of a belt's or a hanger line's config."""


def is_conveyor_config(config: Config) -> bool:
    return isinstance(config, MovingMachine | ConveyorInspectionConfig)


def resolve_inspection_config(
    config: Config | str | Path | None, px_per_mm: float | None = None, **model_overrides: Any
) -> Config:
    """Return the inspection sections of `config`, with `px_per_mm` and the non-empty `model_overrides` applied."""
    if not isinstance(config, Config):
        config = load_config(config) if config else Config()
    settings = get_inspection_config(config)
    if px_per_mm is not None and settings.camera.width_px:  # another scale implies another camera
        settings = settings.model_copy(update={"camera": CameraConfig()})
    elif isinstance(config.camera, LineCameraConfig):
        config_type = ConveyorInspectionConfig if is_conveyor_config(config) else LineInspectionConfig
        settings = config_type.model_validate(settings.model_dump(include=settings.model_fields_set))
    model = {key: value for key, value in model_overrides.items() if value}
    model["threads"] = settings.model.threads or WORKER_COUNT  # there is no control thread to reserve a core for
    return changed(settings, model=model, camera={} if px_per_mm is None else {"px_per_mm": px_per_mm})

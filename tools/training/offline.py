"""Configuration that prevents Ultralytics from accessing the network."""

import os
from pathlib import Path


def configure_ultralytics_offline(settings_directory: Path) -> None:
    """Disable Ultralytics' network access. Call this before importing it.

    Its settings are redirected to `settings_directory`, so the user's settings are not modified.
    """
    (settings_directory / "Ultralytics").mkdir(parents=True, exist_ok=True)
    for font in ("Arial.ttf", "Arial.Unicode.ttf"):  # downloaded unless they exist, even with plots disabled
        (settings_directory / "Ultralytics" / font).touch()
    os.environ.update(
        YOLO_CONFIG_DIR=str(settings_directory), YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", ORT_DISABLE_TELEMETRY="1"
    )


def disable_asset_downloads() -> None:
    """Make Ultralytics use weight paths verbatim.

    By default it strips apostrophes, renames `yolov5s.pt`, and then requests the missing file from GitHub.
    """
    from ultralytics.utils import downloads

    downloads.attempt_download_asset = lambda file, *_, **__: str(file)

"""The classifier flags of `edge detect` and `edge grade`."""

from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edge.core.errors import InputError

if TYPE_CHECKING:
    from edge.config.schema import Config
    from edge.integrations.collector.crop_collector import CropCollector

ClassifierOption = Annotated[
    Path | None, typer.Option("--classifier", metavar="FILE", help="Label each item with a classifier from edge teach.")
]
SaveCropsOption = Annotated[
    Path | None,
    typer.Option("--save-crops", metavar="DIR", help="Save item crops by predicted label, least certain first."),
]
CropsQuotaOption = Annotated[
    float | None,
    typer.Option("--crops-quota-mb", min=0.01, max=1e6, metavar="MB", help="For --save-crops. Default: 100."),
]


def apply_classifier_options(
    settings: "Config", classifier: Path | None, save_crops: Path | None, crops_quota_mb: float | None
) -> "Config":
    """Return `settings` with the flags applied. Without --save-crops none are saved: the config's key is the line's."""
    from edge.config.load import changed

    if not (classifier or settings.classifier):
        if save_crops:
            raise InputError("--save-crops sorts crops by a classifier's label. Pass one as --classifier.")
        return settings
    if crops_quota_mb is not None and isnan(crops_quota_mb):  # NaN passes the option's range check
        raise InputError("--crops-quota-mb must be a number.")
    overrides = {key: value for key, value in {"path": classifier, "crops_quota_mb": crops_quota_mb}.items() if value}
    return changed(settings, classifier={**overrides, "save_crops": save_crops})


def open_crop_collector(settings: "Config") -> "CropCollector | None":
    """Create the directories of --save-crops, if it was given. Call it after `check_outputs`."""
    if not (settings.classifier and settings.classifier.save_crops):
        return None
    from edge.integrations.collector.crop_collector import CropCollector

    return CropCollector(settings.classifier)


def report_saved_crops(collector: "CropCollector | None") -> dict[str, int]:
    """Return the field for the summary and for JSON, and print a warning on stderr if crops could not be written."""
    if collector is None:
        return {}
    if collector.last_error:
        typer.echo(f"{collector.lost_count} crops could not be saved: {collector.last_error}.", err=True)
    return {"crops": len(collector.store)}

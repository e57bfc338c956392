"""The `edge calibrate weight` step: pairs the items in photos with their weights, and stores the fitted model."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from edge.config.load import find_config, load_config
from edge.config.weight import WeightCalibration
from edge.core.errors import InputError
from edge.core.item import Item
from edge.pipeline.grader import Grader
from edge.sources.image_files import find_image_files

from ...common.output import show_progress
from .steps import StepReport
from .store import CalibrationStore
from .weight_fit import fit_weight_model
from .weight_lists import WeightEntry, is_typed_list, parse_typed_weights, read_weight_file

MIN_ITEM_COUNT = 3
MAX_ITEM_COUNT = 500
PLAUSIBLE_DENSITY_G_CM3 = (0.1, 4)
MAX_DENSITY_RATIO = 1.6  # between an item and the median; more implies a wrong weight, pairing or outline
_ORDER = "in reading order: rows from the top, each from the left"
_COUNT_REMEDY = "`edge detect PHOTO --config CONFIG --output FILE.png` shows what is found."


class _Sample(NamedTuple):
    photo: Path
    number: int  # within the photo, from 1
    item: Item
    weight_g: float

    @property
    def name(self) -> str:
        return f"{self.photo.name} item {self.number}"


def run_weight_step(
    config_name: str, photo_paths: Sequence[Path], weight_arguments: Sequence[str], px_per_mm: float | None
) -> StepReport:
    """Fit the weight model to the items in the photos, and store it in the config's calibration file."""
    config = load_config(config_name, "weight")
    store = CalibrationStore(find_config(config_name), config)
    if px_per_mm is None and not config.camera.has_scale:
        raise InputError(
            "A weight needs a scale. Run `edge calibrate camera`, set camera.px_per_mm or give --px-per-mm."
        )
    entries, directory = _read_entries(weight_arguments)
    has_file_names = entries[0].file_name is not None
    if not (photo_paths or has_file_names):
        raise InputError("Name the photos of the weighed items: edge calibrate weight CONFIG PHOTOS --weights ...")
    grader = Grader(config.model_copy(update={"grades": (), "classifier": None}), px_per_mm=px_per_mm)
    photos = _list_photos(photo_paths or [directory])
    groups = _group_by_photo(entries, photos) if has_file_names else [(photos, entries)]
    samples = []
    with show_progress("Measuring") as report_progress:
        for index, (group_photos, group_entries) in enumerate(groups):
            report_progress(index / len(groups))
            samples += _pair_items(grader, group_photos, group_entries)
    skipped_names = [sample.name for sample in samples if not sample.item.is_size_reliable]
    samples = [sample for sample in samples if sample.item.is_size_reliable]
    if len(samples) < MIN_ITEM_COUNT:
        cause = f", and these have a cut or unreliable outline: {', '.join(skipped_names[:9])}" if skipped_names else ""
        raise InputError(f"The fit needs {MIN_ITEM_COUNT} items or more. It has {len(samples)}{cause}. Weigh about 10.")
    volumes_mm3 = np.array([sample.item.features["volume_mm3"] for sample in samples], float)
    weights_g = np.array([sample.weight_g for sample in samples])
    _check_densities(samples, (1000 * weights_g / volumes_mm3).tolist())
    model, predictions_g = fit_weight_model(volumes_mm3, weights_g)
    errors_pct = 100 * np.abs(predictions_g / weights_g - 1)
    error_pct, error_g = round(float(errors_pct.mean()), 2), round(float(np.abs(predictions_g - weights_g).mean()), 3)
    store.update(
        weight=WeightCalibration(model=model, item_count=len(samples), error_pct=error_pct, stated_model=config.weight)
    )
    worst = int(errors_pct.argmax())
    summary_fields = {
        "items": f"{len(samples)}, from {weights_g.min():.4g} to {weights_g.max():.4g} g",
        "model": f"weight_g = {model.density_g_cm3:g} x volume in cm3"
        + ("" if model.exponent == 1 else f" ^ {model.exponent:g}"),
        "mean error": f"{error_pct:.1f}% or {error_g:.3g} g, predicting each item from a fit to the others",
        "worst error": f"{errors_pct[worst]:.1f}%: {samples[worst].name} weighs {weights_g[worst]:.4g} g, "
        f"predicted {predictions_g[worst]:.4g} g",
        **({"skipped": f"{', '.join(skipped_names)} (cut or unreliable outline)"} if skipped_names else {}),
    }
    rows = [
        {"file": str(sample.photo), "item": sample.number, "weight_g": round(sample.weight_g, 4)}
        | {"volume_mm3": round(volume_mm3, 1), "predicted_g": round(predicted_g, 3)}
        for sample, volume_mm3, predicted_g in zip(samples, volumes_mm3.tolist(), predictions_g.tolist(), strict=True)
    ]
    errors = {"error_pct": error_pct, "error_g": error_g, "max_error_pct": round(float(errors_pct[worst]), 2)}
    return StepReport(
        f"Wrote the weight model to {store.path}.",
        summary_fields,
        {"file": str(store.path), **model.model_dump(), **errors, "items": rows, "skipped": skipped_names},
        "Items now have a weight_g. Calibrate it again for other produce, or after calibrating the camera.",
    )


def sort_in_reading_order(items: Sequence[Item]) -> list[Item]:
    """An item starts a new row if its centre is below the bottom of the current row's topmost item."""
    rows: list[list[Item]] = []
    for item in sorted(items, key=lambda item: item.centre_px[1]):
        if not rows or item.centre_px[1] > rows[-1][0].observations[0].box_px[3]:
            rows.append([])
        rows[-1].append(item)
    return [item for row in rows for item in sorted(row, key=lambda item: item.centre_px[0])]


def _read_entries(arguments: Sequence[str]) -> tuple[list[WeightEntry], Path]:
    """Return the weights, and the directory in which to look for photos if none are named."""
    if all(map(is_typed_list, arguments)):
        entries, directory = parse_typed_weights(arguments), Path()
    elif len(arguments) == 1:
        entries, directory = read_weight_file(Path(arguments[0])), Path(arguments[0]).parent
    else:
        raise InputError("--weights takes numbers of grams, or one CSV file.")
    if not 0 < len(entries) <= MAX_ITEM_COUNT:
        raise InputError(
            f"Give the weights of {MIN_ITEM_COUNT} to {MAX_ITEM_COUNT} items: --weights 61.2,58.9,66.0, or "
            "--weights FILE.csv with the columns file and weight_g."
        )
    return entries, directory


def _list_photos(paths: Sequence[Path]) -> list[Path]:
    """Return the photos in the given order, with those of a directory in natural order: 2.jpg before 10.jpg."""

    def split_numbers(path: Path) -> list[str]:
        return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path).casefold())]

    photos = [
        photo
        for path in paths
        for photo in (sorted(find_image_files(path), key=split_numbers) if path.is_dir() else [path])
    ]
    if not photos:
        raise InputError(f"There are no photos in {', '.join(map(str, paths))}. Name them after the config.")
    return list(dict.fromkeys(photos))


def _group_by_photo(
    entries: Sequence[WeightEntry], photos: Sequence[Path]
) -> list[tuple[list[Path], list[WeightEntry]]]:
    """Match each entry to the photo with its name, with or without the suffix and in any case."""

    def normalize_name(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    photos_by_name: dict[str, list[Path]] = {}
    for photo in photos:
        for name in {photo.name, photo.stem}:
            photos_by_name.setdefault(normalize_name(name), []).append(photo)
    groups: dict[Path, list[WeightEntry]] = {}
    for entry in entries:
        matches = photos_by_name.get(normalize_name(PureWindowsPath(entry.file_name or "").name), [])
        if len(matches) != 1:
            cause = "several photos have that name. Rename them" if matches else "name its directory after the config"
            raise InputError(f"{entry.location}: cannot identify the photo {entry.file_name!r}: {cause}.")
        groups.setdefault(matches[0], []).append(entry)
    return [([photo], photo_entries) for photo, photo_entries in groups.items()]


def _pair_items(grader: Grader, photos: Sequence[Path], entries: Sequence[WeightEntry]) -> list[_Sample]:
    if len(photos) > len(entries):
        raise InputError(f"There are {len(photos)} photos but {len(entries)} weights. Give one weight for each item.")
    items_by_photo = {photo: sort_in_reading_order(grader.grade_image(photo)) for photo in photos}
    numbered = [(photo, *entry) for photo, items in items_by_photo.items() for entry in enumerate(items, 1)]
    if len(numbered) != len(entries) or not all(items_by_photo.values()):
        counts = ", ".join(f"{len(items)} in {photo.name}" for photo, items in list(items_by_photo.items())[:20])
        raise InputError(
            f"The weights ({len(entries)}) do not match the items found ({counts}). Give one weight for each item, "
            f"{_ORDER}. {_COUNT_REMEDY}"
        )
    return [_Sample(*fields, entry.weight_g) for fields, entry in zip(numbered, entries, strict=True)]


def _check_densities(samples: Sequence[_Sample], densities_g_cm3: Sequence[float]) -> None:
    median_g_cm3 = float(np.median(densities_g_cm3))
    if not PLAUSIBLE_DENSITY_G_CM3[0] <= median_g_cm3 <= PLAUSIBLE_DENSITY_G_CM3[1]:
        raise InputError(
            f"These weights imply a density of {median_g_cm3:.3g} g/cm3, and produce has about 1. Check that they "
            "are in grams, and check the camera's scale."
        )
    for sample, density_g_cm3 in zip(samples, densities_g_cm3, strict=True):
        ratio = density_g_cm3 / median_g_cm3
        if not 1 / MAX_DENSITY_RATIO < ratio < MAX_DENSITY_RATIO:
            raise InputError(
                f"{sample.name} is listed as {sample.weight_g:g} g, but the others imply about "
                f"{sample.weight_g / ratio:.3g} g. Correct its weight, and list the weights {_ORDER}."
            )

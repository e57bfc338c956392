"""`edge split`: read and validate a dataset, write its splits and print a summary."""

from pathlib import Path

import typer

from edge.core.file_writing import Row

from ...common.output import format_counts, print_json, print_summary, show_progress
from . import duplicates, reading, splitting, writing
from .images import SPLIT_NAMES, Dataset
from .listing import validate_new_directory


def run_split_command(
    source: Path,
    target: Path,
    method: splitting.SplitMethod,
    seed: int,
    format_name: str | None,
    *,
    skip_invalid: bool,
    as_json: bool,
) -> None:
    validate_new_directory(target)
    with show_progress("Reading labels") as on_progress:
        dataset = reading.read_dataset(
            source, format_name, skip_invalid=True, output_path=target, on_progress=on_progress
        )
    with show_progress("Checking images") as on_progress:
        thumbnails = duplicates.compute_thumbnails(dataset, on_progress)
    if not skip_invalid:
        reading.raise_for_problems(dataset.problems)
    dataset = splitting.split_dataset(dataset, method, seed)
    with show_progress("Writing") as on_progress:
        writing.write_dataset(
            dataset, target, {"by": method} | ({"seed": seed} if method == "random" else {}), on_progress
        )

    split_summaries = {split: _summarize_split(dataset, split) for split in SPLIT_NAMES}
    leak_counts = {split: duplicates.count_leaked_images(dataset, thumbnails, split) for split in SPLIT_NAMES[1:]}
    notes = [*dataset.notes, *splitting.generate_missing_class_warnings(dataset)]
    for message in (*dataset.problems, *notes):
        typer.echo(message, err=True)
    if as_json:
        dataset_fields = {
            "format": dataset.format,
            "classes": dataset.class_names,
            "photos": len(dataset.images),
            "by": method,
        }
        diagnostics = {"near_duplicates": leak_counts, "skipped": dataset.problems, "notes": notes}
        print_json({"target": str(target), **dataset_fields, **split_summaries, **diagnostics})
        return
    lines = {
        split: f"{summary['photos']} images{_format_date_range(summary['days'])}; {format_counts(summary['boxes'])}"
        for split, summary in split_summaries.items()
    }
    leak_count = sum(leak_counts.values())
    held_out_count = split_summaries["val"]["photos"] + split_summaries["test"]["photos"]
    lines["leaks"] = f"{leak_count} of the {held_out_count} val and test images are near-duplicates of a train image"
    if dataset.problems:
        lines["skipped"] = f"the images affected by {len(dataset.problems)} problems"
    lines["next"] = f"edge train {target}"
    description = "by date" if method == "date" else f"at random with seed {seed}"
    print_summary(
        f"Wrote {target}: {len(dataset.images)} images with {dataset.format} labels, split {description}.", lines
    )


def _summarize_split(dataset: Dataset, split: str) -> Row:
    images = dataset.get_split(split)
    days = sorted({str(image.capture_date) for image in images if image.capture_date})
    return {"photos": len(images), "days": days, "boxes": dataset.count_boxes(images)}


def _format_date_range(days: list[str]) -> str:
    if not days:
        return ""
    if len(days) == 1:
        return f" of {days[0]}"
    return f" of {len(days)} days, {days[0]} to {days[-1]}"

"""`edge classify`: labels photos of single items."""

from pathlib import Path
from typing import Annotated

import typer

from edge.core.errors import InputError
from edge.core.file_writing import Row, write_spreadsheet_csv

from ..common.output import count_by_column, format_counts, print_json, print_summary, show_progress
from ..common.overwrite import Output, check_outputs
from ..common.recognizers import match_csv_header, match_mark
from . import options

COLUMNS = ("file", "label", "score")
ANOMALY_COLUMNS = (*COLUMNS, "anomaly_score")
SCORE_DIGITS = 6  # enough to rank confident photos


def classify(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="PHOTO_OR_DIR...", help="One item a photo. Directories are searched recursively."),
    ],
    classifier: Annotated[
        Path, typer.Option(metavar="FILE", help="From edge teach, or an Ultralytics classification export.")
    ],
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a row per photo.")] = None,
    draw: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a labelled copy of each photo here, with any heat map.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonOption = False,
) -> None:
    """Label photos of single items with a classifier."""
    import cv2

    from edge.core.parallel import map_ordered
    from edge.inference.classifier import open_classifier
    from edge.inference.classifier_locator import frame_photo

    from ..detection.photos import Photo, find_named_photos, list_photos

    names_by_path, _ = find_named_photos(sources, draw)
    photos = list_photos(names_by_path)
    annotated_paths = {photo.name: draw / photo.output_name for photo in photos} if draw else {}
    directories = {target.parent for target in annotated_paths.values()}
    check_outputs(
        [
            Output(csv, lambda path: any(match_csv_header(names)(path) for names in (COLUMNS, ANOMALY_COLUMNS))),
            *(Output(target, match_mark("classify")) for target in annotated_paths.values()),
        ],
        [*names_by_path, classifier],
        overwrite=overwrite,
        directories=directories,
    )
    cv2.setNumThreads(1)  # the photos are processed in parallel
    model = open_classifier(classifier)
    spec = model.spec
    for directory in directories:
        directory.mkdir(parents=True, exist_ok=True)

    def classify_photo(photo: Photo) -> Row | str:
        """Return the photo's row, or an error message."""
        try:
            bgr = photo.read_pixels()
        except InputError as error:  # the results of the other photos are kept
            return photo.format_error(error)
        outputs = model.compute_outputs([frame_photo(bgr, spec.framing, spec.input_px, photo.path.name)])
        probabilities = outputs[0][0]
        label, score = spec.class_names[probabilities.argmax()], round(float(probabilities.max()), SCORE_DIGITS)
        row = {"file": photo.name, "label": label, "score": score}
        if draw:
            from ..teaching.annotation import write_annotated_photo

            heat_map = outputs[1][0, 0] if spec.is_anomaly and len(outputs) > 1 else None
            write_annotated_photo(annotated_paths[photo.name], bgr, photo.path.name, spec, label, score, heat_map)
        return {**row, "anomaly_score": round(float(probabilities[1]), SCORE_DIGITS)} if spec.is_anomaly else row

    results = []
    with show_progress("Classifying") as report_progress:
        for index, result in enumerate(map_ordered(classify_photo, photos)):
            report_progress(index / len(photos))
            results.append(result)
    rows = [result for result in results if not isinstance(result, str)]
    failures = [result for result in results if isinstance(result, str)]
    if not rows:
        raise InputError("\n".join(failures))
    if csv:
        write_spreadsheet_csv(csv, ANOMALY_COLUMNS if spec.is_anomaly else COLUMNS, lambda: rows)
    by_label = count_by_column(rows, "label", spec.class_names)
    if as_json:
        print_json({"count": len(rows), "by_label": by_label, "errors": failures, "items": rows})
    else:
        if not csv:
            print_summary(
                "Label and score by file:", {row["file"]: f"{row['label']} {row['score']:.3f}" for row in rows}
            )
        print_summary(f"Classified {len(rows)} of {len(photos)} photos.", {"labels": format_counts(by_label)})
    if failures:
        typer.echo("\n".join(failures), err=True)
        raise typer.Exit(2)

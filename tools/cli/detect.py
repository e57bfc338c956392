"""`edge detect`: grades the items in photos."""

from pathlib import Path
from typing import Annotated

import typer

from edge.core.errors import InputError

from ..common.output import show_progress
from ..common.overwrite import Output, check_outputs
from ..common.recognizers import match_mark
from . import classifier_options, options


def detect(
    sources: Annotated[
        list[Path], typer.Argument(metavar="PHOTO_OR_DIR...", help="Directories are searched recursively.")
    ],
    config: options.ConfigOption = None,
    model: options.ModelOption = None,
    classes: options.ClassesOption = None,
    px_per_mm: options.ScaleOption = None,
    channels: options.ChannelsOption = None,
    layout: options.LayoutOption = None,
    csv: options.CsvOption = None,
    draw: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write an annotated copy of each photo here.")
    ] = None,
    same_scale: Annotated[
        bool, typer.Option("--same-scale", help="Photos of different resolutions share the scale, as crops do.")
    ] = False,
    classifier: classifier_options.ClassifierOption = None,
    save_crops: classifier_options.SaveCropsOption = None,
    crops_quota_mb: classifier_options.CropsQuotaOption = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonOption = False,
) -> None:
    """Find, measure and grade the items in photos."""
    from edge.core.item import Item
    from edge.pipeline.grader_pool import GraderPool

    from ..common.item_table import ItemTable
    from ..detection.photos import Photo, check_single_resolution, find_named_photos, list_photos
    from ..detection.results import COLUMNS, create_position_fields, print_results, write_annotated_image

    settings = options.load_offline_config(
        config, px_per_mm, path=model, classes=classes, channels=channels, layout=layout
    )
    settings = classifier_options.apply_classifier_options(settings, classifier, save_crops, crops_quota_mb)
    names_by_path, generated_count = find_named_photos(sources, draw)
    photos = list_photos(names_by_path)
    annotated_paths = {photo.name: draw / photo.output_name for photo in photos} if draw else {}
    directories = {target.parent for target in annotated_paths.values()}
    table = ItemTable(COLUMNS, settings)
    check_outputs(
        [Output(csv, table.match_csv), *(Output(target, match_mark("detect")) for target in annotated_paths.values())],
        [*names_by_path, *options.list_input_files(config, settings)],
        overwrite=overwrite,
        directories=directories,
    )
    if settings.camera.has_scale and not (settings.camera.width_px or same_scale):  # otherwise checked per photo
        check_single_resolution(photos)
    graders = GraderPool(settings, len(photos))
    crop_collector = classifier_options.open_crop_collector(settings)
    for directory in directories:
        directory.mkdir(parents=True, exist_ok=True)

    def process_photo(photo: Photo) -> list[Item] | str:
        """Return the photo's items, or an error message."""
        try:
            image = photo.read_pixels()
            items = graders.grade_image(image)
        except InputError as error:  # the results of the other photos are kept
            return photo.format_error(error)
        if crop_collector:
            for item in items:
                crop_collector.save_item(item, Path(photo.output_name).stem)
        if draw:
            write_annotated_image(image, items, settings, annotated_paths[photo.name])
        return items

    errors = []
    with show_progress("Detecting") as report_progress:
        results = zip((photo.name for photo in photos), graders.map_jobs(process_photo, photos), strict=True)
        for index, (name, result) in enumerate(results):
            report_progress(index / len(photos), name)
            if isinstance(result, str):
                errors.append(result)
                continue
            for item in result:
                table.add_item(item, create_position_fields(name, item))
    if len(errors) == len(photos):
        raise InputError("\n".join(errors))
    if csv:
        table.write_csv(csv)
    crop_fields = classifier_options.report_saved_crops(crop_collector)
    print_results(table, len(photos) - len(errors), generated_count, errors, crop_fields, as_json=as_json)
    if errors:
        typer.echo("\n".join(errors), err=True)
        raise typer.Exit(2)

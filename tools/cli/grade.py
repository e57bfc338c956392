"""`edge grade`: grades the items in a recorded video or a live stream."""

from enum import Enum
from functools import partial
from math import inf, isnan
from pathlib import Path
from typing import Annotated

import typer

from edge.core.errors import InputError

from ..common.overwrite import Output, check_outputs
from ..common.recognizers import match_mark
from . import classifier_options, options


class TravelChoice(Enum):
    RIGHT = "right"
    LEFT = "left"
    DOWN = "down"
    UP = "up"


def grade(
    recording: Annotated[
        str,
        typer.Argument(
            metavar="VIDEO",
            help="A belt seen from above, moving in any direction: a file, rtsp://..., http://... or /dev/videoN.",
        ),
    ],
    config: options.ConfigOption = None,
    model: options.ModelOption = None,
    classes: options.ClassesOption = None,
    px_per_mm: options.ScaleOption = None,
    channels: options.ChannelsOption = None,
    layout: options.LayoutOption = None,
    csv: options.CsvOption = None,
    video: options.VideoOutputOption = None,
    collect: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the most uncertain frames, with draft labels, to train on.")
    ] = None,
    quota_mb: Annotated[float, typer.Option(min=0.01, max=1e6, metavar="MB", help="For --collect.")] = 1000,
    every_s: Annotated[float, typer.Option(min=0, max=1e6, metavar="S", help="For --collect: one frame in S.")] = 2,
    travel: Annotated[
        TravelChoice | None,
        typer.Option(help="Count the items that move this way. By default, the way that most do."),
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(min=0.01, max=1e9, metavar="S", help="Stop after S seconds. By default, at the end.")
    ] = None,
    classifier: classifier_options.ClassifierOption = None,
    save_crops: classifier_options.SaveCropsOption = None,
    crops_quota_mb: classifier_options.CropsQuotaOption = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonOption = False,
) -> None:
    """Count, measure and grade the items in a recorded video, a network stream or a camera."""
    import cv2

    from edge.config.load import changed
    from edge.core.item import Item
    from edge.core.parallel import WORKER_COUNT
    from edge.inference.loading import open_detector
    from edge.sources.stream import StreamReader
    from edge.sources.video import VideoReader

    from ..common.drawing import validate_video_path
    from ..common.item_table import ItemTable
    from ..recording.live import grade_stream, parse_live_address
    from ..recording.recorded import grade_recording
    from ..recording.results import COLUMNS, print_json_results, print_text_results

    address = parse_live_address(recording)
    path = None if address else Path(recording)
    settings = options.load_offline_config(
        config, px_per_mm, path=model, classes=classes, channels=channels, layout=layout
    )
    settings = classifier_options.apply_classifier_options(settings, classifier, save_crops, crops_quota_mb)
    if isnan(quota_mb + every_s + (seconds or 0)):  # NaN passes the options' range checks
        raise InputError("--quota-mb, --every-s and --seconds must be numbers.")
    if address and video:
        raise InputError("--video is drawn in a second pass, so it needs a file. Record the stream, or omit --video.")
    validate_video_path(video)
    check_outputs(
        [Output(csv, ItemTable(COLUMNS, settings).match_csv), Output(video, match_mark("grade"))],
        [path, *options.list_input_files(config, settings)],
        overwrite=overwrite,
    )
    cv2.setNumThreads(1)  # OpenCV's thread pool busy-waits between the many small calls
    reader = (
        StreamReader(address, settings.camera, seconds or inf)
        if address
        else VideoReader(Path(recording), allow_corruption=True, duration_s=seconds or inf)
    )
    # The decoder has its own thread. A network thread that shares its core adds CPU time and saves little.
    thread_count = min(settings.model.threads or WORKER_COUNT, max(WORKER_COUNT - 1, 1))
    detector = open_detector(changed(settings, model={"threads": thread_count}))
    image_prefix = path.stem if path else "live"
    collector = None
    if collect:
        from ..recording.collection import create_collector

        detector = collector = create_collector(detector, path, image_prefix, collect, quota_mb, every_s)
    crop_collector = classifier_options.open_crop_collector(settings)

    def write_collected_frame() -> None:
        if collector:  # the source can wait for the disk, so no collected frame is dropped
            collector.step(0)

    def save_crop(item: Item) -> None:
        if crop_collector:
            crop_collector.save_item(item, image_prefix)

    grade_source = (
        partial(grade_stream, reader, prints_rows=not as_json)
        if isinstance(reader, StreamReader)
        else partial(grade_recording, reader, overlay_path=video)
    )
    direction = travel.value if travel else None
    result = grade_source(
        settings, detector, direction, csv_path=csv, on_frame=write_collected_frame, on_item=save_crop
    )

    extra_fields: dict[str, object] = {**classifier_options.report_saved_crops(crop_collector)}
    if collector:
        collector.close()
        summary = f"{collector.saved_count} frames; {collect} holds {len(collector.label_store)}"
        extra_fields["collected"] = collector.saved_count if as_json else summary
        if collector.last_error:
            result.warnings.append(
                f"{collector.lost_count} frames could not be saved in {collect}: {collector.last_error}."
            )
    for warning in result.warnings:
        typer.echo(warning, err=True)
    if as_json:
        print_json_results(result, extra_fields)
    else:
        print_text_results(result, path.name if path else str(address), extra_fields)
    if result.errors:
        typer.echo("\n".join(result.errors), err=True)
        raise typer.Exit(result.error_status)

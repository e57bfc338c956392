"""The `edge bench` command."""

from pathlib import Path
from typing import Annotated

import typer

from edge.core.errors import InputError
from edge.preprocessing.modes import MODES

from . import options

DEFAULT_MODES = ",".join(MODES)
DEFAULT_SIZES = "320x240,640x480,1280x720,1920x1080,4032x3024"


def bench(
    config: options.ConfigArgument = "sim-belt",
    video: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read frames from a video instead of the simulator.")
    ] = None,
    camera: Annotated[
        Path | None,
        typer.Option(metavar="DEVICE", help="Read frames from a camera: /dev/video0, or config for camera.source."),
    ] = None,
    model: options.ModelOption = None,
    channels: options.ChannelsOption = None,
    layout: options.LayoutOption = None,
    frames: Annotated[int, typer.Option(metavar="N", min=10, max=100_000, help="Timed frames per repeat.")] = 200,
    warmup: Annotated[int, typer.Option(metavar="N", min=0, max=100_000, help="Warm-up frames per repeat.")] = 30,
    repeats: Annotated[int, typer.Option(metavar="N", min=1, max=100, help="Repeats; each restarts the line.")] = 3,
    sweep: Annotated[
        bool, typer.Option("--sweep", help="Time channel reconstruction by mode, size and backend instead.")
    ] = False,
    modes: Annotated[str, typer.Option(metavar="LIST", help="Channel modes for --sweep.")] = DEFAULT_MODES,
    sizes: Annotated[str, typer.Option(metavar="LIST", help="Image sizes for --sweep.")] = DEFAULT_SIZES,
    photo: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Input image for --sweep. Default: a frame of the source.")
    ] = None,
    compare: Annotated[tuple[Path, Path] | None, typer.Option(metavar="A B", help="Compare two saved runs.")] = None,
    load: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Print, plot or export a saved run instead of measuring.")
    ] = None,
    suite: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Run the stages and the sweep, and write all their files.")
    ] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the result and raw samples as JSON.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a figure (.pdf, .svg or .png).")] = None,
    plot_modes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a figure that compares a sweep's channel modes.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a row per stage, or per sweep cell.")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonOption = False,
) -> None:
    """Measure each stage's latency and memory, on mock pins."""
    from edge.config.load import load_moving_machine

    from ..profiling.bench_command import BenchOptions, run_bench_command
    from ..profiling.outputs import ResultFiles

    if sum(source is not None for source in (video, camera, photo)) > 1:
        raise InputError("Frames come from one source. Give one of --video, --camera and --photo.")
    if not (sweep or suite) and (modes != DEFAULT_MODES or sizes != DEFAULT_SIZES):
        raise InputError("--modes and --sizes apply only to a sweep. Add --sweep.")
    if (photo and not sweep) or (plot_modes and not (sweep or load)):
        raise InputError("--photo and --plot-modes apply only to a sweep. Add --sweep.")
    if compare and (save or csv or load or suite or sweep or video or camera):
        raise InputError("--compare reads two saved runs and measures nothing. Use it with --plot and --json only.")
    if load and (save or suite or sweep or video or camera or model):
        raise InputError("--load measures nothing. Use it with --plot, --plot-modes, --csv and --json only.")
    if suite and (save or csv or plot or sweep):
        raise InputError("--suite runs both views and names its own files. Omit --sweep, --save, --csv and --plot.")
    machine = load_moving_machine(config)
    bench_options = BenchOptions(
        config_name=config,
        model_overrides=options.filter_set_options(path=model, channels=channels, layout=layout),
        video_path=video,
        camera_device=camera,
        photo_path=photo,
        frame_count=frames,
        warmup=warmup,
        repeats=repeats,
        is_sweep=sweep,
        modes=modes,
        sizes=sizes,
        compare_paths=compare,
        load_path=load,
        files=ResultFiles(save, csv, plot, plot_modes),
        suite_directory=suite,
    )
    inputs = [*options.list_input_files(config, machine), video, camera, model, photo, load, *(compare or ())]
    run_bench_command(machine, bench_options, inputs=inputs, overwrite=overwrite, as_json=as_json)

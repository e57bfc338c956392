"""The `edge calibrate` command."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from edge.core.errors import InputError

from ..common.output import print_json, print_summary
from . import options


class Step(str, Enum):
    target = "target"
    camera = "camera"
    belt = "belt"
    gates = "gates"
    weight = "weight"


_ACCEPTED_PARAMETERS = {
    Step.target: {"--paper", "--output", "--overwrite"},
    Step.camera: {"CONFIG", "PHOTOS", "--on-belt", "--square-mm", "--board-mm", "--lens"},
    Step.belt: {"CONFIG", "--square-mm"},
    Step.gates: {"CONFIG", "--gate"},
    Step.weight: {"CONFIG", "PHOTOS", "--weights", "--px-per-mm"},
}


def calibrate(
    step: Annotated[
        Step, typer.Argument(metavar="STEP", case_sensitive=False, help="target, camera, belt, gates or weight.")
    ],
    config: Annotated[str | None, typer.Argument(help="Config file. Results go to its calibration file.")] = None,
    photos: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Files or directories. camera: the tilted target or chessboard. weight: the weighed items."
        ),
    ] = None,
    on_belt: Annotated[
        list[Path] | None,
        typer.Option(metavar="PHOTO", help="camera: photo or directory of the target on the belt. Repeatable."),
    ] = None,
    square_mm: Annotated[
        float | None,
        typer.Option(metavar="MM", help="camera, belt: the side of a square; a tenth of the printed line."),
    ] = None,
    board_mm: Annotated[
        float | None, typer.Option(metavar="MM", help="camera: thickness of the target, including its board.")
    ] = None,
    lens: Annotated[
        Path | None, typer.Option(metavar="FILE", help="camera: an OpenCV or ROS lens file, for no handheld photos.")
    ] = None,
    gate: Annotated[
        list[str] | None, typer.Option(metavar="GRADE", help="gates: calibrate only this gate. Repeatable.")
    ] = None,
    weights: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LIST|CSV", help="weight: grams for each item, as 61.2,58.9, or a CSV with file and weight_g."
        ),
    ] = None,
    px_per_mm: Annotated[
        float | None, typer.Option(metavar="X", help="weight: the photos' scale, in place of the config's camera.")
    ] = None,
    paper: Annotated[str | None, typer.Option(metavar="SIZE", help="target: a4 (the default), letter or a3.")] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="target: output file (default: target.pdf).")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonOption = False,
) -> None:
    """Calibrate the camera, the belt, the gates and the weight model, one step at a time.

    \b
    target   Write the printable target.
    camera   Lens, height, tilt and scale: from photos or, without any, from the live camera.
    belt     Travel per step or count, and the shutter's readout time. Runs the belt, after confirmation.
    gates    Each gate's distance and delay. Runs the belt and fires valves, after confirmation.
    weight   The weight model, from photos of weighed items.
    """
    from ..commissioning.calibration import steps

    arguments: dict[str, object] = {
        "CONFIG": config,
        "PHOTOS": photos,
        "--on-belt": on_belt,
        "--square-mm": square_mm,
        "--board-mm": board_mm,
        "--lens": lens,
        "--gate": gate,
        "--weights": weights,
        "--px-per-mm": px_per_mm,
        "--paper": paper,
        "--output": output,
        "--overwrite": overwrite or None,
    }
    for name, value in arguments.items():
        if value not in (None, []) and name not in _ACCEPTED_PARAMETERS[step]:
            raise InputError(f"`edge calibrate {step.value}` takes no {name}. Remove it.")
    if step is Step.target:
        report = steps.write_target(paper or "a4", output or Path("target.pdf"), overwrite=overwrite)
    elif config is None:
        raise InputError(f"Name the config: edge calibrate {step.value} CONFIG. `edge init NAME` writes one.")
    elif step is Step.camera:
        report = steps.run_camera_step(config, photos or [], on_belt or [], square_mm, board_mm, lens)
    elif step is Step.belt:
        report = steps.run_belt_step(config, square_mm)
    elif step is Step.weight:
        from ..commissioning.calibration.weight import run_weight_step

        report = run_weight_step(config, photos or [], weights or [], px_per_mm)
    else:
        report = steps.run_gates_step(config, gate or [])
    if as_json:
        print_json(report.values)
    else:
        print_summary(report.title, report.summary_fields)
        print(report.next_step)

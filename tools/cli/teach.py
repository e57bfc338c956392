"""`edge teach`: makes a classifier from one directory of example photos per class."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from edge.core.errors import InputError
from edge.core.file_writing import write_atomically

from ..common.output import print_json, show_progress, validate_plot_path
from ..common.overwrite import Output, check_outputs
from ..common.recognizers import is_taught_classifier, match_mark
from . import options

DEFAULT_BACKBONE = "timm/mobilenetv3_large_100.ra_in1k"
EXTRA_MODULES = ("huggingface_hub", "onnx", "safetensors", "scipy")


def teach(
    directories: Annotated[
        list[Path],
        typer.Argument(
            metavar="DIR...", help="One subdirectory of photos per class. With only one, it flags the rest."
        ),
    ],
    output: Annotated[Path, typer.Option(metavar="FILE", help="The classifier, an ONNX file.")] = Path("quality.onnx"),
    sheet: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The examples that it gets wrong. Default: OUTPUT-errors.png.")
    ] = None,
    backbone: Annotated[
        str,
        typer.Option(metavar="NAME_OR_DIR", help="A timm model: downloaded from Hugging Face once, or a directory."),
    ] = DEFAULT_BACKBONE,
    overwrite: options.Overwrite = False,
    as_json: options.JsonOption = False,
) -> None:
    """Teach a classifier, such as good or bad, from example photos of single items."""
    if missing_modules := [name for name in EXTRA_MODULES if not find_spec(name)]:
        raise InputError(f"Teaching needs {', '.join(missing_modules)}. Install the extra: pip install '.[teach]'")
    import cv2

    from ..teaching.backbone import load_backbone
    from ..teaching.examples import list_examples, load_examples
    from ..teaching.report import create_report, print_report
    from ..teaching.sheet import write_sheet
    from ..teaching.teaching import INPUT_PX, teach_classifier

    if output.suffix.lower() != ".onnx":
        raise InputError(f"--output {output} must end in .onnx. For an engine, pass that file to `edge build`.")
    sheet = sheet or output.with_name(f"{output.stem}-errors.png")
    validate_plot_path(sheet)
    listing = list_examples(directories)
    check_outputs(
        [Output(output, is_taught_classifier), Output(sheet, match_mark("teach"))],
        [path for paths in listing.paths_by_class.values() for path in paths],
        overwrite=overwrite,
    )
    cv2.setNumThreads(1)  # the examples are processed in parallel
    network = load_backbone(backbone)
    with show_progress("Reading") as report_progress:
        examples = load_examples(listing, INPUT_PX, report_progress)
    with show_progress("Teaching") as report_progress:
        taught = teach_classifier(examples, network, report_progress)
        with write_atomically(output) as draft:
            draft.write_bytes(taught.model.SerializeToString())
        report_progress(0.95, "drawing the sheet")
        write_sheet(sheet, taught)
    report = {"output": str(output), "sheet": str(sheet), "backbone": network.name, **create_report(taught)}
    if as_json:
        print_json(report)
    else:
        print_report(report)
    for warning in report["warnings"]:
        typer.echo(f"Warning: {warning}", err=True)

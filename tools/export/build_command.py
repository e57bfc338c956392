"""`edge build`: check the paths, run the job and print the result."""

from collections.abc import Sequence
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import typer

from edge.config.schema import Config
from edge.core.errors import InputError
from edge.inference import loading
from edge.inference.classifier_spec import is_classifier_metadata

from ..common.model_provenance import is_built_engine, is_built_onnx
from ..common.output import print_json, print_summary, show_progress
from ..common.overwrite import Output, check_outputs

MAX_USEFUL_TIME_RATIO = 0.9  # INT8 inference time divided by the float model's
DETECTOR_SLOWNESS_CAUSE = "It needs dot-product instructions, as on a Pi 5 or with VNNI."
CLASSIFIER_SLOWNESS_CAUSE = "In a small classifier, conversions to and from INT8 can cost more than it saves."


def run_build_command(
    settings: Config,
    precision: str,
    images: Path | None,
    output: Path | None,
    *,
    for_tensorrt: bool,
    inputs: Sequence[Path | None],
    overwrite: bool,
    as_json: bool,
) -> None:
    """Build the model of `settings`. `inputs` are the files that `output` may not replace."""
    source = loading.require_model_path(settings)
    if loading.is_engine_file(source):
        raise InputError(f"{source} is already an engine. Pass the ONNX file that it was built from.")
    suffix = ".engine" if for_tensorrt else ".onnx"
    output = output or Path(f"{source.stem}.{precision}{suffix}")
    if loading.is_engine_file(output) != for_tensorrt or (not for_tensorrt and output.suffix.lower() != suffix):
        raise InputError(f"--output {output} must end in {suffix}, because the extension selects the backend.")
    if not find_spec("onnx"):
        raise InputError("Building needs the `build` extra. In the project directory, run: pip install '.[build]'")
    check_outputs(
        [Output(output, is_built_engine if for_tensorrt else is_built_onnx)],
        inputs,
        overwrite=overwrite,
    )

    from .job import BuildJob  # imports onnx

    model_config = settings.model.model_copy(update={"classes": ()})
    job = BuildJob(source, output, precision, for_tensorrt, images, model_config)
    with show_progress("Building") as on_progress:
        result = job.run(on_progress)
    if not result.agreement.is_conclusive:
        typer.echo("Validation is inconclusive: too few detections. Pass --images that contain items.", err=True)
    is_classifier = is_classifier_metadata(job.read_metadata())
    if not for_tensorrt and result.built_ms > MAX_USEFUL_TIME_RATIO * result.float_cpu_ms:
        outcome = "is slower than the float model" if result.built_ms > result.float_cpu_ms else "gains little"
        cause = CLASSIFIER_SLOWNESS_CAUSE if is_classifier else DETECTOR_SLOWNESS_CAUSE
        typer.echo(f"INT8 {outcome} on this CPU, so keep using {source} here. {cause}", err=True)
    if as_json:
        fields: dict[str, Any] = {
            "output": str(output),
            "precision": precision,
            "target": "tensorrt" if for_tensorrt else "cpu",
            **asdict(result),
        }
        print_json({**fields, "agreement": {**fields["agreement"], "conclusive": result.agreement.is_conclusive}})
        return
    summary = {"calibrated": f"on {result.calibrated_on} images"} if result.calibrated_on else {}
    summary["check"] = f"{result.agreement}{'' if images else ' (simulated mushrooms)'}"
    summary["network"] = (
        f"{result.built_ms:.1f} ms here, against {result.float_cpu_ms:.1f} ms for the float model on the CPU"
    )
    section = "classifier" if is_classifier else "model"
    summary["use it with"] = f"--{section} {output}, or {section}.path in a config"
    print_summary(f"Wrote {output} ({precision}, {output.stat().st_size / 1e6:.1f} MB).", summary)

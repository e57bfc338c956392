"""Run each calibration step: validate its options, store its result and build its report."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from math import hypot
from pathlib import Path
from typing import Any

from edge.config.calibration import CalibrationStep
from edge.config.lens_file import LensFile, read_lens_file
from edge.config.load import find_config, load_config
from edge.config.schema import BeltMachine, Config
from edge.core.errors import InputError
from edge.core.provenance import write_marked
from edge.inference import loading
from edge.runtime import factory
from edge.runtime.jog import open_jog_controller

from ...common.output import show_progress
from ...common.overwrite import Output, check_outputs
from ...common.recognizers import match_mark
from . import target
from .belt import calibrate_belt
from .camera import CameraCalibrationResult, TargetDimensions, calibrate_camera
from .fit import LensModel
from .gates import GateCalibrator
from .live import calibrate_live_camera
from .photos import read_target_views
from .prompts import TerminalPrompter
from .store import CalibrationStore
from .viewer import open_calibration_camera


@dataclass(frozen=True)
class StepReport:
    """The outcome of a step: a summary for the terminal, and `values` for `--json`."""

    title: str
    summary_fields: dict[str, str]
    values: dict[str, Any]
    next_step: str


def write_target(paper: str, output: Path, *, overwrite: bool = False) -> StepReport:
    """Write the calibration target as a PDF for the given paper size."""
    if (paper := paper.lower()) not in target.PAPER_SIZES_MM:
        raise InputError(f"Unknown paper size {paper!r}. Choose from: {', '.join(target.PAPER_SIZES_MM)}.")
    if output.suffix.lower() != ".pdf":
        raise InputError(f"The target is a PDF, which prints at true size. Give --output a .pdf name, not {output}.")
    check_outputs([Output(output, match_mark("calibrate"))], [], overwrite=overwrite)
    with write_marked(output, "calibrate") as temporary_path:
        target.render_target_page(paper).savefig(temporary_path, format="pdf")
    square_mm = target.PAPER_SIZES_MM[paper][2]
    return StepReport(
        f"Wrote {output}, for {paper.capitalize()} paper.",
        {"squares": f"{square_mm:g} mm", "ruler line": f"{target.COLUMNS * square_mm:g} mm"},
        {"file": str(output), "paper": paper, "square_mm": square_mm},
        "Print it at 100% on matt paper, stick it on a flat board, and measure the line and the board's thickness.\n"
        "Next: edge calibrate camera CONFIG --square-mm MM --board-mm MM",
    )


def run_camera_step(
    config_name: str,
    handheld_paths: Sequence[Path],
    belt_paths: Sequence[Path],
    square_mm: float | None,
    board_mm: float | None,
    lens_path: Path | None = None,
) -> StepReport:
    """Calibrate the camera from photos or, if none are given, from the live camera, and store the result."""
    config = load_config(config_name, "camera")
    store = CalibrationStore(find_config(config_name), config)
    if board_mm is None or not 0 <= board_mm <= 50:
        raise InputError(
            "Give --board-mm, from 0 to 50: the thickness of the target with its board. Under a camera 300 mm up, "
            "omitting 3 mm would cause a size error of 1%."
        )
    board = TargetDimensions(_validate_square_mm(square_mm), board_mm)
    rejection_reasons: dict[str, str] = {}
    if lens_path and (handheld_paths or not belt_paths):
        raise InputError("--lens replaces the handheld views. Give only photos of the target on the belt: --on-belt.")
    if handheld_paths or belt_paths:
        lens_file = read_lens_file(lens_path) if lens_path else None
        result, rejection_reasons = _calibrate_from_photos(handheld_paths, belt_paths, config, board, lens_file)
    elif config.camera.source is None:
        raise InputError("There are no photos and no camera. Name the photos, or add camera.source to the config.")
    else:
        with open_calibration_camera(config) as live_camera:
            result = calibrate_live_camera(live_camera, config, board, TerminalPrompter())
    gate_note = "\nIf the camera has been moved, the gates must be calibrated again." if store.read().gates else ""
    store.update(camera=result.calibration)
    calibration = result.calibration
    belt_view_count = sum(view.is_on_belt for view in result.views)
    summary_fields = {
        "views": f"{len(result.views) - belt_view_count} held, {belt_view_count} on the belt",
        **{
            f"rejected {number}": f"{path} {reason}"
            for number, (path, reason) in enumerate(rejection_reasons.items(), 1)
        },
        "lens": f"focal length {calibration.lens.focal_px:.1f} px, k1 {calibration.lens.distortion[0]:.3f}",
        "height": f"{calibration.height_mm:.1f} mm from the lens to the belt; check it with a tape",
        "scale": f"{calibration.lens.focal_px / calibration.height_mm:.4f} px/mm on the belt",
        "tilt, turn": f"{hypot(*calibration.tilt_deg):.2f} and {calibration.turn_deg:.2f} degrees",
        "error": f"{calibration.error_mm:.2f} mm rms, {result.max_error_mm:.2f} mm at worst, on held-out corners",
        "sizes": f"uncertainty {result.size_uncertainty_pct:.2f}%, plus any error in --square-mm and --board-mm"
        + (f", and in {lens_path}" if lens_path else ""),
    }
    values = {
        **calibration.model_dump(mode="json"),
        "worst_mm": round(result.max_error_mm, 3),
        "size_doubt_pct": round(result.size_uncertainty_pct, 3),
        "views": len(result.views),
        "left_out": rejection_reasons,
    }
    next_command = "calibrate belt" if isinstance(config, BeltMachine) else "check"
    return _create_report(
        "camera", config_name, store, summary_fields, values, f"Next: edge {next_command} {config_name}{gate_note}"
    )


def run_belt_step(config_name: str, square_mm: float | None) -> StepReport:
    """Calibrate the belt scale and the shutter readout time, and store the result."""
    config = _load_scaled_belt_machine(config_name, "belt")
    store = CalibrationStore(find_config(config_name), config)
    camera_calibration = store.read().camera
    square_mm = _validate_square_mm(
        camera_calibration.square_mm if camera_calibration and square_mm is None else square_mm
    )
    with factory.open_hardware(config) as hardware, open_jog_controller(config, hardware) as jog_controller:
        result = calibrate_belt(jog_controller, config, square_mm, TerminalPrompter())
    store.update(belt=result.belt, shutter=result.shutter)
    values = result.belt.model_dump(exclude_none=True)
    summary_fields = {
        f"travel per {unit}": f"{1 / values[key]:.5g} mm; {key} {values[key]:g}, not {values[f'stated_{key}']:g}"
        for unit, key in (("step", "steps_per_mm"), ("count", "counts_per_mm"))
        if key in values
    }
    summary_fields["uncertainty"] = (
        f"{result.uncertainty_pct:.2f}% over {result.travel_mm:.0f} mm, plus any error in --square-mm"
    )
    summary_fields["readout"] = (
        f"{result.shutter.readout_ms:g} ms" if result.shutter.readout_ms else "0 ms (a global shutter)"
    )
    values |= {"readout_ms": result.shutter.readout_ms, "doubt_pct": round(result.uncertainty_pct, 3)}
    return _create_report(
        "belt", config_name, store, summary_fields, values, f"Next: edge calibrate gates {config_name}"
    )


def run_gates_step(config_name: str, grades: Sequence[str]) -> StepReport:
    """Calibrate the gates of `grades`, or all gates if it is empty, and store the results."""
    config = _load_scaled_belt_machine(config_name, "gates")
    store = CalibrationStore(find_config(config_name), config)
    gate_grades = [gate.grade for gate in config.gates if gate.pins]  # a PLC times its own ejectors
    if not gate_grades or set(grades) - set(gate_grades):
        raise InputError(f"{config_name} has no such gate. Its gates are: {', '.join(gate_grades) or 'none'}.")
    if store.read().belt is None:  # the distances would use an uncalibrated belt scale
        raise InputError(f"Gates are measured by the belt's travel. First run: edge calibrate belt {config_name}")
    configured_pin_sets = {frozenset(gate.pins) for gate in config.gates}
    calibrations = {
        frozenset(calibration.pins): calibration
        for calibration in store.read().gates
        if frozenset(calibration.pins) in configured_pin_sets
    }
    with ExitStack() as stack:
        hardware = stack.enter_context(factory.open_hardware(config))  # holds the outputs off while the model loads
        detector = loading.open_detector(config)
        measured = {}
        loading.warm_up_detector(config, detector)
        jog_controller = stack.enter_context(open_jog_controller(config, hardware))
        calibrator = GateCalibrator(jog_controller, config, detector, TerminalPrompter())
        for gate in config.gates:
            if gate.grade in (grades or gate_grades):
                measured[gate.grade] = calibrations[frozenset(gate.pins)] = calibrator.measure_gate(gate)
                store.update(
                    gates=tuple(calibrations.values())
                )  # after each gate, so that an interruption loses at most one
    summary_fields = {
        f"gate {grade}": f"{calibration.distance_mm:g} mm, delay {calibration.delay_ms:g} ms"
        for grade, calibration in measured.items()
    }
    values = {
        "gates": [{"grade": grade, **calibration.model_dump(mode="json")} for grade, calibration in measured.items()]
    }
    return _create_report("gates", config_name, store, summary_fields, values, f"Next: edge check {config_name}")


def _calibrate_from_photos(
    handheld_paths: Sequence[Path],
    belt_paths: Sequence[Path],
    config: Config,
    board: TargetDimensions,
    lens_file: LensFile | None,
) -> tuple[CameraCalibrationResult, dict[str, str]]:
    """Return the calibration, and the reason for each rejected photo by file name."""
    with show_progress("Finding the target") as report_progress:
        view_set = read_target_views(handheld_paths, belt_paths, config.camera, report_progress)
    size_px = view_set.size_px
    lens = LensModel.from_config(lens_file.create_lens_config(size_px), size_px) if lens_file else None
    try:
        result = calibrate_camera(view_set.views, size_px, config, board, lens)
    except InputError as error:
        raise InputError(
            "".join(f"{path} {reason}.\n" for path, reason in view_set.rejection_reasons.items()) + str(error)
        ) from error
    outlier_names = {view.name for view in view_set.views} - {view.name for view in result.views}
    return result, view_set.rejection_reasons | dict.fromkeys(sorted(outlier_names), "fits no flat, still target")


def _validate_square_mm(square_mm: float | None) -> float:
    if square_mm is None or not 4 <= square_mm <= 150:
        raise InputError(
            "Give --square-mm, from 4 to 150. Printers shrink pages, so measure the ruler line on the print and "
            f"divide by {target.COLUMNS}: a line of 243.5 mm is --square-mm 24.35. On a chessboard, measure one square."
        )
    return square_mm


def _load_scaled_belt_machine(config_name: str, step: CalibrationStep) -> BeltMachine:
    config = load_config(config_name, step)
    if not isinstance(config, BeltMachine):
        raise InputError(f"{config_name} describes no belt machine, so only its camera can be calibrated.")
    if not config.camera.has_scale:
        raise InputError(f"The camera has no scale yet. First run: edge calibrate camera {config_name}")
    return config


def _create_report(
    step: CalibrationStep,
    config_name: str,
    store: CalibrationStore,
    summary_fields: dict[str, str],
    values: dict[str, Any],
    next_step: str,
) -> StepReport:
    """Build the step's report, including any validation errors that the calibrated values cause in the config.

    For example, the lanes may prove wider than the field of view.
    """
    problems = []
    try:
        load_config(config_name)
    except InputError as error:
        problems = str(error).splitlines()
        next_step = f"With these values applied, the config is invalid until this is corrected:\n{error}\n{next_step}"
    values = {"file": str(store.path), **values, "problems": problems}
    return StepReport(
        f"Calibrated the {step}, and saved the result in {store.path}, which {config_name} references.",
        summary_fields,
        values,
        next_step,
    )

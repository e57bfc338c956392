"""`edge eval`: evaluate a model on one split, write the figures and print the metrics."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import typer

from edge.config.schema import Config
from edge.core.provenance import write_marked

from ...common.output import print_json, print_summary, show_progress
from ...common.overwrite import Output, check_outputs, check_targets
from ...common.recognizers import match_default_figure
from ...common.tables import print_table
from ..dataset.reading import read_dataset
from ..dataset.splitting import generate_leakage_warnings
from ..recipe import BUNDLED_WEIGHTS
from .model_evaluator import ModelEvaluator
from .plots import plot_confusion_matrix, plot_pr_curves
from .scores import METRIC_NAMES, EvaluationMetrics
from .selection import SelectionOptions


def run_eval_command(
    model: Path,
    config: Config,
    dataset_path: Path,
    requested_split: str | None,
    plot_directory: Path | None,
    *,
    selection: SelectionOptions,
    inputs: Sequence[Path | None],
    overwrite: bool,
    as_json: bool,
) -> None:
    """Evaluate `model`, a path, `blobs` or BUNDLED_WEIGHTS. No figure may replace one of `inputs`."""
    output_directory = plot_directory or Path(f"{model.stem}-eval")
    figure_paths = {
        "confusion_matrix": output_directory / "confusion-matrix.png",
        "pr_curves": output_directory / "pr-curves.png",
    }
    outputs = [Output(path, match_default_figure("eval")) for path in figure_paths.values()]
    check_outputs(outputs, inputs, overwrite=overwrite, directories=[output_directory])
    model_config = config.model.model_copy(update={"path": None}) if str(model) == BUNDLED_WEIGHTS else config.model
    evaluator = ModelEvaluator(model_config, base=config)
    with show_progress("Reading labels") as on_progress:
        dataset = read_dataset(dataset_path, on_progress=on_progress)
    split = requested_split or next((name for name in ("test", "val") if dataset.get_split(name)), "all")
    images = dataset.images if split == "all" else dataset.require_split(split)
    check_targets(figure_paths.values(), (image.path for image in dataset.images), [output_directory])
    with show_progress("Scoring") as on_progress:
        metrics = evaluator.evaluate_images(
            images, dataset.class_names, on_progress, options=selection, measure_sizes=True
        )
    output_directory.mkdir(parents=True, exist_ok=True)
    caption = f"{model.name} on {len(images)} images ({split}) of {dataset.root.resolve().name}"
    for draw, path in zip((plot_confusion_matrix, plot_pr_curves), figure_paths.values(), strict=True):
        with write_marked(path, "eval") as temporary_path:
            draw(metrics, caption, temporary_path)

    notes = [*dataset.notes, *evaluator.notes, *generate_leakage_warnings(dataset, images)]
    for note in notes:
        typer.echo(note, err=True)
    if as_json:
        result = asdict(metrics)
        output_fields = {"pictures": {name: str(path) for name, path in figure_paths.items()}, "notes": notes}
        print_json({"model": str(model), "split": split, **result.pop("overall"), **result, **output_fields})
        return
    print(f"{caption}.")
    _print_scores(metrics, output_directory)


def _print_scores(metrics: EvaluationMetrics, output_directory: Path) -> None:
    print_table(
        ("class", "labelled", "found", "precision", "recall", "F1", "mAP50", "mAP50-95", "line mAP50"),
        (
            (
                name,
                row["labelled"],
                row["found"],
                *("-" if row[key] is None else f"{row[key]:.3f}" for key in METRIC_NAMES),
            )
            for name, row in (*metrics.by_class.items(), ("all", metrics.overall))
        ),
    )
    best_threshold_note = f"; F1 here is best at {metrics.best_least_score:g}" if metrics.best_least_score else ""
    summary = {"minimum score": f"{metrics.least_score:g}{best_threshold_note}"}
    if metrics.centre_deviation_pct is not None:
        summary["centre deviation"] = f"{metrics.centre_deviation_pct:.2f}% of the image size"
        summary["diameter error"] = f"{metrics.diameter_error_pct:.1f}%, by the box's longer side"
    for name, row in metrics.sizes.items():
        summary[f"{name} polygons"] = (
            f"{row['items']} measured; median diameter error {row['diameter_error_pct']:.1f}% "
            f"(bias {row['diameter_bias_pct']:+.1f}%), breadth error {row['breadth_error_pct']:.1f}%"
        )
    print_summary("", {**summary, "figures": f"confusion matrix and PR curves in {output_directory}"})

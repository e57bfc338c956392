"""`edge train`: check the outputs, run the job, evaluate the model and print the result."""

from pathlib import Path

import typer

from edge.config.model import ModelConfig

from ..common.output import print_json, print_summary, show_progress
from ..common.overwrite import check_outputs, check_targets
from .dataset.images import has_boxes
from .dataset.reading import read_dataset
from .dataset.splitting import generate_leakage_warnings
from .evaluation.model_evaluator import ModelEvaluator
from .job import TrainingJob
from .outputs import list_job_outputs
from .recipe import TrainingRecipe

LOW_MAP50_THRESHOLD = 0.5


def run_train_command(
    dataset_path: Path, recipe: TrainingRecipe, output: Path, *, device: str | None, overwrite: bool, as_json: bool
) -> None:
    inputs = [Path(recipe.weights) if recipe.weights else None]
    check_targets([output], inputs)
    with show_progress("Reading labels") as on_progress:
        dataset = read_dataset(dataset_path, on_progress=on_progress)
    job = TrainingJob(dataset, recipe, output, overwrite=overwrite)
    check_outputs(list_job_outputs(job), inputs, overwrite=overwrite, directories=[job.run_directory])
    for note in (
        *dataset.notes,
        *job.generate_warnings(),
        *generate_leakage_warnings(dataset, dataset.get_split("val")),
    ):
        typer.echo(note, err=True)
    with show_progress("Training") as on_progress:
        record = job.run(on_progress, device)

    evaluator = ModelEvaluator(ModelConfig(path=output))
    val_images = dataset.get_split("val")
    val_metrics = evaluator.evaluate_images(val_images, dataset.class_names).overall if has_boxes(val_images) else None
    if val_metrics and val_metrics["map50"] < LOW_MAP50_THRESHOLD:
        typer.echo("The val mAP50 is low. Label images from more days, or increase --size or --epochs.", err=True)
    if as_json:
        output_fields = {
            "output": str(output),
            "trained_weights": str(job.trained_weights_path),
            "least_score": evaluator.min_score,
        }
        print_json({**record, **output_fields, "val": val_metrics})
        return
    train_count = len(dataset.get_split("train"))
    parameters = f"{record['parameters'] / 1e6:.2f} M parameters"
    summary = {
        "network": f"{recipe.network}, {parameters}; {recipe.channels} at {recipe.size_px} px",
        "trained": f"{recipe.epochs} epochs on {train_count} images of {', '.join(dataset.class_names)}",
    }
    if val_metrics:
        scores = f"mAP50 {val_metrics['map50']:.3f}; F1 {val_metrics['f1']:.3f}"
        summary["val"] = f"{scores} at a minimum score of {evaluator.min_score:g}"
    summary["next"] = f"edge eval {output} {dataset_path}"
    print_summary(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB).", summary)

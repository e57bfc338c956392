"""`edge study`: check the outputs, run the experiment, and write and print its results."""

import json
from collections.abc import Sequence
from pathlib import Path

import typer

from edge.core.file_writing import Row, write_atomically
from edge.core.provenance import write_marked
from edge.preprocessing.modes import ChannelMode

from ..common.output import print_json, print_summary, show_progress
from ..common.overwrite import Output, check_outputs
from ..common.recognizers import match_default_figure, match_json_keys
from ..common.tables import print_table
from . import experiment
from .dataset.reading import read_dataset
from .dataset.splitting import SplitMethod, generate_missing_class_warnings
from .evaluation.plots import plot_study
from .recipe import TrainingRecipe


def run_study_command(
    dataset_path: Path,
    output_directory: Path,
    recipe: TrainingRecipe,
    split_methods: Sequence[SplitMethod],
    networks: Sequence[str],
    modes: Sequence[ChannelMode],
    seed_count: int,
    *,
    device: str | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    with show_progress("Reading labels") as on_progress:
        dataset = read_dataset(dataset_path, on_progress=on_progress)
    cells = experiment.plan_experiment(
        dataset, output_directory, recipe, split_methods, networks, modes, seed_count, overwrite=overwrite
    )
    jobs = [job for cell in cells for job in cell.jobs]
    result_path = output_directory / "study.json"
    plot_path = output_directory / "study.png"
    check_outputs(
        [
            Output(result_path, match_json_keys("format", "size_px", "seeds", "rebuild", "rows")),
            Output(plot_path, match_default_figure("study")),
            *(job_output for job in jobs for job_output in experiment.list_outputs(job)),
        ],
        [Path(recipe.weights) if recipe.weights else None],
        overwrite=overwrite,
        directories=[job.run_directory for job in jobs],
    )
    split_datasets = {cell.split_method: cell.jobs[0].dataset for cell in cells}
    class_warnings = (
        f"By {split}, {warning}"
        for split, split_dataset in split_datasets.items()
        for warning in generate_missing_class_warnings(split_dataset)
    )
    for note in (*dataset.notes, *class_warnings, *cells[0].jobs[0].generate_warnings()):
        typer.echo(note, err=True)
    output_directory.mkdir(parents=True, exist_ok=True)
    with show_progress("Studying") as on_progress:
        rows = experiment.run_experiment(cells, on_progress, device)

    result = {
        "format": 1,
        "size_px": recipe.size_px,
        "epochs": recipe.epochs,
        "seeds": seed_count,
        "rebuild": recipe.rebuild,
        "rows": rows,
    }
    with write_atomically(result_path) as temporary_path:
        temporary_path.write_text(json.dumps(result, indent=1))
    seed_noun = "seed" if seed_count == 1 else "seeds"
    method = f"test splits; {seed_count} {seed_noun}, {recipe.epochs} epochs at {recipe.size_px} px"
    with write_marked(plot_path, "study") as temporary_path:
        plot_study(rows, f"{dataset.root.resolve().name}: {method}", temporary_path)
    if as_json:
        print_json(result)
        return
    print_table(
        ("split", "network", "channels", "mAP50", "mAP50-95", "input ms", "total ms", "verdict"),
        map(_format_row, rows),
        3,
    )
    print_summary(
        "",
        {
            "method": f"{method}; mean ± standard deviation; latency on one thread",
            "verdict": "mAP50 against the split's first row; tested against the variation between seeds",
            "files": f"study.json, study.png and the models in {output_directory}",
        },
    )


def _format_row(row: Row) -> tuple[str, ...]:
    scores = (
        f"{metric['mean']:.3f}" + ("" if metric["deviation"] is None else f" ± {metric['deviation']:.3f}")
        for metric in (row["map50"], row["map50_95"])
    )
    latencies = f"{row['input_ms']:.2f}", f"{row['detect_ms']:.2f}"
    return row["split"], row["network"], row["channels"], *scores, *latencies, row["verdict"]

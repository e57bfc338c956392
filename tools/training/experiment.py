"""The paper's experiment: one model per split method, network, channel mode and seed, evaluated on its test split."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any

from edge.config.model import ModelConfig
from edge.core.file_writing import write_atomically
from edge.preprocessing.modes import ChannelMode
from edge.sources.image_files import read_image

from ..common.overwrite import Output
from ..common.recognizers import match_json_keys
from .dataset.images import Dataset, LabelledImage
from .dataset.splitting import SplitMethod, split_dataset
from .evaluation.model_evaluator import ModelEvaluator, require_boxes
from .evaluation.scores import METRIC_NAMES
from .job import ProgressCallback, TrainingJob, compute_dataset_fingerprint
from .outputs import list_job_outputs
from .recipe import TrainingRecipe
from .significance import compare_with_baseline

TIMED_ROUNDS = 5
TIMED_CALLS = 6  # per model and round
SCORES_FILE_NAME = "test.json"
_is_scores_file = match_json_keys("of", "overall")
Row = dict[str, Any]


@dataclass(frozen=True)
class ExperimentCell:
    split_method: SplitMethod
    jobs: list[TrainingJob]  # one for each seed


def plan_experiment(
    dataset: Dataset,
    output_directory: Path,
    recipe: TrainingRecipe,
    split_methods: Sequence[SplitMethod],
    networks: Sequence[str],
    modes: Sequence[ChannelMode],
    seed_count: int,
    *,
    overwrite: bool = False,
) -> list[ExperimentCell]:
    """Return one cell per combination of split method, network and channel mode.

    HSV augmentation is disabled for RGB too, as in the paper's control, so that only the channel mode differs.
    """
    split_datasets = {split: split_dataset(dataset, split) for split in split_methods}
    cells = []
    for split, network, mode in product(split_methods, networks, modes):
        recipes = [
            replace(recipe, network=network, channels=mode, seed=seed, recolour=False) for seed in range(seed_count)
        ]
        names = [f"{split}-{network}-{mode}-seed{seed}.onnx" for seed in range(seed_count)]
        jobs = [
            TrainingJob(split_datasets[split], seed_recipe, output_directory / name, overwrite=overwrite)
            for seed_recipe, name in zip(recipes, names, strict=True)
        ]
        cells.append(ExperimentCell(split, jobs))
    return cells


def list_outputs(job: TrainingJob) -> list[Output]:
    return [*list_job_outputs(job), Output(job.run_directory / SCORES_FILE_NAME, _is_scores_file)]


def run_experiment(cells: Sequence[ExperimentCell], on_progress: ProgressCallback, device: str | None) -> list[Row]:
    """Train and evaluate the jobs that are not finished, and return one result row per cell."""
    jobs = [job for cell in cells for job in cell.jobs]
    for job in jobs:  # validate all jobs before any training starts
        job.validate_run()
        require_boxes(job.dataset.get_split("test"))
    results = {}
    for job_index, job in enumerate(jobs):

        def report_job(fraction: float, message: str, job_index: int = job_index, name: str = job.output.stem) -> None:
            on_progress((job_index + fraction) / len(jobs), f"{name}: {message}")

        results[job.output] = job.run(report_job, device) | _evaluate_test_split(job)
    on_progress(1, "timing")
    latencies = _measure_latencies([cell.jobs[0].output for cell in cells], jobs[0].dataset.get_split("test")[0])
    rows = [
        _summarize_cell(cell, [results[job.output] for job in cell.jobs]) | latency
        for cell, latency in zip(cells, latencies, strict=True)
    ]
    for split in {cell.split_method for cell in cells}:
        baseline, *others = (row for row in rows if row["split"] == split)
        comparisons = compare_with_baseline(baseline["map50"]["seeds"], [row["map50"]["seeds"] for row in others])
        for row, (verdict, p_value) in zip([baseline, *others], [("baseline", None), *comparisons], strict=True):
            row |= {"verdict": verdict, "p": p_value}
    return rows


def _evaluate_test_split(job: TrainingJob) -> Row:
    """Return the model's metrics on the test split, cached by the split's fingerprint and the model's mtime."""
    images = job.dataset.get_split("test")
    cache_path = job.run_directory / SCORES_FILE_NAME
    cache_key = [compute_dataset_fingerprint(images), job.output.stat().st_mtime_ns]
    if _is_scores_file(cache_path) and (scores := json.loads(cache_path.read_bytes()))["of"] == cache_key:
        return dict(scores["overall"])
    overall = ModelEvaluator(ModelConfig(path=job.output)).evaluate_images(images, job.dataset.class_names).overall
    with write_atomically(cache_path) as temporary_path:
        temporary_path.write_text(json.dumps({"of": cache_key, "overall": overall}))
    return overall


def _measure_latencies(models: Sequence[Path], labelled_image: LabelledImage) -> list[Row]:
    """Measure single-thread latencies. The models are interleaved, so that system load affects all equally."""
    image = read_image(labelled_image.path)
    evaluators = [ModelEvaluator(ModelConfig(path=model, threads=1), use_full_score_range=False) for model in models]
    durations_s: list[list[float]] = [[] for _ in models]
    for _, (evaluator, samples_s) in product(range(TIMED_ROUNDS), list(zip(evaluators, durations_s, strict=True))):
        for _ in range(TIMED_CALLS):
            started_s = time.perf_counter()
            evaluator.detect_objects(image)
            samples_s.append(time.perf_counter() - started_s)
    return [
        {"input_ms": 1000 * median(evaluator.stages.reconstruction.samples_s), "detect_ms": 1000 * median(samples_s)}
        for evaluator, samples_s in zip(evaluators, durations_s, strict=True)
    ]


def _summarize_cell(cell: ExperimentCell, results: Sequence[Row]) -> Row:
    row = {"split": cell.split_method, **{key: results[0][key] for key in ("network", "channels", "parameters")}}
    row |= {"gflops_at_640": results[0]["gflops_at_640"], "file_mb": cell.jobs[0].output.stat().st_size / 1e6}
    for metric in METRIC_NAMES:
        values = [result[metric] for result in results]
        row[metric] = {"mean": fmean(values), "deviation": stdev(values) if len(values) > 1 else None, "seeds": values}
    return row

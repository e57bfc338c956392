"""A resumable training run, from a labelled dataset to an ONNX file."""

import fcntl
import hashlib
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from edge.config.model import ModelConfig
from edge.config.schema import Config
from edge.core.arrays import FloatArray
from edge.core.errors import InputError
from edge.core.file_writing import write_atomically
from edge.inference import loading
from edge.inference.layouts import OUTPUT_LAYOUTS
from edge.inference.metadata import METADATA_FORMAT
from edge.inference.scales import MAX_INPUT_PX
from edge.inference.spec import ModelSpec

from .checkpoint_compatibility import resolve_stored_module_paths
from .dataset.images import SPLIT_NAMES, Dataset, LabelledImage, has_boxes
from .evaluation.model_evaluator import ModelEvaluator
from .offline import configure_ultralytics_offline, disable_asset_downloads
from .recipe import BUNDLED_WEIGHTS, DETR_NETWORK, STRIDE_PX, TRAINED_WEIGHTS_FILENAME, TrainingRecipe

RUN_FORMAT = 1
MIN_ITEM_PX = 12  # the finest detection grid has a stride of 8 px
ProgressCallback = Callable[[float, str], None]


def compute_dataset_fingerprint(images: Sequence[LabelledImage]) -> str:
    """Hash the file names, file sizes and labels of `images`. The result does not depend on the dataset's directory."""
    entries = sorted(
        repr((image.path.name, image.path.stat().st_size, image.boxes.round(5).tolist(), image.class_ids.tolist()))
        for image in images
    )
    return hashlib.sha256("".join(entries).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class TrainingJob:
    dataset: Dataset
    recipe: TrainingRecipe
    output: Path
    metadata_overrides: Mapping[str, Any] = field(default_factory=dict)  # added to, or replacing, the `edge` metadata
    overwrite: bool = False  # treat an existing `output` as absent; it is replaced once the export succeeds

    @property
    def run_directory(self) -> Path:
        return self.output.with_name(f"{self.output.stem}-training")

    @property
    def _must_keep_output(self) -> bool:
        return self.output.exists() and not self.overwrite

    @property
    def trained_weights_path(self) -> Path:
        return self.run_directory / TRAINED_WEIGHTS_FILENAME

    def validate_run(self) -> dict[str, Any]:
        """Return the run record: the saved one, or else a new one.

        Raise InputError if the run directory belongs to a different run, or if `output` was not produced by this run.
        """
        train_images = self.dataset.require_split("train")
        if not has_boxes(train_images):
            raise InputError(f"The train split of {self.dataset.root} has no boxes. Add labels, or split it again.")
        initial_weights = self._resolve_initial_weights()
        record = {
            "format": RUN_FORMAT,
            **asdict(self.recipe),
            "weights": initial_weights and hashlib.sha256(initial_weights.read_bytes()).hexdigest()[:16],
            "classes": list(self.dataset.class_names),
            "photos": compute_dataset_fingerprint(train_images),
        }
        saved_record = self._read_record()
        if saved_record and (changed_keys := [key for key, value in record.items() if saved_record.get(key) != value]):
            raise InputError(
                f"{self.run_directory} contains a run that differs in {', '.join(changed_keys)}. Choose another "
                "--output, or delete that directory and its model to start again."
            )
        if self._must_keep_output and "parameters" not in saved_record:
            raise InputError(
                f"{self.output} already exists and was not modified. Choose another --output, or pass --overwrite."
            )
        return saved_record or record

    def generate_warnings(self) -> Iterator[str]:
        box_sides = self._relative_box_sides
        size_px = self.recipe.size_px
        if unused_paths := [image.path for image in self.dataset.images if image.split not in SPLIT_NAMES]:
            yield f"{len(unused_paths)} unused images are in no split, such as {unused_paths[0]}. Run edge split."
        if not has_boxes(self.dataset.get_split("val")):
            yield "The val split has no boxes, so the model will not be evaluated and will have no minimum score."
        if len(box_sides) and (small_side := np.quantile(box_sides, 0.1)) * size_px < MIN_ITEM_PX:
            suggested_px = min(ceil(MIN_ITEM_PX / small_side / STRIDE_PX) * STRIDE_PX, MAX_INPUT_PX)
            yield f"10% of the boxes are under {small_side * size_px:.0f} px. Try --size {suggested_px}."

    def run(
        self, on_progress: ProgressCallback = lambda _fraction, _message: None, device: str | None = None
    ) -> dict[str, Any]:
        """Train and export the model, and return the run record with the network's size.

        A finished run returns immediately, without importing torch.
        """
        record = self.validate_run()
        if self._must_keep_output:
            return record
        if not (find_spec("ultralytics") and find_spec("onnx")):
            raise InputError("Training needs the `train` extra. In the project directory, run: pip install '.[train]'")
        self.run_directory.mkdir(exist_ok=True)
        with _lock_directory(self.run_directory), _suppress_library_output():
            configure_ultralytics_offline(self.run_directory.resolve() / "settings")
            disable_asset_downloads()
            with resolve_stored_module_paths():
                if not self.trained_weights_path.exists():
                    self._write_record(record)
                    self._train_network(on_progress, device)
                on_progress(1, "exporting")
                return self._export_model(record)

    def _train_network(self, on_progress: ProgressCallback, device: str | None) -> None:
        from .trainer import Trainer

        Trainer(
            self.dataset.get_split("train"),
            self.spec,
            self.recipe,
            self._resolve_initial_weights(),
            self.run_directory.resolve(),
            device,
            on_progress,
        ).train()

    def _export_model(self, record: dict[str, Any]) -> dict[str, Any]:
        """Write `output`, and return `record` extended with the network's size."""
        from .export import export_onnx, write_model_metadata

        with write_atomically(self.output) as temporary_path:
            record = record | export_onnx(self.trained_weights_path, temporary_path, self.recipe)
            # The model needs metadata before it can be evaluated to select its minimum score.
            write_model_metadata(temporary_path, self._create_edge_metadata(None), record)
            min_score = self._select_min_score(temporary_path)
            write_model_metadata(temporary_path, self._create_edge_metadata(min_score), record)
            self._write_record(record)
        return record

    @property
    def spec(self) -> ModelSpec:
        recipe = self.recipe
        return ModelSpec(
            class_names=self.dataset.class_names,
            channels=recipe.channels,
            reconstruction_order=recipe.rebuild,
            channel_order="gray_first",
            padding="gray",
            layout=OUTPUT_LAYOUTS["rtdetr" if recipe.network == DETR_NETWORK else "yolov8"],
            fixed_size_px=None,
            trained_side_px=recipe.size_px,
            stride_px=STRIDE_PX,
            min_score=None,
            item_size_range_px=None,
            # The 99th percentile excludes outliers.
            max_label_px=round(float(np.quantile(self._relative_box_sides, 0.99)) * recipe.size_px, 1),
        )

    @property
    def _relative_box_sides(self) -> FloatArray:
        """The longer side of each training box, as a fraction of its image's longer side."""
        images = self.dataset.require_split("train")
        return np.concatenate(
            [np.ptp(image.boxes_px.reshape(-1, 2, 2), axis=1).max(axis=1) / max(image.size_px) for image in images]
        )

    def _create_edge_metadata(self, min_score: float | None) -> dict[str, Any]:
        spec = self.spec
        metadata = {
            "format": METADATA_FORMAT,
            "channels": spec.channels,
            "rebuild": spec.reconstruction_order,
            "layout": spec.layout.name,
            "largest_label_px": spec.max_label_px,
            "least_score": min_score,
        }
        return {**metadata, **self.metadata_overrides}

    def _select_min_score(self, model: Path) -> float | None:
        """Return the score threshold with the best F1 on the val split, or None if it is overridden or undefined."""
        images = self.dataset.get_split("val")
        if "least_score" in self.metadata_overrides or not has_boxes(images):
            return None
        evaluator = ModelEvaluator(ModelConfig(path=model))
        return evaluator.evaluate_images(images, self.dataset.class_names).best_least_score

    def _resolve_initial_weights(self) -> Path | None:
        weights = self.recipe.weights
        if weights == BUNDLED_WEIGHTS:
            return loading.require_model_path(Config())
        if weights and not Path(weights).is_file():
            raise InputError(
                f"--weights {weights} is not a file. Nothing is downloaded: pass a file, or {BUNDLED_WEIGHTS}."
            )
        return Path(weights) if weights else None

    def _read_record(self) -> dict[str, Any]:
        """Return the saved run record, or {} if there is no checkpoint, so that a failed attempt can be retried."""
        if not (self._must_keep_output or any(self.run_directory.glob("*.pt"))):
            return {}
        try:
            return dict(json.loads((self.run_directory / "run.json").read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            if self._must_keep_output:
                return {}
            raise InputError(f"{self.run_directory} has no valid run.json. Choose another --output.") from None

    def _write_record(self, record: Mapping[str, Any]) -> None:
        with write_atomically(self.run_directory / "run.json") as temporary_path:
            temporary_path.write_text(json.dumps(record, indent=1))


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    with (directory / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another process is training in {directory}. Wait for it, or choose another --output."
            ) from None
        yield


@contextmanager
def _suppress_library_output() -> Iterator[None]:
    """Redirect Ultralytics' logging from stdout to stderr, and ignore the tracer's warnings during export."""
    os.environ.setdefault("YOLO_VERBOSE", "False")
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield

# mypy: allow-subclassing-any
"""Ultralytics' trainer, with the project's networks and preprocessing, and without validation, plots or telemetry."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.utils import SETTINGS
from ultralytics.utils.torch_utils import select_device, strip_optimizer

from edge.core.errors import InputError
from edge.core.file_writing import write_atomically
from edge.inference.spec import ModelSpec

from .dataset.images import LabelledImage
from .networks import build_network
from .preprocessed_dataset import PreprocessedDataset
from .pretrained_weights import load_pretrained_weights
from .recipe import CHECKPOINT_FILENAME, COMPACT_NETWORKS, DETR_NETWORK, TRAINED_WEIGHTS_FILENAME, TrainingRecipe

CHECKPOINT_INTERVAL_S = 30
LEARNING_RATES = {**dict.fromkeys(COMPACT_NETWORKS, 0.004), DETR_NETWORK: 0.0002}
WARM_UP_STEPS = 50
CALIBRATION_IMAGE_COUNT = 16
NO_MOSAIC_FRACTION = 0.1  # final fraction of the epochs, trained without mosaic augmentation


def _create_overrides(recipe: TrainingRecipe, image_count: int) -> dict[str, Any]:
    use_hsv = recipe.recolour and recipe.channels == "rgb"
    return {
        "model": f"{recipe.network}.yaml",
        "epochs": recipe.epochs,
        "imgsz": recipe.size_px,
        "batch": recipe.batch,
        "nbs": recipe.batch,  # no gradient accumulation: a few hundred images give few steps per epoch
        "seed": recipe.seed,
        "optimizer": "AdamW",
        "lr0": LEARNING_RATES.get(recipe.network, 0.002),
        "lrf": 0.01,
        "cos_lr": True,
        "warmup_epochs": WARM_UP_STEPS * recipe.batch / image_count,
        "warmup_bias_lr": 0.0,
        "weight_decay": 0.01,
        "cls": 1.5,
        "mosaic": 1.0 if recipe.rearrange else 0.0,
        "close_mosaic": round(NO_MOSAIC_FRACTION * recipe.epochs),
        "scale": 0.0,  # scale and translate blur reconstructed channels; PreprocessedDataset zooms, and mosaics shift
        "translate": 0.0,
        "flipud": 0.5 if recipe.overhead else 0.0,
        "augmentations": [],  # disables Albumentations' blur and colour changes, if it is installed
        **({} if use_hsv else dict.fromkeys(("hsv_h", "hsv_s", "hsv_v"), 0.0)),
        "amp": False,  # its check downloads a model
        "val": False,
        "plots": False,
        "deterministic": False,
    }


class Trainer(DetectionTrainer):
    """Trains a network, resuming from the checkpoint in `run_directory` if there is one.

    The last epoch is the result, since the learning rate ends near zero.
    """

    def __init__(
        self,
        images: Sequence[LabelledImage],
        spec: ModelSpec,
        recipe: TrainingRecipe,
        initial_weights: Path | None,
        run_directory: Path,
        device: str | None,
        on_progress: Callable[[float, str], None],
    ) -> None:
        self._labelled_images = images
        self._spec = spec
        self._recipe = recipe
        self._initial_weights = initial_weights
        self._on_progress = on_progress
        self._saved_at_s = time.monotonic()
        self._batch_count = 0
        self._checkpoint_path = run_directory / CHECKPOINT_FILENAME
        self._train_dataset: PreprocessedDataset | None = None
        if "," in (device or ""):  # Ultralytics would start its default trainer on each device
            raise InputError(f"--device {device} lists several devices. Pass one GPU index.")
        try:
            select_device(device or "", verbose=False)
        except (ValueError, AssertionError, RuntimeError) as error:
            raise InputError(f"--device {device!r} is not available. Use cpu, mps or a GPU index.") from error
        SETTINGS.update({name: False for name, value in SETTINGS.items() if value is True})  # disable online loggers
        run_overrides = {"save_dir": str(run_directory), "exist_ok": True, "device": device}
        resume_overrides = {"resume": str(self._checkpoint_path)} if self._checkpoint_path.exists() else {}
        super().__init__(overrides=_create_overrides(recipe, len(images)) | run_overrides | resume_overrides)

    def run_callbacks(self, event: str) -> None:
        """Handle `event` without Ultralytics' default callbacks, which send telemetry."""
        if event == "on_train_start":
            self._optimize_for_cpu()
        elif event == "on_train_batch_end":
            self._report_progress()

    def get_dataset(self) -> dict[str, Any]:
        names = dict(enumerate(self._spec.class_names))
        return {"train": "", "val": "", "names": names, "nc": len(names), "channels": 3}

    def build_dataset(self, *_: Any, **__: Any) -> PreprocessedDataset:
        """Return the training dataset. It is also returned for validation, which never runs."""
        if self._train_dataset is None:
            self._train_dataset = PreprocessedDataset(
                self._labelled_images, self._spec, use_random_zoom=self._recipe.rearrange, data=self.data, hyp=self.args
            )
        return self._train_dataset

    def get_model(self, cfg: Any = None, weights: Any = None, verbose: bool = False) -> Any:
        network = build_network(self._recipe.network, self._spec.class_names)
        if weights:
            network.load_state_dict(weights.float().state_dict())
        elif self._initial_weights:
            dataset = self.build_dataset()
            step = len(dataset) // CALIBRATION_IMAGE_COUNT + 1
            sample = [dataset[index]["img"] for index in range(0, len(dataset), step)]
            load_pretrained_weights(network, self._initial_weights, torch.stack(sample) / 255)
        return network

    def validate(self) -> tuple[dict[str, float], None]:
        """Skip validation. The exported model is evaluated instead, through the runtime."""
        return {}, None

    def final_eval(self) -> None:
        pass

    def save_model(self) -> bool:
        """Write the checkpoint atomically, at most once per CHECKPOINT_INTERVAL_S, or the final weights."""
        if not self.stop and time.monotonic() - self._saved_at_s < CHECKPOINT_INTERVAL_S:
            return False
        filename = TRAINED_WEIGHTS_FILENAME if self.stop else CHECKPOINT_FILENAME
        with write_atomically(self._checkpoint_path.with_name(filename)) as temporary_path:
            self.last = self.best = temporary_path
            super().save_model()
            if self.stop:
                strip_optimizer(temporary_path)
        if self.stop:
            self._checkpoint_path.unlink(missing_ok=True)
        self.last = self._checkpoint_path
        self._saved_at_s = time.monotonic()
        return True

    def _optimize_for_cpu(self) -> None:
        """Enable channels-last tensors and the fused optimizer, which Ultralytics enables only on GPUs."""
        if self.device.type == "cpu":
            for network in (self.model, self.ema.ema):
                network.to(memory_format=torch.channels_last)
            for group in self.optimizer.param_groups:
                group["fused"] = True
            # A fused step assumes that the moments have the same memory layout as the weights.
            for weights, moments in self.optimizer.state.items():
                for name in ("exp_avg", "exp_avg_sq"):
                    moments[name] = torch.empty_like(weights).copy_(moments[name])

    def _report_progress(self) -> None:
        self._batch_count += 1
        fraction = (self.start_epoch + self._batch_count / len(self.train_loader)) / self.epochs
        self._on_progress(
            fraction, f"epoch {self.epoch + 1} of {self.epochs}, loss {float(sum(self.tloss.values())):.2f}"
        )

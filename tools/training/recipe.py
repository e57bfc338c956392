"""The parameters that determine a training run's result. Imports little, because `--help` loads it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from edge.preprocessing.modes import ChannelMode

if TYPE_CHECKING:
    from edge.config.model import ReconstructionOrder

DETR_NETWORK = "rtdetr-l"
STOCK_NETWORKS = ("yolov8n", "yolov8s", DETR_NETWORK)
BUNDLED_NETWORK = "small"
COMPACT_NETWORKS = ("tiny", BUNDLED_NETWORK)
NETWORKS = (*COMPACT_NETWORKS, "omc-yolo", "yolov5s-cbam", "yolov8s-f", "yolov5-shufflenetv2", *STOCK_NETWORKS)
RECONSTRUCTION_ORDERS: tuple["ReconstructionOrder", ...] = ("after_resize", "before_resize")
BUNDLED_WEIGHTS = "bundled"
STRIDE_PX = 32
# Files in the run directory.
CHECKPOINT_FILENAME = "unfinished.pt"
TRAINED_WEIGHTS_FILENAME = "trained.pt"


@dataclass(frozen=True)
class TrainingRecipe:
    """Training parameters. The field names are stored in run.json and in the model's `edge_training` metadata."""

    network: str = "tiny"
    channels: ChannelMode = "rgb"
    rebuild: "ReconstructionOrder" = "after_resize"
    size_px: int = 320
    epochs: int = 100
    batch: int = 8
    seed: int = 0
    weights: str | None = None  # path of the initial weights, or BUNDLED_WEIGHTS
    recolour: bool = True  # HSV augmentation; applied to rgb only
    rearrange: bool = True  # mosaic and zoom augmentation
    overhead: bool = False  # the camera points straight down, so vertical flips are valid augmentation

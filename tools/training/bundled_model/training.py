"""The training loop. Samples stay on the training device, because a data loader cannot keep so small a network busy."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from edge.core.file_writing import write_atomically

from .augmentation import flip_batch, jitter_colours, reconstruct_channels
from .crops import SIDE_PX
from .loss import DetectionLoss
from .optimizer import MuonAdamW
from .samples import SampleStore
from .settings import Settings

WEIGHT_DECAY = 0.04
WARMUP_STEP_COUNT = 100
CHECKPOINT_INTERVAL_S = 30
REPORT_INTERVAL_STEPS = 50


def train_network(
    network: Any,
    store: SampleStore,
    settings: Settings,
    checkpoint_path: Path,
    time_limit_s: float,
    on_progress: Callable[[float, str], None],
) -> int:
    """Train `network` in place, resuming from `checkpoint_path`, and return the number of steps taken.

    The learning rate decays to zero over `settings.step_count` or `time_limit_s`, whichever ends first.
    """
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.backends.cudnn.benchmark = True
    network.to(device, memory_format=torch.channels_last).train()
    images, boxes_px, max_pin_px = (
        torch.from_numpy(array).to(device) for array in (store.images, store.boxes_px, store.max_pin_px)
    )
    compute_loss = DetectionLoss(SIDE_PX, [int(stride) for stride in network.stride], device)
    groups = [
        {"params": [tensor for tensor in network.parameters() if tensor.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [tensor for tensor in network.parameters() if tensor.ndim <= 1], "weight_decay": 0},
    ]
    optimizer = MuonAdamW(network, groups, betas=(0.9, 0.99))
    step, elapsed_s = 0, 0.0
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path, map_location=device)
        network.load_state_dict(checkpoint["network"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        step, elapsed_s = checkpoint["step"], checkpoint["elapsed_s"]
    torch.manual_seed(step)

    def save_checkpoint() -> None:
        state = {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
        with write_atomically(checkpoint_path) as temporary_path:
            torch.save({**state, "step": step, "elapsed_s": elapsed_s}, temporary_path)

    started_s = time.monotonic() - elapsed_s
    saved_s = elapsed_s
    while (progress := max(step / settings.step_count, elapsed_s / time_limit_s)) < 1:
        for group in optimizer.param_groups:
            group["lr"] = settings.learning_rate * min((step + 1) / WARMUP_STEP_COUNT, 1) * (1 - progress)
        indices = torch.randint(len(images), (settings.batch_size,), device=device)
        bgr, boxes = flip_batch(images[indices], boxes_px[indices], step % 8)
        inputs = reconstruct_channels(jitter_colours(bgr), settings.channels, vary_range=True)
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            outputs = network(inputs)
        loss = compute_loss(outputs["boxes"], outputs["scores"], boxes, max_pin_px[indices])
        network.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 5)
        optimizer.step()
        step += 1
        elapsed_s = time.monotonic() - started_s
        if step % REPORT_INTERVAL_STEPS == 0:
            on_progress(progress, f"step {step}, loss {loss.item():.3f}")
        if elapsed_s - saved_s >= CHECKPOINT_INTERVAL_S:
            save_checkpoint()
            saved_s = elapsed_s
    save_checkpoint()
    network.to("cpu", memory_format=torch.contiguous_format).eval()
    return step

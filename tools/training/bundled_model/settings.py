"""The settings of a rebuild."""

from dataclasses import dataclass

from edge.preprocessing.modes import ChannelMode

from ..recipe import BUNDLED_NETWORK


@dataclass(frozen=True)
class Settings:
    """Everything that determines the result. A work directory is bound to one set of values."""

    network: str = BUNDLED_NETWORK
    channels: ChannelMode = "rgb"
    sample_count: int = 16_000
    step_count: int = 15_000
    batch_size: int = 12
    learning_rate: float = 0.004
    fine_tune: bool = False
    hold_out: bool = False

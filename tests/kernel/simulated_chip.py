"""A gpio-sim chip, controlled from the external side of its lines."""

from itertools import count
from pathlib import Path

_chip_indices = count()


class SimulatedChip:
    def __init__(self, label, line_count):
        self._config_directory = Path(f"/sys/kernel/config/gpio-sim/chip{next(_chip_indices)}")
        bank = self._config_directory / "bank"
        bank.mkdir(parents=True)
        (bank / "num_lines").write_text(str(line_count))
        (bank / "label").write_text(label)
        (self._config_directory / "live").write_text("1")
        device, chip = (path.read_text().strip() for path in (self._config_directory / "dev_name", bank / "chip_name"))
        self.path = f"/dev/{chip}"
        self._device_directory = Path("/sys/devices/platform", device, chip)

    def read_level(self, offset):
        return int((self._device_directory / f"sim_gpio{offset}/value").read_text())

    def set_input_level(self, offset, level):
        """Set an input's level, with an edge event if it changes. A line request with a bias overrides it."""
        (self._device_directory / f"sim_gpio{offset}/pull").write_text("pull-up" if level else "pull-down")

    def remove(self):
        if self._config_directory.exists():
            (self._config_directory / "live").write_text("0")
            (self._config_directory / "bank").rmdir()
            self._config_directory.rmdir()

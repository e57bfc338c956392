"""Detection of a Jetson's release, and of whether its kernel keeps driving an output after the line is released."""

import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edge.core.errors import InputError

RELEASE_FILE = Path("/etc/nv_tegra_release")
JETPACK_6_KERNEL = (5, 15)
FIRST_SAFE_KERNEL = (5, 15, 185)  # L4T 36.5, whose pinctrl-tegra restores a pad's SFSEL bit on release
UNSAFE_L4T_RANGE = (36,), (36, 5)  # half-open
JETPACK_BY_L4T: dict[tuple[int, ...], str] = {
    (36, 2, 0): "6.0 DP",
    (36, 3, 0): "6.0",
    (36, 4, 0): "6.1",
    (36, 4, 3): "6.2",
    (36, 4, 4): "6.2.1",
    (36, 5, 0): "6.2.2",
    (39, 2, 0): "7.2",
}


class UnsafeReleaseError(InputError):
    """The running kernel leaves released output lines floating, so none may be requested."""


@dataclass(frozen=True)
class JetsonRelease:
    l4t_version: tuple[int, ...]  # empty without RELEASE_FILE, as in some containers
    kernel_version: tuple[int, ...]

    def __str__(self) -> str:
        kernel = f"Linux {_format_version(self.kernel_version)}"
        if not self.l4t_version:
            return kernel
        l4t = f"L4T {_format_version(self.l4t_version)}"
        jetpack = JETPACK_BY_L4T.get(self.l4t_version)
        return f"JetPack {jetpack} ({l4t}, {kernel})" if jetpack else f"{l4t} ({kernel})"

    @property
    def retains_outputs(self) -> bool | None:
        """Whether released outputs stay driven, or None if unknown.

        The running kernel takes precedence, because RELEASE_FILE changes before an upgrade's reboot.
        """
        if self.kernel_version[:2] == JETPACK_6_KERNEL:
            return self.kernel_version >= FIRST_SAFE_KERNEL
        return False if UNSAFE_L4T_RANGE[0] <= self.l4t_version < UNSAFE_L4T_RANGE[1] else None

    def check_output_retention(self) -> None:
        """Raise UnsafeReleaseError if released outputs are known to float."""
        if self.retains_outputs is False:
            raise UnsafeReleaseError(
                f"{self} is unsafe for outputs: its kernel disconnects a GPIO line from its pad on release, so a "
                "valve or motor pin floats after every exit or crash. Upgrade to JetPack 6.2.2 (L4T 36.5) or newer, "
                "and reboot."
            )


def read_jetson_release() -> JetsonRelease:
    release_text = ""
    with suppress(OSError):
        release_text = RELEASE_FILE.read_text(errors="replace")
    return JetsonRelease(
        _parse_version(r"R(\d+) \(release\), REVISION: (\d+)\.(\d+)", release_text),
        _parse_version(r"^(\d+)\.(\d+)\.(\d+)", platform.release()),
    )


def _parse_version(pattern: str, text: str) -> tuple[int, ...]:
    return tuple(map(int, match.groups())) if (match := re.search(pattern, text)) else ()


def _format_version(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))

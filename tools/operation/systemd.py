"""Generate the systemd unit of a line, and send the service notifications that the unit expects."""

import getpass
import os
import re
import socket
import sys
from contextlib import suppress
from importlib import resources
from math import ceil
from pathlib import Path

from edge.config.bundled import get_bundled_configs
from edge.config.load import find_config, load_machine
from edge.core.errors import InputError
from edge.integrations.plant import accepts_remote_command, check_plant_extra
from edge.runtime.startup import get_journal_path

from ..common.overwrite import check_targets
from .panel import validate_panel_options

WATCHDOG_GRACE_S = 2  # lets the line's own watchdog, which records the cause, expire first
FIRST_UNPRIVILEGED_PORT = 1024


def notify_systemd(message: str) -> None:
    """Send an sd_notify message. Does nothing unless systemd started this process."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as connection:
            connection.sendto(message.encode(errors="replace"), re.sub("^@", "\0", address))


def create_service_unit(config_name: str, *, has_panel: bool) -> str:
    """Return the text of a unit that runs the config as the current user, and create its output directories."""
    machine = load_machine(config_name)
    config_path = find_config(config_name)
    if config_path in get_bundled_configs().values():
        raise InputError(f"A service needs a config of your own. Copy this one with: edge init {config_path.stem}")
    can_start = has_panel or machine.safety.start_pin is not None or accepts_remote_command(machine, "start")
    if machine.requires_manual_start and not can_start:
        raise InputError(
            "A service never starts the belt by itself, and has no keyboard. Add --panel or safety.start_pin, or a "
            "`modbus` section for a PLC."
        )
    validate_panel_options(is_enabled=has_panel)
    check_plant_extra(machine)
    journal_path = get_journal_path(config_name, machine).resolve()
    check_targets([journal_path], [])
    for directory in machine.output_directories:  # the sandboxed service cannot create them
        directory.mkdir(parents=True, exist_ok=True)
    writable_directories = [journal_path.parent, *machine.output_directories]
    ports = [machine.panel.port if has_panel else 0, machine.modbus.port if machine.modbus else 0]
    capabilities = "CAP_NET_BIND_SERVICE" if any(0 < port < FIRST_UNPRIVILEGED_PORT for port in ports) else ""
    command = f"{_quote_path(Path(sys.executable))} -m edge.tools"
    config_argument = _quote_path(config_path).replace("$", "$$")
    panel_flag = " --panel" if has_panel else ""
    settings = {
        "User": getpass.getuser(),
        "ExecStart": f"{command} run {config_argument}{panel_flag}",
        "ExecStopPost": f"{command} off {config_argument}",
        "ReadWritePaths": " ".join(dict.fromkeys(_quote_path(directory, "-") for directory in writable_directories)),
        "WatchdogSec": ceil(machine.safety.watchdog_ms / 1000) + WATCHDOG_GRACE_S,
        "CapabilityBoundingSet": capabilities,
        "AmbientCapabilities": capabilities,
    }
    unit = (resources.files("edge.board_configs") / "edge-grader.service").read_text()
    source = machine.camera.source
    uses_argus = source and source.driver == "gstreamer" and "nvargus" in (source.pipeline or "nvargus")
    if not uses_argus:  # remove the restart of nvargus-daemon
        unit = re.sub(r"(?m)^#.*\nExecStopPost=-.*\n", "", unit)
    return re.sub(rf"(?m)^({'|'.join(settings)})=(?!-\+).*", lambda match: f"{match[1]}={settings[match[1]]}", unit)


def _quote_path(path: Path, prefix: str = "") -> str:
    """Return the absolute `path` as a quoted unit file value, with `%` escaped."""
    text = str(path.absolute())
    if not text.isprintable() or set(text) & set('"\\'):
        raise InputError(f"A unit cannot name {text!r}. Move it to a path without quotes, backslashes or line breaks.")
    return f'"{prefix}{text.replace("%", "%%")}"'

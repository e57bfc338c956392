"""Opens the Modbus server and the MQTT publisher that a run asks for. Their libraries are imported only then."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from edge.config.mqtt import CommandName
from edge.config.schema import Machine
from edge.core.errors import InputError
from edge.integrations.mqtt.security import load_security_settings

if TYPE_CHECKING:
    from edge.integrations.modbus.server import ModbusServer
    from edge.integrations.mqtt.publisher import MqttPublisher
    from edge.runtime.service import LineService


@dataclass
class PlantConnections:
    modbus: "ModbusServer | None" = None
    mqtt: "MqttPublisher | None" = None

    def serve_line(self, service: "LineService") -> None:
        """Call it before the line runs."""
        for connection in (self.modbus, self.mqtt):
            if connection:
                connection.serve_line(service)


def check_plant_extra(config: Machine) -> None:
    for name, section, module in (("Modbus", config.modbus, "pymodbus"), ("MQTT", config.mqtt, "paho")):
        if section and not find_spec(module):
            raise InputError(f"{name} needs the `plant` extra. In the project directory, run: pip install '.[plant]'")


def accepts_remote_command(config: Machine, name: CommandName) -> bool:
    """Return whether a PLC or the broker may send the command `name`."""
    return bool((config.modbus and config.modbus.clients) or (config.mqtt and name in config.mqtt.commands))


@contextmanager
def open_plant_connections(config: Machine, journal_path: Path, *, is_simulated: bool) -> Iterator[PlantConnections]:
    """Enter it before the line is built, so that MQTT publishes the line's last rows on exit."""
    check_plant_extra(config)
    connections = PlantConnections()
    with ExitStack() as resources:
        if config.mqtt:
            from edge.integrations.mqtt.publisher import MqttPublisher

            publisher = MqttPublisher(config.mqtt, journal_path, is_simulated=is_simulated)
            connections.mqtt = resources.enter_context(closing(publisher))
        if config.modbus:
            from edge.integrations.modbus.server import ModbusServer

            connections.modbus = resources.enter_context(closing(ModbusServer(config.modbus)))
        yield connections


def describe_connections(config: Machine) -> dict[str, str]:
    """Return a summary of each configured connection. Raise InputError if the broker's files cannot be loaded."""
    descriptions = {}
    if modbus := config.modbus:
        writers = ", ".join(modbus.clients) or "nobody"
        descriptions["Modbus"] = f"{modbus.address}, port {modbus.port}; commands from {writers}"
    if mqtt := config.mqtt:
        load_security_settings(mqtt)
        encryption = "with TLS" if mqtt.uses_tls else "unencrypted"
        commands = ", ".join(mqtt.commands) or "none"
        descriptions["MQTT"] = f"{mqtt.host}:{mqtt.broker_port}, {encryption}; commands: {commands}"
    return descriptions

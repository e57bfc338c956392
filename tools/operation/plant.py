"""The `--modbus` and `--mqtt` options of the commands that run a line."""

from typing import TYPE_CHECKING, Annotated, TypeVar
from urllib.parse import urlsplit

import typer

from edge.core.errors import InputError

if TYPE_CHECKING:
    from edge.config.mqtt import MqttConfig
    from edge.config.schema import Machine
    from edge.integrations.plant import PlantConnections

MachineT = TypeVar("MachineT", bound="Machine")
ModbusOption = Annotated[
    int | None, typer.Option(metavar="PORT", min=0, max=65535, help="Serve Modbus TCP to a PLC; 0 for any port.")
]
MqttOption = Annotated[
    str | None, typer.Option(metavar="HOST[:PORT]", help="Publish to this MQTT broker, in place of the config's.")
]


def apply_plant_options(machine: MachineT, modbus_port: int | None, broker: str | None) -> MachineT:
    """Return `machine` with the flags' port and broker. The sections' other keys are kept."""
    from edge.config.modbus import ModbusConfig

    sections: dict[str, object] = {}
    if modbus_port is not None:
        sections["modbus"] = (machine.modbus or ModbusConfig()).model_copy(update={"port": modbus_port})
    if broker is not None:
        sections["mqtt"] = _override_broker(machine.mqtt, broker)
    return machine.model_copy(update=sections)


def apply_simulation_options(
    machine: MachineT, modbus_port: int | None, broker: str | None, *, realtime: bool
) -> MachineT:
    """Like `apply_plant_options`, but without its flag, a simulation reaches neither the real PLC nor the broker."""
    from edge.config.modbus import list_plc_outlets

    machine = apply_plant_options(machine, modbus_port, broker)
    modbus = machine.modbus
    if modbus and modbus_port is None:
        modbus = modbus.model_copy(update={"host": "127.0.0.1"}) if realtime else None
    if machine.mqtt and broker is None and realtime:
        typer.echo("A simulation publishes to MQTT only with --mqtt.", err=True)
    if list_plc_outlets(dict(machine)):
        typer.echo("The simulated plant has no PLC's ejectors, so items of their grades are not ejected.", err=True)
    return machine.model_copy(update={"modbus": modbus, "mqtt": machine.mqtt if broker else None})


def print_addresses(machine: "Machine", connections: "PlantConnections") -> None:
    if machine.modbus and connections.modbus:
        typer.echo(f"Modbus TCP is at {machine.modbus.address}, port {connections.modbus.port}", err=True)
    if mqtt := connections.mqtt:
        typer.echo(f"MQTT publishes to {mqtt.broker}, under {mqtt.topic}", err=True)


def _override_broker(config: "MqttConfig | None", broker: str) -> "MqttConfig":
    from edge.config.mqtt import MqttConfig, is_valid_host

    # The value is not quoted, because a URL may contain a password.
    error = InputError(
        "--mqtt takes HOST or HOST:PORT, such as broker.local:1883. Credentials go in the config's file."
    )
    try:
        url = urlsplit(f"//{broker.removeprefix('mqtt://')}")
        host, port = url.hostname, url.port
    except ValueError:
        raise error from None
    if not (host and is_valid_host(host)) or port == 0 or url.username or url.password or url.path.strip("/"):
        raise error
    config = config or MqttConfig(host=host)
    return config.model_copy(update={"host": host, "port": port or config.port})

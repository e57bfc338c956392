"""The `edge monitoring` command."""

from enum import Enum
from importlib import resources
from typing import Annotated

import typer

from ..common.output import print_json
from . import options


class MonitoringFile(str, Enum):
    dashboard = "dashboard"
    alerts = "alerts"


_FILE_NAMES = {MonitoringFile.dashboard: "dashboard.json", MonitoringFile.alerts: "alerts.yaml"}


def monitoring(
    name: Annotated[MonitoringFile, typer.Argument(help="Which file to print.")], as_json: options.JsonOption = False
) -> None:
    """Print the Grafana dashboard or the Prometheus alert rules, for watching several lines."""
    text = (resources.files("edge.integrations.monitoring") / _FILE_NAMES[name]).read_text()
    if as_json:
        print_json({name.value: text})
    else:
        print(text, end="")

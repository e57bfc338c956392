"""The `edge service` command."""

from ..common.output import print_json
from ..operation.panel import PanelOption
from . import options


def service(config: options.ConfigArgument, panel: PanelOption = False, as_json: options.JsonOption = False) -> None:
    """Print a hardened systemd unit that runs this config as this user, and switches outputs off after any stop."""
    from ..operation.systemd import create_service_unit

    unit = create_service_unit(config, has_panel=panel)
    if as_json:
        print_json({"unit": unit})
    else:
        print(unit, end="")

"""The `edge check` command."""

from . import options


def check(config: options.ConfigArgument, as_json: options.JsonOption = False) -> None:
    """Validate a config and its model, without accessing any hardware."""
    from ..commissioning.check_command import run_check_command

    run_check_command(config, as_json=as_json)

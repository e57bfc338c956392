"""Run the CLI in-process, and list its parameters."""

import inspect
import json
import shlex
from typing import NamedTuple, get_args
from unittest.mock import patch

from typer.testing import CliRunner

from edge.core.errors import InputError
from edge.tools.cli.main import app
from edge.tools.common.output import print_json


class CliResult(NamedTuple):
    exit_code: int
    output: str


def invoke_cli(command_line):
    """Map InputError to exit code 2, as `main` does. Any other exception fails the test."""
    try:
        result = CliRunner().invoke(app, shlex.split(command_line), catch_exceptions=False)
    except InputError as error:
        return CliResult(2, str(error))
    return CliResult(result.exit_code, result.output)


def invoke_cli_json(command_line):
    """Run a command with --json, and return its object."""
    with patch.object(print_json, "printed", False):  # a process prints only one object
        result = CliRunner().invoke(app, [*shlex.split(command_line), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout.splitlines()[-1])  # older versions of Click mix stderr into stdout


def get_commands_by_name():
    return {command.name or command.callback.__name__: command.callback for command in app.registered_commands}


def list_parameters():
    """Yield the command name, parameter name, leaf types and Typer metadata of every option and argument."""
    for command_name, command in get_commands_by_name().items():
        for name, parameter in inspect.signature(command).parameters.items():
            annotation, metadata = get_args(parameter.annotation)
            yield command_name, name, _collect_leaf_types(annotation), metadata


def _collect_leaf_types(annotation):
    return {leaf for argument in get_args(annotation) for leaf in _collect_leaf_types(argument)} or {annotation}

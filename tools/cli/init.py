"""The `edge init` command."""

from pathlib import Path
from typing import Annotated

import typer

from edge.core.errors import InputError

from ..common.output import print_json
from . import options


def init(
    name: Annotated[str, typer.Argument(help="Name of the new config, or of a bundled config.")],
    template: Annotated[
        str | None, typer.Option("--from", metavar="BUNDLED", help="Template. Default: NAME if bundled, else sim-belt.")
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Copy a bundled config to NAME.yaml, ready to edit."""
    from edge.config.bundled import get_bundled_configs

    bundled = get_bundled_configs()
    output_path = Path(name if name.lower().endswith((".yaml", ".yml")) else f"{name}.yaml")
    template = template or (output_path.stem if output_path.stem in bundled else "sim-belt")
    if template not in bundled:
        raise InputError(f"There is no bundled config {template!r}. Choose from: {', '.join(bundled)}.")
    try:
        with output_path.open("xb") as file:
            file.write(bundled[template].read_bytes())
    except FileExistsError:
        raise InputError(f"{output_path} already exists and was not changed. Choose another name.") from None
    if as_json:
        print_json({"file": str(output_path), "from": template})
    else:
        print(f"Wrote {output_path} from {template}. Edit it, then run: edge check {output_path}")

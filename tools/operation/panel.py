"""The `--panel` and `--port` options of the commands that run a line."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Protocol

import typer

from edge.core.errors import InputError

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from edge.config.schema import Machine
    from edge.core.detections import Detector
    from edge.core.timing import StageTimers
    from edge.runtime.line import Line
    from edge.runtime.service import LineService

PanelOption = Annotated[bool, typer.Option("--panel", help="Serve the operator's page, /metrics and /health.")]
PortOption = Annotated[
    int | None, typer.Option(metavar="N", min=0, max=65535, help="The panel's, in place of the config's; 0 for any.")
]


def validate_panel_options(*, is_enabled: bool, port: int | None = None) -> None:
    if port is not None and not is_enabled:
        raise InputError("--port is the panel's. Add --panel.")
    if is_enabled and not (find_spec("aiohttp") and find_spec("prometheus_client")):
        raise InputError("The panel needs the `panel` extra. In the project directory, run: pip install '.[panel]'")


class PanelStarter(Protocol):
    def __call__(self, line: "Line", service: "LineService | None" = None, /) -> "AbstractContextManager[object]":
        """Return a context manager that serves the panel. Without `service`, it creates one with default settings."""


@contextmanager
def open_panel(
    title: str, machine: "Machine", detector: "Detector", stages: "StageTimers", *, is_enabled: bool, port: int | None
) -> Iterator[PanelStarter]:
    """Validate the recipes and bind the port before there is a line. Serves only if `is_enabled`."""
    if not is_enabled:
        yield lambda _line, _service=None: nullcontext()
        return
    from edge.integrations.panel.server import PanelServer
    from edge.runtime.recipes import RecipeCatalog
    from edge.runtime.service import LineService

    @contextmanager
    def serve_panel(line: "Line", service: "LineService | None" = None) -> Iterator[None]:
        with ExitStack() as resources:
            service = service or resources.enter_context(closing(LineService(line, machine, stages)))
            resources.enter_context(panel.serve_line(service))
            typer.echo(f"The panel is at {panel.url}", err=True)
            yield

    RecipeCatalog(machine, detector.class_names)
    with closing(PanelServer(title, machine, detector, port)) as panel:
        yield serve_panel

"""The `edge` command. Subcommands import what they need when they run, so that `--help` is quick."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

from edge.config.stream_url import redact_urls_in_text
from edge.core.errors import InputError, MachineFault

from ..common.output import print_json
from . import campaign, channels, check, detect, grade, init, simulate
from .bench import bench
from .build import build
from .calibrate import calibrate
from .classify import classify
from .evaluate import evaluate
from .growth import growth
from .monitoring import monitoring
from .off import off
from .report import archive, report
from .run import run
from .selftest import selftest
from .service import service
from .split import split
from .study import study
from .sweep import sweep
from .teach import teach
from .train import train

app = typer.Typer(
    help="Turns a camera, a motor and some valves into a produce grader. Start with: edge simulate",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
COMMANDS: tuple[Callable[..., None], ...] = (
    simulate.simulate,
    campaign.campaign,
    sweep,
    init.init,
    check.check,
    grade.grade,
    detect.detect,
    teach,
    classify,
    run,
    growth,
    off,
    selftest,
    service,
    monitoring,
    report,
    archive,
    calibrate,
    split,
    train,
    evaluate,
    study,
    channels.channels,
    build,
    bench,
)
for command in COMMANDS:
    app.command("eval" if command is evaluate else None)(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"edge {version('edge-grader')}")
        raise typer.Exit


@app.callback()
def _accept_global_options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _skip_final_collection() -> None:
    """Freeze the heap at exit, except after training: torch's nanobind modules report uncollected objects as leaks."""
    if "torch" not in sys.modules:
        gc.freeze()


def main() -> None:
    """Run the command line. Exit with status 2 on invalid input, and 1 on a machine fault."""
    # Collecting the objects that libraries create on import would take a third of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(_skip_final_collection)
    # The matrices are too small for BLAS threads, and the readers report invalid files themselves.
    for name, value in {"OPENBLAS_NUM_THREADS": "1", "OPENCV_LOG_LEVEL": "OFF", "OPENCV_FFMPEG_LOGLEVEL": "-8"}.items():
        os.environ.setdefault(name, value)
    warnings.filterwarnings("ignore", module=r"PIL\.")  # malformed EXIF data; the image readers report what matters
    for signal_number in (signal.SIGTERM, signal.SIGHUP):  # unwind the stack, which removes incomplete outputs
        if signal.getsignal(signal_number) is signal.SIG_DFL:
            signal.signal(signal_number, lambda received, _: sys.exit(128 + received))
    if "--json" in sys.argv:  # a camera's C library may print, and stdout is for the one object
        sys.stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):  # escape characters that the terminal cannot encode
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except SystemExit as system_exit:
        if system_exit.code == 2 and "--json" in sys.argv:
            print_json({"error": "The command line is not valid; the reason is on stderr."})
        raise
    except InputError as error:
        _exit_with_error(str(error), 2)
    except MachineFault as fault:
        _exit_with_error(f"Fault: {fault}", 1)
    except OSError as error:
        _exit_with_error(
            f"{error.filename or 'A file'}: {error.strerror or error}. Check the path, its permissions and free space.",
            2,
        )


def _exit_with_error(message: str, status: int) -> None:
    message = redact_urls_in_text(message)
    print(message, file=sys.stderr)
    if "--json" in sys.argv:
        print_json({"error": message})
    sys.exit(status)

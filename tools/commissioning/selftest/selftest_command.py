"""Run the self-test and print its results."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import typer

from edge.config.schema import Machine

from ...common.drawing import validate_image_path
from ...common.output import print_json
from ...common.overwrite import Output, check_outputs
from ...common.recognizers import match_mark
from .check_result import CheckResult
from .checklist import SelftestOptions, run_checks

_LABEL_AND_COLOUR_BY_STATUS = {"pass": ("ok", "green"), "fail": ("FAILED", "red"), "not checked": ("-", None)}


def run_selftest_command(
    config: Machine, options: SelftestOptions, *, inputs: Sequence[Path | None], overwrite: bool, as_json: bool
) -> bool:
    """Run the checks, and return whether none failed. The snapshot may not replace any of `inputs`."""
    validate_image_path(options.snapshot)
    check_outputs([Output(options.snapshot, match_mark("selftest"))], inputs, overwrite=overwrite)
    cv2.setNumThreads(1)  # as on a running line
    results = []
    for result in run_checks(config, options, partial(typer.echo, err=True)):
        results.append(result)
        if not as_json:
            _print_result(result)
    counts = Counter(result.status for result in results)
    has_passed = counts["fail"] == 0
    if as_json:
        checks = [result._asdict() for result in results]
        print_json({"ok": has_passed, "simulated": options.is_simulated, "checks": checks})
    else:
        suffix = " in simulation" if options.is_simulated else ""
        print(
            f"{counts['pass']} passed{suffix}, {counts['fail']} failed, and {counts['not checked']} were not checked."
        )
    return has_passed


def _print_result(result: CheckResult) -> None:
    label, colour = _LABEL_AND_COLOUR_BY_STATUS[result.status]
    typer.echo(f"{typer.style(f'{label:<6}', fg=colour)}  {result.check:<20}  {result.found}")
    if result.cure:
        typer.echo(f"{'':<30}{result.cure}")
